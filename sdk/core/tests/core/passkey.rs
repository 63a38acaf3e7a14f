//! Passkeys. The browser tests add Chromium's own answers, in all three algorithms.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use permitslip_core::{Algorithm, Assertion, Digest, Passkey};
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_ASN1_SIGNING as P256, EcdsaKeyPair, KeyPair};
use serde_json::{Value, json};
use sha2::{Digest as _, Sha256};

const CHALLENGE: Digest = Digest([7; 32]);
const HOST: &str = "approvals.example";
const VERIFIED: u8 = 0b101;

struct Device(EcdsaKeyPair);

impl Device {
    fn new() -> Self {
        let document = EcdsaKeyPair::generate_pkcs8(&P256, &SystemRandom::new()).unwrap();
        Self(EcdsaKeyPair::from_pkcs8(&P256, document.as_ref(), &SystemRandom::new()).unwrap())
    }

    fn passkey(&self) -> Passkey {
        let (key, origin) = (BASE64.encode(self.0.public_key()), format!("https://{HOST}"));
        Passkey {
            algorithm: Algorithm::Es256,
            handle: "AQ".into(),
            key,
            origin,
            rp_id: HOST.into(),
        }
    }

    /// A well-signed answer, whose client data has these fields changed.
    fn answer(&self, host: &str, flags: u8, changes: Value) -> Assertion {
        let mut client = json!({ "type": "webauthn.get", "challenge": BASE64.encode(CHALLENGE.0), "origin": format!("https://{HOST}") });
        client.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        let (client, device) =
            (client.to_string(), [&Sha256::digest(host)[..], &[flags, 0, 0, 0, 0]].concat());
        let signed =
            self.0.sign(&SystemRandom::new(), &[&device, &Sha256::digest(&client)[..]].concat());
        let (authenticator_data, client_data) = (BASE64.encode(device), BASE64.encode(client));
        Assertion { authenticator_data, client_data, signature: BASE64.encode(signed.unwrap()) }
    }
}

#[test]
fn an_answer_counts_only_for_its_challenge_site_and_key_and_a_verified_person() {
    let device = Device::new();
    let counts = |answer: &Assertion| device.passkey().answered(CHALLENGE, answer);
    assert!(counts(&device.answer(HOST, VERIFIED, json!({}))));
    assert!(counts(&device.answer(HOST, 0b1_1101, json!({ "crossOrigin": false, "later": 1 }))));
    let wrong = [
        device.answer(HOST, VERIFIED, json!({ "challenge": BASE64.encode([8; 32]) })),
        device.answer(HOST, VERIFIED, json!({ "origin": format!("https://app.{HOST}") })),
        device.answer(HOST, VERIFIED, json!({ "type": "webauthn.create" })),
        device.answer(HOST, VERIFIED, json!({ "crossOrigin": true })),
        device.answer(HOST, VERIFIED, json!({ "padding": "x".repeat(5000) })),
        device.answer("elsewhere.example", VERIFIED, json!({})),
        device.answer(HOST, 0b001, json!({})),
        device.answer(HOST, 0b100, json!({})),
        Device::new().answer(HOST, VERIFIED, json!({})),
    ];
    for (position, answer) in wrong.iter().enumerate() {
        assert!(!counts(answer), "answer {position}");
    }
}

#[test]
fn an_answer_with_any_byte_changed_or_cut_off_is_refused() {
    let device = Device::new();
    let (passkey, answer) = (device.passkey(), device.answer(HOST, VERIFIED, json!({})));
    let fields: [fn(&mut Assertion) -> &mut String; 3] =
        [|it| &mut it.authenticator_data, |it| &mut it.client_data, |it| &mut it.signature];
    for field in fields {
        let bytes = BASE64.decode(field(&mut answer.clone())).unwrap();
        for position in 0..bytes.len() {
            let mut flipped = bytes.clone();
            flipped[position] ^= 1;
            for bytes in [&flipped, &bytes[..position]] {
                let mut changed = answer.clone();
                *field(&mut changed) = BASE64.encode(bytes);
                assert!(!passkey.answered(CHALLENGE, &changed), "{changed:?}");
            }
        }
    }
    for algorithm in [Algorithm::Eddsa, Algorithm::Rs256] {
        assert!(!Passkey { algorithm, ..passkey.clone() }.answered(CHALLENGE, &answer));
    }
}
