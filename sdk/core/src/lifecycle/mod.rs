//! The life of a call, as a pure state machine.
//!
//! [`step`] takes a call's [`State`], an [`Event`] and a [`Snapshot`] of the world, and says which
//! ledger entries follow. A state changes only by taking in such entries, so the state of any call
//! can be worked out again from the ledger, with [`State::replay`].

mod dispatch;
mod draft;
mod error;
mod lasting;
mod outcome;
mod progress;
mod reach;
mod request;
mod status;
mod step;
mod transition;
mod voting;

pub use dispatch::{Dispatch, FactsRead, KeyHolder};
pub use error::StepError;
pub use lasting::StandingApproval;
pub use progress::{CallProgress, CallState, OutcomeRef};
pub use request::{Request, RequestState};
pub use status::CallStatus;
pub use step::{Event, step};
pub use transition::{
    OncePerKey, Reply, Reservation, Signal, Snapshot, State, Transition, WaitReason,
};
pub use voting::Amendment;
