//! The real binary, run as a user runs it: one module for each group of commands.

#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

mod apply;
mod approvals;
mod approver;
mod args;
mod audit;
mod author;
mod calls;
#[cfg(target_os = "linux")]
mod connections;
mod discarded_results;
#[cfg(target_os = "linux")]
mod door_limits;
mod init;
mod keys;
mod ledger;
#[cfg(target_os = "linux")]
mod limits;
mod operate;
mod passport;
mod rollback;
mod runner;
mod serve;
mod sessions;
mod site;
mod usage;
mod vote;
