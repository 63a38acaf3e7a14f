//! The ledger: signed entries, the texts beside them, and the chain and tree that hold them.

mod checkpoint;
mod detail;
mod entry;
mod fault;
mod head;
mod learning;
mod permit;
mod record;
mod row_signature;
mod verified;

pub use checkpoint::{BadCheckpoint, Checkpoint};
pub use detail::{DecisionContext, DecisionPlaintext, Detail, Edit};
pub use entry::{
    Approval, ApprovedFor, Body, Closed, Decided, Entry, Executor, Grant, PassportSeen, SignedEntry,
};
pub use fault::Fault;
pub use head::Head;
pub use learning::{Learned, Learner, result_value};
pub use permit::{Intent, PermitError, SignedPermit, VerifiedPermit};
pub use record::Record;
pub use row_signature::RowSignature;
pub use verified::VerifiedEntry;
