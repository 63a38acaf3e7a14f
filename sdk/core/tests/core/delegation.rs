//! A chain of agents allows no more than each of its links.

use permitslip_core::{Caller, Input, Passport, Standing, Status, Time, Usage, Verdict, decide};
use proptest::prelude::*;
use serde_json::json;

use crate::seeded;
use crate::stage::{Stage, passport, policy};

/// One agent of a chain, and how the application narrows it.
#[derive(Debug, Clone)]
struct Link {
    is_active: bool,
    has_tool: bool,
    may_delegate_tool: bool,
    lists_child: bool,
    is_only_delegated: bool,
    ask_above: u32,
    cap: u32,
    spent: u32,
    /// Whether a list of tools has this one.
    narrowed: Option<bool>,
    expires_in: Option<i64>,
}

prop_compose! {
    fn link()(
        likely in prop::array::uniform3(prop::bool::weighted(0.93)),
        unlikely in prop::array::uniform2(prop::bool::weighted(0.15)),
        ask_above in 0..200u32, cap in 50..300u32, spent in 0..50u32,
        narrowed in prop::option::weighted(0.3, prop::bool::weighted(0.8)),
        expires_in in prop::option::weighted(0.3, -1..8i64),
    ) -> Link {
        let ([is_active, has_tool, lists_child], [may_delegate_tool, is_only_delegated]) = (likely, unlikely);
        Link { is_active, has_tool, may_delegate_tool, lists_child, is_only_delegated, ask_above, cap, spent, narrowed, expires_in }
    }
}

impl Link {
    fn passport(&self, place: usize) -> Passport {
        let listed = |is_listed, name: &str| json!([if is_listed { name } else { "other" }]);
        passport(json!({
            "agent_id": name(place),
            "tools": listed(self.has_tool, "pay"),
            "delegable_tools": listed(self.may_delegate_tool, "pay"),
            "delegates_to": listed(self.lists_child, &name(place + 1)),
            "only_delegated": self.is_only_delegated,
            "limits": { "ask_above": self.ask_above, "cap": self.cap },
        }))
    }

    fn narrow(&self, mut caller: Caller, now: Time) -> Caller {
        if let Some(has_tool) = self.narrowed {
            caller = caller.narrowed_to([if has_tool { "pay" } else { "other" }]);
        }
        self.expires_in.into_iter().fold(caller, |caller, left| caller.until(Time(now.0 + left)))
    }

    /// What this link says by itself, worked out without the product.
    fn verdict(&self, is_first: bool, is_last: bool, cents: u32) -> Verdict {
        let has_leave = match is_last {
            true => self.has_tool,
            false => self.lists_child && (self.has_tool || self.may_delegate_tool),
        };
        let is_in_task = self.narrowed != Some(false) && self.expires_in.is_none_or(|it| it > 0);
        let may_act = self.is_active && !(is_first && self.is_only_delegated);
        match has_leave && is_in_task && may_act && self.spent + cents <= self.cap {
            false => Verdict::Deny,
            true if cents > self.ask_above => Verdict::Escalate,
            true => Verdict::Allow,
        }
    }
}

fn name(place: usize) -> String {
    format!("agent-{place}")
}

fn verdict(chain: &[Link], cents: u32) -> Verdict {
    let binding = json!({
        "escalate_when": "cents > limits.ask_above",
        "deny_when": "usage.today + cents > limits.cap",
        "counters": { "today": { "sum": "cents", "window": "day" } },
    });
    let stage = Stage::new(policy(binding, None).unwrap(), json!({}), json!({ "cents": cents }));
    let passports: Vec<_> = chain.iter().enumerate().map(|(at, it)| it.passport(at)).collect();
    let (mut caller, mut parents, mut usage) = (Caller::agent(name(0)), vec![], Usage::default());
    for (place, link) in chain.iter().enumerate() {
        caller = link.narrow(caller, stage.input().now.utc);
        let status = if link.is_active { Status::Active } else { Status::Suspended };
        parents.push(Standing { status, ..Standing::assumed(&passports[place]) });
        let mut counter = "today".to_owned();
        if place + 1 < chain.len() {
            (caller, counter) = (caller.delegate_to(name(place + 1)), name(place) + "/today");
        }
        usage.0.insert(counter, link.spent.into());
    }
    let passport = parents.pop();
    decide(&Input { caller: &caller, passport, parents, ..stage.input() }, &usage).verdict
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn a_chain_gives_the_answer_of_its_strictest_link(
        chain in prop::collection::vec(link(), 1..5), cents in 0..100u32,
    ) {
        let own = |(at, link): (usize, &Link)| link.verdict(at == 0, at + 1 == chain.len(), cents);
        let all: Vec<_> = chain.iter().enumerate().map(own).collect();
        let strictest = [Verdict::Deny, Verdict::Escalate].into_iter().find(|it| all.contains(it));
        prop_assert_eq!(verdict(&chain, cents), strictest.unwrap_or(Verdict::Allow));
    }
}
