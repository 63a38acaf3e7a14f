//! The one function that moves a call, and the events that follow a permit.

use super::draft::Draft;
use super::{dispatch, lasting, voting};
use crate::{
    Amendment, AttemptResult, AttemptStatus, Body, CallState, CastVote, Closed, Dispatch,
    OutcomeRef, Reply, Reservation, Snapshot, State, StepError, Transition,
};

/// Something that happens to a call.
pub enum Event<'a> {
    /// Its caller asks to run the tool.
    Dispatch(&'a Dispatch<'a>),
    /// An executor uses an attempt's permit up.
    Redeem {
        /// The attempt's number.
        attempt: u32,
        /// The agent that the permit was given to.
        agent: &'a str,
    },
    /// An attempt says what it did.
    Report {
        /// The attempt's number.
        attempt: u32,
        /// What it says.
        result: &'a AttemptResult,
    },
    /// Its caller gives it up.
    Settle {
        /// Why.
        reason: &'a str,
    },
    /// A person says what became of an unknown outcome.
    Resolve {
        /// Whether the tool did its work.
        happened: bool,
        /// The person.
        actor: &'a str,
        /// How they know.
        reason: &'a str,
    },
    /// An approver votes on its request.
    Vote(&'a CastVote),
    /// An approver edits its arguments.
    Amend(&'a Amendment<'a>),
    /// A person ends its request's standing approval, or takes its rejection back.
    Revoke {
        /// The person.
        actor: &'a str,
    },
    /// What its waiting request asks about has changed.
    Void {
        /// What has changed.
        reason: &'a str,
    },
    /// The workflow that waits for its request was cancelled.
    Withdraw,
    /// Time has passed.
    Tick,
}

/// What an event does to a call. It reads no clock and no store, and an error changes nothing.
pub fn step(state: State, event: Event<'_>, world: &Snapshot<'_>) -> Result<Transition, StepError> {
    let mut draft = Draft::new(state, world);
    match event {
        Event::Dispatch(dispatch) => {
            let reply = dispatch::answer(&mut draft, dispatch)?;
            return Ok(draft.finish(reply));
        }
        Event::Redeem { attempt, agent } => redeem(&mut draft, attempt, agent)?,
        Event::Report { attempt, result } => report(&mut draft, attempt, result),
        Event::Settle { reason } => settle(&mut draft, reason),
        Event::Resolve { happened, actor, reason } => resolve(&mut draft, happened, actor, reason)?,
        Event::Vote(vote) => voting::count(&mut draft, vote)?,
        Event::Amend(amendment) => voting::amend(&mut draft, amendment)?,
        Event::Revoke { actor } => lasting::revoke(&mut draft, actor)?,
        Event::Void { reason } => {
            draft.expire_overdue();
            if draft.is_waiting() {
                draft.close(Closed::Void, reason);
            }
        }
        Event::Withdraw => {
            draft.expire_overdue();
            if draft.is_waiting() {
                draft.close_quietly(Closed::Withdrawn, "the workflow stopped waiting for approval");
            }
        }
        Event::Tick => draft.expire_overdue(),
    }
    Ok(draft.finish(Reply::Recorded))
}

fn redeem(draft: &mut Draft<'_>, attempt: u32, agent: &str) -> Result<(), StepError> {
    let call = &draft.state.call;
    let is_latest = call.attempts == attempt && call.unreported.contains(&attempt);
    if !matches!(call.state, CallState::Running { .. }) || !is_latest || call.redeemed == attempt {
        return Err(StepError::Spent);
    }
    if draft.world.authority.hold(agent).is_some() {
        return Err(StepError::AgentStopped);
    }
    draft.record(Body::Redemption { attempt, call: draft.world.call }, None);
    Ok(())
}

/// A report counts however late it comes, and once.
fn report(draft: &mut Draft<'_>, attempt: u32, result: &AttemptResult) {
    if !draft.state.call.unreported.contains(&attempt) {
        return;
    }
    let (fate, text) = result.parts();
    let declined = matches!(result, AttemptResult::Declined(_));
    let outcome = |call, text_hash, discarded| Body::Outcome {
        attempt,
        call,
        declined,
        discarded,
        fate,
        text_hash,
    };
    match result {
        AttemptResult::Done(whole) if draft.state.call.discards_result => {
            let Snapshot { call, salt, .. } = *draft.world;
            draft.record(outcome(call, salt.hide_result(whole), true), None);
        }
        _ => draft.record_text(text, |call, text_hash| outcome(call, text_hash, false)),
    }
    draft.reservation = match (fate, &draft.state.call.state) {
        (
            AttemptStatus::NoEffect,
            CallState::Retrying | CallState::Ended(OutcomeRef::NoEffect { .. }),
        ) => Some(Reservation::Release),
        (AttemptStatus::NoEffect | AttemptStatus::Unknown, _) => None,
        _ => Some(Reservation::Restore),
    };
}

fn settle(draft: &mut Draft<'_>, reason: &str) {
    draft.expire_overdue();
    if draft.is_waiting() {
        draft.close(Closed::Withdrawn, reason);
    }
    if !draft.state.call.state.is_final() {
        draft.settle(reason);
    }
}

fn resolve(
    draft: &mut Draft<'_>,
    happened: bool,
    actor: &str,
    reason: &str,
) -> Result<(), StepError> {
    let Snapshot { call, now, .. } = *draft.world;
    match &draft.state.call.state {
        state if state.unknown_since(now).is_some() => {}
        CallState::Running { due } => return Err(StepError::MayStillReport(call, *due)),
        _ => return Err(StepError::NotUnknown(call)),
    }
    let (fate, finding, reservation) = match happened {
        true => (AttemptStatus::Done, "it was done", Reservation::Restore),
        false => (AttemptStatus::NoEffect, "nothing happened", Reservation::Release),
    };
    let text = format!("a person found that {finding}: {reason}");
    let actor = actor.into();
    draft.record_text(&text, |call, text_hash| Body::Resolution { actor, call, fate, text_hash });
    draft.reservation = Some(reservation);
    Ok(())
}
