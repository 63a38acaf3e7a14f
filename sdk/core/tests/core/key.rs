//! Keys: their spelling, their ids, and those that are refused.

use base64::prelude::{BASE64_STANDARD, Engine};
use permitslip_core::{BadKey, PublicKey, Role, SecretKey, Signature};

const SEED: [u8; 32] = [7; 32];
/// As OpenSSL derives it from the seed.
const PUBLIC: &str = "ed25519:6kpsY+KcUgq+9VB7Ey7F+ZVHdq6+vnuSQh7qaRRG0iw=";
const ID: &str = "fe812c12f3ab4ce6";

fn spelt(bytes: &[u8]) -> String {
    format!("ed25519:{}", BASE64_STANDARD.encode(bytes))
}

#[test]
fn a_seed_gives_the_standard_public_key_and_a_fixed_id() {
    let key = SecretKey::from_seed(&SEED);
    assert_eq!(serde_json::to_value(key.public()).unwrap(), PUBLIC);
    assert_eq!(key.id().to_string(), ID);
    assert_eq!(PUBLIC.parse::<PublicKey>().unwrap().id(), key.id());
}

#[test]
fn a_secret_key_prints_its_id_alone() {
    assert_eq!(format!("{:#?}", SecretKey::from_seed(&SEED)), format!("SecretKey({ID})"));
}

#[test]
fn a_weak_key_or_one_off_the_curve_is_refused() {
    // y = 0 and y = 1 are points of small order; no point has y = 2.
    for y in [0, 1, 2] {
        let mut bytes = [0; 32];
        bytes[0] = y;
        assert_eq!(spelt(&bytes).parse::<PublicKey>(), Err(BadKey::Weak));
        assert!(serde_json::from_value::<PublicKey>(spelt(&bytes).into()).is_err());
    }
}

#[test]
fn a_misspelt_key_or_signature_is_refused_with_the_expected_length() {
    for text in ["", "ed25519:", "ed25519:???", &PUBLIC[8..], &spelt(&[9; 31]), &spelt(&[9; 65])] {
        assert_eq!(text.parse::<PublicKey>(), Err(BadKey::Spelling(32)), "{text}");
        assert_eq!(text.parse::<Signature>(), Err(BadKey::Spelling(64)), "{text}");
    }
    assert_eq!(spelt(&[9; 64]).parse::<Signature>().unwrap().to_string(), spelt(&[9; 64]));
}

#[test]
fn a_role_has_one_name_in_messages_and_in_signed_text() {
    for role in [Role::Registry, Role::Gate, Role::Record, Role::Token, Role::Approver] {
        assert_eq!(serde_json::to_value(role).unwrap(), role.name());
    }
}

#[test]
fn a_server_secret_shows_its_id_and_nothing_else() {
    let secret = permitslip_core::ServerSecret::from_seed(&[7; 32]);
    assert_eq!(format!("{secret:?}"), format!("ServerSecret({})", secret.id()));
}
