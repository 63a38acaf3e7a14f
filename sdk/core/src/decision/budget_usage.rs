//! Budgets as a person reads them: what is counted, how much is used, and where the cap lies.

use rust_decimal::Decimal;
use serde_json::Value;

use super::masked::MaskedCall;
use crate::policy::lang::{Comparison, Expr, Node, Operator, Root};
use crate::{Charge, Digest, Effect, Screened, Usage, Window};

/// One budget of one agent.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct BudgetUsage {
    /// The budget, as [`Charge::key`] names it.
    pub key: Digest,
    /// A tool that draws on it.
    pub tool: String,
    /// The counter's name.
    pub name: String,
    /// The values that have a total of their own, such as a currency. A masked one shows as its mask.
    pub per: Vec<Value>,
    /// How far back it remembers.
    pub window: Window,
    /// Its total.
    pub used: Decimal,
    /// The lowest `CAP` in a denying rule's `usage.NAME + … > CAP`, if there is such a rule.
    pub cap: Option<Decimal>,
}

impl Screened<'_> {
    /// The budgets of `agent`, which made or delegated this call, that the call draws on.
    pub fn budgets(&self, agent: &str, usage: &Usage) -> Vec<BudgetUsage> {
        let Some(link) = self.links().find(|link| link.passport.agent() == agent) else {
            return Vec::new();
        };
        let masked = self.masked_args(usage);
        let shown = MaskedCall::new(self, link, masked.as_ref(), usage);
        let budget = |charge: &Charge| {
            let counter = self.program.counters.iter().filter(|it| it.name == charge.name);
            let denying = self.program.rules.iter().filter(|rule| rule.effect == Effect::Deny);
            let caps = denying.flat_map(|rule| caps(&rule.condition, &charge.name));
            BudgetUsage {
                key: charge.key,
                tool: self.input.tool.into(),
                name: charge.name.clone(),
                per: counter.flat_map(|it| &it.per).map(|part| shown.json(part)).collect(),
                window: charge.window,
                used: usage.of(charge),
                cap: caps.filter_map(|cap| shown.number(cap)).min(),
            }
        };
        let own = self.charges.iter().filter(|charge| charge.parent.as_deref() == link.parent);
        own.filter(|charge| charge.is_budget()).map(budget).collect()
    }
}

impl Charge {
    /// False for a counter that only remembers values for good, such as idempotency keys.
    pub fn is_budget(&self) -> bool {
        self.window != Window::Ever || self.per.as_array().is_none_or(Vec::is_empty)
    }
}

fn caps<'a>(condition: &'a Expr, counter: &str) -> Vec<&'a Expr> {
    match (&condition.node, condition.node.children()) {
        (Node::Compare(Comparison::Greater | Comparison::AtLeast, _), [total, cap])
        | (Node::Compare(Comparison::Less | Comparison::AtMost, _), [cap, total])
            if adds_to(total, counter) =>
        {
            vec![cap]
        }
        (Node::And(_) | Node::Or(_) | Node::Alias(_), parts) => {
            parts.iter().flat_map(|part| caps(part, counter)).collect()
        }
        _ => Vec::new(),
    }
}

fn adds_to(total: &Expr, counter: &str) -> bool {
    match (&total.node, total.node.children()) {
        (Node::Member(_), [Expr { node: Node::Root(Root::Usage), .. }, name]) => {
            name.literal() == Some(counter)
        }
        (Node::Arithmetic(Operator::Add, _) | Node::Alias(_), parts) => {
            parts.iter().any(|part| adds_to(part, counter))
        }
        _ => false,
    }
}
