//! The ledger's Merkle tree (RFC 6962), grown one leaf at a time.

use serde::{Deserialize, Serialize};

use crate::Digest;

/// The right edge of a tree: all that is needed to add a leaf and to know the root.
///
/// It holds one digest for each set bit of the size, so a push costs the same however long the
/// ledger is.
#[derive(Default, Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Unchecked")]
pub struct Frontier {
    /// The roots of the complete subtrees, largest first.
    peaks: Vec<Digest>,
    size: u64,
}

/// The hash of the leaf that holds `message`.
pub fn leaf_hash(message: &[u8]) -> Digest {
    Digest::of(&[&[0], message])
}

impl Frontier {
    /// The number of leaves.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// The tree's root. That of the empty tree is the digest of no bytes.
    pub fn root(&self) -> Digest {
        let root = self.peaks.iter().copied().rev().reduce(|right, left| node_hash(left, right));
        root.unwrap_or_else(|| Digest::of(&[]))
    }

    /// Adds a leaf, and returns the interior nodes that it completes, level 1 first.
    ///
    /// So the node at `(level, index)` is item `level - 1` of what leaf
    /// `((index + 1) << level) - 1` returned.
    pub fn push(&mut self, leaf: Digest) -> Vec<Digest> {
        let kept = self.peaks.len() - self.size.trailing_ones() as usize;
        let mut top = leaf;
        let joined = self.peaks.drain(kept..).rev().map(|left| {
            top = node_hash(left, top);
            top
        });
        let completed = joined.collect();
        self.peaks.push(top);
        self.size += 1;
        completed
    }
}

fn node_hash(left: Digest, right: Digest) -> Digest {
    Digest::of(&[&[1], &left.0, &right.0])
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Unchecked {
    peaks: Vec<Digest>,
    size: u64,
}

impl TryFrom<Unchecked> for Frontier {
    type Error = String;

    fn try_from(Unchecked { peaks, size }: Unchecked) -> Result<Self, String> {
        // The store counts entries in an `i64`, which also leaves `push` room to count.
        if i64::try_from(size).is_err() || peaks.len() != size.count_ones() as usize {
            return Err(format!("no Merkle tree has {size} leaves and {} peaks", peaks.len()));
        }
        Ok(Self { peaks, size })
    }
}
