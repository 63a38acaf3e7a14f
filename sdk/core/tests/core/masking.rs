//! Rules decide on the real values, and no masked value is shown.

use permitslip_core::{Args, Decision, Input, ToolPolicy, Usage, Verdict, decide, screen};
use serde_json::{Value, json};

use crate::stage::{Stage, policy};

const PIN: &str = "4711";

fn stage(mut binding: Value) -> Stage {
    binding["redact"] = json!(["login.pin", "cards.number", "paths"]);
    let args = json!({
        "login": { "name": "ann", "pin": PIN }, "paths": [format!("../{PIN}")],
        "cards": [{ "number": 4711, "cents": 5 }, { "number": 1, "cents": 7 }],
    });
    Stage::new(policy(binding, None).unwrap(), json!({}), args)
}

#[track_caller]
fn assert_hidden(denial: &Decision) {
    assert_eq!(denial.verdict, Verdict::Deny);
    assert!(!denial.message.contains(PIN), "{}", denial.message);
    assert!(!denial.redacted.as_ref().expect("masked arguments").text().contains(PIN));
}

#[test]
fn a_summary_or_a_message_shows_a_mask_for_all_that_reads_a_masked_value() {
    let context = json!({
        "login": "args.login", "code": "args.login.pin", "loud": "lower(args.login.pin)",
        "both": "[args.login.name, args.login.pin]",
    });
    for (template, shown) in [
        ("{login}", r#"{"name":"ann","pin":"[redacted]"}"#),
        ("{login.name}", r#""ann""#),
        ("{code} {loud} {both}", r#""[redacted]" "[redacted]" "[redacted]""#),
        ("{len(code)} {code == '4711'}", r#""[redacted]" "[redacted]""#),
        ("{args.cards[0].number / 100:.2} {args.paths[0]}", r#""[redacted]" "[redacted]""#),
        ("{sum(card in args.cards, card.cents)}", "12"),
        ("{sum(card in args.cards, card.number)}", r#""[redacted]""#),
    ] {
        for effect in ["deny", "escalate"] {
            let rule =
                json!({ "condition": "code == '4711'", "effect": effect, "message": template });
            let stage = stage(json!({ "context": context, "summary": template, "rules": [rule] }));
            let summary = screen(&stage.input()).unwrap().summary(&Usage::default());
            assert_eq!((stage.decide().message.as_str(), summary.as_deref()), (shown, Some(shown)));
        }
    }
}

#[test]
fn an_alias_hides_a_masked_value_and_a_rule_that_does_not_hold_masks_nothing() {
    let pack = json!({
        "policy_id": "pay.v1", "let": { "short": "trim(pin)" },
        "rules": [
            { "condition": "true", "effect": "escalate", "message": "{short}" },
            { "condition": "len(pin) > 3", "effect": "redact", "fields": ["pin"] },
        ],
    });
    for (pin, shown) in [(PIN, r#""[redacted]""#), ("no", r#""no""#)] {
        let policy = policy(json!({}), Some(pack.clone())).unwrap();
        assert_eq!(Stage::new(policy, json!({}), json!({ "pin": pin })).decide().message, shown);
    }
}

#[test]
fn no_denial_quotes_or_records_a_masked_value() {
    let quoting = "path_listed('a', args.paths)";
    assert_hidden(&stage(json!({ "deny_when": quoting })).decide());
    assert_hidden(&stage(json!({ "once_per": quoting })).decide());
    assert_hidden(&stage(json!({ "deny_when": "login.pin == '4' or true" })).decide());

    let stage = stage(json!({}));
    let unreadable = Args::unreadable(r#"{"login":{"pin":"4711"#);
    let damaged = ToolPolicy::unreadable(stage.policy.hash());
    for input in [
        Input { policy: Some(&damaged), ..stage.input() },
        Input { passport: None, ..stage.input() },
        Input { type_error: Some("invalid type: string \"4711\""), ..stage.input() },
        Input { type_error: Some("it ends early"), args: &unreadable, ..stage.input() },
    ] {
        assert_hidden(&decide(&input, &Usage::default()));
    }
}

#[test]
fn a_fault_that_no_masked_value_causes_is_still_explained() {
    for key in ["deny_when", "once_per"] {
        let message = stage(json!({ key: "args.region == 'north'" })).decide().message;
        assert!(message.contains("`args.region` is missing"), "{message}");
    }
}

#[test]
fn a_budget_is_kept_by_the_real_value_and_shown_with_its_mask() {
    let counter = json!({ "window": "day", "per": ["login.pin", "login.name"] });
    let mut stage = stage(json!({ "counters": { "tries": counter } }));
    let budget = |stage: &Stage| screen(&stage.input()).unwrap().budgets("bot", &Usage::default());
    let first = budget(&stage).remove(0);
    assert_eq!(first.per, ["[redacted]", "ann"]);
    stage.args = Args::parse(r#"{"login":{"name":"ann","pin":"1"}}"#).unwrap();
    assert_ne!(budget(&stage)[0].key, first.key);
}
