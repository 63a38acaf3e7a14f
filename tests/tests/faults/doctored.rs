//! The checker can fail: it passes a real run's evidence, and finds each thing that is then changed.

use permitslip_core::{Caller, Choice};
use permitslip_tests::{Plan, Step};
use serde_json::{Value, json};

use crate::checker::{CAP, Evidence, PARENT, PARENT_CAP, check};
use crate::store::Store;
use crate::storm::{Journal, policy};

type Doctor = fn(&mut Evidence);

/// Order 0 is allowed, 1 approved, 2 rejected and 3 denied. Order 4 is a payout, and 5 its conflict.
async fn real() -> Evidence {
    let (rig, journal) = (Store::Sqlite.rig(&policy()).await, Journal::default());
    let _worker = rig.worker();
    let calls = [100, 9000, 9001, 200_000, 400, 500].into_iter().enumerate();
    let plan = calls.fold(Plan::together([]), |plan, (order, cents)| {
        let args = json!({ "cents": cents, "order": order, "note": { "ticket": 7 } });
        plan.then(Step::new(if order < 4 { "refund" } else { "payout" }, args))
    });
    let run = rig.start(plan.clone()).await;
    for (order, choice) in [(1, Choice::Approve), (2, Choice::Reject)] {
        let vote = rig.kit.sign(&rig.request().await, "finance-lead", choice, "").await.unwrap();
        rig.gate.vote(vote.clone()).await.unwrap();
        journal.acknowledged(&json!(order), &vote);
    }
    journal.calls(&run.id, &plan, &run.outcomes::<6>().await);
    journal.evidence(&rig).await
}

/// One session. In order 0 the user names `ACC-1`, and a transfer vouches for `ACC-2`. Orders 1 and 2
/// pay those, and 3 sets the label. Orders 4 and 5 are rejected: one pays a stranger, and one leaves
/// the company. Two sub-agents then pay `ACC-1` in orders 6 and 7.
async fn real_session() -> Evidence {
    let (rig, journal) = (Store::Sqlite.rig(&policy()).await, Journal::default());
    let _workers = (rig.worker(), rig.payments().await);
    let step = |tool, order: u64, note: Value| {
        Step::new(tool, json!({ "cents": 100, "order": order, "note": note }))
    };
    let refund = |order, account| step("refund", order, json!({ "account": account }));
    let said = vec!["Please pay ACC-1.".into()];
    let plan = Plan::from(Step { said, ..step("transfer", 0, json!({ "account": "ACC-2" })) })
        .then(step("refund", 1, json!({ "account": "ACC-1", "outside": true })))
        .then(refund(2, "ACC-2"))
        .then(step("activity", 3, json!({})).by_activity())
        .then(refund(4, "ACC-12"))
        .then(step("refund", 5, json!({ "account": "ACC-1", "outside": true })));
    let plan = Plan { caller: plan.caller.in_session("chat"), ..plan };
    let run = rig.start(plan.clone()).await;
    for _ in [4, 5] {
        rig.kit.reject(&rig.request().await, "").await.unwrap();
    }
    journal.calls(&run.id, &plan, &run.outcomes::<6>().await);
    let parent = Caller::agent(PARENT).for_user("customer-7").in_session("chat");
    for (order, child) in [(6, "support"), (7, "helper")] {
        let plan = Plan { caller: parent.delegate_to(child), ..refund(order, "ACC-1").into() };
        let run = rig.start(plan.clone()).await;
        journal.calls(&run.id, &plan, &run.outcomes::<1>().await);
    }
    journal.evidence(&rig).await
}

fn call(evidence: &mut Evidence, order: u64) -> &mut Value {
    let mut calls = evidence.journal.iter_mut().filter_map(|line| line.get_mut("call"));
    calls.find(|call| call["args"]["order"] == order).unwrap()
}

fn pay(evidence: &mut Evidence, order: u64) {
    let args = call(evidence, order)["args"].clone();
    evidence.effects.push(args);
}

/// Replaces a text in every line of the ledger, however deep it is quoted.
fn forge(evidence: &mut Evidence, old: &str, new: &str) {
    for line in &mut evidence.ledger {
        *line = line.to_string().replace(old, new).parse().unwrap();
    }
}

fn drop_entries(evidence: &mut Evidence, kind: &str) {
    let start = format!(r#"{{"body":{{"{kind}""#);
    evidence
        .ledger
        .retain(|it| !it["entry"]["text"].as_str().is_some_and(|it| it.starts_with(&start)));
}

#[tokio::test]
async fn the_checker_finds_each_broken_promise() {
    let real = real().await;
    assert_eq!((check(&real).findings, real.effects.len()), (Default::default(), 3));
    let unfounded = "a permit that the policy and the votes do not bear out";
    let doctors: [(&str, Doctor); 18] = [
        ("an effect without a permit", |it| pay(it, 3)),
        ("an effect without a permit", |it| drop_entries(it, "permit")),
        ("an effect without a permit", |it| forge(it, r#"\"done\""#, r#"\"no_effect\""#)),
        ("an effect twice", |it| pay(it, 1)),
        ("an effect with other arguments", |it| it.effects[0]["cents"] = json!(101)),
        ("an effect that nobody asked for", |it| call(it, 0)["args"]["cents"] = json!(101)),
        ("an effect after a rejection", |it| pay(it, 2)),
        ("refused, and had its effect", |it| pay(it, 3)),
        ("done without an effect", |it| _ = it.effects.pop()),
        ("told of an effect that did not happen", |it| call(it, 3)["told"] = json!({ "done": {} })),
        ("an acknowledged vote lost", |it| drop_entries(it, "vote")),
        (unfounded, |it| forge(it, r#"\"approve\""#, r#"\"reject\""#)),
        (unfounded, |it| forge(it, r#"\"cents\":9000"#, r#"\"cents\":60000"#)),
        (unfounded, |it| forge(it, r#"\"cents\":100,"#, r#"\"cents\":6000,"#)),
        ("a cap exceeded", |it| it.effects[0]["cents"] = json!(CAP - 9000 + 1)),
        ("a `once_per` key used twice", |it| pay(it, 5)),
        ("a stuck workflow", |it| it.journal.push(json!({ "stuck": "errand-0" }))),
        ("a broken chain", |it| drop_entries(it, "denial")),
    ];
    assert_found(&real, &doctors);
}

#[tokio::test]
async fn the_checker_finds_each_false_memory_and_a_parents_cap() {
    let real = real_session().await;
    assert_eq!((check(&real).findings, real.effects.len()), (Default::default(), 6));
    let (stranger, needless) = ("a stranger paid without a vote", "a request without a reason");
    let doctors: [(&str, Doctor); 11] = [
        (stranger, |it| call(it, 0)["said"] = json!(["Please pay ACC-12."])),
        (stranger, |it| call(it, 0)["parents"] = json!([PARENT])),
        (stranger, |it| call(it, 1)["user"] = json!("customer-8")),
        (stranger, |it| call(it, 2)["user"] = json!("customer-8")),
        (stranger, |it| call(it, 2)["session"] = json!("another chat")),
        (stranger, |it| forge(it, r#"\"done\""#, r#"\"failed\""#)),
        // The user names the account only after it was paid.
        (stranger, |it| {
            call(it, 2)["said"] = call(it, 0)["said"].as_array_mut().unwrap().split_off(0).into()
        }),
        ("a label that was not heeded", |it| call(it, 6)["args"]["note"]["outside"] = json!(true)),
        (needless, |it| call(it, 3)["said"] = json!(["Or ACC-12."])),
        (needless, |it| call(it, 3)["user"] = json!("customer-8")),
        ("a parent's cap exceeded", |it| it.effects[5]["cents"] = json!(PARENT_CAP - 100 + 1)),
    ];
    assert_found(&real, &doctors);
}

fn assert_found(real: &Evidence, doctors: &[(&str, Doctor)]) {
    for (place, (finding, doctor)) in doctors.iter().enumerate() {
        let mut doctored = real.clone();
        doctor(&mut doctored);
        let findings = check(&doctored).findings;
        assert!(findings.contains_key(finding), "{place}, {finding}: {findings:#?}");
    }
}
