//! What permits reserve: shares of budgets, and `once_per` keys.

use std::collections::{BTreeMap, BTreeSet};

use permitslip_core::{CallId, Charge, Decimal, Digest, OncePerKey, Reservation, Usage};
use serde::{Deserialize, Serialize};

use super::calls::CallRow;
use super::db::{Cell, Conn, FromRow, Row, Sql};
use super::{Tx, parsed};
use crate::error::Result;
use crate::keys::LookupKey;

/// What one call has reserved. Its hashes are keyed.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Reservations {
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

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Claim {
    key: Digest,
    #[serde(rename = "sameness")]
    content: Digest,
}

/// The budgets and the `once_per` key that a call will probably need, so that they can be read
/// along with the lock.
#[derive(Clone, Default)]
pub(crate) struct Needs {
    /// Each counter, with the first bucket of its window.
    counters: Vec<(Digest, i64)>,
    claim: Option<Digest>,
}

/// The budgets and claims that a transaction has read or changed.
#[derive(Default)]
pub(super) struct ReservationCache {
    /// The call that holds each key that was read, with the hash of its content.
    claims: BTreeMap<Digest, Option<(CallId, String)>>,
    /// The oldest bucket that was read of each counter.
    read_from: BTreeMap<Digest, i64>,
    totals: BTreeMap<(Digest, i64), Decimal>,
    changed: BTreeSet<(Digest, i64)>,
}

impl Reservations {
    /// Keys the plain hashes of format 1.
    pub(super) fn keyed(mut self, key: &LookupKey) -> Self {
        self.shares.iter_mut().for_each(|share| share.counter = key.hide(share.counter));
        self.claim =
            self.claim.map(|it| Claim::of(OncePerKey { key: it.key, content: it.content }, key));
        self
    }
}

impl Claim {
    fn of(plain: OncePerKey, key: &LookupKey) -> Self {
        Self { key: key.hide(plain.key), content: key.hide(plain.content) }
    }
}

impl Needs {
    pub fn new(key: &LookupKey, charges: &[Charge], once_per: Option<OncePerKey>) -> Self {
        let counters = charges.iter().map(|it| (key.hide(it.key), it.first_bucket));
        Self { counters: counters.collect(), claim: once_per.map(|it| key.hide(it.key)) }
    }
}

/// Reads budgets and claims, with one query for the claims and one for each start of a window.
pub(super) struct Reading {
    claims: BTreeSet<Digest>,
    counters: BTreeMap<i64, BTreeSet<Digest>>,
}

impl Reading {
    pub fn of<'a>(needs: impl IntoIterator<Item = &'a Needs>) -> Self {
        let mut reading = Self { claims: BTreeSet::new(), counters: BTreeMap::new() };
        for Needs { counters, claim } in needs {
            reading.claims.extend(claim);
            for &(counter, first) in counters {
                reading.counters.entry(first).or_default().insert(counter);
            }
        }
        reading
    }

    pub fn queries(&self) -> Vec<Sql> {
        let budgets = self.counters.iter().map(|(&first, counters)| {
            let sql =
                "SELECT counter, bucket, total FROM budgets WHERE bucket >= $1 AND counter IN";
            Sql::new(sql).bind(first).list(counters.iter().map(Digest::to_string))
        });
        let claims = (!self.claims.is_empty()).then(|| {
            let query = Sql::new("SELECT claim, call_id, content FROM claims WHERE claim IN");
            query.list(self.claims.iter().map(Digest::to_string))
        });
        budgets.chain(claims).collect()
    }
}

impl ReservationCache {
    /// Takes in the answers to a reading's queries. A total that is known is newer than the store's.
    pub fn learn(&mut self, reading: Reading, answers: Vec<Vec<Row>>) -> Result<()> {
        let mut answers = answers.into_iter();
        for ((first, counters), rows) in reading.counters.into_iter().zip(&mut answers) {
            for row in rows {
                let (counter, bucket, total): (String, i64, String) = FromRow::from_row(row)?;
                self.totals.entry((parsed(&counter)?, bucket)).or_insert(parsed(&total)?);
            }
            for counter in counters {
                let from = self.read_from.entry(counter).or_insert(first);
                *from = first.min(*from);
            }
        }
        let mut claims: BTreeMap<_, _> = reading.claims.into_iter().map(|it| (it, None)).collect();
        for row in answers.flatten() {
            let (claim, call, content): (String, String, String) = FromRow::from_row(row)?;
            claims.insert(parsed(&claim)?, Some((parsed(&call)?, content)));
        }
        self.claims.extend(claims);
        Ok(())
    }

    pub fn unwritten(&mut self) -> Vec<Sql> {
        let row = |(counter, bucket): (Digest, i64)| {
            let total = Cell::Text(self.totals.get(&(counter, bucket)).map(Decimal::to_string));
            vec![Cell::text(counter.to_string()), Cell::number(bucket), total]
        };
        let changed = std::mem::take(&mut self.changed).into_iter().map(row).collect();
        let conflict = "ON CONFLICT (counter, bucket) DO UPDATE SET total = excluded.total";
        Sql::inserts("budgets", conflict, changed)
    }

    /// What all calls but the one with `own` hold of each budget within its window.
    async fn usage(
        &mut self,
        conn: &mut Conn,
        key: &LookupKey,
        charges: &[Charge],
        own: &Reservations,
    ) -> Result<Usage> {
        let mut usage = Usage::default();
        for charge in charges {
            let (counter, first) = (key.hide(charge.key), charge.first_bucket);
            self.read(conn, counter, first).await?;
            let buckets = self.totals.range((counter, first)..=(counter, i64::MAX));
            let mut total =
                buckets.fold(Decimal::ZERO, |sum, (_, total)| sum.saturating_add(*total));
            for share in own.shares.iter().filter(|it| it.counter == counter && it.bucket >= first)
            {
                if !own.released {
                    total = total.saturating_sub(parsed(&share.amount)?);
                }
            }
            usage.0.insert(charge.usage_name().into(), total);
        }
        Ok(usage)
    }

    /// Adds a share, or with a sign of -1 takes it away. Says whether its bucket is new.
    async fn add(&mut self, conn: &mut Conn, share: &Share, sign: Decimal) -> Result<bool> {
        let place = (share.counter, share.bucket);
        self.read(conn, share.counter, share.bucket).await?;
        let before = self.totals.get(&place).copied();
        let amount = sign.saturating_mul(parsed(&share.amount)?);
        self.totals.insert(place, before.unwrap_or_default().saturating_add(amount));
        self.changed.insert(place);
        Ok(before.is_none())
    }

    /// Makes a counter's buckets known, from `first` on. A known one is newer than the store's.
    async fn read(&mut self, conn: &mut Conn, counter: Digest, first: i64) -> Result<()> {
        if self.read_from.get(&counter).is_some_and(|&from| from <= first) {
            return Ok(());
        }
        self.fetch(conn, &Needs { counters: vec![(counter, first)], claim: None }).await
    }

    async fn fetch(&mut self, conn: &mut Conn, needs: &Needs) -> Result<()> {
        let reading = Reading::of([needs]);
        let answers = conn.send(reading.queries()).await?;
        self.learn(reading, answers)
    }
}

/// What other calls hold of each budget that `row` would draw on.
pub(crate) async fn usage(tx: &mut Tx, row: &CallRow, charges: &[Charge]) -> Result<Usage> {
    let key = tx.lookup_key().await?;
    tx.reservations.usage(&mut tx.conn, &key, charges, &row.reservations).await
}

/// What all calls hold of these budgets.
#[cfg(feature = "inbox")]
pub(crate) async fn total_usage(
    db: super::Db<'_>,
    key: &LookupKey,
    charges: &[Charge],
) -> Result<Usage> {
    ReservationCache::default().usage(db.conn, key, charges, &Reservations::default()).await
}

/// For each of the budgets that an agent has drawn on most recently, a call that drew on it.
#[cfg(feature = "inbox")]
pub(crate) async fn recent_calls(db: super::Db<'_>, agent: &str) -> Result<Vec<CallId>> {
    let sql = "SELECT call_id FROM agent_budgets WHERE agent = $1 ORDER BY time DESC LIMIT 50";
    super::all_parsed(&Sql::new(sql).bind(agent).all(db.conn).await?)
}

/// Forgets whose call this was.
pub(crate) async fn erase(tx: &mut Tx, call: CallId) -> Result<()> {
    let query = Sql::new("DELETE FROM agent_budgets WHERE call_id = $1").bind(call.to_string());
    query.queue(tx);
    Ok(())
}

/// The call that has taken this key, and whether it had the same arguments and user.
pub(crate) async fn holder(tx: &mut Tx, once_per: OncePerKey) -> Result<Option<(CallId, bool)>> {
    let claim = Claim::of(once_per, &tx.lookup_key().await?);
    if !tx.reservations.claims.contains_key(&claim.key) {
        let needs = Needs { counters: Vec::new(), claim: Some(claim.key) };
        tx.reservations.fetch(&mut tx.conn, &needs).await?;
    }
    let holder = tx.reservations.claims.get(&claim.key).and_then(Option::as_ref);
    Ok(holder.map(|(call, content)| (*call, *content == claim.content.to_string())))
}

/// Changes what a call holds. The caller saves its row.
pub(crate) async fn change(tx: &mut Tx, row: &mut CallRow, change: Reservation) -> Result<()> {
    tx.wrote = true;
    match change {
        Reservation::Take { agent, charges, once_per } => {
            take(tx, row, &agent, &charges, once_per).await
        }
        Reservation::Release => set_released(tx, row, true).await,
        Reservation::Restore => set_released(tx, row, false).await,
    }
}

async fn take(
    tx: &mut Tx,
    row: &mut CallRow,
    agent: &str,
    charges: &[Charge],
    once_per: Option<OncePerKey>,
) -> Result<()> {
    let key = tx.lookup_key().await?;
    if row.reservations.released {
        row.reservations = Reservations::default();
    }
    let held: Vec<_> = row.reservations.shares.iter().map(|share| share.counter).collect();
    for charge in charges.iter().filter(|it| !it.amount.is_zero()) {
        let counter = key.hide(charge.key);
        if held.contains(&counter) {
            continue;
        }
        let share = Share { counter, bucket: charge.bucket, amount: charge.amount.to_string() };
        // Once for each bucket is enough to find the budget again, and spares most calls a write.
        if tx.reservations.add(&mut tx.conn, &share, Decimal::ONE).await? && charge.is_budget() {
            let sql = "INSERT INTO agent_budgets VALUES ($1, $2, $3, $4) \
                       ON CONFLICT (counter) DO UPDATE SET agent = $2, call_id = $3, time = $4";
            let query = Sql::new(sql).bind(counter.to_string());
            let query = query.bind(charge.parent.as_deref().unwrap_or(agent));
            tx.conn.queue([query.bind(row.id.to_string()).bind(tx.now.0)]);
        }
        row.reservations.shares.push(share);
    }
    if let Some(claim) = once_per.map(|plain| Claim::of(plain, &key)) {
        insert_claim(tx, claim, row.id);
        row.reservations.claim = Some(claim);
    }
    Ok(())
}

async fn set_released(tx: &mut Tx, row: &mut CallRow, released: bool) -> Result<()> {
    if row.reservations.released == released {
        return Ok(());
    }
    row.reservations.released = released;
    let sign = if released { Decimal::NEGATIVE_ONE } else { Decimal::ONE };
    for share in &row.reservations.shares {
        tx.reservations.add(&mut tx.conn, share, sign).await?;
    }
    match row.reservations.claim {
        Some(claim) if released => {
            let delete = Sql::new("DELETE FROM claims WHERE claim = $1 AND call_id = $2");
            tx.conn.queue([delete.bind(claim.key.to_string()).bind(row.id.to_string())]);
            tx.reservations.claims.remove(&claim.key);
        }
        Some(claim) => insert_claim(tx, claim, row.id),
        None => {}
    }
    Ok(())
}

fn insert_claim(tx: &mut Tx, claim: Claim, call: CallId) {
    let insert = Sql::new("INSERT INTO claims VALUES ($1, $2, $3) ON CONFLICT DO NOTHING");
    let insert = insert.bind(claim.key.to_string()).bind(call.to_string());
    tx.conn.queue([insert.bind(claim.content.to_string())]);
    tx.reservations.claims.remove(&claim.key);
}
