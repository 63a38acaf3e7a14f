//! The one task of a process that writes. Jobs that arrive together share a commit.

use std::sync::Arc;

use futures::future::BoxFuture;
use permitslip_core::{Head, Time, json};
use sqlx::{AnyConnection, Executor, Row};
use tokio::sync::{Notify, mpsc, oneshot};

use super::silence::Pulse;
use super::{Location, from_json};
use crate::keyring::Keyring;
use crate::{Active, Clock, Error, Result};

/// The most jobs in one transaction, which bounds how long other processes wait for the lock.
const MAX_BATCH: usize = 128;

/// An open transaction that holds the ledger's lock.
pub(crate) struct Tx {
    pub db: AnyConnection,
    pub keys: Arc<Keyring>,
    pub active: Arc<Active>,
    /// Read once for each job, after the lock was taken.
    pub now: Time,
    pub(super) head: Head,
    pub(super) changed: i64,
    /// Whether a letter was written.
    pub posted: bool,
    wrote: bool,
    pulse: Pulse,
}

pub(super) struct Writer(mpsc::Sender<Box<dyn Job>>);

/// Erases a job's types, so that one queue holds all kinds.
trait Job: Send {
    fn run<'a>(&'a mut self, tx: &'a mut Tx) -> BoxFuture<'a, Result<()>>;
    fn answer(self: Box<Self>, committed: Result<()>);
}

struct Queued<D, T> {
    data: D,
    job: for<'a> fn(&'a mut Tx, &'a D) -> BoxFuture<'a, Result<T>>,
    output: Option<T>,
    reply: oneshot::Sender<Result<T>>,
}

struct Task {
    location: Location,
    keys: Arc<Keyring>,
    clock: Clock,
    posted: Arc<Notify>,
    db: Option<AnyConnection>,
    pulse: Pulse,
    /// The state of authority as of the last commit.
    active: Arc<Active>,
}

impl Tx {
    /// The connection, for a statement that changes something.
    pub fn writing(&mut self) -> &mut AnyConnection {
        self.wrote = true;
        self.pulse.beat();
        &mut self.db
    }
}

impl Writer {
    pub fn spawn(
        location: Location,
        keys: Arc<Keyring>,
        clock: Clock,
        posted: Arc<Notify>,
    ) -> Self {
        let (queue, mut jobs) = mpsc::channel(MAX_BATCH * 8);
        let active = Arc::new(Active::trusting(&keys.trusted));
        let pulse = Pulse::default();
        let mut task =
            Task { location, keys, clock, posted, db: None, pulse: pulse.clone(), active };
        tokio::spawn(async move {
            let mut batch = Vec::new();
            while jobs.recv_many(&mut batch, MAX_BATCH).await > 0 {
                while !batch.is_empty() {
                    if let Err(error) = pulse.watch(task.commit(&mut batch)).await {
                        fail(&mut batch, error);
                    }
                }
            }
        });
        Self(queue)
    }

    pub async fn submit<D: Send + Sync + 'static, T: Send + 'static>(
        &self,
        data: D,
        job: for<'a> fn(&'a mut Tx, &'a D) -> BoxFuture<'a, Result<T>>,
    ) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        let queued = Box::new(Queued { data, job, output: None, reply });
        self.0.send(queued).await.map_err(|_| stopped())?;
        answer.await.map_err(|_| stopped())?
    }
}

impl Task {
    /// Answers all of `batch`, or rolls back, answers the job at fault, and leaves the others in it.
    /// Dropping a connection is what rolls back.
    async fn commit(&mut self, batch: &mut Vec<Box<dyn Job>>) -> Result<()> {
        let mut tx = self.begin().await?;
        let size = tx.head.size();
        let mut results = Vec::with_capacity(batch.len());
        for job in batch.iter_mut() {
            self.pulse.beat();
            tx.active = tx.active.at(tx.changed, &self.keys.trusted, &mut tx.db).await?;
            (tx.now, tx.wrote) = (self.clock.now(), false);
            match job.run(&mut tx).await {
                Err(error) if tx.wrote || matches!(error, Error::Store(_)) => {
                    batch.remove(results.len()).answer(Err(error));
                    return Ok(());
                }
                result => results.push(result),
            }
        }
        if tx.head.size() != size {
            let update = sqlx::query("UPDATE head SET state = $1, changed = $2");
            update.bind(json::text_of(&tx.head)).bind(tx.changed).execute(&mut tx.db).await?;
        }
        tx.db.execute("COMMIT").await?;
        if tx.posted {
            self.posted.notify_waiters();
        }
        (self.db, self.active) = (Some(tx.db), tx.active);
        batch.drain(..).zip(results).for_each(|(job, result)| job.answer(result));
        Ok(())
    }

    async fn begin(&mut self) -> Result<Tx> {
        // A kept connection may have died while idle, which is no reason to fail its jobs.
        if let Some(db) = self.db.take()
            && let Ok(tx) = self.lock(db).await
        {
            return Ok(tx);
        }
        self.pulse.beat();
        let db = self.location.connect().await?;
        self.lock(db).await
    }

    async fn lock(&mut self, mut db: AnyConnection) -> Result<Tx> {
        let rows = db.fetch_all(self.location.dialect().begin).await?;
        let row = rows.first().ok_or_else(|| Error::damaged("the ledger has no head"))?;
        let (head, changed) = (from_json(row.try_get(0)?)?, row.try_get(1)?);
        let (keys, active, now) = (self.keys.clone(), self.active.clone(), self.clock.now());
        let pulse = self.pulse.clone();
        Ok(Tx { db, keys, active, now, head, changed, posted: false, wrote: false, pulse })
    }
}

impl<D: Send + Sync, T: Send> Job for Queued<D, T> {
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

fn fail(batch: &mut Vec<Box<dyn Job>>, error: Error) {
    let cause = match error {
        Error::Store(cause) => cause,
        other => other.to_string(),
    };
    batch.drain(..).for_each(|job| job.answer(Err(Error::Store(cause.clone()))));
}

fn stopped() -> Error {
    Error::Store("its writer has stopped, with the runtime that opened the gate".into())
}
