//! `pending`, `show` and `resolve`.

use permitslip_core::Intent;
use permitslip_gate::Authorized;
use serde_json::json;

use crate::site::{POLICY, Site};

#[test]
fn pending_lists_every_request_oldest_first() {
    let site = Site::new(POLICY);
    assert_eq!(site.run(&["pending"]).ok(), "No request waits for a vote.\n");
    let ids: Vec<_> = (0..70).map(|_| site.escalate(r#"{"env":"production"}"#).id).collect();
    let pending = site.run(&["pending", "--json"]).json();
    let listed =
        pending["requests"].as_array().unwrap().iter().map(|it| it["id"].as_str().unwrap());
    assert_eq!(listed.collect::<Vec<_>>(), ids);
    let table = site.run(&["pending"]).ok();
    let row = format!("{}  deploy  releaser  customer-7  0/1", &ids[0][..12]);
    assert!(table.lines().nth(1).unwrap().starts_with(&row), "{table}");
}

#[test]
fn show_finds_a_call_by_either_id_and_gives_its_votes_and_outcome() {
    let site = Site::new(POLICY);
    let waiting = site.escalate(r#"{"env":"production"}"#);
    let state = || site.run(&["show", &waiting.id[..8].to_uppercase(), "--json"]).json();
    assert_eq!(state()["state"], "waiting");
    let call = state()["call"].as_str().unwrap().to_owned();
    site.run(&["approve", &call, "--yes", "--reason", "change 118"]).ok();
    assert_eq!(state()["state"], "approved");
    site.resume(&waiting).unwrap();
    assert_eq!(
        state()["request"]["votes"],
        json!([{ "approver": "operator", "verdict": "approve" }])
    );
    let screen = site.run(&["show", &call[..8]]).ok();
    for part in ["approved by operator", "change 118", "Outcome: done", r#""release": 41"#] {
        assert!(screen.contains(part), "{screen}");
    }
}

#[test]
fn a_call_still_runs_once_its_permit_is_redeemed() {
    let site = Site::new(POLICY);
    let answer = site.try_call(site.ask(r#"{"env":"staging"}"#)).unwrap();
    let Authorized::Run(permit) = answer else { panic!("{answer:?}") };
    let intent = Intent::new("deploy", permit.canonical_args());
    site.runtime.block_on(site.gate.redeem(permit.signed(), &intent)).unwrap();
    let call = permit.attempt().call.to_string();
    assert_eq!(site.run(&["show", &call, "--json"]).json()["state"], "running");
}

#[test]
fn an_id_that_names_nothing_is_an_error_that_says_why() {
    let site = Site::new(POLICY);
    assert!(site.run(&["show", "ab"]).failed(1).contains("first four hex digits"));
    assert!(site.run(&["show", "abcdef"]).failed(1).contains("has no request or call"));
}

#[test]
fn resolving_an_unknown_outcome_releases_only_what_did_not_happen() {
    let site = Site::new(&format!("{POLICY}once_per = 'args.ticket'"));
    let args =
        |ticket, note| json!({ "env": "staging", "ticket": ticket, "note": note }).to_string();
    let (done, not_done) =
        (site.lose(&args(1, "a")).to_string(), site.lose(&args(2, "a")).to_string());
    assert!(site.run(&["pending"]).ok().contains("2 calls started and never reported"));
    assert!(site.run(&["show", &done]).ok().contains("Outcome: unknown"));
    site.run(&["resolve", &done, "--reason", "seen"]).failed(2);
    site.run(&["resolve", &done, "--done", "--not-done", "--reason", "seen"]).failed(2);
    site.run(&["resolve", &done, "--done", "--reason", "it is live"]).ok();
    site.run(&["resolve", &not_done, "--not-done", "--reason", "no trace of it"]).ok();
    assert_eq!(site.call(site.ask(&args(1, "b"))).unwrap_err(), "permitslip.conflict");
    assert!(site.call(site.ask(&args(2, "b"))).is_ok());
    assert_eq!(site.run(&["pending", "--json"]).json()["unknown"], json!([]));
    assert!(site.run(&["show", &done]).ok().contains("resolved by operator"));
    site.run(&["resolve", &done, "--not-done", "--reason", "second thoughts"]).failed(1);
}
