//! What follows a permit: the tool's report, the caller giving up, and a person's finding.

use std::sync::Arc;
use std::time::Duration;

use permitslip_core::{
    Attempt, AttemptResult, Body, Call, CallId, CallState, Event, Omitted, Outcome, OutcomeRef,
};
use tokio::time::{Instant, sleep};

use super::transition::LoadedCall;
use super::{AuthorizeInput, finding, session};
use crate::error::{Error, Result};
use crate::store::calls::{self, Key, Lookup};
use crate::store::{Reads, Store, Tx, entries};

/// How long a report waits for a store that is down, before its call is left unknown.
const PATIENCE: Duration = Duration::from_mins(15);

pub(crate) async fn finish(
    store: &Store,
    attempt: Attempt,
    result: AttemptResult,
) -> Result<Option<Outcome>> {
    let (result, start) = (Arc::new(result), Instant::now());
    let mut pause = Duration::from_millis(50);
    loop {
        let data = (attempt, result.clone());
        let permit_of = store.last_known().memory.vouches.then_some(attempt.call);
        let reads = Reads { permit_of, ..Key::Id(attempt.call).into() };
        let written = store.write_call(reads, data, |tx, (attempt, result)| {
            Box::pin(record_and_answer(tx, *attempt, result))
        });
        match written.await {
            Err(cause @ (Error::Store(_) | Error::NoKey(_))) if start.elapsed() < PATIENCE => {
                tracing::warn!(call = %attempt.call, %cause, "cannot record an outcome yet");
                sleep(pause).await;
                pause = (pause * 2).min(Duration::from_secs(5));
            }
            finished => return finished,
        }
    }
}

/// The store lacks a discarded result, so the reporter's own copy goes into the outcome, provided
/// that the ledger holds its hash.
async fn record_and_answer(
    tx: &mut Tx,
    attempt: Attempt,
    result: &AttemptResult,
) -> Result<Option<Outcome>> {
    let loaded = record(tx, attempt, result).await?;
    let mut outcome = loaded.outcome(tx).await?;
    if let (Some(Outcome::Done(output)), AttemptResult::Done(text)) = (&mut outcome, result)
        && output.result == Err(Omitted::Discarded)
    {
        let hash = loaded.row.snapshot(tx)?.salt.hide_result(text);
        let is_its_hash = |body: &Body| matches!(body, Body::Outcome { discarded: true, text_hash, .. } if *text_hash == hash);
        let records = entries::of_call(tx.db(), attempt.call).await?;
        if records.iter().any(|record| is_its_hash(&record.entry.body)) {
            output.result = Ok(text.clone());
        }
    }
    Ok(outcome)
}

pub(super) async fn record(
    tx: &mut Tx,
    attempt: Attempt,
    result: &AttemptResult,
) -> Result<LoadedCall> {
    let mut loaded = LoadedCall::from_row(calls::by_id(tx, attempt.call).await?);
    let entry = tx.size();
    loaded.apply(tx, Event::Report { attempt: attempt.number, result }).await?;
    let progress = loaded.progress();
    let is_done_now = progress.state == CallState::Ended(OutcomeRef::Done { entry });
    if let Some(permit) = progress.permit.filter(|_| is_done_now && progress.vouches) {
        session::vouch(tx, attempt.call, permit, (entry, result.parts().1)).await?;
    }
    Ok(loaded)
}

/// A result from outside the gate's process. Its word that nothing happened counts as a failure,
/// unless the tool's binding has `trust_no_effect`.
pub(crate) async fn believed(
    store: &Store,
    attempt: Attempt,
    result: AttemptResult,
) -> Result<AttemptResult> {
    let (AttemptResult::Retry(error) | AttemptResult::Declined(error)) = &result else {
        return Ok(result);
    };
    let mut reader = store.reader().await?;
    let records = entries::of_call(reader.db(), attempt.call).await?;
    let decision = records.iter().find_map(|record| record.entry.body.decision());
    let binding = decision.and_then(|it| reader.active.tools().get(&it.subject.tool)?.binding());
    let is_trusted = binding.is_some_and(|binding| binding.trust_no_effect);
    Ok(if is_trusted { result } else { AttemptResult::Failed(error.clone()) })
}

pub(crate) async fn settle(store: &Store, input: &AuthorizeInput, reason: &str) -> Result<Outcome> {
    let lookup = Lookup::of(&input.call, input.occurrence, &store.lookup_key().await?);
    let reason = reason.split_at(reason.floor_char_boundary(AttemptResult::MAX_ERROR)).0;
    let data = (input.call.clone(), lookup, reason.to_owned());
    store
        .write(data, |tx, (call, lookup, reason)| Box::pin(settle_in(tx, call, *lookup, reason)))
        .await
}

async fn settle_in(tx: &mut Tx, call: &Call, lookup: Lookup, reason: &str) -> Result<Outcome> {
    let (row, _) = calls::look_up(tx, call, lookup).await?;
    let mut loaded = LoadedCall::verified(tx, row).await?;
    loaded.apply(tx, Event::Settle { reason }).await?;
    Ok(loaded.outcome(tx).await?.unwrap_or(Outcome::Unknown(loaded.id())))
}

pub(crate) async fn resolve(
    store: &Store,
    call: CallId,
    happened: bool,
    actor: &str,
    reason: &str,
) -> Result<()> {
    let data = (call, happened, actor.to_owned(), reason.to_owned());
    let resolved = store.write(data, |tx, (call, happened, actor, reason)| {
        Box::pin(async {
            let mut loaded = LoadedCall::from_row(calls::by_id(tx, *call).await?);
            let event = Event::Resolve { happened: *happened, actor, reason };
            let transition = loaded.step(event, &loaded.row.snapshot(tx)?)?;
            if !*happened {
                finding::check_needless(tx, *call).await?;
            }
            loaded.write(tx, transition).await.map(drop)
        })
    });
    resolved.await
}
