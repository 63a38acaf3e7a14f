//! One rule over a session's history: pay only an account that a vendor search gave in the last hour.

use std::hint::black_box;

use anyhow::{Context, Result, ensure};
use dogwood_language::{
    Authorizer, Decision, Event, LoweredPolicySet, PolicySchema, ServiceSchema, Value,
};
use permitslip_core::{
    Args, Caller, Input, Memory, Passport, Standing, Time, ToolPolicy, Usage, Verdict, screen,
};
use serde_json::{from_value, json};

use crate::{median, micros, report};

const EARLIER_CALLS: u64 = 1000;
const ROUNDS: usize = 21;
/// Few, since Dogwood adds each to its history.
const CALLS: u64 = 20;
const NOW: Time = Time(1_800_000_000_000);

const SCHEMA: &str = r#"
namespace Shop {
    entity Agent;
    entity Gateway;
    action Find appliesTo {
        principal: Agent, resource: Gateway,
        context: { input: { name: String }, output?: { account: String } }
    };
    action Pay appliesTo {
        principal: Agent, resource: Gateway, context: { input: { account: String } }
    };
}"#;

const POLICY: &str = r#"
permit (principal, action == Shop::Action::"Pay", resource)
when temporal {
    formerly within 1h Shop::Action::"Find"::response{ output.account: context.input.account }
};"#;

pub fn run() -> Result<()> {
    let ours = Ours::new()?;
    for (which, number) in [("first", 0), ("last", EARLIER_CALLS - 1)] {
        let (mut our_times, mut peer_times, known) = (Vec::new(), Vec::new(), account(number));
        for _ in 0..ROUNDS {
            let mut dogwood = Dogwood::new()?;
            ensure!(!ours.allows("planted")? && !dogwood.allows("planted")?, "both must deny");
            let allowed = |allows: bool| allows.then_some(()).context("a known account is denied");
            our_times.push(micros(CALLS * 100, || allowed(ours.allows(black_box(&known))?))?);
            peer_times.push(micros(CALLS, || allowed(dogwood.allows(black_box(&known))?))?);
        }
        let measure = format!("A value from the {which} of 1,000 earlier calls / Dogwood");
        report(&measure, median(our_times), median(peer_times), "µs", Some(0.5));
    }
    Ok(())
}

fn account(number: u64) -> String {
    format!("GB29NWBK6016133192{number:04}")
}

struct Ours {
    policy: ToolPolicy,
    passport: Passport,
    caller: Caller,
    memory: Memory,
}

impl Ours {
    fn new() -> Result<Self> {
        let find = json!({ "vouches": { "payee": { "value": "result.account", "within": "1h" } } });
        let find = ToolPolicy::new("find", from_value(find)?, None)?;
        let (caller, mut memory, none) = (Caller::agent("payer"), Memory::default(), Args::empty());
        for number in 0..EARLIER_CALLS {
            let result = json!({ "account": account(number) });
            for fact in find.vouched(&none, &none, &caller, Some(&result), NOW) {
                memory.learn(number, fact);
            }
        }
        let pay = from_value(json!({ "deny_when": "not vouched('payee', account)" }))?;
        let passport =
            json!({ "agent_id": "payer", "status": "active", "capabilities": [{ "id": "pay" }] });
        let passport = Passport::parse(&passport.to_string())?;
        Ok(Self { policy: ToolPolicy::new("pay", pay, None)?, passport, caller, memory })
    }

    fn allows(&self, account: &str) -> Result<bool> {
        let input = Input {
            tool: "pay",
            args: &Args::parse(&format!(r#"{{"account":"{account}"}}"#))?,
            facts: &Args::empty(),
            caller: &self.caller,
            passport: Some(Standing::assumed(&self.passport)),
            parents: Vec::new(),
            policy: Some(&self.policy),
            type_error: None,
            now: NOW.into(),
        };
        let mut screened = screen(&input).ok().context("the call is not valid")?;
        screened.recall(self.memory.answer(&screened.questions(), NOW));
        Ok(screened.decide(&Usage::default()).verdict == Verdict::Allow)
    }
}

struct Dogwood {
    authorizer: Authorizer,
    seconds: i64,
}

impl Dogwood {
    fn new() -> Result<Self> {
        let schema = PolicySchema::from_cedarschema_str(SCHEMA)?;
        let policies = LoweredPolicySet::from_str(POLICY, &ServiceSchema::defaults(), &schema)?;
        let mut dogwood = Self { authorizer: Authorizer::new(policies), seconds: 0 };
        for number in 0..EARLIER_CALLS {
            let event = dogwood.event("Shop::Action::Find", "response", "output", account(number));
            dogwood.authorizer.is_authorized(&event);
        }
        Ok(dogwood)
    }

    fn allows(&mut self, account: &str) -> Result<bool> {
        let event = self.event("Shop::Action::Pay", "request", "input", account.into());
        let response = self.authorizer.is_authorized(&event).context("no decision")?;
        Ok(response.decision() == Decision::Allow)
    }

    fn event(&mut self, action: &str, kind: &str, group: &str, account: String) -> Event {
        self.seconds += 1;
        Event::builder(action, kind)
            .timestamp(self.seconds)
            .principal(r#"Shop::Agent::"payer""#)
            .resource(r#"Shop::Gateway::"shop""#)
            .field(group, "account", Value::String(account.clone()))
            .request_context(group, "account", Value::String(account))
            .build()
    }
}
