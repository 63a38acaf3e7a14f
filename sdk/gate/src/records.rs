//! Reading: requests, calls and the ledger. Nothing here takes the ledger's lock.

use std::sync::Arc;

use permitslip_core::{CallId, Fault, Head, RequestId, Verifier};

use crate::store::{self, Store, calls, entries, parsed, requests};
use crate::{Active, Ending, Error, Gate, Record, Request, Result, ending};

/// How many entries are in memory at once while the whole ledger is read.
const PAGE: u32 = 64;

/// Reads the store.
#[derive(Clone, Copy)]
pub struct Records<'a>(pub(crate) &'a Store);

/// What the start of an id names.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Found {
    /// A request.
    Request(RequestId),
    /// A call.
    Call(CallId),
}

impl Gate {
    /// Reads the store.
    pub fn records(&self) -> Records<'_> {
        Records(&self.store)
    }
}

impl Records<'_> {
    /// The policy, passports, approvers and keys of this moment.
    pub async fn active(self) -> Result<Arc<Active>> {
        self.0.active().await
    }

    /// Up to `limit` requests that wait for votes, oldest first, from the one that follows `after`.
    pub async fn pending(self, after: Option<&Request>, limit: u32) -> Result<Vec<Request>> {
        let from = after.map_or(0, |request| request.entry + 1);
        requests::waiting(&mut *self.0.reader().await?, self.0.clock.now(), from, limit).await
    }

    /// One request. If its deadline has passed it reads as expired, even before that is recorded.
    pub async fn request(self, id: RequestId) -> Result<Request> {
        Ok(requests::by_id(&mut *self.0.reader().await?, id).await?.as_of(self.0.clock.now()))
    }

    /// The one request or call whose id starts with these hex digits.
    pub async fn find(self, start: &str) -> Result<Found> {
        let start = start.trim().to_ascii_lowercase();
        if start.len() < 4 || !start.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Err(Error::Invalid(format!(
                "{start:?} is not an id; give at least its first four hex digits"
            )));
        }
        let sql = "SELECT 'request', id FROM requests WHERE id >= $1 AND id < $2 \
                   UNION ALL SELECT 'call', id FROM calls WHERE id >= $1 AND id < $2 LIMIT 2";
        let query = sqlx::query_as(sql).bind(&start).bind(format!("{start}g"));
        let found: Vec<(String, String)> = query.fetch_all(&mut *self.0.reader().await?).await?;
        match &found[..] {
            [] => Err(Error::not_found("request or call", start)),
            [(kind, id)] if kind == "request" => Ok(Found::Request(parsed(id)?)),
            [(_, id)] => Ok(Found::Call(parsed(id)?)),
            _ => Err(Error::Invalid(format!(
                "more than one id starts with {start}; give more of it"
            ))),
        }
    }

    /// Every entry about one call, in order.
    pub async fn call(self, id: CallId) -> Result<Vec<Record>> {
        entries::of_call(&mut *self.0.reader().await?, id).await
    }

    /// A call's answer, unless it waits or runs.
    pub async fn ending(self, id: CallId) -> Result<Option<Ending>> {
        let mut db = self.0.reader().await?;
        let row = calls::by_id(&mut db, id).await?;
        let overdue = row.is_unknown(self.0.clock.now()).then_some(Ending::Unknown(id));
        Ok(ending::of(&mut db, &row).await?.or(overdue))
    }

    /// The calls whose outcome a person must find out, oldest first.
    pub async fn unknown(self) -> Result<Vec<CallId>> {
        calls::unknown(&mut *self.0.reader().await?, self.0.clock.now()).await
    }

    /// The ledger's size and Merkle root.
    pub async fn head(self) -> Result<Head> {
        Ok(store::head(&mut *self.0.reader().await?).await?.0)
    }

    /// Up to `limit` entries, from the one at index `from`.
    pub async fn entries(self, from: u64, limit: u32) -> Result<Vec<Record>> {
        let rows = entries::page(&mut *self.0.reader().await?, from, limit).await?;
        rows.into_iter().map(Record::read).collect()
    }

    /// Checks every signature, link and stored text against the trusted keys, and gives the head.
    pub async fn verify(self) -> Result<Head> {
        let mut db = self.0.reader().await?;
        let (head, _) = store::head(&mut db).await?;
        let mut verifier = Verifier::trusting(&self.0.keys.trusted);
        while verifier.head().size() < head.size() {
            let from = verifier.head().size();
            let rows = entries::page(
                &mut db,
                from,
                PAGE.min((head.size() - from).try_into().unwrap_or(PAGE)),
            )
            .await?;
            if rows.is_empty() {
                return Err(Error::Ledger { index: from, fault: Fault::Missing });
            }
            for row in rows {
                let (index, (_, signed, detail)) = (verifier.head().size(), entries::unpack(row)?);
                verifier
                    .check(&signed, detail.as_ref())
                    .map_err(|fault| Error::Ledger { index, fault })?;
            }
        }
        // Writers add the entries and move the head together, so only a cut head leaves entries past it.
        let beyond = !entries::page(&mut db, head.size(), 1).await?.is_empty();
        if *verifier.head() != head || (beyond && store::head(&mut db).await?.0 == head) {
            return Err(Error::Ledger {
                index: head.size().saturating_sub(1),
                fault: Fault::OtherHead,
            });
        }
        Ok(head)
    }
}
