//! Where a value came from that failed a check of its origin. It explains; no rule reads it.

use std::collections::BTreeMap;
use std::fmt;

use permitslip_core::{
    Answer, CallId, Decided, DecisionPlaintext, SessionId, Time, Topic, json, result_value,
};
use serde_json::Value;

use crate::error::{Error, Result};
use crate::store::memory::Session;
use crate::store::{Db, Store, entries};

/// The most values that are traced for one decision.
const MAX_TRACED: usize = 20;

/// A value that a decision asked about, and that the session could not account for.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Trace {
    /// The value, unless it may be part of a masked argument.
    pub value: Option<String>,
    /// Where it was looked for.
    pub topics: Vec<Topic>,
    /// Whether one of those has lost a part, so that the value may have been there.
    pub is_uncertain: bool,
    /// The first earlier call of the session whose result or error holds it.
    pub source: Option<Source>,
}

/// A call in whose result a value appears.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Source {
    /// The call.
    pub call: CallId,
    /// Its tool.
    pub tool: String,
    /// When it reported.
    pub time: Time,
}

/// Traces the values of the decision at the index `entry`.
pub(super) async fn of(
    store: &Store,
    entry: u64,
    decided: &Decided,
    shown: &DecisionPlaintext,
) -> Result<Vec<Trace>> {
    let mut failed = failed(shown);
    failed.truncate(MAX_TRACED);
    let Some(id) = shown.session(decided).filter(|_| !failed.is_empty()) else {
        return Ok(Vec::new());
    };
    let session = match store.lookup_key().await {
        // A reader who holds only public keys cannot find the session's calls.
        Err(Error::NoKey(_)) => return Ok(Vec::new()),
        key => Session::new(id, key?),
    };
    let (mut reader, mut traces) = (store.reader().await?, Vec::new());
    let is_masked = *shown.decided_args() != shown.args;
    for (value, trace) in failed {
        let source = source(reader.db(), (id, &session), &value, entry).await?;
        let may_show = !is_masked || shown.args.text().contains(&escaped(&value));
        traces.push(Trace { value: may_show.then_some(value), source, ..trace });
    }
    Ok(traces)
}

/// The values about which no answer was yes.
fn failed(shown: &DecisionPlaintext) -> Vec<(String, Trace)> {
    let mut answers = BTreeMap::<_, Vec<_>>::new();
    for (question, answer) in &shown.context.memory.0 {
        let value = match (&question.topic, json::parse(&question.value)) {
            (Topic::Labelled(_), _) => continue,
            (Topic::Vouched(_), Ok(Value::String(text))) => text,
            _ => question.value.clone(),
        };
        answers.entry(value).or_default().push((&question.topic, *answer));
    }
    answers.retain(|_, all| all.iter().all(|(_, answer)| !matches!(answer, Answer::Yes(_))));
    let trace = |all: Vec<(&Topic, Answer)>| Trace {
        value: None,
        topics: all.iter().map(|(topic, _)| (*topic).clone()).collect(),
        is_uncertain: all.iter().any(|(_, answer)| *answer == Answer::Unknown),
        source: None,
    };
    answers.into_iter().map(|(value, all)| (value, trace(all))).collect()
}

async fn source(
    mut db: Db<'_>,
    (id, session): (SessionId, &Session),
    value: &str,
    before: u64,
) -> Result<Option<Source>> {
    // Letters and digits are spelt alike however a text is escaped.
    let parts = value.split(|it: char| !it.is_ascii_alphanumeric());
    let part = parts.max_by_key(|part| part.len()).unwrap_or_default();
    let (part, needle) = (part.split_at(part.len().min(100)).0, escaped(value));
    let mut from = 0;
    while !value.is_empty() {
        let reports = entries::reports_with(db.again(), session.hash(), from..before, part).await?;
        let Some(last) = reports.last() else { break };
        from = last.entry.index + 1;
        for report in &reports {
            let (Some(call), Some(detail)) = (report.entry.body.call(), &report.detail) else {
                continue;
            };
            let (text, time) = (detail.text(), report.entry.time);
            if !text.contains(value)
                && !json::canonical(&result_value(text, None)).contains(&needle)
            {
                continue;
            }
            // The column that found the call is not signed.
            let records = entries::of_call(db.again(), call).await?;
            let mut decisions =
                records.iter().filter_map(|it| it.entry.body.decision().zip(it.plaintext()));
            if let Some((decided, _)) = decisions.find(|(it, shown)| shown.session(it) == Some(id))
            {
                return Ok(Some(Source { call, tool: decided.subject.tool.clone(), time }));
            }
        }
    }
    Ok(None)
}

/// A text as it stands inside a JSON string.
fn escaped(text: &str) -> String {
    let quoted = json::canonical(&text.into());
    quoted.get(1..quoted.len() - 1).unwrap_or_default().into()
}

impl Trace {
    /// What the value is not, as the end of a sentence that starts with the value.
    pub fn finding(&self) -> String {
        let place = |topic: &Topic| match topic {
            Topic::Said => "in the user's own words".into(),
            Topic::Vouched(kind) | Topic::Labelled(kind) => format!("vouched for as `{kind}`"),
        };
        let places = self.topics.iter().map(place).collect::<Vec<_>>().join(", nor ");
        let doubt = if self.is_uncertain { ", as far as the session still remembers" } else { "" };
        format!("is not {places}{doubt}.")
    }
}

/// Two sentences for an approver. They quote the model, so show them as text and nothing else.
impl fmt::Display for Trace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.value {
            Some(value) => write!(f, "{} {}", json::text_of(value), self.finding()),
            None => write!(f, "A masked value {}", self.finding()),
        }?;
        match &self.source {
            Some(Source { tool, time, .. }) => {
                write!(f, " It first appears in the result of `{tool}` at {time}.")
            }
            None => f.write_str(" It appears in no result that this session has kept."),
        }
    }
}
