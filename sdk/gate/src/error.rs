//! What can go wrong in the gate. A refused call is not an error: see [`permitslip_core::Refusal`].

use std::path::PathBuf;

use permitslip_audit::AuditError;
use permitslip_core::{
    EditError, Fault, KeyId, PermitError, RequestId, Role, StepError, Vote, VoteError,
};

use crate::config::ConfigError;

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
    /// The database is empty.
    #[error("the store holds no ledger; check PERMITSLIP_STORE, or run `permitslip init`")]
    NoLedger,
    /// Set-up never overwrites.
    #[error("{0} is already set up; nothing was changed")]
    AlreadySetUp(String),
    /// An earlier version of permitslip made the store, and this process may not upgrade it.
    #[error(
        "the store has an older format; stop the processes of the older version, then run \
         `permitslip store upgrade` with the record key or the registry key"
    )]
    OlderStore,
    /// The database could not store some texts.
    #[error(
        "the database's encoding is {0}, which cannot hold every text; create it with ENCODING 'UTF8'"
    )]
    Encoding(String),
    /// See [`Setup::connect_for`](crate::Setup::connect_for).
    #[error("this gate was opened for one agent's calls, and can change no authority")]
    OneAgentOnly,
    /// A later version of permitslip has upgraded the store.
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
    /// The store lacks a change of authority that this process has seen in it.
    #[error(
        "the store has lost a change of keys, people or policy that this process has seen; if it \
         was restored on purpose, make those changes again and restart this process"
    )]
    WentBack,
    /// The store holds what the gate never writes.
    #[error("the store is damaged: {0}; run `permitslip ledger verify`")]
    Damaged(String),
    /// A row is not what the ledger's entries add up to.
    #[error("the store's row of {kind} {id} is not what the ledger says: somebody changed it")]
    OtherRow {
        /// What the row is of.
        kind: &'static str,
        /// Its id.
        id: String,
    },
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
    /// An environment variable does not hold the keys that it should.
    #[error("{name}: {cause}")]
    KeyVariable {
        /// The variable.
        name: &'static str,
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
    /// A dispatch was held up until its caller had stopped waiting. Nothing was decided.
    #[error("the store or the tool's facts took longer than the attempt may")]
    Late,
    /// A workflow's call must be tried again, and will then get the running one's outcome.
    #[error("another call with the same `once_per` key is still running")]
    Busy,
    /// The store knows no such thing.
    #[error("this store has no {kind} {id:?}")]
    NotFound {
        /// What was looked for.
        kind: &'static str,
        /// Its id or name.
        id: String,
    },
    /// The call's state does not allow this.
    #[error(transparent)]
    Step(#[from] StepError),
    /// A permit does not allow what it was shown for.
    #[error(transparent)]
    Permit(#[from] PermitError),
    /// This person may not come in, or may not do this.
    #[error(transparent)]
    Access(#[from] AccessError),
    /// A test did not get what it asked its test gate for.
    #[cfg(feature = "testing")]
    #[error("{0}")]
    Test(String),
    /// What was asked for cannot be done.
    #[error(transparent)]
    Input(#[from] InputError),
}

/// Why a person may not sign in to the inbox, or add a passkey there.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message says it")]
pub enum AccessError {
    #[error("the passkey's answer does not verify")]
    BadAnswer,
    #[error("this API key has been revoked")]
    RevokedApiKey,
    #[error(
        "this is no current key of an application; make one with `permitslip api-key add --application`"
    )]
    NoApplication,
    #[error("this sign-in is no longer valid; try again")]
    StaleChallenge,
    #[error("this invitation was used already, or has run out; ask for a new one")]
    SpentInvitation,
    #[error("{0} is in no group that approves calls here")]
    NoGroup(String),
    #[error("{0} was removed as an approver; ask whoever runs this inbox for an invitation")]
    Removed(String),
    #[error(
        "{0} is the name of another account here; ask whoever runs this inbox for an invitation"
    )]
    OtherAccount(String),
    #[error("to add a passkey, ask for an invitation")]
    NeedsInvitation,
    #[error("to add a passkey, sign out and sign in again first")]
    StaleSession,
}

/// Why an operator's or an approver's input is refused.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message says it")]
pub enum InputError {
    #[error("the name {0:?} is empty, too long, or holds a hidden character")]
    BadName(String),
    #[error("{0:?} is not an id; give at least its first four hex digits")]
    BadId(String),
    #[error("more than one id starts with {0}; give more of it")]
    AmbiguousId(String),
    #[error("the passport of {0:?} comes from the policy file; change it there")]
    PassportFromFile(String),
    #[error("no policy was active before this one, so there is nothing to roll back to")]
    NoEarlierPolicy,
    #[error("the policy has no version {version}; `permitslip policy history` lists 1 to {latest}")]
    NoPolicyVersion { version: usize, latest: usize },
    #[error("{0:?} is revoked, which is final; use a new name")]
    Revoked(String),
    #[error("all tools are frozen, so {0:?} cannot thaw alone")]
    AllFrozen(String),
    #[error("this key already belongs to {0:?}")]
    KeyInUse(String),
    #[error("{name:?} has no key {key}")]
    NoSuchKey { name: String, key: KeyId },
    #[error("{name:?} is not in the group {group:?}")]
    NotInGroup { name: String, group: String },
    #[error("there is an API key {0:?}; revoke it, or use another name")]
    ApiKeyExists(String),
    #[error("give an approver a key with `permitslip approver`")]
    ApproverKey,
    #[error("this is the last {role} key; first run `permitslip key add {role}`", role = .0.name())]
    LastKey(Role),
    #[error("choose from 1 to {} requests", Vote::MAX_BALLOT)]
    BallotSize,
    #[error("a reason holds at most {} bytes", Vote::MAX_REASON)]
    LongReason,
    #[error("signing took too long; vote again")]
    StaleBallot,
    #[error("a store moves from a SQLite file to a postgres:// URL")]
    BadMove,
    #[error("this copies a SQLite store; for PostgreSQL use `pg_dump` or continuous archiving")]
    BackupOfPostgres,
    #[error("finish this move with the version that began it")]
    MoveOfOlderVersion,
    #[error("tools are still running ({0}); stop the workers, or run `permitslip freeze` and wait")]
    ToolsRunning(i64),
}

impl Error {
    pub(crate) fn not_found(kind: &'static str, id: impl ToString) -> Self {
        Self::NotFound { kind, id: id.to_string() }
    }

    pub(crate) fn damaged(cause: impl ToString) -> Self {
        Self::Damaged(cause.to_string())
    }
}

impl From<VoteError> for Error {
    fn from(error: VoteError) -> Self {
        Self::Step(error.into())
    }
}

impl From<EditError> for Error {
    fn from(error: EditError) -> Self {
        Self::Step(error.into())
    }
}

impl From<AuditError> for Error {
    fn from(error: AuditError) -> Self {
        match error {
            AuditError::Entry { index, fault } => Self::Ledger { index, fault },
            AuditError::Io(error) => Self::Io(error),
            other => Self::damaged(other),
        }
    }
}
