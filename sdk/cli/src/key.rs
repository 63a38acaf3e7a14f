//! `permitslip key`: the keys that sign the ledger, and the server secret.

use std::process::ExitCode;

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use permitslip_core::{Checkpoint, KeyId, KeyState, Role};
use serde_json::{Value, json};

use crate::output::{self, Output};
use crate::project::{self, Reason};
use crate::screen::table;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List every key that the ledger knows, with its public half
    List,
    /// Replace a role's keys at once, where all processes share the key folder
    Rotate(New),
    /// Make a key beside the current one, to copy to other machines before that one retires
    Add(New),
    /// Stop a key from signing anything new. What it has signed stays valid
    Retire {
        /// The id that `key list` shows
        id: KeyId,
        #[command(flatten)]
        reason: Reason,
    },
}

#[derive(clap::Args)]
pub struct New {
    /// What the key is for; `token` is the server secret
    #[arg(value_parser = PossibleValuesParser::new(["registry", "gate", "record", "token"])
        .try_map(|name| serde_json::from_value::<Role>(name.into())))]
    role: Role,
    #[command(flatten)]
    reason: Reason,
}

impl Command {
    pub async fn run(self, out: Output) -> Result<ExitCode> {
        let gate = project::gate().await?;

        let key = match &self {
            Self::Rotate(New { role, reason }) => reason.admin(&gate)?.rotate(*role).await?,
            Self::Add(New { role, reason }) => reason.admin(&gate)?.add_key(*role).await?,
            Self::Retire { id, reason } => reason.admin(&gate)?.retire_key(*id).await?,
            Self::List => {
                let active = gate.records().active().await?;
                let checkpoint = gate.records().checkpoint().await.ok();
                list(active.authority().keys(), checkpoint.as_ref(), out)?;
                return Ok(ExitCode::SUCCESS);
            }
        };
        let (role, id) = (key.role.name(), key.id);
        let file = project::setup().keys.join(format!("{role}-{id}.key"));
        match self {
            _ if out.json => out.value(&key),
            Self::Retire { .. } => out.line(&format!("The {role} key {id} is retired.")),
            _ => out.line(&format!("The new {role} key is {}.", file.display())),
        }?;
        output::note(match (self, key.role) {
            (Self::Add(_), _) => "Copy it to each machine that has the old one, then retire that.",
            (_, Role::Token) => {
                "Keep the old secret's file until the approvals that it made have expired."
            }
            (_, Role::Registry) => "Keep trusted.pub as it is: trust starts from the first key.",
            _ => "",
        });
        Ok(ExitCode::SUCCESS)
    }
}

fn list(keys: &[KeyState], checkpoint: Option<&Checkpoint>, out: Output) -> Result<()> {
    if out.json {
        let as_json = |KeyState { id, public, retired, role }: &KeyState| {
            let note_key = checkpoint.zip(*public).map(|(it, key)| it.verifier_key(&key));
            json!({ "id": id, "note_key": note_key, "public": public, "retired": retired, "role": role })
        };
        return out.value(&keys.iter().map(as_json).collect::<Value>());
    }
    let row = |key: &KeyState| {
        let state = if key.retired { "retired" } else { "current" };
        let public = key.public.map_or("-".into(), |public| public.to_string());
        [key.id.to_string(), key.role.name().into(), state.into(), public]
    };
    table(out, ["ID", "ROLE", "STATE", "PUBLIC KEY"], &keys.iter().map(row).collect::<Vec<_>>())
}
