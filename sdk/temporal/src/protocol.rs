//! What workflows and workers say to each other. Histories hold these names and payloads, so they
//! are versioned, and every later release reads them.

use std::time::Duration;

use permitslip_core::{Args, Caller, Executor, RequestId, SignedPermit, Time, json};
pub use permitslip_gate::protocol::{SIGNAL, workflow_id};
use permitslip_gate::{Attempt, Ending, Event, Report};
use serde::{Deserialize, Serialize};

/// The activity that decides a call and runs its tool.
pub const DISPATCH: &str = "permitslip.dispatch.v1";

/// The workflow that waits for one request.
pub const APPROVAL: &str = "permitslip.approval.v1";

/// The query for that workflow's [`Waiting`] state.
pub const QUERY: &str = "permitslip.state.v1";

/// The header that holds an existing activity's [`Pass`].
pub const HEADER: &str = "permitslip.permit.v1";

/// The type of the failure with which a guard refuses an activity.
pub const REFUSED: &str = "permitslip.Refused";

/// The most that a call or a result may take as JSON, in bytes. Temporal refuses payloads of 2 MB,
/// and a codec needs room too.
pub const MAX_PAYLOAD: usize = 1_400_000;

/// The input of a dispatch.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Dispatch {
    /// The original run id, which a reset keeps.
    pub run_id: String,
    /// The call's number in its run. A cancelled workflow no longer counts, so the first dispatch
    /// of a call that it still makes has none, and its own activity id becomes the step.
    pub step: Option<String>,
    /// Its number among the run's calls with this tool, these arguments and this caller. The store
    /// knows the call by it after a reset.
    pub occurrence: Option<u32>,
    /// Finds the first dispatch in the history, if it is cancelled before it can name the step.
    pub ticket: String,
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
}

/// The result of a dispatch.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Dispatched {
    /// The call is over.
    Ended(Ending),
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
    },
    /// The tool is an activity, which the workflow may now run once.
    Permitted(Box<Handover>),
}

/// One attempt of an existing activity.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Handover {
    /// The call's step.
    pub step: String,
    /// What the outcome is reported for.
    pub attempt: Attempt,
    /// The run and the activity id that the permit names.
    pub executor: Executor,
    /// The permit.
    pub permit: SignedPermit,
    /// The arguments that it covers.
    pub args: Args,
    /// Whether the input's type writes these arguments in another way.
    pub respelt: bool,
    /// The activity's task queue, unless the call names one.
    pub task_queue: Option<String>,
    /// How long the activity may wait for a worker.
    pub start_within: Duration,
    /// The types of failure that mean that nothing happened.
    pub no_effect: Vec<String>,
}

/// What travels to an existing activity's guard.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Pass {
    /// The permit.
    pub permit: SignedPermit,
    /// The arguments that it covers, if the input's type writes them in another way.
    pub args: Option<Args>,
    /// Where a late result goes.
    pub gate_queue: String,
}

/// The input of the activity that records what an existing activity did.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Finish {
    /// The attempt.
    pub attempt: Attempt,
    /// The run that its permit names.
    pub run_id: String,
    /// What it did. An empty result stands for one that is too large to send.
    pub report: Report,
}

impl Finish {
    pub(crate) fn new(attempt: Attempt, run_id: String, report: Report) -> Self {
        let report = match report {
            Report::Done(text) if json::text_of(&text).len() > MAX_PAYLOAD => {
                Report::Done("".into())
            }
            report => report,
        };
        Self { attempt, run_id, report }
    }
}

/// The input of the activity that gives a call up.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Settle {
    /// The call.
    pub dispatch: Dispatch,
    /// Why.
    pub reason: String,
}

/// The input of the approval workflow's one activity.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Advance {
    /// The request.
    pub request: RequestId,
    /// What the workflow saw.
    pub event: Event,
    /// The workflow's time.
    pub time: Time,
}

/// The approval workflow's input, and the answer to its query. Only the store knows the votes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Waiting {
    /// The request.
    pub request: RequestId,
    /// Its deadline or its next reminder, while the request is known to wait.
    pub until: Option<Time>,
}
