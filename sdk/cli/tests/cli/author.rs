//! `permitslip policy eval`, `explain`, `lint`, `test`, `list` and `schema`.

use serde_json::{Value, json};

use crate::runner::{Folder, Ran};

const POLICY: &str = "
[agents.bot]
tools = ['pay']
limits.cap = 9

[tools.pay]
deny_when = 'usage.today + cents > limits.cap'
escalate_when = 'caller.user != facts.owner'
counters.today = { sum = 'cents', window = 'day' }
";

fn export(passport: Value, rest: &[&str], context: &str) -> Ran {
    let folder = Folder::new();
    let mut whole = json!({
        "agent_id": "bot", "status": "active", "assurance_level": "L1",
        "capabilities": [{ "id": "data.export" }], "limits": { "max_rows": 5 },
    });
    whole.as_object_mut().unwrap().extend(passport.as_object().unwrap().clone());
    folder.write("passport.json", format!("\u{feff}{whole:#}").replace('\n', "\r\n"));
    let args = ["policy", "eval", "--passport", "passport.json", "--context", "-"];
    folder.feed(&[&args, rest].concat(), context)
}

fn verdict(ran: &Ran) -> (i32, String) {
    let printed: Value = serde_json::from_str(&ran.stdout).unwrap();
    (
        ran.code,
        format!("{} {}", printed["decision"].as_str().unwrap(), printed["code"].as_str().unwrap()),
    )
}

const PACK: [&str; 2] = ["--pack", "data.export.create.v1"];
const ROWS: &str = r#"{"collection": "orders", "estimated_rows": 5}"#;

#[test]
fn eval_prints_one_object_and_exits_by_the_verdict() {
    let rows = [
        (json!({}), 0, "allow oap.allowed"),
        (json!({ "limits": { "max_rows": 4 } }), 3, "deny oap.limit_exceeded"),
        (json!({ "limits": { "approval_required": true } }), 4, "escalate oap.approval_required"),
        (json!({ "expires_at": "2020-01-01" }), 3, "deny oap.passport_expired"),
    ];
    for (passport, exit, expected) in rows {
        assert_eq!(verdict(&export(passport, &PACK, ROWS)), (exit, expected.into()));
    }
    let earlier = [PACK, ["--now", "2019-12-31T23:59:59Z"]].concat();
    assert_eq!(export(json!({ "expires_at": "2020-01-01" }), &earlier, ROWS).code, 0);
}

#[test]
fn eval_names_an_unknown_limit_and_still_decides() {
    let ran = export(json!({ "limits": { "max_row": 4 } }), &PACK, ROWS);
    assert!(ran.stderr.contains("limits.max_row") && ran.stderr.contains("`max_rows`"), "{ran:?}");
    assert_eq!(verdict(&ran), (0, "allow oap.allowed".into()));
}

#[test]
fn eval_tells_an_error_from_a_denial() {
    let unknown = export(json!({}), &["--pack", "data.export.v1"], ROWS).failed(1);
    assert!(unknown.contains("did you mean `data.export.create.v1`?"), "{unknown}");
    assert!(export(json!({}), &PACK, r#"{"a": 1, "a": 2}"#).failed(1).contains("duplicate key"));
    assert!(export(json!({ "status": 1 }), &PACK, ROWS).failed(1).contains("passport.json"));
    assert!(export(json!({}), &[], ROWS).failed(2).contains("--pack"));
}

#[test]
fn explain_shows_each_rule_of_a_tool_with_its_values() {
    let folder = Folder::new();
    folder.write("permitslip.toml", POLICY);
    folder.write("facts.json", r#"{"owner": "customer-7\u202e"}"#);
    let args = "policy explain --agent bot --tool pay --args - --facts facts.json --usage today=8";
    let ran = folder.feed(&args.split(' ').collect::<Vec<_>>(), r#"{"cents": 2}"#);
    let expected = r#"HOLDS  deny_when
         usage.today + cents > limits.cap
           cents = 2
           limits.cap = 9
           usage.today = 8
FAULT  escalate_when
         caller.user != facts.owner
           caller.user = missing
           facts.owner = "customer-7\u202e"
         `caller.user` is missing
"#;
    assert!(ran.stdout.starts_with(expected), "{}", ran.stdout);
    assert!(ran.stdout.contains("DENY oap.policy_denied, by the rule `deny_when`"));
    assert_eq!(ran.code, 3);
}

#[test]
fn lint_fails_on_errors_and_with_strict_on_warnings() {
    let folder = Folder::new();
    folder.write("permitslip.toml", format!("{POLICY}mode = 'observe'"));
    assert!(folder.run(&["policy", "lint"]).stderr.contains("not enforced"));
    folder.run(&["policy", "lint"]).ok();
    assert_eq!(folder.run(&["policy", "lint", "--strict"]).code, 1);

    folder.write("passport.json", r#"{"agent_id": "a", "status": "active", "limits": {"cap": 1}}"#);
    assert_eq!(folder.run(&["policy", "lint", "passport.json"]).code, 1);
    folder.run(&["policy", "lint", "passport.json", "permitslip.toml"]).ok();

    folder.write("permitslip.toml", POLICY.replace("usage.today", "usage.todya"));
    let ran = folder.run(&["policy", "lint", "--json"]);
    let error = &serde_json::from_str::<Value>(&ran.stdout).unwrap()["errors"][0];
    assert_eq!((ran.code, &error["line"], &error["column"]), (1, &json!(7), &json!(14)));
}

#[test]
fn test_fails_if_one_case_does() {
    let folder = Folder::new();
    folder.write("permitslip.toml", POLICY);
    let base =
        "policy = 'permitslip.toml'\nbase = { agent = 'bot', tool = 'pay', args.cents = 10 }";
    folder.write("a.toml", format!("{base}\ncases = [{{ expect = 'deny' }}]"));
    assert_eq!(folder.run(&["policy", "test", "."]).ok(), "1 passed, 0 failed\n");
    folder.write("b.toml", format!("{base}\ncases = [{{ name = 'ten cents', expect = 'allow' }}]"));
    let ran = folder.run(&["policy", "test", "."]);
    assert!(ran.code == 1 && ran.stdout.contains("FAILED ten cents\n./b.toml:3:10"), "{ran:?}");
}

#[test]
fn list_and_schema_need_no_set_up() {
    let folder = Folder::new();
    assert_eq!(folder.run(&["policy", "list"]).ok().lines().count(), 21);
    assert_eq!(folder.run(&["policy", "list", "--json"]).json()[20]["id"], "web.fetch.v1");
    assert!(folder.run(&["policy", "schema"]).json()["properties"]["tools"].is_object());
    assert!(folder.run(&["policy", "schema", "pack"]).json()["properties"]["rules"].is_object());
}
