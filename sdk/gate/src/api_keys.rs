//! The secrets with which programs reach the gate over HTTP. The ledger keeps only their digests.

use permitslip_core::{ApiKey, Change, Digest};

use crate::keyring::random;
use crate::{Active, Admin, Result};

impl Admin<'_> {
    /// Makes an API key that speaks for these agents, and gives its secret, which is kept nowhere.
    pub async fn add_api_key(&self, name: &str, agents: &[String]) -> Result<String> {
        let secret = format!("permitslip_{}", const_hex::encode(random::<24>()?));
        let key = ApiKey { agents: agents.into(), hash: hash(&secret), name: name.trim().into() };
        self.change(Change::ApiKey(key)).await.map(|()| secret)
    }

    /// Revokes an API key. The next request to any server sees it.
    pub async fn revoke_api_key(&self, name: &str) -> Result<()> {
        self.change(Change::ApiKeyRevoked(name.into())).await
    }
}

impl Active {
    /// The API key that has this secret, unless it is revoked.
    pub fn api_key(&self, secret: &str) -> Option<&ApiKey> {
        let hash = hash(secret);
        self.authority().api_keys().values().find(|key| key.hash == hash)
    }
}

fn hash(secret: &str) -> Digest {
    Digest::labelled("permitslip/api-key/1", secret)
}
