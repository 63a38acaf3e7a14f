//! What sessions remember.
//!
//! A row is found by a keyed hash of its session and of what it is about, and carries a keyed tag.
//! So a decision reads only the rows that it asks about, a copy of the store gives no value away,
//! and a writer without keys can add nothing.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use permitslip_core::{
    Args, CallId, Digest, Fact, Learned, Memory, Question, Request, SessionId, Time, Topic, json,
    words,
};

use super::db::{Cell, FromRow, Row, Sql};
use super::{Db, KEYS_AT_ONCE, Tx, from_json};
use crate::error::{Error, Result};
use crate::keys::LookupKey;

const FOR_EVER: i64 = i64::MAX;

/// One session's rows.
pub(crate) struct Session {
    id: String,
    key: LookupKey,
}

/// What a row of `memory` is about.
enum Subject<'a> {
    /// The answer is yes until the row's number.
    Answer(&'a Topic, &'a str),
    /// The session has this message.
    Message(&'a str),
    /// The topic has lost a part.
    Incomplete(&'a Topic),
    /// The row's number is the size of all messages.
    BytesSaid,
    /// The row's entry rejected a call of this tool: with these arguments, or else the latest.
    Rejected(&'a str, Option<&'a Args>),
}

#[derive(Clone)]
struct Remembered {
    entry: i64,
    number: i64,
    tag: String,
}

/// The rows that some decisions will probably read, so that they can be read along with the lock.
#[derive(Clone, Default)]
pub(crate) struct Needs {
    hashes: BTreeSet<String>,
    messages_of: BTreeSet<String>,
}

/// The rows that a transaction has read, kept up with what it has written since.
#[derive(Default)]
pub(super) struct MemoryCache {
    rows: HashMap<String, Option<Remembered>>,
    /// The columns `entry, text, tag` of each session's messages.
    messages: HashMap<String, Vec<(i64, String, String)>>,
}

impl Session {
    pub fn new(id: SessionId, key: LookupKey) -> Self {
        Self { id: format!("{:.32}", key.hide(id.0)), key }
    }

    /// The keyed hash that names the session in tables.
    pub fn hash(&self) -> &str {
        &self.id
    }

    /// What [`Session::unheard`] and [`Session::load`] read.
    pub fn needs(&self, questions: &BTreeSet<Question>, said: &[String]) -> Needs {
        let topics: BTreeSet<_> = questions.iter().map(|it| &it.topic).collect();
        let subjects = (questions.iter().map(|it| Subject::Answer(&it.topic, &it.value)))
            .chain(topics.into_iter().map(Subject::Incomplete))
            .chain(said.iter().map(|message| Subject::Message(message)))
            .chain((!said.is_empty()).then_some(Subject::BytesSaid));
        let has_phrase = questions.iter().any(Question::is_phrase);
        Needs {
            hashes: subjects.map(|it| self.hash_of(it)).collect(),
            messages_of: has_phrase.then(|| self.id.clone()).into_iter().collect(),
        }
    }

    /// The messages that the session does not have yet, and how many more bytes it takes.
    pub async fn unheard<'a>(
        &self,
        tx: &mut Tx,
        said: &'a [String],
    ) -> Result<(Vec<&'a str>, usize)> {
        fetch(tx, self.needs(&BTreeSet::new(), said)).await?;
        let (mut unheard, mut seen) = (Vec::new(), HashSet::new());
        for message in said.iter().filter(|it| !it.is_empty() && seen.insert(*it)) {
            if self.row(tx, Subject::Message(message))?.is_none() {
                unheard.push(message.as_str());
            }
        }
        Ok((unheard, Memory::MAX_SAID.saturating_sub(self.bytes_said(tx)? as usize)))
    }

    /// As much of the session's memory as answers these questions.
    pub async fn load(&self, tx: &mut Tx, questions: &BTreeSet<Question>) -> Result<Memory> {
        fetch(tx, self.needs(questions, &[])).await?;
        let mut memory = Memory::default();
        for question @ Question { topic, value } in questions {
            if let Some(row) = self.row(tx, Subject::Answer(topic, value))? {
                let until = (row.number != FOR_EVER).then_some(Time(row.number));
                memory.learn(row.entry as u64, Fact::Holds(question.clone(), until));
            }
        }
        for topic in questions.iter().map(|it| &it.topic).collect::<BTreeSet<_>>() {
            if let Some(row) = self.row(tx, Subject::Incomplete(topic))? {
                memory.learn(row.entry as u64, Fact::Incomplete(topic.clone()));
            }
        }
        let has_phrase = questions.iter().any(Question::is_phrase);
        for (entry, text, tag) in
            tx.memory.messages.get(&self.id).filter(|_| has_phrase).into_iter().flatten()
        {
            self.check(tag, text, *entry, FOR_EVER)?;
            memory.hear(*entry as u64, from_json(text)?);
        }
        Ok(memory)
    }

    /// Writes what the entry at `entry`, which is about `call`, teaches.
    pub async fn learn(&self, tx: &mut Tx, call: CallId, entry: u64, facts: &[Fact]) -> Result<()> {
        let (entry, mut said, mut bytes) = (entry as i64, Vec::new(), 0);
        let mut rows = BTreeMap::new();
        let mut add = |subject, number, topic: Option<&Topic>| {
            rows.insert(self.hash_of(subject), (number, topic.map(json::text_of)));
        };
        for fact in facts {
            match fact {
                Fact::Said(message) => {
                    words(message).for_each(|it| {
                        add(Subject::Answer(&Topic::Said, it), FOR_EVER, Some(&Topic::Said))
                    });
                    add(Subject::Message(message), FOR_EVER, Some(&Topic::Said));
                    said.push(self.message_cells(call, entry, message));
                    bytes += message.len() as i64;
                }
                Fact::Holds(Question { topic, value }, until) => {
                    let number = until.map_or(FOR_EVER, |it| it.0);
                    add(
                        Subject::Answer(topic, value),
                        number,
                        Some(topic).filter(|it| !matches!(it, Topic::Labelled(_))),
                    );
                }
                Fact::Incomplete(topic) => add(Subject::Incomplete(topic), FOR_EVER, None),
            }
        }
        if bytes > 0 {
            let hashes = [self.hash_of(Subject::BytesSaid)].into();
            fetch(tx, Needs { hashes, ..Needs::default() }).await?;
            add(Subject::BytesSaid, self.bytes_said(tx)? + bytes, None);
            tx.memory.messages.remove(&self.id);
        }
        self.write(tx, call, entry, rows);
        tx.conn.queue(Sql::inserts("said", "", said));
        Ok(())
    }

    /// What [`Session::rejection`] reads of a call.
    pub fn rejection_needs(&self, tool: &str, args: &Args) -> Needs {
        Needs {
            hashes: [self.hash_of(Subject::Rejected(tool, Some(args)))].into(),
            ..Needs::default()
        }
    }

    /// The entry that last rejected this call.
    pub async fn rejection(&self, tx: &mut Tx, tool: &str, args: &Args) -> Result<Option<u64>> {
        fetch(tx, self.rejection_needs(tool, args)).await?;
        let row = self.row(tx, Subject::Rejected(tool, Some(args)))?;
        Ok(row.map(|it| it.entry as u64))
    }

    /// The entry that last rejected a call of this tool.
    pub async fn last_rejection(&self, db: Db<'_>, tool: &str) -> Result<Option<u64>> {
        let hash = self.hash_of(Subject::Rejected(tool, None));
        let query = Sql::new("SELECT entry, number, tag FROM memory WHERE hash = $1").bind(&hash);
        let row: Option<(i64, i64, String)> = query.optional(db.conn).await?;
        row.map(|(entry, number, tag)| {
            self.check(&tag, &hash, entry, number).map(|()| entry as u64)
        })
        .transpose()
    }

    /// Notes that the entry at `entry` rejects a request: as it was asked, and as it was edited.
    pub fn reject(&self, tx: &mut Tx, request: &Request, entry: u64) {
        let Some(shown) = &request.shown else { return };
        let (subject, asked) =
            (&request.decision.subject, shown.asked.as_ref().unwrap_or(&shown.args));
        let row = |args| (self.hash_of(Subject::Rejected(&subject.tool, args)), (FOR_EVER, None));
        let rows = [Some(asked), Some(shown.decided_args()), None];
        self.write(tx, subject.call, entry as i64, rows.map(row).into());
    }

    /// Each row has its number, and its topic if it is erased with the call. A lower number changes nothing.
    fn write(
        &self,
        tx: &mut Tx,
        call: CallId,
        entry: i64,
        rows: BTreeMap<String, (i64, Option<String>)>,
    ) {
        let cells = |(hash, (number, topic)): (String, (i64, Option<String>))| {
            let row = Remembered { entry, number, tag: self.tag(&hash, entry, number) };
            tx.memory.update(&hash, &row);
            let call = Cell::Text(topic.as_ref().map(|_| call.to_string()));
            vec![hash.into(), entry.into(), number.into(), row.tag.into(), call, topic.into()]
        };
        let conflict = "ON CONFLICT (hash) DO UPDATE SET entry = excluded.entry, number = excluded.number, \
                        tag = excluded.tag, call_id = excluded.call_id WHERE excluded.number >= memory.number";
        let inserts = Sql::inserts("memory", conflict, rows.into_iter().map(cells).collect());
        tx.wrote = true;
        tx.conn.queue(inserts);
    }

    fn message_cells(&self, call: CallId, entry: i64, message: &str) -> Row {
        let text = json::text_of(&message);
        let tag = self.tag(&text, entry, FOR_EVER);
        vec![(&self.id).into(), entry.into(), text.into(), tag.into(), call.to_string().into()]
    }

    fn bytes_said(&self, tx: &Tx) -> Result<i64> {
        Ok(self.row(tx, Subject::BytesSaid)?.map_or(0, |row| row.number))
    }

    /// A row that has been fetched, if there is one.
    fn row<'a>(&self, tx: &'a Tx, subject: Subject<'_>) -> Result<Option<&'a Remembered>> {
        let hash = self.hash_of(subject);
        let row = tx.memory.rows.get(&hash).and_then(Option::as_ref);
        row.map(|it| self.check(&it.tag, &hash, it.entry, it.number).map(|()| it)).transpose()
    }

    fn check(&self, tag: &str, text: &str, entry: i64, number: i64) -> Result<()> {
        let is_ours = tag == self.tag(text, entry, number);
        is_ours
            .then_some(())
            .ok_or_else(|| Error::damaged("a row of a session's memory was changed"))
    }

    fn tag(&self, text: &str, entry: i64, number: i64) -> String {
        self.keyed(&["tag", text, &entry.to_string(), &number.to_string()])
    }

    fn hash_of(&self, subject: Subject<'_>) -> String {
        let named = |topic| json::text_of(topic);
        match subject {
            Subject::Answer(topic, value) => self.keyed(&["answer", &named(topic), value]),
            Subject::Message(text) => self.keyed(&["message", text]),
            Subject::Incomplete(topic) => self.keyed(&["incomplete", &named(topic)]),
            Subject::Rejected(tool, args) => self.keyed(&[
                "rejected",
                tool,
                &args.map(|it| it.digest().to_string()).unwrap_or_default(),
            ]),
            Subject::BytesSaid => self.keyed(&["bytes"]),
        }
    }

    fn keyed(&self, fields: &[&str]) -> String {
        let plain = Digest::of_fields("permitslip/memory/1", &[&[&*self.id], fields].concat());
        format!("{:.32}", self.key.hide(plain))
    }
}

impl Needs {
    pub fn of_all<'a>(all: impl Iterator<Item = &'a Self>) -> Self {
        all.fold(Self::default(), |mut all, needs| {
            all.hashes.extend(needs.hashes.iter().cloned());
            all.messages_of.extend(needs.messages_of.iter().cloned());
            all
        })
    }

    /// One query for each session's messages, and then those for the rows.
    pub(super) fn queries(&self) -> Vec<Sql> {
        let messages = self.messages_of.iter().map(|session| {
            Sql::new("SELECT entry, text, tag FROM said WHERE session = $1").bind(session)
        });
        let hashes: Vec<_> = self.hashes.iter().collect();
        let rows = hashes.chunks(KEYS_AT_ONCE).map(|hashes| {
            let query = Sql::new("SELECT hash, entry, number, tag FROM memory WHERE hash IN");
            query.list(hashes.iter().copied())
        });
        messages.chain(rows).collect()
    }
}

impl MemoryCache {
    /// Takes in the answers to the queries of `needs`.
    pub fn learn(&mut self, needs: Needs, answers: Vec<Vec<Row>>) -> Result<()> {
        let mut answers = answers.into_iter();
        for (session, rows) in needs.messages_of.into_iter().zip(&mut answers) {
            let messages = rows.into_iter().map(FromRow::from_row).collect::<Result<_>>()?;
            self.messages.insert(session, messages);
        }
        let mut found: HashMap<_, _> = needs.hashes.into_iter().map(|hash| (hash, None)).collect();
        for row in answers.flatten() {
            let (hash, entry, number, tag) = FromRow::from_row(row)?;
            found.insert(hash, Some(Remembered { entry, number, tag }));
        }
        self.rows.extend(found);
        Ok(())
    }

    /// Does to a row that was read what its upsert does in the store.
    fn update(&mut self, hash: &str, new: &Remembered) {
        if let Some(old) = self.rows.get_mut(hash)
            && old.as_ref().is_none_or(|old| new.number >= old.number)
        {
            *old = Some(new.clone());
        }
    }
}

/// Writes what an entry about `call` teaches.
pub(crate) async fn learn(tx: &mut Tx, call: CallId, entry: u64, learned: &Learned) -> Result<()> {
    let session = Session::new(learned.session, tx.lookup_key().await?);
    session.learn(tx, call, entry, &learned.facts).await
}

/// Drops the words and the values that came with a call, and gives their topics.
pub(crate) async fn erase(tx: &mut Tx, call: CallId) -> Result<BTreeSet<Topic>> {
    tx.memory = MemoryCache::default();
    Sql::new("DELETE FROM said WHERE call_id = $1").bind(call.to_string()).queue(tx);
    let delete = Sql::new("DELETE FROM memory WHERE call_id = $1 RETURNING topic");
    let topics: Vec<String> = delete.bind(call.to_string()).all(tx.writing()).await?;
    topics.iter().map(|topic| from_json(topic)).collect()
}

async fn fetch(tx: &mut Tx, mut needs: Needs) -> Result<()> {
    needs.hashes.retain(|hash| !tx.memory.rows.contains_key(hash));
    needs.messages_of.retain(|session| !tx.memory.messages.contains_key(session));
    let queries = needs.queries();
    if queries.is_empty() {
        return Ok(());
    }
    let answers = tx.conn.send(queries).await?;
    tx.memory.learn(needs, answers)
}
