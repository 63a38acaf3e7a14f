//! What a [`CallDriver`](super::CallDriver) asks of an SDK, and what the SDK tells it back.

use std::time::Duration;

use permitslip_core::{Outcome, json};
use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;

use crate::{Advanced, Dispatch, Dispatched, Finish, Pass, PendingApproval, Settle, Waiting};

/// What a call does next. Each command names the events that answer it.
#[derive(Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum CallCommand {
    /// Run the dispatch activity, and pass a cancellation on to it. Answer `Dispatched` or `Failed`.
    Dispatch(Dispatch),
    /// Run the approval workflow as a child. Answer `ApprovalEnded`, or `Failed` if the child
    /// fails, the time is up or the call is cancelled.
    WaitForApproval {
        /// The child's id.
        workflow_id: String,
        /// The child's input.
        input: Waiting,
        /// How long to wait for the child.
        timeout: Duration,
        /// What to tell the workflow's own code first. It is given once for each request.
        #[serde(skip_serializing_if = "Option::is_none")]
        pending: Option<PendingApproval>,
        /// For Temporal's UI.
        summary: String,
    },
    /// Run the activity that ends once the tool is thawed, and pass a cancellation on to it.
    /// Answer `Woke`, however it ends.
    WaitForThaw {
        /// The activity's input.
        tool: String,
        /// For Temporal's UI.
        summary: String,
    },
    /// Run an existing activity once, and pass a cancellation on to it. Answer `ActivityEnded`.
    RunActivity(Box<ActivityCommand>),
    /// Run the activity that records a report. Nothing may cancel it, since nobody else has the
    /// report. Answer `Finished` or `Failed`.
    Finish {
        /// The activity's input.
        input: Finish,
        /// For Temporal's UI.
        summary: String,
    },
    /// Run the activity that gives the call up. Nothing may cancel it, since only the store knows
    /// whether the tool ran. Answer `Settled` or `Failed`.
    Settle {
        /// The activity's input.
        input: Settle,
        /// For Temporal's UI.
        summary: String,
    },
    /// Start a timer. Answer `Woke`.
    Sleep {
        /// How long it runs.
        duration: Duration,
        /// Whether the call's cancellation ends it early.
        cancellable: bool,
    },
    /// The call is over.
    Return(Outcome),
}

/// One attempt of an existing activity. Temporal must not retry it, since a permit is used once.
#[derive(Debug, Serialize)]
pub struct ActivityCommand {
    /// The activity's type.
    pub name: String,
    /// The activity id that the permit names.
    pub activity_id: String,
    /// The task queue, unless the call's options name one.
    pub task_queue: Option<String>,
    /// The inputs. They serialise as JSON texts, so that no other parser reads their numbers.
    #[serde(serialize_with = "as_texts")]
    pub inputs: Vec<Value>,
    /// The value of the header [`HEADER`](crate::HEADER).
    pub pass: Pass,
    /// That header already encoded, for an SDK whose codec leaves headers in the clear.
    pub sealed: Option<String>,
    /// The schedule-to-start timeout, within which the permit holds.
    pub start_within: Duration,
    /// The schedule-to-close timeout.
    pub close_within: Option<Duration>,
}

/// How a [`CallCommand`] went.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CallEvent {
    /// There was no command yet.
    Started,
    /// The dispatch answered.
    Dispatched(Dispatched),
    /// The approval workflow answered.
    ApprovalEnded(Advanced),
    /// The existing activity ended.
    ActivityEnded(ActivityResult),
    /// The report is recorded. Holds the call's outcome, if the call has ended.
    Finished(Option<Outcome>),
    /// The call is given up.
    Settled(Outcome),
    /// A timer or a wait for a thaw ended.
    Woke,
    /// The command got no answer, for this cause.
    Failed(String),
}

/// What a workflow saw of one attempt of an existing activity.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ActivityResult {
    /// It gave this result, as JSON text.
    Completed(String),
    /// It gave an application failure.
    Failed {
        /// The failure's type.
        kind: Option<String>,
        /// Its words.
        cause: String,
        /// Whether it asks not to be tried again.
        non_retryable: bool,
        /// The pause that it asks for.
        delay: Option<Duration>,
    },
    /// No worker took it in time.
    NeverStarted,
    /// It started, and ran out of time.
    TimedOut(String),
    /// It was cancelled, or its answer cannot be read.
    Aborted(String),
}

fn as_texts<S: Serializer>(values: &[Value], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(values.iter().map(json::canonical))
}
