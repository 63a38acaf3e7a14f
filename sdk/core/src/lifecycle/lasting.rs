//! Answers that outlast their call: a standing approval, and a rejection that holds.

use std::time::Duration;

use super::draft::Draft;
use crate::{
    Approval, Authority, Body, Choice, Decided, DecisionPlaintext, Digest, Request, RequestState,
    StandingChoice, StandingScope, StepError, Time, Vote, VoteError, duration,
};

/// An approval that lets later calls through.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct StandingApproval {
    /// The most later calls that it lets through.
    pub calls: u32,
    /// When it ends.
    pub until: Time,
    /// The digests of the votes that chose it.
    pub votes: Vec<Digest>,
}

impl Request {
    /// What a standing approval of it would cover, if one is offered.
    pub fn scope(&self) -> Option<&StandingScope> {
        self.shown.as_ref()?.context.scope.as_ref()
    }

    /// What a vote holds that chooses a standing approval of this length.
    pub fn choose_standing(&self, lasts: Duration) -> Result<StandingChoice, VoteError> {
        let why = match (&self.rule().standing, self.scope()) {
            (None, _) => "the policy offers no standing approval for this tool".into(),
            (_, None) => "no standing approval is offered for a call that was edited, or whose \
                          reasons read a budget, a masked value or a memory that is lost"
                .into(),
            (Some(offer), _) if lasts.is_zero() || lasts > offer.up_to => {
                format!(
                    "a standing approval lasts above zero and at most {}",
                    duration::text(offer.up_to)
                )
            }
            _ => return Ok(StandingChoice { lasts, scope: self.decision.input_hash }),
        };
        Err(VoteError::NotOffered(why))
    }

    /// Its standing approval, if that is in force at `now`, however many calls have used it.
    pub fn standing(&self, authority: &Authority, now: Time) -> Option<StandingApproval> {
        let RequestState::Approved { at } = self.state() else { return None };
        let subject = &self.decision.subject;
        let is_current = authority.tools().get(&subject.tool) == subject.policy_version.as_ref();
        self.scope().filter(|_| is_current && self.revoked_by.is_none())?;
        let counter = self.counter(authority, now).ok()?;
        let (votes, lasts) = counter.standing(self.votes(), self.decision.input_hash)?;
        let calls = self.rule().standing.as_ref()?.calls;
        Some(StandingApproval { calls, until: at + lasts, votes }).filter(|it| now < it.until)
    }

    /// Until when its rejection holds for the same call, unless that was taken back.
    pub fn rejected_until(&self) -> Option<Time> {
        let holds = self.state() == RequestState::Rejected && self.revoked_by.is_none();
        self.closed_at.filter(|_| holds).map(|at| at + self.rule().within)
    }

    /// Who ended its standing approval, or took its rejection back.
    pub fn revoked_by(&self) -> Option<&str> {
        self.revoked_by.as_deref()
    }

    /// What a later call's permit would rest on, and when that ends, if it lies in the scope.
    pub(super) fn stands_for(
        &self,
        (decided, shown): &(Decided, DecisionPlaintext),
        authority: &Authority,
        now: Time,
    ) -> Option<(Approval, Time)> {
        let ((key, scope), later) =
            (self.shown.as_ref()?.scope(&self.decision)?, shown.scope(decided)?);
        let is_covered = key == later.0 && scope.covers(later.1);
        let StandingApproval { until, votes, .. } =
            is_covered.then(|| self.standing(authority, now))??;
        Some((
            Approval { request: self.id, standing: Some(self.decision.subject.call), votes },
            until,
        ))
    }

    pub(super) fn check_standing(&self, vote: &Vote) -> Result<(), VoteError> {
        match vote.standing {
            Some(it) if vote.verdict == Choice::Reject || self.choose_standing(it.lasts)? != it => {
                Err(VoteError::OtherRequest)
            }
            _ => Ok(()),
        }
    }
}

/// Anybody who can write to the ledger ends a standing approval. Taking a rejection back lets people
/// be asked again, so that takes one who could have voted, unless only the user could.
pub(super) fn revoke(draft: &mut Draft<'_>, actor: &str) -> Result<(), StepError> {
    let (authority, now) = (draft.world.authority, draft.world.now);
    let request = draft.state.request.as_ref().ok_or(StepError::NoRequest)?;
    if request.revoked_by.is_some() {
        return Ok(());
    } else if request.rejected_until().is_some() {
        if request.is_for(now, |_| true) {
            request.counter(authority, now)?.admits(actor)?;
        }
    } else if request.closed().is_none()
        || request.votes().iter().all(|it| it.vote.standing.is_none())
    {
        return Err(StepError::NothingLasts);
    }
    let (actor, call, request) = (actor.into(), draft.world.call, request.id);
    draft.record(Body::Revocation { actor, call, request }, None);
    Ok(())
}
