//! The index of standing approvals, and the calls that each has let through.

use permitslip_core::{CallId, Digest, Request, RequestId, Time};

use super::db::Sql;
use super::{Db, Tx, all_parsed, requests};
use crate::error::Result;

/// Notes a request's standing approval, if its votes chose one.
pub(crate) async fn insert(tx: &mut Tx, request: &Request) -> Result<()> {
    let scope = request.shown.as_ref().and_then(|shown| shown.scope(&request.decision));
    let standing = request.standing(tx.active.authority(), tx.now);
    if let Some(((key, _), standing)) = scope.zip(standing) {
        let (call, key) = (request.decision.subject.call, tx.lookup_key().await?.hide(key));
        let row = Sql::new("INSERT INTO standing_approvals VALUES ($1, $2, $3, $4)");
        let row = row.bind(request.id.to_string()).bind(call.to_string()).bind(key.to_string());
        row.bind(standing.until.0).queue(tx);
    }
    Ok(())
}

/// Notes that the entry at `entry` lets a call through.
pub(crate) fn add_call(tx: &mut Tx, request: RequestId, call: CallId, entry: u64) {
    let row = Sql::new("INSERT INTO standing_calls VALUES ($1, $2, $3) ON CONFLICT DO NOTHING");
    row.bind(request.to_string()).bind(call.to_string()).bind(entry as i64).queue(tx);
}

/// The requests with this key that have let fewer than `most` calls through, other than `own`.
pub(crate) async fn with_room(
    tx: &mut Tx,
    key: Digest,
    own: CallId,
    most: u32,
) -> Result<Vec<Request>> {
    let sql = "SELECT request, call_id FROM standing_approvals AS it WHERE scope = $1 AND until > $2 \
               AND $4 > (SELECT count(*) FROM standing_calls WHERE request = it.request AND call_id <> $3) \
               ORDER BY until DESC";
    let query = Sql::new(sql).bind(tx.lookup_key().await?.hide(key).to_string()).bind(tx.now.0);
    let rows = query.bind(own.to_string()).bind(i64::from(most)).all(tx.db().conn).await?;
    requests::load(tx.db(), &rows).await
}

/// The requests whose standing approvals last beyond `now` unless they were ended, the soonest first.
pub(crate) async fn lasting(db: Db<'_>, now: Time) -> Result<Vec<Request>> {
    let sql = "SELECT request, call_id FROM standing_approvals WHERE until > $1 ORDER BY until";
    let rows = Sql::new(sql).bind(now.0).all(db.conn).await?;
    requests::load(db, &rows).await
}

/// The calls that a request's standing approval has let through, in order.
pub(crate) async fn calls(db: Db<'_>, request: RequestId) -> Result<Vec<CallId>> {
    let sql = "SELECT call_id FROM standing_calls WHERE request = $1 ORDER BY entry";
    all_parsed(&Sql::new(sql).bind(request.to_string()).all(db.conn).await?)
}
