//! Checks that nothing ran while a rejection of the same call held.

use std::collections::HashMap;

use permitslip_core::{Body, Choice, Decided, DecisionPlaintext, Digest, Fault, RequestId, Time};

use crate::replay::Replay;
use crate::requests::{Request, sameness};

/// The rejections that may still hold, each with its request and its end.
#[derive(Default)]
pub(crate) struct Rejections(HashMap<Digest, (RequestId, Time)>);

impl Rejections {
    /// Takes in an entry. `request` is its call's latest.
    pub(crate) fn follow(
        &mut self,
        replay: &Replay,
        request: Option<&Request>,
    ) -> Result<(), Fault> {
        let now = replay.entry.time;
        match (&replay.entry.body, request, replay.plaintext()) {
            (Body::Vote(it), Some(request), _) if it.vote.verdict == Choice::Reject => {
                self.start(request, now)
            }
            (Body::Revocation { request, .. }, ..) => self.0.retain(|_, (id, _)| id != request),
            (Body::Permit(grant), _, Some(shown)) => {
                let has_votes = grant.approval.as_ref().is_some_and(|it| it.standing.is_none());
                if grant.approved_for.attempt == 1 && !grant.not_enforced && !has_votes {
                    self.check(&grant.decision, shown, now)?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Takes in a request that has just been rejected.
    fn start(&mut self, request: &Request, now: Time) {
        if self.0.len().is_power_of_two() {
            self.0.retain(|_, (_, until)| now < *until);
        }
        match &request.shown {
            Some(shown) => {
                self.0.extend(shown.calls.map(|it| (it, (request.id, now + request.rule.within))))
            }
            // It may have taken the place of any other.
            None => self.0.clear(),
        }
    }

    /// Checks the first permit of a call that has no votes of its own.
    fn check(&self, decided: &Decided, shown: &DecisionPlaintext, now: Time) -> Result<(), Fault> {
        let found = (!self.0.is_empty())
            .then(|| self.0.get(&sameness(decided, shown, shown.decided_args())));
        match found.flatten() {
            Some((_, until)) if now < *until => {
                Err(Fault::Forbidden("the same call had been rejected"))
            }
            _ => Ok(()),
        }
    }
}
