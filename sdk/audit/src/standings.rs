//! Holds each permit that rests on a standing approval to its scope, its time and its count.

use std::collections::{HashMap, HashSet};

use permitslip_core::{
    Approval, Authority, Body, CallId, Closed, Decided, DecisionPlaintext, Fault, Grant, RequestId,
    Time,
};

use crate::replay::Replay;
use crate::requests::{Request, Shown};

/// The approved requests that somebody chose a standing approval of, with the calls that used it.
#[derive(Default)]
pub(crate) struct Standings(HashMap<RequestId, (Request, HashSet<CallId>)>);

impl Standings {
    /// Takes in an entry. `request` is its call's latest.
    pub(crate) fn follow(
        &mut self,
        replay: &Replay,
        request: Option<&Request>,
        authority: &Authority,
    ) -> Result<(), Fault> {
        let now = replay.entry.time;
        match &replay.entry.body {
            Body::Closure { state: Closed::Approved, .. } if let Some(it) = request => {
                self.start(it, now)
            }
            Body::Closure { request, .. } | Body::Revocation { request, .. } => {
                _ = self.0.remove(request)
            }
            Body::Permit(Grant { approval: Some(it), decision, .. }) if it.standing.is_some() => {
                self.check_use(it, (decision, replay.plaintext()), authority, now)?;
            }
            _ => {}
        }
        Ok(())
    }

    /// Takes in a request that has just been approved.
    fn start(&mut self, request: &Request, now: Time) {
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

    /// Checks a permit that rests on another call's request, and counts its call.
    fn check_use(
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
