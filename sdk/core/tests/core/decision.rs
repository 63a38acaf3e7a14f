//! The order of a decision, its effects, and what it charges.

use permitslip_core::{
    Args, Charge, Decimal, Input, PassportRef, Standing, Status, Time, ToolPolicy, Usage, Verdict,
    Window, decide, screen,
};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::stage::{Stage, passport, policy};

fn stage(binding: Value, limits: Value, args: Value) -> Stage {
    Stage::new(policy(binding, None).unwrap(), limits, args)
}

#[test]
fn the_first_check_that_fails_decides() {
    let pack = json!({
        "policy_id": "pay.v1", "min_assurance": "L2", "required_context": { "required": ["cents"] },
        "rules": [
            { "condition": "cents > 5", "effect": "escalate" },
            { "condition": "cents > 9", "deny_code": "shop.too_much" },
        ],
    });
    let mut stage = Stage::new(policy(json!({}), Some(pack)).unwrap(), json!({}), json!({}));
    let unreadable = ToolPolicy::unreadable(stage.policy.hash());
    let code = |input: Input| decide(&input, &Usage::default()).code;
    let broken = Input { type_error: Some("no"), policy: Some(&unreadable), ..stage.input() };
    let standing = broken.passport.unwrap();
    let with = |passport| Input { passport: Some(passport), policy: None, ..broken.clone() };
    let expired = passport(json!({ "expires_at": "2030-01-01T12:00:00Z" }));
    let (stranger, narrow) =
        (passport(json!({ "agent_id": "b" })), passport(json!({ "tools": ["look"] })));

    assert_eq!(code(Input { passport: None, ..broken.clone() }), "oap.passport_invalid");
    let untrusted = PassportRef::Untrusted(&stage.passport);
    assert_eq!(code(with(Standing { passport: untrusted, ..standing })), "oap.passport_invalid");
    assert_eq!(code(with(Standing::assumed(&stranger))), "oap.passport_invalid");
    assert_eq!(code(with(Standing::assumed(&expired))), "oap.passport_expired");
    for status in [Status::Draft, Status::Suspended, Status::Revoked] {
        assert_eq!(code(with(Standing { status, ..standing })), format!("oap.passport_{status}"));
    }
    assert_eq!(code(with(standing)), "oap.unknown_capability");
    let unlisted = Some(Standing::assumed(&narrow));
    assert_eq!(code(Input { passport: unlisted, ..broken.clone() }), "oap.unknown_capability");
    assert_eq!(code(broken), "oap.fail_closed");
    assert_eq!(stage.decide().code, "oap.assurance_insufficient");

    stage.passport =
        passport(json!({ "assurance_level": "L2", "expires_at": "2030-01-01T12:00:01Z" }));
    let calls = [
        ("{}", "oap.invalid_context"),
        ("[]", "oap.invalid_context"),
        (r#"{"cents": 10}"#, "shop.too_much"),
        (r#"{"cents": "1"}"#, "shop.too_much"),
        (r#"{"cents": 6}"#, "oap.approval_required"),
        (r#"{"cents": 5}"#, "oap.allowed"),
    ];
    for (args, expected) in calls {
        stage.args = Args::parse(args).unwrap();
        assert_eq!(stage.decide().code, expected, "{args}");
    }
    assert_eq!(code(Input { type_error: Some("no"), ..stage.input() }), "oap.invalid_context");
}

#[test]
fn a_passport_can_ask_more_of_every_tool() {
    let code = |limits, calls: u32| {
        let usage = Usage([("all_calls".into(), calls.into())].into());
        decide(&stage(json!({}), limits, json!({})).input(), &usage).code
    };
    assert_eq!(code(json!({ "approval_required": true }), 0), "oap.approval_required");
    assert_eq!(code(json!({ "approval_required": "no" }), 0), "oap.policy_error");
    assert_eq!(
        code(json!({ "require_assurance_at_least": "L1" }), 0),
        "oap.assurance_insufficient"
    );
    assert_eq!(code(json!({ "max_calls_per_minute": 3 }), 2), "oap.allowed");
    assert_eq!(code(json!({ "max_calls_per_minute": 3 }), 3), "oap.rate_limit_exceeded");
}

#[test]
fn an_invalid_context_is_named_by_its_field_and_null_counts_as_absent() {
    let schema = json!({ "required": ["a"], "properties": { "a": { "maximum": 5 }, "b": { "type": "string" } } });
    let pack = json!({ "policy_id": "pay.v1", "required_context": schema, "rules": [] });
    let message = |args| {
        Stage::new(policy(json!({}), Some(pack.clone())).unwrap(), json!({}), args).decide().message
    };
    assert_eq!(
        message(json!({ "a": 777 })),
        "The call is not valid: `a` is greater than the maximum of 5."
    );
    assert_eq!(message(json!({ "a": 1, "b": null })), "The policy allows this call.");
    assert!(message(json!({ "a": null })).contains("\"a\" is a required property"));
}

#[test]
fn with_a_mapping_the_model_cannot_add_a_field() {
    let binding = json!({ "context": { "owner": "facts.owner", "vip": "facts.vip ?? null" }, "deny_when": "not has(vip)" });
    assert_eq!(stage(binding, json!({}), json!({ "vip": true })).decide().verdict, Verdict::Deny);
}

#[test]
fn redaction_masks_named_arguments_after_the_rules_saw_them() {
    let binding = json!({
        "redact": ["cards.number", "absent"],
        "escalate_when": "note == 'secret'",
        "rules": [{ "condition": "len(note) > 3", "effect": "redact", "fields": ["note"] }],
    });
    let args = json!({ "cards": [{ "number": 4111, "numbers": 1 }], "cards.number": "1", "note": "secret" });
    let decision = stage(binding.clone(), json!({}), args).decide();
    assert_eq!(decision.verdict, Verdict::Escalate);
    let masked = json!({
        "cards": [{ "number": "[redacted]", "numbers": 1 }], "cards.number": "[redacted]", "note": "[redacted]",
    });
    assert_eq!(decision.redacted.unwrap().value(), &masked);
    assert_eq!(stage(binding, json!({}), json!({ "note": "ok" })).decide().redacted, None);
}

fn charge(binding: Value, agent: &str, args: Value) -> Result<Charge, String> {
    let counters = json!({ "today": { "sum": "cents", "per": ["currency"], "window": "day" } });
    let pack = json!({ "policy_id": "pay.v1", "counters": counters, "rules": [] });
    let mut stage = Stage::new(policy(binding, Some(pack)).unwrap(), json!({}), args);
    (stage.passport, stage.caller.agent) = (passport(json!({ "agent_id": agent })), agent.into());
    screen(&stage.input()).map(|call| call.charges()[0].clone()).map_err(|denial| denial.code)
}

#[test]
fn a_budget_belongs_to_an_agent_and_its_per_values_and_outlives_an_edit() {
    let usd = json!({ "cents": 0.1, "currency": "USD" });
    let first = charge(json!({}), "bot", usd.clone()).unwrap();
    assert_eq!((first.amount, first.window), (Decimal::new(1, 1), Window::Day));
    assert_eq!(charge(json!({ "deny_when": "false" }), "bot", usd.clone()).unwrap().key, first.key);
    assert_ne!(charge(json!({}), "other", usd).unwrap().key, first.key);
    assert_ne!(
        charge(json!({}), "bot", json!({ "cents": 1, "currency": "EUR" })).unwrap().key,
        first.key
    );
}

#[test]
fn a_call_that_would_refill_or_dodge_a_budget_is_denied() {
    for args in [
        json!({ "cents": -1, "currency": "USD" }),
        json!({ "currency": "USD" }),
        json!({ "cents": 1 }),
    ] {
        assert_eq!(charge(json!({}), "bot", args), Err("oap.invalid_context".into()));
    }
}

#[test]
fn a_once_per_key_is_canonical_and_must_be_whole() {
    let key = |args| {
        let stage = stage(json!({ "once_per": "[args.order, caller.user]" }), json!({}), args);
        screen(&stage.input()).ok().map(|call| call.once_per().unwrap().to_owned())
    };
    assert_eq!(key(json!({ "order": 1e1 })).as_deref(), Some(r#"[10,"customer-7"]"#));
    assert_eq!(key(json!({ "order": null })), None);
}

#[test]
fn usage_is_written_as_exact_text() {
    let usage = Usage([("today".into(), Decimal::new(12_50, 2))].into());
    assert_eq!(json!(usage), json!({ "today": "12.5" }));
    assert_eq!(serde_json::from_value::<Usage>(json!(usage)).unwrap(), usage);
}

/// Any sequence of the language's tokens, and trees that are likely to load.
fn condition() -> impl Strategy<Value = String> {
    const LEAVES: &[&str] = &[
        "a",
        "b",
        "a.a",
        "b[0]",
        "it",
        "limits.a",
        "now",
        "0",
        "0.5",
        "79228162514264337593543950335",
        "'a'",
        "'*'",
        "[]",
        "true",
        "null",
        "args",
        "usage.all_calls",
        "caller",
        "passport",
    ];
    const FORMS: &[&str] = &[
        "(X and Y)",
        "(X or not Y)",
        "(X == Y)",
        "(X < Y)",
        "(X in Y)",
        "(X * Y)",
        "(X / Y)",
        "(X - Y)",
        "(X ?? Y)",
        "X[Y]",
        "[X, Y]",
        "has(X)",
        "len(X)",
        "bytes(X)",
        "ceil(X)",
        "keys(X)",
        "time(X)",
        "if(X, Y, X)",
        "either(X, Y)",
        "any(it in X, Y)",
        "sum(it in X, Y)",
        "split(X, Y)",
        "entry(X, Y)",
        "host_listed(X, Y)",
        "path_blocked(X, Y)",
        "path_listed(X, Y)",
        "command_blocked(X, Y)",
        "server_listed(X, Y)",
        "extension_listed(X, Y)",
        "globbed(X, Y)",
        "mentions(X, Y)",
    ];
    let tree =
        prop::sample::select(LEAVES).prop_map(String::from).prop_recursive(4, 12, 2, |inner| {
            let fill =
                |(form, x, y): (&str, String, String)| form.replace('X', &x).replace('Y', &y);
            (prop::sample::select(FORMS), inner.clone(), inner).prop_map(fill)
        });
    prop_oneof![4 => tree.prop_map(|tree| format!("has({tree})")), 1 => r#"[a1 é.,()\[\]'"\\?!<=&*-]{0,12}"#]
}

fn value() -> impl Strategy<Value = Value> {
    let text = || r#"[a1é.*?/~:@$'"\\ -]{0,6}"#.prop_map(Value::from);
    let leaf = prop_oneof![
        1 => any::<Option<bool>>().prop_map(Value::from),
        1 => any::<i64>().prop_map(Value::from),
        1 => prop::num::f64::NORMAL.prop_map(Value::from),
        3 => text(),
    ];
    leaf.boxed().prop_recursive(2, 6, 3, |inner| {
        prop_oneof![
            3 => prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            1 => inner.prop_map(|member| json!({ "a": member })),
        ]
    })
}

proptest! {
    #![proptest_config(crate::seeded(4000))]

    #[test]
    fn any_policy_is_refused_or_decides_any_call_alike_each_time(
        condition in condition(), a in value(), b in value(), limit in value(),
    ) {
        match policy(json!({ "deny_when": condition }), None) {
            Err(error) => prop_assert!(condition.get(error.span.unwrap()).is_some()),
            Ok(policy) => {
                let stored = ToolPolicy::parse(policy.text()).unwrap();
                let stages = [policy, stored].map(|it| Stage::new(it, json!({ "a": limit }), json!({ "a": a, "b": b })));
                let first = stages[0].decide();
                stages[1].passport.limit_faults(&[&stages[1].policy]);
                prop_assert_eq!([stages[0].decide(), stages[1].decide()], [first.clone(), first]);
            }
        }
    }

    #[test]
    fn a_sliding_window_counts_all_of_its_span_and_at_most_one_bucket_more(
        now in 0..1i64 << 42, share in 0..=1000i64,
    ) {
        for (window, span) in [(Window::Minute, 60_000), (Window::Hour, 3_600_000)] {
            let counts = |ago: i64| window.bucket(Time(now - ago).into()) >= window.first_bucket(Time(now).into());
            prop_assert!(counts(span * share / 1000) && !counts(span + span / 60));
        }
    }
}

#[test]
fn the_first_rule_that_escalates_is_named_unless_a_tier_holds() {
    let rule = |name| json!({ "name": name, "condition": "cents > 1", "effect": "escalate" });
    let binding = json!({
        "rules": [rule("first"), rule("second")],
        "tiers": [{ "when": "cents > 5", "quorum": 2 }, { "when": "cents > 9", "quorum": 3 }],
        "deny_when": "cents > 99",
    });
    for (cents, rule, quorum) in [
        (2, "first", Some(1)),
        (6, "tier 1", Some(2)),
        (10, "tier 2", Some(3)),
        (100, "deny_when", None),
    ] {
        let decision = stage(binding.clone(), json!({}), json!({ "cents": cents })).decide();
        assert_eq!(
            (decision.rule.unwrap(), decision.approval.map(|it| it.quorum)),
            (rule.into(), quorum)
        );
    }
}

#[test]
fn the_summary_is_filled_in_from_the_call() {
    let stage = stage(json!({ "summary": "Pay {cents} cents" }), json!({}), json!({ "cents": 7 }));
    let summary = screen(&stage.input()).unwrap().summary(&Usage::default());
    assert_eq!(summary.unwrap(), "Pay 7 cents");
}

#[test]
fn a_mapped_field_may_be_missing_only_if_its_source_says_so() {
    for (source, code) in
        [("args.note", "oap.invalid_context"), ("args.note ?? null", "oap.allowed")]
    {
        let binding = json!({ "context": { "note": source }, "deny_when": "has(note)" });
        assert_eq!(stage(binding.clone(), json!({}), json!({})).decide().code, code);
        let given = stage(binding, json!({}), json!({ "note": "x" }));
        assert_eq!(given.decide().code, "oap.policy_denied");
    }
}

#[test]
fn an_amount_of_zero_is_counted_and_a_negative_one_is_not() {
    let binding = json!({ "counters": { "spent": { "sum": "cents", "window": "day" } } });
    let code = |cents| stage(binding.clone(), json!({}), json!({ "cents": cents })).decide().code;
    assert_eq!([code(0), code(-1)], ["oap.allowed", "oap.invalid_context"]);
}

#[test]
fn a_rule_that_is_broken_is_reported_before_one_that_cannot_be_checked() {
    let rules = json!([
        { "name": "ask", "condition": "note == 'x'", "effect": "escalate" },
        { "name": "region", "condition": "region == 'north'" },
        { "name": "size", "condition": "size > 1" },
        { "name": "amount", "condition": "cents > 900" },
    ]);
    for (cents, rule) in [(901, "amount"), (900, "region")] {
        let decision =
            stage(json!({ "rules": rules }), json!({}), json!({ "cents": cents })).decide();
        assert_eq!((decision.verdict, decision.rule.as_deref()), (Verdict::Deny, Some(rule)));
    }
}

#[test]
fn a_policy_that_the_gate_cannot_read_is_the_gates_own_refusal() {
    let mut stage = stage(json!({ "deny_when": "true" }), json!({}), json!({}));
    assert!(!stage.decide().by_gate);
    stage.policy = ToolPolicy::unreadable(stage.policy.hash());
    assert!(stage.decide().by_gate);
}
