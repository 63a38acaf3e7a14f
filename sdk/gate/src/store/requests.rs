//! The index of requests. A request itself is read from its signed entries.

use permitslip_core::{
    CallId, Closed, Digest, Record, Request, RequestId, Requirement, State, Time, folded,
};

use super::calls::args_hash;
use super::db::{Cell, Sql};
use super::{Backlog, Db, Store, Tx, all_parsed, entries, parsed};
use crate::error::{Error, Result};

/// The states of a request that has not closed. A new one is in no approver's list yet.
pub(super) const IS_OPEN: &str = "state IN ('new', 'waiting')";

/// The columns `id` and `call_id`.
pub(super) type Ids = (String, String);

/// Who has heard of a request.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Audience {
    /// When approvers were last told. Until they are, it is in none of their lists.
    pub announced: Option<Time>,
    /// What waits for it is a workflow, which must be sent a signal.
    pub signalled: bool,
}

impl Audience {
    pub(super) fn of((announced, signalled): (Option<i64>, i64)) -> Self {
        Self { announced: announced.map(Time), signalled: signalled != 0 }
    }

    /// When a second group joins, if approvers were last told before that.
    pub fn widens(self, request: &Request) -> Option<Time> {
        let last = self.announced?;
        request.rule().widens(request.asked).filter(|&time| last < time)
    }

    pub fn next_reminder(self, request: &Request) -> Option<Time> {
        Some(self.announced? + request.rule().remind_every?)
    }

    /// When the next notice is due, or else the request's deadline.
    pub fn next_due(self, request: &Request) -> Time {
        let notices = [self.widens(request), self.next_reminder(request)];
        notices.into_iter().flatten().fold(request.deadline, Time::min)
    }
}

/// The row that a request should have.
pub(super) fn cells(request: &Request, audience: Audience) -> Vec<Cell> {
    let (subject, shown) = (&request.decision.subject, request.shown.as_ref());
    let (approvers, wider) = groups(request);
    let open = if audience.announced.is_some() { "waiting" } else { "new" };
    vec![
        Cell::text(request.id.to_string()),
        Cell::text(subject.call.to_string()),
        Cell::number(request.entry as i64),
        Cell::text(request.closed().map_or(open, Closed::name)),
        Cell::number(request.deadline.0),
        Cell::text(&subject.tool),
        Cell::Text(shown.map(|it| it.caller.agent.clone())),
        Cell::text(approvers),
        Cell::Text(wider.as_ref().map(|(group, _)| group.clone())),
        Cell::Number(wider.map(|(_, from)| from.0)),
        Cell::Text(shown.map(|it| args_hash(&subject.tool, it.decided_args()))),
        Cell::text(&subject.run.workflow_id),
        Cell::text(&subject.step_index),
        Cell::Number(audience.announced.map(|time| time.0)),
        Cell::number(audience.signalled.into()),
        Cell::Text(identical_hash(request)),
        Cell::number(audience.next_due(request).0),
    ]
}

/// The columns `approvers`, `wider` and `widens`. A list checks each request that they find.
fn groups(request: &Request) -> (String, Option<(String, Time)>) {
    let mut all = request.rule().requirements();
    all.retain(|it| it.by.is_none());
    let name = |it: &Requirement| it.group.as_deref().map(folded).unwrap_or_default();
    match &all[..] {
        [] => (" ".into(), None),
        [one] => {
            let wider = one.widen.as_ref().map(|it| folded(&it.group));
            (name(one), wider.zip(request.rule().widens(request.asked)))
        }
        [one, other] if all.iter().all(|it| it.group.is_some() && it.widen.is_none()) => {
            (name(one), Some((name(other), request.asked)))
        }
        _ => (String::new(), None),
    }
}

/// The same for all requests with one tool, the same arguments and one caller.
fn identical_hash(request: &Request) -> Option<String> {
    let shown = request.shown.as_ref()?;
    let args = args_hash(&request.decision.subject.tool, shown.decided_args());
    let hash =
        Digest::of_fields("permitslip/identical/1", &[&args, &shown.caller.digest().to_string()]);
    Some(format!("{hash:.32}"))
}

pub(crate) async fn insert(tx: &mut Tx, request: &Request, audience: Audience) -> Result<()> {
    tx.writing().queue(Sql::inserts("requests", "", vec![cells(request, audience)]));
    Ok(())
}

pub(crate) async fn set_closed(tx: &mut Tx, id: RequestId, state: Closed) -> Result<()> {
    let query = Sql::new("UPDATE requests SET state = $2 WHERE id = $1");
    query.bind(id.to_string()).bind(state.name()).queue(tx);
    tx.has_news = true;
    Ok(())
}

pub(crate) async fn audience(db: Db<'_>, id: RequestId) -> Result<Audience> {
    let query = Sql::new("SELECT announced, signalled FROM requests WHERE id = $1");
    let row = query.bind(id.to_string()).optional(db.conn).await?;
    row.map(Audience::of).ok_or_else(|| Error::not_found("request", id))
}

/// Notes who has heard of a request that waits.
pub(crate) async fn set_audience(tx: &mut Tx, request: &Request, audience: Audience) -> Result<()> {
    let sql = "UPDATE requests SET state = 'waiting', announced = $2, signalled = $3, due = $4 WHERE id = $1";
    let query = Sql::new(sql).bind(request.id.to_string());
    let query =
        query.bind(audience.announced.map(|time| time.0)).bind(i64::from(audience.signalled));
    query.bind(audience.next_due(request).0).queue(tx);
    Ok(())
}

pub(crate) async fn erase(tx: &mut Tx, id: RequestId) -> Result<()> {
    let sql =
        "UPDATE requests SET agent = NULL, args_hash = NULL, identical_hash = NULL WHERE id = $1";
    Sql::new(sql).bind(id.to_string()).queue(tx);
    Ok(())
}

/// What a waiter needs of a request's row, none of which is signed.
pub(crate) struct Glance {
    pub call: CallId,
    pub agent: Option<String>,
    pub workflow_id: String,
    /// If approvers have been told of it and it waits, when it next needs attention.
    pub due: Option<Time>,
    /// The ledger's size, from just before.
    pub since: u64,
}

/// Reads a request's row in one trip.
pub(crate) async fn glance(store: &Store, id: RequestId) -> Result<Glance> {
    let sql = "SELECT call_id, agent, workflow_id, CASE WHEN state = 'waiting' THEN due END FROM requests WHERE id = $1";
    let query = Sql::new(sql).bind(id.to_string());
    let (reader, mut rows) = store.reader_with::<(String, _, _, Option<i64>)>(Some(query)).await?;
    let (call, agent, workflow_id, due) =
        rows.pop().ok_or_else(|| Error::not_found("request", id))?;
    Ok(Glance {
        call: parsed(&call)?,
        agent,
        workflow_id,
        due: due.map(Time),
        since: reader.head().size(),
    })
}

pub(crate) async fn call_of(db: Db<'_>, id: RequestId) -> Result<CallId> {
    let query = Sql::new("SELECT call_id FROM requests WHERE id = $1").bind(id.to_string());
    let call: Option<String> = query.optional(db.conn).await?;
    parsed(&call.ok_or_else(|| Error::not_found("request", id))?)
}

pub(crate) async fn by_id(mut db: Db<'_>, id: RequestId) -> Result<Request> {
    let ids = (id.to_string(), call_of(db.again(), id).await?.to_string());
    load(db, &[ids]).await?.pop().ok_or_else(|| Error::not_found("request", id))
}

/// These requests, in this order.
pub(super) async fn load(db: Db<'_>, rows: &[Ids]) -> Result<Vec<Request>> {
    let calls: Vec<CallId> = rows.iter().map(|(_, call)| parsed(call)).collect::<Result<_>>()?;
    let mut found = std::collections::HashMap::new();
    for records in entries::of_requests(db, &calls).await?.values() {
        let (state, earlier) = State::replay(records.iter().map(Record::parts));
        found.extend(earlier.into_iter().chain(state.request).map(|it| (it.id.to_string(), it)));
    }
    let missing = |id| Error::damaged(format!("no entry opens request {id}"));
    rows.iter().map(|(id, _)| found.remove(id).ok_or_else(|| missing(id))).collect()
}

/// The requests that approvers can vote on, oldest first, from the entry at `from`. With a group,
/// only those that it may vote on.
pub(crate) async fn waiting(
    db: Db<'_>,
    now: Time,
    group: Option<&str>,
    from: u64,
    limit: u32,
) -> Result<Vec<Request>> {
    let sql = "SELECT id, call_id FROM requests WHERE state = 'waiting' AND entry >= $3 AND deadline > $1 \
               AND ($2 = '' OR approvers IN ('', $2) OR (wider = $2 AND widens <= $1)) ORDER BY entry LIMIT $4";
    let query = Sql::new(sql).bind(now.0).bind(group.map(folded).unwrap_or_default());
    let rows = query.bind(from as i64).bind(i64::from(limit)).all(db.conn).await?;
    let mut requests = load(db, &rows).await?;
    // One may have closed since its row was read.
    requests.retain(|request| request.check_waiting(now).is_ok());
    Ok(requests)
}

/// The requests of these agents that wait, oldest first, from the entry at `from`.
pub(crate) async fn waiting_of_agents(
    db: Db<'_>,
    now: Time,
    agents: &[String],
    from: u64,
    limit: u32,
) -> Result<Vec<Request>> {
    let sql = "SELECT id, call_id FROM requests WHERE state = 'waiting' AND entry >= $1 AND deadline > $2 AND agent IN";
    let query = Sql::new(sql).bind(from as i64).bind(now.0).list(agents);
    let rows = query.then(&format!(" ORDER BY entry LIMIT {limit}")).all(db.conn).await?;
    load(db, &rows).await
}

/// The open requests that were made at this step of a workflow.
pub(crate) async fn open_at_step(
    db: Db<'_>,
    workflow_id: &str,
    step: &str,
) -> Result<Vec<Request>> {
    let sql = format!(
        "SELECT id, call_id FROM requests WHERE workflow_id = $1 AND step = $2 AND {IS_OPEN}"
    );
    let query = Sql::new(sql).bind(workflow_id).bind(step);
    let rows = query.all(db.conn).await?;
    load(db, &rows).await
}

pub(crate) async fn open_for_tool(db: Db<'_>, tool: &str, now: Time) -> Result<Vec<RequestId>> {
    let sql = format!("SELECT id FROM requests WHERE {IS_OPEN} AND tool = $1 AND deadline > $2");
    all_parsed(&Sql::new(sql).bind(tool).bind(now.0).all(db.conn).await?)
}

pub(crate) async fn open_for_agent(db: Db<'_>, agent: &str) -> Result<Vec<RequestId>> {
    let sql = format!("SELECT id FROM requests WHERE {IS_OPEN} AND agent = $1");
    all_parsed(&Sql::new(sql).bind(agent).all(db.conn).await?)
}

/// How many of an agent's requests wait.
pub(crate) async fn count_of_agent(tx: &mut Tx, agent: &str) -> Result<u64> {
    count_open(tx, "agent", agent).await
}

/// How many requests with this one's tool, arguments and caller wait.
pub(crate) async fn count_identical(tx: &mut Tx, request: &Request) -> Result<u64> {
    count_open(tx, "identical_hash", &identical_hash(request).unwrap_or_default()).await
}

async fn count_open(tx: &mut Tx, column: &'static str, value: &str) -> Result<u64> {
    let sql = format!(
        "SELECT count(*) FROM requests WHERE {IS_OPEN} AND {column} = $1 AND deadline > $2"
    );
    let query = Sql::new(sql).bind(value).bind(tx.now.0);
    Ok(query.one::<i64>(&mut tx.conn).await? as u64)
}

/// Some open requests that have expired or need a notice, the longest due first.
pub(crate) async fn due(db: Db<'_>, now: Time, limit: usize) -> Result<Vec<RequestId>> {
    let sql =
        format!("SELECT id FROM requests WHERE {IS_OPEN} AND due <= $1 ORDER BY due LIMIT $2");
    let query = Sql::new(sql).bind(now.0).bind(limit as i64);
    all_parsed(&query.all(db.conn).await?)
}

/// Up to two requests whose ids start with these hex digits.
pub(crate) async fn starting_with(db: Db<'_>, start: &str) -> Result<Vec<RequestId>> {
    let query = Sql::new("SELECT id FROM requests WHERE id >= $1 AND id < $2 LIMIT 2");
    all_parsed(&query.bind(start).bind(format!("{start}g")).all(db.conn).await?)
}

pub(crate) async fn backlog(db: Db<'_>, now: Time) -> Result<Backlog> {
    let sql = "SELECT count(*), min(time) FROM requests JOIN entries ON idx = entry \
               WHERE state = 'waiting' AND deadline > $1";
    Ok(Backlog::of(Sql::new(sql).bind(now.0).one(db.conn).await?))
}
