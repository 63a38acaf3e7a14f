//! `permitslip pending` and `show`: what waits for a person.

use std::process::ExitCode;

use anyhow::Result;
use serde_json::json;

use crate::output::Output;
use crate::rejection::LastRejection;
use crate::resolve::Resolve;
use crate::screen::{Screen, count, short, span, table, table_with_details};
use crate::shown_call::{ShownCall, request_json, with_member};
use crate::{project, requirements};

/// How many requests, each with its arguments, are in memory at once.
const PAGE: u32 = 64;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the requests that wait for votes, and the calls whose outcome is unknown
    Pending,
    /// Show a request or a call, with its votes and its outcome
    Show {
        /// The id of a request or a call, or the start of one
        id: String,
    },
    /// Record what became of a call whose outcome is unknown
    Resolve(Resolve),
}

impl Command {
    pub async fn run(self, out: Output) -> Result<ExitCode> {
        match self {
            Self::Pending => pending(out).await,
            Self::Show { id } => {
                let shown_call = ShownCall::find(&project::gate().await?, &id).await?;
                if out.json {
                    out.value(&shown_call.json()?)
                } else {
                    shown_call.whole_screen()?.print(out)
                }
            }
            Self::Resolve(resolve) => resolve.run(out).await,
        }?;
        Ok(ExitCode::SUCCESS)
    }
}

async fn pending(out: Output) -> Result<()> {
    let gate = project::gate().await?;
    let (records, now) = (gate.records(), gate.now());
    let (active, unknown) = (records.active().await?, records.unknown().await?);
    let (mut rows, mut details, mut values) = (Vec::new(), Vec::new(), Vec::new());
    let mut page = records.pending(None, PAGE).await?;
    while !page.is_empty() {
        for request in &page {
            let caller = request.shown.as_ref().map(|shown| &shown.caller);
            let rejection = LastRejection::before(&gate, request).await?;
            if out.json {
                values.push(with_member(
                    request_json(request, &active, now),
                    "last_rejection",
                    json!(rejection),
                ));
                continue;
            }
            let approvals = request.approvals(active.authority(), now).len();
            let mut screen = Screen::new();
            screen.fields("Why", request.reasons());
            screen.field("Missing", requirements::join(&request.missing(active.authority(), now)));
            screen.fields("Earlier", rejection.map(|it| it.to_string()));
            details.push(screen);
            rows.push([
                short(request.id),
                request.decision.subject.tool.clone(),
                caller.map_or("-", |it| &it.agent).into(),
                caller.and_then(|it| it.user.as_deref()).unwrap_or("-").into(),
                format!("{approvals}/{}", request.rule().people()),
                span(now.since(request.asked)),
                span(request.deadline.since(now)),
            ]);
        }
        page = records.pending(page.last(), PAGE).await?;
    }
    if out.json {
        return out.value(&json!({ "requests": values, "unknown": unknown }));
    }
    if rows.is_empty() {
        out.line("No request waits for a vote.")?;
    } else {
        let headings = ["ID", "TOOL", "AGENT", "FOR", "VOTES", "WAITED", "EXPIRES IN"];
        table_with_details(out, headings, &rows, &details)?;
    }
    if unknown.is_empty() {
        return Ok(());
    }
    out.line("")?;
    out.line(&format!(
        "{} started and never reported. See `permitslip resolve`.",
        count(unknown.len(), "call")
    ))?;
    let mut rows = Vec::new();
    for call in unknown {
        let shown_call = ShownCall::of(&gate, call, None).await?;
        let subject = &shown_call.decision()?.0.subject;
        rows.push([short(call), subject.tool.clone(), subject.run.workflow_id.clone()]);
    }
    table(out, ["ID", "TOOL", "WORKFLOW"], &rows)
}
