//! Sends one destination its notices, at a pace that the destination and its readers can bear.
//!
//! All processes together make one try at a time, under a lease in the destination's row. So a pause
//! that one process is asked for binds them all. Notices wait as separate rows until a message that
//! holds them is delivered, so folding a burst into one message loses none.

use std::convert::Infallible;
use std::time::Duration;

use permitslip_core::{Digest, Time};
use tokio::time::{sleep, timeout};

use super::routing::{self, Notice, Route};
use super::{MAX_PAUSE, POLL, backoff, batches};
use crate::error::Result;
use crate::store::destinations::{self, Pacing};
use crate::store::outbox::{self, OutboxMessage};
use crate::store::{Db, Store, Tx};

/// How long one try may take.
const TRY_LIMIT: Duration = Duration::from_secs(10);

/// How long other processes leave a destination to the one that tries. It covers recording the answer.
const LEASE: Duration = Duration::from_secs(15);

/// A destination that folds bursts gets this many messages at once, and earns one back in each `REFILL`.
const ALLOWANCE: u32 = 3;
const REFILL: Duration = Duration::from_secs(30);

/// The most notices that are folded into one message.
const MAX_FOLDED: u32 = 500;

/// The bounds of a pause that a destination asks for.
const MIN_RETRY_AFTER: Duration = Duration::from_secs(1);
const MAX_RETRY_AFTER: Duration = Duration::from_hours(1);

/// The pause before a refused message is tried again. No message is put off for longer.
const REFUSED_PAUSE: Duration = Duration::from_mins(5);

/// A row that was written further in the future than this shows that the clock has jumped back.
const MAX_SKEW: Duration = Duration::from_mins(1);

/// Carries messages to one destination.
pub trait NoticeSender: Sync {
    /// Makes one try.
    fn send(&self, batch: &NoticeBatch) -> impl Future<Output = Result<(), SendError>> + Send;
}

/// The notices of one message.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct NoticeBatch {
    /// The same on every try, unless other notices have been folded in or have left the queue.
    pub id: String,
    /// When the first notice was due.
    pub written: Time,
    /// At least one.
    pub notices: Vec<Notice>,
}

/// Why a message was not delivered, which decides what happens next.
#[derive(Debug, Clone, thiserror::Error)]
pub enum SendError {
    /// The message is tried again soon.
    #[error("{0}")]
    Failed(String),
    /// Somebody must probably mend something first, so the message is tried again only rarely.
    #[error("{0}")]
    Refused(String),
    /// The destination gets no message at all for a while.
    #[error("the destination is busy, and gets a pause")]
    Busy {
        /// How long it asked for, if it said.
        retry_after: Option<Duration>,
    },
    /// The message is dropped.
    #[error("the destination says that it is gone for good")]
    Gone,
}

/// The right to make one try, with these rows.
struct Lease {
    route: Route,
    until: Time,
    rows: Vec<OutboxMessage>,
}

enum TryResult {
    Delivered,
    /// Nothing that the rows name waits any longer.
    NothingToSay,
    /// More requests of a batch may open within this time.
    Gathering(Duration),
    NotDelivered(SendError),
}

pub(crate) async fn run(store: &Store, route: &Route, sender: &impl NoticeSender) -> Infallible {
    loop {
        let posted = store.notifier.notified();
        match try_next(store, route, sender).await {
            Ok(true) => {}
            Ok(false) => _ = timeout(POLL, posted).await,
            Err(cause) => {
                tracing::warn!(%cause, "cannot read the outbox");
                sleep(POLL * 10).await;
            }
        }
    }
}

/// Tries the next message, and says whether there was one. Takes the ledger's lock only if one is due.
async fn try_next(store: &Store, route: &Route, sender: &impl NoticeSender) -> Result<bool> {
    let channel = route.channel();
    let now = store.now();
    if outbox::due(store, &channel, now, latest_due(now)).await?.is_empty() {
        return Ok(false);
    }
    if !pacing(store.reader().await?.db(), route, now).await?.allows(route, now) {
        return Ok(false);
    }
    let lease = store.write(route.clone(), |tx, route| Box::pin(take_lease(tx, route))).await?;
    let Some(lease) = lease else { return Ok(false) };
    let result = match timeout(TRY_LIMIT, send(store, &lease, sender)).await {
        Ok(Ok(result)) => result,
        Ok(Err(error)) => TryResult::NotDelivered(error),
        Err(_) => TryResult::NotDelivered(SendError::Failed("it took too long".into())),
    };
    match &result {
        TryResult::NotDelivered(cause @ SendError::Gone) => {
            tracing::error!(channel, %cause, "a message is dropped; correct the relay's settings");
        }
        TryResult::NotDelivered(cause) => {
            tracing::warn!(channel, %cause, "a message is not delivered yet");
        }
        TryResult::Delivered | TryResult::NothingToSay | TryResult::Gathering(_) => {}
    }
    store.write((lease, result), |tx, (lease, result)| Box::pin(record(tx, lease, result))).await?;
    Ok(true)
}

async fn take_lease(tx: &mut Tx, route: &Route) -> Result<Option<Lease>> {
    let now = tx.now;
    let before = pacing(tx.db(), route, now).await?;
    if !before.allows(route, now) {
        return Ok(None);
    }
    let limit = if route.fold { MAX_FOLDED } else { 1 };
    let rows = outbox::next_batch(tx, &route.channel(), latest_due(now), limit).await?;
    if rows.is_empty() {
        return Ok(None);
    }
    let until = now + LEASE;
    let leased = Pacing { updated: now, paused_until: until, ..before };
    destinations::set_pacing(tx, &route.channel(), leased).await?;
    Ok(Some(Lease { route: route.clone(), until, rows }))
}

async fn send(
    store: &Store,
    Lease { route, rows, .. }: &Lease,
    sender: &impl NoticeSender,
) -> Result<TryResult, SendError> {
    let notices = routing::read(store, route, rows).await;
    let notices = notices.map_err(|error| SendError::Failed(error.to_string()))?;
    let written = rows.iter().map(|row| row.written).min();
    let Some(written) = written.filter(|_| !notices.is_empty()) else {
        return Ok(TryResult::NothingToSay);
    };
    let has_room = route.fold && rows.len() < MAX_FOLDED as usize;
    if has_room && let Some(pause) = batches::wait(rows, &notices, store.now()) {
        return Ok(TryResult::Gathering(pause));
    }
    sender.send(&NoticeBatch { id: message_id(rows), written, notices }).await?;
    Ok(TryResult::Delivered)
}

/// A receiver may drop a message whose id it has seen, so other rows must give another id.
fn message_id(rows: &[OutboxMessage]) -> String {
    let mut ids: Vec<_> = rows.iter().map(|row| row.id.as_str()).collect();
    ids.sort_unstable();
    match ids[..] {
        [only] => only.into(),
        _ => format!("{:.32}", Digest::of_fields("permitslip/burst/1", &ids)),
    }
}

/// Removes or postpones the rows of a try, and ends its lease.
async fn record(tx: &mut Tx, lease: &Lease, result: &TryResult) -> Result<()> {
    let Lease { route, until, rows } = lease;
    let now = tx.now;
    let mut after = Pacing { updated: now, ..pacing(tx.db(), route, now).await? };
    let pause = match result {
        TryResult::Delivered => {
            outbox::remove_batch(tx, rows).await?;
            if route.fold {
                after.refilled = after.refilled.max(now) + REFILL;
            }
            route.gap
        }
        TryResult::NothingToSay => {
            outbox::remove_batch(tx, rows).await?;
            Duration::ZERO
        }
        TryResult::Gathering(pause) => *pause,
        TryResult::NotDelivered(SendError::Gone) => {
            outbox::remove_batch(tx, rows).await?;
            route.gap
        }
        TryResult::NotDelivered(SendError::Busy { retry_after }) => {
            retry_after.unwrap_or(MAX_PAUSE).clamp(MIN_RETRY_AFTER, MAX_RETRY_AFTER).max(route.gap)
        }
        TryResult::NotDelivered(SendError::Refused(_)) => {
            outbox::postpone_batch(tx, rows, now + REFUSED_PAUSE).await?;
            route.gap.max(POLL)
        }
        TryResult::NotDelivered(SendError::Failed(_)) => {
            let failures = rows.iter().map(|row| row.tries).max().unwrap_or(0);
            outbox::postpone_batch(tx, rows, now + backoff(failures)).await?;
            route.gap.max(POLL)
        }
    };
    // A process that has outlasted its lease must not cut another's lease or pause short.
    let of_another = if after.paused_until == *until { now } else { after.paused_until };
    after.paused_until = of_another.max(now + pause);
    destinations::set_pacing(tx, &route.channel(), after).await
}

/// A row that is due after this was put off by a clock that has since jumped back.
fn latest_due(now: Time) -> Time {
    now + REFUSED_PAUSE + MAX_SKEW
}

async fn pacing(db: Db<'_>, route: &Route, now: Time) -> Result<Pacing> {
    let stored = destinations::pacing(db, &route.channel()).await?;
    let rested = Pacing { updated: now, paused_until: now, refilled: now };
    Ok(stored.filter(|it| it.updated <= now + MAX_SKEW).unwrap_or(rested))
}

impl Pacing {
    fn allows(&self, route: &Route, now: Time) -> bool {
        let has_allowance = !route.fold || self.refilled <= now + REFILL * (ALLOWANCE - 1);
        self.paused_until <= now && has_allowance
    }
}
