//! The calls that an approver may look into, and saying what became of an unknown one.

use permitslip_core::{
    Assertion, CallId, CallStatus, CastVote, Digest, Finding, KeyId, Record, Request, RequestId,
    StepError, Time, Vote, VoteError, VoteTree,
};
use serde::{Deserialize, Serialize};

use super::ApproverSession;
use crate::error::{Error, Result};
use crate::query::CallView;

/// One person's word that an approved call, whose outcome is unknown, did nothing.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NotDoneBallot {
    /// How the person knows.
    pub reason: String,
    /// The credential that proves it: one of [`ApproverSession::signers`].
    pub signer: KeyId,
    /// When the person voted.
    pub time: Time,
}

impl ApproverSession {
    /// One call: if it had a request, of this person's groups; else of a tool that they approve for.
    pub async fn call(&self, id: CallId) -> Result<CallView> {
        let call = self.gate.records().call(id).await?;
        let seen = match &call.request {
            Some(request) => self.sees(request),
            None => call.subject().is_some_and(|it| self.oversees(&it.tool)),
        };
        if seen { Ok(call) } else { Err(Error::not_found("call", id)) }
    }

    /// The call of a request, even if an edit has since taken it to another group.
    pub async fn call_of(&self, request: RequestId) -> Result<CallView> {
        self.gate.records().call(self.request(request).await?.decision.subject.call).await
    }

    /// Up to `limit` calls whose outcome a person must find out, oldest first.
    pub async fn unknown(&self, limit: usize) -> Result<Vec<CallView>> {
        let mut calls = Vec::new();
        for id in self.gate.records().unknown().await? {
            if calls.len() == limit {
                break;
            }
            calls
                .extend(self.call_if_seen(id).await?.filter(|it| it.status == CallStatus::Unknown));
        }
        Ok(calls)
    }

    /// Checks that this person may say what became of a call. Saying that nothing happened lets
    /// the call be made again, so whoever could not approve it as their own cannot do this either.
    pub fn may_resolve(&self, call: &CallView) -> Result<()> {
        let policy = call.subject().and_then(|it| self.active.tools().get(&it.tool)?.approval());
        let rule = call.request.as_ref().map(Request::rule).or(policy);
        let is_own = |name: &str| self.active.authority().approver(name) == Some(&self.approver);
        let own = call.decision().and_then(Record::plaintext).is_some_and(|shown| {
            let is_user = shown.caller.user.as_deref().is_some_and(is_own);
            is_own(&shown.caller.agent) || (is_user && !rule.is_some_and(|it| it.self_approval))
        });
        if own { Err(VoteError::OwnCall(self.approver.name.clone()).into()) } else { Ok(()) }
    }

    /// Records what this person found out about a call whose outcome is unknown.
    pub async fn resolve(&self, id: CallId, happened: bool, reason: &str) -> Result<()> {
        self.may_resolve(&self.call(id).await?)?;
        self.gate.resolve(id, happened, &self.approver.name, reason).await
    }

    /// The votes so far that a call did nothing, if saying so takes votes.
    pub async fn finding(&self, call: &CallView) -> Result<Option<Finding>> {
        self.gate.records().finding(call.id).await
    }

    /// What a passkey signs to say that a call did nothing.
    pub async fn not_done_challenge(&self, id: CallId, ballot: &NotDoneBallot) -> Result<Digest> {
        Ok(Vote::challenge(self.draft_not_done(id, ballot).await?.ballot()))
    }

    /// Votes that a call did nothing, with a passkey's answer or else with the inbox's attestation.
    pub async fn vote_not_done(
        &self,
        id: CallId,
        ballot: &NotDoneBallot,
        answer: Option<Assertion>,
    ) -> Result<()> {
        let tree = self.draft_not_done(id, ballot).await?;
        for signed in tree.signed(&self.proof(&tree, answer)?) {
            self.gate.vote_not_done(CastVote { reason: ballot.reason.clone(), signed }).await?;
        }
        Ok(())
    }

    async fn draft_not_done(&self, id: CallId, ballot: &NotDoneBallot) -> Result<VoteTree> {
        let NotDoneBallot { reason, signer, time } = ballot;
        let (call, name) = (self.call(id).await?, &self.approver.name);
        self.check_ballot(reason, *signer, *time)?;
        let finding = self.finding(&call).await?.ok_or(StepError::NoRequest)?;
        finding.counter(self.active.authority()).admits(name)?;
        let shown = call.decision().and_then(Record::plaintext).ok_or(StepError::Erased(id))?;
        Ok(VoteTree::new(vec![finding.draft(name, *signer, (shown.salt, reason), *time)]))
    }

    pub(super) async fn call_if_seen(&self, id: CallId) -> Result<Option<CallView>> {
        match self.call(id).await {
            Err(Error::NotFound { .. }) => Ok(None),
            found => found.map(Some),
        }
    }
}
