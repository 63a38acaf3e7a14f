//! Which votes count on a request, and whether they are enough.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::time::Duration;

use super::seating;
use crate::{
    ApprovalRule, Authority, Caller, Choice, Digest, Proof, RequestId, Requirement, SignedVote,
    Subject, Vote, folded,
};

/// One request, with the rule and the approvers that its votes are held against.
#[derive(Debug, Clone, Copy)]
pub struct VoteCounter<'a> {
    /// The request.
    pub request: RequestId,
    /// What the request asks for.
    pub subject: &'a Subject,
    /// Who made the call. An auditor who lacks that gives an agent with no name.
    pub caller: &'a Caller,
    /// Who must approve.
    pub rule: &'a ApprovalRule,
    /// The approvers of the day.
    pub authority: &'a Authority,
    /// Whether the rule's second group may vote by now.
    pub widened: bool,
}

/// A vote with the index of the ledger entry that holds it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RecordedVote {
    /// The entry's index.
    pub index: u64,
    /// The vote.
    pub signed: SignedVote,
    /// Whether the rule's second group could vote by then. If not, belonging to it revives nothing.
    pub widened: bool,
}

/// A vote that counts on its request. Only [`VoteCounter::verify`] gives one.
#[derive(Debug, Clone)]
pub struct VerifiedVote<'a> {
    vote: &'a Vote,
    /// The voter's folded name.
    person: String,
    /// The positions of the requirements that it can meet.
    seats: Vec<usize>,
}

/// Why a vote does not count.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum VoteError {
    /// It was signed for something else.
    #[error("the vote was signed for another request, or for other arguments, facts or policy")]
    OtherRequest,
    /// The ledger does not know the voter.
    #[error("{0:?} is not an approver; add them with `permitslip approver add`")]
    NoApprover(String),
    /// The proof is not the voter's.
    #[error("the vote is not signed with a key of {0:?}")]
    BadProof(String),
    /// The rule asks for a group that the voter is not in.
    #[error("{approver:?} is not in the group {group:?}, which must approve this call")]
    WrongGroup {
        /// The voter.
        approver: String,
        /// The group that the rule names.
        group: String,
    },
    /// Only the caller's user may confirm.
    #[error("only the user whom the agent acts for can confirm this call")]
    NotTheUser,
    /// The application's key is revoked, or does not name the agent.
    #[error("the application's key is revoked, or does not name this call's agent")]
    NoApplication,
    /// The policy offers no such standing approval.
    #[error("{0}")]
    NotOffered(String),
    /// The voter is the agent, or the user it acts for.
    #[error("{0:?} made this call, or it was made for them, so somebody else must decide")]
    OwnCall(String),
    /// The voter, the key or the group was removed after it was cast.
    #[error("the vote became void when its approver, key or group was removed; vote again")]
    Void,
    /// The rule takes no server's word for a vote.
    #[error("this call needs a vote that is signed with a passkey or the approver's own key")]
    NotOwnKey,
    /// The reason is too long, or is not the one that was signed.
    #[error(
        "the reason is not the signed one, or is longer than {} bytes",
        crate::Vote::MAX_REASON
    )]
    BadReason,
}

impl VoteCounter<'_> {
    /// Checks that this approver may vote here.
    pub fn admits(&self, name: &str) -> Result<(), VoteError> {
        self.seats_of(name).map(drop)
    }

    /// Checks that a vote is for this request, is proved, and comes from a person who may vote and
    /// has kept that right ever since the ledger entry at `index` recorded the vote.
    pub fn verify<'v>(
        &self,
        signed: &'v SignedVote,
        index: u64,
    ) -> Result<VerifiedVote<'v>, VoteError> {
        let vote = &signed.vote;
        if vote.request != self.request || vote.subject != *self.subject {
            return Err(VoteError::OtherRequest);
        }
        let (name, mut seats) = match signed.is_users() {
            true => (self.caller.user.as_deref().unwrap_or(Vote::USER), self.users_seat()?),
            false => (&*vote.approver, self.seats_of(&vote.approver)?),
        };
        seats.retain(|(_, seat)| !(seat.own_key && signed.proof.is_attested()));
        if seats.is_empty() {
            return Err(VoteError::NotOwnKey);
        }
        self.check_proof(signed)?;
        if !signed.is_users() {
            let tenure = self.authority.tenure(name).filter(|tenure| match signed.proof {
                Proof::Application(_) => tenure.covers(index),
                _ => tenure.covers_credential(vote.key_id, index),
            });
            seats.retain(|(_, seat)| {
                tenure
                    .is_some_and(|it| self.is_open_to(seat, |group| it.covers_group(group, index)))
            });
        }
        let (person, seats) = (folded(name), seats.iter().map(|it| it.0).collect::<Vec<_>>());
        if seats.is_empty() {
            Err(VoteError::Void)
        } else {
            Ok(VerifiedVote { vote, person, seats })
        }
    }

    /// [`VoteCounter::verify`] for a vote that the ledger holds.
    pub fn verify_recorded<'v>(
        &self,
        vote: &'v RecordedVote,
    ) -> Result<VerifiedVote<'v>, VoteError> {
        Self { widened: self.widened && vote.widened, ..*self }.verify(&vote.signed, vote.index)
    }

    /// The approvals that count. A person has one, or one as the user and one as an approver.
    pub fn approvals<'v>(&self, votes: &'v [RecordedVote]) -> Vec<VerifiedVote<'v>> {
        let approving = votes.iter().filter(|it| it.vote.verdict == Choice::Approve);
        let valid = approving.filter_map(|it| self.verify_recorded(it).ok());
        let by_name: BTreeMap<_, _> = valid.map(|it| (folded(&it.vote.approver), it)).collect();
        by_name.into_values().collect()
    }

    /// What these approvals leave to be met, each with the number of people that it still needs.
    pub fn missing(&self, approvals: &[VerifiedVote<'_>]) -> Vec<Requirement> {
        let mut people = BTreeMap::<_, Vec<usize>>::new();
        approvals.iter().for_each(|it| people.entry(&it.person).or_default().extend(&it.seats));
        let mut seats = self.rule.seats();
        let kinds: Vec<_> = people.values().map(Vec::as_slice).collect();
        let open = seating::left_open(seats.iter().map(|it| it.quorum).collect(), &kinds);
        let for_approvers = seats.iter().find(|it| it.by.is_none()).cloned();
        seats.iter_mut().zip(open).for_each(|(seat, open)| seat.quorum = open);
        seats.retain(|seat| seat.quorum > 0);
        let is_alone = |editor: &String| people.keys().all(|it| **it == folded(editor));
        if seats.is_empty() && self.rule.editors.iter().any(is_alone) {
            seats.extend(for_approvers.map(|it| Requirement { quorum: 1, ..it }));
        }
        seats
    }

    /// The digests of the approvals, if they meet every requirement.
    pub fn quorum(&self, votes: &[RecordedVote]) -> Option<Vec<Digest>> {
        self.digests_if_enough(&self.approvals(votes))
    }

    /// The same among those who chose a standing approval with this scope, and how long it lasts.
    pub fn standing(
        &self,
        votes: &[RecordedVote],
        scope: Digest,
    ) -> Option<(Vec<Digest>, Duration)> {
        let offer = self.rule.standing.as_ref()?;
        let mut approvals = self.approvals(votes);
        approvals.retain(|it| it.vote.standing.is_some_and(|choice| choice.scope == scope));
        let chosen = approvals.iter().filter_map(|it| Some(it.vote.standing?.lasts));
        Some((self.digests_if_enough(&approvals)?, chosen.fold(offer.up_to, Duration::min)))
    }

    fn digests_if_enough(&self, approvals: &[VerifiedVote<'_>]) -> Option<Vec<Digest>> {
        let is_enough = !approvals.is_empty() && self.missing(approvals).is_empty();
        is_enough.then(|| approvals.iter().map(|it| it.vote.digest()).collect())
    }

    fn check_proof(&self, signed: &SignedVote) -> Result<(), VoteError> {
        let Vote { approver, key_id, .. } = &signed.vote;
        let credential = if let Proof::Application(_) = signed.proof {
            let key = self.authority.application(*key_id);
            key.filter(|it| self.is_caller_unknown() || it.agents.contains(&self.caller.agent))
                .ok_or(VoteError::NoApplication)?;
            None
        } else {
            let credentials = self.authority.approver(approver).map(|it| &it.credentials);
            credentials.into_iter().flatten().find(|it| it.id() == *key_id)
        };
        let is_proved = signed.is_proved_by(credential, self.authority);
        if is_proved { Ok(()) } else { Err(VoteError::BadProof(approver.clone())) }
    }

    fn users_seat(&self) -> Result<Vec<(usize, Requirement)>, VoteError> {
        let seat = self.rule.seats().into_iter().enumerate().find(|(_, it)| it.by.is_some());
        let user = || self.caller.user.as_deref().unwrap_or(Vote::USER).into();
        seat.map(|it| vec![it]).ok_or_else(|| VoteError::OwnCall(user()))
    }

    /// The requirements that an approver can meet, each with its position.
    fn seats_of(&self, name: &str) -> Result<Vec<(usize, Requirement)>, VoteError> {
        let approver = self.authority.approver(name);
        let approver = approver.ok_or_else(|| VoteError::NoApprover(name.into()))?;
        let is = |other: &str| crate::text::may_be_same_name(other, name);
        if is(&self.caller.agent) || self.caller.parents.iter().any(|it| is(it)) {
            return Err(VoteError::OwnCall(name.into()));
        }
        let user = self.caller.user.as_deref();
        let is_user = user.map_or(self.is_caller_unknown(), |it| folded(it) == folded(name));
        let is_barred = user.is_some_and(is) && !self.rule.self_approval;
        let mut seats: Vec<_> = self.rule.seats().into_iter().enumerate().collect();
        let groups: Vec<_> = seats.iter().filter_map(|(_, it)| it.group.clone()).collect();
        seats.retain(|(_, seat)| match seat.by {
            Some(_) => is_user,
            None => !is_barred && self.is_open_to(seat, |group| approver.is_in(group)),
        });
        match (seats.is_empty(), is_barred, (!groups.is_empty()).then(|| groups.join(" or "))) {
            (false, ..) => Ok(seats),
            (_, true, _) => Err(VoteError::OwnCall(name.into())),
            (.., Some(group)) => Err(VoteError::WrongGroup { approver: name.into(), group }),
            (.., None) => Err(VoteError::NotTheUser),
        }
    }

    fn is_caller_unknown(&self) -> bool {
        self.caller.agent.is_empty()
    }

    /// Whether a seat has no group, or `is_own` accepts one of the groups that may take it.
    fn is_open_to(&self, seat: &Requirement, is_own: impl Fn(&str) -> bool) -> bool {
        let wider = seat.widen.as_ref().filter(|_| self.widened);
        seat.group.as_deref().is_none_or(&is_own) || wider.is_some_and(|it| is_own(&it.group))
    }
}

impl<'a> VerifiedVote<'a> {
    /// What the approver signed.
    pub fn vote(&self) -> &'a Vote {
        self.vote
    }
}

impl Deref for RecordedVote {
    type Target = SignedVote;

    fn deref(&self) -> &SignedVote {
        &self.signed
    }
}
