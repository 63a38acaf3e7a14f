//! What must hold of every step of the walk, and the cases that it must meet.

use std::collections::BTreeSet;

use permitslip_core::{Body, Closed, Grant, Refusal};

use super::account::Asked;
use super::terms::{Answer, Earlier, Kind, Later, Reason, STANDS, Seat, Spent, VALID_FOR, Voter};
use super::{Action, Node};
use crate::fixture::minutes;
use crate::promises::{Checked, Promise, require};

/// One step, with all that was known before and after it.
pub(super) struct Move<'a> {
    pub before: &'a Node,
    pub action: Action,
    pub bodies: &'a [Body],
    pub after: &'a Node,
}

type Case = (&'static str, fn(&Move<'_>) -> bool);

pub(super) const CASES: [Case; 13] = [
    ("a permit on two groups' votes", |it| it.runs_on(|asked| asked.seats.contains(&Seat::Legal))),
    ("a permit that the user confirmed", |it| {
        it.runs_on(|asked| asked.seats.contains(&Seat::User))
    }),
    ("one person of two groups, who is not enough", |it| {
        let is_alone = |it: &Asked| it.approvers() == [Voter::Bob].into() && it.age.is_none();
        it.after.account.request.as_ref().is_some_and(is_alone) && it.after.account.floor.is_none()
    }),
    ("a reason that appears after the approval", |it| {
        it.asked_is(Asked::is_approved) && it.asks() && it.reasons().contains(&Reason::Busy)
    }),
    ("a permit for an edit with a new reason", |it| {
        it.runs_on(|_| it.before.account.editor.is_some())
    }),
    ("a standing approval that is used", |it| {
        it.action == Action::Try(Later::Smaller) && it.permit().is_some()
    }),
    ("a standing approval of two groups that is used", |it| {
        it.tries_same(|asked| asked.seats.len() == 2) && it.permit().is_some()
    }),
    ("a standing approval that was ended", |it| {
        it.tries_same(|it| it.is_standing_chosen() && it.is_revoked && it.age == Some(0))
    }),
    ("a standing approval that has expired", |it| {
        it.tries_same(|it| it.is_standing_chosen() && !it.is_revoked && it.age == Some(STANDS))
    }),
    ("a waiting call that a standing approval lets through", |it| {
        it.asked_is(|asked| asked.age.is_none()) && it.permit().is_some()
    }),
    ("a rejection that holds", |it| it.tries_same(Asked::rejection_holds)),
    ("a rejection that was taken back", |it| {
        it.tries_same(|it| it.is_rejected && it.is_revoked && it.age == Some(0))
    }),
    ("a rejection that has run out", |it| {
        it.tries_same(|it| it.is_rejected && !it.is_revoked && !it.rejection_holds())
    }),
];

impl Move<'_> {
    pub fn breaches(&self) -> Vec<(Promise, &'static str)> {
        let checks = [
            (Promise::EveryRequirement, self.closes_when_met()),
            (Promise::EveryRequirement, self.runs_on_enough_votes()),
            (Promise::ShownReasons, self.lifts_what_was_shown()),
            (Promise::SecondPerson, self.editor_is_not_alone()),
            (Promise::Standing, self.standing_keeps_its_scope()),
            (Promise::Rejection, self.rejection_holds()),
        ];
        checks.into_iter().filter_map(|(promise, it)| Some((promise, it.err()?))).collect()
    }

    fn closes_when_met(&self) -> Checked {
        let Action::Vote(voter, _) = self.action else { return Ok(()) };
        let Some(asked) = self.after.account.request.as_ref().filter(|_| !self.bodies.is_empty())
        else {
            return Ok(());
        };
        require(asked.admits(voter), "only those vote whom a requirement asks for")?;
        let is_met = asked.is_filled_by(&asked.approvers());
        require(is_met || !self.approves(), "each requirement takes a person of its own")?;
        let is_due = is_met && !self.after.account.is_editor_alone();
        require(!is_due || asked.age.is_some(), "a request closes once every requirement is met")
    }

    fn runs_on_enough_votes(&self) -> Checked {
        if !self.runs_on_own_votes() {
            return Ok(());
        }
        let asked =
            self.asked().filter(|it| it.is_approved()).ok_or("only an approval lets it run")?;
        require(asked.age < Some(VALID_FOR), "an approval ends `valid_for` after its last vote")?;
        require(
            asked.is_filled_by(&asked.approvers()),
            "the votes must still meet each requirement",
        )
    }

    fn lifts_what_was_shown(&self) -> Checked {
        if self.runs_on_own_votes() {
            let was_shown = self.asked_is(|it| self.reasons().is_subset(&it.reasons));
            require(was_shown, "an approval lifts only the reasons that were shown")?;
        }
        let Some(asked) = &self.after.account.request else { return Ok(()) };
        let shown = self.after.world.state.request.iter().flat_map(|it| &it.shown);
        let shown = shown.flat_map(|it| &it.context.reasons).map(|it| it.rule.clone());
        let held = asked.reasons.iter().map(|it| format!("{it:?}"));
        require(BTreeSet::from_iter(shown) == held.collect(), "every reason that holds is shown")
    }

    fn editor_is_not_alone(&self) -> Checked {
        let is_enough = self.approves() || self.runs_on_own_votes();
        let is_alone = self.after.account.is_editor_alone();
        require(!is_enough || !is_alone, "an edit with a new reason takes a second person")
    }

    fn standing_keeps_its_scope(&self) -> Checked {
        let account = &self.before.account;
        match (self.action, self.permit()) {
            (Action::Vote(_, Answer::Standing), _) if !self.bodies.is_empty() => {
                require(account.floor.is_none(), "none is offered for an edit")?;
                let reads_budget = self.asked_is(|it| it.reasons.contains(&Reason::Busy));
                require(!reads_budget, "none is offered where a reason reads a budget")
            }
            (Action::Dispatch(_, earlier), Some(_)) if !self.runs_on_own_votes() => {
                require(earlier.has_standing(), "only a standing approval spares the votes")?;
                require(account.floor.is_none(), "no standing approval covers an edit")?;
                require(account.order.kind == Kind::Plain, "it lifts no reason that was not shown")
            }
            (Action::Try(later), Some(grant)) => self.covers(later, grant),
            (Action::Try(Later::Same | Later::Smaller), None) => {
                require(!self.asked_is(Asked::stands), "a later call in the scope needs no vote")
            }
            (Action::Revoke(_), _) => {
                let stands = self.after.account.request.as_ref().is_some_and(Asked::stands);
                require(!stands, "a standing approval can be ended at once")
            }
            _ => Ok(()),
        }
    }

    fn covers(&self, later: Later, grant: &Grant) -> Checked {
        let asked = self.asked().filter(|it| it.is_standing_chosen());
        let asked = asked.ok_or("each requirement is met by one who chose it")?;
        require(!asked.is_revoked, "one that was ended lets nothing through")?;
        let left = asked.age.filter(|&age| age < STANDS).map(|age| minutes(STANDS - age));
        let left = left.ok_or("one that has expired lets nothing through")?;
        require(grant.exp <= self.before.world.now + left, "a permit ends with its approval")?;
        let cited = grant.approval.as_ref().filter(|it| it.votes.len() >= asked.seats.len());
        let request = self.before.world.state.call.request;
        require(cited.map(|it| it.request) == request, "a permit cites the request and its votes")?;
        match later {
            Later::Same | Later::Smaller => Ok(()),
            Later::Larger => Err("no number exceeds the approved call's"),
            Later::OtherVendor => Err("the `same` values stay"),
            Later::OtherSession | Later::OtherUser => Err("it is for one caller in one session"),
            Later::OtherKind | Later::Busy => Err("it lifts no reason that was not shown"),
            Later::Denied => Err("it lifts no denial"),
            Later::OverBudget => Err("it lifts no budget"),
        }
    }

    fn rejection_holds(&self) -> Checked {
        let is_refused = self
            .bodies
            .iter()
            .any(|it| matches!(it, Body::Denial(it) if it.code == Refusal::REJECTED));
        match self.action {
            Action::Dispatch(_, Earlier::Rejection | Earlier::Both) => {
                let is_unasked = self.permit().is_some() && !self.runs_on_own_votes();
                require(!is_unasked, "a rejection holds despite any standing approval")?;
                require(is_refused || self.asked().is_some(), "a new call gets the same refusal")
            }
            Action::Try(Later::Same) => require(
                is_refused == self.asked_is(Asked::rejection_holds),
                "a rejection holds until `within` has passed again, or it is taken back",
            ),
            Action::Revoke(voter) if self.asked_is(Asked::rejection_holds) => require(
                self.bodies.is_empty() != self.asked_is(|it| it.admits(voter)),
                "a rejection is taken back by one who could have voted, and by nobody else",
            ),
            _ => Ok(()),
        }
    }

    fn asked(&self) -> Option<&Asked> {
        self.before.account.request.as_ref()
    }

    fn asked_is(&self, holds: impl Fn(&Asked) -> bool) -> bool {
        self.asked().is_some_and(holds)
    }

    /// The reasons that hold at this step.
    fn reasons(&self) -> BTreeSet<Reason> {
        let spent = if let Action::Dispatch(it, _) = self.action { it } else { Spent::Little };
        self.after.account.order.reasons(spent)
    }

    fn permit(&self) -> Option<&Grant> {
        self.bodies.iter().find_map(|it| if let Body::Permit(it) = it { Some(it) } else { None })
    }

    /// Whether the walk's call gets a permit that cites no other call's request.
    fn runs_on_own_votes(&self) -> bool {
        let is_own = |it: &Grant| it.approval.as_ref().is_none_or(|it| it.standing.is_none());
        matches!(self.action, Action::Dispatch(..)) && self.permit().is_some_and(is_own)
    }

    fn runs_on(&self, holds: impl Fn(&Asked) -> bool) -> bool {
        self.runs_on_own_votes() && self.asked_is(holds)
    }

    fn tries_same(&self, holds: impl Fn(&Asked) -> bool) -> bool {
        self.action == Action::Try(Later::Same) && self.asked_is(holds)
    }

    fn approves(&self) -> bool {
        self.bodies.iter().any(|it| matches!(it, Body::Closure { state: Closed::Approved, .. }))
    }

    fn asks(&self) -> bool {
        self.bodies.iter().any(|it| matches!(it, Body::Escalation { .. }))
    }
}
