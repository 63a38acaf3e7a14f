//! The outbox: a message is written with the change that it announces, and delivered at least once.

mod batches;
pub(crate) mod delivery;
pub(crate) mod notices;
pub(crate) mod routing;

use std::convert::Infallible;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::{sleep, timeout};

use crate::error::Result;
use crate::store::Store;
use crate::store::outbox::{self, OutboxMessage};

/// How often to look for messages that have come due, or whose notification was lost.
const POLL: Duration = Duration::from_millis(100);

/// How long one try may take. Until then no other sender takes the message.
const LEASE: Duration = Duration::from_secs(10);

/// The longest pause between two tries of a message.
const MAX_PAUSE: Duration = Duration::from_secs(30);

/// Takes the messages of one channel out of the system.
pub trait OutboxSender: Sync {
    /// The channel that it serves.
    fn channel(&self) -> String;

    /// Delivers a message. After an error it is tried again, so one that has nowhere to go is `Ok`.
    fn send(&self, message: &OutboxMessage) -> impl Future<Output = Result<(), String>> + Send;
}

pub(crate) async fn deliver(store: &Store, sender: &impl OutboxSender) -> Infallible {
    loop {
        let posted = store.notifier.notified();
        match deliver_due(store, sender).await {
            Ok(0) => _ = timeout(POLL, posted).await,
            Ok(_) => {}
            Err(cause) => {
                tracing::warn!(%cause, "cannot read the outbox");
                sleep(POLL * 10).await;
            }
        }
    }
}

/// Tries some messages that are due, and says how many.
async fn deliver_due(store: &Store, sender: &impl OutboxSender) -> Result<usize> {
    let now = store.now();
    let due = outbox::due(store, &sender.channel(), now, now + MAX_PAUSE + LEASE).await?;
    let tried = join_all(due.into_iter().map(|message| try_once(store, sender, message))).await;
    tried.into_iter().collect::<Result<Vec<()>>>().map(|tried| tried.len())
}

async fn try_once(
    store: &Store,
    sender: &impl OutboxSender,
    mut message: OutboxMessage,
) -> Result<()> {
    if !postpone(store, &message, LEASE).await? {
        return Ok(());
    }
    message.tries += 1;
    let sent = timeout(LEASE, sender.send(&message)).await;
    if let Err(cause) = sent.unwrap_or_else(|_| Err("it took too long".into())) {
        tracing::warn!(channel = sender.channel(), %cause, "a message is not delivered yet");
        // Taking the lease and putting the message off each count in `tries`.
        return postpone(store, &message, backoff(message.tries / 2)).await.map(drop);
    }
    store.write(message.id, |tx, id| Box::pin(outbox::remove(tx, id))).await
}

/// The pause after a failed try that follows `failures` others.
fn backoff(failures: i64) -> Duration {
    (POLL * (1 << failures.clamp(0, 16))).min(MAX_PAUSE)
}

async fn postpone(store: &Store, message: &OutboxMessage, pause: Duration) -> Result<bool> {
    let data = (message.id.clone(), message.tries, pause);
    store
        .write(data, |tx, (id, tries, pause)| {
            Box::pin(outbox::postpone(tx, id, *tries, tx.now + *pause))
        })
        .await
}
