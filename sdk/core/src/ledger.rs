//! The ledger's head, and the check of a whole ledger from its first entry.

use serde::{Deserialize, Serialize};

use crate::merkle::{Frontier, Tree};
use crate::{
    Authority, Body, Detail, Digest, Entry, KeyId, PublicKey, SecretKey, SignedEntry, Time,
    VoteError,
};

/// The end of the chain and of the Merkle tree: all that is needed to append.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Head {
    last: Digest,
    tree: Frontier,
}

/// Checks entries one after another, in constant memory.
#[derive(Debug, Clone)]
pub struct Verifier {
    head: Head,
    authority: Authority,
}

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
    /// It records a vote that was never valid.
    #[error(transparent)]
    Vote(#[from] VoteError),
}

impl Default for Head {
    fn default() -> Self {
        Self { last: Digest([0; 32]), tree: Frontier::default() }
    }
}

impl Head {
    /// How many entries there are, which is the index of the next.
    pub fn size(&self) -> u64 {
        self.tree.size()
    }

    /// The root of the Merkle tree.
    pub fn root(&self) -> Digest {
        self.tree.root()
    }

    /// The size and the root together.
    pub fn tree(&self) -> Tree {
        Tree { root: self.root(), size: self.size() }
    }

    /// Signs the next entry. Also gives the nodes of the tree that it completes.
    pub fn append(
        &mut self,
        body: Body,
        time: Time,
        key: &SecretKey,
    ) -> (SignedEntry, Vec<Digest>) {
        let (index, prev_entry_hash) = (self.size(), self.last);
        let signed = Entry { body, index, key_id: key.id(), prev_entry_hash, time }.sign(key);
        let nodes = self.push(&signed);
        (signed, nodes)
    }

    fn push(&mut self, signed: &SignedEntry) -> Vec<Digest> {
        self.last = signed.hash();
        self.tree.push(self.last)
    }
}

impl Verifier {
    /// Starts before the first entry.
    pub fn trusting(registry_keys: &[PublicKey]) -> Self {
        Self { head: Head::default(), authority: Authority::trusting(registry_keys) }
    }

    /// Checks the next entry, and its detail unless that was erased.
    pub fn check(&mut self, signed: &SignedEntry, detail: Option<&Detail>) -> Result<Entry, Fault> {
        let entry = self.authority.admit(signed)?;
        if entry.index != self.head.size() {
            return Err(Fault::OutOfPlace(entry.index));
        }
        if entry.prev_entry_hash != self.head.last {
            return Err(Fault::BrokenChain);
        }
        if detail.is_some_and(|detail| !detail.fits(&entry.body)) {
            return Err(Fault::OtherDetail);
        }
        if let Body::Vote(vote) = &entry.body {
            self.authority.check_proof(vote)?;
        }
        self.head.push(signed);
        Ok(entry)
    }

    /// The head after the entries checked so far.
    pub fn head(&self) -> &Head {
        &self.head
    }
}
