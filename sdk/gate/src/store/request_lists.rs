//! The inbox's lists of requests. Each of a person's groups is read in the order of an index, so a
//! page costs the same however many requests lie behind it.

use std::collections::BTreeMap;

use permitslip_core::{Args, Closed, Request, RequestId, Time, folded};

use super::Db;
use super::calls::args_hash;
use super::db::{Cell, Sql};
use super::requests::{IS_OPEN, load};
use crate::error::Result;

/// How many requests are in memory at once. Each may hold megabytes.
pub(crate) const BATCH: usize = 32;

/// A part of a list. An empty name narrows nothing.
pub(crate) struct Query<'a> {
    pub order: Order,
    pub groups: &'a [String],
    pub tool: &'a str,
    pub agent: &'a str,
    /// The last request of the part before.
    pub after: Option<&'a Request>,
    pub now: Time,
}

#[derive(Clone, Copy)]
pub(crate) enum Order {
    /// Those that wait, the nearest deadline first.
    Waiting,
    /// Those that have ended, in this way or in any, the newest first.
    Closed(Option<Closed>),
}

/// The next requests of all the groups together.
pub(crate) async fn batch(db: Db<'_>, query: &Query<'_>) -> Result<Vec<Request>> {
    let groups = || query.groups.iter().map(|group| folded(group));
    let own = groups().chain([String::new()]).map(|group| ("approvers = $1", group));
    let wider = groups().map(|group| ("wider = $1 AND widens <= $2", group));
    let sources: Vec<_> = own.chain(wider).collect();
    let after = query.after.map(|it| (it.deadline.0, it.entry as i64));
    let range = match query.order {
        Order::Waiting => {
            "state = 'waiting' AND (deadline, entry) > ($5, $6) ORDER BY deadline, entry".into()
        }
        Order::Closed(_) => format!(
            "entry < $5 AND (NOT {IS_OPEN} OR deadline <= $2) \
             AND $6 IN ('', CASE WHEN {IS_OPEN} THEN 'expired' ELSE state END) ORDER BY entry DESC"
        ),
    };
    let mut found = BTreeMap::new();
    for (audience, group) in sources {
        let sql = format!(
            "SELECT deadline, entry, id, call_id FROM requests WHERE {audience} \
             AND $3 IN ('', tool) AND $4 IN ('', agent) AND {range} LIMIT {BATCH}"
        );
        let select = Sql::new(sql).bind(group).bind(query.now.0);
        let select = select.bind(query.tool).bind(query.agent);
        let select = match query.order {
            Order::Waiting => {
                let first = (query.now.0, i64::MAX);
                let (deadline, entry) = after.map_or(first, |after| after.max(first));
                select.bind(deadline).bind(entry)
            }
            Order::Closed(state) => select
                .bind(after.map_or(i64::MAX, |(_, entry)| entry))
                .bind(state.map_or("", Closed::name)),
        };
        let rows: Vec<(i64, i64, String, String)> = select.all(db.conn).await?;
        found.extend(rows.into_iter().map(|(deadline, entry, id, call)| match query.order {
            Order::Waiting => ((deadline, entry), (id, call)),
            Order::Closed(_) => ((entry.saturating_neg(), 0), (id, call)),
        }));
    }
    load(db, &found.into_values().take(BATCH).collect::<Vec<_>>()).await
}

/// The latest requests before the entry at `before` that had this tool and these arguments.
pub(crate) async fn with_args(
    db: Db<'_>,
    tool: &str,
    args: &Args,
    before: i64,
) -> Result<Vec<Request>> {
    let sql = "SELECT id, call_id FROM requests WHERE args_hash = $1 AND entry < $2 ORDER BY entry DESC LIMIT $3";
    let query = Sql::new(sql).bind(args_hash(tool, args)).bind(before).bind(BATCH as i64);
    let rows = query.all(db.conn).await?;
    load(db, &rows).await
}

/// Those of these requests that exist, in any order.
pub(crate) async fn by_ids(db: Db<'_>, ids: &[RequestId]) -> Result<Vec<Request>> {
    let query = Sql::new("SELECT id, call_id FROM requests WHERE id IN");
    let rows = query.list(ids.iter().map(|id| Cell::text(id.to_string()))).all(db.conn).await?;
    load(db, &rows).await
}
