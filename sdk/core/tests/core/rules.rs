//! The rule language: what it computes, what it refuses at load, and what it cannot check.

use serde_json::{Value, json};

use crate::stage::{Stage, policy, truth};

fn holds(condition: &str) -> Result<bool, String> {
    let args = json!({
        "n": 10, "tenth": 0.1, "id": 9007199254740993u64, "huge": 1e300, "text": "6000", "nothing": null,
        "tags": ["a", "b"], "items": [{ "qty": 2 }, { "qty": 3 }], "card": { "kind": "debit" },
        "금액": 5, "limits": 1,
    });
    truth(condition, json!({ "cap": 10, "codes": ["a"], "sizes": [1, 10], "names": ["10"] }), args)
}

#[test]
fn conditions_mean_what_they_say() {
    let true_ones = [
        "n == 10.0 and n >= limits.cap and n <= 1_0 and not n > 10 and not n < 10",
        "tenth + 0.2 == 0.3",
        "id != 9007199254740992",
        "1 + 2 * 3 - 4 / 2 == 5 and -n == 0 - 10 and 10 - 3 - 2 == 5",
        "true or false and false",
        "'b' NOT IN limits.codes AND 'a' In limits.codes && !(n != 10) || FALSE",
        "n in limits.sizes and n in [n - 1, n] and 'x' not in []",
        "not has(nothing) and not has(absent.deeper[0]) and has(card.kind)",
        "(absent ?? nothing ?? 3) + 1 == 4 and n > limits.absent ?? 9",
        "any(it in items, it.qty > 2) and not all(it in items, it.qty > 2)",
        "sum(it in items, it.qty * n) == 50 and all(it in [], false)",
        "all(a in items, any(b in items, b.qty > a.qty) or a.qty == 3)",
        "tags[1] == 'b' and card['kind'] == \"debit\" and split('a/b', '/')[1] == 'b'",
        "if(n > 5, 'big', absent) == 'big' and either(absent, n, 10) == 10",
        "caller.user == facts.owner and caller.agent == passport.agent_id and not has(caller.session)",
        "args.n == context.n and context.limits == 1 and 금액 == 5",
        "now - time('2030-01-01T13:59:00+02:00') == 60",
        r"matches(text, '^\d+$') and len('é') == 1 and bytes('é') == 2 and bytes(tags) == 9",
        "lower(trim(' A ')) == 'a' and words(' a  b ') == 2 and keys(card) == ['kind']",
        "ceil(0.1) == 1 and abs(-2) == 2 and assured('l0') and not assured('L1') and capable('pay')",
        "starts_with(text, '6') and ends_with(text, '0') and contains(text, '00')",
        "not (false and absent) and (true or absent)",
    ];
    for condition in true_ones {
        assert_eq!(holds(condition), Ok(true), "{condition}");
        assert_eq!(holds(&format!("not ({condition})")), Ok(false), "{condition}");
    }
}

#[test]
fn a_missing_or_mistyped_value_denies_and_says_which() {
    let faults = [
        ("absent > 5", "`absent` is missing"),
        ("nothing != 'a'", "`nothing` is missing"),
        ("n > limits.absent", "`limits.absent` is missing"),
        ("absent not in tags", "`absent` is missing"),
        ("text > 5000", "`text` is text, where a number is needed"),
        ("text == 6000", "`text` is text, where a number is needed"),
        ("n", "`n` is a number, where true or false is needed"),
        ("n in limits.names", "differ in type"),
        ("has(n.deeper)", "`n` is a number, where an object is needed"),
        ("any(it in items, it.price > 1)", "`it.price` is missing"),
        ("n / 0 > 1", "divides by zero"),
        ("id * id > 1", "overflows"),
        ("huge > 1", "too large"),
        ("either(n, 11) > 1", "disagree"),
    ];
    for (condition, cause) in faults {
        let message = holds(condition).unwrap_err();
        assert!(message.contains(cause), "{condition}: {message}");
    }
}

#[test]
fn a_bad_expression_is_refused_at_load_with_its_place() {
    let refusals = [
        ("env = 'prod'", "=", "write `==`"),
        ("env == “prod”", "“", "straight quotes"),
        ("env == 'prod", "'", "no closing quote"),
        ("n > 5k", "5", "a number is digits"),
        ("n > 1,000", ",", "expected an operator"),
        ("1 < n < 3", "<", "expected an operator"),
        ("n > and", "and", "expected a value"),
        ("n + 1", "n + 1", "this is a number, where true or false is needed"),
        ("n > '5'", "'5'", "this is text, where a number is needed"),
        ("n == null", "n == null", "has("),
        ("n ?? 0 + 1 > 2", "n ?? 0 + 1", "parentheses"),
        ("1 + n ?? 0 > 2", "1 + n", "parentheses"),
        ("host_lsted(url, [])", "host_lsted", "did you mean `host_listed`?"),
        ("len(a, b) > 1", "len", "is 1"),
        ("matches(a, b)", "b", "in quotes"),
        ("host_listed(url, ['https://good.test'])", "['https://good.test']", "no scheme"),
        ("has(caller.usr)", "caller.usr", "did you mean `user`?"),
        ("usage.today > 1", "usage.today", "there is no counter `today`"),
    ];
    for (condition, place, cause) in refusals {
        let error = policy(json!({ "deny_when": condition }), None).unwrap_err();
        assert_eq!(&condition[error.span.clone().unwrap()], place, "{error}");
        assert!(error.message.contains(cause), "{error}");
    }
}

#[test]
fn an_expression_past_the_limits_of_size_is_refused() {
    let deep = |open: &str, close: &str| format!("{}a{}", open.repeat(5000), close.repeat(5000));
    let long = "a or ".repeat(20_000) + "a";
    for condition in
        [deep("(", ")"), deep("!", ""), deep("[", "]"), deep("", ".a"), deep("1+", ""), long]
    {
        let error = policy(json!({ "deny_when": condition }), None).unwrap_err();
        assert!(error.message.contains("at most"), "{error}");
    }
}

fn with_aliases(aliases: Value) -> Option<Value> {
    Some(json!({ "policy_id": "pay.v1", "let": aliases, "rules": [{ "condition": "a > 10" }] }))
}

#[test]
fn aliases_may_come_in_any_order_but_not_in_a_circle_or_an_avalanche() {
    let ordered = policy(json!({}), with_aliases(json!({ "a": "z * 2", "z": "z ?? 6" }))).unwrap();
    assert_eq!(Stage::new(ordered, json!({}), json!({})).decide().code, "oap.policy_denied");

    let circle = policy(json!({}), with_aliases(json!({ "a": "b", "b": "a" }))).unwrap_err();
    assert!(circle.message.contains("circle"), "{circle}");

    let doubling = (1..30).map(|n| (format!("a{n}"), format!("a{0} + a{0}", n - 1))).collect();
    assert!(policy(json!({}), with_aliases(doubling)).unwrap_err().message.contains("at most"));
}

#[test]
fn nested_folds_over_a_large_call_stop_at_the_limit_of_steps() {
    let condition = "any(a in list, any(b in list, any(c in list, false)))";
    let message = truth(condition, json!({}), json!({ "list": vec![0; 5000] })).unwrap_err();
    assert!(message.contains("limit of 5000000 steps"), "{message}");
}
