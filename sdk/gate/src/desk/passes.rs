//! The secrets that let a person in: invitations and sessions. The store keeps only their hashes.

use std::time::Duration;

use permitslip_core::{Digest, KeyId, Time, folded};
use sqlx::AnyConnection;

use crate::Result;
use crate::keyring::random;
use crate::store::{Tx, parsed};

/// What a secret is good for.
#[derive(Debug, Clone, Copy)]
pub(super) enum Kind {
    Invitation,
    Session,
    /// A sign-in challenge that was answered, kept so that the answer works once.
    Answered,
}

/// What the store knows about a secret.
pub(super) struct Pass {
    /// The approver's name in lower case.
    pub name: String,
    /// What the session was opened with.
    pub credential: Option<KeyId>,
    pub issued: Time,
}

impl Kind {
    pub const fn lifetime(self) -> Duration {
        match self {
            Self::Invitation => Duration::from_hours(72),
            Self::Session => Duration::from_hours(12),
            Self::Answered => Duration::from_mins(10),
        }
    }

    fn hash(self, secret: &str) -> String {
        let label = match self {
            Self::Invitation => "permitslip/invitation/1",
            Self::Session => "permitslip/session/1",
            Self::Answered => "permitslip/answered/1",
        };
        Digest::labelled(label, secret).to_string()
    }

    /// The pass of this secret, unless it has run out.
    pub async fn find(
        self,
        secret: &str,
        now: Time,
        db: &mut AnyConnection,
    ) -> Result<Option<Pass>> {
        let sql = "SELECT name, credential, issued FROM passes WHERE hash = $1 AND expires > $2";
        let query = sqlx::query_as(sql).bind(self.hash(secret)).bind(now.0);
        let row: Option<(String, Option<String>, i64)> = query.fetch_optional(db).await?;
        let Some((name, credential, issued)) = row else { return Ok(None) };
        let credential = credential.as_deref().map(parsed).transpose()?;
        Ok(Some(Pass { name, credential, issued: Time(issued) }))
    }
}

impl Tx {
    /// Makes a new secret.
    pub(super) async fn issue_pass(
        &mut self,
        kind: Kind,
        name: &str,
        credential: Option<KeyId>,
    ) -> Result<String> {
        let secret = const_hex::encode(random::<24>()?);
        self.keep_pass(kind, &secret, name, credential).await?;
        Ok(secret)
    }

    pub(super) async fn keep_pass(
        &mut self,
        kind: Kind,
        secret: &str,
        name: &str,
        credential: Option<KeyId>,
    ) -> Result<()> {
        let now = self.now;
        let sweep = sqlx::query("DELETE FROM passes WHERE expires <= $1").bind(now.0);
        sweep.execute(self.writing().await?).await?;
        sqlx::query("INSERT INTO passes VALUES ($1, $2, $3, $4, $5)")
            .bind(kind.hash(secret))
            .bind(folded(name))
            .bind(credential.map(|id| id.to_string()))
            .bind(now.0)
            .bind((now + kind.lifetime()).0)
            .execute(self.writing().await?)
            .await?;
        Ok(())
    }

    pub(super) async fn end_pass(&mut self, kind: Kind, secret: &str) -> Result<()> {
        let query = sqlx::query("DELETE FROM passes WHERE hash = $1").bind(kind.hash(secret));
        query.execute(self.writing().await?).await?;
        Ok(())
    }
}
