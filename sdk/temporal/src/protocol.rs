//! What workflows and workers say to each other. Histories hold these names and payloads, so they
//! are versioned, and every later release reads them.

use permitslip_core::{Caller, RequestId, Time};
pub use permitslip_gate::protocol::{SIGNAL, workflow_id};
use permitslip_gate::{Ending, Event};
use serde::{Deserialize, Serialize};

/// The activity that decides a call and runs its tool.
pub const DISPATCH: &str = "permitslip.dispatch.v1";

/// The workflow that waits for one request.
pub const APPROVAL: &str = "permitslip.approval.v1";

/// The query for that workflow's [`Waiting`] state.
pub const QUERY: &str = "permitslip.state.v1";

/// The most that a call or a result may take as JSON, in bytes. Temporal refuses payloads of 2 MB,
/// and a codec needs room too.
pub const MAX_PAYLOAD: usize = 1_400_000;

/// The input of a dispatch.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Dispatch {
    /// The original run id, which a reset keeps.
    pub run_id: String,
    /// The call's step. The first dispatch has none: its own activity id becomes the step.
    pub step: Option<String>,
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
