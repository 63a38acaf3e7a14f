//! The `permitslip` command. Each group of commands has a file of its own.

mod api_key;
mod approver;
mod approver_key;
mod args;
mod audit;
mod author;
mod calls;
mod connections;
mod doctor;
mod drain;
mod edit;
mod erase;
mod hook;
mod init;
mod input;
mod key;
mod ladder;
mod ledger;
mod listen;
mod logging;
mod mcp;
mod monitor;
mod operate;
mod output;
mod passport;
mod policy;
mod project;
mod prompt;
mod reject_all;
mod rejection;
mod requirements;
mod resolve;
mod screen;
mod serve;
mod shown_call;
mod standing;
mod vote;
mod why;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::output::Output;

/// A gate between an AI agent and its tools
#[derive(Parser)]
#[command(name = "permitslip", version)]
struct Cli {
    /// Print JSON, for scripts
    #[arg(long, global = true)]
    json: bool,

    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Set up the current folder: a policy file, keys, a store, and you as first approver
    ///
    /// It never overwrites. A permitslip.toml that is already there is kept and applied.
    Init,
    #[command(flatten)]
    Calls(calls::Command),
    #[command(flatten)]
    Vote(vote::Command),
    /// Change the arguments of a waiting call; the edit then needs approval
    Edit(edit::Command),
    /// Take a rejection back, so that the agent may ask for the same call again
    TakeBack(rejection::TakeBack),
    /// List and end the approvals that let later calls through
    #[command(subcommand)]
    Standing(standing::Command),
    /// Run the approvers' inbox and the HTTP gate
    Serve(serve::Command),
    /// Put the gate in front of an MCP server
    Mcp(mcp::Command),
    /// Decide a tool call of Claude Code or Cursor, as its hook; exit 2 blocks the call
    Hook(hook::Command),
    /// Say which programs may make calls over HTTP, or pass on votes
    #[command(subcommand)]
    ApiKey(api_key::Command),
    /// Say who may vote
    #[command(subcommand)]
    Approver(approver::Command),
    /// Write, check and apply policies
    #[command(subcommand)]
    Policy(policy::Command),
    /// Issue, check and suspend agents' passports
    #[command(subcommand)]
    Passport(passport::Command),
    /// Say what a workflow waits for, and who can act
    Why(why::Command),
    #[command(flatten)]
    Operate(operate::Command),
    /// Look the set-up over; exit 1 if something must be mended
    Doctor,
    /// Read a call's arguments as the gate does
    #[command(subcommand)]
    Args(args::Command),
    /// List and verify what the gate has recorded
    #[command(subcommand)]
    Ledger(ledger::Command),
    /// Make and check evidence for an outsider
    #[command(subcommand)]
    Audit(audit::Command),
    /// Erase the arguments, results and reasons of calls that have ended
    ///
    /// This cannot be undone. The ledger still verifies, and no erased call can run again.
    Erase(erase::Command),
    /// List, add, rotate and retire the gate's keys
    #[command(subcommand)]
    Key(key::Command),
}

const USAGE_ERROR: u8 = 2;

#[tokio::main]
async fn main() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(help) if !help.use_stderr() => help.exit(),
        Err(usage) => {
            output::note(&usage.to_string());
            return ExitCode::from(USAGE_ERROR);
        }
    };
    run(cli.command, Output { json: cli.json }).await.unwrap_or_else(|error| {
        output::note(&format!("error: {error:#}"));
        ExitCode::FAILURE
    })
}

async fn run(command: Command, out: Output) -> anyhow::Result<ExitCode> {
    match command {
        Command::Init => init::run(out).await,
        Command::Calls(command) => command.run(out).await,
        Command::Vote(command) => command.run(out).await,
        Command::Edit(command) => command.run(out).await,
        Command::TakeBack(command) => command.run(out).await,
        Command::Standing(command) => command.run(out).await,
        Command::Serve(command) => command.run(out).await,
        Command::Mcp(command) => command.run(out).await,
        Command::Hook(command) => command.run(out).await,
        Command::ApiKey(command) => command.run(out).await,
        Command::Approver(command) => command.run(out).await,
        Command::Policy(command) => command.run(out).await,
        Command::Passport(command) => command.run(out).await,
        Command::Why(command) => command.run(out).await,
        Command::Operate(command) => command.run(out).await,
        Command::Doctor => doctor::run(out).await,
        Command::Args(command) => command.run(out),
        Command::Ledger(command) => command.run(out).await,
        Command::Audit(command) => command.run(out).await,
        Command::Erase(command) => command.run(out).await,
        Command::Key(command) => command.run(out).await,
    }
}
