//! One agent, one tool and one call, which each test changes as it needs.

use permitslip_core::{
    Args, Caller, Decision, Input, Passport, PolicyError, Standing, Time, ToolPolicy, Usage, decide,
};
use serde_json::{Value, from_value, json};

pub struct Stage {
    pub passport: Passport,
    pub policy: ToolPolicy,
    pub args: Args,
    pub facts: Args,
    pub caller: Caller,
}

pub fn policy(binding: Value, pack: Option<Value>) -> Result<ToolPolicy, PolicyError> {
    ToolPolicy::new("pay", from_value(binding).unwrap(), pack.map(|pack| from_value(pack).unwrap()))
}

/// An active passport of the agent `bot` for the tool `pay`, with these fields changed.
pub fn passport(changes: Value) -> Passport {
    let mut whole =
        json!({ "agent_id": "bot", "status": "active", "capabilities": [{ "id": "pay" }] });
    whole.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    Passport::parse(&whole.to_string()).unwrap()
}

impl Stage {
    pub fn new(policy: ToolPolicy, limits: Value, args: Value) -> Self {
        Self {
            passport: passport(json!({ "limits": limits })),
            policy,
            args: Args::parse(&args.to_string()).unwrap(),
            facts: Args::parse(r#"{"owner": "customer-7"}"#).unwrap(),
            caller: Caller::agent("bot").for_user("customer-7"),
        }
    }

    pub fn input(&self) -> Input<'_> {
        let Self { passport, policy, args, facts, caller } = self;
        let passport = Some(Standing::assumed(passport));
        let now: Time = "2030-01-01T12:00:00Z".parse().unwrap();
        Input {
            tool: "pay",
            args,
            facts,
            caller,
            passport,
            policy: Some(policy),
            type_error: None,
            parents: Vec::new(),
            now: now.into(),
        }
    }

    pub fn decide(&self) -> Decision {
        decide(&self.input(), &Usage::default())
    }
}

/// Whether `condition` holds, or why it cannot be checked.
pub fn truth(condition: &str, limits: Value, args: Value) -> Result<bool, String> {
    let policy = policy(json!({ "escalate_when": condition }), None).unwrap();
    let decision = Stage::new(policy, limits, args).decide();
    match decision.code.as_str() {
        "oap.allowed" => Ok(false),
        "oap.approval_required" => Ok(true),
        _ => Err(decision.message),
    }
}
