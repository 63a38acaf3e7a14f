//! Finds a server's program, or installs it from conda-forge.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::process::Command;

const INSTALLERS: [&str; 3] = ["micromamba", "mamba", "conda"];

/// The first `program` on `PATH`.
pub fn on_path(program: &str) -> Option<PathBuf> {
    let folders = std::env::var_os("PATH")?;
    std::env::split_paths(&folders).map(|folder| folder.join(program)).find(|path| path.is_file())
}

/// permitslip's folder in the user's cache.
pub fn cache() -> io::Result<PathBuf> {
    let folder = dirs::cache_dir().ok_or_else(|| io::Error::other("no cache folder: set HOME"))?;
    Ok(folder.join("permitslip"))
}

/// The `bin` folder of a conda-forge package, which is installed in `cache` on first use.
///
/// It blocks, also while another process installs the same package.
pub fn from_conda_forge(package: &str, cache: &Path) -> io::Result<PathBuf> {
    let prefix = cache.join(package);
    // An installation cannot be moved into place, so a mark says that it ran to its end.
    let complete = prefix.join(".complete");
    fs::create_dir_all(cache)?;
    let lock = File::create(cache.join(format!("{package}.lock")))?;
    lock.lock()?;
    if !complete.exists() {
        install(package, &prefix)?;
        File::create(complete)?;
    }
    Ok(prefix.join("bin"))
}

/// Runs a command to its end. If it fails, the error holds what it said.
pub fn run(command: &mut Command) -> io::Result<()> {
    let program = command.get_program().display().to_string();
    let output =
        command.output().map_err(|error| io::Error::other(format!("{program}: {error}")))?;
    if output.status.success() {
        return Ok(());
    }
    let said = String::from_utf8_lossy(&output.stderr);
    Err(io::Error::other(format!("{program} failed ({}): {}", output.status, said.trim())))
}

fn install(package: &str, prefix: &Path) -> io::Result<()> {
    let installer = INSTALLERS.into_iter().find_map(on_path).ok_or_else(|| {
        io::Error::new(ErrorKind::NotFound, "no micromamba, mamba or conda is on PATH")
    })?;
    eprintln!("Installing {package} from conda-forge in {}, once.", prefix.display());
    if prefix.exists() {
        fs::remove_dir_all(prefix)?;
    }
    run(Command::new(installer)
        .args(["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge"])
        .arg("--prefix")
        .arg(prefix)
        .arg(package))
}
