//! What an onlooker knows of a call's request. It reads the entries, and never the call's state.

use std::collections::{BTreeMap, BTreeSet};

use permitslip_core::{Body, Closed};

use super::Action;
use super::terms::{Answer, Order, Reason, STANDS, Seat, Spent, Voter, WITHIN, can_fill};

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Account {
    /// The arguments in force.
    pub order: Order,
    /// Since an edit, the seats of the request that it replaced.
    pub floor: Option<BTreeSet<Seat>>,
    /// Who brought a new reason by an edit.
    pub editor: Option<Voter>,
    /// The latest request, unless it is void.
    pub request: Option<Asked>,
    /// It has a permit or a denial, or was rejected.
    pub is_decided: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Asked {
    pub reasons: BTreeSet<Reason>,
    pub seats: BTreeSet<Seat>,
    /// The votes of those who have been approvers ever since.
    pub votes: BTreeMap<Voter, Answer>,
    /// The minutes since it was approved or rejected, up to the longest time that matters.
    pub age: Option<u8>,
    pub is_rejected: bool,
    pub is_revoked: bool,
}

impl Asked {
    pub fn admits(&self, voter: Voter) -> bool {
        voter.seats().iter().any(|it| self.seats.contains(it))
    }

    pub fn is_approved(&self) -> bool {
        self.age.is_some() && !self.is_rejected
    }

    pub fn rejection_holds(&self) -> bool {
        self.is_rejected && !self.is_revoked && self.age < Some(WITHIN)
    }

    /// Whether those who chose a standing approval are enough by themselves.
    pub fn is_standing_chosen(&self) -> bool {
        self.is_approved() && self.is_filled_by(&self.who(&[Answer::Standing]))
    }

    pub fn stands(&self) -> bool {
        self.is_standing_chosen() && !self.is_revoked && self.age < Some(STANDS)
    }

    pub fn approvers(&self) -> BTreeSet<Voter> {
        self.who(&[Answer::Once, Answer::Standing])
    }

    pub fn is_filled_by(&self, people: &BTreeSet<Voter>) -> bool {
        can_fill(&Vec::from_iter(self.seats.iter().copied()), people)
    }

    fn who(&self, answers: &[Answer]) -> BTreeSet<Voter> {
        self.votes.iter().filter(|(_, it)| answers.contains(it)).map(|(voter, _)| *voter).collect()
    }
}

impl Account {
    pub fn new(order: Order) -> Self {
        Self { order, floor: None, editor: None, request: None, is_decided: false }
    }

    /// Whether an editor who brought a new reason is the only one who approves.
    pub fn is_editor_alone(&self) -> bool {
        let both = self.editor.zip(self.request.as_ref());
        both.is_some_and(|(editor, asked)| asked.approvers() == [editor].into())
    }

    pub fn note(&mut self, action: Action, bodies: &[Body]) {
        match (action, &mut self.request) {
            (Action::Try(_), _) => return,
            (Action::Wait(minutes), Some(it)) => it.age = it.age.map(|it| WITHIN.min(it + minutes)),
            (Action::Reenrol(voter), Some(it)) => _ = it.votes.remove(&voter),
            (Action::Edit(editor, cents), Some(old)) if !bodies.is_empty() => {
                self.order.cents = cents;
                self.floor = Some(old.seats.clone());
                let is_new = !self.order.reasons(Spent::Little).is_subset(&old.reasons);
                self.editor = is_new.then_some(editor);
            }
            _ => {}
        }
        bodies.iter().for_each(|body| self.read(action, body));
    }

    fn read(&mut self, action: Action, body: &Body) {
        match (body, action, &mut self.request) {
            (Body::Escalation { .. }, Action::Dispatch(spent, _), _) => self.ask(spent),
            (Body::Amendment { .. }, ..) => self.ask(Spent::Little),
            (Body::Permit(_) | Body::Denial(_), ..) => self.is_decided = true,
            (Body::Vote(_), Action::Vote(voter, answer), Some(it)) => {
                it.votes.insert(voter, answer);
            }
            (Body::Closure { state: Closed::Approved, .. }, _, Some(it)) => it.age = Some(0),
            (Body::Closure { state: Closed::Rejected, .. }, _, Some(it)) => {
                (it.age, it.is_rejected, self.is_decided) = (Some(0), true, true);
            }
            (Body::Closure { .. }, ..) => self.request = None,
            (Body::Revocation { .. }, _, Some(it)) => it.is_revoked = true,
            _ => {}
        }
    }

    fn ask(&mut self, spent: Spent) {
        let reasons = self.order.reasons(spent);
        let floor = self.floor.iter().flatten().copied();
        self.request = Some(Asked {
            seats: reasons.iter().map(|it| it.seat()).chain(floor).collect(),
            reasons,
            votes: BTreeMap::new(),
            age: None,
            is_rejected: false,
            is_revoked: false,
        });
    }
}
