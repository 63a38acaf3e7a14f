//! Erasing the texts of calls that have ended. Their entries stay, and so does their single use.

use std::collections::BTreeSet;
use std::time::Duration;

use permitslip_core::{Body, CallId, Closed, Time};
use serde::Serialize;

use crate::admin::By;
use crate::store::calls::CallRow;
use crate::store::{Tx, parsed, requests};
use crate::{Admin, Error, Filter, Result, protocol};

/// How many calls are erased in one transaction, which other calls wait for.
const BATCH: usize = 100;

/// After how long a call that waits only for its own caller counts as given up.
const ABANDONED: Duration = Duration::from_hours(24);

/// Whose arguments, facts, callers, reasons and results to erase.
#[derive(Debug, Clone)]
pub enum Erase {
    /// One call's.
    Call(CallId),
    /// Those of every call that was made for this user. Letter case does not matter.
    User(String),
    /// Those of every call whose last entry is older than this.
    Before(Time),
}

/// What an erasure did.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Erased {
    /// How many calls it erased.
    pub erased: usize,
    /// The calls that it left alone, since they wait, run, or have an unknown outcome.
    pub unfinished: Vec<CallId>,
}

impl Admin<'_> {
    /// Erases texts for good, and records that it did. Doing it again does no harm.
    pub async fn erase(&self, which: &Erase) -> Result<Erased> {
        let mut all = Erased::default();
        for batch in self.erasable(which).await?.chunks(BATCH) {
            let data = (self.by.clone(), batch.to_vec());
            let done = self.gate.store.write(data, |tx, (by, calls)| Box::pin(tx.erase(by, calls)));
            let Erased { erased, unfinished } = done.await?;
            all.erased += erased;
            all.unfinished.extend(unfinished);
        }
        self.gate.store.scrub().await?;
        Ok(all)
    }

    /// The calls that [`Admin::erase`] would look at.
    pub async fn erasable(&self, which: &Erase) -> Result<Vec<CallId>> {
        match which {
            Erase::Call(call) => Ok(vec![*call]),
            Erase::User(user) => {
                let (records, mut calls) = (self.gate.records(), BTreeSet::new());
                let filter = Filter { user: Some(user.clone()), ..Filter::default() };
                for from in (0..records.head().await?.size()).step_by(1024) {
                    let listed = records.list(from..from + 1024, &filter).await?;
                    calls.extend(listed.into_iter().filter_map(|item| item.call));
                }
                Ok(calls.into_iter().collect())
            }
            Erase::Before(time) => {
                let sql = "SELECT id FROM calls WHERE salt IS NOT NULL \
                           AND (SELECT max(time) FROM entries WHERE call_id = calls.id) < $1";
                let query = sqlx::query_scalar(sql).bind(time.0);
                let ids: Vec<String> =
                    query.fetch_all(&mut *self.gate.store.reader().await?).await?;
                ids.iter().map(|id| parsed(id)).collect()
            }
        }
    }
}

impl Tx {
    async fn erase(&mut self, by: &By, ids: &[CallId]) -> Result<Erased> {
        let (mut calls, mut unfinished, mut texts) = (Vec::new(), Vec::new(), 0);
        for &id in ids {
            let mut row = self.call(id).await?;
            if let Some(request) = row.progress.request.filter(|_| row.progress.end.is_none()) {
                // A request whose workflow is gone has expired without anybody recording it.
                self.current_request(request).await?;
                row = self.call(id).await?;
            }
            if row.progress.end.is_none() && !self.is_abandoned(&row).await? {
                unfinished.push(id);
            } else if row.salt().is_ok() {
                // An abandoned call ends here. No text lies beside the first entry, as none may.
                let (given_up, progress) = (row.progress.given_up(0), &mut row.progress);
                progress.end.get_or_insert(given_up);
                if progress.open.is_empty() {
                    // They tell its amounts, and only a late report would need them.
                    progress.holds = Default::default();
                }
                self.save_call(&row);
                texts += self.erase_call(id).await?;
                calls.push(id);
            }
        }
        let erased = calls.len();
        if erased > 0 {
            let By { actor, reason } = by.clone();
            self.append(Body::Erasure { actor, calls, reason, texts }, None).await?;
        }
        Ok(Erased { erased, unfinished })
    }

    /// Whether nothing keeps a call from going on but that its caller is gone.
    async fn is_abandoned(&mut self, row: &CallRow) -> Result<bool> {
        if !row.progress.open.is_empty() || !self.active.authority().frozen().is_empty() {
            return Ok(false);
        }
        let query = sqlx::query_scalar("SELECT max(time) FROM entries WHERE call_id = $1");
        let last: Option<i64> =
            query.bind(row.id.to_string()).fetch_one(self.reading().await?).await?;
        let mut until = Time(last.unwrap_or_default()) + ABANDONED;
        if let Some(id) = row.progress.request {
            let request = requests::by_id(self.reading().await?, id).await?;
            if matches!(request.closed(), None | Some(Closed::Approved)) {
                until = until.max(request.deadline + request.rule().valid_for);
            }
        }
        Ok(until <= self.now)
    }

    /// Gives the number of entries whose texts it erased.
    async fn erase_call(&mut self, id: CallId) -> Result<u64> {
        let id = id.to_string();
        let sql =
            "SELECT text FROM entries WHERE call_id = $1 AND kind IN ('escalation', 'amendment')";
        let opened: Vec<String> =
            sqlx::query_scalar(sql).bind(&id).fetch_all(self.reading().await?).await?;
        for text in opened {
            let entry: permitslip_core::Entry =
                serde_json::from_str(&text).map_err(Error::damaged)?;
            if let Body::Escalation { request, .. } | Body::Amendment { request, .. } = entry.body {
                let query = sqlx::query("UPDATE requests SET likeness = NULL WHERE id = $1");
                query.bind(request.to_string()).execute(self.writing().await?).await?;
                // An undelivered vote holds its reason. Its workflow needs only to be woken.
                let query = sqlx::query("UPDATE outbox SET text = $1 WHERE address = $2");
                let query = query.bind(protocol::wake_signal(request));
                query.bind(protocol::workflow_id(request)).execute(self.writing().await?).await?;
            }
        }
        let query =
            sqlx::query("UPDATE calls SET salt = NULL, likeness = '', twin = NULL WHERE id = $1");
        query.bind(&id).execute(self.writing().await?).await?;
        let sql = "UPDATE entries SET detail = NULL WHERE call_id = $1 AND detail IS NOT NULL";
        Ok(sqlx::query(sql).bind(&id).execute(self.writing().await?).await?.rows_affected())
    }
}
