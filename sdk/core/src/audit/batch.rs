//! Verifying many signatures at once.
//!
//! Each signature claims `s·B = R + k·A` (RFC 8032). One sum of all these equations, each with a
//! weight that its signer cannot foresee, holds only if they all do. A ledger has few keys, so the
//! terms of each key are added up first. That leaves a third of the point additions of
//! ed25519-dalek's own batch, which takes every key for a new one.

use curve25519_dalek::constants::ED25519_BASEPOINT_POINT;
use curve25519_dalek::edwards::CompressedEdwardsY;
use curve25519_dalek::traits::{IsIdentity, VartimeMultiscalarMul};
use curve25519_dalek::{EdwardsPoint, Scalar};
use sha2::{Digest as _, Sha256, Sha512};

use crate::{Digest, PublicKey, Signature};

/// A claim that a key signed an entry's hash.
#[derive(Clone)]
pub(super) struct Signed {
    pub key: PublicKey,
    pub hash: Digest,
    pub sig: Signature,
}

struct Equation<'a> {
    key: &'a PublicKey,
    r: EdwardsPoint,
    k: Scalar,
    s: Scalar,
}

/// Whether all of them hold.
pub(super) fn verify<'a>(claims: impl Iterator<Item = &'a Signed>) -> bool {
    let Some(equations) = claims.map(Equation::of).collect::<Option<Vec<_>>>() else {
        return false;
    };
    // `k` is a hash of the key, the message and `R`, so the seed depends on every byte.
    let parts = equations.iter().flat_map(|it| [it.k.as_bytes(), it.s.as_bytes()]);
    let seed = parts.fold(Sha256::new(), Sha256::chain_update).finalize();

    let (mut terms, mut of_base) = (Vec::with_capacity(equations.len()), Scalar::ZERO);
    let mut of_keys = Vec::<(&PublicKey, Scalar)>::new();
    for (position, Equation { key, r, k, s }) in (0_u64..).zip(equations) {
        let random = u128::from_le_bytes(Digest::of(&[&seed, &position.to_le_bytes()]).prefix());
        // An odd weight cannot make a point of small order vanish.
        let weight = Scalar::from(random | 1);
        terms.push((weight, r));
        of_base -= weight * s;
        match of_keys.iter_mut().find(|(known, _)| *known == key) {
            Some((_, sum)) => *sum += weight * k,
            None => of_keys.push((key, weight * k)),
        }
    }
    terms.push((of_base, ED25519_BASEPOINT_POINT));
    terms.extend(of_keys.into_iter().map(|(key, sum)| (sum, key.0.to_edwards())));
    let (scalars, points) = (terms.iter().map(|it| it.0), terms.iter().map(|it| it.1));
    EdwardsPoint::vartime_multiscalar_mul(scalars, points).is_identity()
}

impl<'a> Equation<'a> {
    /// Refuses the spellings of `R` and `s` that the check of a single signature refuses.
    fn of(Signed { key, hash, sig: Signature(sig) }: &'a Signed) -> Option<Self> {
        let r = CompressedEdwardsY(*sig.r_bytes()).decompress().filter(|r| !r.is_small_order())?;
        let s = Option::from(Scalar::from_canonical_bytes(*sig.s_bytes()))?;
        let k = Sha512::new_with_prefix(sig.r_bytes()).chain_update(key.0.as_bytes());
        let k = Scalar::from_bytes_mod_order_wide(&k.chain_update(hash.0).finalize().into());
        Some(Self { key, r, k, s })
    }
}

#[cfg(test)]
#[allow(clippy::indexing_slicing)]
mod tests {
    use curve25519_dalek::constants::EIGHT_TORSION;

    use super::*;
    use crate::SecretKey;

    fn claims(count: u8) -> Vec<Signed> {
        let claim = |n: u8| {
            let (key, hash) = (SecretKey::from_seed(&[n % 3; 32]), Digest([n; 32]));
            Signed { key: key.public(), hash, sig: key.sign(&hash.0) }
        };
        (0..count).map(claim).collect()
    }

    fn signature(r: [u8; 32], s: [u8; 32]) -> Signature {
        Signature(ed25519_dalek::Signature::from_components(r, s))
    }

    /// The library takes another algorithm from 190 points on.
    #[test]
    fn a_batch_holds_until_any_part_of_one_claim_changes() {
        for count in [1, 4, 200] {
            let good = claims(count);
            assert!(verify(good.iter()));
            let other = &claims(count + 1)[usize::from(count)];
            let changes: [&dyn Fn(&mut Signed); 4] = [
                &|it| it.key = SecretKey::from_seed(&[9; 32]).public(),
                &|it| it.hash = other.hash,
                &|it| it.sig = signature(*other.sig.0.r_bytes(), *it.sig.0.s_bytes()),
                &|it| it.sig = signature(*it.sig.0.r_bytes(), *other.sig.0.s_bytes()),
            ];
            for (change, position) in changes.iter().flat_map(|it| [(it, 0), (it, count - 1)]) {
                let mut bad = good.clone();
                change(&mut bad[usize::from(position)]);
                assert!(!verify(bad.iter()));
            }
        }
    }

    #[test]
    fn two_faults_do_not_cancel() {
        let mut bad = claims(2);
        for (Signed { sig, .. }, by) in bad.iter_mut().zip([Scalar::ONE, -Scalar::ONE]) {
            let s = Scalar::from_bytes_mod_order(*sig.0.s_bytes()) + by;
            *sig = signature(*sig.0.r_bytes(), s.to_bytes());
        }
        assert!(!verify(bad.iter()));
    }

    #[test]
    fn odd_signatures_fare_as_they_do_singly() {
        let (secret, hash) = (Scalar::from(7_u8), Digest([1; 32]));
        let key = PublicKey::from_bytes(&EdwardsPoint::mul_base(&secret).compress().0).unwrap();
        let sign = |nonce: u8, torsion: EdwardsPoint| {
            let r = (EdwardsPoint::mul_base(&nonce.into()) + torsion).compress().0;
            let k = Sha512::digest([r, key.to_bytes(), hash.0].concat());
            let s = Scalar::from(nonce) + Scalar::from_bytes_mod_order_wide(&k.into()) * secret;
            signature(r, s.to_bytes())
        };
        let mut sigs: Vec<_> =
            [0, 5].iter().flat_map(|&n| EIGHT_TORSION.map(|it| sign(n, it))).collect();
        // The same `s`, plus the group's order.
        let (plain, mut carry) = (sign(5, EIGHT_TORSION[0]).0, 1);
        let s = std::array::from_fn(|at| {
            let sum = u16::from(plain.s_bytes()[at]) + u16::from((-Scalar::ONE)[at]) + carry;
            carry = sum >> 8;
            sum as u8
        });
        sigs.push(signature(*plain.r_bytes(), s));

        let singly: Vec<_> = sigs.iter().map(|sig| key.signed(&hash.0, sig)).collect();
        let batched = sigs.iter().map(|&sig| verify([Signed { key, hash, sig }].iter()));
        assert_eq!(batched.collect::<Vec<_>>(), singly);
        assert_eq!(singly.iter().filter(|&&holds| holds).count(), 1);
    }
}
