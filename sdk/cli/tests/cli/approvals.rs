//! Requirements, applications, standing approvals, batches, rejections, edits and resolving, on the
//! policies of the manual's page.

use std::collections::BTreeSet;
use std::time::Duration;

use permitslip_core::{Caller, Choice, Time};
use permitslip_gate::{ApplicationVote, AuthorizeInput, Authorized, Voter};
use permitslip_protocol::{Advanced, Event};
use serde_json::{Value, json};

use crate::site::{POLICY, Site, Waiting};

const CONTRACT: &str = r#"{"dollars":20000,"terms":"theirs"}"#;

fn blocks(kind: &str) -> Vec<&'static str> {
    let page = include_str!("../../../../docs/approvals.md");
    page.split(&format!("```{kind}\n")).skip(1).map(|it| it.split("```").next().unwrap()).collect()
}

/// The page's tools, with one approver in each of its groups.
fn office() -> Site {
    let tools = blocks("toml")[1..].concat();
    let site =
        Site::new(&format!("agents.clerk.tools = ['sign_contract', 'send_mail', 'pay']\n{tools}"));
    site.add_approver("controller", "finance");
    site.add_approver("counsel", "legal");
    site
}

fn clerk() -> Caller {
    Caller::agent("clerk").for_user("customer-7").in_session("chat-1")
}

fn payment(site: &Site, vendor: &str, dollars: u32, invoice: &str) -> AuthorizeInput {
    let args = json!({ "vendor": vendor, "dollars": dollars, "invoice": invoice });
    site.ask_as(clerk(), "pay", &args.to_string())
}

fn wait(site: &Site, ask: AuthorizeInput) -> Waiting {
    site.escalate_with(ask, "{}")
}

#[track_caller]
fn assert_has(screen: &str, parts: &[&str]) {
    println!("{screen}");
    for part in parts {
        assert!(screen.contains(part), "{part}");
    }
}

#[test]
fn every_screen_gives_each_reason_and_what_is_missing() {
    let site = office();
    let waiting = wait(&site, site.ask_as(clerk(), "sign_contract", CONTRACT));
    let reasons = ["It is $10,000 or more.", "The terms are not ours."];
    let (finance, legal) = ("1 approval from the group finance", "1 approval from the group legal");
    site.write("call.json", CONTRACT);
    let explain =
        ["policy", "explain", "--tool", "sign_contract", "--agent", "clerk", "--args", "call.json"];
    for command in [&["show", &waiting.id][..], &["pending"], &["why", "release-1"], &explain] {
        assert_has(&site.run(command).stdout, &[reasons[0], reasons[1], finance, legal]);
    }
    let explained: Value =
        serde_json::from_str(&site.run(&[&explain[..], &["--json"]].concat()).stdout).unwrap();
    assert_eq!(explained["reasons"][1]["message"], reasons[1]);
    assert_eq!(explained["requirements"][1]["group"], "legal");

    let approve = |key| site.run(&["approve", &waiting.id, "--yes", "--key", key]);
    let first = approve("controller.key");
    assert_has(&first.stderr, &reasons);
    assert_has(&first.ok(), &[&format!("still needs {legal},")]);
    assert_has(&site.run(&["show", &waiting.id]).ok(), &[&format!("Missing    {legal}")]);
    assert_has(&site.run(&["pending"]).ok(), &["1/2", &format!("Missing    {legal}")]);
    let request = &site.run(&["pending", "--json"]).json()["requests"][0];
    assert_eq!((&request["reasons"], &request["quorum"]), (&json!(reasons), &json!(2)));
    assert_eq!(request["missing"], json!([request["requirements"][1]]));
    assert_eq!(site.resume(&waiting).unwrap_err(), "waiting");
    approve("counsel.key").ok();
    assert_eq!(site.resume(&waiting).unwrap(), CONTRACT);
}

#[test]
fn doctor_and_why_see_that_one_person_cannot_stand_for_two_groups() {
    let site = office();
    site.run(&["approver", "remove", "counsel"]).ok();
    let doctor = site.run(&["doctor"]);
    assert_eq!(doctor.code, 1);
    assert_has(&doctor.stdout, &["from the group legal, and 0 can vote"]);
    site.run(&["approver", "add", "controller", "--group", "legal"]).ok();
    assert_has(&site.run(&["doctor"]).ok(), &["needs different people", "and 1 can vote"]);
    wait(&site, site.ask_as(clerk(), "sign_contract", CONTRACT));
    assert_has(&site.run(&["why", "release-1"]).ok(), &["too few people can vote"]);
}

#[test]
fn only_an_applications_key_passes_on_the_users_confirmation() {
    let site = office();
    assert_has(&site.run(&["doctor"]).ok(), &["no application can pass that on"]);
    let own = site.run(&["api-key", "add", "worker", "--agent", "clerk"]).ok();
    let key = site.run(&["api-key", "add", "chat", "--agent", "clerk", "--application"]).ok();
    assert_has(&site.run(&["api-key", "list"]).ok(), &["chat    application", "worker  agent"]);
    assert!(!site.run(&["doctor"]).ok().contains("no application"));

    let waiting = wait(&site, site.ask_as(clerk(), "send_mail", "{}"));
    assert_has(&site.run(&["approve", &waiting.id, "--yes"]).failed(1), &["only the user"]);
    assert_has(&site.run(&["why", "release-1"]).ok(), &["the user confirms the call"]);
    let application = site.gate.application(&key);
    let request = site.runtime.block_on(application.request(waiting.id.parse().unwrap())).unwrap();
    let user = Voter::User("customer-7".into());
    let vote = ApplicationVote::new(request.id, request.digest(), user.clone(), Choice::Approve);
    site.runtime.block_on(site.gate.application(&own).vote(&vote)).unwrap_err();
    site.runtime.block_on(application.vote(&vote)).unwrap();
    site.resume(&waiting).unwrap();
    assert_has(
        &site.run(&["show", &waiting.id]).ok(),
        &["by (the user), on an application's word"],
    );

    let mail = || site.ask_as(clerk(), "send_mail", r#"{"to":"everybody"}"#);
    let id = wait(&site, mail()).id;
    let request = site.runtime.block_on(application.request(id.parse().unwrap())).unwrap();
    let vote = ApplicationVote::new(request.id, request.digest(), user, Choice::Reject);
    site.runtime.block_on(application.vote(&vote)).unwrap();
    assert_ne!(site.call(mail()).unwrap_err(), "escalated");
    site.run(&["take-back", &id, "--key", "none.key"]).ok();
    assert_eq!(site.call(mail()).unwrap_err(), "escalated");
}

#[test]
fn a_standing_approval_is_shown_whole_listed_with_its_calls_and_ended() {
    let site = office();
    let waiting = wait(&site, payment(&site, "acme", 1500, "A-1"));
    let approve = |time| site.run(&["approve", &waiting.id, "--yes", "--standing", time]);
    assert_has(&approve("9h").failed(1), &["at most 8h"]);
    site.run(&["standing", "end", &waiting.id]).failed(1);
    let approved = approve("2h");
    assert_has(&approved.stderr, &blocks("text"));
    assert_has(&approved.ok(), &["Later calls like it need no vote"]);
    site.resume(&waiting).unwrap();

    let covered = site.call(payment(&site, "acme", 1200, "A-2")).unwrap();
    for (vendor, dollars) in [("acme", 1501), ("other", 1200)] {
        assert_eq!(site.call(payment(&site, vendor, dollars, "A-3")).unwrap_err(), "escalated");
    }
    assert_has(&site.run(&["standing", "list"]).ok(), &["1 of 50 calls", &covered]);
    let listed = site.run(&["standing", "list", "--json"]).json();
    let call = listed[0]["let_through"][0].as_str().unwrap();
    assert_has(&site.run(&["show", call]).ok(), &["under standing approval"]);
    assert_has(&site.run(&["standing", "end", &waiting.id]).ok(), &["It let 1 call through"]);
    assert_eq!(site.call(payment(&site, "acme", 1200, "A-4")).unwrap_err(), "escalated");
    assert_eq!(site.run(&["standing", "list", "--json"]).json(), json!([]));
    site.run(&["ledger", "verify"]).ok();
}

#[test]
fn several_ids_take_one_signature_or_none() {
    let site = office();
    let all: Vec<_> = (0..7).map(|n| wait(&site, payment(&site, "acme", 2000 + n, "A"))).collect();
    let ids: Vec<_> = all.iter().map(|it| it.id.as_str()).collect();
    site.run(&["reject", ids[5], ids[6], "--reason", "paid before"]).ok();
    assert!(site.resume(&all[6]).unwrap_err().ends_with("paid before"));
    let approve = |ids: &[&str]| site.run(&[&["approve", "--yes"], ids].concat());
    assert_has(&approve(&ids).failed(1), &["nothing was signed", ids[5]]);
    approve(&[ids[0], ids[1], "--standing", "1h"]).failed(1);
    assert_eq!(site.resume(&all[0]).unwrap_err(), "waiting");

    let shown = site.at_terminal(&[&["approve", ids[0]], &ids[..5]].concat(), "y\n").ok();
    assert_has(&shown, &["2000", "2004", "Approve these 5 calls?"]);
    let proof = |waiting: &Waiting| {
        site.resume(waiting).unwrap();
        let request = site.gate.records().request(waiting.id.parse().unwrap());
        json!(site.runtime.block_on(request).unwrap().votes()[0].proof).to_string()
    };
    assert_eq!(all[..5].iter().map(proof).collect::<BTreeSet<_>>().len(), 1);
    site.run(&["ledger", "verify"]).ok();
}

#[test]
fn a_rejection_holds_and_is_shown_until_one_who_could_vote_takes_it_back() {
    let site = office();
    let ask = |args| site.ask_as(clerk(), "sign_contract", args);
    let rejected = wait(&site, ask(CONTRACT));
    let id = rejected.id.as_str();
    site.run(&["take-back", id, "--key", "counsel.key"]).failed(1);
    let said = site.run(&["reject", id, "--key", "counsel.key", "--reason", "no cap"]).ok();
    assert_has(&said, &["The same call is refused until"]);
    assert_ne!(site.call(ask(CONTRACT)).unwrap_err(), "escalated");

    let other = wait(&site, ask(r#"{"dollars":19999,"terms":"theirs"}"#));
    for command in [&["show", &other.id][..], &["pending"], &["why", "release-1"]] {
        assert_has(&site.run(command).ok(), &["was rejected by counsel", "no cap"]);
    }
    assert_eq!(site.run(&["show", &other.id, "--json"]).json()["last_rejection"]["request"], id);
    assert_has(&site.run(&["take-back", id]).failed(1), &["not in the group"]);
    assert_has(&site.run(&["standing", "end", id]).failed(1), &["take-back"]);
    assert_has(&site.run(&["take-back", id, "--key", "controller.key"]).ok(), &["taken back"]);
    assert_eq!(site.call(ask(CONTRACT)).unwrap_err(), "escalated");
}

#[test]
fn an_edit_changes_only_what_is_editable_and_then_needs_approval() {
    let site = office();
    let mut waiting = wait(&site, payment(&site, "acme", 1500, "7"));
    let edit = |change| site.run(&["edit", &waiting.id, "--set", change]);
    assert_has(&edit("invoice=8").failed(1), &["only `dollars`"]);
    assert_has(&edit("dolars=1").failed(1), &["no argument `dolars`"]);
    assert_has(&edit("dollars=1,200").failed(1), &["must be JSON"]);
    assert_has(&edit("dollars=1200").ok(), &["First asked for", "1200", "To approve it"]);
    assert_has(&edit("dollars=1100").failed(1), &["an approver edited this call"]);

    let pending = site.run(&["pending", "--json"]).json();
    let args = r#"{"dollars":900,"invoice":"7","vendor":"acme"}"#;
    let id = pending["requests"][0]["id"].as_str().unwrap();
    let edited = site.feed(&["edit", id, "--args", "-", "--json"], args).json();
    waiting.id = edited["id"].as_str().unwrap().into();
    site.run(&["approve", &waiting.id, "--yes"]).ok();
    assert_eq!(site.resume(&waiting).unwrap(), args);
}

#[test]
fn resolving_an_approved_call_as_not_done_takes_what_approving_it_took() {
    let site = office();
    let waiting = wait(&site, site.ask_as(clerk(), "sign_contract", CONTRACT));
    let id = waiting.id.as_str();
    for key in ["controller.key", "counsel.key"] {
        site.run(&["approve", id, "--yes", "--key", key]).ok();
    }
    let advanced = site.runtime.block_on(site.gate.advance(id.parse().unwrap(), Event::Timer));
    let Advanced::Approved(token) = advanced.unwrap() else { panic!("it is not approved") };
    let mut ask = waiting.ask.clone();
    (ask.token, ask.lease) = (Some(token), Duration::ZERO);
    assert!(matches!(site.try_call(ask).unwrap(), Authorized::Run(_)));

    let resolve =
        |key| site.run(&["resolve", id, "--not-done", "--reason", "unsigned", "--key", key]);
    assert_has(&resolve("lost.key").failed(1), &["takes signed votes"]);
    assert_has(&resolve(".permitslip/approver.key").failed(1), &["not in the group"]);
    assert_has(&resolve("controller.key").ok(), &["missing: 1 approval from the group legal"]);
    assert_has(
        &site.run(&["show", id]).ok(),
        &["found not done by controller", "Outcome: unknown"],
    );
    assert_has(&resolve("counsel.key").ok(), &["What it reserved is released"]);
    assert_eq!(site.run(&["pending", "--json"]).json()["unknown"], json!([]));
    site.run(&["ledger", "verify"]).ok();
}

#[test]
fn apply_points_at_each_tier_that_now_adds_a_group() {
    let site = Site::new(POLICY);
    let warnings = |approval: &str, tiers: &str| {
        site.write("draft.toml", format!("{POLICY}approval = {approval}\ntiers = [{tiers}]"));
        site.run(&["policy", "apply", "draft.toml"]).stderr
    };
    let raised = "{ when = 'size > 1', group = 'ops', quorum = 2 }";
    for approval in ["{}", "{ group = 'Ops' }"] {
        assert!(!warnings(approval, raised).contains("warning"), "{approval}");
    }
    let ladder = format!("{raised}, {{ when = 'size > 9', group = 'board' }}");
    for _ in ["a new policy", "the active one"] {
        let said = warnings("{ group = 'leads' }", &ladder);
        assert_has(&said, &["\"deploy\", tier 1 (2", "tier 2 (2", "or tier 1", "To upgrade"]);
    }
}

#[test]
fn show_gives_a_callers_narrowing() {
    let site = office();
    let until: Time = "2099-01-31T09:00:00Z".parse().unwrap();
    let caller = clerk().narrowed_to(["send_mail", "pay"]).until(until);
    let waiting = wait(&site, site.ask_as(caller, "send_mail", "{}"));
    assert_has(&site.run(&["show", &waiting.id]).ok(), &["[pay, send_mail]", "until 2099-01-31"]);
    let shown = site.run(&["show", &waiting.id, "--json"]).json();
    assert_eq!(shown["caller"]["expires_at"], until.to_string());
}
