//! The pure core of permitslip: no I/O, no clock, no async.
//!
//! It reads arguments strictly, decides calls from a passport and a policy, and makes and checks
//! every signed object. The crate `permitslip-audit` builds on it to verify a whole ledger.
//!
//! ```
//! use permitslip_core::Args;
//!
//! let args = Args::parse(r#"{ "order": 9007199254740993, "cents": 1.2e4 }"#)?;
//! assert_eq!(args.text(), r#"{"cents":12000,"order":9007199254740993}"#);
//! assert!(Args::parse(r#"{"cents": 1, "cents": 99999}"#).is_err());
//! # Ok::<(), permitslip_core::JsonError>(())
//! ```

#![warn(unreachable_pub)]

mod approval;
mod authority;
mod call;
mod crypto;
mod decision;
pub mod json;
mod ledger;
mod lifecycle;
mod policy;
mod session;
mod text;
mod time;

pub use approval::*;
pub use authority::*;
pub use call::*;
pub use crypto::*;
pub use decision::*;
pub use json::JsonError;
pub use ledger::*;
pub use lifecycle::*;
pub use policy::*;
pub use rust_decimal::Decimal;
pub use session::*;
pub use text::*;
pub use time::*;
