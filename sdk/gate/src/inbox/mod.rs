//! The approvers' inbox: signing in, and what one signed-in person may see and do.
//!
//! People see the requests of their own groups, and the tools and agents that those groups approve
//! for. Anything else is not found, so that its existence is not given away either.

mod ballot;
mod batches;
mod calls;
mod lasting;
mod ledger;
mod listing;
mod oversight;
mod sign_in;
mod similar_calls;

use std::sync::Arc;
use std::time::Duration;

pub use ballot::Ballot;
pub use batches::{Entries, Entry};
pub use calls::NotDoneBallot;
pub use ledger::DecisionCounts;
pub use listing::{Filter, Page, RequestList};
use permitslip_core::{
    Approver, Credential, Passkey, Request, RequestId, Requirement, Time, folded,
};
pub use sign_in::{Challenge, Identity, SignIn};
pub use similar_calls::SimilarCall;

use crate::error::{AccessError, Error, Result};
use crate::gate::Gate;
use crate::store::Active;
use crate::store::request_lists::{self, BATCH};

/// How long after signing in a person may add their first passkey.
const FRESH: Duration = Duration::from_mins(10);

/// One approver's view of the gate, as of one moment's approvers and policy.
pub struct ApproverSession {
    gate: Gate,
    active: Arc<Active>,
    approver: Approver,
    credential: Credential,
    signed_in: Time,
}

impl ApproverSession {
    /// The person.
    pub fn approver(&self) -> &Approver {
        &self.approver
    }

    /// The policy, passports and approvers.
    pub fn active(&self) -> &Active {
        &self.active
    }

    /// The time by the gate's clock.
    pub fn now(&self) -> Time {
        self.gate.now()
    }

    /// One request.
    pub async fn request(&self, id: RequestId) -> Result<Request> {
        let request = self.gate.records().request(id).await?;
        if self.sees(&request) { Ok(request) } else { Err(Error::not_found("request", id)) }
    }

    /// Gives each of these requests to `read`, in order, with one trip to the store for many.
    pub async fn map_requests<T>(
        &self,
        ids: &[RequestId],
        mut read: impl FnMut(&Request) -> Result<T>,
    ) -> Result<Vec<T>> {
        let (mut reader, mut all) = (self.gate.store.reader().await?, Vec::new());
        for ids in ids.chunks(BATCH) {
            let found = request_lists::by_ids(reader.db(), ids).await?;
            let found: Vec<_> = found.into_iter().map(|it| it.seen_at(self.now())).collect();
            for id in ids {
                let request = found.iter().find(|it| it.id == *id && self.sees(it));
                all.push(read(request.ok_or_else(|| Error::not_found("request", id))?)?);
            }
        }
        Ok(all)
    }

    /// Replaces a request with one that has other arguments.
    pub async fn amend(&self, id: RequestId, args: &str) -> Result<Request> {
        self.gate.amend(self.request(id).await?.id, args, &self.approver.name).await
    }

    /// Adds the first passkey of a person who has just signed in. A stolen session must not be
    /// enough for another, so that takes an invitation.
    pub async fn add_passkey(&self, passkey: Passkey) -> Result<()> {
        self.may_add_passkey()?;
        let data = (self.approver.name.clone(), passkey);
        self.gate
            .store
            .write(data, |tx, (name, passkey)| {
                Box::pin(sign_in::add_passkey(
                    tx,
                    name,
                    passkey,
                    "enrolled a passkey after signing in",
                ))
            })
            .await
    }

    /// Checks that [`ApproverSession::add_passkey`] would.
    pub fn may_add_passkey(&self) -> Result<()> {
        if !self.approver.credentials.iter().all(|it| matches!(it, Credential::Account(_))) {
            Err(AccessError::NeedsInvitation.into())
        } else if self.now().since(self.signed_in) > FRESH {
            Err(AccessError::StaleSession.into())
        } else {
            Ok(())
        }
    }

    /// Whether a request is of this person's groups, or is theirs to confirm as its user.
    pub fn sees(&self, request: &Request) -> bool {
        request.is_for(self.now(), |group| self.approver.is_in(group))
            || (request.rule().needs_user() && self.is_user_of(request))
    }

    /// Whether this person is of those whom one of a request's requirements asks for.
    pub fn fits(&self, request: &Request, requirement: &Requirement) -> bool {
        if requirement.by.is_some() {
            return self.is_user_of(request);
        }
        let is_widened = request.rule().widens(request.asked).is_some_and(|at| at <= self.now());
        let wider = requirement.widen.as_ref().filter(|_| is_widened);
        requirement.group.as_deref().is_none_or(|group| self.approver.is_in(group))
            || wider.is_some_and(|it| self.approver.is_in(&it.group))
    }

    fn is_user_of(&self, request: &Request) -> bool {
        let user = request.shown.as_ref().and_then(|it| it.caller.user.as_deref());
        user.map(folded) == Some(folded(&self.approver.name))
    }
}
