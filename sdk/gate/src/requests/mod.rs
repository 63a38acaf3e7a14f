//! Requests for approval: votes, edits, and those who wait for them.

pub(crate) mod amend;
pub(crate) mod timekeeper;
pub(crate) mod workflow;

use futures::{StreamExt, TryStreamExt, stream};
use permitslip_core::{CastVote, Event, Request, RequestId, StepError, Vote};

use crate::calls::transition::LoadedCall;
use crate::error::{Error, Result};
use crate::store::calls::Key;
use crate::store::{Store, Tx, requests};

#[tracing::instrument(skip_all, fields(request = %vote.signed.vote.request))]
pub(crate) async fn vote(store: &Store, vote: CastVote) -> Result<Request> {
    let call = Key::Id(vote.signed.vote.subject.call);
    store.write_call(call, vote, |tx, vote| Box::pin(count(tx, vote))).await
}

/// A vote names its call, whose row was read with those of the whole ballot. Only a vote that names
/// the wrong call needs its request looked up.
async fn call_of(tx: &mut Tx, vote: &Vote) -> Result<LoadedCall> {
    match LoadedCall::load(tx, vote.subject.call).await {
        Ok(loaded) if loaded.request(vote.request).is_ok() => Ok(loaded),
        Ok(_) | Err(Error::NotFound { .. }) => LoadedCall::of_request(tx, vote.request).await,
        Err(error) => Err(error),
    }
}

async fn count(tx: &mut Tx, cast: &CastVote) -> Result<Request> {
    let id = cast.signed.vote.request;
    let mut loaded = call_of(tx, &cast.signed.vote).await?;
    let is_recorded = loaded.request(id)?.votes().iter().any(|it| it.vote == cast.signed.vote);
    match check_latest(&loaded, id) {
        Ok(()) => _ = loaded.apply(tx, Event::Vote(cast)).await?,
        Err(_) if is_recorded => {}
        Err(closed) => return Err(closed),
    }
    loaded.request(id).cloned()
}

pub(crate) async fn revoke(store: &Store, id: RequestId, actor: &str) -> Result<()> {
    let revoked = store.write((id, actor.to_owned()), |tx, (id, actor)| {
        Box::pin(async {
            let mut loaded = LoadedCall::of_request(tx, *id).await?;
            check_latest(&loaded, *id)?;
            loaded.apply(tx, Event::Revoke { actor }).await.map(drop)
        })
    });
    revoked.await
}

/// A step knows only a call's latest request. Every earlier one is closed.
fn check_latest(loaded: &LoadedCall, id: RequestId) -> Result<()> {
    match loaded.request(id)?.closed() {
        Some(state) if loaded.progress().request != Some(id) => {
            Err(StepError::Closed(state).into())
        }
        _ => Ok(()),
    }
}

/// Takes a stopped agent's requests from the approvers' lists. Each is a job of its own, so that
/// many do not keep the ledger's lock from other agents' calls.
pub(crate) async fn void_all_of(store: &Store, agent: &str, reason: &'static str) -> Result<()> {
    let open = requests::open_for_agent(store.reader().await?.db(), agent).await?;
    let void = |id| {
        store.write((id, reason), |tx, (id, reason)| {
            Box::pin(async {
                let mut loaded = LoadedCall::of_request(tx, *id).await?;
                loaded.apply(tx, Event::Void { reason }).await.map(drop)
            })
        })
    };
    stream::iter(open).map(void).buffer_unordered(64).try_collect().await
}

/// Ends one waiting request as its deadline would.
#[cfg(feature = "testing")]
pub(crate) async fn expire(store: &Store, id: RequestId) -> Result<()> {
    let expired = store.write(id, |tx, id| {
        Box::pin(async {
            let mut loaded = LoadedCall::of_request(tx, *id).await?;
            let request = loaded.request(*id)?;
            request.check_waiting(tx.now)?;
            let world =
                permitslip_core::Snapshot { now: request.deadline, ..loaded.row.snapshot(tx)? };
            let transition = loaded.step(Event::Tick, &world)?;
            loaded.write(tx, transition).await.map(drop)
        })
    });
    expired.await
}
