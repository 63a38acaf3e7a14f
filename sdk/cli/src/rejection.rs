//! Rejections that outlast their call: showing the last one, and `permitslip take-back`.

use std::fmt;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use permitslip_core::{Choice, RequestId};
use permitslip_gate::{Error, Gate, Request};
use serde::Serialize;
use serde_json::json;

use crate::approver_key::{ApproverKey, voter};
use crate::output::Output;
use crate::project;
use crate::screen::short;
use crate::shown_call::ShownCall;

/// The latest rejection of the same tool in a waiting request's session, or else in its run.
#[derive(Serialize)]
pub struct LastRejection {
    request: RequestId,
    by: Option<String>,
    /// What the model was told, unless that was erased.
    message: Option<String>,
    taken_back_by: Option<String>,
}

impl LastRejection {
    pub async fn before(gate: &Gate, request: &Request) -> Result<Option<Self>> {
        if request.closed().is_some() {
            return Ok(None);
        }
        let rejected = match gate.records().last_rejection(request).await {
            Ok(Some(rejected)) => rejected,
            // One who votes by signal holds no key that opens a session's memory.
            Ok(None) | Err(Error::NoKey(_)) => return Ok(None),
            Err(error) => return Err(error.into()),
        };
        let call = gate.records().call(rejected.decision.subject.call).await?;
        let vote = rejected.votes().iter().find(|it| it.vote.verdict == Choice::Reject);
        Ok(Some(Self {
            request: rejected.id,
            by: vote.map(|it| it.vote.approver.clone()),
            message: call.closing_reason(rejected.id).map(String::from),
            taken_back_by: rejected.revoked_by().map(String::from),
        }))
    }
}

impl fmt::Display for LastRejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "request {} for this tool was rejected", short(self.request))?;
        self.by.iter().try_for_each(|name| write!(f, " by {name}"))?;
        self.taken_back_by.iter().try_for_each(|name| write!(f, ", which {name} took back"))?;
        self.message.iter().try_for_each(|message| write!(f, " ({message})"))
    }
}

#[derive(clap::Args)]
pub struct TakeBack {
    /// The id of the rejected request, or the start of it
    id: String,
    #[command(flatten)]
    key: ApproverKey,
}

impl TakeBack {
    pub async fn run(self, out: Output) -> Result<ExitCode> {
        let gate = project::gate().await?;
        let shown_call = ShownCall::find(&gate, &self.id).await?;
        let request = shown_call.asked()?;
        let id = short(request.id);
        ensure!(
            request.rejected_until().is_some_and(|until| gate.now() < until),
            "request {id} has no rejection that still holds"
        );
        let actor = match request.is_for(gate.now(), |_| true) {
            true => voter(shown_call.active.authority(), &self.key.read()?)?.name.clone(),
            // Only the user could vote, and a user has no key here.
            false => project::actor()?,
        };
        gate.revoke(request.id, &actor).await?;
        if out.json {
            out.value(&json!({ "taken_back": request.id }))?;
        } else {
            out.line(&format!("The rejection of request {id} is taken back."))?;
            out.line(
                "That call stays refused. If the agent asks again, approvers are asked again.",
            )?;
        }
        Ok(ExitCode::SUCCESS)
    }
}
