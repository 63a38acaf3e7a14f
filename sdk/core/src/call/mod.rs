//! A call: its arguments, its identity, and what becomes of it.

mod args;
mod attempt;
mod caller;
mod identity;
mod outcome;

pub use args::Args;
pub use attempt::{Attempt, AttemptResult, AttemptStatus};
pub use caller::Caller;
pub use identity::{Call, CallId, Door, RequestId, Run, Subject};
pub use outcome::{Failure, Omitted, Outcome, Output, OutputError, Refusal};
