//! What the gate remembers of one conversation, and the questions that rules ask of it.
//!
//! A session remembers the user's own words, the values that tools vouched for, and the labels of
//! the tools that ran. So a rule can ask where a value came from.

mod memory;
mod question;
mod words;

pub use memory::{Fact, Memory, SessionId};
pub use question::{Answer, Answers, Question, Topic};
pub use words::{is_word, words};
