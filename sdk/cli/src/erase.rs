//! `permitslip erase`: removing the texts of one call, one user, or all old calls.

use std::process::ExitCode;

use anyhow::{Result, bail};
use permitslip_core::Time;
use permitslip_gate::Erase;
use serde_json::json;

use crate::ledger::past;
use crate::output::{self, Output};
use crate::project::{self, Reason};

#[derive(clap::Args)]
pub struct Command {
    #[command(flatten)]
    which: Which,
    /// Why, for the ledger, which keeps it for good: name no person here
    #[arg(long, default_value = "", hide_default_value = true)]
    reason: String,
    /// Only count the calls that this names
    #[arg(long)]
    dry_run: bool,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Which {
    /// One call, by the start of its id or of its request's
    #[arg(long, value_name = "ID")]
    call: Option<String>,
    /// Every call that was made for this user
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// Every call whose last entry is older than this: a date (UTC), or an age such as `90d`
    #[arg(long, value_name = "TIME", value_parser = past)]
    before: Option<Time>,
}

impl Command {
    pub async fn run(self, out: Output) -> Result<ExitCode> {
        let gate = project::gate().await?;
        let which = match self.which {
            Which { call: Some(id), .. } => Erase::Call(gate.records().find_call(&id).await?),
            Which { user: Some(user), .. } => Erase::User(user),
            Which { before: Some(time), .. } => Erase::Before(time),
            _ => bail!("give --call, --user or --before"),
        };
        let admin = Reason { reason: self.reason }.admin(&gate)?;
        if self.dry_run {
            let calls = admin.erasable(&which).await?;
            match out.json {
                true => out.value(&json!({ "calls": calls })),
                false => out
                    .line(&format!("Calls that this names: {}. Nothing was erased.", calls.len())),
            }?;
            return Ok(ExitCode::SUCCESS);
        }
        let done = admin.erase(&which).await?;
        match out.json {
            true => out.value(&done),
            false => out.line(&format!("Calls erased: {}.", done.erased)),
        }?;
        for call in &done.unfinished {
            output::note(&format!(
                "error: call {call} keeps its texts, since it has not ended; see `permitslip show {call:.8}`"
            ));
        }
        Ok(if done.unfinished.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}
