//! `permitslip approver`.

use serde_json::json;

use crate::runner::Folder;
use crate::site::{POLICY, Site};

#[test]
fn keygen_needs_no_set_up_and_never_overwrites() {
    let laptop = Folder::new();
    let public = laptop.run(&["approver", "keygen"]).ok();
    assert!(public.starts_with("ed25519:"));
    assert_eq!(laptop.run(&["approver", "keygen"]).ok(), public);
}

#[test]
fn adding_again_keeps_what_a_person_has_and_removing_takes_only_what_is_named() {
    let site = Site::new(POLICY);
    site.add_approver("ops-lead", "ops,finance");
    let second = site.run(&["approver", "keygen", "second.key", "--json"]).json();
    let (id, public) = (second["id"].as_str().unwrap(), second["public"].as_str().unwrap());
    let both = site.run(&["approver", "add", "OPS-Lead", "--key", public, "--json"]).json();
    assert_eq!((&both["groups"], &both["keys"][1]), (&json!(["ops", "finance"]), &json!(id)));
    let remove = ["approver", "remove", "ops-lead", "--key", id, "--group", "OPS", "--json"];
    let left = json!({ "name": "ops-lead", "groups": ["finance"], "keys": [both["keys"][0]] });
    assert_eq!(site.run(&remove).json(), left);
    assert_eq!(site.run(&["approver", "list", "--json"]).json()[1], left);
    assert!(site.run(&remove).failed(1).contains("has no key"));
}

#[test]
fn a_bad_or_taken_key_is_refused_and_a_private_one_is_not_echoed() {
    let site = Site::new(POLICY);
    let own = site.run(&["approver", "keygen"]).ok();
    let add = |key: &str| site.run(&["approver", "add", "twin", "--key", key]).failed(1);
    assert!(add(&own).contains("already belongs to \"operator\""));
    let secret = std::fs::read_to_string(site.path().join(".permitslip/approver.key")).unwrap();
    assert!(!add(&secret).contains(secret.split_whitespace().last().unwrap()));
}

#[test]
fn a_removed_approvers_vote_runs_nothing() {
    let site = Site::new(POLICY);
    let waiting = site.escalate(r#"{"env":"production"}"#);
    site.run(&["approve", &waiting.id, "--yes"]).ok();
    site.run(&["approver", "remove", "operator"]).ok();
    assert_eq!(site.resume(&waiting).unwrap_err(), "escalated");
}
