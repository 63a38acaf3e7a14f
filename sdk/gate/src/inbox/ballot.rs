//! Voting in the inbox: one proof for one request, or for a list of them.

use std::time::Duration;

use permitslip_core::{
    Assertion, Attestation, CastVote, Choice, Credential, Digest, KeyId, Proof, Request, RequestId,
    Role, Time, Vote, VoteError, VoteTree,
};
use serde::{Deserialize, Serialize};

use super::ApproverSession;
use crate::error::{InputError, Result};

/// How far a ballot's time may be from the gate's.
const SIGNING_TIME: Duration = Duration::from_mins(10);

/// One verdict on some requests. A request never changes, so its id says all that is signed.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Ballot {
    /// The requests.
    pub requests: Vec<RequestId>,
    /// Yes or no.
    pub verdict: Choice,
    /// Why. A rejection hands this to the model.
    pub reason: String,
    /// The credential that proves it: one of [`ApproverSession::signers`].
    pub signer: KeyId,
    /// For how long the person also approves later calls like these.
    #[serde(
        default,
        skip_serializing_if = "Option::is_none",
        with = "permitslip_core::duration::optional"
    )]
    pub standing: Option<Duration>,
    /// When the person voted.
    pub time: Time,
}

impl ApproverSession {
    /// What the person can prove a vote with in this session, passkeys first.
    pub fn signers(&self) -> Vec<&Credential> {
        let others = self.approver.credentials.iter().rev().filter(|it| {
            matches!((it, &self.credential), (Credential::Passkey(_), Credential::Account(_)))
        });
        others.chain([&self.credential]).collect()
    }

    /// Checks that the request waits, and that this person may vote on it.
    pub fn may_vote(&self, request: &Request) -> Result<()> {
        request.check_waiting(self.now())?;
        Ok(request.counter(self.active.authority(), self.now())?.admits(&self.approver.name)?)
    }

    /// The people whose approvals count.
    pub fn approvals<'a>(&self, request: &'a Request) -> Vec<&'a str> {
        request.approvals(self.active.authority(), self.now())
    }

    /// Whether this person's approval counts already.
    pub fn has_approved(&self, request: &Request) -> bool {
        let is_own = |name| self.active.authority().approver(name) == Some(&self.approver);
        self.approvals(request).into_iter().any(is_own)
    }

    /// What a passkey signs to cast this ballot.
    pub async fn challenge(&self, ballot: &Ballot) -> Result<Digest> {
        Ok(Vote::challenge(VoteTree::new(self.draft(ballot).await?).ballot()))
    }

    /// Casts a ballot with a passkey's answer, or else with the inbox's attestation. Says for each
    /// request whether the vote was committed.
    pub async fn cast(
        &self,
        ballot: &Ballot,
        answer: Option<Assertion>,
    ) -> Result<Vec<Result<Request>>> {
        let tree = VoteTree::new(self.draft(ballot).await?);
        let proof = self.proof(&tree, answer)?;
        let cast = |signed| self.gate.vote(CastVote { reason: ballot.reason.clone(), signed });
        Ok(futures::future::join_all(tree.signed(&proof).into_iter().map(cast)).await)
    }

    /// Whether only a passkey can prove this person's vote on a request.
    pub fn needs_own_key(&self, request: &Request) -> bool {
        let all = request.rule().requirements();
        all.iter().filter(|it| self.fits(request, it)).all(|it| it.own_key)
    }

    async fn draft(&self, ballot: &Ballot) -> Result<Vec<Vote>> {
        let Ballot { requests, verdict, reason, signer, standing, time } = ballot;
        if !(1..=Vote::MAX_BALLOT).contains(&requests.len()) {
            return Err(InputError::BallotSize.into());
        }
        self.check_ballot(reason, *signer, *time)?;
        let draft = |request: &Request| {
            let standing = standing.map(|lasts| request.choose_standing(lasts)).transpose()?;
            let vote = request.draft(&self.approver.name, *signer, *verdict, reason, *time)?;
            Ok(Vote { standing, ..vote })
        };
        self.map_requests(requests, draft).await
    }

    /// A passkey's answer, or else the inbox's attestation.
    pub(super) fn proof(&self, tree: &VoteTree, answer: Option<Assertion>) -> Result<Proof> {
        if let Some(answer) = answer {
            return Ok(Proof::Passkey(answer));
        }
        let key = self.gate.store.keys.signer(&[Role::Record], self.active.authority())?;
        Ok(Proof::Attested(Attestation::new(key, tree.ballot())))
    }

    pub(super) fn check_ballot(&self, reason: &str, signer: KeyId, time: Time) -> Result<()> {
        let (name, now) = (&self.approver.name, self.now());
        if reason.len() > Vote::MAX_REASON {
            return Err(InputError::LongReason.into());
        }
        if now.since(time).max(time.since(now)) > SIGNING_TIME {
            return Err(InputError::StaleBallot.into());
        }
        if !self.signers().iter().any(|own| own.id() == signer) {
            return Err(VoteError::BadProof(name.clone()).into());
        }
        Ok(())
    }
}
