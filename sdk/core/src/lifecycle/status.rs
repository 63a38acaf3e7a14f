//! What the gate would do with a call now. Pages and commands say this, and work nothing out themselves.

use std::fmt;

use crate::{Authority, CallState, Request, State, Time};

/// How a call stands at one moment.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CallStatus {
    /// It has its outcome.
    Ended,
    /// A person must find out what its tool did.
    Unknown,
    /// Its tool runs, and has until this time to report.
    Running(Time),
    /// Its request takes votes.
    AwaitingVotes,
    /// It would go on, but its tool is frozen.
    Frozen,
    /// It would go on, but its agent is suspended or revoked, or may no longer use the tool.
    AgentStopped,
    /// It can use its approval until this time.
    Approved(Time),
    /// Its approval ran out at this time, so it will be refused.
    ApprovalExpired(Time),
    /// Its last attempt did nothing, and it is decided again when its caller retries.
    Retrying,
    /// Its request or its approval is void, and it is decided afresh when its caller asks again.
    Void,
}

impl State {
    /// How the call stands at `now`, given its tool and whether its caller may still use that.
    pub fn status(
        &self,
        tool: &str,
        may_use: bool,
        authority: &Authority,
        now: Time,
    ) -> CallStatus {
        let request = self.request.as_ref().filter(|it| it.is_live());
        let lapse = request.and_then(Request::approved_until).filter(|&until| until <= now);
        let counts = |it: &Request| {
            it.missing(authority, now).is_empty()
                && authority.tools().get(tool) == it.decision.subject.policy_version.as_ref()
        };
        match (&self.call.state, request, lapse) {
            (CallState::Ended(_), ..) => CallStatus::Ended,
            (state, ..) if state.unknown_since(now).is_some() => CallStatus::Unknown,
            (CallState::Running { due }, ..) => CallStatus::Running(*due),
            (_, Some(it), _) if it.is_overdue(now) => CallStatus::Ended,
            (_, Some(it), _) if it.closed().is_none() => CallStatus::AwaitingVotes,
            _ if authority.is_frozen(tool) => CallStatus::Frozen,
            (_, Some(it), Some(at)) if !it.was_held_by_freeze(authority) => {
                CallStatus::ApprovalExpired(at)
            }
            _ if !may_use => CallStatus::AgentStopped,
            (_, Some(it), _) if lapse.is_some() || !counts(it) => CallStatus::Void,
            (CallState::Retrying, ..) => CallStatus::Retrying,
            _ => request
                .and_then(Request::approved_until)
                .map_or(CallStatus::Void, CallStatus::Approved),
        }
    }
}

/// The status as the end of a sentence that starts with "the call".
impl fmt::Display for CallStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ended => f.write_str("has ended"),
            Self::Unknown => f.write_str("started and never reported"),
            Self::Running(_) => f.write_str("is running"),
            Self::AwaitingVotes => f.write_str("waits for votes"),
            Self::Frozen => f.write_str("cannot go on while its tool is frozen"),
            Self::AgentStopped => f.write_str(
                "will be refused while its agent is suspended or revoked, or may not use the tool",
            ),
            Self::Approved(until) => write!(f, "is approved, and can start until {until}"),
            Self::ApprovalExpired(at) => {
                write!(f, "will be refused, since its approval ran out at {at}")
            }
            Self::Retrying => f.write_str("did nothing at its last attempt, and is tried again"),
            Self::Void => f.write_str(
                "has no approval that counts, and is decided afresh when its caller asks again",
            ),
        }
    }
}
