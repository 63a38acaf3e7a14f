//! The inputs and results of the activities and workflows.

use std::time::Duration;

use permitslip_core::{
    Attempt, AttemptResult, Body, Caller, Omitted, Outcome, Output, Refusal, RequestId,
    SignedPermit, Time, json,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{ActivityPermit, MAX_PAYLOAD};

/// The input of a dispatch.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Dispatch {
    /// The original run id, which a reset keeps.
    pub run_id: String,
    /// The call's number in its run.
    pub step: String,
    /// Its number among the run's calls with this tool, these arguments and this caller. The store
    /// knows the call by it after a reset.
    pub occurrence: u32,
    /// The tool's name.
    pub tool: String,
    /// The arguments, as the text that the model wrote.
    pub args: String,
    /// Who calls.
    pub caller: Caller,
    /// The id that the model's provider gave the call.
    pub provider_id: Option<String>,
    /// The approval token.
    pub token: Option<String>,
    /// How long one attempt may take, if the dispatch's own timeout is not the tool's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Duration>,
    /// The workflow's session, which counts if the caller names none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub session: Option<String>,
    /// The user's messages that no earlier dispatch of this run has delivered.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub said: Vec<String>,
    /// Whether a message was left out, since it did not fit.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub said_is_cut: bool,
}

/// The result of a dispatch.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Dispatched {
    /// The call is over.
    Ended(Outcome),
    /// The call waits for an operator to thaw its tool.
    Frozen {
        /// The call's step.
        step: String,
    },
    /// The call waits for votes.
    Escalated {
        /// The call's step.
        step: String,
        /// The request.
        request: RequestId,
        /// Votes count until this time.
        deadline: Time,
        /// The request's page in the inbox. Histories of earlier versions have none.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        url: Option<String>,
        /// Every reason why the call needs approval.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        reasons: Vec<String>,
    },
    /// The tool is an activity, which the workflow may now run once.
    Permitted(Box<ActivityPermit>),
}

/// The input of the activity that records what an existing activity did.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Finish {
    /// The attempt.
    pub attempt: Attempt,
    /// The run that its permit names.
    pub run_id: String,
    /// What it did. An empty result stands for one that is too large to send.
    pub report: AttemptResult,
    /// The attempt's permit. A report from any run but the one that the permit names needs it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub permit: Option<SignedPermit>,
}

impl Finish {
    /// A report that is small enough to send.
    pub fn new(attempt: Attempt, run_id: String, report: AttemptResult) -> Self {
        let report = match report {
            AttemptResult::Done(text) if json::text_of(&text).len() > MAX_PAYLOAD => {
                AttemptResult::Done("".into())
            }
            report => report,
        };
        Self { attempt, run_id, report, permit: None }
    }

    /// A guard's report of a result that came too late for its workflow, with the id of the workflow
    /// that carries it. There is none unless `permit` is an existing activity's.
    pub fn late(permit: SignedPermit, result: String) -> Option<(String, Self)> {
        let Body::Permit(grant) = permit.entry.unverified().ok()?.body else { return None };
        let attempt =
            Attempt { call: grant.decision.subject.call, number: grant.approved_for.attempt };
        let finish = Self::new(attempt, grant.executor?.run_id, AttemptResult::Done(result));
        let workflow_id = format!("permitslip-late-{}-{}", attempt.call, attempt.number);
        Some((workflow_id, Self { permit: Some(permit), ..finish }))
    }
}

/// The input of the activity that gives a call up.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Settle {
    /// The call.
    pub dispatch: Dispatch,
    /// Why.
    pub reason: String,
}

/// What has happened to the workflow that waits for a request.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    /// It started, and can take signals.
    Opened,
    /// Signals came. Those that are valid votes on this request count; the others change nothing.
    Signals(Vec<String>),
    /// The time that it was told to wait for came.
    Timer,
    /// Nobody waits for it any more.
    Cancelled,
}

/// What the workflow does next.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Advanced {
    /// Wait for a signal, or for this time.
    WaitUntil(Time),
    /// Dispatch the call with this approval token.
    Approved(String),
    /// The call is over.
    Refused(Refusal),
    /// Dispatch the call without a token, to have it decided afresh.
    Void,
}

/// The input of the approval workflow's one activity.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Advance {
    /// The request.
    pub request: RequestId,
    /// What the workflow saw.
    pub event: Event,
    /// The workflow's time.
    pub time: Time,
}

/// The approval workflow's input, and the answer to its query. Only the store knows the votes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Waiting {
    /// The request.
    pub request: RequestId,
    /// Its deadline or its next reminder, while the request is known to wait.
    pub until: Option<Time>,
}

/// What a workflow learns of a request that its call waits for, so that it can tell its user.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PendingApproval {
    /// The request.
    pub request: RequestId,
    /// Its page in the inbox.
    pub url: String,
    /// Every reason why the call needs approval. They can quote the model, so show them only as text.
    pub reasons: Vec<String>,
    /// Votes count until this time.
    pub deadline: Time,
}

/// A tool as a model is told about it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ToolSpec {
    /// The name that a call uses.
    pub name: String,
    /// What the tool does. In Rust, the doc comment of its arguments' type.
    pub description: String,
    /// The JSON Schema of its arguments.
    pub parameters: Value,
}

/// A payload over Temporal's limit would wedge the workflow. The store still has the result.
pub fn within_limit(mut outcome: Outcome) -> Outcome {
    if let Outcome::Done(Output { result, ran_with }) = &mut outcome {
        let room = MAX_PAYLOAD.checked_sub(json::text_of(ran_with).len());
        ran_with.take_if(|_| room.is_none());
        if result.as_ref().is_ok_and(|text| json::text_of(text).len() > room.unwrap_or(MAX_PAYLOAD))
        {
            *result = Err(Omitted::TooLarge);
        }
    }
    outcome
}
