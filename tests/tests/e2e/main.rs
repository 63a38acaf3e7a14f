//! End-to-end tests on real servers: one module for each subject.

#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

mod approvals;
mod attempts;
mod calls;
mod crashes;
mod meddle;
mod outcomes;
mod resets;
mod servers;
mod testbed;
mod signals;
mod tokens;
