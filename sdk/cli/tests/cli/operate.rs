//! `freeze`, `thaw`, `why` and `doctor`.

use std::fs;
use std::time::Duration;

use permitslip_gate::Setup;
use serde_json::{Value, json};

use crate::runner::Folder;
use crate::site::{POLICY, Site};

const STAGING: &str = r#"{"env":"staging"}"#;
const PRODUCTION: &str = r#"{"env":"production"}"#;

/// The doctor's exit code, and each finding that is not `ok`.
fn doctor(folder: &Folder) -> (i32, Vec<String>) {
    let ran = folder.run(&["doctor", "--json"]);
    let report: Value = serde_json::from_str(&ran.stdout).unwrap();
    let faults = report["findings"].as_array().unwrap().iter().filter(|it| it["level"] != "ok");
    let name = |it: &Value| format!("{} {}", it["level"], it["check"]).replace('"', "");
    (ran.code, faults.map(name).collect())
}

#[test]
fn frozen_calls_wait_and_then_run() {
    let site = Site::new(&format!("{POLICY}[tools.other]"));
    let ask = site.ask(STAGING);
    site.run(&["freeze", "other"]).ok();
    site.call(site.ask(STAGING)).unwrap();
    assert!(site.run(&["freeze", "deploy"]).ok().contains("calls to deploy, other wait"));
    assert_eq!(site.call(ask.clone()).unwrap_err(), "frozen");
    site.run(&["thaw", "deploy"]).ok();
    let all = site.run(&["freeze", "--reason", "incident", "--json"]).json();
    assert_eq!(all, json!({ "all": true, "tools": ["other"] }));
    assert_eq!(site.call(ask.clone()).unwrap_err(), "frozen");
    assert!(site.run(&["thaw"]).ok().starts_with("Nothing is frozen"));
    site.call(ask).unwrap();
    assert!(site.run(&["freeze", "delpoy"]).failed(1).contains("no tool"));
}

#[test]
fn why_follows_a_call_from_its_request_to_its_end() {
    let site = Site::new(&format!("{POLICY}approval = {{ group = 'ops', quorum = 2 }}"));
    let why = |id: &str| site.run(&["why", id, "--json"]).json()["waits"].clone();
    let waiting = site.escalate(PRODUCTION);
    site.add_approver("ops-lead", "ops");
    site.add_approver("customer-7", "ops");
    assert!(site.run(&["why", "release-1"]).ok().contains("too few people can vote"));
    site.add_approver("ops-deputy", "ops");
    assert_eq!(why("release-1")[0]["can_vote"], json!(["ops-deputy", "ops-lead"]));
    site.run(&["approve", &waiting.id, "--yes", "--key", "ops-lead.key"]).ok();
    assert_eq!(
        why(&format!("permitslip-approval-{}", waiting.id))[0]["can_vote"],
        json!(["ops-deputy"])
    );
    site.run(&["approve", &waiting.id, "--yes", "--key", "ops-deputy.key"]).ok();
    assert!(site.run(&["why", "release-1"]).ok().contains("no worker has signalled"));
    site.run(&["freeze"]).ok();
    assert_eq!(why("release-1")[0]["waits_for"], "thaw");
    site.run(&["thaw"]).ok();
    site.resume(&waiting).unwrap();
    assert_eq!(why("release-1"), json!([]));

    site.try_call(site.ask(STAGING)).unwrap();
    assert_eq!(why("release-1")[0]["waits_for"], "tool");
    site.lose(r#"{"env":"staging","note":1}"#);
    assert!(site.run(&["why", "release-1"]).ok().contains("permitslip resolve"));
    assert!(site.run(&["why", "release-2"]).ok().contains("no open call"));
}

#[test]
fn doctor_passes_a_new_set_up_and_fails_where_there_is_none() {
    let folder = Folder::new();
    assert_eq!(doctor(&folder), (1, vec!["fail set-up".into()]));
    folder.run(&["init"]).ok();
    assert_eq!(doctor(&folder), (0, vec![]));
}

#[test]
fn doctor_warns_of_what_may_be_meant() {
    let site = Site::new(POLICY);
    site.lose(STAGING);
    site.write("permitslip.toml", format!("{POLICY}[tools.other]"));
    site.run(&["passport", "suspend", "releaser"]).ok();
    site.run(&["freeze"]).ok();
    let (code, findings) = doctor(&site);
    assert_eq!(findings, ["warn policy", "warn passports", "warn freeze", "warn outcomes"]);
    assert_eq!(code, 0);
}

#[test]
fn doctor_fails_on_a_wrong_clock_a_missing_key_and_a_quorum_out_of_reach() {
    let site = Site::new(&format!("{POLICY}tiers = [{{ when = 'env == \"dr\"', quorum = 2 }}]"));
    let setup = Setup::in_project(site.path());
    setup.clock.skip(Duration::from_hours(1));
    let ahead = async { setup.connect().await?.admin("operator").set_frozen(None, false).await };
    site.runtime.block_on(ahead).unwrap();
    fs::remove_file(setup.keys.join("token.key")).unwrap();
    let (code, findings) = doctor(&site);
    assert_eq!(findings, ["fail clock", "fail keys", "fail approvers"]);
    assert_eq!(code, 1);
}

#[test]
fn doctor_says_when_an_anchor_is_down_empty_behind_or_has_lost_a_checkpoint() {
    let site = Site::new(POLICY);
    let (vault, finding) = (site.path().join("vault"), |it: &str| vec![format!("{it} anchors")]);
    site.write(".permitslip/relay.toml", "anchors = ['vault']");
    assert_eq!(doctor(&site), (1, finding("fail")));
    fs::create_dir(&vault).unwrap();
    assert_eq!(doctor(&site), (0, finding("warn")));
    site.run(&["audit", "anchor"]).ok();
    site.call(site.ask(STAGING)).unwrap();
    assert_eq!(doctor(&site), (0, vec![]));

    let store = site.path().join(".permitslip/store.db").display().to_string();
    site.runtime.block_on(async {
        let mut db = <sqlx::SqliteConnection as sqlx::Connection>::connect(&store).await.unwrap();
        sqlx::query("UPDATE entries SET time = time - 3600000").execute(&mut db).await.unwrap();
    });
    assert!(site.run(&["doctor"]).ok().contains("vault lags by 1h"));
    site.run(&["audit", "anchor"]).ok();
    fs::remove_dir_all(&vault).and_then(|()| fs::create_dir(&vault)).unwrap();
    assert_eq!(doctor(&site), (1, finding("fail")));
}
