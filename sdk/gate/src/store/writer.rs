//! The one task of a process that writes. Jobs that arrive together share a commit.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures::future::BoxFuture;
use permitslip_core::CallId;
use tokio::sync::{mpsc, oneshot};

use super::calls::{self, Key};
use super::db::{Conn, FromRow, Sql};
use super::reservations::{Needs, Reading};
use super::watchdog::Watchdog;
use super::{LatestAuthority, Location, OutboxNotifier, Tx, entries, format, head, memory};
use crate::clock::Clock;
use crate::error::{Error, Result};
use crate::keys::Keyring;

/// The most jobs in one transaction, which bounds how long other processes wait for the lock.
const MAX_BATCH: usize = 128;

pub(super) struct Writer {
    queue: mpsc::Sender<Box<dyn Job>>,
    /// How many jobs the database has failed.
    pub failures: AtomicU64,
}

/// What a job starts by reading. That of all jobs is read in the trip that takes the lock.
#[derive(Clone, Default)]
pub(crate) struct Reads {
    pub call: Option<Key>,
    pub reservations: Needs,
    pub memory: memory::Needs,
    /// A call whose permit is needed if it vouches.
    pub permit_of: Option<CallId>,
}

/// Erases a job's types, so that one queue holds all kinds.
trait Job: Send {
    fn reads(&self) -> &Reads;
    fn run<'a>(&'a mut self, tx: &'a mut Tx) -> BoxFuture<'a, Result<()>>;
    fn answer(self: Box<Self>, committed: Result<()>);
}

struct Queued<D, T> {
    reads: Reads,
    data: D,
    job: for<'a> fn(&'a mut Tx, &'a D) -> BoxFuture<'a, Result<T>>,
    output: Option<T>,
    reply: oneshot::Sender<Result<T>>,
}

enum Failed {
    /// Nothing was committed.
    Job(Error),
    /// The commit may have happened, so the jobs must not be run again here.
    Connection(Error),
}

struct Task {
    location: Location,
    keys: Arc<Keyring>,
    clock: Clock,
    notifier: Arc<OutboxNotifier>,
    latest: Arc<LatestAuthority>,
    conn: Option<Conn>,
    watchdog: Watchdog,
}

impl From<Key> for Reads {
    fn from(call: Key) -> Self {
        Self { call: Some(call), ..Self::default() }
    }
}

impl Writer {
    pub fn spawn(
        location: Location,
        keys: Arc<Keyring>,
        clock: Clock,
        notifier: Arc<OutboxNotifier>,
        latest: Arc<LatestAuthority>,
    ) -> Self {
        let (queue, mut jobs) = mpsc::channel(MAX_BATCH * 8);
        let watchdog = Watchdog::default();
        let mut task = Task {
            location,
            keys,
            clock,
            notifier,
            latest,
            conn: None,
            watchdog: watchdog.clone(),
        };
        tokio::spawn(async move {
            let mut batch = Vec::new();
            while jobs.recv_many(&mut batch, MAX_BATCH).await > 0 {
                if let Err(error) = watchdog.watch(task.serve(&mut batch)).await {
                    fail(batch.drain(..), error);
                }
            }
        });
        Self { queue, failures: AtomicU64::new(0) }
    }

    pub async fn submit<D: Send + Sync + 'static, T: Send + 'static>(
        &self,
        reads: Reads,
        data: D,
        job: for<'a> fn(&'a mut Tx, &'a D) -> BoxFuture<'a, Result<T>>,
    ) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        let queued = Box::new(Queued { reads, data, job, output: None, reply });
        self.queue.send(queued).await.map_err(|_| stopped())?;
        let answer = answer.await.map_err(|_| stopped())?;
        if let Err(Error::Store(_)) = answer {
            self.failures.fetch_add(1, Ordering::Relaxed);
        }
        answer
    }
}

impl Task {
    /// Answers the jobs and takes them out of `batch`, until the store itself fails.
    async fn serve(&mut self, batch: &mut Vec<Box<dyn Job>>) -> Result<()> {
        let mut together = batch.len();
        while let Some(jobs) = batch.get_mut(..together) {
            let reads: Vec<_> = jobs.iter().map(|job| job.reads().clone()).collect();
            // Dropping a transaction's connection is what rolls it back.
            let mut tx = self.begin(&reads).await?;
            match self.run(&mut tx, jobs).await {
                Ok(results) => {
                    batch.drain(..together).zip(results).for_each(|(job, it)| job.answer(it));
                    if tx.has_news {
                        self.notifier.notify();
                    }
                    self.conn = Some(tx.conn);
                }
                Err(Failed::Job(error)) if together == 1 => batch.remove(0).answer(Err(error)),
                // Rows are written together, so only a run of its own tells which job is at fault.
                Err(Failed::Job(_)) => together = 1,
                Err(Failed::Connection(error)) => fail(batch.drain(..together), error),
            }
        }
        Ok(())
    }

    /// Runs the jobs and commits. Gives each job's result, unless one has spoilt the transaction.
    async fn run(
        &mut self,
        tx: &mut Tx,
        jobs: &mut [Box<dyn Job>],
    ) -> Result<Vec<Result<()>>, Failed> {
        let mut results = Vec::with_capacity(jobs.len());
        for job in jobs {
            tx.start_job(self.clock.now()).await.map_err(Failed::Job)?;
            match job.run(tx).await {
                Err(error) if tx.wrote || matches!(error, Error::Store(_)) => {
                    return Err(Failed::Job(error));
                }
                result => results.push(result),
            }
        }
        match tx.commit(&self.location).await {
            Ok(Some(head)) => self.latest.set(&head, tx.active.clone()),
            Ok(None) => {}
            Err(error) if tx.conn.is_closed() => return Err(Failed::Connection(error)),
            Err(error) => return Err(Failed::Job(error)),
        }
        Ok(results)
    }

    async fn begin(&mut self, reads: &[Reads]) -> Result<Tx> {
        // A kept connection may have died while idle, which is no reason to fail its jobs.
        if let Some(conn) = self.conn.take()
            && let Ok(tx) = self.lock(conn, reads).await
        {
            return Ok(tx);
        }
        self.watchdog.beat();
        let conn = self.location.connect().await?;
        self.lock(conn, reads).await
    }

    /// Takes the lock and reads, in one trip. Each read is a statement of its own, since on
    /// PostgreSQL a statement sees only what was committed before it began to wait.
    async fn lock(&mut self, mut conn: Conn, reads: &[Reads]) -> Result<Tx> {
        let calls: Vec<_> = reads.iter().filter_map(|it| it.call).collect();
        let reading = Reading::of(reads.iter().map(|it| &it.reservations));
        let mut queries = vec![format::lock(&self.location), Sql::new(head::SELECT)];
        queries.extend(calls::query(&calls, self.clock.now()));
        let reporting: Vec<_> = reads.iter().filter_map(|it| it.permit_of).collect();
        queries.extend(entries::vouching_permits(&reporting));
        let remembered = memory::Needs::of_all(reads.iter().map(|it| &it.memory));
        let memory_queries = remembered.queries();
        let memory_answers = memory_queries.len();
        queries.extend(memory_queries);
        queries.extend(reading.queries());
        let known = self.latest.get();
        conn.queue([Sql::new(self.location.dialect().begin)]);
        let mut answers = conn.send(queries).await?.into_iter();
        format::check_locked(answers.next().unwrap_or_default())?;
        let head = head::row(answers.next().unwrap_or_default())?;
        let (head, active) = self.latest.follow(known, head, &mut conn).await?;
        let mut tx = Tx::new(conn, head, active, self.keys.clone(), self.clock.now());
        tx.watchdog = self.watchdog.clone();
        // A damaged row is read again, so that it fails only its own job.
        if !calls.is_empty() {
            _ = tx.calls.learn(calls, answers.next().unwrap_or_default());
        }
        if !reporting.is_empty() {
            tx.permits = answers.next().into_iter().flatten().flat_map(FromRow::from_row).collect();
        }
        _ = tx.memory.learn(remembered, answers.by_ref().take(memory_answers).collect());
        _ = tx.reservations.learn(reading, answers.collect());
        Ok(tx)
    }
}

impl<D: Send + Sync, T: Send> Job for Queued<D, T> {
    fn reads(&self) -> &Reads {
        &self.reads
    }

    fn run<'a>(&'a mut self, tx: &'a mut Tx) -> BoxFuture<'a, Result<()>> {
        Box::pin(async {
            self.output = Some((self.job)(tx, &self.data).await?);
            Ok(())
        })
    }

    fn answer(self: Box<Self>, committed: Result<()>) {
        let Self { output, reply, .. } = *self;
        _ = reply.send(committed.and_then(|()| output.ok_or_else(stopped)));
    }
}

fn fail(jobs: impl Iterator<Item = Box<dyn Job>>, error: Error) {
    let cause = match error {
        Error::Store(cause) => cause,
        other => other.to_string(),
    };
    jobs.for_each(|job| job.answer(Err(Error::Store(cause.clone()))));
}

fn stopped() -> Error {
    Error::Store("its writer has stopped, with the runtime that opened the gate".into())
}
