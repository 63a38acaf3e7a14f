//! Permits that have left the gate's process, and come back to be used up or reported on.

use permitslip_core::{
    Attempt, Body, Entry, Event, Intent, PermitError, Record, Role, SignedPermit, StepError,
    VerifiedPermit,
};

use super::transition::LoadedCall;
use crate::error::Result;
use crate::store::calls::{self, Key};
use crate::store::{Store, entries};

pub(crate) async fn redeem(
    store: &Store,
    permit: &SignedPermit,
    intent: &Intent<'_>,
) -> Result<VerifiedPermit> {
    let keys: Vec<_> = store.active().await?.authority().public_keys(Role::Gate).collect();
    let verified = permit.verify(&keys, intent, store.now())?;
    let (call, number) =
        (verified.grant().decision.subject.call, verified.grant().approved_for.attempt);
    let has_parents = !verified.grant().decision.parents.is_empty();
    let data = (Attempt { call, number }, verified.caller().clone(), has_parents);
    let redeemed = store.write_call(Key::Id(call), data, |tx, (attempt, caller, has_parents)| {
        Box::pin(async {
            let mut loaded = LoadedCall::from_row(calls::by_id(tx, attempt.call).await?);
            // Only the texts beside the permit name its parents.
            let permit = match loaded.progress().permit.filter(|_| *has_parents) {
                Some(index) => Some(entries::permit(tx, attempt.call, index).await?),
                None => None,
            };
            let shown = permit.as_ref().and_then(Record::plaintext);
            if tx.active.is_stopped(shown.map_or(caller, |it| it.decided_caller())) {
                return Err(StepError::AgentStopped.into());
            }
            let agent = &caller.agent;
            loaded.apply(tx, Event::Redeem { attempt: attempt.number, agent }).await.map(drop)
        })
    });
    redeemed.await.map(|()| verified)
}

pub(crate) async fn attempt_of(store: &Store, permit: &SignedPermit) -> Result<Attempt> {
    let SignedPermit { caller, entry: signed, salt } = permit;
    let Ok(Entry { body: Body::Permit(grant), index, .. }) = signed.unverified() else {
        return Err(PermitError::NoPermit.into());
    };
    let subject = grant.decision.subject;
    let (reader, is_held) = entries::holds(store, index, signed).await?;
    if !is_held || signed.verify(reader.active.authority()).is_err() {
        return Err(PermitError::BadSignature.into());
    }
    if subject.caller_context_hash != salt.hide(caller.digest()) {
        return Err(PermitError::OtherCall("caller").into());
    }
    Ok(Attempt { call: subject.call, number: grant.approved_for.attempt })
}
