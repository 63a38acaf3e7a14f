//! What an approver oversees besides requests: agents, calls with an unknown outcome, the ledger.

use std::time::Duration;

use permitslip_core::{
    Body, CallId, Disclosure, Gauge, Input, RequestId, Standing, Status, Time, Usage, VoteError,
    screen,
};
use sqlx::AnyConnection;

use super::Desk;
use crate::store::{budgets, calls, entries, parsed};
use crate::{Ending, Error, Record, Request, Result};

/// One call, with all that the ledger says about it.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Case {
    /// The call.
    pub id: CallId,
    /// Its entries, in order.
    pub records: Vec<Record>,
    /// Its latest request for approval.
    pub request: Option<Request>,
    /// Its answer, unless it waits or runs.
    pub ending: Option<Ending>,
}

/// The decisions of one stretch of time.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tally {
    /// When the stretch starts.
    pub from: Time,
    /// The permits, with or without approval.
    pub allowed: u64,
    /// The requests for approval.
    pub escalated: u64,
    /// The denials.
    pub denied: u64,
}

impl Desk {
    /// The tools that this person's groups approve for.
    pub fn tools(&self) -> Vec<&str> {
        self.active.tools().keys().map(String::as_str).filter(|tool| self.oversees(tool)).collect()
    }

    /// The agents that may call one of those tools.
    pub fn agents(&self) -> Vec<Standing<'_>> {
        self.active
            .authority()
            .passports()
            .keys()
            .filter_map(|name| self.agent(name).ok())
            .collect()
    }

    /// One such agent.
    pub fn agent(&self, name: &str) -> Result<Standing<'_>> {
        let standing = self.active.standing(name);
        let overseen =
            standing.filter(|it| self.tools_of(it).iter().any(|tool| self.oversees(tool)));
        overseen.ok_or_else(|| Error::not_found("agent", name))
    }

    /// The bound tools that a passport lets its agent call.
    pub fn tools_of(&self, agent: &Standing<'_>) -> Vec<&str> {
        let held = |id: &String| agent.passport.capabilities().any(|held| held == id);
        let tools = self.active.tools().iter().filter(|(tool, _)| agent.passport.admits(tool));
        let tools = tools.filter(|(_, policy)| policy.capabilities().iter().any(held));
        tools.map(|(tool, _)| tool.as_str()).collect()
    }

    /// The budgets that an agent has drawn on most recently, under today's policy and passport.
    pub async fn budgets(&self, agent: &str) -> Result<Vec<Gauge>> {
        let standing = Standing { status: Status::Active, ..self.agent(agent)? };
        let (mut db, now) = (self.gate.store.reader().await?, self.now());
        let sql = "SELECT call_id FROM gauges WHERE agent = $1 ORDER BY time DESC LIMIT 50";
        let calls: Vec<String> = sqlx::query_scalar(sql).bind(agent).fetch_all(&mut *db).await?;
        let mut gauges: Vec<Gauge> = Vec::new();
        for call in calls {
            let records = entries::of_call(&mut db, parsed(&call)?).await?;
            let latest =
                records.iter().rev().find_map(|it| it.entry.body.decision().zip(it.disclosure()));
            let Some((decided, shown)) = latest.filter(|(it, _)| self.oversees(&it.subject.tool))
            else {
                continue;
            };
            let (tool, Disclosure { facts, caller, .. }) = (&decided.subject.tool, shown);
            let (passport, policy) =
                (Some(standing), self.active.tools().get(tool).map(|it| &**it));
            let input = Input {
                tool,
                args: shown.decided_args(),
                facts,
                caller,
                passport,
                policy,
                type_error: None,
                now,
            };
            let Ok(screened) = screen(&input) else { continue };
            let mut usage = Usage::default();
            for charge in screened.charges() {
                usage.0.insert(charge.name.clone(), budgets::used(&mut db, charge, now).await?);
            }
            for gauge in screened.gauges(tool, &usage) {
                if !gauge.used.is_zero() && gauges.iter().all(|known| known.key != gauge.key) {
                    gauges.push(gauge);
                }
            }
        }
        Ok(gauges)
    }

    /// Stops an agent. Resuming gives it power back, so that is left to an operator.
    pub async fn suspend(&self, agent: &str, reason: &str) -> Result<()> {
        self.agent(agent)?;
        let admin = self.gate.admin(&self.approver.name).because(reason);
        admin.set_status(agent, Status::Suspended).await
    }

    /// One call: if it had a request, of this person's groups; else of a tool that they approve for.
    pub async fn case(&self, id: CallId) -> Result<Case> {
        let case = self.any_case(id).await?;
        let decision = case.decision().and_then(|record| record.entry.body.decision());
        let seen = match &case.request {
            Some(request) => self.sees(request),
            None => decision.is_some_and(|it| self.oversees(&it.subject.tool)),
        };
        if seen { Ok(case) } else { Err(Error::not_found("call", id)) }
    }

    /// The call of a request, even if an edit has since taken it to another group.
    pub async fn case_of(&self, request: RequestId) -> Result<Case> {
        self.any_case(self.request(request).await?.decision.subject.call).await
    }

    async fn any_case(&self, id: CallId) -> Result<Case> {
        let row = calls::by_id(&mut *self.gate.store.reader().await?, id).await?;
        let records = self.gate.records().call(id).await?;
        let request = match row.progress.request {
            Some(request) => Some(self.gate.records().request(request).await?),
            None => None,
        };
        Ok(Case { id, records, request, ending: self.gate.records().ending(id).await? })
    }

    /// Up to `limit` calls whose outcome a person must find out, oldest first.
    pub async fn unknown(&self, limit: usize) -> Result<Vec<Case>> {
        let mut cases = Vec::new();
        for id in self.gate.records().unknown().await? {
            if cases.len() == limit {
                break;
            }
            cases.extend(self.case_if_seen(id).await?);
        }
        Ok(cases)
    }

    /// Checks that this person may say what became of a call. Saying that nothing happened lets
    /// the call be made again, so whoever could not approve it as their own cannot do this either.
    pub fn may_resolve(&self, case: &Case) -> Result<()> {
        let policy = case.decision().and_then(|it| it.entry.body.decision());
        let policy = policy.and_then(|it| self.active.tools().get(&it.subject.tool)?.approval());
        let rule = case.request.as_ref().map(Request::rule).or(policy);
        let is_own = |name: &str| self.active.authority().approver(name) == Some(&self.approver);
        let own = case.decision().and_then(Record::disclosure).is_some_and(|shown| {
            let is_user = shown.caller.user.as_deref().is_some_and(is_own);
            is_own(&shown.caller.agent) || (is_user && !rule.is_some_and(|it| it.self_approval))
        });
        if own { Err(VoteError::OwnCall(self.approver.name.clone()).into()) } else { Ok(()) }
    }

    /// Records what this person found out about a call whose outcome is unknown.
    pub async fn resolve(&self, id: CallId, happened: bool, reason: &str) -> Result<()> {
        self.may_resolve(&self.case(id).await?)?;
        self.gate.resolve(id, happened, &self.approver.name, reason).await
    }

    /// Up to `limit` entries before index `end`, newest first, each with whether it is this person's
    /// business. Of the others, show only the place, time and hash.
    pub async fn ledger(&self, end: u64, limit: u32) -> Result<Vec<(Record, bool)>> {
        let from = end.saturating_sub(limit.into());
        let mut entries = Vec::new();
        for record in
            self.gate.records().entries(from, (end - from) as u32).await?.into_iter().rev()
        {
            let seen = match record.entry.body.call() {
                Some(call) => self.case_if_seen(call).await?.is_some(),
                None => matches!(record.entry.body, Body::Change(_)),
            };
            entries.push((record, seen));
        }
        Ok(entries)
    }

    /// How many decisions the whole gate made in each of the last `count` stretches of this length.
    pub async fn tallies(&self, stretch: Duration, count: u32) -> Result<Vec<Tally>> {
        let width = (Time(0) + stretch).0.max(1);
        let first = self.now().0 / width + 1 - i64::from(count);
        let empty =
            |at| Tally { from: Time((first + at) * width), allowed: 0, escalated: 0, denied: 0 };
        let mut tallies: Vec<_> = (0..count.into()).map(empty).collect();
        let size = self.gate.records().head().await?.size();
        let mut db = self.gate.store.reader().await?;
        let from = first_at(&mut db, Time(first * width), size as i64).await?;
        let sql = "SELECT time / $1, kind, count(*) FROM entries WHERE idx >= $2 GROUP BY 1, 2";
        let rows: Vec<(i64, String, i64)> =
            sqlx::query_as(sql).bind(width).bind(from).fetch_all(&mut *db).await?;
        for (at, kind, count) in rows {
            let tally = usize::try_from(at - first).ok().and_then(|at| tallies.get_mut(at));
            match (tally, kind.as_str()) {
                (Some(tally), "permit") => tally.allowed = count as u64,
                (Some(tally), "escalation") => tally.escalated = count as u64,
                (Some(tally), "denial") => tally.denied = count as u64,
                _ => {}
            }
        }
        Ok(tallies)
    }

    pub(super) async fn case_if_seen(&self, id: CallId) -> Result<Option<Case>> {
        match self.case(id).await {
            Err(Error::NotFound { .. }) => Ok(None),
            found => found.map(Some),
        }
    }

    fn oversees(&self, tool: &str) -> bool {
        self.active.tools().get(tool).and_then(|policy| policy.binding()).is_some_and(|binding| {
            let (rule, tiers) = (&binding.approval, binding.tiers.iter().flat_map(|it| &it.group));
            let mut groups =
                rule.group.iter().chain(rule.widen.iter().map(|it| &it.group)).chain(tiers);
            rule.group.is_none() || groups.any(|group| self.approver.is_in(group))
        })
    }
}

impl Case {
    /// The latest decision about the call.
    pub fn decision(&self) -> Option<&Record> {
        self.records.iter().rfind(|record| record.entry.body.decision().is_some())
    }
}

/// The first entry written at or after `time`. Bisecting spares every call an index on the time.
async fn first_at(db: &mut AnyConnection, time: Time, size: i64) -> Result<i64> {
    let (mut low, mut high) = (0, size);
    while low < high {
        let middle = low.midpoint(high);
        let query = sqlx::query_scalar("SELECT time FROM entries WHERE idx = $1").bind(middle);
        let found: Option<i64> = query.fetch_optional(&mut *db).await?;
        (low, high) = if found < Some(time.0) { (middle + 1, high) } else { (low, middle) };
    }
    Ok(low)
}
