//! `permitslip api-key`: the keys with which programs reach the gate over HTTP.

use std::process::ExitCode;

use anyhow::Result;
use permitslip_core::ApiKey;
use serde_json::{Value, json};

use crate::output::{self, Output};
use crate::project::{self, Reason};
use crate::screen::table;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a key, and print its secret once
    Add {
        /// What to call it, such as the service that will hold it
        name: String,
        /// An agent that it may speak for; give several if need be
        #[arg(long = "agent", value_name = "AGENT", required = true)]
        agents: Vec<String>,
        /// Make an application's key, which reads these agents' requests and passes on people's votes
        ///
        /// It makes no calls. Never give it to an agent: whoever holds it can vote in anybody's name,
        /// unless the rule has `own_key`.
        #[arg(long)]
        application: bool,
        #[command(flatten)]
        reason: Reason,
    },
    /// List the keys that work
    List,
    /// Make a key useless, from the next request on
    Revoke {
        /// The name that `api-key list` shows
        name: String,
        #[command(flatten)]
        reason: Reason,
    },
}

impl Command {
    pub async fn run(self, out: Output) -> Result<ExitCode> {
        let gate = project::gate().await?;

        match self {
            Self::Add { name, agents, application, reason } => {
                let admin = reason.admin(&gate)?;
                let secret = match application {
                    true => admin.add_application_key(&name, &agents).await?,
                    false => admin.add_api_key(&name, &agents).await?,
                };
                if out.json {
                    out.value(&json!({ "name": name, "kind": kind(application), "agents": agents, "secret": secret }))?;
                } else {
                    out.line(&secret)?;
                    output::note("Keep this secret now; it cannot be shown again.");
                }
            }
            Self::Revoke { name, reason } => {
                reason.admin(&gate)?.revoke_api_key(&name).await?;
                match out.json {
                    true => out.value(&json!({ "revoked": name })),
                    false => out.line(&format!("The API key {name} is revoked.")),
                }?;
            }
            Self::List => {
                let active = gate.records().active().await?;
                list(active.authority().api_keys().values().collect(), out)?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn kind(application: bool) -> &'static str {
    if application { "application" } else { "agent" }
}

fn list(keys: Vec<&ApiKey>, out: Output) -> Result<()> {
    if out.json {
        let as_json = |key: &&ApiKey| json!({ "name": key.name, "kind": kind(key.application), "agents": key.agents });
        return out.value(&keys.iter().map(as_json).collect::<Value>());
    }
    if keys.is_empty() {
        return out
            .line("There is no API key. Make one: permitslip api-key add NAME --agent AGENT");
    }
    let rows: Vec<_> = keys
        .iter()
        .map(|key| [key.name.clone(), kind(key.application).into(), key.agents.join(", ")])
        .collect();
    table(out, ["NAME", "KIND", "AGENTS"], &rows)
}
