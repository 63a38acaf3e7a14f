//! `policy apply` and `policy diff`.

use serde_json::{Value, json};

use crate::site::{POLICY, Site};

/// The differences, then the totals.
fn diff(site: &Site, draft: &str) -> (Vec<Value>, Value) {
    site.write("draft.toml", draft);
    let lines = site.run(&["policy", "diff", "draft.toml", "--json"]).ok();
    let mut values: Vec<Value> =
        lines.lines().map(|it| serde_json::from_str(it).unwrap()).collect();
    let totals = values.pop().unwrap();
    (values, totals)
}

#[test]
fn apply_says_what_it_voids_and_asks_only_at_a_terminal() {
    let site = Site::new(POLICY);
    let waiting = site.escalate(r#"{"env":"production"}"#);
    assert!(site.run(&["policy", "apply"]).ok().contains("already"));
    site.write("permitslip.toml", format!("{POLICY}approval.quorum = 2"));
    let dry = site.run(&["policy", "apply", "--dry-run", "--json"]).json();
    assert_eq!((&dry["applied"], &dry["voids"]), (&json!(false), &json!([waiting.id])));
    let asked = site.at_terminal(&["policy", "apply"], "n\n").stdout;
    assert!(
        asked.contains("voids 1 waiting request. Their calls are decided afresh.\nApply it?"),
        "{asked}"
    );
    assert_eq!(site.resume(&waiting).unwrap_err(), "waiting");
    let unattended = site.run(&["policy", "apply"]);
    assert!(unattended.stderr.contains("voids 1 waiting request") && unattended.code == 0);
    assert_eq!(site.resume(&waiting).unwrap_err(), "void");
}

#[test]
fn a_bad_edit_never_replaces_the_running_policy() {
    let site = Site::new(POLICY);
    site.write("permitslip.toml", format!("{POLICY}deny_when = 'env =='"));
    assert!(site.run(&["policy", "apply"]).failed(1).contains("permitslip.toml:5:"));
    assert!(site.call(site.ask(r#"{"env":"staging"}"#)).is_ok());
}

#[test]
fn diff_lists_each_changed_call_once_and_records_nothing() {
    let site = Site::new(POLICY);
    for size in 0..100 {
        site.call(site.ask(&json!({ "env": "staging", "size": size }).to_string())).unwrap();
    }
    let waiting = site.escalate(r#"{"env":"qa","size":1}"#);
    site.run(&["approve", &waiting.id, "--yes"]).ok();
    site.resume(&waiting).unwrap();
    let head = site.run(&["ledger", "verify"]).ok();
    assert_eq!(
        diff(&site, POLICY).1,
        json!({ "decided": 101, "changed": 0, "erased": 0, "estimated": 0, "unheard": 0 })
    );
    let draft = POLICY.replace("!= \"staging\"", "== \"production\"") + "deny_when = 'size > 97'";
    let change = |it: &Value| {
        format!("{} {}", it["was"]["decision"], it["draft"]["decision"]).replace('"', "")
    };
    let changes: Vec<_> = diff(&site, &draft).0.iter().map(change).collect();
    assert_eq!(changes, ["allow deny", "allow deny", "escalate allow"]);
    assert!(
        site.run(&["policy", "diff", "draft.toml"]).ok().contains("3 of 101 calls would change")
    );
    let later = site.run(&["policy", "diff", "draft.toml", "--since", "2999-01-01T00:00:00Z"]).ok();
    assert!(later.contains("0 of 0 calls"), "{later}");
    assert_eq!(site.run(&["ledger", "verify"]).ok(), head);
}

#[test]
fn diff_sees_new_masks_dropped_agents_and_caps_that_were_not_counted_then() {
    let site = Site::new(POLICY);
    for _ in 0..5 {
        site.call(site.ask(r#"{"env":"staging","note":"x"}"#)).unwrap();
    }
    assert_eq!(diff(&site, &format!("{POLICY}redact = ['note']")).0.len(), 5);
    assert_eq!(diff(&site, "[tools.deploy]").0[0]["draft"]["code"], "oap.passport_invalid");
    let capped = format!("{POLICY}counters.runs.window = 'ever'\ndeny_when = 'usage.runs >= 3'");
    assert_eq!(
        diff(&site, &capped).1,
        json!({ "decided": 5, "changed": 2, "erased": 0, "estimated": 5, "unheard": 0 })
    );
}
