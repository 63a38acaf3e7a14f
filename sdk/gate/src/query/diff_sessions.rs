//! Memory as a draft policy would have it, worked out from the ledger.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use permitslip_core::{
    Answer, Answers, CallId, DecisionPlaintext, Fact, Learner, Memory, Question, Record, SessionId,
    Time, Topic,
};

use crate::config::PolicyFile;

/// What sessions would remember under the draft's labels and vouches, of the calls that really ran.
#[derive(Default)]
pub(super) struct Sessions {
    learner: Learner,
    memories: HashMap<SessionId, Memory>,
    /// Those of whose words any were kept.
    heard: HashSet<SessionId>,
    /// The entries whose texts are gone.
    erased: HashSet<u64>,
    /// The calls that were decided again, and whether the draft denies each.
    pub decided: HashMap<CallId, bool>,
}

impl Sessions {
    /// A decision reads the words that came with it.
    pub fn hear(&mut self, record: &Record) -> Option<()> {
        let shown = record.plaintext().filter(|it| !it.context.said.is_empty())?;
        let id = shown.session(record.entry.body.decision()?)?;
        let memory = self.memories.entry(id).or_default();
        for message in &shown.context.said {
            memory.learn(record.entry.index, Fact::Said(message.clone()));
        }
        self.heard.insert(id);
        Some(())
    }

    pub fn follow(&mut self, record: &Record, draft: &PolicyFile) {
        self.erased.extend(record.detail.is_none().then_some(record.entry.index));
        let is_denied =
            record.entry.body.call().is_some_and(|it| self.decided.get(&it) == Some(&true));
        let policy_of = |tool: &str| draft.tools.get(tool).map(Arc::as_ref).filter(|_| !is_denied);
        if let Some(learned) = self.learner.follow(&record.entry, record.detail.as_ref(), policy_of)
        {
            let memory = self.memories.entry(learned.session).or_default();
            let facts = learned.facts.into_iter().filter(|it| !matches!(it, Fact::Said(_)));
            facts.for_each(|fact| memory.learn(record.entry.index, fact));
        }
    }

    /// The answers, and whether one of them is about words that were not kept.
    pub fn answer(
        &self,
        id: SessionId,
        shown: &DecisionPlaintext,
        questions: &BTreeSet<Question>,
        now: Time,
    ) -> (Answers, bool) {
        let mut answers =
            self.memories.get(&id).unwrap_or(&Memory::default()).answer(questions, now);
        let mut is_unheard = false;
        for (question, answer) in answers.0.iter_mut().filter(|(_, it)| **it == Answer::No) {
            match shown.context.memory.0.get(question) {
                // The source of a yes may have been erased since.
                Some(&was @ Answer::Yes(entry)) if self.erased.contains(&entry) => *answer = was,
                Some(Answer::Unknown) => *answer = Answer::Unknown,
                None if question.topic == Topic::Said && !self.heard.contains(&id) => {
                    (*answer, is_unheard) = (Answer::Unknown, true);
                }
                _ => {}
            }
        }
        (answers, is_unheard)
    }
}
