//! Adds up what calls have counted. A call's one start, a `once_per` key and a budget are all counters.

use std::collections::BTreeMap;
use std::io::{self, Read, Seek, Write};

use permitslip_core::{CallId, Decimal, Fault};

use crate::scratch::{Scratch, Table};

/// What one entry adds to one counter.
#[derive(Clone, Copy)]
pub(crate) struct Increment {
    pub counter: [u8; 16],
    pub bucket: i64,
    pub amount: Decimal,
    /// The oldest bucket that still counts.
    pub since: i64,
    /// The total that the entry says it found. The buckets must hold no more.
    pub seen: Decimal,
    pub kind: CounterKind,
}

/// What is counted, which says what a total above [`Increment::seen`] means.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum CounterKind {
    Unchecked,
    Call,
    Key,
    Budget,
}

/// The first entry that found more than it says.
pub(crate) fn first_fault<S: Read + Write + Seek>(
    scratch: &mut Scratch<S>,
) -> io::Result<Option<(u64, Fault)>> {
    let mut faults = Vec::new();
    for key in 0..=u8::MAX {
        let mut totals = Totals::default();
        scratch.read(Table::Counters, key, |block| {
            totals.add(block);
            Ok(())
        })?;
        faults.extend(totals.fault);
    }
    Ok(faults.into_iter().min_by_key(|(index, _)| *index))
}

/// The counters of one partition, by bucket.
#[derive(Default)]
struct Totals {
    buckets: BTreeMap<([u8; 16], i64), Decimal>,
    fault: Option<(u64, Fault)>,
}

impl Totals {
    fn add(&mut self, mut block: &[u8]) {
        while let Some((index, increment)) = Increment::read(&mut block) {
            let Increment { counter, bucket, amount, since, .. } = increment;
            let past = (counter, i64::MIN)..(counter, since);
            self.buckets.extract_if(past, |_, _| true).for_each(drop);
            let live = self.buckets.range((counter, since)..=(counter, i64::MAX));
            let total = live.fold(Decimal::ZERO, |sum, (_, it)| sum.saturating_add(*it));
            if self.fault.as_ref().is_none_or(|(first, _)| index < *first) {
                self.fault = increment.fault(total).map(|it| (index, it)).or(self.fault.take());
            }
            let sum = self.buckets.entry((counter, bucket)).or_default();
            *sum = sum.saturating_add(amount);
        }
    }
}

impl Increment {
    /// Takes something of which there is only one.
    pub(crate) fn single(counter: [u8; 16], kind: CounterKind) -> Self {
        Self { counter, bucket: 0, amount: Decimal::ONE, since: 0, seen: Decimal::ZERO, kind }
    }

    /// A call's first permit, or its end if it had none.
    pub(crate) fn of_call(call: CallId, is_permit: bool) -> Self {
        Self::single(call.0, if is_permit { CounterKind::Call } else { CounterKind::Unchecked })
    }

    /// The increments of one counter must come in the ledger's order.
    pub(crate) fn record<S: Read + Write + Seek>(self, index: u64, scratch: &mut Scratch<S>) {
        scratch.add(Table::Counters, self.counter[0], |out| self.write(index, out));
    }

    /// Gives the amount back.
    pub(crate) fn reversed(self) -> Self {
        Self { amount: -self.amount, kind: CounterKind::Unchecked, ..self }
    }

    fn fault(&self, total: Decimal) -> Option<Fault> {
        // A sum of 28 digits is rounded, and the gate may have added in another order.
        let is_above = || total.saturating_sub(self.seen) > total.abs() * Decimal::new(1, 24);
        match self.kind {
            _ if total <= self.seen => None,
            CounterKind::Call => Some(Fault::PermitAfterEnd),
            CounterKind::Key => Some(Fault::Forbidden("another call held its `once_per` key")),
            CounterKind::Budget if is_above() => {
                Some(Fault::OtherUsage { recorded: self.seen, total })
            }
            CounterKind::Budget | CounterKind::Unchecked => None,
        }
    }

    fn write(&self, index: u64, out: &mut Vec<u8>) {
        out.extend([self.counter, self.amount.serialize(), self.seen.serialize()].as_flattened());
        let numbers = [index.to_le_bytes(), self.bucket.to_le_bytes(), self.since.to_le_bytes()];
        out.extend(numbers.as_flattened());
        out.push(self.kind as u8);
    }

    fn read(bytes: &mut &[u8]) -> Option<(u64, Self)> {
        let counter = take(bytes)?;
        let [amount, seen] = [take(bytes)?, take(bytes)?].map(Decimal::deserialize);
        let index = u64::from_le_bytes(take(bytes)?);
        let [bucket, since] = [take(bytes)?, take(bytes)?].map(i64::from_le_bytes);
        let kinds =
            [CounterKind::Unchecked, CounterKind::Call, CounterKind::Key, CounterKind::Budget];
        let kind = *kinds.get(usize::from(u8::from_le_bytes(take(bytes)?)))?;
        Some((index, Self { counter, bucket, amount, since, seen, kind }))
    }
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    let (first, rest) = bytes.split_first_chunk()?;
    *bytes = rest;
    Some(*first)
}

#[cfg(test)]
mod tests {
    use permitslip_core::Digest;

    use super::*;

    #[test]
    fn a_repeat_is_found_among_more_increments_than_memory_holds() {
        let call = |n: u64| CallId(Digest::of(&[&n.to_le_bytes()]).prefix());
        let mut file = io::Cursor::new(Vec::new());
        let mut scratch = Scratch::new(&mut file);
        for index in 0..40_000 {
            Increment::of_call(call(index % 39_000), true).record(index, &mut scratch);
            if index % 1000 == 0 {
                scratch.flush().unwrap();
            }
        }
        assert_eq!(first_fault(&mut scratch).unwrap(), Some((39_000, Fault::PermitAfterEnd)));
        assert!(file.get_ref().len() > 256 * crate::scratch::BLOCK);
    }
}
