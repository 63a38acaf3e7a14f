//! Adds up all that calls have drawn, without keeping it in memory.
//!
//! A call's one start, a `once_per` key and a budget are all counters. Each draw on one goes to one
//! of 256 piles in a scratch file, by its counter, and the piles are added up one by one at the end.

use std::collections::BTreeMap;
use std::io::{self, Read, Seek, SeekFrom, Write};

use crate::{CallId, Decimal, Fault};

/// How many bytes a pile gathers before they are written.
const BLOCK: usize = 4096;

/// What one entry adds to one counter.
#[derive(Clone, Copy)]
pub(super) struct Draw {
    pub counter: [u8; 16],
    pub bucket: i64,
    pub amount: Decimal,
    /// The oldest bucket that still counts.
    pub since: i64,
    /// The total that the entry says it found. The buckets must hold no more.
    pub seen: Decimal,
    pub check: Check,
}

/// What a total above [`Draw::seen`] means.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Check {
    Nothing,
    Call,
    Key,
    Budget,
}

pub(super) struct Tally<S> {
    scratch: S,
    written: u64,
    piles: Vec<Pile>,
}

#[derive(Clone, Default)]
struct Pile {
    /// The start and the length of each part in the scratch file.
    blocks: Vec<(u64, usize)>,
    unwritten: Vec<u8>,
}

impl<S: Read + Write + Seek> Tally<S> {
    pub fn new(scratch: S) -> Self {
        Self { scratch, written: 0, piles: vec![Pile::default(); 256] }
    }

    /// The draws on one counter must come in the ledger's order.
    pub fn note(&mut self, index: u64, draw: Draw) {
        if let Some(pile) = self.piles.get_mut(usize::from(draw.counter[0])) {
            draw.write(index, &mut pile.unwritten);
        }
    }

    pub fn flush(&mut self) -> io::Result<()> {
        for Pile { blocks, unwritten } in &mut self.piles {
            if unwritten.len() >= BLOCK {
                self.scratch.write_all(unwritten)?;
                blocks.push((self.written, unwritten.len()));
                self.written += std::mem::take(unwritten).len() as u64;
            }
        }
        Ok(())
    }

    /// The first entry that found more than it says.
    pub fn first_fault(mut self) -> io::Result<Option<(u64, Fault)>> {
        let mut faults = Vec::new();
        for Pile { blocks, unwritten } in self.piles {
            let mut totals = Totals::default();
            for (start, length) in blocks {
                let mut block = vec![0; length];
                self.scratch.seek(SeekFrom::Start(start))?;
                self.scratch.read_exact(&mut block)?;
                totals.add(&block);
            }
            totals.add(&unwritten);
            faults.extend(totals.fault);
        }
        Ok(faults.into_iter().min_by_key(|(index, _)| *index))
    }
}

/// The counters of one pile, by bucket.
#[derive(Default)]
struct Totals {
    buckets: BTreeMap<([u8; 16], i64), Decimal>,
    fault: Option<(u64, Fault)>,
}

impl Totals {
    fn add(&mut self, mut block: &[u8]) {
        while let Some((index, draw)) = Draw::read(&mut block) {
            let Draw { counter, bucket, amount, since, .. } = draw;
            let past = (counter, i64::MIN)..(counter, since);
            self.buckets.extract_if(past, |_, _| true).for_each(drop);
            let live = self.buckets.range((counter, since)..=(counter, i64::MAX));
            let total = live.fold(Decimal::ZERO, |sum, (_, it)| sum.saturating_add(*it));
            if self.fault.as_ref().is_none_or(|(first, _)| index < *first) {
                self.fault = draw.fault(total).map(|it| (index, it)).or(self.fault.take());
            }
            let sum = self.buckets.entry((counter, bucket)).or_default();
            *sum = sum.saturating_add(amount);
        }
    }
}

impl Draw {
    /// Takes something of which there is only one.
    pub fn single(counter: [u8; 16], check: Check) -> Self {
        Self { counter, bucket: 0, amount: Decimal::ONE, since: 0, seen: Decimal::ZERO, check }
    }

    /// A call's first permit, or its end if it had none.
    pub fn of_call(call: CallId, is_permit: bool) -> Self {
        Self::single(call.0, if is_permit { Check::Call } else { Check::Nothing })
    }

    /// Gives the amount back.
    pub fn reversed(self) -> Self {
        Self { amount: -self.amount, check: Check::Nothing, ..self }
    }

    fn fault(&self, total: Decimal) -> Option<Fault> {
        // A sum of 28 digits is rounded, and the gate may have added in another order.
        let is_above = || total.saturating_sub(self.seen) > total.abs() * Decimal::new(1, 24);
        match self.check {
            _ if total <= self.seen => None,
            Check::Call => Some(Fault::PermitAfterEnd),
            Check::Key => Some(Fault::Forbidden("another call held its `once_per` key")),
            Check::Budget if is_above() => Some(Fault::OtherUsage { recorded: self.seen, total }),
            Check::Budget | Check::Nothing => None,
        }
    }

    fn write(&self, index: u64, out: &mut Vec<u8>) {
        out.extend([self.counter, self.amount.serialize(), self.seen.serialize()].as_flattened());
        let numbers = [index.to_le_bytes(), self.bucket.to_le_bytes(), self.since.to_le_bytes()];
        out.extend(numbers.as_flattened());
        out.push(self.check as u8);
    }

    fn read(bytes: &mut &[u8]) -> Option<(u64, Self)> {
        let counter = take(bytes)?;
        let [amount, seen] = [take(bytes)?, take(bytes)?].map(Decimal::deserialize);
        let index = u64::from_le_bytes(take(bytes)?);
        let [bucket, since] = [take(bytes)?, take(bytes)?].map(i64::from_le_bytes);
        let checks = [Check::Nothing, Check::Call, Check::Key, Check::Budget];
        let check = *checks.get(usize::from(u8::from_le_bytes(take(bytes)?)))?;
        Some((index, Self { counter, bucket, amount, since, seen, check }))
    }
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    let (first, rest) = bytes.split_first_chunk()?;
    *bytes = rest;
    Some(*first)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Digest;

    #[test]
    fn a_repeat_is_found_among_more_draws_than_memory_holds() {
        let call = |n: u64| CallId(Digest::of(&[&n.to_le_bytes()]).prefix());
        let mut scratch = io::Cursor::new(Vec::new());
        let mut tally = Tally::new(&mut scratch);
        for index in 0..40_000 {
            tally.note(index, Draw::of_call(call(index % 39_000), true));
            if index % 1000 == 0 {
                tally.flush().unwrap();
            }
        }
        assert_eq!(tally.first_fault().unwrap(), Some((39_000, Fault::PermitAfterEnd)));
        assert!(scratch.get_ref().len() > 256 * BLOCK);
    }
}
