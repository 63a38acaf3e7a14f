//! A request for approval, and the standing approvals that later permits rest on.

use std::collections::{HashMap, HashSet};

use permitslip_core::{
    Approval, ApprovalRule, Authority, CallId, Caller, Closed, Decided, DecisionPlaintext, Digest,
    Fault, LocalTime, Reason, RecordedVote, RequestId, StandingScope, Subject, Time, VoteCounter,
};

#[derive(Clone)]
pub(crate) struct Request {
    pub id: RequestId,
    pub subject: Subject,
    pub input_hash: Digest,
    /// Nobody, if the caller was erased.
    pub caller: Caller,
    pub rule: ApprovalRule,
    pub widens: Option<Time>,
    pub deadline: Time,
    pub votes: Vec<RecordedVote>,
    /// How it closed, and when.
    pub closed: Option<(Closed, Time)>,
    /// Unless its texts are missing.
    pub shown: Option<Shown>,
}

/// What later entries are held to, of a request's texts.
#[derive(Clone)]
pub(crate) struct Shown {
    /// None for the first engine, which showed one.
    pub reasons: Option<Vec<Reason>>,
    pub since: LocalTime,
    scope: Option<(Digest, StandingScope)>,
}

/// The approved requests that somebody chose a standing approval of, with the calls that used it.
#[derive(Default)]
pub(crate) struct Standings(HashMap<RequestId, (Request, HashSet<CallId>)>);

impl Shown {
    pub(crate) fn of(decided: &Decided, shown: &DecisionPlaintext, now: Time) -> Self {
        Self {
            reasons: (decided.engine > 1).then(|| shown.context.reasons.clone()),
            since: shown.context.asked.unwrap_or(shown.local_time(now)),
            scope: shown.scope(decided).map(|(key, scope)| (key, scope.clone())),
        }
    }
}

impl Request {
    pub(crate) fn vote_counter<'a>(
        &'a self,
        authority: &'a Authority,
        now: Time,
    ) -> VoteCounter<'a> {
        let Self { id, subject, caller, rule, widens, .. } = self;
        let widened = widens.is_some_and(|time| time <= now);
        VoteCounter { request: *id, subject, caller, rule, authority, widened }
    }

    /// The votes that a permit names.
    pub(crate) fn named(&self, approval: &Approval) -> Vec<RecordedVote> {
        let named = self.votes.iter().filter(|it| approval.votes.contains(&it.vote.digest()));
        named.cloned().collect()
    }

    /// Whether approvers were shown each of these reasons, as far as that can be told.
    pub(crate) fn showed(&self, reasons: &[Reason]) -> bool {
        let shown = self.shown.as_ref().and_then(|it| it.reasons.as_ref());
        shown.is_none_or(|shown| reasons.iter().all(|it| it.is_among(shown)))
    }
}

impl Standings {
    /// Takes in a request that has just been approved.
    pub(crate) fn start(&mut self, request: &Request, now: Time) {
        if request.votes.iter().any(|it| it.vote.standing.is_some()) {
            let may_last = |it: &Request| {
                let both = it.closed.zip(it.rule.standing.as_ref());
                both.is_some_and(|((_, at), offer)| now < at + offer.up_to)
            };
            if self.0.len().is_power_of_two() {
                self.0.retain(|_, (it, _)| may_last(it));
            }
            self.0.entry(request.id).or_insert_with(|| (request.clone(), HashSet::new()));
        }
    }

    pub(crate) fn request(&self, id: RequestId) -> Option<&Request> {
        self.0.get(&id).map(|(request, _)| request)
    }

    pub(crate) fn end(&mut self, request: RequestId) {
        self.0.remove(&request);
    }

    /// Checks a permit that rests on another call's request, and counts its call.
    pub(crate) fn check_use(
        &mut self,
        approval: &Approval,
        (decided, shown): (&Decided, Option<&DecisionPlaintext>),
        authority: &Authority,
        now: Time,
    ) -> Result<(), Fault> {
        const ENDED: Fault = Fault::Forbidden("its standing approval was not in force");
        let (request, calls) = self.0.get_mut(&approval.request).ok_or(ENDED)?;
        let counter = request.vote_counter(authority, now);
        let (_, lasts) =
            counter.standing(&request.named(approval), request.input_hash).ok_or(ENDED)?;
        request.closed.filter(|(_, at)| now < *at + lasts).ok_or(ENDED)?;
        let is_covered = |(first, later): (&Shown, &DecisionPlaintext)| {
            let both = first.scope.as_ref().zip(later.scope(decided));
            both.is_some_and(|((key, scope), later)| *key == later.0 && scope.covers(later.1))
        };
        if approval.standing != Some(request.subject.call)
            || decided.subject.policy_version != request.subject.policy_version
            || !request.shown.as_ref().zip(shown).is_none_or(is_covered)
        {
            return Err(Fault::Forbidden("the call lay outside its standing approval's scope"));
        }
        calls.insert(decided.subject.call);
        match &request.rule.standing {
            Some(offer) if calls.len() <= offer.calls as usize => Ok(()),
            _ => Err(Fault::Forbidden("its standing approval was used up")),
        }
    }
}
