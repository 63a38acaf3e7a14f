//! Checks that resolving an approved call as not done took what approving it took.

use std::collections::HashMap;

use permitslip_core::{
    ApprovalRule, AttemptStatus, Authority, Body, CallId, Caller, Fault, Finding, RecordedVote,
    SignedVote, VoteError,
};

use crate::replay::Replay;

/// For each approved call that has not said what it did, the votes that it did nothing.
#[derive(Default)]
pub(crate) struct Findings(HashMap<CallId, Finding>);

impl Findings {
    /// Takes in a permit, which was approved under `rule` if it needed approval.
    pub(crate) fn start(&mut self, call: CallId, replay: &Replay, rule: Option<&ApprovalRule>) {
        self.0.remove(&call);
        if let Some((decided, rule)) = replay.entry.body.decision().zip(rule) {
            let nobody = Caller::agent("");
            let caller = replay.plaintext().map_or(&nobody, |it| it.decided_caller());
            self.0.extend(Finding::new(&decided.subject, caller, rule).map(|it| (call, it)));
        }
    }

    /// Takes in a vote, and says whether its call takes any.
    pub(crate) fn count(
        &mut self,
        signed: &SignedVote,
        index: u64,
        authority: &Authority,
    ) -> Result<bool, Fault> {
        let Some(finding) = self.0.get_mut(&signed.vote.subject.call) else { return Ok(false) };
        finding.counter(authority).verify(signed, index)?;
        if finding.votes.iter().any(|it| it.vote == signed.vote) {
            return Err(VoteError::Void.into());
        }
        finding.votes.push(RecordedVote { index, signed: signed.clone(), widened: true });
        Ok(true)
    }

    /// Takes in an entry that may say what a call did.
    pub(crate) fn end(
        &mut self,
        call: CallId,
        body: &Body,
        authority: &Authority,
    ) -> Result<(), Fault> {
        match body {
            Body::Outcome { fate: AttemptStatus::NoEffect | AttemptStatus::Unknown, .. } => {}
            Body::Outcome { .. } | Body::Resolution { fate: AttemptStatus::Done, .. } => {
                _ = self.0.remove(&call)
            }
            Body::Resolution { .. } => {
                if let Some(it) =
                    self.0.remove(&call).filter(|it| !it.missing(authority).is_empty())
                {
                    let counter = it.counter(authority);
                    let valid = counter.approvals(&it.votes).len();
                    return Err(Fault::TooFewVotes { valid, quorum: counter.rule.people() });
                }
            }
            _ => {}
        }
        Ok(())
    }
}
