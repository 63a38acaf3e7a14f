//! Verifying many signatures at once.

use crate::{Digest, PublicKey, Signature};

/// A claim that a key signed an entry's hash.
pub(super) struct Signed {
    pub key: PublicKey,
    pub hash: Digest,
    pub sig: Signature,
}

/// Whether all of them hold.
pub(super) fn verify<'a>(claims: impl Iterator<Item = &'a Signed>) -> bool {
    let parts = claims.map(|it| (it.hash.0.as_slice(), it.sig.0, it.key.0));
    let (messages, signatures, keys): (Vec<_>, Vec<_>, Vec<_>) = parts.collect();
    ed25519_dalek::verify_batch(&messages, &signatures, &keys).is_ok()
}
