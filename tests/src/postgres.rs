//! A throwaway PostgreSQL server.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{Context, Result};
use permitslip::testing::install;
use permitslip::testing::watched::{Watched, free_port};
use sqlx::{AssertSqlSafe, Connection, PgConnection};
use tokio::sync::OnceCell;

/// PostgreSQL refuses to run as root, so root runs it as this user and group.
const NOBODY: u32 = 65534;

/// A real server on loopback. It and its files go when it is dropped or this process ends.
#[derive(Debug)]
pub struct Postgres {
    /// With no database named.
    url: String,
    databases: AtomicU32,
    process: Option<Watched>,
    account: Account,
    bin: PathBuf,
    folder: PathBuf,
    port: u16,
    /// Removes the folder, which outlasts a restart.
    _janitor: Watched,
}

impl Postgres {
    /// The URL of a new, empty database on this process's server, which starts on first use.
    pub async fn database() -> String {
        static SHARED: OnceCell<Postgres> = OnceCell::const_new();
        let url = async { SHARED.get_or_try_init(Self::start).await?.create_database().await };
        url.await.unwrap_or_else(|error| panic!("PostgreSQL: {error:#}"))
    }

    /// Starts a server that no other test uses, for a test that takes the store away.
    pub async fn start() -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("permitslip-postgres-").tempdir()?;
        let account = Account { root: folder.path().metadata()?.uid() == 0 };
        let bin = tokio::task::spawn_blocking(move || account.programs()).await??;

        // Without a password, every user of this machine could run programs through the server.
        let password = const_hex::encode(getrandom::u64()?.to_be_bytes());
        fs::write(folder.path().join("password"), &password)?;
        account.give(&folder.path().join("password"), 0o600)?;
        account.give(folder.path(), 0o700)?;

        let mut initdb = account.runs(Command::new(bin.join("initdb")));
        initdb.current_dir(&folder).args(["--pgdata=data", "--no-sync", "--no-locale", "-EUTF8"]);
        install::run(initdb.args(["--username=postgres", "--auth=password", "--pwfile=password"]))?;

        let mut janitor = Watched::command(Path::new("/bin/sh"), "KILL", Some(folder.path()));
        janitor.args(["-c", "echo ready; exec sleep 2000000000"]);
        let (_janitor, port) = (Watched::start(janitor, "ready").await?, free_port()?);
        let url = format!("postgres://postgres:{password}@127.0.0.1:{port}");
        let (databases, folder) = (AtomicU32::new(0), folder.keep());
        let mut server =
            Self { url, databases, process: None, account, bin, folder, port, _janitor };
        server.restart().await?;
        Ok(server)
    }

    /// Stops the server with no checkpoint, as a crash would, and starts it at the same address.
    pub async fn restart(&mut self) -> Result<()> {
        self.process = None;
        let watched = Watched::command(&self.bin.join("postgres"), "QUIT", None);
        let mut postgres = self.account.runs(watched);
        postgres.current_dir(&self.folder).args(["-D", "data", "-h", "127.0.0.1"]);
        postgres.args(["-p", &self.port.to_string(), "-k", "", "--max_connections=300"]);
        self.process = Some(Watched::start(postgres, "ready to accept connections").await?);
        Ok(())
    }

    /// The URL of a new, empty database on this server.
    pub async fn create_database(&self) -> Result<String> {
        let name = format!("test_{}", self.databases.fetch_add(1, Ordering::Relaxed));
        let mut admin = PgConnection::connect(&format!("{}/postgres", self.url)).await?;
        sqlx::query(AssertSqlSafe(format!("CREATE DATABASE {name}"))).execute(&mut admin).await?;
        admin.close().await?;
        Ok(format!("{}/{name}", self.url))
    }
}

/// Who runs the server: this process's user, or `nobody` in place of root.
#[derive(Debug, Clone, Copy)]
struct Account {
    root: bool,
}

impl Account {
    fn runs(self, mut command: Command) -> Command {
        if self.root {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    fn give(self, path: &Path, mode: u32) -> Result<()> {
        fs::set_permissions(path, fs::Permissions::from_mode(mode))?;
        let owner = self.root.then_some(NOBODY);
        Ok(chown(path, owner, owner)?)
    }

    /// The folder of `initdb` and `postgres`: from `PATH`, else Debian's, else conda-forge's.
    fn programs(self) -> Result<PathBuf> {
        let on_path = install::on_path("postgres").and_then(|path| Some(path.parent()?.to_owned()));
        let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
        let mut found = on_path.into_iter().chain(versions.map(|entry| entry.path().join("bin")));
        let usable = |bin: &PathBuf| {
            install::run(self.runs(Command::new(bin.join("initdb"))).arg("--version")).is_ok()
        };
        if let Some(bin) = found.find(usable) {
            return Ok(bin);
        }
        // `nobody` cannot enter root's home.
        let cache = if self.root { "/var/cache/permitslip".into() } else { install::cache()? };
        install::from_conda_forge("postgresql", &cache)
            .context("install PostgreSQL's server (on Debian, `postgresql`) or micromamba")
    }
}
