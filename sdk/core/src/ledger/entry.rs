//! The ledger's entries: what is signed and chained. They hold hashes; [`crate::Detail`] has the texts.

use serde::{Deserialize, Serialize};

use crate::{
    ApprovalRule, AttemptStatus, CallId, Changed, Digest, Door, KeyId, PublicKey, RequestId, Role,
    SecretKey, Signature, SignedVote, Status, Subject, Time, Verdict, json,
};

/// One entry. Its signature and its place in the Merkle tree cover the same hash.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Entry {
    /// What happened.
    pub body: Body,
    /// The entry's position, from 0.
    pub index: u64,
    /// The key that signs it.
    pub key_id: KeyId,
    /// The hash of the entry before it; all zeros for the first.
    pub prev_entry_hash: Digest,
    /// When it was written. A decision was made for this time.
    pub time: Time,
}

/// An entry as it is stored and sent, not yet checked.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SignedEntry {
    /// The signature over [`SignedEntry::hash`].
    #[schemars(with = "String")]
    pub sig: Signature,
    /// The entry's canonical JSON.
    pub text: String,
}

/// The kinds of entry.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Body {
    /// One attempt of a call may run.
    Permit(Grant),
    /// A call was refused.
    Denial(Decided),
    /// A call waits for votes.
    Escalation {
        /// Votes count until this time.
        deadline: Time,
        /// The decision.
        decision: Decided,
        /// The request that was opened.
        request: RequestId,
        /// Who must approve.
        rule: ApprovalRule,
    },
    /// An approver edited a waiting call's arguments, and a new request took the old one's place.
    Amendment {
        /// The approver.
        actor: String,
        /// Votes count until this time.
        deadline: Time,
        /// The decision on the edited arguments.
        decision: Decided,
        /// The request that became void.
        replaces: RequestId,
        /// The request that was opened.
        request: RequestId,
        /// Who must approve.
        rule: ApprovalRule,
    },
    /// A call did not run, and is answered with the fate of an earlier one that it repeats.
    Repeat {
        /// The decision.
        decision: Decided,
        /// The earlier call.
        of: CallId,
    },
    /// A vote was counted.
    Vote(SignedVote),
    /// A request stopped waiting, or its approval became void.
    Closure {
        /// The request's call.
        call: CallId,
        /// The request.
        request: RequestId,
        /// How it ended.
        state: Closed,
        /// The reason.
        text_hash: Digest,
    },
    /// A request's standing approval was ended, or its rejection was taken back.
    Revocation {
        /// Who did so.
        actor: String,
        /// The request's call.
        call: CallId,
        /// The request.
        request: RequestId,
    },
    /// An executor outside the gate's process used a permit, which no other can use now.
    Redemption {
        /// Which attempt.
        attempt: u32,
        /// The call.
        call: CallId,
    },
    /// An attempt reported.
    Outcome {
        /// Which attempt.
        attempt: u32,
        /// The call.
        call: CallId,
        /// Nothing happened, and no attempt will succeed.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        declined: bool,
        /// Only the hash of its result was kept, as its permit says.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        discarded: bool,
        /// What it reported.
        fate: AttemptStatus,
        /// The result or the error.
        text_hash: Digest,
    },
    /// A call gets no further permit: its caller gave it up, or an attempt never reported.
    Settlement {
        /// The call.
        call: CallId,
        /// The reason.
        text_hash: Digest,
    },
    /// A person found out what became of a call whose outcome was unknown.
    Resolution {
        /// The person.
        actor: String,
        /// The call.
        call: CallId,
        /// What they found.
        fate: AttemptStatus,
        /// Their reason.
        text_hash: Digest,
    },
    /// The texts of some calls were erased.
    Erasure {
        /// Who erased them.
        actor: String,
        /// The calls.
        calls: Vec<CallId>,
        /// Why.
        reason: String,
        /// How many entries lost their texts.
        texts: u64,
    },
    /// A policy, a passport, an approver or a key changed.
    Change(Changed),
}

/// A decision, with all that went into it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Decided {
    /// The gate refused the call for a reason that no policy has a say in, such as a bad token.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub by_gate: bool,
    /// The decision's code.
    pub code: String,
    /// The way by which the call came. Engine 1 did not record it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub door: Option<Door>,
    /// The version of the engine that decided.
    pub engine: u32,
    /// The [`crate::DecisionContext`]: usage, the type check's result, and the message.
    pub input_hash: Digest,
    /// The passports of the caller's parents.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub parents: Vec<PassportSeen>,
    /// The agent's passport, if it had one.
    pub passport: Option<PassportSeen>,
    /// The rule that decided, if one did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    /// The call, its facts and its policy.
    pub subject: Subject,
    /// What was decided. Engine 1 did not record it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verdict: Option<Verdict>,
}

/// A passport as a decision saw it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PassportSeen {
    /// The passport's digest.
    pub hash: Digest,
    /// Its status at that time.
    pub status: Status,
}

/// The body of a permit.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Grant {
    /// The approval that it rests on, if it needed one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approval: Option<Approval>,
    /// The one attempt that it is for.
    pub approved_for: ApprovedFor,
    /// The decision.
    pub decision: Decided,
    /// The tool's binding says to keep only the hash of the result.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub discard_result: bool,
    /// If the attempt has not reported by this time, its outcome is unknown. The default is `exp`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub due: Option<Time>,
    /// The activity that may use it, if it leaves the gate's process.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub executor: Option<Executor>,
    /// The tool must start before this time.
    pub exp: Time,
    /// The tool's owner says that running it twice is safe.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub idempotent: bool,
    /// The tool was only observed: it ran whatever the decision's code says.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub not_enforced: bool,
    /// The call has a session, and its binding vouches for values once it is done.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub vouches: bool,
}

/// The votes that a permit rests on.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Approval {
    /// The request.
    pub request: RequestId,
    /// Set if it is the standing approval of another call, which this names.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub standing: Option<CallId>,
    /// The digests of the votes.
    pub votes: Vec<Digest>,
}

/// One attempt of one step.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ApprovedFor {
    /// The attempt, from 1, as the store counts.
    pub attempt: u32,
    /// The step.
    pub step_index: String,
}

/// One scheduling of one activity.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Executor {
    /// The activity's id.
    pub activity_id: String,
    /// The current run id, which a reset changes.
    pub run_id: String,
}

/// How a request ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Closed {
    /// Its votes reached the quorum.
    Approved,
    /// A person said no.
    Rejected,
    /// Its deadline passed.
    Expired,
    /// Its caller stopped waiting.
    Withdrawn,
    /// What it asked about changed, so the call is decided afresh.
    Void,
}

impl Decided {
    /// What was decided. For engine 1, that follows from the code.
    pub fn verdict_or_implied(&self) -> Verdict {
        self.verdict.unwrap_or(match self.code.as_str() {
            "oap.allowed" => Verdict::Allow,
            "oap.approval_required" => Verdict::Escalate,
            _ => Verdict::Deny,
        })
    }
}

impl Entry {
    /// Signs the entry.
    pub(crate) fn sign(&self, key: &SecretKey) -> SignedEntry {
        let text = json::text_of(self);
        SignedEntry { sig: key.sign(&hash(&text).0), text }
    }
}

impl SignedEntry {
    /// The entry's hash: the RFC 6962 leaf hash of its label, a line feed and its text.
    pub fn hash(&self) -> Digest {
        hash(&self.text)
    }

    /// Reads the entry without checking its signature.
    pub fn unverified(&self) -> Result<Entry, serde_json::Error> {
        serde_json::from_str(&self.text)
    }

    pub(crate) fn is_signed_by(&self, key: &PublicKey) -> bool {
        key.signed(&self.hash().0, &self.sig)
    }
}

fn hash(text: &str) -> Digest {
    Digest::of(&[b"\0permitslip/entry/1\n", text.as_bytes()])
}

impl Body {
    /// The kind's name, as in the entry's JSON.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Permit(_) => "permit",
            Self::Denial(_) => "denial",
            Self::Escalation { .. } => "escalation",
            Self::Amendment { .. } => "amendment",
            Self::Repeat { .. } => "repeat",
            Self::Vote(_) => "vote",
            Self::Closure { .. } => "closure",
            Self::Revocation { .. } => "revocation",
            Self::Redemption { .. } => "redemption",
            Self::Outcome { .. } => "outcome",
            Self::Settlement { .. } => "settlement",
            Self::Resolution { .. } => "resolution",
            Self::Erasure { .. } => "erasure",
            Self::Change(_) => "change",
        }
    }

    /// The roles whose keys may sign this kind.
    pub fn signers(&self) -> &'static [Role] {
        match self {
            Self::Permit(_) | Self::Denial(_) | Self::Escalation { .. } => &[Role::Gate],
            Self::Repeat { .. } | Self::Outcome { .. } => &[Role::Gate],
            Self::Settlement { .. } => &[Role::Gate, Role::Record, Role::Registry],
            Self::Vote(_) | Self::Closure { .. } => &[Role::Record, Role::Gate, Role::Registry],
            Self::Amendment { .. } | Self::Resolution { .. } => &[Role::Record, Role::Registry],
            Self::Redemption { .. } => &[Role::Gate],
            Self::Erasure { .. } | Self::Revocation { .. } => &[Role::Record, Role::Registry],
            Self::Change(changed) => changed.to.signers(),
        }
    }

    /// The decision, if this kind holds one.
    pub fn decision(&self) -> Option<&Decided> {
        match self {
            Self::Permit(Grant { decision, .. })
            | Self::Denial(decision)
            | Self::Escalation { decision, .. }
            | Self::Amendment { decision, .. }
            | Self::Repeat { decision, .. } => Some(decision),
            _ => None,
        }
    }

    /// The call that the entry is about.
    pub fn call(&self) -> Option<CallId> {
        match self {
            Self::Vote(signed) => Some(signed.vote.subject.call),
            Self::Closure { call, .. }
            | Self::Revocation { call, .. }
            | Self::Redemption { call, .. }
            | Self::Outcome { call, .. }
            | Self::Settlement { call, .. }
            | Self::Resolution { call, .. } => Some(*call),
            _ => self.decision().map(|decision| decision.subject.call),
        }
    }

    /// The person who voted, edited, resolved, erased or made the change.
    pub fn actor(&self) -> Option<&str> {
        match self {
            Self::Vote(signed) => Some(&signed.vote.approver),
            Self::Amendment { actor, .. }
            | Self::Revocation { actor, .. }
            | Self::Resolution { actor, .. }
            | Self::Erasure { actor, .. }
            | Self::Change(Changed { actor, .. }) => Some(actor),
            _ => None,
        }
    }

    /// The salted hash of the reason, result or error, if this kind has one.
    pub fn text_hash(&self) -> Option<Digest> {
        match self {
            Self::Vote(signed) => Some(signed.vote.reason_hash),
            Self::Closure { text_hash, .. }
            | Self::Outcome { text_hash, .. }
            | Self::Settlement { text_hash, .. }
            | Self::Resolution { text_hash, .. } => Some(*text_hash),
            _ => None,
        }
    }
}

impl Closed {
    /// The state's name in records and messages.
    pub fn name(self) -> &'static str {
        match self {
            Self::Approved => "approved",
            Self::Rejected => "rejected",
            Self::Expired => "expired",
            Self::Withdrawn => "withdrawn",
            Self::Void => "void",
        }
    }
}
