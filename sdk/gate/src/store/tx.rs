//! An open transaction. What it writes stays in memory, and travels with its next read or its commit.

use std::sync::Arc;

use permitslip_core::{Body, CallId, Change, Detail, SignedEntry, Time, json};

use super::calls::CallCache;
use super::db::{Cell, Conn, Row, Sql};
use super::memory::MemoryCache;
use super::passport_index::PassportIndex;
use super::reservations::ReservationCache;
use super::watchdog::Watchdog;
use super::{Active, Db, Location, StoreHead, entries, head, lookup_keys};
use crate::error::{Error, Result};
use crate::keys::{Keyring, LookupKey};

/// An entry with a longer text is sent at once, so that no trip grows too large.
const MAX_KEPT: usize = 256 << 10;

/// An open transaction that holds the ledger's lock.
pub(crate) struct Tx {
    pub keys: Arc<Keyring>,
    /// As of the start of the present job.
    pub active: Arc<Active>,
    /// Read once for each job, after the lock was taken.
    pub now: Time,
    /// Whether somebody may be waiting for what was written, and should be told of the commit.
    pub has_news: bool,
    /// Lags behind `entries`, `calls` and `reservations`.
    pub(super) conn: Conn,
    pub(super) calls: CallCache,
    pub(super) reservations: ReservationCache,
    pub(super) memory: MemoryCache,
    /// The permits that vouch, of the calls that report in this transaction.
    pub(super) permits: Vec<entries::Row>,
    pub(super) head: StoreHead,
    /// Whether the present job has changed anything.
    pub(super) wrote: bool,
    pub(super) watchdog: Watchdog,
    entries: Vec<Row>,
    /// The texts of the entries that the present job has added.
    details: Vec<(u64, Option<Detail>)>,
    /// Set while it differs from the one in `active`.
    passports: Option<PassportIndex>,
    /// The head as the store holds it.
    stored_head: StoreHead,
}

impl Tx {
    pub(super) fn new(
        conn: Conn,
        head: StoreHead,
        active: Arc<Active>,
        keys: Arc<Keyring>,
        now: Time,
    ) -> Self {
        Self {
            keys,
            active,
            now,
            has_news: false,
            conn,
            calls: CallCache::default(),
            reservations: ReservationCache::default(),
            memory: MemoryCache::default(),
            permits: Vec::new(),
            stored_head: head.clone(),
            head,
            wrote: false,
            watchdog: Watchdog::default(),
            entries: Vec::new(),
            details: Vec::new(),
            passports: None,
        }
    }

    /// The index of the next entry.
    pub fn size(&self) -> u64 {
        self.head.ledger.size()
    }

    /// For a query. It sees all that the transaction has done.
    pub fn db(&mut self) -> Db<'_> {
        self.queue_rows();
        Db { active: &self.active, head: &self.head, keys: &self.keys, conn: &mut self.conn }
    }

    pub async fn lookup_key(&mut self) -> Result<LookupKey> {
        match self.keys.lookup.get() {
            Some(key) => Ok(key.clone()),
            None => lookup_keys::open(self.db()).await,
        }
    }

    /// Signs an entry and adds it to the ledger.
    pub async fn append(&mut self, body: Body, detail: Option<Detail>) -> Result<SignedEntry> {
        let key = self.keys.signer(body.signers(), self.active.authority())?;
        let (index, kind, call) = (self.size(), body.kind(), body.call());
        let change =
            if let Body::Change(changed) = &body { Some(changed.to.clone()) } else { None };
        if change.is_some() && self.active.only_agent.is_some() {
            return Err(Error::OneAgentOnly);
        }
        let (signed, nodes) = self.head.ledger.append(body, self.now, key);
        self.has_news |= change.is_some();
        match change {
            Some(Change::Passport { agent, .. }) => {
                let passports = self.passports.get_or_insert_with(|| (*self.active.index).clone());
                passports.set(agent, index, signed.hash());
            }
            Some(_) => self.head.changes.push(index, signed.hash()),
            None => {}
        }
        let detail_text = Cell::Text(detail.as_ref().map(json::text_of));
        let is_large = detail_text.size() > MAX_KEPT;
        self.wrote = true;
        self.details.push((index, detail));
        self.entries.push(vec![
            Cell::number(index as i64),
            Cell::text(kind),
            Cell::number(self.now.0),
            Cell::Text(call.map(|call| call.to_string())),
            Cell::text(&signed.text),
            Cell::text(signed.sig.to_string()),
            Cell::text(json::text_of(&nodes)),
            detail_text,
        ]);
        if is_large {
            self.db().conn.flush().await?;
        }
        Ok(signed)
    }

    /// Takes the texts beside one of a call's entries. Those of a new entry need no query.
    pub async fn take_detail(&mut self, call: CallId, index: u64) -> Result<Option<Detail>> {
        match self.details.iter().position(|(at, _)| *at == index) {
            Some(position) => Ok(self.details.swap_remove(position).1),
            None => Ok(entries::of_call_at(self.db(), call, index).await?.detail),
        }
    }

    /// The connection, for a statement that changes something and sees all earlier changes.
    pub(super) fn writing(&mut self) -> &mut Conn {
        self.wrote = true;
        self.db().conn
    }

    pub(super) async fn start_job(&mut self, now: Time) -> Result<()> {
        self.watchdog.beat();
        self.catch_up().await?;
        self.now = now;
        self.wrote = false;
        self.details.clear();
        Ok(())
    }

    /// Gives the head's new text, if it has one.
    pub(super) async fn commit(&mut self, location: &Location) -> Result<Option<String>> {
        self.catch_up().await?;
        self.queue_rows();
        let mut text = None;
        if self.head != self.stored_head {
            self.head.version += 1;
            let (state, signature) = self.head.signed(&self.keys, &self.active)?;
            self.conn.queue([head::replace(&self.stored_head, &state, signature)]);
            text = Some(state);
        }
        self.conn.queue(location.dialect().notify.filter(|_| self.has_news).map(Sql::new));
        self.conn.send(vec![Sql::new("COMMIT")]).await?;
        Ok(text)
    }

    /// Takes in the changes of authority that this transaction has made.
    async fn catch_up(&mut self) -> Result<()> {
        if let Some(passports) = self.passports.take() {
            self.head.passports = passports.save(self.head.passports, &mut self.conn);
        }
        if !self.active.is_at(&self.head) {
            self.queue_rows();
            self.active = self.active.at(&self.head, &mut self.conn).await?;
        }
        Ok(())
    }

    fn queue_rows(&mut self) {
        self.watchdog.beat();
        self.conn.queue(Sql::inserts("entries", "", std::mem::take(&mut self.entries)));
        self.conn.queue(self.calls.unwritten());
        self.conn.queue(self.reservations.unwritten());
    }
}

impl Sql {
    /// Makes a change with the transaction's next trip.
    pub(super) fn queue(self, tx: &mut Tx) {
        tx.writing().queue([self]);
    }
}
