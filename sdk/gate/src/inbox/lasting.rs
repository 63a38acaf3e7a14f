//! The answers that outlast their call, as one approver sees and ends them.

use permitslip_core::{CallId, Request, RequestId};

use super::ApproverSession;
use crate::error::Result;
use crate::query::CallView;
use crate::query::lasting::StandingUse;

impl ApproverSession {
    /// The standing approvals of this person's groups that are in force.
    pub async fn standing_approvals(&self) -> Result<Vec<StandingUse>> {
        let mut all = self.gate.records().standing_approvals().await?;
        all.retain(|it| self.sees(&it.request));
        Ok(all)
    }

    /// The calls that a request's standing approval has let through, in order.
    pub async fn let_through(&self, request: &Request) -> Result<Vec<CallId>> {
        self.gate.records().let_through(request).await
    }

    /// Those of these calls that this person may look into.
    pub async fn calls(&self, ids: &[CallId]) -> Result<Vec<CallView>> {
        let mut calls = Vec::new();
        for &id in ids {
            calls.extend(self.call_if_seen(id).await?);
        }
        Ok(calls)
    }

    /// The last rejection of this request's tool in its session, unless that is another group's.
    pub async fn last_rejection(&self, request: &Request) -> Result<Option<Request>> {
        Ok(self.gate.records().last_rejection(request).await?.filter(|it| self.sees(it)))
    }

    /// Whether a request's rejection still holds, and this person can take it back.
    pub fn may_take_back(&self, request: &Request) -> bool {
        let counter = request.counter(self.active.authority(), self.now());
        request.rejected_until().is_some_and(|until| self.now() < until)
            && counter.is_ok_and(|it| it.admits(&self.approver.name).is_ok())
    }

    /// Ends a request's standing approval, or takes its rejection back.
    pub async fn revoke(&self, id: RequestId) -> Result<()> {
        self.gate.revoke(self.request(id).await?.id, &self.approver.name).await
    }
}
