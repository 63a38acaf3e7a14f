//! Resolving an approved call as not done, by the votes that approving it took.

use permitslip_core::{
    Body, CallId, CastVote, Choice, Detail, Event, RecordedVote, Requirement, StepError, Vote,
    VoteError,
};

use super::transition::LoadedCall;
use crate::error::Result;
use crate::store::{Store, Tx, entries, findings};

/// Checks that one person's word may resolve a call as not done.
pub(crate) async fn check_needless(tx: &mut Tx, call: CallId) -> Result<()> {
    let Some(finding) = findings::of(tx.db(), call).await? else { return Ok(()) };
    let missing: Vec<_> =
        finding.missing(tx.active.authority()).iter().map(Requirement::to_string).collect();
    Err(StepError::NeedsVotes(call, missing.join(" and ")).into())
}

pub(crate) async fn vote(store: &Store, cast: CastVote) -> Result<Vec<Requirement>> {
    store.write(cast, |tx, cast| Box::pin(count(tx, cast))).await
}

async fn count(tx: &mut Tx, CastVote { reason, signed }: &CastVote) -> Result<Vec<Requirement>> {
    let (vote, active, index) = (&signed.vote, tx.active.clone(), tx.size());
    let mut loaded = LoadedCall::load(tx, vote.subject.call).await?;
    let resolve = || Event::Resolve { happened: false, actor: &vote.approver, reason };
    let world = loaded.row.snapshot(tx)?;
    loaded.step(resolve(), &world)?;
    let salt = world.salt;
    let mut finding = findings::of(tx.db(), loaded.id()).await?.ok_or(StepError::NoRequest)?;
    if vote.verdict != Choice::Approve || vote.standing.is_some() {
        return Err(VoteError::OtherRequest.into());
    }
    if reason.len() > Vote::MAX_REASON || salt.hide_text(reason) != vote.reason_hash {
        return Err(VoteError::BadReason.into());
    }
    if finding.votes.iter().all(|it| it.vote != *vote) {
        finding.counter(active.authority()).verify(signed, index)?;
        let earlier = entries::of_call(tx.db(), loaded.id()).await?;
        if earlier.iter().any(|it| matches!(&it.entry.body, Body::Vote(it) if it.vote == *vote)) {
            return Err(VoteError::Void.into());
        }
        finding.votes.push(RecordedVote { index, signed: signed.clone(), widened: true });
        tx.append(Body::Vote(signed.clone()), Some(Detail::Note { salt, text: reason.clone() }))
            .await?;
    }
    let missing = finding.missing(active.authority());
    if missing.is_empty() {
        loaded.apply(tx, resolve()).await?;
    }
    Ok(missing)
}
