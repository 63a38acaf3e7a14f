//! A real Temporal server on this machine.

use std::path::{Path, PathBuf};
use std::{fs, io};

use temporalio_client::{Client, ClientOptions, ConnectionOptions, Url};
use temporalio_sdk::testing::{
    EphemeralExe, EphemeralExeVersion, LocalWorkflowEnvironmentOptions, WorkflowEnvironment,
};

use super::install;
use super::watched::{Watched, free_port};

const DYNAMIC_CONFIG: [&str; 4] = [
    // Without these three, the server throttles each activity to about 100 ms.
    "history.transferProcessorMaxPollRPS=10000",
    "history.timerProcessorMaxPollRPS=10000",
    "system.enableActivityEagerExecution=true",
    // It would report to Temporal's version service.
    "frontend.enableServerVersionCheck=false",
];

/// Temporal's development server, on a free loopback port and with no web UI.
///
/// It stops when this value is dropped or this process ends, even by `SIGKILL`. It belongs to no
/// async runtime, so the tests of one process can share it.
///
/// The `temporal` program is the one on `PATH`. Failing that, it is installed once in the user's
/// cache folder: from conda-forge if micromamba, mamba or conda is at hand, else by Temporal's SDK.
///
/// ```no_run
/// # async fn example() -> std::io::Result<()> {
/// let server = permitslip::testing::DevServer::start().await?;
/// let client = server.client().await?;
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct DevServer {
    cli: PathBuf,
    port: u16,
    database: Option<PathBuf>,
    process: Option<Watched>,
}

impl DevServer {
    /// Starts a server that keeps its workflows in memory.
    pub async fn start() -> io::Result<Self> {
        Self::start_with(None).await
    }

    /// Starts a server that keeps its workflows in `folder`, where they outlast it.
    pub async fn start_in(folder: impl AsRef<Path>) -> io::Result<Self> {
        fs::create_dir_all(&folder)?;
        Self::start_with(Some(std::path::absolute(folder)?.join("temporal.db"))).await
    }

    async fn start_with(database: Option<PathBuf>) -> io::Result<Self> {
        let mut server =
            Self { cli: find_cli().await?, port: free_port()?, database, process: None };
        server.restart().await?;
        Ok(server)
    }

    /// The host and port, as `temporal --address` and `TEMPORAL_ADDRESS` take them.
    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    /// A new client of the namespace `default`, tied to the async runtime that asks for it.
    pub async fn client(&self) -> io::Result<Client> {
        let url = Url::parse(&format!("http://{}", self.address())).map_err(io::Error::other)?;
        Client::connect(ConnectionOptions::new(url).build(), ClientOptions::new("default").build())
            .await
            .map_err(io::Error::other)
    }

    /// The `temporal` program.
    pub fn cli(&self) -> &Path {
        &self.cli
    }

    /// Kills the server, as a crash would, and returns when it is gone.
    pub fn stop(&mut self) {
        self.process = None;
    }

    /// Stops the server if it runs, and starts it again at the same address.
    pub async fn restart(&mut self) -> io::Result<()> {
        self.stop();
        let mut command = Watched::command(&self.cli, "KILL", None);
        command.args(["server", "start-dev", "--headless", "--ip", "127.0.0.1"]);
        command.args(["--port", &self.port.to_string()]);
        command.args(DYNAMIC_CONFIG.iter().flat_map(|value| ["--dynamic-config-value", value]));
        if let Some(database) = &self.database {
            command.arg("--db-filename").arg(database);
        }
        // The line of its banner that gives the address.
        self.process = Some(Watched::start(command, "Server:  ").await?);
        Ok(())
    }
}

async fn find_cli() -> io::Result<PathBuf> {
    if let Some(cli) = install::on_path("temporal") {
        return Ok(cli);
    }
    let downloads = install::cache()?.join("temporal-download");
    if let Some(cli) = downloaded(&downloads) {
        return Ok(cli);
    }
    let from_conda = || install::from_conda_forge("temporalio-cli", &install::cache()?);
    match tokio::task::spawn_blocking(from_conda).await? {
        Ok(bin) => Ok(bin.join("temporal")),
        Err(conda) => download(&downloads).await.map_err(|download| {
            io::Error::other(format!(
                "cannot find or install the Temporal CLI. Put `temporal` on PATH \
                 (https://docs.temporal.io/cli), or install micromamba, and try again.\n\
                 From conda-forge: {conda}\nFrom Temporal: {download}"
            ))
        }),
    }
}

/// The SDK downloads only on its way to starting a server, which is stopped again at once.
async fn download(folder: &Path) -> io::Result<PathBuf> {
    fs::create_dir_all(folder)?;
    let executable = EphemeralExe::CachedDownload {
        version: EphemeralExeVersion::Default,
        dest_dir: Some(folder.display().to_string()),
        ttl: None,
    };
    let options = LocalWorkflowEnvironmentOptions::builder().server_executable(executable).build();
    let ran = async { WorkflowEnvironment::start_local(options).await?.shutdown().await }.await;
    // Only the file counts: the SDK gives up on a server that takes five seconds to start.
    downloaded(folder)
        .ok_or_else(|| ran.map_or_else(io::Error::other, |()| io::ErrorKind::NotFound.into()))
}

fn downloaded(folder: &Path) -> Option<PathBuf> {
    let mut files = fs::read_dir(folder).ok()?.flatten().map(|entry| entry.path());
    files.find(|file| file.extension().is_none_or(|extension| extension != "downloading"))
}
