//! Stages the example and checks what it sees. None of this belongs in a real worker.

mod approval;
mod process;
mod scenes;
mod screen;
mod stage;

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
pub use process::exit_with_parent;
use stage::Stage;
use tokio::signal::unix::{SignalKind, signal};

/// Far above the moment that a step takes, since a build may be using every core.
const PATIENCE: Duration = Duration::from_secs(90);

/// Plays every scene, and clears up however that ends.
pub async fn run() -> Result<()> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    screen::title("permitslip", "a shop's agents, their tools, and the gate between them");
    let mut stage = tokio::select! {
        stage = Stage::set() => stage?,
        _ = interrupt.recv() => return Err(anyhow!("interrupted")),
    };
    let played = tokio::select! {
        played = scenes::play(&mut stage) => played,
        _ = interrupt.recv() => Err(anyhow!("interrupted")),
    };
    stage.clear().await;
    played.inspect_err(|_| screen::end_line())
}

/// Waits for something that should come soon.
async fn soon<T>(what: &str, future: impl Future<Output = Result<T>>) -> Result<T> {
    let waited = tokio::time::timeout(PATIENCE, future).await;
    waited.unwrap_or_else(|late| Err(late.into())).with_context(|| format!("waiting for {what}"))
}
