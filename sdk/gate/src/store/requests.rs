//! The rows of requests for approval.

use permitslip_core::{
    ApprovalRule, Body, Closed, Decided, Detail, Disclosure, KeyId, RequestId, SignedVote, Time,
    json,
};
use serde::{Deserialize, Serialize};
use sqlx::AnyConnection;

use super::entries::Record;
use super::{Tx, from_json};
use crate::{Error, Result};

/// A call that waits, or waited, for people's votes.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Request {
    /// The request's id.
    pub id: RequestId,
    /// When the call was escalated.
    pub asked: Time,
    /// Votes count until this time.
    pub deadline: Time,
    /// The decision, whose subject is what a vote signs.
    pub decision: Decided,
    /// What an approver is shown, checked against the subject's hashes. `None` once erased.
    pub shown: Option<Disclosure>,
    pub(crate) entry: u64,
    pub(crate) progress: Progress,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Progress {
    pub rule: ApprovalRule,
    /// Somebody waits for the answer, so approvers are shown the request.
    pub opened: bool,
    pub votes: Vec<SignedVote>,
    pub closed: Option<Closed>,
    /// What fixes the request's one token, which is itself never stored.
    pub minted: Option<(Time, KeyId)>,
}

/// The columns of a request's escalation entry, then its own progress.
type Row = (i64, String, String, Option<String>, String);

macro_rules! select {
    ($rest:literal) => {
        sqlx::query_as::<_, Row>(concat!(
            "SELECT idx, text, sig, detail, progress FROM requests JOIN entries ON idx = entry ",
            $rest
        ))
    };
}

impl Request {
    fn read((index, text, sig, detail, progress): Row) -> Result<Self> {
        let Record { entry, detail, .. } = Record::read((index, text, sig, detail))?;
        let Body::Escalation { deadline, decision, request: id } = entry.body else {
            return Err(Error::damaged(format!("entry {index} is not a request")));
        };
        let shown = match detail {
            Some(Detail::Decision(disclosure)) => Some(disclosure),
            _ => None,
        };
        let progress = from_json(&progress)?;
        Ok(Self { id, asked: entry.time, deadline, decision, shown, entry: entry.index, progress })
    }
}

impl Tx {
    pub async fn save_request(&mut self, request: &Request) -> Result<()> {
        let (progress, subject) = (&request.progress, &request.decision.subject);
        let state =
            progress.closed.map_or(if progress.opened { "waiting" } else { "new" }, Closed::name);
        let sql = "INSERT INTO requests VALUES ($1, $2, $3, $4, $5, $6, $7) \
                   ON CONFLICT (id) DO UPDATE SET state = $3, progress = $7";
        sqlx::query(sql)
            .bind(request.id.to_string())
            .bind(request.entry as i64)
            .bind(state)
            .bind(request.deadline.0)
            .bind(&subject.tool)
            .bind(&subject.run.workflow_id)
            .bind(json::text_of(progress))
            .execute(self.writing())
            .await?;
        Ok(())
    }
}

pub(crate) async fn by_id(db: &mut AnyConnection, id: RequestId) -> Result<Request> {
    let row = select!("WHERE id = $1").bind(id.to_string()).fetch_optional(db).await?;
    Request::read(row.ok_or_else(|| Error::not_found("request", id))?)
}

/// The requests that approvers can vote on, oldest first, from the entry at `from`.
pub(crate) async fn waiting(
    db: &mut AnyConnection,
    now: Time,
    from: u64,
    limit: u32,
) -> Result<Vec<Request>> {
    let query = select!(
        "WHERE state = 'waiting' AND entry >= $1 AND deadline > $2 ORDER BY entry LIMIT $3"
    );
    let rows = query.bind(from as i64).bind(now.0).bind(i64::from(limit)).fetch_all(db).await?;
    rows.into_iter().map(Request::read).collect()
}

pub(crate) async fn open_in_workflow(
    db: &mut AnyConnection,
    workflow_id: &str,
) -> Result<Vec<Request>> {
    let query = select!("WHERE workflow_id = $1 AND state IN ('new', 'waiting') ORDER BY entry");
    query.bind(workflow_id).fetch_all(db).await?.into_iter().map(Request::read).collect()
}

pub(crate) async fn open_for_tool(
    db: &mut AnyConnection,
    tool: &str,
    now: Time,
) -> Result<Vec<RequestId>> {
    let sql =
        "SELECT id FROM requests WHERE state IN ('new', 'waiting') AND tool = $1 AND deadline > $2";
    let ids: Vec<String> = sqlx::query_scalar(sql).bind(tool).bind(now.0).fetch_all(db).await?;
    ids.iter().map(|id| super::parsed(id)).collect()
}
