//! What permits reserve: shares of budgets, and `once_per` keys.

use permitslip_core::{Call, CallId, Charge, Decimal, Digest, Time, Usage};
use serde::{Deserialize, Serialize};
use sqlx::AnyConnection;

use super::calls::CallRow;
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
            let mut total = used(&mut self.db, charge, self.now).await?;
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
                query.bind(row.id.to_string()).bind(self.now.0).execute(self.writing()).await?;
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
                    .execute(self.writing())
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
        query.bind(claim.sameness.to_string()).execute(self.writing()).await?;
        Ok(())
    }

    /// Says whether the bucket is new.
    async fn add(&mut self, share: &Share, sign: Decimal) -> Result<bool> {
        let counter = share.counter.to_string();
        let query =
            sqlx::query_scalar("SELECT total FROM budgets WHERE counter = $1 AND bucket = $2");
        let before: Option<String> =
            query.bind(&counter).bind(share.bucket).fetch_optional(&mut self.db).await?;
        let is_new = before.is_none();
        let before: Decimal = before.as_deref().map_or(Ok(Decimal::ZERO), parsed)?;
        let total = before.saturating_add(sign.saturating_mul(parsed(&share.amount)?));
        let sql = "INSERT INTO budgets VALUES ($1, $2, $3) ON CONFLICT (counter, bucket) DO UPDATE SET total = $3";
        sqlx::query(sql)
            .bind(&counter)
            .bind(share.bucket)
            .bind(total.to_string())
            .execute(self.writing())
            .await?;
        Ok(is_new)
    }
}

/// What all calls hold of a budget within its window.
pub(crate) async fn used(db: &mut AnyConnection, charge: &Charge, now: Time) -> Result<Decimal> {
    let query = sqlx::query_scalar("SELECT total FROM budgets WHERE counter = $1 AND bucket >= $2");
    let query = query.bind(charge.key.to_string()).bind(charge.window.first_bucket(now));
    let totals: Vec<String> = query.fetch_all(db).await?;
    totals.iter().try_fold(Decimal::ZERO, |sum, total| Ok(sum.saturating_add(parsed(total)?)))
}
