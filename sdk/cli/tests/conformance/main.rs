//! Other people's test data, run through the real binary: one module for each set.
//!
//! The data is no part of this project. `PERMITSLIP_CONFORMANCE` names the folder that holds it.

#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

mod jcs;
mod oap;
#[path = "../cli/runner.rs"]
#[allow(dead_code, reason = "the command's own tests use the rest")]
mod runner;

use std::path::{Path, PathBuf};

/// The folder of one set. A relative `PERMITSLIP_CONFORMANCE` counts from the workspace's root.
fn data(set: &str) -> PathBuf {
    let named = std::env::var_os("PERMITSLIP_CONFORMANCE")
        .expect("set PERMITSLIP_CONFORMANCE to the folder of test data: see docs/development.md");
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(named).join(set);
    assert!(folder.is_dir(), "PERMITSLIP_CONFORMANCE: {} is no folder", folder.display());
    folder
}
