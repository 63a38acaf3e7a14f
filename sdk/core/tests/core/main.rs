//! The core's tests, through its public API: one module for each subject.

#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

mod args;
mod calendar;
mod checkpoint;
mod decision;
mod delegation;
mod digest;
mod json;
mod json_properties;
mod key;
mod layers;
mod masking;
mod matchers;
mod memory;
mod merkle;
mod normal_forms;
mod passkey;
mod passport;
mod requirements;
mod rules;
mod signatures;
mod signed;
mod stage;
mod time;
mod visible;

use proptest::test_runner::{Config, RngSeed};

/// Settings for a property test that tries the same `cases` inputs on every run.
fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(8785), failure_persistence: None, ..Config::default() }
}
