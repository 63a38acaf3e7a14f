//! Why an event does not apply to a call.

use crate::{CallId, Closed, EditError, Refusal, Time, VoteError};

/// The event was refused, and the call is as it was.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum StepError {
    /// The tool could not read its facts. Trying again may help.
    #[error("the tool's facts cannot be read: {0}")]
    Facts(String),
    /// The vote does not count, or the editor may not vote.
    #[error(transparent)]
    Vote(#[from] VoteError),
    /// The vote or the edit came too late.
    #[error("the request no longer waits: it is {}", .0.name())]
    Closed(Closed),
    /// The call never needed approval.
    #[error("the call has no request for approval")]
    NoRequest,
    /// There is nothing to end or to take back.
    #[error("the request has no standing approval and no rejection")]
    NothingLasts,
    /// The edit cannot be applied.
    #[error(transparent)]
    Edit(#[from] EditError),
    /// The policy denies an approver's edit.
    #[error("the edited call would be denied: {0}")]
    EditDenied(Refusal),
    /// A permit was redeemed before, or its call has moved on.
    #[error("the permit was used before, or its call has moved on")]
    Spent,
    /// The permit's agent was suspended or revoked after the permit was given.
    #[error("the agent is suspended or revoked, so its permit cannot be redeemed")]
    AgentStopped,
    /// Only an unknown outcome can be resolved.
    #[error("the outcome of call {0} is not unknown")]
    NotUnknown(CallId),
    /// The call was approved, so one person's word that it did nothing is not enough.
    #[error("call {0} was approved, so finding that it did nothing takes signed votes: {1}")]
    NeedsVotes(CallId, String),
    /// The attempt still has time.
    #[error("call {0} may still report, until {1}")]
    MayStillReport(CallId, Time),
    /// The event needs texts that are gone.
    #[error("the texts of call {0} were erased")]
    Erased(CallId),
}
