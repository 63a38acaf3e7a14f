//! A permit as it travels to an executor, and its check with public keys alone.
//!
//! Verifying proves authority, not single use: only the store knows whether a permit was used.

use serde::{Deserialize, Serialize};

use crate::{
    ApprovedFor, Args, Body, Caller, Digest, Executor, Grant, PublicKey, Salt, SignedEntry, Time,
};

/// A permit's ledger entry, with what a third party needs to check it. Not yet checked.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SignedPermit {
    /// Who made the call.
    pub caller: Caller,
    /// The signed entry.
    pub entry: SignedEntry,
    /// The call's salt.
    pub salt: Salt,
}

/// What an executor is about to do. A permit must fit every part that is given.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Intent<'a> {
    /// The tool.
    pub tool: &'a str,
    /// The arguments that it will run with.
    pub args: &'a Args,
    /// Whom it will run for.
    pub caller: Option<&'a Caller>,
    /// The step and the attempt.
    pub approved_for: Option<&'a ApprovedFor>,
    /// The policy that must have decided.
    pub policy_version: Option<Digest>,
    /// The activity that will run it. A permit that names one fits no intent without it.
    pub executor: Option<&'a Executor>,
    /// Whether this tool is only observed here, so that a permit that enforced nothing will do.
    pub observed: bool,
}

/// A permit that fitted an [`Intent`]. It runs nothing.
#[derive(Debug, Clone)]
pub struct VerifiedPermit {
    grant: Grant,
    caller: Caller,
}

/// Why a permit does not allow something.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum PermitError {
    /// No trusted key signed it.
    #[error("the permit is not signed by a trusted gate key")]
    BadSignature,
    /// It is some other entry.
    #[error("this ledger entry is not a permit")]
    NoPermit,
    /// It was given for something else.
    #[error("the permit was given for another call: it does not fit the {0}")]
    OtherCall(&'static str),
    /// It is too old.
    #[error("the permit expired at {0}")]
    Expired(Time),
    /// It was given in observe mode.
    #[error("the permit was given in observe mode, and this tool is enforced here")]
    NotEnforced,
}

impl<'a> Intent<'a> {
    /// To run `tool` with `args`, enforced.
    pub fn new(tool: &'a str, args: &'a Args) -> Self {
        let (caller, approved_for, policy_version, executor) = (None, None, None, None);
        Self { tool, args, caller, approved_for, policy_version, executor, observed: false }
    }
}

impl SignedPermit {
    /// Checks that one of the gate's keys allowed `intent`, and that the permit holds at `now`.
    pub fn verify(
        &self,
        gate_keys: &[PublicKey],
        intent: &Intent<'_>,
        now: Time,
    ) -> Result<VerifiedPermit, PermitError> {
        let Self { caller, entry, salt } = self;
        if !gate_keys.iter().any(|key| entry.is_signed_by(key)) {
            return Err(PermitError::BadSignature);
        }
        let Ok(Body::Permit(grant)) = entry.unverified().map(|entry| entry.body) else {
            return Err(PermitError::NoPermit);
        };
        let (subject, granted) = (&grant.decision.subject, &grant.approved_for);
        let parts = [
            (subject.tool == intent.tool, "tool"),
            (subject.args_hash == salt.hide(intent.args.digest()), "arguments"),
            (subject.caller_context_hash == salt.hide(caller.digest()), "caller"),
            (intent.caller.is_none_or(|it| it.identity() == *caller), "caller"),
            (intent.approved_for.is_none_or(|it| it.step_index == granted.step_index), "step"),
            (intent.approved_for.is_none_or(|it| it.attempt == granted.attempt), "attempt"),
            (intent.policy_version.is_none_or(|it| Some(it) == subject.policy_version), "policy"),
            (intent.executor == grant.executor.as_ref(), "run or activity"),
        ];
        match parts.into_iter().find(|(same, _)| !same) {
            Some((_, part)) => Err(PermitError::OtherCall(part)),
            None if grant.not_enforced && !intent.observed => Err(PermitError::NotEnforced),
            None if now >= grant.exp => Err(PermitError::Expired(grant.exp)),
            None => Ok(VerifiedPermit { grant, caller: caller.clone() }),
        }
    }
}

impl VerifiedPermit {
    /// What the gate signed.
    pub fn grant(&self) -> &Grant {
        &self.grant
    }

    /// Who made the call.
    pub fn caller(&self) -> &Caller {
        &self.caller
    }
}
