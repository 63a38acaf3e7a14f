//! Which votes count on a request, and whether they are enough.

use std::collections::BTreeMap;
use std::ops::Deref;

use crate::{
    ApprovalRule, Authority, Caller, Choice, Digest, RequestId, SignedVote, Subject, Vote, folded,
};

/// One request, with the rule and the approvers that its votes are held against.
#[derive(Debug, Clone, Copy)]
pub struct VoteCounter<'a> {
    /// The request.
    pub request: RequestId,
    /// What the request asks for.
    pub subject: &'a Subject,
    /// Who made the call.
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
#[derive(Debug, Clone, Copy)]
pub struct VerifiedVote<'a>(&'a Vote);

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
    /// Checks that this person may vote here.
    pub fn admits(&self, name: &str) -> Result<(), VoteError> {
        let approver = self.authority.approver(name);
        let approver = approver.ok_or_else(|| VoteError::NoApprover(name.into()))?;
        let is = |other: &str| crate::text::may_be_same_name(other, name);
        let is_user = self.caller.user.as_deref().is_some_and(is);
        let is_agent = is(&self.caller.agent) || self.caller.parents.iter().any(|it| is(it));
        if is_agent || (is_user && !self.rule.self_approval) {
            return Err(VoteError::OwnCall(name.into()));
        }
        match &self.rule.group {
            Some(group) if !self.is_open_to(|group| approver.is_in(group)) => {
                Err(VoteError::WrongGroup { approver: name.into(), group: group.clone() })
            }
            _ => Ok(()),
        }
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
        self.admits(&vote.approver)?;
        if self.rule.own_key && signed.proof.is_attested() {
            return Err(VoteError::NotOwnKey);
        }
        let credentials = self.authority.approver(&vote.approver).map(|it| &it.credentials);
        let credential = credentials.into_iter().flatten().find(|it| it.id() == vote.key_id);
        if !credential.is_some_and(|it| signed.is_proved_by(it, self.authority)) {
            return Err(VoteError::BadProof(vote.approver.clone()));
        }
        let is_unbroken = self.authority.tenure(&vote.approver).is_some_and(|tenure| {
            tenure.covers_credential(vote.key_id, index)
                && self.is_open_to(|group| tenure.covers_group(group, index))
        });
        if is_unbroken { Ok(VerifiedVote(vote)) } else { Err(VoteError::Void) }
    }

    /// [`VoteCounter::verify`] for a vote that the ledger holds.
    pub fn verify_recorded<'v>(
        &self,
        vote: &'v RecordedVote,
    ) -> Result<VerifiedVote<'v>, VoteError> {
        Self { widened: self.widened && vote.widened, ..*self }.verify(&vote.signed, vote.index)
    }

    /// The approvals that count, one for each person.
    pub fn approvals<'v>(&self, votes: &'v [RecordedVote]) -> Vec<VerifiedVote<'v>> {
        let approving = votes.iter().filter(|it| it.vote.verdict == Choice::Approve);
        let valid = approving.filter_map(|it| self.verify_recorded(it).ok());
        let by_person: BTreeMap<_, _> = valid.map(|it| (folded(&it.0.approver), it)).collect();
        by_person.into_values().collect()
    }

    /// The digests of the approvals, if they reach the quorum.
    pub fn quorum(&self, votes: &[RecordedVote]) -> Option<Vec<Digest>> {
        let approvals = self.approvals(votes);
        let enough = approvals.len() >= self.rule.quorum.max(1) as usize;
        enough.then(|| approvals.iter().map(|it| it.0.digest()).collect())
    }

    /// Whether anybody may vote, or `is_own` accepts one of the groups that may.
    fn is_open_to(&self, is_own: impl Fn(&str) -> bool) -> bool {
        let wider = self.rule.widen.as_ref().filter(|_| self.widened);
        self.rule.group.as_deref().is_none_or(&is_own) || wider.is_some_and(|it| is_own(&it.group))
    }
}

impl<'a> VerifiedVote<'a> {
    /// What the approver signed.
    pub fn vote(self) -> &'a Vote {
        self.0
    }
}

impl Deref for RecordedVote {
    type Target = SignedVote;

    fn deref(&self) -> &SignedVote {
        &self.signed
    }
}
