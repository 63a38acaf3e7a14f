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
        let proof = match answer {
            Some(answer) => Proof::Passkey(answer),
            None => {
                let key = self.gate.store.keys.signer(&[Role::Record], self.active.authority())?;
                Proof::Attested(Attestation::new(key, tree.ballot()))
            }
        };
        let cast = |signed| self.gate.vote(CastVote { reason: ballot.reason.clone(), signed });
        Ok(futures::future::join_all(tree.signed(&proof).into_iter().map(cast)).await)
    }

    async fn draft(&self, ballot: &Ballot) -> Result<Vec<Vote>> {
        let Ballot { requests, verdict, reason, signer, standing, time } = ballot;
        let (name, now) = (&self.approver.name, self.now());
        if !(1..=Vote::MAX_BALLOT).contains(&requests.len()) {
            return Err(InputError::BallotSize.into());
        }
        if reason.len() > Vote::MAX_REASON {
            return Err(InputError::LongReason.into());
        }
        if now.since(*time).max(time.since(now)) > SIGNING_TIME {
            return Err(InputError::StaleBallot.into());
        }
        if !self.signers().iter().any(|own| own.id() == *signer) {
            return Err(VoteError::BadProof(name.clone()).into());
        }
        let mut votes = Vec::new();
        for &id in requests {
            let request = self.request(id).await?;
            let standing = standing.map(|lasts| request.choose_standing(lasts)).transpose()?;
            votes.push(Vote { standing, ..request.draft(name, *signer, *verdict, reason, *time)? });
        }
        Ok(votes)
    }
}
