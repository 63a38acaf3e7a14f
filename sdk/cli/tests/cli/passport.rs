//! `permitslip passport`.

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use permitslip_core::{Caller, Passport};
use serde_json::{Value, json};

use crate::runner::Folder;
use crate::site::{POLICY, Site};

fn document() -> Value {
    json!({ "agent_id": "shipper", "status": "active", "capabilities": [{ "id": "deploy" }] })
}

/// A site where `shipper` holds an issued passport, whose signed copy is `signed.json`.
fn issued() -> Site {
    let site = Site::new(POLICY);
    let saved = format!("\u{feff}{:#}\n", document()).replace('\n', "\r\n");
    site.feed(&["passport", "issue", "-"], saved).ok();
    site.write("signed.json", site.run(&["passport", "show", "shipper", "--signed"]).ok());
    site
}

fn call(site: &Site) -> Result<(), String> {
    site.call(site.ask_as(Caller::agent("shipper"), "deploy", r#"{"env":"staging"}"#)).map(drop)
}

#[test]
fn a_suspension_stops_the_next_call_and_no_older_copy_undoes_it() {
    let site = issued();
    call(&site).unwrap();
    site.run(&["passport", "suspend", "shipper", "--reason", "under review"]).ok();
    assert_eq!(call(&site).unwrap_err(), "oap.passport_suspended");
    assert!(site.run(&["passport", "issue", "signed.json"]).ok().contains("is suspended"));
    assert_eq!(call(&site).unwrap_err(), "oap.passport_suspended");
    assert!(site.run(&["passport", "verify", "signed.json"]).failed(1).contains("suspended"));
    site.run(&["passport", "resume", "shipper"]).ok();
    call(&site).unwrap();
}

#[test]
fn a_revocation_is_final() {
    let site = issued();
    assert_eq!(site.at_terminal(&["passport", "revoke", "shipper"], "n\n").code, 1);
    call(&site).unwrap();
    site.run(&["passport", "revoke", "shipper"]).ok();
    assert!(site.run(&["passport", "resume", "shipper"]).failed(1).contains("final"));
    assert!(site.run(&["passport", "issue", "signed.json"]).failed(1).contains("final"));
    assert_eq!(call(&site).unwrap_err(), "oap.passport_revoked");
    assert_eq!(site.run(&["passport", "list", "--json"]).json()[1]["status"], "revoked");
}

#[test]
fn verify_trusts_only_configured_keys() {
    let (site, stranger) = (issued(), issued());
    site.run(&["passport", "verify", "signed.json"]).ok();
    let signed = std::fs::read_to_string(site.path().join("signed.json")).unwrap();
    let untrusted = "not signed by a trusted registry key";
    assert!(stranger.feed(&["passport", "verify", "-"], &signed).failed(1).contains(untrusted));

    let keys = site.path().join(".permitslip/keys/trusted.pub");
    let offline = |text: &str| {
        Folder::new().feed(&["passport", "verify", "-", "--keys", keys.to_str().unwrap()], text)
    };
    assert!(offline(&signed).ok().contains("Only the store knows"));
    assert!(offline(&signed.replace("deploy", "delete")).failed(1).contains(untrusted));
}

#[test]
fn a_replaced_or_expired_passport_does_not_verify() {
    let site = issued();
    let mut next = document();
    next["expires_at"] = "2001-01-01".into();
    assert!(site.feed(&["passport", "issue", "-"], next.to_string()).ok().contains("is expired"));
    assert!(site.run(&["passport", "verify", "signed.json"]).failed(1).contains("no longer holds"));
    let expired = site.run(&["passport", "show", "shipper", "--signed"]).ok();
    assert!(site.feed(&["passport", "verify", "-"], expired).failed(1).contains("is expired"));
}

#[test]
fn the_exported_key_set_verifies_an_issued_passport() {
    let site = issued();
    let jwk = site.run(&["passport", "jwks"]).json()["keys"][0].clone();
    let signed = site.run(&["passport", "show", "shipper", "--signed"]).json();
    assert_eq!((&jwk["kid"], &jwk["crv"]), (&signed["registry_key_id"], &json!("Ed25519")));
    let bytes = BASE64_URL_SAFE_NO_PAD.decode(jwk["x"].as_str().unwrap()).unwrap();
    let key = format!("ed25519:{}", BASE64_STANDARD.encode(bytes)).parse().unwrap();
    assert!(Passport::parse(&signed.to_string()).unwrap().is_signed_by(&key));
}

#[test]
fn a_misspelt_agent_gets_a_suggestion() {
    assert!(issued().run(&["passport", "suspend", "shiper"]).failed(1).contains("`shipper`"));
}

#[test]
fn a_limit_that_nothing_enforces_is_refused_at_issue() {
    let (site, mut passport) = (Site::new(POLICY), document());
    passport["limits"] = json!({ "max_calls_per_minut": 1 });
    let refused = site.feed(&["passport", "issue", "-"], passport.to_string()).failed(1);
    assert!(refused.contains("`max_calls_per_minute`"), "{refused}");
    assert_eq!(call(&site).unwrap_err(), "oap.passport_invalid");
}
