//! The set-up that a command works on, and the person in whose name it acts.

use anyhow::{Context, Result};
use permitslip_gate::{Gate, Setup};

/// The policy file that commands read unless they are given another.
pub const POLICY_FILE: &str = Setup::POLICY;

/// The keys and the store that the environment names, else those of the current folder.
pub fn setup() -> Setup {
    Setup::from_env("")
}

/// Opens the gate of that set-up. It applies no policy.
pub async fn gate() -> Result<Gate> {
    Ok(setup().connect().await?)
}

/// The name that the ledger records with a change: `PERMITSLIP_ACTOR`, else the login name.
pub fn actor() -> Result<String> {
    let named = ["PERMITSLIP_ACTOR", "USER"].into_iter().flat_map(std::env::var);
    match named.map(|name| name.trim().to_owned()).find(|name| !name.is_empty()) {
        Some(name) => Ok(name),
        None => whoami::username().context("this account has no name; set PERMITSLIP_ACTOR"),
    }
}
