//! The tools and agents that an approver oversees, with their budgets.

use permitslip_core::{BudgetUsage, Caller, Standing, Status, screen};

use super::ApproverSession;
use crate::error::{Error, Result};
use crate::store::{entries, reservations};

impl ApproverSession {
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

    /// The bound tools that a passport lets its agent call or delegate.
    pub fn tools_of(&self, agent: &Standing<'_>) -> Vec<&str> {
        let held = |id: &String| agent.passport.capabilities().any(|held| held == id);
        let tools = self.active.tools().iter().filter(|(tool, policy)| {
            let is_own = agent.passport.admits(tool) && policy.capabilities().iter().any(held);
            is_own || agent.passport.is_delegable(tool)
        });
        tools.map(|(tool, _)| tool.as_str()).collect()
    }

    /// The budgets that an agent has drawn on most recently, under today's policy and passport.
    pub async fn budgets(&self, agent: &str) -> Result<Vec<BudgetUsage>> {
        self.agent(agent)?;
        let (key, now) = (self.gate.store.lookup_key().await?, self.now());
        let mut reader = self.gate.store.reader().await?;
        let calls = reservations::recent_calls(reader.db(), agent).await?;
        let mut budgets: Vec<BudgetUsage> = Vec::new();
        for call in calls {
            let records = entries::of_call(reader.db(), call).await?;
            let latest =
                records.iter().rev().find_map(|it| it.entry.body.decision().zip(it.plaintext()));
            let Some((decided, shown)) = latest.filter(|(it, _)| self.oversees(&it.subject.tool))
            else {
                continue;
            };
            // What was spent stays spent while an agent is stopped, and after a task has expired.
            let caller = Caller { expires_at: None, ..shown.decided_caller().clone() };
            let (tool, args) = (&decided.subject.tool, shown.decided_args());
            let mut input = self.active.input(tool, &caller, args, &shown.facts, now);
            input
                .passport
                .iter_mut()
                .chain(&mut input.parents)
                .for_each(|it| it.status = Status::Active);
            let Ok(screened) = screen(&input) else { continue };
            let usage = reservations::total_usage(reader.db(), &key, screened.charges()).await?;
            for budget in screened.budgets(agent, &usage) {
                if !budget.used.is_zero() && budgets.iter().all(|known| known.key != budget.key) {
                    budgets.push(budget);
                }
            }
        }
        Ok(budgets)
    }

    /// Stops an agent. Resuming gives it power back, so that is left to an operator.
    pub async fn suspend(&self, agent: &str, reason: &str) -> Result<()> {
        self.agent(agent)?;
        let admin = self.gate.admin(&self.approver.name).because(reason);
        admin.set_status(agent, Status::Suspended).await
    }

    pub(super) fn oversees(&self, tool: &str) -> bool {
        let mut rules = self.active.tools().get(tool).into_iter().flat_map(|it| it.approvals());
        rules.any(|rule| {
            let mut groups = rule.group.iter().chain(rule.widen.iter().map(|it| &it.group));
            rule.group.is_none() || groups.any(|group| self.approver.is_in(group))
        })
    }
}
