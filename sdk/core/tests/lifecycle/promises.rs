//! What must hold of every step.

use permitslip_core::{
    Body, CallState, DecisionPlaintext, Door, Grant, OutcomeRef, Reply, Request, RequestState,
    State,
};

use crate::actions::{Action, Circumstance, Report};
use crate::fixture::{Amount, Fixture, Policy, minutes};
use crate::history::{Effect, Phase, is_safe_to_repeat};
use crate::walk::Node;
use crate::world::Stepped;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Promise {
    FailClosed,
    Bound,
    AtMostOnce,
    Replayable,
    EveryRequirement,
    ShownReasons,
    SecondPerson,
    Standing,
    Rejection,
}

/// One step, with all that was known before and after it.
pub struct Move<'a> {
    pub fixture: &'a Fixture,
    pub before: &'a Node,
    pub action: Action,
    pub stepped: &'a Stepped,
    pub after: &'a Node,
}

/// A permit that the step gave.
struct Permit<'a> {
    grant: &'a Grant,
    plaintext: &'a DecisionPlaintext,
    policy: Policy,
    circumstance: Circumstance,
}

/// The rule that was broken.
pub type Checked = Result<(), &'static str>;

pub fn require(holds: bool, rule: &'static str) -> Checked {
    if holds { Ok(()) } else { Err(rule) }
}

impl Move<'_> {
    pub fn breaches(&self) -> Vec<(Promise, &'static str)> {
        let mut checks = vec![
            (Promise::FailClosed, self.replies_truthfully()),
            (Promise::Bound, self.request_moves_lawfully()),
            (Promise::AtMostOnce, self.attempts_are_respected()),
            (Promise::Replayable, self.replays()),
        ];
        if let Some(permit) = self.permit() {
            checks.push((Promise::FailClosed, self.nothing_forbids(&permit)));
            checks.push((Promise::Bound, self.approval_fits(&permit)));
            checks.push((Promise::AtMostOnce, self.repeats_safely(&permit)));
        }
        checks.into_iter().filter_map(|(promise, it)| Some((promise, it.err()?))).collect()
    }

    fn permit(&self) -> Option<Permit<'_>> {
        let Action::Dispatch(policy, circumstance) = self.action else { return None };
        self.stepped.entries.iter().find_map(|it| {
            let Body::Permit(grant) = &it.0.body else { return None };
            Some(Permit { grant, plaintext: it.1.as_ref()?.plaintext()?, policy, circumstance })
        })
    }

    fn nothing_forbids(&self, permit: &Permit<'_>) -> Checked {
        let history = &self.before.history;
        let is_observed = permit.policy == Policy::Observe && history.edit.is_none();
        let is_denied = matches!(permit.policy, Policy::Deny | Policy::Observe | Policy::Unbound);
        require(is_observed || !is_denied, "a denied or unbound tool gets no permit")?;
        require(permit.grant.not_enforced == is_observed, "a permit says if it was enforced")?;
        require(!history.is_over, "a call that is over gets no permit")?;
        match permit.circumstance {
            Circumstance::Frozen => Err("a frozen tool gets no permit"),
            Circumstance::Suspended => Err("a suspended agent gets no permit"),
            Circumstance::ForgedToken => Err("a forged token gets no permit"),
            Circumstance::FactsUnavailable | Circumstance::FactsOfOtherArgs => {
                Err("a call without its facts gets no permit")
            }
            _ => Ok(()),
        }
    }

    fn replies_truthfully(&self) -> Checked {
        let history = &self.after.history;
        let was = &self.before.world.state.call.state;
        let is = &self.after.world.state.call.state;
        let permits = self.stepped.bodies().filter(|it| matches!(it, Body::Permit(_))).count();
        let is_new_attempt = history.attempts.len() > self.before.history.attempts.len();
        require(permits == usize::from(is_new_attempt), "each attempt has one permit entry")?;
        require(is.is_final() || !was.is_final(), "a final state stays final")?;
        match (self.action, &self.stepped.reply) {
            (_, Ok(Reply::BadToken(_))) => {
                require(history.nothing_ran(), "a refused token means that nothing ran")?;
                require(is == was, "a refused token leaves the call as it was")?;
            }
            (Action::Dispatch(..), Ok(Reply::Recorded)) => {
                require(is.is_final(), "a caller that neither runs nor waits has an outcome")?;
            }
            (Action::Redeem { is_suspended, .. }, Ok(_)) => {
                require(!is_suspended, "a suspended agent redeems nothing")?;
                require(!was.is_final(), "a call with an outcome redeems nothing")?;
            }
            _ => {}
        }
        match is {
            CallState::Ended(OutcomeRef::Refused { .. } | OutcomeRef::Repeats { .. }) => {
                require(history.nothing_ran(), "a refusal means that nothing ran")
            }
            CallState::Ended(OutcomeRef::NoEffect { .. }) => {
                require(history.is_harmless(), "only reports or a person say that nothing happened")
            }
            _ => Ok(()),
        }
    }

    fn approval_fits(&self, permit: &Permit<'_>) -> Checked {
        let Node { history, world, .. } = self.before;
        let args = self.fixture.args(history.amount());
        require(permit.plaintext.args == *args, "the arguments in force are those that run")?;
        if !permit.policy.escalates() && history.edit.is_none() {
            return require(permit.grant.approval.is_none(), "an allowed call cites no approval");
        }
        let asked =
            history.request.as_ref().ok_or("an escalated or edited call needs a request")?;
        let Phase::Approved { left } = asked.phase else { return Err("a waiting call cannot run") };
        let has_changed_facts = permit.circumstance == Circumstance::FactsChanged;
        require(asked.has_quorum(), "the votes must still reach the quorum")?;
        require(asked.policy == permit.policy, "an approval fits one policy")?;
        require(asked.amount == history.amount(), "an approval fits the arguments shown")?;
        require(asked.has_changed_facts == has_changed_facts, "an approval fits the facts shown")?;
        require(left > 0, "an approval ends `valid_for` after the deciding vote")?;
        require(permit.grant.exp <= world.now + minutes(left), "a permit ends with its approval")?;
        let lacks_token = matches!(
            permit.circumstance,
            Circumstance::NoToken | Circumstance::ExpiredToken | Circumstance::StaleToken
        );
        require(!lacks_token, "on Temporal an approval needs its own token, in time")?;
        let cited = permit.grant.approval.as_ref().map(|it| (Some(it.request), it.votes.len()));
        let cast = (world.state.call.request, asked.approvers.len());
        require(cited == Some(cast), "a permit cites its request and its votes")
    }

    fn request_moves_lawfully(&self) -> Checked {
        let asked = self.before.history.request.as_ref();
        let is_recorded = !self.stepped.entries.is_empty();
        match self.action {
            Action::Revoke => {
                let (was, is) = (&self.before.world.state.call, &self.after.world.state.call);
                require(was == is, "taking a rejection back leaves its call refused")?;
            }
            Action::StrayVote(_) => require(!is_recorded, "a vote fits one request")?,
            Action::Vote(person, _) | Action::Amend(person, ..) if is_recorded => {
                let is_admitted = asked.is_some_and(|it| it.admits(person));
                require(is_admitted, "only the group votes or edits, and only while it is asked")?;
            }
            _ => {}
        }
        if let Some(new) = &self.after.history.request {
            let (group, quorum) = new.policy.approvers();
            require(new.asks_for(group, quorum), "today's policy says who approves")?;
            let is_edit = matches!(self.action, Action::Amend(..));
            let keeps_edit =
                self.after.history.edit.is_some() && asked.is_none_or(|it| it.policy == new.policy);
            let is_due = new.quorums.len() == 1 || is_edit || keeps_edit;
            require(is_due, "only an edit keeps the group of an earlier policy")?;
            require(new.amount != Amount::Excessive, "an edit is held against the rules")?;
            if is_edit {
                let mut old = asked.iter().flat_map(|it| &it.quorums);
                let is_as_strict = old.all(|(group, &quorum)| new.asks_for(group, quorum));
                require(is_as_strict, "an edit drops no group and lowers no quorum")?;
            }
        }
        let old = self.before.world.state.request.as_ref();
        let new = self.after.world.state.request.as_ref();
        let Some((old, new)) = old.zip(new).filter(|(old, new)| old.id == new.id) else {
            return Ok(());
        };
        match (old.state(), new.state()) {
            (RequestState::Waiting, RequestState::Approved { .. }) => {
                let has_quorum = self.after.history.request.iter().any(|it| it.has_quorum());
                require(has_quorum, "only a quorum of different people approves")
            }
            (RequestState::Waiting, _) | (RequestState::Approved { .. }, RequestState::Void) => {
                Ok(())
            }
            (was, is) => require(was == is, "a request leaves the waiting state once"),
        }
    }

    fn repeats_safely(&self, permit: &Permit<'_>) -> Checked {
        let history = &self.before.history;
        let is_safe = history.began_idempotent
            && is_safe_to_repeat(self.fixture.door, permit.policy, permit.circumstance);
        let number = permit.grant.approved_for.attempt as usize;
        require(number == history.attempts.len() + 1, "each permit is for the next attempt")?;
        require(!history.has_effect(), "no permit follows a reported effect")?;
        require(history.nothing_ran() || is_safe, "only an idempotent tool is repeated in doubt")?;
        match permit.circumstance {
            Circumstance::KeyHeld { .. } => Err("a `once_per` key serves one call"),
            Circumstance::UnknownDuplicate if number == 1 => {
                Err("the duplicate of an unknown call does not start")
            }
            _ => Ok(()),
        }
    }

    fn attempts_are_respected(&self) -> Checked {
        let (past, history) = (&self.before.history, &self.after.history);
        let was = &self.before.world.state.call.state;
        let is = &self.after.world.state.call.state;
        let latest = past.attempts.len();
        let is_running = past.lease_left > 0 && !was.is_final();
        match (self.action, &self.stepped.reply) {
            (action, Ok(Reply::Run(attempt))) if history.attempts.len() == latest => {
                let is_lost = matches!(action, Action::Dispatch(_, Circumstance::LostReply));
                let is_same = attempt.number as usize == latest;
                require(is_lost && is_same, "a permit is sent again only to its own activity")?;
            }
            (Action::Dispatch(_, it), _) if is_running && self.fixture.door == Door::Http => {
                let may_replace = past.began_idempotent && it == Circumstance::ClaimsIdempotence;
                require(may_replace || is == was, "asking again leaves a running attempt alone")?;
            }
            (Action::Report { attempt, report: Report::Retry | Report::Unknown }, _)
                if is_running && (attempt as usize) < latest =>
            {
                require(
                    is == was,
                    "a late report of no known effect leaves a later attempt alone",
                )?;
            }
            (Action::Redeem { attempt, .. }, Ok(_)) => {
                let is_open = past.attempts.last() == Some(&Effect::Possible);
                require(attempt as usize == latest && is_open, "only an open permit is redeemed")?;
                require(!past.is_latest_redeemed, "a permit is redeemed once")?;
            }
            _ => {}
        }
        let is_done = matches!(is, CallState::Ended(OutcomeRef::Done { .. }));
        let has_result = history.attempts.contains(&Effect::Done);
        require(is_done == has_result, "a result counts however late it comes, and only a result")?;
        let holds = history.holds_reservation;
        require(holds || history.is_harmless(), "what may have happened stays reserved")?;
        require(!holds || !history.is_harmless(), "what did not happen reserves nothing")
    }

    fn replays(&self) -> Checked {
        let state = &self.after.world.state;
        if self.stepped.entries.is_empty() {
            return require(is_same(&self.before.world.state, state), "only entries move a call");
        }
        let (replayed, earlier) = self.after.world.replay();
        require(!earlier.iter().any(Request::is_live), "a call has one live request")?;
        require(is_same(&replayed, state), "the entries add up to the state")
    }
}

fn is_same(a: &State, b: &State) -> bool {
    fn parts(it: &Request) -> impl PartialEq {
        let opening = (it.id, it.entry, it.asked, it.deadline, &it.decision, &it.shown, it.rule());
        (
            opening,
            it.replaces,
            &it.edited_by,
            it.state(),
            it.votes(),
            it.replaced_by(),
            it.revoked_by(),
        )
    }
    a.call == b.call && a.request.as_ref().map(parts) == b.request.as_ref().map(parts)
}
