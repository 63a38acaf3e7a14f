//! End-to-end tests on real servers: one module for each subject.

#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

mod calls;
mod outcomes;
mod servers;
mod testbed;
