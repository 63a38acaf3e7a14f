//! Works each session's memory out again, and holds the answers that decisions read against it.
//!
//! A yes names the entry that it came from. If that entry's texts are missing, it cannot be checked.
//! A no is false whenever the entries that can be read say yes.

use std::collections::HashMap;
use std::io::{self, Read, Seek, Write};

use permitslip_core::{
    Answer, Answers, Body, Fact, Fault, Learned, Learner, Memory, SessionId, Time, ToolPolicy,
    Topic, json,
};
use serde::{Deserialize, Serialize};

use crate::replay::Replay;
use crate::scratch::{Scratch, Table};

#[derive(Default)]
pub(crate) struct Sessions {
    learner: Learner,
    /// For each entry, whether its texts are missing. It holds 64 entries in each number.
    missing: Vec<u64>,
    /// How many decisions read an answer that cannot be checked.
    pub unchecked: u64,
}

/// What one entry does in one session.
#[derive(Serialize, Deserialize)]
struct Visit {
    session: SessionId,
    index: u64,
    time: Time,
    read: Answers,
    learned: Vec<Fact>,
}

impl Sessions {
    pub(crate) fn follow<'a, S: Read + Write + Seek>(
        &mut self,
        replay: &Replay,
        policy_of: impl Fn(&str) -> Option<&'a ToolPolicy>,
        scratch: &mut Scratch<S>,
    ) {
        let Replay { entry, detail, .. } = replay;
        let mut read = replay.plaintext().map(|it| it.context.memory.clone()).unwrap_or_default();
        let asked = read.0.len();
        read.0.retain(|_, answer| !matches!(answer, Answer::Yes(from) if self.is_missing(*from)));
        self.unchecked += u64::from(read.0.len() < asked);
        let can_teach =
            matches!(entry.body, Body::Outcome { .. }) || entry.body.decision().is_some();
        if can_teach && detail.is_none() {
            self.set_missing(entry.index);
        }
        let (session, learned) = match self.learner.follow(entry, detail.as_ref(), policy_of) {
            Some(Learned { session, facts }) => (Some(session), facts),
            None if read.is_empty() => return,
            None => (replay.session(), Vec::new()),
        };
        let Some(session) = session else { return };
        let visit = Visit { session, index: entry.index, time: entry.time, read, learned };
        let [key] = session.0.prefix();
        scratch.add(Table::Sessions, key, |out| out.extend(json::text_of(&visit).as_bytes()));
    }

    fn set_missing(&mut self, index: u64) {
        self.missing.resize((index / 64) as usize + 1, 0);
        self.missing.last_mut().into_iter().for_each(|bits| *bits |= 1 << (index % 64));
    }

    fn is_missing(&self, index: u64) -> bool {
        self.missing.get((index / 64) as usize).is_some_and(|bits| bits >> (index % 64) & 1 == 1)
    }
}

/// The first entry that was decided on a false memory.
pub(crate) fn first_fault<S: Read + Write + Seek>(
    scratch: &mut Scratch<S>,
) -> io::Result<Option<(u64, Fault)>> {
    let mut first: Option<(u64, Fault)> = None;
    for key in 0..=u8::MAX {
        let mut memories = HashMap::<SessionId, Memory>::new();
        scratch.read(Table::Sessions, key, |block| {
            for visit in serde_json::Deserializer::from_slice(block).into_iter::<Visit>() {
                let visit = visit?;
                let (index, memory) = (visit.index, memories.entry(visit.session).or_default());
                let fault = visit.check(memory).map(|fault| (index, fault));
                first = first.take().into_iter().chain(fault).min_by_key(|(index, _)| *index);
            }
            Ok(())
        })?;
    }
    Ok(first)
}

impl Visit {
    /// A decision reads the words that came with it, and not yet the labels that it sets.
    fn check(self, memory: &mut Memory) -> Option<Fault> {
        let Self { index, time, read, learned, .. } = self;
        let (words, rest): (Vec<_>, _) =
            learned.into_iter().partition(|it| matches!(it, Fact::Said(_)));
        words.into_iter().for_each(|fact| memory.learn(index, fact));
        let truth = memory.answer(&read.0.keys().cloned().collect(), time);
        rest.into_iter().for_each(|fact| memory.learn(index, fact));
        let (question, _) = read.0.iter().find(|&(question, answer)| {
            let holds = matches!(truth.0.get(question), Some(Answer::Yes(_)));
            match answer {
                Answer::Yes(_) => !holds,
                Answer::No => holds,
                Answer::Unknown => matches!(question.topic, Topic::Labelled(_)),
            }
        })?;
        let what = match &question.topic {
            Topic::Labelled(name) => format!("the label {name:?}"),
            Topic::Said => "what the user said".into(),
            Topic::Vouched(kind) => format!("what was vouched for as {kind:?}"),
        };
        Some(Fault::FalseMemory(format!("its session's entries say otherwise about {what}")))
    }
}
