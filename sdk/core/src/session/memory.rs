//! One session's memory, and how it answers.

use std::collections::{BTreeSet, HashMap, HashSet};

use serde::{Deserialize, Serialize};

use super::words::{find_whole, is_word, words};
use super::{Answer, Answers, Question, Topic};
use crate::{Digest, Run, Time};

/// Names one conversation of one user in one namespace.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SessionId(pub Digest);

/// Something that a session learns.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fact {
    /// The user wrote this message.
    Said(String),
    /// The answer to this question is yes, for ever or until a time.
    Holds(Question, Option<Time>),
    /// A part of this topic was erased, or did not fit a limit.
    Incomplete(Topic),
}

/// A session's memory, or as much of it as some questions need.
#[derive(Debug, Clone, Default)]
pub struct Memory {
    /// Each with the entry that it came from, and when it ends.
    known: HashMap<Question, (u64, Option<Time>)>,
    messages: Vec<(u64, String)>,
    incomplete: HashSet<Topic>,
}

impl SessionId {
    /// Two users never share a session, whatever they call it.
    pub fn new(namespace: &str, user: Option<&str>, name: &str) -> Self {
        let fields: Vec<_> = [namespace, name].into_iter().chain(user).collect();
        Self(Digest::of_fields("permitslip/session/1", &fields))
    }

    /// What a rejection or a standing approval holds in: the call's session, or else its run.
    pub fn or_run(run: &Run, user: Option<&str>, session: Option<&str>) -> Self {
        let of_run = || {
            let run = [&run.namespace, &run.workflow_id, &run.run_id].map(String::as_str);
            let fields: Vec<_> = run.into_iter().chain(user).collect();
            Self(Digest::of_fields("permitslip/run/1", &fields))
        };
        session.map_or_else(of_run, |name| Self::new(&run.namespace, user, name))
    }
}

impl Memory {
    /// The most of a user's words that a session keeps, in bytes.
    pub const MAX_SAID: usize = 4 << 20;

    /// The most that one call adds to them.
    pub const MAX_SAID_PER_CALL: usize = 1 << 20;

    /// The most values that one call vouches for.
    pub const MAX_VOUCHED_PER_CALL: usize = 100_000;

    /// Takes in what the ledger entry at `entry` teaches.
    pub fn learn(&mut self, entry: u64, fact: Fact) {
        match fact {
            Fact::Said(message) => {
                let said = |word: &str| Question { topic: Topic::Said, value: word.into() };
                self.known.extend(words(&message).map(|word| (said(word), (entry, None))));
                self.hear(entry, message);
            }
            Fact::Holds(question, until) => {
                let known = self.known.entry(question).or_insert((entry, until));
                if until.is_none() || known.1.is_some_and(|end| Some(end) < until) {
                    *known = (entry, until);
                }
            }
            Fact::Incomplete(topic) => _ = self.incomplete.insert(topic),
        }
    }

    /// Takes in a message only to look for phrases in it, which spares cutting it into words.
    pub fn hear(&mut self, entry: u64, message: String) {
        self.messages.push((entry, message));
    }

    /// The answers at `now`.
    pub fn answer(&self, questions: &BTreeSet<Question>, now: Time) -> Answers {
        let phrases = questions.iter().filter(|it| it.is_phrase()).map(|it| it.value.as_str());
        let found = find_whole(phrases, &self.messages);
        let answer = |question: &Question| {
            let known = self.known.get(question);
            let known = known.filter(|(_, until)| until.is_none_or(|end| now < end));
            let phrase = || found.get(&*question.value).filter(|_| question.topic == Topic::Said);
            let answer = match known.map(|(entry, _)| entry).or_else(phrase) {
                Some(&entry) => Answer::Yes(entry),
                None if self.incomplete.contains(&question.topic) => Answer::Unknown,
                None => Answer::No,
            };
            (question.clone(), answer)
        };
        Answers(questions.iter().map(answer).collect())
    }
}

impl Question {
    /// Whether only the user's whole messages can answer it. One word is looked up instead.
    pub fn is_phrase(&self) -> bool {
        self.topic == Topic::Said && !is_word(&self.value)
    }
}
