//! `permitslip edit`: replaces a waiting request by one with other arguments.

use std::process::ExitCode;

use anyhow::{Context, Result};
use permitslip_core::{Args, json};
use serde_json::Value;

use crate::approver_key::{ApproverKey, voter};
use crate::input::Input;
use crate::output::Output;
use crate::project;
use crate::screen::short;
use crate::shown_call::{ShownCall, request_json};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("change").required(true))]
pub struct Command {
    /// The id of the request, or the start of it
    id: String,
    /// Change one argument, such as amount=500 or lines.0.count=2; repeat it for several
    ///
    /// An argument that is a text stays a text. For any other, VALUE is JSON.
    #[arg(long, group = "change", value_name = "PATH=VALUE", value_parser = assignment)]
    set: Vec<(String, String)>,
    /// All the new arguments as JSON, or `-` for standard input
    #[arg(long, group = "change", value_name = "FILE")]
    args: Option<Input>,
    #[command(flatten)]
    key: ApproverKey,
}

impl Command {
    pub async fn run(self, out: Output) -> Result<ExitCode> {
        let gate = project::gate().await?;
        let shown_call = ShownCall::find(&gate, &self.id).await?;
        let (old, key) = (shown_call.waiting()?, self.key.read()?);
        let editor = &voter(shown_call.active.authority(), &key)?.name;
        let args = match &self.args {
            Some(file) => file.args()?.text().to_owned(),
            None => assign(&old.plaintext()?.args, &self.set)?,
        };
        let new = gate.amend(old.id, &args, editor).await?;
        if out.json {
            out.value(&request_json(&new, &shown_call.active, gate.now()))?;
            return Ok(ExitCode::SUCCESS);
        }
        ShownCall::of(&gate, shown_call.view.id, Some(new.id)).await?.screen()?.print(out)?;
        out.line("")?;
        out.line(&format!(
            "This takes the place of request {}, and has no vote yet.",
            short(old.id)
        ))?;
        out.line(&format!("To approve it: permitslip approve {}", short(new.id)))?;
        Ok(ExitCode::SUCCESS)
    }
}

fn assignment(text: &str) -> Result<(String, String), &'static str> {
    let parts = text.split_once('=').map(|(path, value)| (path.into(), value.into()));
    parts.ok_or("write an argument and its value, such as amount=500")
}

/// The text of `args` with these values. A path must exist, so that a misspelt one adds nothing.
fn assign(args: &Args, assignments: &[(String, String)]) -> Result<String> {
    let mut all = args.value().clone();
    for (path, text) in assignments {
        let place = path.split('.').try_fold(&mut all, |value, key| match value {
            Value::Array(items) => items.get_mut(key.parse::<usize>().ok()?),
            other => other.get_mut(key),
        });
        let place = place.with_context(|| {
            format!("the call has no argument `{path}`; to add one, use --args")
        })?;
        *place = match place {
            Value::String(_) => text.as_str().into(),
            _ => json::parse(text).with_context(|| {
                format!("`{path}` is {place} now, so its new value must be JSON")
            })?,
        };
    }
    Ok(json::canonical(&all))
}
