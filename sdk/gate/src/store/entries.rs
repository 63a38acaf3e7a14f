//! The ledger's rows.

use std::collections::BTreeMap;
use std::ops::Range;

use futures::TryStreamExt;
use permitslip_core::{CallId, Detail, Digest, Fault, Record, SignedEntry, Time, merkle};

use super::db::{Conn, FromRow, Sql};
use super::{Active, Db, KEYS_AT_ONCE, Reader, Store, Tx, from_json, parsed};
use crate::error::{Error, Result};

/// A page of a bundle ends after this many entries, or once it holds this many bytes.
const PAGE: (i64, i64) = (4096, 8 << 20);

/// The kinds that tell all about a call's requests.
const OF_REQUESTS: &str =
    "AND kind IN ('escalation', 'amendment', 'vote', 'closure', 'revocation')";

/// The columns `idx, text, sig, detail`.
pub(super) type Row = (i64, String, String, Option<String>);

/// An entry as it is stored, not yet checked.
pub(crate) struct StoredEntry {
    pub index: u64,
    pub signed: SignedEntry,
    pub detail: Option<Detail>,
}

impl StoredEntry {
    pub(super) fn read((index, text, sig, detail): Row) -> Result<Self> {
        let index = index as u64;
        let at_fault = |fault| Error::Ledger { index, fault };
        let sig = sig.parse().map_err(|_| at_fault(Fault::BadSignature))?;
        let detail = detail.as_deref().map(from_json).transpose();
        let detail = detail.map_err(|_| at_fault(Fault::OtherDetail))?;
        Ok(Self { index, signed: SignedEntry { sig, text }, detail })
    }

    pub fn verify(self, active: &Active) -> Result<Record> {
        let Self { index, signed, detail } = self;
        Record::verify(index, signed, detail, active.authority())
            .map_err(|fault| Error::Ledger { index, fault })
    }

    /// What the entry says, before its signature is checked.
    pub fn unverified(&self) -> Result<permitslip_core::Entry> {
        let unreadable = |cause: serde_json::Error| Fault::Unreadable(cause.to_string());
        self.signed
            .unverified()
            .map_err(|cause| Error::Ledger { index: self.index, fault: unreadable(cause) })
    }
}

fn verified(rows: Vec<Row>, active: &Active) -> Result<Vec<Record>> {
    rows.into_iter().map(|row| StoredEntry::read(row)?.verify(active)).collect()
}

/// Up to `limit` entries, from the one at `from`.
pub(crate) async fn page(db: Db<'_>, from: u64, limit: u32) -> Result<Vec<Record>> {
    let sql = "SELECT idx, text, sig, detail FROM entries WHERE idx >= $1 ORDER BY idx LIMIT $2";
    let query = Sql::new(sql).bind(from as i64).bind(i64::from(limit));
    verified(query.all(db.conn).await?, db.active)
}

pub(crate) async fn at(db: Db<'_>, index: u64) -> Result<Record> {
    let record = page(db, index, 1).await?.pop().filter(|it| it.entry.index == index);
    record.ok_or(Error::Ledger { index, fault: Fault::Missing })
}

/// The entry at `index`, which a call's row says is one of its own.
pub(crate) async fn of_call_at(db: Db<'_>, call: CallId, index: u64) -> Result<Record> {
    let record = at(db, index).await?;
    let is_own = record.entry.body.call() == Some(call);
    if is_own {
        Ok(record)
    } else {
        Err(Error::damaged(format!("entry {index} is not about call {call}")))
    }
}

/// The query for the permits of these calls that vouch.
pub(super) fn vouching_permits(calls: &[CallId]) -> Option<Sql> {
    let sql = r#"SELECT idx, text, sig, detail FROM entries WHERE text LIKE '%"vouches":true%' AND call_id IN"#;
    (!calls.is_empty()).then(|| Sql::new(sql).list(calls.iter().map(CallId::to_string)))
}

/// [`of_call_at`] for a permit, which may have been read along with the lock.
pub(crate) async fn permit(tx: &mut Tx, call: CallId, index: u64) -> Result<Record> {
    let row = tx.permits.extract_if(.., |row| row.0 == index as i64).next();
    match row.map(|row| StoredEntry::read(row)?.verify(&tx.active)).transpose()? {
        Some(record) if record.entry.body.call() == Some(call) => Ok(record),
        _ => of_call_at(tx.db(), call, index).await,
    }
}

/// The first reports among these entries of a session whose text may hold `part`, which is made of
/// ASCII letters and digits.
pub(crate) async fn reports_with(
    db: Db<'_>,
    session: &str,
    indexes: Range<u64>,
    part: &str,
) -> Result<Vec<Record>> {
    let sql = "SELECT idx, text, sig, detail FROM calls JOIN entries ON call_id = id \
               WHERE session = $1 AND kind = 'outcome' AND idx >= $2 AND idx < $3 AND detail LIKE $4 \
               ORDER BY idx LIMIT 8";
    let query = Sql::new(sql).bind(session).bind(indexes.start as i64).bind(indexes.end as i64);
    verified(query.bind(format!("%{part}%")).all(db.conn).await?, db.active)
}

pub(crate) async fn of_call(db: Db<'_>, call: CallId) -> Result<Vec<Record>> {
    Ok(of_calls(db, &[call], "").await?.remove(&call).unwrap_or_default())
}

/// The entries about the requests of these calls.
pub(super) async fn of_requests(
    db: Db<'_>,
    calls: &[CallId],
) -> Result<BTreeMap<CallId, Vec<Record>>> {
    of_calls(db, calls, OF_REQUESTS).await
}

/// Each entry goes to the call that it names itself, whatever its column says.
pub(super) async fn of_calls(
    db: Db<'_>,
    calls: &[CallId],
    filter: &str,
) -> Result<BTreeMap<CallId, Vec<Record>>> {
    let mut by_call = BTreeMap::<_, Vec<_>>::new();
    for stored in stored_of_calls(db.conn, calls, filter).await? {
        let record = stored.verify(db.active)?;
        if let Some(call) = record.entry.body.call() {
            by_call.entry(call).or_default().push(record);
        }
    }
    Ok(by_call)
}

pub(super) async fn stored_of_calls(
    conn: &mut Conn,
    calls: &[CallId],
    filter: &str,
) -> Result<Vec<StoredEntry>> {
    if calls.is_empty() {
        return Ok(Vec::new());
    }
    let query = Sql::new("SELECT idx, text, sig, detail FROM entries WHERE call_id IN");
    let query =
        query.list(calls.iter().map(CallId::to_string)).then(&format!(" {filter} ORDER BY idx"));
    query.all(conn).await?.into_iter().map(StoredEntry::read).collect()
}

/// The entries at these indexes.
pub(super) async fn stored_at(conn: &mut Conn, indexes: &[u64]) -> Result<Vec<StoredEntry>> {
    let mut rows = Vec::new();
    for indexes in indexes.chunks(KEYS_AT_ONCE) {
        let query = Sql::new("SELECT idx, text, sig, detail FROM entries WHERE idx IN");
        rows.extend(query.list(indexes.iter().map(|&index| index as i64)).all::<Row>(conn).await?);
    }
    rows.into_iter().map(StoredEntry::read).collect()
}

/// A reader, and whether its ledger holds this very entry. It takes one trip.
pub(crate) async fn holds<'a>(
    store: &'a Store,
    index: u64,
    signed: &SignedEntry,
) -> Result<(Reader<'a>, bool)> {
    let query = Sql::new("SELECT idx FROM entries WHERE idx = $1 AND text = $2 AND sig = $3");
    let query = query.bind(index as i64).bind(&signed.text).bind(signed.sig.to_string());
    let (reader, found) = store.reader_with::<i64>(Some(query)).await?;
    Ok((reader, !found.is_empty()))
}

/// The changes among these entries that the head's digest covers: all but those of passports.
pub(super) async fn chained_changes(
    conn: &mut Conn,
    indexes: Range<u64>,
) -> Result<Vec<StoredEntry>> {
    stored_changes(conn, indexes, r#"AND text NOT LIKE '%"to":{"passport":%'"#).await
}

/// The changes of authority among these entries.
pub(crate) async fn changes(db: Db<'_>, indexes: Range<u64>) -> Result<Vec<Record>> {
    stored_changes(db.conn, indexes, "").await?.into_iter().map(|it| it.verify(db.active)).collect()
}

async fn stored_changes(
    conn: &mut Conn,
    indexes: Range<u64>,
    filter: &str,
) -> Result<Vec<StoredEntry>> {
    let query = Sql::new(format!(
        "SELECT idx, text, sig, detail FROM entries \
         WHERE kind = 'change' {filter} AND idx >= $1 AND idx < $2 ORDER BY idx"
    ));
    let query = query.bind(indexes.start as i64).bind(indexes.end as i64);
    query.all(conn).await?.into_iter().map(StoredEntry::read).collect()
}

/// The first entries of `indexes`, as many as make a page, for an auditor to check.
pub(crate) async fn unverified_page(
    db: Db<'_>,
    indexes: Range<u64>,
    with_texts: bool,
) -> Result<Vec<StoredEntry>> {
    let sql = "SELECT idx, CAST(octet_length(text) + coalesce(octet_length(detail), 0) AS BIGINT) \
               FROM entries WHERE idx >= $1 AND idx < $2 ORDER BY idx LIMIT $3";
    let query = Sql::new(sql).bind(indexes.start as i64).bind(indexes.end as i64);
    let sizes: Vec<(i64, i64)> = query.bind(PAGE.0).all(db.conn).await?;
    let mut bytes = 0;
    let fitting = sizes.into_iter().take_while(|(_, size)| {
        let has_room = bytes < PAGE.1;
        bytes += size;
        has_room
    });
    let Some((last, _)) = fitting.last() else { return Ok(Vec::new()) };
    let sql = "SELECT idx, text, sig, CASE WHEN $3 > 0 THEN detail END FROM entries \
               WHERE idx >= $1 AND idx <= $2 ORDER BY idx";
    let query = Sql::new(sql).bind(indexes.start as i64).bind(last).bind(i64::from(with_texts));
    query.all(db.conn).await?.into_iter().map(StoredEntry::read).collect()
}

/// Shows `visit` each of these entries that was written in this time, beside the first entry of
/// its call. No tool's result is read.
pub(crate) async fn visit_with_first(
    db: Db<'_>,
    indexes: Range<u64>,
    times: Range<Time>,
    mut visit: impl FnMut(StoredEntry, StoredEntry) -> Result<()>,
) -> Result<()> {
    let sql = "SELECT e.idx, e.text, e.sig, CASE WHEN e.kind <> 'outcome' THEN e.detail END, \
                      f.idx, f.text, f.sig, f.detail \
               FROM entries e JOIN entries f \
               ON f.idx = coalesce((SELECT min(idx) FROM entries WHERE call_id = e.call_id), e.idx) \
               WHERE e.idx >= $1 AND e.idx < $2 AND e.time >= $3 AND e.time < $4 ORDER BY e.idx";
    let query = Sql::new(sql).bind(indexes.start as i64).bind(indexes.end as i64);
    let mut rows = db.conn.stream(query.bind(times.start.0).bind(times.end.0)).await?;
    while let Some(row) = rows.try_next().await? {
        let (own, first) = FromRow::from_row(row)?;
        visit(StoredEntry::read(own)?, StoredEntry::read(first)?)?;
    }
    Ok(())
}

pub(crate) async fn votes_on(db: Db<'_>, call: CallId) -> Result<Vec<Record>> {
    Ok(of_calls(db, &[call], "AND kind = 'vote'").await?.remove(&call).unwrap_or_default())
}

/// The first decisions of some calls, from the entry at `from`. Later ones are a call's retries,
/// or follow its approval.
pub(crate) async fn first_decisions(db: Db<'_>, from: u64, since: Time) -> Result<Vec<Record>> {
    let sql = "SELECT idx, text, sig, detail FROM entries AS entry \
               WHERE idx >= $1 AND time >= $2 AND kind IN ('permit', 'denial', 'escalation') \
               AND NOT EXISTS (SELECT 1 FROM entries WHERE call_id = entry.call_id AND idx < entry.idx) \
               ORDER BY idx LIMIT 64";
    verified(Sql::new(sql).bind(from as i64).bind(since.0).all(db.conn).await?, db.active)
}

/// How many of these entries there are of each kind, in each period of `width` milliseconds.
pub(crate) async fn count_kinds(
    db: Db<'_>,
    indexes: Range<u64>,
    width: i64,
) -> Result<Vec<(i64, String, u64)>> {
    let sql =
        "SELECT time / $1, kind, count(*) FROM entries WHERE idx >= $2 AND idx < $3 GROUP BY 1, 2";
    let query = Sql::new(sql).bind(width).bind(indexes.start as i64).bind(indexes.end as i64);
    let counts: Vec<(i64, String, i64)> = query.all(db.conn).await?;
    Ok(counts.into_iter().map(|(period, kind, count)| (period, kind, count as u64)).collect())
}

/// The first entry written at or after `time`. Bisecting spares every call an index on the time.
#[cfg(feature = "inbox")]
pub(crate) async fn first_since(db: Db<'_>, time: Time) -> Result<u64> {
    let (mut low, mut high) = (0, db.head.ledger.size());
    while low < high {
        let middle = low.midpoint(high);
        let query = Sql::new("SELECT time FROM entries WHERE idx = $1").bind(middle as i64);
        let found: Option<i64> = query.optional(db.conn).await?;
        (low, high) = if found < Some(time.0) { (middle + 1, high) } else { (low, middle) };
    }
    Ok(low)
}

/// The hashes of some spans of the Merkle tree, from the nodes that were stored with the entries.
pub(crate) async fn hashes(db: Db<'_>, spans: Vec<Range<u64>>) -> Result<Vec<Digest>> {
    let mut hashes = Vec::new();
    for span in spans {
        let mut peaks = Vec::new();
        for (index, level) in merkle::peaks(span) {
            let query = Sql::new("SELECT text, sig, nodes FROM entries WHERE idx = $1");
            let row: Option<(String, String, String)> =
                query.bind(index as i64).optional(db.conn).await?;
            let (text, sig, nodes) = row.ok_or(Error::Ledger { index, fault: Fault::Missing })?;
            let leaf = SignedEntry { sig: parsed(&sig)?, text }.hash();
            let node = [leaf].into_iter().chain(from_json::<Vec<_>>(&nodes)?).nth(level as usize);
            peaks.push(node.ok_or_else(|| Error::damaged(format!("entry {index} lacks a node")))?);
        }
        hashes.push(merkle::join(&peaks));
    }
    Ok(hashes)
}

/// Drops the texts beside a call's entries, and says how many entries had some.
pub(crate) async fn erase(tx: &mut Tx, call: CallId) -> Result<u64> {
    tx.permits.clear();
    let sql =
        "UPDATE entries SET detail = NULL WHERE call_id = $1 AND detail IS NOT NULL RETURNING idx";
    Ok(Sql::new(sql).bind(call.to_string()).all::<i64>(tx.writing()).await?.len() as u64)
}
