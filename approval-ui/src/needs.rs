//! What a request requires, and how much of that is still missing.

use permitslip_core::{Request, Requirement, Vote, folded};
use permitslip_gate::inbox::ApproverSession;

/// All of a waiting request's requirements.
pub(crate) struct Needs {
    pub seats: Vec<Seat>,
    /// How many people must approve in all.
    pub people: u32,
    /// What the approvals so far leave to be met.
    pub missing: Vec<Requirement>,
    /// Those whose edit somebody else must approve. A user who confirms alone has nobody else.
    pub editors: Vec<String>,
}

/// One requirement.
pub(crate) struct Seat {
    pub requirement: Requirement,
    /// How many people it still needs.
    pub open: u32,
}

impl Needs {
    pub fn new(session: &ApproverSession, request: &Request) -> Self {
        let missing = request.missing(session.active().authority(), session.now());
        let seat = |requirement: Requirement| {
            let is_same =
                |it: &&Requirement| it.by == requirement.by && it.group == requirement.group;
            Seat { open: missing.iter().find(is_same).map_or(0, |it| it.quorum), requirement }
        };
        let seats =
            request.rule().seats().into_iter().filter(|it| it.quorum > 0).map(seat).collect();
        let has_approvers = request.is_for(session.now(), |_| true);
        let editors = request.rule().editors.iter().filter(|_| has_approvers).cloned().collect();
        Self { seats, people: request.rule().people(), missing, editors }
    }

    /// How many of the people have approved.
    pub fn met(&self) -> u32 {
        self.people.saturating_sub(self.open())
    }

    /// How many approvals will be missing after this person's. None if their groups' requirements
    /// are met, since their vote may or may not free somebody else's for another group.
    pub fn after_own(&self, session: &ApproverSession, request: &Request) -> Option<u64> {
        if !self.missing.iter().any(|it| session.fits(request, it)) {
            return None;
        }
        let is_editor =
            self.editors.iter().any(|it| folded(it) == folded(&session.approver().name));
        let is_alone = is_editor && session.approvals(request).is_empty();
        Some(self.open().saturating_sub(1).max(is_alone.into()).into())
    }

    fn open(&self) -> u32 {
        self.missing.iter().map(|it| it.quorum).sum()
    }
}

/// Such as "1 approval from the group legal and the user's confirmation".
pub(crate) fn listed(requirements: &[Requirement]) -> String {
    requirements.iter().map(Requirement::to_string).collect::<Vec<_>>().join(" and ")
}

/// A voter's name within a sentence.
pub(crate) fn voter(name: &str) -> &str {
    if name == Vote::USER { "the user" } else { name }
}
