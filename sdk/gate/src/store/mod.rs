//! The store: SQLite on one machine, PostgreSQL on many, through the same statements.
//!
//! All SQL is here, in one module for each table. Readers take no lock. Writers take turns at the
//! ledger's lock, and what either reads of the ledger has had its signature checked.

mod active;
pub(crate) mod anchors;
pub(crate) mod calls;
pub(crate) mod check;
mod db;
pub(crate) mod destinations;
pub(crate) mod documents;
pub(crate) mod entries;
pub(crate) mod facts_failures;
pub(crate) mod findings;
mod format;
mod head;
pub(crate) mod hourly_counts;
#[cfg_attr(not(feature = "inbox"), expect(dead_code))]
pub(crate) mod inbox_secrets;
pub(crate) mod lookup_keys;
pub(crate) mod memory;
mod notifier;
pub(crate) mod outbox;
mod passport_index;
pub(crate) mod relocate;
#[cfg(feature = "inbox")]
pub(crate) mod request_lists;
pub(crate) mod requests;
pub(crate) mod reservations;
pub(crate) mod sequences;
pub(crate) mod standing;
mod tx;
mod upgrade;
mod watchdog;
mod watcher;
mod writer;

use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::Ordering;

pub use active::Active;
pub(crate) use db::Location;
use db::{Conn, FromRow, Pool, Pooled, Sql};
pub(crate) use format::{create, upgrade_store};
use futures::future::BoxFuture;
use head::{LatestAuthority, StoreHead};
use notifier::OutboxNotifier;
use permitslip_core::{Head, Time};
use serde::de::DeserializeOwned;
pub(crate) use tx::Tx;
pub(crate) use watcher::{Topic, Watcher};
pub(crate) use writer::Reads;
use writer::Writer;

use crate::clock::Clock;
use crate::error::{Error, Result};
use crate::keys::{Keyring, LookupKey};

/// The most keys that one query looks up.
const KEYS_AT_ONCE: usize = 512;

pub(crate) struct Store {
    pub keys: Arc<Keyring>,
    pub notifier: Arc<OutboxNotifier>,
    pub watcher: Watcher,
    clock: Clock,
    location: Location,
    latest: Arc<LatestAuthority>,
    writer: Writer,
    readers: Arc<Pool>,
}

/// A connection that takes no lock, with the head and the authority of the moment it was taken.
pub(crate) struct Reader<'a> {
    pub active: Arc<Active>,
    head: StoreHead,
    keys: &'a Keyring,
    conn: Pooled<'a>,
}

/// What a query runs on: a [`Reader`] or a [`Tx`].
pub(crate) struct Db<'a> {
    pub active: &'a Active,
    head: &'a StoreHead,
    keys: &'a Keyring,
    conn: &'a mut Conn,
}

/// How many things wait, and since when.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Backlog {
    /// How many.
    pub count: u64,
    /// When the oldest began to.
    pub since: Option<Time>,
}

impl Store {
    pub async fn open(
        location: Location,
        keys: Arc<Keyring>,
        clock: Clock,
        only_agent: Option<String>,
    ) -> Result<Self> {
        format::check(&location, &keys, &clock).await?;
        let readers = Arc::new(Pool::new(location.clone()));
        let notifier = Arc::new(OutboxNotifier::new(location.clone()));
        let latest = Arc::new(LatestAuthority::new(Active::trusting(&keys.trusted, only_agent)));
        let watcher = Watcher::spawn(readers.clone(), notifier.clone(), clock.clone());
        let writer = Writer::spawn(
            location.clone(),
            keys.clone(),
            clock.clone(),
            notifier.clone(),
            latest.clone(),
        );
        Ok(Self { keys, notifier, watcher, clock, location, latest, writer, readers })
    }

    pub fn now(&self) -> Time {
        self.clock.now()
    }

    /// Runs `job` under the ledger's lock, and answers once what it wrote is durable.
    ///
    /// Jobs share a transaction. When one fails after writing, all are run again one by one, so a job
    /// has no effect but through its `Tx`.
    pub async fn write<D: Send + Sync + 'static, T: Send + 'static>(
        &self,
        data: D,
        job: for<'a> fn(&'a mut Tx, &'a D) -> BoxFuture<'a, Result<T>>,
    ) -> Result<T> {
        self.writer.submit(Reads::default(), data, job).await
    }

    /// [`Store::write`] for a job that starts with these reads, which then cost no trip of their own.
    pub async fn write_call<D: Send + Sync + 'static, T: Send + 'static>(
        &self,
        reads: impl Into<Reads>,
        data: D,
        job: for<'a> fn(&'a mut Tx, &'a D) -> BoxFuture<'a, Result<T>>,
    ) -> Result<T> {
        self.writer.submit(reads.into(), data, job).await
    }

    pub async fn reader(&self) -> Result<Reader<'_>> {
        Ok(self.reader_with::<()>(None).await?.0)
    }

    /// A reader, and the rows of a query that travels with the one for its head.
    async fn reader_with<T: FromRow>(&self, query: Option<Sql>) -> Result<(Reader<'_>, Vec<T>)> {
        let known = self.latest.get();
        let (mut conn, answers) =
            self.readers.read([Sql::new(head::SELECT)].into_iter().chain(query).collect()).await?;
        let mut answers = answers.into_iter();
        let head = head::row(answers.next().unwrap_or_default())?;
        let (head, active) = self.latest.follow(known, head, &mut conn).await?;
        let rows = answers.flatten().map(T::from_row).collect::<Result<_>>()?;
        Ok((Reader { active, head, keys: &self.keys, conn }, rows))
    }

    /// The newest authority that this process has read. It may be out of date.
    pub fn last_known(&self) -> Arc<Active> {
        self.latest.get().active().clone()
    }

    /// How many writes the database has failed.
    pub fn failed_writes(&self) -> u64 {
        self.writer.failures.load(Ordering::Relaxed)
    }

    pub async fn narrow_encoding(&self) -> Result<Option<String>> {
        self.location.narrow_encoding(&mut self.reader().await?.conn).await
    }

    /// Copies a SQLite store, as it is at one moment, into an empty file. Writers go on meanwhile.
    pub async fn copy_to(&self, file: &str) -> Result<()> {
        Sql::new("VACUUM INTO $1").bind(file).exists(&mut self.reader().await?.conn).await.map(drop)
    }

    pub fn is_file(&self) -> bool {
        self.location.file().is_some()
    }

    pub async fn active(&self) -> Result<Arc<Active>> {
        Ok(self.reader().await?.active)
    }

    pub async fn lookup_key(&self) -> Result<LookupKey> {
        match self.keys.lookup.get() {
            Some(key) => Ok(key.clone()),
            None => lookup_keys::open(self.reader().await?.db()).await,
        }
    }

    /// Leaves no trace of erased texts in a SQLite store's files.
    pub async fn scrub(&self) -> Result<()> {
        if self.location.scrub(&mut self.reader().await?.conn).await? {
            return Ok(());
        }
        Err(Error::Store("a reader keeps erased texts in its log; erase again".into()))
    }
}

impl Reader<'_> {
    pub fn db(&mut self) -> Db<'_> {
        Db { active: &self.active, head: &self.head, keys: self.keys, conn: &mut self.conn }
    }

    pub fn head(&self) -> &Head {
        &self.head.ledger
    }
}

impl Db<'_> {
    /// The same, for one more query.
    pub fn again(&mut self) -> Db<'_> {
        Db { active: self.active, head: self.head, keys: self.keys, conn: self.conn }
    }
}

impl Backlog {
    fn of((count, since): (i64, Option<i64>)) -> Self {
        Self { count: count as u64, since: since.map(Time) }
    }
}

fn from_json<T: DeserializeOwned>(column: &str) -> Result<T> {
    serde_json::from_str(column).map_err(Error::damaged)
}

fn parsed<T: FromStr<Err: ToString>>(column: &str) -> Result<T> {
    column.parse().map_err(Error::damaged)
}

fn all_parsed<T: FromStr<Err: ToString>>(columns: &[String]) -> Result<Vec<T>> {
    columns.iter().map(|column| parsed(column)).collect()
}
