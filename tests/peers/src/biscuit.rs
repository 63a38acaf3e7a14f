//! Biscuit with the same three conditions, as a check in a token of one block.

use std::time::Duration;

use anyhow::Result;
use biscuit_auth::builder::{fact, int, string};
use biscuit_auth::{AuthorizerBuilder, AuthorizerLimits, KeyPair, PublicKey};
use ed25519_dalek::{Signature, Signer, SigningKey};

use crate::ours::Refund;

const CHECK: &str = r#"check if refund($cents, $currency, $order),
    $cents <= 5000, {"USD", "EUR"}.contains($currency), $order.starts_with("order-");"#;

pub struct Biscuit {
    root: PublicKey,
    token: biscuit_auth::Biscuit,
    bytes: Vec<u8>,
    authorizer: AuthorizerBuilder,
    key: SigningKey,
}

impl Biscuit {
    pub fn new() -> Result<Self> {
        let root = KeyPair::new();
        let token = biscuit_auth::Biscuit::builder().code(CHECK)?.build(&root)?;
        // The default of a millisecond would fail on a busy machine.
        let limits = AuthorizerLimits { max_time: Duration::from_secs(1), ..Default::default() };
        let authorizer = AuthorizerBuilder::new().code("allow if true;")?.set_limits(limits);
        let key = SigningKey::from_bytes(&[4; 32]);
        Ok(Self { root: root.public(), bytes: token.to_vec()?, token, authorizer, key })
    }

    /// Verifies the token, as it does for each request that carries one, and decides.
    pub fn check(&self, args: &str) -> Result<Signature> {
        self.decide(&biscuit_auth::Biscuit::from(&self.bytes, self.root)?, args)
    }

    /// Decides with a token that was verified once.
    pub fn check_known(&self, args: &str) -> Result<Signature> {
        self.decide(&self.token, args)
    }

    /// Biscuit keeps no record, so one bare signature of the arguments stands in for it.
    fn decide(&self, token: &biscuit_auth::Biscuit, args: &str) -> Result<Signature> {
        let Refund { cents, currency, order } = serde_json::from_str(args)?;
        let refund = fact("refund", &[int(cents), string(&currency), string(&order)]);
        self.authorizer.clone().fact(refund)?.build(token)?.authorize()?;
        Ok(self.key.sign(args.as_bytes()))
    }
}
