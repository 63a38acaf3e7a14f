//! People's votes, how they are counted, and the token that carries an approval through Temporal.

mod ballot;
mod finding;
mod quorum;
mod seating;
mod token;
mod vote;

pub use ballot::VoteTree;
pub use finding::Finding;
pub use quorum::{RecordedVote, VerifiedVote, VoteCounter, VoteError};
pub use token::{Claims, ServerSecret, Token, TokenError};
pub use vote::{Attestation, CastVote, Choice, Proof, SignedVote, StandingChoice, Vote};
