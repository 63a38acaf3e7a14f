//! Approvers' word that an approved call, whose outcome is unknown, did nothing.
//!
//! That frees the call's budgets and its `once_per` key, so it takes what approving the call took.

use crate::{
    ApprovalRule, Authority, CallId, Caller, Choice, Digest, KeyId, RecordedVote, RequestId,
    Requirement, Salt, Subject, Time, Vote, VoteCounter,
};

/// The votes so far that one call did nothing.
#[derive(Debug, Clone)]
pub struct Finding {
    /// The votes that were recorded, whether or not they still count.
    pub votes: Vec<RecordedVote>,
    subject: Subject,
    caller: Caller,
    rule: ApprovalRule,
}

impl Finding {
    /// For a permit with this subject, which was approved under `rule`. A user cannot see whether a
    /// tool ran, so there is none if the user alone confirmed.
    pub fn new(subject: &Subject, caller: &Caller, rule: &ApprovalRule) -> Option<Self> {
        let mut all = rule.requirements().into_iter().filter(|it| it.by.is_none());
        let Requirement { by, group, own_key, quorum, widen } = all.next()?;
        let rule =
            ApprovalRule { also: all.collect(), by, group, own_key, quorum, widen, ..rule.clone() };
        Some(Self { votes: Vec::new(), subject: subject.clone(), caller: caller.clone(), rule })
    }

    /// What such votes name in the place of a request.
    pub fn id(call: CallId) -> RequestId {
        RequestId(Digest::labelled("permitslip/finding/1", &call.to_string()).prefix())
    }

    /// Counts its votes against these approvers.
    pub fn counter<'a>(&'a self, authority: &'a Authority) -> VoteCounter<'a> {
        let Self { subject, caller, rule, .. } = self;
        VoteCounter {
            request: Self::id(subject.call),
            subject,
            caller,
            rule,
            authority,
            widened: true,
        }
    }

    /// What its votes leave to be met.
    pub fn missing(&self, authority: &Authority) -> Vec<Requirement> {
        let counter = self.counter(authority);
        counter.missing(&counter.approvals(&self.votes))
    }

    /// The vote for an approver to sign with the credential `key_id`. `salt` is the call's.
    pub fn draft(
        &self,
        approver: &str,
        key_id: KeyId,
        (salt, reason): (Salt, &str),
        time: Time,
    ) -> Vote {
        Vote {
            approver: approver.into(),
            key_id,
            reason_hash: salt.hide_text(reason),
            request: Self::id(self.subject.call),
            standing: None,
            subject: self.subject.clone(),
            time,
            verdict: Choice::Approve,
        }
    }
}
