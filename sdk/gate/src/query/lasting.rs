//! Answers that outlast their call: standing approvals, and rejections.

use permitslip_core::{Body, CallId, Request, StandingApproval};

use super::Records;
use crate::error::Result;
use crate::store::memory::Session;
use crate::store::{entries, requests, standing};

/// A standing approval that is in force, with what it has let through.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct StandingUse {
    /// The request that it was given on, which has its scope.
    pub request: Request,
    /// Its limits.
    pub approval: StandingApproval,
    /// The later calls that it has let through, in order.
    pub calls: Vec<CallId>,
}

impl Records<'_> {
    /// The standing approvals that are in force, those that end soonest first.
    pub async fn standing_approvals(self) -> Result<Vec<StandingUse>> {
        let (mut reader, now, mut all) = (self.0.reader().await?, self.0.now(), Vec::new());
        for request in standing::lasting(reader.db(), now).await? {
            if let Some(approval) = request.standing(reader.active.authority(), now) {
                let calls = standing::calls(reader.db(), request.id).await?;
                all.push(StandingUse { request, approval, calls });
            }
        }
        Ok(all)
    }

    /// The calls that a request's standing approval has let through, even if it has ended.
    pub async fn let_through(self, request: &Request) -> Result<Vec<CallId>> {
        standing::calls(self.0.reader().await?.db(), request.id).await
    }

    /// The latest other request for the same tool that was rejected in this one's session, or run.
    pub async fn last_rejection(self, request: &Request) -> Result<Option<Request>> {
        let Some(shown) = &request.shown else { return Ok(None) };
        let session =
            Session::new(shown.session_or_run(&request.decision), self.0.lookup_key().await?);
        let mut reader = self.0.reader().await?;
        let Some(index) =
            session.last_rejection(reader.db(), &request.decision.subject.tool).await?
        else {
            return Ok(None);
        };
        match entries::at(reader.db(), index).await?.entry.body {
            Body::Closure { request: id, .. } if id != request.id => {
                requests::by_id(reader.db(), id).await.map(Some)
            }
            _ => Ok(None),
        }
    }
}
