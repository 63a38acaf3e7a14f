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

mod approval;
mod args;
mod assurance;
pub mod audit;
mod authority;
mod binding;
mod call;
mod change;
mod checkpoint;
mod compile;
mod decision;
mod detail;
mod digest;
pub mod duration;
mod entry;
mod explain;
mod gauge;
pub mod json;
mod key;
mod ledger;
mod limits;
mod matchers;
pub mod merkle;
mod names;
mod pack;
mod passkey;
mod passport;
mod permit;
mod policy;
mod program;
mod quorum;
mod redact;
mod rule;
mod suggest;
mod time;
mod token;
mod usage;
mod visible;
mod vote;

pub use approval::{ApprovalRule, Tier, Widen};
pub use args::Args;
pub use assurance::Assurance;
pub use authority::{Authority, folded};
pub use binding::{Binding, Mode, Source};
pub use call::{Call, CallId, Caller, RequestId, Run, Subject};
pub use change::{ApiKey, Approver, Change, Changed, Holding, KeyState};
pub use checkpoint::{BadCheckpoint, Checkpoint};
pub use decision::{Decision, ENGINE, Input, Screened, Standing, Verdict, decide, screen};
pub use detail::{Detail, Disclosure, Edit, Reading};
pub use digest::{BadHex, Digest, Salt};
pub use entry::{
    Approval, ApprovedFor, Body, Closed, Decided, Entry, Executor, Fate, Grant, PassportSeen,
    SignedEntry,
};
pub use explain::RuleTrace;
pub use gauge::Gauge;
pub use json::JsonError;
pub use key::{BadKey, KeyId, PublicKey, Role, SecretKey, Signature};
pub use ledger::{Fault, Head};
pub use matchers::host::{Hosts, Target, is_loopback};
pub use matchers::path::normal_path;
pub use matchers::shell::command_words;
pub use pack::{Counter, Effect, Pack, Rule};
pub use passkey::{Algorithm, Assertion, Passkey};
pub use passport::{Passport, PassportError, Status};
pub use permit::{Intent, PermitError, SignedPermit, VerifiedPermit};
pub use policy::{PolicyError, ToolPolicy};
pub use quorum::{Poll, VoteError};
pub use rule::grouped;
pub use rust_decimal::Decimal;
pub use suggest::did_you_mean;
pub use time::Time;
pub use token::{Claims, ServerSecret, Token, TokenError};
pub use usage::{Charge, Usage, Window};
pub use visible::visible;
pub use vote::{Account, Attestation, CastVote, Choice, Credential, Proof, SignedVote, Vote};
