//! `permitslip ledger`, `erase` and `key`.

use permitslip_core::Caller;
use serde_json::Value;

use crate::site::{POLICY, Site};

/// An allowed call, a denied one, and an approved one.
pub fn busy_site() -> Site {
    let site = Site::new(POLICY);
    site.call(site.ask(r#"{"env":"staging"}"#)).unwrap();
    let caller = Caller::agent("=cmd|' /C calc'!A0").for_user("a,\"b\"\n\u{202e}");
    site.call(site.ask_as(caller, "@wipe\u{1b}[2J", "{}")).unwrap_err();
    let waiting = site.escalate(r#"{"env":"production"}"#);
    site.run(&["approve", &waiting.id, "--yes"]).ok();
    site.resume(&waiting).unwrap();
    site
}

pub fn listed(site: &Site, filter: &[&str]) -> Vec<Value> {
    let lines = site.run(&[&["ledger", "list", "--json"], filter].concat()).ok();
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn kinds(site: &Site, filter: &[&str]) -> String {
    let kinds = listed(site, filter).into_iter().map(|it| it["kind"].as_str().unwrap().to_owned());
    kinds.collect::<Vec<_>>().join(" ")
}

#[test]
fn each_filter_picks_whole_calls_or_single_entries() {
    let site = busy_site();
    let approved = "escalation vote closure permit outcome";
    for filter in [["--agent", "Releaser"], ["--tool", "deploy"], ["--user", "customer-7"]] {
        assert_eq!(kinds(&site, &filter), format!("permit outcome {approved}"));
    }
    assert_eq!(kinds(&site, &["--run", "release-1"]), format!("permit outcome denial {approved}"));
    assert_eq!(kinds(&site, &["--approver", "OPERATOR"]), approved);
    assert_eq!(kinds(&site, &["--code", "oap.approval_required"]), "escalation permit");
    assert_eq!(kinds(&site, &["--kind", "permit", "--last", "1"]), "permit");
    assert_eq!(kinds(&site, &["--last", "2"]), "permit outcome");
    assert_eq!(kinds(&site, &["--last", "0"]), "");
    for time in ["1h", "2 Days", "2020-01-31", "2020-01-31 09:30", "2020-01-31T09:30:00+02:00"] {
        assert_eq!(listed(&site, &["--since", time]), listed(&site, &[]), "{time}");
        assert_eq!(kinds(&site, &["--until", time]), "");
    }
    assert!(
        site.run(&["ledger", "list", "--since", "01/02/2020"]).failed(2).contains("write a date")
    );
}

#[test]
fn a_callers_text_steers_no_terminal_and_no_spreadsheet() {
    let site = busy_site();
    let table = site.run(&["ledger", "list", "--kind", "denial"]).ok();
    assert!(table.contains(r"@wipe\u001b[2J") && table.lines().count() == 2, "{table}");
    let text = site.run(&["ledger", "list", "--kind", "denial", "--csv"]).ok();
    let row = csv::Reader::from_reader(text.as_bytes()).records().next().unwrap().unwrap();
    assert_eq!(
        [&row[5], &row[6], &row[7]],
        [r"'@wipe\u001b[2J", "'=cmd|' /C calc'!A0", r#"a,"b"\u000a\u202e"#]
    );
}

#[test]
fn erasing_says_what_it_did_and_fails_if_a_call_keeps_its_texts() {
    let site = busy_site();
    let dry = site.run(&["erase", "--user", "customer-7", "--dry-run"]).ok();
    assert_eq!(dry, "Calls that this names: 2. Nothing was erased.\n");
    assert_eq!(site.run(&["erase", "--before", "90d"]).ok(), "Calls erased: 0.\n");
    let lost = site.lose(r#"{"env":"staging"}"#);
    let ran = site.run(&["erase", "--user", "customer-7", "--reason", "request 12"]);
    assert_eq!((ran.code, ran.stdout.as_str()), (1, "Calls erased: 2.\n"));
    assert!(ran.stderr.contains(&format!("call {lost} keeps its texts")), "{ran:?}");
    assert_eq!(kinds(&site, &["--user", "customer-7"]), "permit");
    assert_eq!(listed(&site, &["--kind", "erasure"])[0]["message"], "request 12");
    assert!(site.run(&["ledger", "verify"]).ok().contains("erased on record: 7."));
    site.run(&["erase"]).failed(2);
}

#[test]
fn a_running_gate_goes_on_after_the_command_rotates_every_key() {
    let site = Site::new(POLICY);
    let waiting = site.escalate(r#"{"env":"production"}"#);
    for role in ["registry", "gate", "record"] {
        site.run(&["key", "rotate", role]).ok();
    }
    let old = site.run(&["key", "list", "--json"]).json()[3]["id"].as_str().unwrap().to_owned();
    assert!(site.run(&["key", "retire", &old]).failed(1).contains("`permitslip key add token`"));
    site.run(&["key", "add", "token"]).ok();
    site.run(&["key", "retire", &old]).ok();
    assert_eq!(site.run(&["key", "list"]).ok().matches("retired").count(), 4);
    site.run(&["approve", &waiting.id, "--yes"]).ok();
    site.resume(&waiting).unwrap();
    assert_eq!(site.run(&["ledger", "verify", "--json"]).json()["approved"], 1);
}
