//! The inbox, in headless Chromium and over plain HTTP, with a real worker and Temporal behind it.

#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

mod batches;
mod browser;
mod edits;
mod lasting;
mod office;
mod origins;
mod oversight;
mod pages;
mod python;
mod requirements;
mod routes;
mod signing_in;
mod votes;
