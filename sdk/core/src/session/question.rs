//! What a rule asks of a session's memory, and what it is told.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// One part of a session's memory.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Topic {
    /// Whether a tool with this label was permitted.
    Labelled(String),
    /// The user's own words.
    Said,
    /// The values that tools vouched for as this kind.
    Vouched(String),
}

/// One call of `said`, `vouched` or `labelled`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Question {
    /// What it asks about.
    pub topic: Topic,
    /// The text for `said`, canonical JSON for `vouched`, and nothing for a label.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub value: String,
}

/// What a session's memory says to a [`Question`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    /// It has known this since the ledger entry with this index.
    Yes(u64),
    /// It never learnt this.
    No,
    /// It does not know this, and has lost a part of the topic to an erasure or a limit.
    Unknown,
}

/// The answers that one decision reads.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Answers(pub BTreeMap<Question, Answer>);

impl Question {
    /// The most that one decision asks. Past that, answers are unknown.
    pub const MAX_PER_DECISION: usize = 4096;

    /// Whether a tool with this label was permitted.
    pub fn labelled(name: impl Into<String>) -> Self {
        Self { topic: Topic::Labelled(name.into()), value: String::new() }
    }
}

impl Answers {
    /// Whether nothing was asked.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// A list of pairs, since a question is no JSON key.
impl Serialize for Answers {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(&self.0)
    }
}

impl<'de> Deserialize<'de> for Answers {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(Vec::deserialize(deserializer)?.into_iter().collect()))
    }
}
