//! The capability to run a tool once.

use permitslip_core::{
    Args, Attempt, Caller, DecisionPlaintext, Detail, SignedEntry, SignedPermit,
};
use serde::de::DeserializeOwned;

use super::facts::typed;
use crate::error::{Error, Result};

/// Allows one attempt of one call. It exists only once its ledger entry is committed.
///
/// A tool reads its arguments from here and from nowhere else, so it cannot run without one:
///
/// ```
/// fn cents(permit: &permitslip_gate::Permit<u64>) -> u64 {
///     *permit.args()
/// }
/// ```
///
/// Only the gate can make one. It cannot be built,
///
/// ```compile_fail,E0451
/// use permitslip_gate::Permit;
///
/// fn forge(real: Permit<u64>) -> Permit<u64> {
///     Permit { typed: 1_000_000, ..real }
/// }
/// ```
///
/// read from JSON,
///
/// ```compile_fail,E0277
/// let forged: permitslip_gate::Permit<u64> = serde_json::from_str("{}").unwrap();
/// ```
///
/// or copied:
///
/// ```compile_fail,E0599
/// fn twice(real: permitslip_gate::Permit<u64>) {
///     real.clone();
/// }
/// ```
#[derive(Debug)]
pub struct Permit<A> {
    pub(crate) typed: A,
    pub(crate) args: Args,
    pub(crate) facts: Args,
    pub(crate) attempt: Attempt,
    pub(crate) signed: SignedPermit,
    caller: Caller,
    is_idempotent: bool,
}

impl<A> Permit<A> {
    /// The permit of an entry that the gate has signed, with the texts beside it.
    pub(super) fn new(
        attempt: Attempt,
        entry: Option<SignedEntry>,
        detail: Option<Detail>,
        is_idempotent: bool,
    ) -> Result<Self>
    where
        A: DeserializeOwned,
    {
        let (Some(entry), Some(Detail::Decision(plaintext))) = (entry, detail) else {
            return Err(Error::damaged(format!(
                "the permit of call {} lacks its texts",
                attempt.call
            )));
        };
        let whole_caller = plaintext.decided_caller().clone();
        let DecisionPlaintext { args, facts, caller, salt, .. } = plaintext;
        let typed = typed(&args).map_err(Error::damaged)?;
        Ok(Self {
            typed,
            args,
            facts,
            attempt,
            signed: SignedPermit { caller, entry, salt },
            caller: whole_caller,
            is_idempotent,
        })
    }

    /// The arguments that were checked.
    pub fn args(&self) -> &A {
        &self.typed
    }

    /// The same arguments as canonical JSON.
    pub fn canonical_args(&self) -> &Args {
        &self.args
    }

    /// The facts that the decision rests on.
    pub fn facts(&self) -> &Args {
        &self.facts
    }

    /// Who made the call, with any parents and narrowing.
    pub fn caller(&self) -> &Caller {
        &self.caller
    }

    /// A key to hand to the system that the tool acts on. It is the same on every attempt of a call.
    pub fn idempotency_key(&self) -> String {
        self.attempt.call.to_string()
    }

    /// Whether the call may be tried again after an attempt that cannot say what it did.
    pub fn is_idempotent(&self) -> bool {
        self.is_idempotent
    }

    /// Which attempt this is.
    pub fn attempt(&self) -> Attempt {
        self.attempt
    }

    /// The signed entry, which a third party can verify with the gate's public key.
    pub fn signed(&self) -> &SignedPermit {
        &self.signed
    }
}
