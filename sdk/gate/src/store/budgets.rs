//! What permits reserve: shares of budgets, and `once_per` keys.

use std::collections::{BTreeMap, BTreeSet};

use permitslip_core::{Call, CallId, Charge, Decimal, Digest, Time, Usage};
use serde::{Deserialize, Serialize};
use sqlx::AnyConnection;

use super::calls::CallRow;
use super::rows::{Cell, Script};
use super::{Tx, parsed};
use crate::Result;

/// What one call has reserved.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Holds {
    shares: Vec<Share>,
    claim: Option<Claim>,
    /// They were given back, and are remembered for a late report that something did happen.
    released: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Share {
    counter: Digest,
    bucket: i64,
    amount: String,
}

/// A `once_per` key, as one call would take it.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Claim {
    key: Digest,
    sameness: Digest,
}

/// The budgets that a transaction has read or changed.
#[derive(Default)]
pub(super) struct Totals {
    /// The oldest bucket that was read of each counter.
    read_from: BTreeMap<Digest, i64>,
    totals: BTreeMap<(Digest, i64), Decimal>,
    changed: BTreeSet<(Digest, i64)>,
}

impl Totals {
    /// What all calls hold of a budget within its window.
    pub async fn used(
        &mut self,
        db: &mut AnyConnection,
        of: &Charge,
        now: Time,
    ) -> Result<Decimal> {
        let first = of.window.first_bucket(now);
        self.read(db, of.key, first).await?;
        let totals = self.totals.range((of.key, first)..=(of.key, i64::MAX));
        Ok(totals.fold(Decimal::ZERO, |sum, (_, total)| sum.saturating_add(*total)))
    }

    pub fn flush(&mut self, script: &mut Script) {
        let row = |(counter, bucket): (Digest, i64)| {
            let total = Cell::Text(self.totals.get(&(counter, bucket)).map(Decimal::to_string));
            [Cell::text(counter.to_string()), Cell::number(bucket), total]
        };
        let changed = std::mem::take(&mut self.changed).into_iter().map(row).collect();
        let conflict = "ON CONFLICT (counter, bucket) DO UPDATE SET total = excluded.total";
        script.insert("budgets", conflict, changed);
    }

    /// Makes a counter's buckets known, from `first` on. A known one is newer than the store's.
    async fn read(&mut self, db: &mut AnyConnection, counter: Digest, first: i64) -> Result<()> {
        if self.read_from.get(&counter).is_some_and(|&from| from <= first) {
            return Ok(());
        }
        let sql = "SELECT bucket, total FROM budgets WHERE counter = $1 AND bucket >= $2";
        let query = sqlx::query_as::<_, (i64, String)>(sql).bind(counter.to_string()).bind(first);
        for (bucket, total) in query.fetch_all(db).await? {
            self.totals.entry((counter, bucket)).or_insert(parsed(&total)?);
        }
        self.read_from.insert(counter, first);
        Ok(())
    }
}

impl Claim {
    pub fn of(call: &Call, key: &str) -> Self {
        let args = call.args.digest().to_string();
        let kind = if call.caller.user.is_some() { "user" } else { "agent" };
        Self {
            key: Digest::of_fields("permitslip/claim/1", &[&call.run.namespace, &call.tool, key]),
            sameness: Digest::of_fields(
                "permitslip/sameness/1",
                &[&args, kind, call.caller.principal()],
            ),
        }
    }
}

impl Tx {
    /// What other calls hold of each budget that `row` would draw on.
    pub async fn usage(&mut self, row: &CallRow, charges: &[Charge]) -> Result<Usage> {
        let holds = &row.progress.holds;
        let mut usage = Usage::default();
        for charge in charges {
            let mut total = self.totals.used(&mut self.db, charge, self.now).await?;
            for own in holds.shares.iter().filter(|_| !holds.released) {
                if own.counter == charge.key && own.bucket >= charge.window.first_bucket(self.now) {
                    total = total.saturating_sub(parsed(&own.amount)?);
                }
            }
            usage.0.insert(charge.name.clone(), total);
        }
        Ok(usage)
    }

    /// The call that has taken this key, and whether it had the same arguments and user.
    pub async fn holder(&mut self, claim: Claim) -> Result<Option<(CallId, bool)>> {
        let query = sqlx::query_as("SELECT call_id, sameness FROM claims WHERE claim = $1");
        let row: Option<(String, String)> =
            query.bind(claim.key.to_string()).fetch_optional(&mut self.db).await?;
        row.map(|(call, sameness)| Ok((parsed(&call)?, sameness == claim.sameness.to_string())))
            .transpose()
    }

    /// Reserves what the call does not hold yet.
    pub async fn reserve(
        &mut self,
        row: &mut CallRow,
        agent: &str,
        charges: &[Charge],
        claim: Option<Claim>,
    ) -> Result<()> {
        let holds = &mut row.progress.holds;
        if holds.released {
            *holds = Holds::default();
        }
        let held: Vec<_> = holds.shares.iter().map(|share| share.counter).collect();
        for charge in charges.iter().filter(|it| !it.amount.is_zero() && !held.contains(&it.key)) {
            let (bucket, amount) = (charge.window.bucket(self.now), charge.amount.to_string());
            let share = Share { counter: charge.key, bucket, amount };
            // Once for each bucket is enough to find the budget again, and spares most calls a write.
            if self.add(&share, Decimal::ONE).await? && charge.is_budget() {
                let sql = "INSERT INTO gauges VALUES ($1, $2, $3, $4) \
                           ON CONFLICT (counter) DO UPDATE SET call_id = $3, time = $4";
                let query = sqlx::query(sql).bind(charge.key.to_string()).bind(agent);
                query.bind(row.id.to_string()).bind(self.now.0).execute(self.reserving()).await?;
            }
            holds.shares.push(share);
        }
        if let Some(claim) = claim {
            self.take(claim, row.id).await?;
            holds.claim = Some(claim);
        }
        Ok(())
    }

    /// Gives the call's reservations back because nothing happened, or takes them again because
    /// something did after all.
    pub async fn set_released(&mut self, row: &mut CallRow, released: bool) -> Result<()> {
        let holds = &mut row.progress.holds;
        if std::mem::replace(&mut holds.released, released) == released {
            return Ok(());
        }
        for share in &holds.shares {
            self.add(share, if released { Decimal::NEGATIVE_ONE } else { Decimal::ONE }).await?;
        }
        match holds.claim {
            Some(claim) if released => {
                let query = sqlx::query("DELETE FROM claims WHERE claim = $1 AND call_id = $2");
                query
                    .bind(claim.key.to_string())
                    .bind(row.id.to_string())
                    .execute(self.reserving())
                    .await?;
            }
            Some(claim) => self.take(claim, row.id).await?,
            None => {}
        }
        Ok(())
    }

    async fn take(&mut self, claim: Claim, call: CallId) -> Result<()> {
        let query = sqlx::query("INSERT INTO claims VALUES ($1, $2, $3) ON CONFLICT DO NOTHING");
        let query = query.bind(claim.key.to_string()).bind(call.to_string());
        query.bind(claim.sameness.to_string()).execute(self.reserving()).await?;
        Ok(())
    }

    /// Says whether the bucket is new.
    async fn add(&mut self, share: &Share, sign: Decimal) -> Result<bool> {
        let key = (share.counter, share.bucket);
        self.totals.read(&mut self.db, share.counter, share.bucket).await?;
        let before = self.totals.totals.get(&key).copied();
        let amount = sign.saturating_mul(parsed(&share.amount)?);
        self.totals.totals.insert(key, before.unwrap_or_default().saturating_add(amount));
        self.totals.changed.insert(key);
        self.wrote = true;
        Ok(before.is_none())
    }

    /// The connection, for a change to claims or gauges. Nothing of theirs waits in memory.
    fn reserving(&mut self) -> &mut AnyConnection {
        self.wrote = true;
        &mut self.db
    }
}

/// What all calls hold of a budget within its window.
pub(crate) async fn used(db: &mut AnyConnection, charge: &Charge, now: Time) -> Result<Decimal> {
    Totals::default().used(db, charge, now).await
}
