//! The real binary, run as a user runs it: one module for each group of commands.

#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

mod args;
mod runner;
mod usage;
