//! Whether a call comes as far as its arguments, and whether its decision is enforced.

use crate::{Authority, Input, Refusal, Status, screen};

impl Input<'_> {
    /// Whether the decision is only recorded. Suspension and revocation stop even such a call.
    pub(super) fn is_only_observed(&self, authority: &Authority) -> bool {
        self.policy.is_some_and(|policy| policy.observed()) && !self.is_stopped(authority)
    }

    /// Whether the agent or one of its parents is suspended or revoked.
    pub fn is_stopped(&self, authority: &Authority) -> bool {
        let mut agents = self.caller.parents.iter().chain([&self.caller.agent]);
        let mut statuses = self.passport.iter().chain(&self.parents).map(|it| it.status);
        agents.any(|agent| authority.hold(agent).is_some())
            || statuses.any(|status| matches!(status, Status::Suspended | Status::Revoked))
    }

    /// Whether some arguments and facts could let this caller run this tool.
    pub fn reaches_rules(&self, authority: &Authority) -> bool {
        let unread = Input { type_error: Some(""), ..self.clone() };
        self.is_only_observed(authority)
            || screen(&unread).is_err_and(|denial| denial.code == Refusal::INVALID_CONTEXT)
    }
}
