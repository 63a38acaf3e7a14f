//! `permitslip standing`: approvals that let later calls through, and how their scope is shown.

use std::process::ExitCode;

use anyhow::{Result, ensure};
use permitslip_core::{Question, Topic};
use permitslip_gate::{Gate, Request, StandingUse};
use serde_json::{Value, json};

use crate::output::Output;
use crate::project;
use crate::screen::{Screen, count, short, span};
use crate::shown_call::{ShownCall, request_json};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the standing approvals in force, each with the calls that it has let through
    List,
    /// End a standing approval at once. Later calls need votes again
    End {
        /// The id that `standing list` shows, or the start of it
        id: String,
    },
}

impl Command {
    pub async fn run(self, out: Output) -> Result<ExitCode> {
        let gate = project::gate().await?;
        match self {
            Self::List => list(&gate, out).await,
            Self::End { id } => end(&gate, &id, out).await,
        }?;
        Ok(ExitCode::SUCCESS)
    }
}

async fn list(gate: &Gate, out: Output) -> Result<()> {
    let (records, now) = (gate.records(), gate.now());
    let (active, all) = (records.active().await?, records.standing_approvals().await?);
    if out.json {
        let as_json = |StandingUse { request, approval, calls, .. }: &StandingUse| {
            json!({
                "request": request_json(request, &active, now), "until": approval.until.to_string(),
                "calls": approval.calls, "let_through": calls,
            })
        };
        return out.value(&all.iter().map(as_json).collect::<Value>());
    }
    if all.is_empty() {
        return out.line("No standing approval is in force.");
    }
    let mut screen = Screen::new();
    for StandingUse { request, approval, calls, .. } in &all {
        screen.heading(&format!("Standing approval {}", short(request.id)));
        screen.fields("Given by", request.approvals(active.authority(), now));
        screen.field("Ends", format!("{}, in {}", approval.until, span(approval.until.since(now))));
        show_scope(request, &mut screen);
        screen.field(
            "Used",
            format!("{} of {}", calls.len(), count(approval.calls as usize, "call")),
        );
        for &call in calls {
            let view = records.call(call).await?;
            let shown = view.decision().and_then(|it| it.plaintext());
            let args = shown.map_or("(erased)", |it| it.args.text());
            screen.field("Call", format!("{}  {args}", short(call)));
        }
    }
    screen.print(out)
}

async fn end(gate: &Gate, id: &str, out: Output) -> Result<()> {
    let shown_call = ShownCall::find(gate, id).await?;
    let request = shown_call.asked()?;
    let id = short(request.id);
    // The gate ends a rejection by the same step, and that takes an approver's key here.
    ensure!(
        request.rejected_until().is_none(),
        "request {id} was rejected, and has no standing approval; see `permitslip take-back`"
    );
    gate.revoke(request.id, &project::actor()?).await?;
    let calls = gate.records().let_through(request).await?;
    if out.json {
        return out.value(&json!({ "ended": request.id, "let_through": calls }));
    }
    out.line(&format!(
        "Standing approval {id} is ended. It let {} through.",
        count(calls.len(), "call")
    ))
}

/// All that a later call must share with this request's, and all that it need not.
pub fn show_scope(request: &Request, screen: &mut Screen) {
    let (Some(scope), Some(shown)) = (request.scope(), &request.shown) else { return };
    let (caller, subject) = (shown.decided_caller(), &request.decision.subject);
    screen.field("Tool", format!("{}, while its policy stays the same", subject.tool));
    screen.field("Agent", &caller.agent);
    screen.fields("Parent", caller.distinct_parents());
    screen.fields("For", &caller.user);
    match shown.session_name() {
        Some(session) => screen.field("Session", session),
        None => screen.field("Workflow", format!("{}, in this run", subject.run.workflow_id)),
    }
    screen.fields("Lifts", request.reasons());
    let same = scope.same.iter().chain(&scope.fixed);
    screen.fields("Same", same.map(|(path, value)| format!("{path} = {value}")));
    let bounds = scope.at_most.iter();
    screen.fields("Bound", bounds.map(|(path, most)| format!("{path} from 0 to {most}")));
    screen.fields("Accepts", scope.values.iter().map(accepted));
    screen.fields("Free", scope.free.iter().map(|name| format!("args.{name} may be anything")));
}

fn accepted(Question { topic, value }: &Question) -> String {
    match topic {
        Topic::Labelled(label) => format!("that the session has the label {label}"),
        Topic::Said => format!("{value}, which the user did not write"),
        Topic::Vouched(kind) => format!("{value}, which no tool vouched for as {kind}"),
    }
}
