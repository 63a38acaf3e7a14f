//! What can go wrong in the gate. A refused call is not an error: see [`crate::Refusal`].

use std::path::PathBuf;

use permitslip_core::audit::AuditError;
use permitslip_core::{Closed, Fault, KeyId, PermitError, RequestId, Role, VoteError};

use crate::{ConfigError, Refusal};

/// The gate's result.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The gate could not answer, or will not do what it was told. No tool runs on an error.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The database is down or refused a statement.
    #[error("the store cannot be used: {0}")]
    Store(String),
    /// Nothing is set up here.
    #[error("{} does not exist; run `permitslip init`, or set PERMITSLIP_KEYS and PERMITSLIP_STORE", .0.display())]
    NotSetUp(PathBuf),
    /// Set-up never overwrites.
    #[error("{0} is already set up; nothing was changed")]
    AlreadySetUp(String),
    /// A later version of permitslip has migrated the store.
    #[error("the store has format {0}, which is newer than this program; upgrade permitslip")]
    NewerStore(i64),
    /// A workflow waits for a request that another store holds.
    #[error(
        "this worker's store is not the one that holds request {0}; give every worker of a task queue the same PERMITSLIP_STORE"
    )]
    OtherStore(RequestId),
    /// The SQLite store was moved, and must never decide again.
    #[error("this store was moved to {0}; set PERMITSLIP_STORE to that database's URL")]
    Moved(String),
    /// The store holds what the gate never writes.
    #[error("the store is damaged: {0}; run `permitslip ledger verify`")]
    Damaged(String),
    /// An entry does not verify.
    #[error("ledger entry {index} does not verify: {fault}")]
    Ledger {
        /// The entry.
        index: u64,
        /// What is wrong with it.
        fault: Fault,
    },
    /// A key file cannot be used.
    #[error("{}: {cause}", path.display())]
    KeyFile {
        /// The file or folder.
        path: PathBuf,
        /// What is wrong with it.
        cause: String,
    },
    /// This process lacks a key that the job needs.
    #[error("this needs a current {} key of this ledger, and the key folder holds none", .0.name())]
    NoKey(Role),
    /// A token was made with a server secret that this worker lacks.
    #[error("this worker's key folder lacks the server secret {0}, which made the approval token")]
    NoSecret(KeyId),
    /// The system gave no random bytes.
    #[error("the system gives no random bytes: {0}")]
    Random(#[from] getrandom::Error),
    /// A bundle or a scratch file cannot be written.
    #[error(transparent)]
    Io(#[from] std::io::Error),
    /// The policy file cannot be used.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// The tool could not read its facts. Trying again may help.
    #[error("the tool's facts cannot be read: {0}")]
    Facts(String),
    /// Another call with the same `once_per` key is running. Trying again will get its outcome.
    #[error("another call with the same `once_per` key is still running")]
    Busy,
    /// A dispatch was held up until its caller had stopped waiting. Nothing was decided.
    #[error("the store or the tool's facts took longer than the attempt may")]
    Late,
    /// The store knows no such thing.
    #[error("this store has no {kind} {id:?}")]
    NotFound {
        /// What was looked for.
        kind: &'static str,
        /// Its id or name.
        id: String,
    },
    /// The vote does not count.
    #[error(transparent)]
    Vote(#[from] VoteError),
    /// The vote came too late.
    #[error("the request no longer waits: it is {}", .0.name())]
    Closed(Closed),
    /// The policy denies an approver's edit.
    #[error("the edited call would be denied: {0}")]
    Refused(Refusal),
    /// A permit does not allow what it was shown for.
    #[error(transparent)]
    Permit(#[from] PermitError),
    /// A permit was redeemed before, or its call has moved on.
    #[error("the permit was used before, or its call has moved on")]
    Spent,
    /// This person may not come in, or may not do this.
    #[error("{0}")]
    NotAllowed(String),
    /// The act makes no sense in the present state.
    #[error("{0}")]
    Invalid(String),
}

impl Error {
    pub(crate) fn not_found(kind: &'static str, id: impl ToString) -> Self {
        Self::NotFound { kind, id: id.to_string() }
    }

    pub(crate) fn damaged(cause: impl ToString) -> Self {
        Self::Damaged(cause.to_string())
    }
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        Self::Store(error.to_string())
    }
}

impl From<AuditError> for Error {
    fn from(error: AuditError) -> Self {
        match error {
            AuditError::Entry { index, fault } => Self::Ledger { index, fault },
            AuditError::Io(error) => Self::Io(error),
            other => Self::Invalid(other.to_string()),
        }
    }
}
