//! What permits reserve and reports give back, worked out again from the calls themselves.
//!
//! Wherever the ledger does not show what was held, as for an erased call, this counts less than
//! the gate did and never more. So a recorded total that is below this count is false.

use std::collections::HashMap;
use std::io::{Read, Seek, Write};

use permitslip_core::{
    AttemptStatus, Body, CallId, DecisionPlaintext, Digest, Entry, Grant, Screened,
};

use crate::counters::{CounterKind, Increment};
use crate::scratch::Scratch;

/// What an entry does to its call's reservations.
pub(crate) struct ReservationEvent {
    call: CallId,
    index: u64,
    kind: EventKind,
}

enum EventKind {
    Permit(Vec<Increment>),
    Outcome(AttemptStatus),
    Resolution(AttemptStatus),
}

/// The reservations of the calls that have an attempt out.
#[derive(Default)]
pub(crate) struct Reservations(HashMap<CallId, Reserved>);

#[derive(Default)]
struct Reserved {
    unreported: u32,
    increments: Vec<Increment>,
}

impl ReservationEvent {
    /// `increments` are those of a permit that was decided again.
    pub(crate) fn of(entry: &Entry, increments: Option<Vec<Increment>>) -> Option<Self> {
        let kind = match entry.body {
            Body::Permit(_) => EventKind::Permit(increments?),
            Body::Outcome { fate, .. } => EventKind::Outcome(fate),
            Body::Resolution { fate, .. } => EventKind::Resolution(fate),
            _ => return None,
        };
        Some(Self { call: entry.body.call()?, index: entry.index, kind })
    }
}

impl Reservations {
    pub(crate) fn follow<S: Read + Write + Seek>(
        &mut self,
        next: ReservationEvent,
        scratch: &mut Scratch<S>,
    ) {
        let ReservationEvent { call, index, kind } = next;
        let mut reserved = self.0.remove(&call).unwrap_or_default();
        match kind {
            EventKind::Permit(mut increments) => {
                increments
                    .retain(|new| reserved.increments.iter().all(|old| old.counter != new.counter));
                increments.iter().for_each(|increment| increment.record(index, scratch));
                increments.retain(|increment| {
                    increment.kind != CounterKind::Call && !increment.amount.is_zero()
                });
                reserved.increments.extend(increments);
                reserved.unreported += 1;
            }
            EventKind::Outcome(AttemptStatus::Unknown) => {}
            EventKind::Outcome(AttemptStatus::NoEffect) if reserved.unreported > 1 => {
                reserved.unreported -= 1
            }
            EventKind::Outcome(AttemptStatus::NoEffect)
            | EventKind::Resolution(AttemptStatus::NoEffect) => {
                return reserved
                    .increments
                    .into_iter()
                    .for_each(|increment| increment.reversed().record(index, scratch));
            }
            EventKind::Outcome(_) | EventKind::Resolution(_) => return,
        }
        if reserved.unreported > 0 {
            self.0.insert(call, reserved);
        }
    }
}

/// All that a permit adds to counters. `screened` is missing if an observed call failed before its rules.
pub(crate) fn increments(
    grant: &Grant,
    shown: &DecisionPlaintext,
    screened: Option<&Screened<'_>>,
) -> Vec<Increment> {
    let (subject, mut increments) = (&grant.decision.subject, Vec::<Increment>::new());
    let (run, tool) = (&subject.run, subject.tool.as_str());
    for charge in screened.into_iter().flat_map(Screened::charges) {
        let counter = charge.key.prefix();
        let recorded = shown.context.usage.of(charge);
        // Two counters of one scope share a total, and both were read before either was added to.
        let own = increments.iter().filter(|it| it.counter == counter);
        let seen = own.fold(recorded, |sum, it| sum.saturating_add(it.amount));
        increments.push(Increment {
            counter,
            bucket: charge.bucket,
            amount: charge.amount,
            since: charge.first_bucket,
            seen,
            kind: CounterKind::Budget,
        });
    }
    if let Some(key) = screened.and_then(Screened::once_per).filter(|_| !grant.not_enforced) {
        let key = Digest::of_fields("key", &[&run.namespace, tool, key]);
        increments.push(Increment::single(key.prefix(), CounterKind::Key));
    }
    // A store that has forgotten a call gives it a new id, so it is known by what it asked.
    if grant.approved_for.attempt == 1 {
        let asked = shown.asked.as_ref().unwrap_or(&shown.args);
        let texts = Digest::of(&[&asked.digest().0, &shown.caller.digest().0]).to_string();
        let (label, place) = match shown.context.occurrence {
            Some(nth) => ("occurrence", nth.to_string()),
            None => ("step", subject.step_index.clone()),
        };
        let fields = [&run.namespace, &run.workflow_id, &run.run_id, &place, tool, &texts];
        increments
            .push(Increment::single(Digest::of_fields(label, &fields).prefix(), CounterKind::Call));
    }
    increments
}
