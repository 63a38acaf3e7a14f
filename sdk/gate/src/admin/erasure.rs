//! Erasing the texts of calls that have ended. Their entries stay, and so does their single use.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use permitslip_core::{Body, CallId, CallState, Event, Fact, Learned, Time};
use permitslip_protocol as protocol;
use serde::Serialize;

use super::change::Author;
use crate::calls::transition::LoadedCall;
use crate::error::{Error, Result};
use crate::query::Records;
use crate::query::listing::Filter;
use crate::store::{
    Store, Tx, calls, entries, facts_failures, memory, outbox, requests, reservations,
};

/// How many calls are erased in one transaction, which other calls wait for.
const BATCH: usize = 100;

/// After how long a batch ends early, as it does on a database that is far away.
const BATCH_TIME: Duration = Duration::from_millis(100);

/// The time between two batches, in which other processes get the ledger's lock.
const PAUSE: Duration = Duration::from_millis(25);

/// After how long a call that waits only for its own caller counts as given up.
const ABANDONED: Duration = Duration::from_hours(24);

/// Whose arguments, facts, callers, reasons and results to erase.
#[derive(Debug, Clone)]
pub enum Erase {
    /// One call's.
    Call(CallId),
    /// Those of every call that was made for this user. Letter case does not matter.
    User(String),
    /// Those of every call whose last entry is older than this.
    Before(Time),
}

/// What an erasure did.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Erased {
    /// How many calls it erased.
    pub erased: usize,
    /// The calls that it left alone, since they wait, run, have an unknown outcome or are damaged.
    pub unfinished: Vec<CallId>,
}

pub(super) async fn erase(store: &Store, by: &Author, which: &Erase) -> Result<Erased> {
    let mut all = Erased::default();
    let calls = erasable(store, which).await?;
    // One damaged call must not keep all other old calls from being erased, time after time.
    let skips_damaged = matches!(which, Erase::Before(_));
    let mut left = calls.as_slice();
    while !left.is_empty() {
        let batch: Vec<_> = left.iter().take(BATCH).copied().collect();
        let done = store.write((by.clone(), batch, skips_damaged), |tx, (by, calls, skips)| {
            Box::pin(erase_batch(tx, by, calls, *skips))
        });
        let (Erased { erased, unfinished }, seen) = done.await?;
        all.erased += erased;
        all.unfinished.extend(unfinished);
        left = left.get(seen..).unwrap_or_default();
        if !left.is_empty() {
            tokio::time::sleep(PAUSE).await;
        }
    }
    store.scrub().await?;
    Ok(all)
}

pub(super) async fn erasable(store: &Store, which: &Erase) -> Result<Vec<CallId>> {
    match which {
        Erase::Call(call) => Ok(vec![*call]),
        Erase::User(user) => {
            let (records, mut calls) = (Records(store), BTreeSet::new());
            let filter = Filter { user: Some(user.clone()), ..Filter::default() };
            for from in (0..records.head().await?.size()).step_by(1024) {
                let listed = records.list(from..from + 1024, &filter).await?;
                calls.extend(listed.into_iter().filter_map(|item| item.call));
            }
            Ok(calls.into_iter().collect())
        }
        Erase::Before(time) => calls::idle_before(store.reader().await?.db(), *time).await,
    }
}

/// Also gives how many of `ids` it had the time for, which is at least one.
async fn erase_batch(
    tx: &mut Tx,
    by: &Author,
    ids: &[CallId],
    skips_damaged: bool,
) -> Result<(Erased, usize)> {
    let (mut calls, mut unfinished, mut texts) = (Vec::new(), Vec::new(), 0);
    let start = Instant::now();
    let mut seen = 0;
    for &id in ids {
        if seen > 0 && start.elapsed() > BATCH_TIME {
            break;
        }
        seen += 1;
        let mut loaded = match LoadedCall::load(tx, id).await {
            Err(cause @ (Error::Damaged(_) | Error::Ledger { .. } | Error::OtherRow { .. }))
                if skips_damaged =>
            {
                tracing::error!(call = %id, %cause, "a damaged call cannot be erased");
                unfinished.push(id);
                continue;
            }
            loaded => loaded?,
        };
        // A request whose workflow is gone has expired without anybody recording it.
        loaded.apply(tx, Event::Tick).await?;
        if is_abandoned(tx, &loaded).await? {
            loaded.apply(tx, Event::Settle { reason: "its caller never came back" }).await?;
        }
        if !matches!(loaded.progress().state, CallState::Ended(_)) {
            unfinished.push(id);
        } else if !loaded.row.is_erased() {
            texts += erase_call(tx, loaded).await?;
            calls.push(id);
        }
    }
    let erased = calls.len();
    if erased > 0 {
        facts_failures::erase_all(tx);
        let Author { actor, reason } = by.clone();
        tx.append(Body::Erasure { actor, calls, reason, texts }, None).await?;
    }
    Ok((Erased { erased, unfinished }, seen))
}

/// Whether nothing keeps a call from going on but that its caller is gone.
async fn is_abandoned(tx: &mut Tx, loaded: &LoadedCall) -> Result<bool> {
    let progress = loaded.progress();
    if progress.state.is_final()
        || !progress.unreported.is_empty()
        || !tx.active.authority().frozen().is_empty()
    {
        return Ok(false);
    }
    let records = entries::of_call(tx.db(), loaded.id()).await?;
    let quiet = records.last().map(|last| last.entry.time + ABANDONED);
    let request = loaded.state.request.as_ref().filter(|it| it.is_live());
    let usable = request.map(|it| it.deadline + it.rule().valid_for);
    Ok(quiet.max(usable) <= Some(tx.now))
}

/// Gives the number of entries whose texts it erased.
async fn erase_call(tx: &mut Tx, mut loaded: LoadedCall) -> Result<u64> {
    if loaded.progress().unreported.is_empty() {
        // They tell its amounts, and only a late report would need them.
        loaded.row.reservations = Default::default();
        calls::save(tx, &loaded.row);
    }
    for request in loaded.earlier.iter().chain(&loaded.state.request) {
        requests::erase(tx, request.id).await?;
        // An undelivered vote holds its reason. Its workflow needs only to be woken.
        let (address, text) =
            (protocol::workflow_id(request.id), protocol::wake_signal(request.id));
        outbox::replace_texts(tx, &address, &text).await?;
    }
    forget(tx, loaded.id()).await?;
    reservations::erase(tx, loaded.id()).await?;
    calls::erase(tx, loaded.id()).await?;
    entries::erase(tx, loaded.id()).await
}

/// Takes what came with a call out of its session's memory, where a miss is unknown from now on.
async fn forget(tx: &mut Tx, call: CallId) -> Result<()> {
    let topics = memory::erase(tx, call).await?;
    if topics.is_empty() {
        return Ok(());
    }
    let facts: Vec<_> = topics.into_iter().map(Fact::Incomplete).collect();
    let records = entries::of_call(tx.db(), call).await?;
    for session in
        records.iter().filter_map(|it| it.plaintext()?.session(it.entry.body.decision()?))
    {
        memory::learn(tx, call, tx.size(), &Learned { session, facts: facts.clone() }).await?;
    }
    Ok(())
}
