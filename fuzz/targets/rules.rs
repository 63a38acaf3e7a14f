//! The rule parser and evaluator, through whole decisions.
//!
//! An input is a line with a condition, a line with a message, and then the call's arguments.

#![no_main]

use std::sync::LazyLock;

use permitslip_core::{
    Args, Binding, Caller, Decision, Effect, Input, Passport, PolicyError, Rule, Standing, Time,
    ToolPolicy, Usage, Verdict, decide,
};

const PASSPORT: &str = r#"{
    "agent_id": "agent", "status": "active", "assurance_level": "L2", "capabilities": [{"id": "tool"}],
    "limits": {"max": 5000, "rate": 0.25, "pii": false, "mixed": ["a", 1], "caps": {"USD": 100},
               "hosts": ["api.example", "*.corp.example"], "paths": ["/srv/**"], "commands": ["git status"]}
}"#;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let mut lines = text.splitn(3, '\n');
    let [condition, message, args] = [(); 3].map(|()| lines.next().unwrap_or_default());
    match policy(condition, message, Effect::Escalate) {
        Ok(policy) => {
            let args = Args::parse(args).unwrap_or_else(|_| Args::empty());
            check_decisions(&policy, condition, &args);
        }
        Err(error) => {
            let in_message = error.path.last().is_some_and(|key| key == "message");
            let source = if in_message { message } else { condition };
            assert!(error.span.clone().is_none_or(|span| source.get(span).is_some()), "{error:?}");
        }
    }
});

/// Under an escalating rule, a true condition escalates, a false one allows and a fault denies.
fn check_decisions(escalating: &ToolPolicy, condition: &str, args: &Args) {
    let first = decision(escalating, args);
    assert_eq!(decision(escalating, args), first, "cached indexes change nothing");

    let stored = ToolPolicy::parse(escalating.text()).expect("a stored policy loads again");
    let replayed = decision(&stored, &Args::parse(args.text()).unwrap());
    assert_eq!((stored.hash(), &replayed), (escalating.hash(), &first));

    let (denying, opposite) = match first.verdict {
        Verdict::Allow => (Verdict::Allow, Verdict::Escalate),
        Verdict::Escalate => (Verdict::Deny, Verdict::Allow),
        Verdict::Deny => (Verdict::Deny, Verdict::Deny),
    };
    assert_eq!(decision(&policy(condition, "no", Effect::Deny).unwrap(), args).verdict, denying);
    match policy(&format!("!({condition})"), "no", Effect::Escalate) {
        Ok(negated) => assert_eq!(decision(&negated, args).verdict, opposite),
        Err(error) => assert!(error.message.contains("at most"), "only a limit refuses: {error}"),
    }
}

fn policy(condition: &str, message: &str, effect: Effect) -> Result<ToolPolicy, PolicyError> {
    let (condition, message) = (condition.into(), Some(message.into()));
    let rules = vec![Rule { condition, message, effect, ..Rule::default() }];
    ToolPolicy::new("tool", Binding { rules, ..Binding::default() }, None)
}

fn decision(policy: &ToolPolicy, args: &Args) -> Decision {
    static AGENT: LazyLock<Passport> = LazyLock::new(|| Passport::parse(PASSPORT).unwrap());
    let input = Input {
        tool: "tool",
        args,
        facts: args,
        caller: &Caller::agent("agent").for_user("customer-7"),
        passport: Some(Standing::assumed(&AGENT)),
        policy: Some(policy),
        type_error: None,
        parents: Vec::new(),
        now: Time(1_800_000_000_000).into(),
    };
    let decision = decide(&input, &Usage::default());
    // A call that never reached the rule would make every check here empty.
    let reached = decision.verdict == Verdict::Allow || decision.rule.is_some();
    assert_eq!(reached, args.value().is_object(), "{decision:?}");
    decision
}
