//! Counters in memory, for calls that are decided and never run.

use std::collections::{BTreeMap, HashMap};

use permitslip_core::{Charge, Decimal, Digest, Usage};

/// Each counter's buckets.
#[derive(Default)]
pub(crate) struct Totals(HashMap<Digest, BTreeMap<i64, Decimal>>);

impl Totals {
    /// The totals of the counters that these charges add to.
    pub fn usage(&self, charges: &[Charge]) -> Usage {
        let total = |charge: &Charge| {
            let buckets = self.0.get(&charge.key).into_iter();
            let live = buckets.flat_map(|it| it.range(charge.first_bucket..));
            live.fold(Decimal::ZERO, |sum, (_, total)| sum.saturating_add(*total))
        };
        Usage(charges.iter().map(|it| (it.usage_name().into(), total(it))).collect())
    }

    pub fn add(&mut self, charges: &[Charge]) {
        for charge in charges {
            let buckets = self.0.entry(charge.key).or_default();
            *buckets = buckets.split_off(&charge.first_bucket);
            let total = buckets.entry(charge.bucket).or_default();
            *total = total.saturating_add(charge.amount);
        }
    }
}
