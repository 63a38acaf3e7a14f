//! `permitslip why`: what a workflow waits for, and who can act.

use std::process::ExitCode;

use anyhow::Result;
use permitslip_core::{Authority, CallId, CallStatus, Closed, Requirement, Time};
use permitslip_gate::{CallView, Gate, Request};
use permitslip_protocol as protocol;
use serde::Serialize;
use serde_json::json;

use crate::operate::{frozen_json, frozen_tools};
use crate::output::Output;
use crate::project;
use crate::rejection::LastRejection;
use crate::requirements::{self, needs};
use crate::screen::{Screen, short, span};

#[derive(clap::Args)]
pub struct Command {
    /// The id of your workflow, or of the approval workflow that it started
    workflow_id: String,
}

/// What holds one call up.
#[derive(Serialize)]
struct Wait {
    call: CallId,
    tool: String,
    /// `votes`, `worker`, `thaw`, `tool` or `resolution`.
    waits_for: &'static str,
    because: String,
    reasons: Vec<String>,
    missing: Vec<Requirement>,
    last_rejection: Option<LastRejection>,
    can_vote: Vec<String>,
    next: String,
}

impl Command {
    pub async fn run(self, out: Output) -> Result<ExitCode> {
        let (gate, id) = (project::gate().await?, self.workflow_id.as_str());
        let request = id.rsplit('-').next().and_then(|last| last.parse().ok());
        let calls = match request.filter(|&request| protocol::workflow_id(request) == id) {
            Some(request) => vec![
                gate.records()
                    .call(gate.records().request(request).await?.decision.subject.call)
                    .await?,
            ],
            None => gate.records().open_calls(id).await?,
        };
        let mut waits = Vec::new();
        for call in calls {
            waits.extend(Wait::of(&gate, &call).await?);
        }
        let active = gate.records().active().await?;
        let failure = gate.records().facts_failure(id).await?;
        if out.json {
            let frozen = frozen_json(active.authority());
            let failure = failure.map(
                |it| json!({ "tool": it.tool, "cause": it.cause, "time": it.time.to_string() }),
            );
            out.value(&json!({ "waits": waits, "frozen": frozen, "facts_failure": failure }))?;
            return Ok(ExitCode::SUCCESS);
        }
        let mut screen = Screen::new();
        waits.iter().for_each(|wait| wait.show(&mut screen));
        if let Some(failure) = &failure {
            screen.heading(
                "A worker noted that it could not read a tool's facts. Such a call is retried.",
            );
            screen.field("Tool", &failure.tool);
            screen.field(
                "Last",
                format!("{}, {} ago", failure.time, span(gate.now().since(failure.time))),
            );
            screen.field("Cause", &failure.cause);
        }
        if waits.is_empty() && failure.is_none() {
            screen.heading("This store holds no open call of that workflow.");
            screen.field("Store", project::setup().store_name());
            screen.field("Past calls", "`permitslip ledger list --run WORKFLOW_ID`");
        }
        if let Some(frozen) = frozen_tools(active.authority()) {
            screen.heading("A call that meets a frozen tool waits without a record.");
            screen.quote(&frozen);
        }
        screen.print(out).map(|()| ExitCode::SUCCESS)
    }
}

impl Wait {
    async fn of(gate: &Gate, call: &CallView) -> Result<Option<Self>> {
        let Some(subject) = call.subject() else { return Ok(None) };
        let id = short(call.id);
        let worker = "check that a worker runs on its task queue, with this store; outside Temporal, its caller must ask again".to_owned();
        let mut because = format!("the call {}", call.status);
        let (mut can_vote, mut missing, mut last_rejection) = (Vec::new(), Vec::new(), None);
        let (waits_for, next) = match (call.status, &call.request) {
            (CallStatus::Ended, _) => return Ok(None),
            (CallStatus::Unknown, _) => {
                ("resolution", format!("find out what it did, then `permitslip resolve {id}`"))
            }
            (CallStatus::Running(_), _) => ("tool", format!("`permitslip show {id}`")),
            (CallStatus::Frozen, _) => ("thaw", "`permitslip thaw`".into()),
            (CallStatus::AwaitingVotes, Some(request))
                if gate.records().is_announced(request.id).await? =>
            {
                let (active, now) = (gate.records().active().await?, gate.now());
                let awaited = request.awaited(active.authority(), now);
                can_vote.extend(awaited.into_iter().map(String::from));
                let has = request.approvals(active.authority(), now).len();
                missing = request.missing(active.authority(), now);
                last_rejection = LastRejection::before(gate, request).await?;
                because = format!(
                    "it needs {}, and has {has}; it expires at {}",
                    needs(request).join(" and "),
                    request.deadline
                );
                ("votes", next_vote(request, active.authority(), now))
            }
            (CallStatus::AwaitingVotes | CallStatus::Approved(_), Some(request)) => {
                because = stalled(gate, request).await?;
                ("worker", worker)
            }
            _ => ("worker", worker),
        };
        Ok(Some(Self {
            call: call.id,
            tool: subject.tool.clone(),
            waits_for,
            because,
            reasons: call.request.iter().flat_map(Request::reasons).map(String::from).collect(),
            missing,
            last_rejection,
            can_vote,
            next,
        }))
    }

    fn show(&self, screen: &mut Screen) {
        screen.heading(&format!("Call {} waits for: {}", short(self.call), self.waits_for));
        screen.field("Tool", &self.tool);
        screen.field("Because", &self.because);
        screen.fields("Why", &self.reasons);
        screen.fields("Missing", self.missing.iter().map(requirements::describe));
        screen.fields("Earlier", self.last_rejection.iter().map(ToString::to_string));
        self.can_vote.iter().for_each(|name| screen.field("Can vote", name));
        screen.field("Next", &self.next);
    }
}

/// What would bring a waiting request its next vote.
fn next_vote(request: &Request, authority: &Authority, now: Time) -> String {
    let (awaited, missing) = (request.awaited(authority, now), request.missing(authority, now));
    let names = request.approvals(authority, now).into_iter().chain(awaited.iter().copied());
    let people: Vec<_> = names.filter_map(|name| authority.approver(name)).collect();
    if missing.iter().all(|it| it.by.is_some()) {
        "the user confirms the call in your application".into()
    } else if awaited.is_empty() || requirements::shortage(request.rule(), &people).is_some() {
        "too few people can vote; see `permitslip approver add`".into()
    } else {
        format!("`permitslip approve {}`, or `reject`", short(request.id))
    }
}

async fn stalled(gate: &Gate, request: &Request) -> Result<String> {
    let Some(state) = request.closed().map(Closed::name) else {
        return Ok("its approval workflow has not started".into());
    };
    Ok(match gate.records().is_unsignalled(request.id).await? {
        true => format!("its request is {state}, and no worker has signalled that to Temporal"),
        false => format!("its request is {state}, and no worker has taken the call up again"),
    })
}
