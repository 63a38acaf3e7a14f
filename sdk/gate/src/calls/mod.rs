//! Calls: deciding one, waiting for it, and recording what its tool did.
//!
//! Each function here locks, loads, steps and writes. What a step does is in
//! [`permitslip_core::step`], and nothing here holds a rule of its own.

pub(crate) mod authorize;
mod dispatch;
mod events;
mod facts;
pub(crate) mod finding;
mod input;
mod lasting;
mod permit;
mod quotas;
pub(crate) mod redeem;
pub(crate) mod report;
pub(crate) mod sequence;
pub(crate) mod session;
pub(crate) mod transition;
pub(crate) mod wait;

pub use dispatch::Authorized;
pub use facts::{Facts, FactsError, GivenFacts, NoFacts};
pub use input::{AuthorizeInput, Hook};
pub use permit::Permit;
pub use wait::{Wait, Waiter};
