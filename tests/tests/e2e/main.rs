//! End-to-end tests on real servers: one module for each subject.

#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

mod adoption;
mod approvals;
mod attempts;
mod calls;
mod codec;
mod crashes;
mod existing;
mod fleet;
mod guard;
mod interceptor;
mod kit;
mod late;
mod loops;
mod meddle;
mod memory;
mod outcomes;
mod replay;
mod resets;
mod servers;
mod signals;
mod testbed;
mod tls;
mod tokens;
mod waiting;
