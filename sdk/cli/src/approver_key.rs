//! The key with which a person acts as an approver.

use std::path::PathBuf;

use anyhow::{Context, Result};
use permitslip_core::{Approver, Authority, SecretKey};
use permitslip_gate::{KeyFile, Setup};

/// The option of every command that only an approver may run.
#[derive(clap::Args)]
pub struct ApproverKey {
    /// Your approver key
    #[arg(long, env = "PERMITSLIP_APPROVER_KEY", default_value = Setup::APPROVER_KEY, value_name = "FILE")]
    key: PathBuf,
}

impl ApproverKey {
    pub fn read(&self) -> Result<SecretKey> {
        KeyFile::approver(&self.key).context("cannot use your approver key; name it with --key")
    }
}

/// The approver whose key this is.
pub fn voter<'a>(authority: &'a Authority, key: &SecretKey) -> Result<&'a Approver> {
    authority.owner(key.id()).with_context(|| {
        let command = format!("permitslip approver add NAME --key {}", key.public());
        format!("no approver has this key; ask for `{command}`")
    })
}
