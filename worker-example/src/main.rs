//! Runs the demo, or only the worker.

mod demo;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use tracing_subscriber::EnvFilter;
use worker_example::worker;

/// A support agent that refunds orders. With no command, it sets everything up and runs a demo.
#[derive(Parser)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Runs only the worker, on the Temporal that TEMPORAL_* or your Temporal profile names
    Worker(worker::Settings),
    /// The same, but it cannot outlive the demo that started it
    #[command(hide = true)]
    DemoWorker(worker::Settings),
}

#[tokio::main]
async fn main() -> ExitCode {
    let logs = tracing_subscriber::fmt().with_env_filter(EnvFilter::from_default_env());
    logs.with_writer(std::io::stderr).init();
    let ran = match Cli::parse().command {
        None => demo::run().await,
        Some(Command::Worker(settings)) => worker::run(settings).await,
        Some(Command::DemoWorker(settings)) => {
            demo::exit_with_parent();
            worker::run(settings).await
        }
    };
    let Err(error) = ran else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}
