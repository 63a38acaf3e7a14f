//! How far each call has come. This is what makes a call run at most once.

use std::mem::take;

use futures::{StreamExt, TryStreamExt};
use permitslip_core::{
    Args, Call, CallId, CallProgress, CallState, Digest, RequestId, Salt, Snapshot, Time, json,
};

use super::db::{Cell, FromRow, Sql};
use super::reservations::Reservations;
use super::{Backlog, Db, Tx, all_parsed, from_json, parsed};
use crate::error::{Error, Result};
use crate::keys::{LookupKey, random};

const SELECT: &str = "SELECT identity, id, salt, progress, reservations, duplicate_hash FROM calls";

/// The columns of [`SELECT`].
type Row = (String, String, Option<String>, String, String, Option<String>);

/// The condition for a call whose outcome is unknown at the time `$1`.
pub(super) const IS_UNKNOWN: &str = "due IS NOT NULL AND (state <> 'running' OR due <= $1)";

#[derive(Debug, Clone)]
pub(crate) struct CallRow {
    pub id: CallId,
    pub progress: CallProgress,
    pub reservations: Reservations,
    /// The keyed hash of its session. It is written with a new row, and never read back.
    pub session: Option<String>,
    pub(super) identity: Digest,
    /// Gone once the call's texts are erased.
    pub(super) salt: Option<Salt>,
    /// The same.
    pub(super) duplicate_hash: Option<Digest>,
    /// Only a row that is not stored yet has these at hand: its [`args_hash`], and when it came.
    pub(super) new: Option<(Option<String>, Time)>,
}

/// The hashes that a call is looked up by.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Lookup {
    identity: Digest,
    duplicate_hash: Digest,
}

/// What a call's row is found by.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Key {
    Lookup(Lookup),
    Id(CallId),
}

/// The calls that a transaction has read or changed.
#[derive(Default)]
pub(super) struct CallCache {
    /// Whatever these find is among `rows`.
    keys: Vec<Key>,
    /// Each with whether it has yet to be written.
    rows: Vec<(CallRow, bool)>,
}

/// The same for every call of one run with this tool, these arguments and this caller.
pub(super) fn duplicate_hash(Call { run, tool, args, caller, .. }: &Call) -> Digest {
    let (args, caller) = (args.digest().to_string(), caller.digest().to_string());
    let fields = [&run.namespace, &run.workflow_id, &run.run_id, tool, &args, &caller];
    Digest::of_fields("permitslip/likeness/1", &fields.map(String::as_str))
}

/// The same for every call of one tool with these arguments, whoever makes it and wherever. Half a
/// digest is enough to find calls to show.
pub(super) fn args_hash(tool: &str, args: &Args) -> String {
    format!("{:.32}", Digest::of_fields("permitslip/twin/1", &[tool, &args.digest().to_string()]))
}

/// The columns `state` and `due`.
pub(super) fn state_columns(state: &CallState) -> (&'static str, Option<i64>) {
    match *state {
        CallState::Undecided => ("undecided", None),
        CallState::Escalated => ("escalated", None),
        CallState::Running { due } => ("running", Some(due.0)),
        CallState::Retrying => ("retrying", None),
        CallState::Uncertain { since } => ("uncertain", Some(since.0)),
        CallState::Abandoned { since } => ("abandoned", Some(since.0)),
        CallState::Ended(_) => ("ended", None),
    }
}

impl Lookup {
    /// A call is known by its step, or else by which of its run's identical calls it is.
    pub fn of(call: &Call, occurrence: Option<u32>, key: &LookupKey) -> Self {
        let duplicate_hash = duplicate_hash(call);
        let (label, place) = match occurrence {
            Some(nth) => ("permitslip/occurrence/1", &nth.to_string()),
            None => ("permitslip/identity/1", &call.step),
        };
        let identity = Digest::of_fields(label, &[&duplicate_hash.to_string(), place]);
        Self { identity: key.hide(identity), duplicate_hash }
    }
}

impl CallRow {
    /// Whether this transaction made it.
    pub fn is_new(&self) -> bool {
        self.new.is_some()
    }

    pub fn is_erased(&self) -> bool {
        self.salt.is_none()
    }

    /// The world as a step of this call sees it.
    pub fn snapshot<'a>(&self, tx: &'a Tx) -> Result<Snapshot<'a>> {
        Ok(Snapshot {
            now: tx.now,
            next_index: tx.size(),
            authority: tx.active.authority(),
            call: self.id,
            salt: self.salt.map_or_else(|| random().map(Salt), Ok)?,
            is_erased: self.is_erased(),
            new_request: RequestId(random()?),
        })
    }

    fn read((identity, id, salt, progress, reservations, duplicate_hash): Row) -> Result<Self> {
        let id = parsed(&id)?;
        let salt = salt.as_deref().map(parsed).transpose()?;
        if salt.is_some_and(|salt| CallId::of(&salt) != id) {
            return Err(Error::damaged(format!("call {id} has another call's salt")));
        }
        Ok(Self {
            id,
            progress: from_json(&progress)?,
            reservations: from_json(&reservations)?,
            session: None,
            identity: parsed(&identity)?,
            salt,
            duplicate_hash: duplicate_hash.as_deref().map(parsed).transpose()?,
            new: None,
        })
    }

    fn cells(&self) -> Vec<Cell> {
        let (state, due) = state_columns(&self.progress.state);
        let (args_hash, time) = self.new.clone().unwrap_or((None, Time(0)));
        vec![
            Cell::text(self.identity.to_string()),
            Cell::text(self.id.to_string()),
            Cell::Text(self.salt.map(|salt| salt.to_string())),
            Cell::text(state),
            Cell::Number(due),
            Cell::text(json::text_of(&self.progress)),
            Cell::text(json::text_of(&self.reservations)),
            Cell::Text(self.duplicate_hash.map(|hash| hash.to_string())),
            Cell::Text(args_hash.filter(|_| self.progress.request.is_none())),
            Cell::number(time.0),
            Cell::Text(self.session.clone()),
        ]
    }
}

impl CallCache {
    fn find(&self, fits: impl Fn(&CallRow) -> bool) -> Option<&CallRow> {
        self.rows.iter().map(|(row, _)| row).find(|row| fits(row))
    }

    /// Takes in the answer to a [`query`]. A row that is known already is newer than the store's.
    pub fn learn(&mut self, keys: Vec<Key>, rows: Vec<Vec<Cell>>) -> Result<()> {
        for row in rows {
            let row = CallRow::read(Row::from_row(row)?)?;
            if self.find(|known| known.id == row.id).is_none() {
                self.rows.push((row, false));
            }
        }
        self.keys.extend(keys);
        Ok(())
    }

    pub fn unwritten(&mut self) -> Vec<Sql> {
        let changed = self.rows.iter_mut().filter_map(|(row, it)| take(it).then(|| row.cells()));
        let conflict = "ON CONFLICT (identity) DO UPDATE SET state = excluded.state, due = excluded.due, \
                        progress = excluded.progress, reservations = excluded.reservations";
        Sql::inserts("calls", conflict, changed.collect())
    }
}

/// The call's row, new if the store has none, and an identical call of its run whose outcome is unknown.
pub(crate) async fn look_up(
    tx: &mut Tx,
    call: &Call,
    lookup: Lookup,
) -> Result<(CallRow, Option<CallId>)> {
    read(tx, vec![Key::Lookup(lookup)]).await?;
    let Lookup { identity, duplicate_hash } = lookup;
    let is_duplicate =
        |it: &CallRow| it.duplicate_hash == Some(duplicate_hash) && it.identity != identity;
    let unknown =
        tx.calls.find(|it| is_duplicate(it) && it.progress.state.unknown_since(tx.now).is_some());
    let unknown = unknown.map(|it| it.id);
    if let Some(row) = tx.calls.find(|it| it.identity == identity) {
        return Ok((row.clone(), unknown));
    }
    let salt = Salt(random()?);
    let row = CallRow {
        id: CallId::of(&salt),
        progress: CallProgress::default(),
        reservations: Reservations::default(),
        session: None,
        identity,
        salt: Some(salt),
        duplicate_hash: Some(duplicate_hash),
        new: Some((Some(args_hash(&call.tool, &call.args)), tx.now)),
    };
    Ok((row, unknown))
}

pub(crate) async fn by_id(tx: &mut Tx, id: CallId) -> Result<CallRow> {
    read(tx, vec![Key::Id(id)]).await?;
    tx.calls.find(|it| it.id == id).cloned().ok_or_else(|| Error::not_found("call", id))
}

pub(crate) fn save(tx: &mut Tx, row: &CallRow) {
    tx.calls.rows.retain(|(known, _)| known.id != row.id);
    tx.calls.rows.push((row.clone(), true));
    tx.wrote = true;
}

/// Drops the salt, and the hashes that could confirm a guess.
pub(crate) async fn erase(tx: &mut Tx, id: CallId) -> Result<()> {
    let sql = "UPDATE calls SET salt = NULL, duplicate_hash = NULL, args_hash = NULL, session = NULL \
               WHERE id = $1";
    Sql::new(sql).bind(id.to_string()).queue(tx);
    tx.calls = CallCache::default();
    Ok(())
}

/// Makes the rows of these keys known.
async fn read(tx: &mut Tx, mut keys: Vec<Key>) -> Result<()> {
    keys.retain(|key| !tx.calls.keys.contains(key));
    let Some(query) = query(&keys, tx.now) else { return Ok(()) };
    let rows = query.all(&mut tx.conn).await?;
    tx.calls.learn(keys, rows)
}

/// The query for the rows of these keys, and for their duplicates that are unknown at `now`.
pub(super) fn query(keys: &[Key], now: Time) -> Option<Sql> {
    let (mut ids, mut identities, mut duplicates) = (Vec::new(), Vec::new(), Vec::new());
    for key in keys {
        match key {
            Key::Id(id) => ids.push(id.to_string()),
            Key::Lookup(lookup) => {
                identities.push(lookup.identity.to_string());
                duplicates.push(lookup.duplicate_hash.to_string());
            }
        }
    }
    let by_id = |sql: Sql| sql.then(&format!("{SELECT} WHERE id IN")).list(&ids);
    if identities.is_empty() {
        return (!ids.is_empty()).then(|| by_id(Sql::new("")));
    }
    let unknown =
        Sql::new(format!("{SELECT} WHERE {IS_UNKNOWN} AND duplicate_hash IN")).bind(now.0);
    let sql = unknown
        .list(duplicates)
        .then(&format!(" UNION ALL {SELECT} WHERE identity IN"))
        .list(identities);
    Some(if ids.is_empty() { sql } else { by_id(sql.then(" UNION ALL ")) })
}

/// The calls whose outcome is unknown, oldest first.
pub(crate) async fn unknown(db: Db<'_>, now: Time) -> Result<Vec<CallId>> {
    let sql = format!("SELECT id FROM calls WHERE {IS_UNKNOWN} ORDER BY due");
    all_parsed(&Sql::new(sql).bind(now.0).all(db.conn).await?)
}

pub(crate) async fn unknown_backlog(db: Db<'_>, now: Time) -> Result<Backlog> {
    let sql = format!("SELECT count(*), min(due) FROM calls WHERE {IS_UNKNOWN}");
    Ok(Backlog::of(Sql::new(sql).bind(now.0).one(db.conn).await?))
}

/// The calls that have an attempt out, or that asked for approval in this workflow and have not ended.
pub(crate) async fn unfinished(db: Db<'_>, workflow_id: &str) -> Result<Vec<CallId>> {
    let sql = "SELECT id, time FROM calls WHERE due IS NOT NULL UNION SELECT calls.id, time FROM requests \
               JOIN calls ON calls.id = call_id WHERE workflow_id = $1 AND calls.state <> 'ended' ORDER BY 2";
    all_parsed(&Sql::new(sql).bind(workflow_id).all(db.conn).await?)
}

/// The calls that are not erased, and whose last entry is older than `time`.
pub(crate) async fn idle_before(db: Db<'_>, time: Time) -> Result<Vec<CallId>> {
    let sql = "SELECT id FROM calls WHERE salt IS NOT NULL AND time < $1 \
               AND (SELECT max(time) FROM entries WHERE call_id = calls.id) < $1";
    let rows = db.conn.stream(Sql::new(sql).bind(time.0)).await?;
    rows.map(|row| parsed::<CallId>(&String::from_row(row?)?)).try_collect().await
}

/// Up to two calls whose ids start with these hex digits.
pub(crate) async fn starting_with(db: Db<'_>, start: &str) -> Result<Vec<CallId>> {
    let query = Sql::new("SELECT id FROM calls WHERE id >= $1 AND id < $2 LIMIT 2");
    all_parsed(&query.bind(start).bind(format!("{start}g")).all(db.conn).await?)
}

/// The latest calls up to `until` that had this tool and these arguments, and needed no approval.
#[cfg(feature = "inbox")]
pub(crate) async fn with_args(
    db: Db<'_>,
    tool: &str,
    args: &Args,
    until: Time,
    limit: usize,
) -> Result<Vec<CallId>> {
    let sql =
        "SELECT id FROM calls WHERE args_hash = $1 AND time <= $2 ORDER BY time DESC LIMIT $3";
    let query = Sql::new(sql).bind(args_hash(tool, args)).bind(until.0).bind(limit as i64);
    all_parsed(&query.all(db.conn).await?)
}
