//! Tenuo with the same three conditions: one warrant, no revocation list, and chained receipts.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tenuo::receipt::Receipt;
use tenuo::sdk::{
    Call, Guard, LocalReceiptSigner, LocalSigner, PresentedAuthority, ReceivedAuthorization,
    RevocationMode, VerifiedProjection,
};
use tenuo::{
    Authorizer, EvidencePolicy, OneOf, Pattern, Range, Signature, SigningKey, Warrant, constraints,
};

pub struct Tenuo {
    guard: Guard,
    authority: PresentedAuthority,
}

impl Tenuo {
    pub fn new() -> Result<Self> {
        let (issuer, holder, hour) =
            (SigningKey::generate(), SigningKey::generate(), Duration::from_hours(1));
        let conditions = constraints! {
            "cents" => Range::max(5000.0)?,
            "currency" => OneOf::new(["USD", "EUR"]),
            "order" => Pattern::new("order-*")?,
        };
        let warrant =
            Warrant::builder().capability("refund", conditions).holder(holder.public_key());
        let chain = vec![warrant.ttl(hour).build(&issuer)?];
        let mut authorizer = Authorizer::new();
        authorizer.add_trusted_root(issuer.public_key());
        let guard = Guard::builder()
            .authorizer(authorizer)
            .revocation(RevocationMode::TtlOnly { max_lifetime: hour * 2 })
            .evidence_policy(EvidencePolicy::BestEffort)
            .receipt_signer(Arc::new(LocalReceiptSigner::new(SigningKey::generate())))
            .build()?;
        Ok(Self {
            guard,
            authority: PresentedAuthority::new(chain, Arc::new(LocalSigner::new(holder)))?,
        })
    }

    /// Parses, signs and verifies a proof of possession, decides, and signs a receipt.
    pub fn check(&self, args: &str) -> Result<Receipt> {
        let decision = self.guard.check(&self.authority, &Call::try_from_json_str("refund", args)?);
        decision.map_err(|denial| anyhow!("{denial:?}"))?.receipt.context("no receipt")
    }

    /// The proof of possession that a caller in another process would send.
    pub fn prove(&self, args: &str) -> Result<Signature> {
        let call = Call::try_from_json_str("refund", args)?;
        let proof = self.guard.guard(&self.authority, &call, |it| {
            Ok::<_, std::io::Error>(it.pop_signature().clone())
        });
        Ok(proof.map_err(|error| anyhow!("{error:?}"))?.into_inner())
    }

    /// The same as `check`, without the cost of signing that proof.
    pub fn check_received(&self, args: &str, proof: &Signature) -> Result<Receipt> {
        let args =
            VerifiedProjection::identical(Call::try_from_json_str("refund", args)?.args().clone());
        let received = ReceivedAuthorization::new(self.authority.chain(), proof, &[])?;
        let decision = self.guard.check_received(&received, &Call::from_transport("refund", &args));
        decision.map_err(|denial| anyhow!("{denial:?}"))?.receipt.context("no receipt")
    }
}
