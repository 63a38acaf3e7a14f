//! The pure core of permitslip: no I/O, no clock, no async.
//!
//! It reads arguments strictly, decides calls from a passport and a policy, and makes and checks
//! every signed object. Auditors and third parties need this crate alone.
//!
//! ```
//! use permitslip_core::Args;
//!
//! let args = Args::parse(r#"{ "order": 9007199254740993, "cents": 1.2e4 }"#)?;
//! assert_eq!(args.text(), r#"{"cents":12000,"order":9007199254740993}"#);
//! assert!(Args::parse(r#"{"cents": 1, "cents": 99999}"#).is_err());
//! # Ok::<(), permitslip_core::JsonError>(())
//! ```

mod args;
mod call;
mod digest;
pub mod json;
mod key;
pub mod merkle;
mod time;
mod visible;

pub use args::Args;
pub use call::{Call, CallId, Caller, RequestId, Run, Subject};
pub use digest::{BadHex, Digest, Salt};
pub use json::JsonError;
pub use key::{BadKey, KeyId, PublicKey, Role, SecretKey, Signature};
pub use time::Time;
pub use visible::visible;
