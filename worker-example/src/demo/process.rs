//! The worker as a process of its own, so that it can really be killed.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Stdio;
use std::{env, io, thread};

use anyhow::{Context, Result, ensure};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use super::soon;

const SIGKILL: i32 = 9;

/// A running worker. It is killed when this is dropped.
pub struct WorkerProcess {
    pub id: u32,
    child: Child,
}

impl WorkerProcess {
    /// Starts a worker in `project`, with none of the user's own keys, store or shop.
    pub async fn start(project: &Path, task_queue: &str, address: Option<String>) -> Result<Self> {
        let mut child = Command::new(env::current_exe()?)
            .args(["demo-worker", "--policy", "permitslip.toml", "--shop", "shop.db"])
            .args(["--task-queue", task_queue])
            .current_dir(project)
            .env_remove("PERMITSLIP_KEYS")
            .env_remove("PERMITSLIP_STORE")
            .env_remove("SUPPORT_MODEL")
            .envs(address.map(|address| ("TEMPORAL_ADDRESS", address)))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            // Ctrl-C is for the demo, which then stops the worker.
            .process_group(0)
            .kill_on_drop(true)
            .spawn()?;
        let output = BufReader::new(child.stdout.take().context("the worker has no output")?);
        let ready = async { output.lines().next_line().await?.context("it ended") };
        soon("the worker to start", ready).await?;
        Ok(Self { id: child.id().context("the worker ended")?, child })
    }

    /// Sends SIGKILL, and checks that the worker died of it.
    pub async fn kill(&mut self) -> Result<()> {
        self.child.start_kill()?;
        let status = self.child.wait().await?;
        ensure!(status.signal() == Some(SIGKILL), "the worker ended by itself, with {status}");
        Ok(())
    }
}

/// Only the demo holds the worker's standard input open, so that closes however the demo ends.
pub fn exit_with_parent() {
    thread::spawn(|| {
        _ = io::copy(&mut io::stdin(), &mut io::sink());
        std::process::exit(1);
    });
}
