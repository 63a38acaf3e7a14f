//! One proof for many votes. They form a hash tree, so each keeps a short path and not the whole list.

use crate::{Digest, Proof, SignedVote, Vote};

/// Votes that one person is about to sign together.
#[derive(Debug, Clone)]
pub struct VoteTree {
    votes: Vec<Vote>,
    /// The votes' digests, then each level above them, up to the root.
    levels: Vec<Vec<Digest>>,
}

impl VoteTree {
    /// Takes at most [`Vote::MAX_BALLOT`] votes.
    pub fn new(votes: Vec<Vote>) -> Self {
        let join = |pair: &[Digest]| pair.iter().copied().reduce(parent);
        let above = |level: &Vec<Digest>| {
            (level.len() > 1).then(|| level.chunks(2).filter_map(join).collect())
        };
        let levels = std::iter::successors(Some(votes.iter().map(Vote::digest).collect()), above);
        Self { levels: levels.collect(), votes }
    }

    /// The ballot, whose [`Vote::challenge`] is signed.
    pub fn ballot(&self) -> &[Digest] {
        self.levels.last().map_or(&[], Vec::as_slice)
    }

    /// Each vote with the one proof.
    pub fn signed(&self, proof: &Proof) -> Vec<SignedVote> {
        let signed = |(position, vote): (usize, &Vote)| {
            let sibling = |(height, level): (usize, &Vec<Digest>)| {
                level.get((position >> height) ^ 1).copied()
            };
            let path = self.levels.iter().enumerate().filter_map(sibling).collect();
            SignedVote {
                ballot: self.ballot().into(),
                path,
                proof: proof.clone(),
                vote: vote.clone(),
            }
        };
        self.votes.iter().enumerate().map(signed).collect()
    }
}

pub(super) fn root(leaf: Digest, path: &[Digest]) -> Digest {
    path.iter().copied().fold(leaf, parent)
}

/// The lower digest comes first, so that a path needs no positions.
fn parent(one: Digest, other: Digest) -> Digest {
    Digest::of(&[b"permitslip/ballot-node/1\n", &one.0.min(other.0), &one.0.max(other.0)])
}
