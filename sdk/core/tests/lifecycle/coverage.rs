//! What the walk must meet, so that no promise holds for want of a case.

use std::collections::BTreeSet;

use permitslip_core::{
    Body, CallState, Door, Event, OutcomeRef, Reply, RequestState, StepError, VoteError, WaitReason,
};

use crate::promises::Move;

/// Defines a function that names each variant, and the list of those names. The match is
/// exhaustive, so a new variant must be named here, and then the walk must reach it.
macro_rules! named {
    ($list:ident, $function:ident($type:ty) { $($pattern:pat => $name:literal,)* }) => {
        const $list: &[&str] = &[$($name),*];

        pub fn $function(value: $type) -> &'static str {
            match value { $($pattern => $name),* }
        }
    };
}

named!(EVENTS, event_name(&Event<'_>) {
    Event::Dispatch(_) => "dispatch",
    Event::Redeem { .. } => "redeem",
    Event::Report { .. } => "report",
    Event::Settle { .. } => "settle",
    Event::Resolve { .. } => "resolve",
    Event::Vote(_) => "vote",
    Event::Amend(_) => "amend",
    Event::Void { .. } => "void",
    Event::Revoke { .. } => "revoke",
    Event::Withdraw => "withdraw",
    Event::Tick => "tick",
});

named!(CALL_STATES, call_state_name(&CallState) {
    CallState::Undecided => "Undecided",
    CallState::Escalated => "Escalated",
    CallState::Running { .. } => "Running",
    CallState::Retrying => "Retrying",
    CallState::Uncertain { .. } => "Uncertain",
    CallState::Abandoned { .. } => "Abandoned",
    CallState::Ended(_) => "Ended",
});

named!(REQUEST_STATES, request_state_name(RequestState) {
    RequestState::Waiting => "Waiting",
    RequestState::Approved { .. } => "Approved",
    RequestState::Rejected => "Rejected",
    RequestState::Expired => "Expired",
    RequestState::Withdrawn => "Withdrawn",
    RequestState::Void => "Void",
});

named!(OUTCOMES, outcome_name(&OutcomeRef) {
    OutcomeRef::Done { .. } => "done",
    OutcomeRef::FoundDone => "found done",
    OutcomeRef::HandedOver => "handed over",
    OutcomeRef::Failed { .. } => "failed",
    OutcomeRef::NoEffect { .. } => "no effect",
    OutcomeRef::Refused { .. } => "refused",
    OutcomeRef::Repeats { .. } => "repeats",
});

named!(REPLIES, reply_name(&Reply) {
    Reply::Run(_) => "run",
    Reply::Wait(WaitReason::Approval { .. }) => "wait for approval",
    Reply::Wait(WaitReason::Thaw) => "wait for a thaw",
    Reply::Wait(WaitReason::Running { .. }) => "wait for an attempt",
    Reply::NeedsFacts(_) => "needs facts",
    Reply::BadToken(_) => "bad token",
    Reply::Recorded => "recorded",
});

/// The cases that the promises are about.
type Case = (&'static str, fn(&Move<'_>) -> bool);

const CASES: [Case; 8] = [
    ("a permit on two votes", |it| cited_votes(it) == Some(2)),
    ("a permit for an edit", |it| cited_votes(it).is_some() && it.before.history.edit.is_some()),
    ("a second permit on one approval", |it| {
        cited_votes(it) > Some(0) && !it.before.history.attempts.is_empty()
    }),
    ("a permit after an attempt in doubt", |it| {
        cited_votes(it).is_some() && !it.before.history.nothing_ran()
    }),
    ("a result after a person found none", |it| {
        it.after.history.finding == Some(false) && it.after.history.has_effect()
    }),
    ("an approval that ran out", |it| {
        let code = permitslip_core::Refusal::APPROVAL_EXPIRED;
        it.stepped.bodies().any(|body| matches!(body, Body::Denial(it) if it.code == code))
    }),
    ("a void vote that comes again", |it| {
        it.stepped.reply == Err(StepError::Vote(VoteError::Void))
    }),
    ("a spent permit", |it| {
        it.before.history.is_latest_redeemed && it.stepped.reply == Err(StepError::Spent)
    }),
];

/// How many votes the step's permit cites, if it gave one.
fn cited_votes(step: &Move<'_>) -> Option<usize> {
    step.stepped.bodies().find_map(|body| match body {
        Body::Permit(grant) => Some(grant.approval.as_ref().map_or(0, |it| it.votes.len())),
        _ => None,
    })
}

#[derive(Default)]
pub struct Coverage(BTreeSet<&'static str>);

impl Coverage {
    pub fn note(&mut self, step: &Move<'_>) {
        self.0.extend(step.stepped.reply.as_ref().map(reply_name));
        self.0.extend(CASES.iter().filter(|(_, is_met)| is_met(step)).map(|(name, _)| name));
        // An event or a state counts only where a step recorded something.
        if step.stepped.entries.is_empty() {
            return;
        }
        let state = &step.after.world.state;
        self.0.extend([step.stepped.event, call_state_name(&state.call.state)]);
        self.0.extend(state.request.as_ref().map(|it| request_state_name(it.state())));
        if let CallState::Ended(outcome) = &state.call.state {
            self.0.insert(outcome_name(outcome));
        }
    }

    pub fn missing(&self, door: Door) -> Vec<&'static str> {
        let cases = CASES.map(|(name, _)| name);
        let mut names = [EVENTS, CALL_STATES, REQUEST_STATES, OUTCOMES, REPLIES, &cases].concat();
        names.retain(|&name| name != "bad token" || door == Door::Temporal);
        names.retain(|name| !self.0.contains(name));
        names
    }
}
