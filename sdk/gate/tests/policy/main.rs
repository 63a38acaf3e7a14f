//! Policy files, packs and decisions, through the public API.

#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

mod bindings;
mod cases;
mod docs;
mod files;
mod hold;
mod packs;

use std::path::Path;

use permitslip_core::{Args, Caller, Decision, Input, Standing, Time, Usage};
use permitslip_gate::PolicyFile;

fn file(text: &str) -> PolicyFile {
    PolicyFile::parse(text, Path::new(".")).unwrap_or_else(|error| panic!("{error}"))
}

/// Runs `test` on a call by the agent `bot`.
fn with_input<T>(file: &PolicyFile, tool: &str, args: &str, test: impl FnOnce(Input) -> T) -> T {
    let passport = &file.passports["bot"];
    test(Input {
        tool,
        args: &Args::parse(args).unwrap(),
        facts: &Args::parse(r#"{"total": 9000}"#).unwrap(),
        caller: &Caller::agent("bot").for_user("customer-7"),
        passport: Some(Standing::assumed(passport)),
        policy: file.tools.get(tool).map(AsRef::as_ref),
        type_error: None,
        parents: Vec::new(),
        now: "2030-01-01T12:00:00Z".parse::<Time>().unwrap().into(),
    })
}

fn call(file: &PolicyFile, tool: &str, args: &str) -> Decision {
    with_input(file, tool, args, |input| permitslip_core::decide(&input, &Usage::default()))
}
