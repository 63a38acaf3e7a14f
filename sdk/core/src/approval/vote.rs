//! A person's vote on one request, and the proof that it is theirs.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{
    Assertion, Authority, Credential, Digest, KeyId, RequestId, Role, SecretKey, Signature,
    Subject, Time, json,
};

/// What a person says about a request.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Choice {
    /// The call may run.
    Approve,
    /// The call must not run.
    Reject,
}

/// What an approver signs.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Vote {
    /// The person, or [`Vote::USER`].
    pub approver: String,
    /// Which of the person's credentials gives the proof, or which application's key.
    pub key_id: KeyId,
    /// The reason, under the call's salt.
    pub reason_hash: Digest,
    /// The request.
    pub request: RequestId,
    /// Set if the person also approves later calls like this one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub standing: Option<StandingChoice>,
    /// The call, its facts, the arguments that will run, and the policy.
    pub subject: Subject,
    /// When the person voted, by their own clock.
    pub time: Time,
    /// Yes or no.
    pub verdict: Choice,
}

/// An approver's choice that later calls need no vote.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StandingChoice {
    /// For how long after the deciding vote.
    #[serde(with = "crate::duration")]
    pub lasts: Duration,
    /// The request's `input_hash`, which covers the scope that was shown.
    pub scope: Digest,
}

/// A vote with its proof, not yet checked.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SignedVote {
    /// What the proof covers: the digests of votes, or the root of a tree of them.
    pub ballot: Vec<Digest>,
    /// Leads from this vote's digest to one of the ballot's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub path: Vec<Digest>,
    /// The proof, over [`Vote::challenge`] of the ballot.
    pub proof: Proof,
    /// The vote.
    pub vote: Vote,
}

/// A signed vote with the text of its reason: what a signal carries.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CastVote {
    /// The reason, which a rejection hands to the model.
    pub reason: String,
    /// The vote.
    pub signed: SignedVote,
}

/// Shows that a person stands behind a ballot.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Proof {
    /// A signature by the person's own key.
    Ed25519(Signature),
    /// An answer by the person's passkey.
    Passkey(Assertion),
    /// The inbox's word that the person was signed in and cast the ballot.
    Attested(Attestation),
    /// The gate's word that the application which the vote names passed it on.
    Application(Attestation),
}

/// A signature by the inbox's record key.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Attestation {
    /// The record key.
    pub key_id: KeyId,
    /// Its signature.
    pub sig: Signature,
}

impl Vote {
    /// Stands for the caller's user in a vote that an application passes on. The subject binds the
    /// vote to that user, so the ledger needs no name that could not be erased.
    pub const USER: &str = "(the user)";

    /// The longest reason, in bytes.
    pub const MAX_REASON: usize = 4096;

    /// The most votes that one proof covers.
    pub const MAX_BALLOT: usize = 500;

    /// The digest that ballots and permits name this vote by.
    pub fn digest(&self) -> Digest {
        Digest::labelled("permitslip/vote/1", &json::text_of(self))
    }

    /// What a proof over these votes signs.
    pub fn challenge(ballot: &[Digest]) -> Digest {
        Digest::labelled("permitslip/ballot/1", &json::text_of(&ballot))
    }

    /// Signs this vote alone.
    pub fn sign(self, key: &SecretKey) -> SignedVote {
        let ballot = vec![self.digest()];
        let proof = Proof::Ed25519(key.sign(&Self::challenge(&ballot).0));
        SignedVote { ballot, path: Vec::new(), proof, vote: self }
    }
}

impl SignedVote {
    /// `credential` is the voter's that the vote names, if they have it.
    pub(crate) fn is_proved_by(
        &self,
        credential: Option<&Credential>,
        authority: &Authority,
    ) -> bool {
        let Self { ballot, path, proof, vote } = self;
        let is_small =
            ballot.len() <= Vote::MAX_BALLOT && path.len() <= Vote::MAX_BALLOT.ilog2() as usize + 1;
        let listed = is_small && ballot.contains(&super::ballot::root(vote.digest(), path));
        let challenge = Vote::challenge(ballot);
        listed
            && match (credential, proof) {
                (Some(Credential::Ed25519(key)), Proof::Ed25519(sig)) => {
                    key.signed(&challenge.0, sig)
                }
                (Some(Credential::Passkey(key)), Proof::Passkey(answer)) => {
                    key.answered(challenge, answer)
                }
                (Some(Credential::Account(_)), Proof::Attested(Attestation { key_id, sig }))
                | (None, Proof::Application(Attestation { key_id, sig })) => {
                    let key = authority.public_keys(Role::Record).find(|key| key.id() == *key_id);
                    key.is_some_and(|key| key.signed(&Attestation::subject(challenge).0, sig))
                }
                _ => false,
            }
    }

    /// Whether it is the confirmation of the caller's user, as an application passed it on.
    pub fn is_users(&self) -> bool {
        self.vote.approver == Vote::USER && matches!(self.proof, Proof::Application(_))
    }
}

impl Attestation {
    /// Vouches for a ballot with a record key.
    pub fn new(key: &SecretKey, ballot: &[Digest]) -> Self {
        Self { key_id: key.id(), sig: key.sign(&Self::subject(Vote::challenge(ballot)).0) }
    }

    fn subject(challenge: Digest) -> Digest {
        Digest::labelled("permitslip/attestation/1", &challenge.to_string())
    }
}

impl Proof {
    /// Whether a server vouches for the person, who signed nothing themselves.
    pub fn is_attested(&self) -> bool {
        matches!(self, Self::Attested(_) | Self::Application(_))
    }
}
