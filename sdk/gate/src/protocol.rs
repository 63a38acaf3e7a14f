//! The names by which a vote finds its workflow on Temporal. They are part of a versioned protocol.

use permitslip_core::RequestId;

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
