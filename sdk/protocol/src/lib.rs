//! What workflows and workers on Temporal say to each other, in any language. Histories hold these
//! names and payloads, so they are versioned, and every later release reads them.
//!
//! [`driver`] holds the logic of workflow code, which the SDK of each language runs.

mod activity_permit;
pub mod driver;
mod payloads;
mod schema;

pub use activity_permit::{ActivityPermit, Layout, Pass, wrapped};
pub use payloads::{
    Advance, Advanced, Dispatch, Dispatched, Event, Finish, PendingApproval, Settle, ToolSpec,
    Waiting, within_limit,
};
use permitslip_core::RequestId;
pub use schema::schema;

/// The activity that decides a call and runs its tool.
pub const DISPATCH: &str = "permitslip.dispatch.v1";

/// The workflow that waits for one request.
pub const APPROVAL: &str = "permitslip.approval.v1";

/// The query for that workflow's [`Waiting`] state.
pub const QUERY: &str = "permitslip.state.v1";

/// The header that holds an existing activity's [`Pass`].
pub const HEADER: &str = "permitslip.permit.v1";

/// The header that hands a workflow's session to its children, and to its next run.
pub const SESSION_HEADER: &str = "permitslip.session.v1";

/// The type of the failure with which a guard refuses an activity.
pub const REFUSED: &str = "permitslip.Refused";

/// The most that a call or a result may take as JSON, in bytes. Temporal refuses payloads of 2 MB,
/// and a codec needs room too.
pub const MAX_PAYLOAD: usize = 1_400_000;

/// The signal that carries a vote.
pub const SIGNAL: &str = "permitslip.vote.v1";

/// The outbox channel that tells of requests: `opened`, `reminder` or `widened`, addressed by id.
pub const NOTICES: &str = "notice";

/// The id of the workflow that waits for a request.
pub fn workflow_id(request: RequestId) -> String {
    format!("permitslip-approval-{request}")
}

/// The outbox channel of the signals for one namespace.
pub fn channel(namespace: &str) -> String {
    format!("temporal/{namespace}")
}

/// A signal that holds no vote, and only makes a workflow ask how its request stands.
pub fn wake_signal(request: RequestId) -> String {
    format!(r#"{{"request":"{request}"}}"#)
}

/// A tool's name for Temporal's UI, which renders Markdown. The model may have written it.
pub fn label(tool: &str) -> &str {
    let is_plain = tool.len() <= 128
        && tool.replace("::", "").chars().all(|it| it.is_alphanumeric() || "_-. ".contains(it));
    if is_plain { tool } else { "a tool" }
}
