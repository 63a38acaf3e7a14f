//! A support agent that refunds orders, behind the gate. This is the code to copy.
//!
//! Read [`agent`] (the workflow), [`refund`] (the tool), [`worker`] and `permitslip.toml`.
//! [`model`] and [`shop`] stand in for your language model and your database, and [`provider`]
//! asks a real model. [`bookkeeper`] is a second agent, whose policy reads what its session remembers.

pub mod agent;
pub mod bookkeeper;
pub mod model;
pub mod provider;
pub mod refund;
pub mod shop;
pub mod worker;
