//! The Python tests, on the extension module and the programs of this very build.
//!
//! `PYTEST_ADDOPTS` takes pytest's options. After one run, `target/python/bin/pytest` works alone.

use std::path::Path;
use std::process::Command;

/// Cargo sets these for a test. A build script that watches them would run again.
const OWN: [&str; 3] = ["CARGO_MANIFEST_", "CARGO_PKG_", "OUT_DIR"];

#[test]
fn pytest() {
    // `cargo test` builds no `cdylib`. Naming a test keeps the features of everything that it built.
    let mut build = command(env!("CARGO").as_ref());
    build.args(["build", "--quiet", "--workspace", "--lib", "--bins", "--test", "python"]);
    assert!(build.status().unwrap().success(), "the extension module does not build");

    let binaries = Path::new(env!("CARGO_BIN_EXE_permitslip-test-native")).parent().unwrap();
    let mut pytest = command(permitslip_tests::python());
    pytest.args(["-m", "pytest"]).env("PERMITSLIP_BINARIES", binaries.with_file_name("debug"));
    assert!(pytest.status().unwrap().success(), "pytest failed; its report is above");
}

fn command(program: &Path) -> Command {
    let mut command = Command::new(program);
    command.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/.."));
    for (name, _) in std::env::vars_os() {
        if OWN.iter().any(|own| name.to_string_lossy().starts_with(own)) {
            command.env_remove(name);
        }
    }
    command
}
