//! What can be wrong with an entry.

use crate::{Decimal, Digest, KeyId, VoteError};

/// What is wrong with an entry.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Fault {
    /// It is no entry of a format that this version knows.
    #[error("it cannot be read: {0}")]
    Unreadable(String),
    /// Its key does not follow from the trusted ones.
    #[error("it is signed by key {0}, which no trusted registry key vouches for")]
    UnknownKey(KeyId),
    /// Its key had been retired.
    #[error("it is signed by key {0}, which had been retired")]
    RetiredKey(KeyId),
    /// Its key may not sign this kind.
    #[error("a {role} key may not sign a {kind}")]
    WrongRole {
        /// The key's role.
        role: &'static str,
        /// The entry's kind.
        kind: &'static str,
    },
    /// It was changed after it was signed.
    #[error("its signature is wrong: it was changed")]
    BadSignature,
    /// Another entry belongs here.
    #[error("entry {0} stands in its place: entries were dropped or reordered")]
    OutOfPlace(u64),
    /// It follows some other entry.
    #[error("it does not follow the entry before it")]
    BrokenChain,
    /// The texts beside it are not those that it hashes.
    #[error("the arguments or texts stored beside it are not the signed ones")]
    OtherDetail,
    /// The ledger ends before its head says.
    #[error("it is missing: the ledger was cut")]
    Missing,
    /// The stored head is not what the entries add up to.
    #[error("the ledger's head does not match its entries")]
    OtherHead,
    /// The changes of authority that a store gives are not those that its signed head sums up.
    #[error("a change of authority up to this entry is missing or hidden")]
    HiddenChange,
    /// A store finds it by columns that it does not bear out.
    #[error("the kind, time, call or tree nodes stored beside it are not its own")]
    OtherColumns,
    /// A checkpoint covers entries that are not there.
    #[error(
        "it is missing, and a checkpoint covers {0} entries: the ledger was cut, or restored from an older copy"
    )]
    Cut(u64),
    /// The entries do not add up to a checkpoint's root.
    #[error(
        "the checkpoint of {0} entries has another root: this entry or a later one of those was rewritten"
    )]
    Rewritten(u64),
    /// No key of the ledger signed a checkpoint.
    #[error("the checkpoint of {0} entries is not signed by a key that this ledger held then")]
    ForeignCheckpoint(u64),
    /// Its inclusion proof does not lead to the checkpoint's root.
    #[error("the proof does not place entry {0} in the checkpoint's tree")]
    NotIncluded(u64),
    /// No text has the hash that it names.
    #[error("the {0} {1} that it names is missing, or was swapped for another")]
    NoDocument(&'static str, Digest),
    /// A policy or a passport is there twice, or where no entry names it.
    #[error("the document {0} before it is there twice, or no entry names it")]
    StrayDocument(Digest),
    /// A passport's signature, or the hash or the key id beside that, is wrong.
    #[error("the passport {0} is not as one of the ledger's registry keys signed it")]
    PassportSignature(Digest),
    /// Its decision names a policy that was not the tool's.
    #[error("it was not decided with the policy that was active then")]
    OtherPolicy,
    /// Its decision names a passport or a status that was not the agent's.
    #[error("it was not decided with the agent's passport and status of that time")]
    OtherPassport,
    /// The engine decides its input otherwise.
    #[error("deciding its call again {0}")]
    OtherDecision(String),
    /// Its decision names an engine that this version does not know.
    #[error("it names engine {0}, which this version does not know; verify with a newer one")]
    UnknownEngine(u32),
    /// Its decision names an earlier engine than a decision before it.
    #[error("it names engine {0}, although a later one had decided before it")]
    EarlierEngine(u32),
    /// Its decision lacks a field of its engine, or has one that its kind of entry rules out.
    #[error("its decision {0}")]
    Inconsistent(&'static str),
    /// It is a permit that was decided as if less of a budget had been used.
    #[error(
        "it was decided as if {recorded} of a budget was used, and earlier permits held {total}"
    )]
    OtherUsage {
        /// What its decision read.
        recorded: Decimal,
        /// What the permits before it add up to.
        total: Decimal,
    },
    /// Its decision read an answer that the session's earlier entries do not give.
    #[error("it was decided on a false memory: {0}")]
    FalseMemory(String),
    /// It opens a request that its policy would not.
    #[error("it asks for votes under a rule or a deadline that the policy does not have")]
    OtherRule,
    /// It is about a request that was not waiting.
    #[error("the request that it names was not open for it")]
    NoRequest,
    /// It is a permit without its quorum.
    #[error("the permit rests on {valid} valid votes, and needs {quorum}")]
    TooFewVotes {
        /// How many of the votes that it names counted on its day.
        valid: usize,
        /// How many the rule asks for.
        quorum: u32,
    },
    /// It is a permit for a call that had ended, or for an attempt that had one.
    #[error("it lets a call run that had ended, or one attempt run twice")]
    PermitAfterEnd,
    /// It is a permit that the gate never gives.
    #[error("it lets a call run although {0}")]
    Forbidden(&'static str),
    /// It records a vote that was never valid.
    #[error(transparent)]
    Vote(#[from] VoteError),
}
