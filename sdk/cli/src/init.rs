//! `permitslip init`: sets up the current folder.

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result};
use permitslip_gate::{Error, Setup};
use serde_json::json;

use crate::output::Output;
use crate::project::{self, POLICY_FILE};
use crate::screen::Screen;

pub async fn run(out: Output) -> Result<ExitCode> {
    let (setup, user) = (project::setup(), project::actor()?);
    let kept = Path::new(POLICY_FILE).exists();
    let created = match setup.connect().await {
        Ok(_) => false,
        Err(unusable) => match setup.init(Path::new(""), &user).await {
            Ok(_) => true,
            Err(Error::AlreadySetUp(part)) => {
                return Err(unusable).with_context(|| {
                    format!("{part} is set up already, and init never overwrites")
                });
            }
            Err(error) => return Err(error.into()),
        },
    };
    if out.json {
        out.value(
            &json!({ "created": created, "keys": setup.keys, "approver": created.then_some(user) }),
        )?;
    } else if created {
        describe(&setup, &user, kept).print(out)?;
    } else {
        out.line("This folder is set up already. Nothing was changed.")?;
    }
    Ok(ExitCode::SUCCESS)
}

fn describe(setup: &Setup, user: &str, kept: bool) -> Screen {
    let mut screen = Screen::new();
    screen.heading("permitslip is set up.");
    let policy =
        if kept { "kept as it was, and applied" } else { "which accepts your own confirmation" };
    screen.field("Policy", format!("{POLICY_FILE}, {policy}"));
    screen.field("Keys", format!("{}, private to you", setup.keys.display()));
    screen.field("Store", setup.store_name());
    screen.field("Approver", format!("{user}, with the key {}", Setup::APPROVER_KEY));
    screen.heading("Next");
    screen.field("Edit", format!("name your tools in {POLICY_FILE}; `permitslip policy apply`"));
    screen.field("Gate", format!("open it in your worker: `Gate::open(\"{POLICY_FILE}\")`"));
    screen.field("Approve", "`permitslip pending`, then `permitslip approve ID`");
    screen
}
