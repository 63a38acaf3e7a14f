//! The checker can fail: it passes a real run's evidence, and finds each thing that is then changed.

use permitslip::{Caller, ToolCall};
use permitslip_tests::{Plan, Rig, Step};
use serde_json::{Value, json};

use crate::checker::{CAP, Evidence, PARENT, PARENT_CAP, UNFOUNDED, USER, check};
use crate::store::Store;
use crate::storm::{Approvers, HOUR_MS, Journal, policy, refund};

type Doctor = fn(&mut Evidence);

/// Order 0 is allowed, 1 approved, 2 rejected and 3 denied. Order 4 is a payout, and 5 its conflict.
async fn real() -> Evidence {
    let (rig, journal) = (Store::Sqlite.rig(&policy()).await, Journal::default());
    let _worker = rig.worker();
    let calls = [100, 9000, 9001, 200_000, 400, 500].into_iter().enumerate();
    let plan = calls.fold(Plan::together([]), |plan, (order, cents)| {
        let vote = if order == 2 { "reject" } else { "approve" };
        let args = json!({ "cents": cents, "order": order, "note": { "ticket": 7, "vote": vote } });
        plan.then(Step::new(if order < 4 { "refund" } else { "payout" }, args))
    });
    voted_on::<6>(&rig, &journal, plan).await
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

/// Refunds of one session, one after another.
async fn real_approvals() -> Evidence {
    let (rig, journal) = (Store::Sqlite.rig(&policy()).await, Journal::default());
    let _worker = rig.worker();
    let rejected = refund(0, 6000, json!({ "vote": "reject" }));
    let steps = [
        rejected.clone(),
        // This standing approval lets orders 2 and 3 through, and then its count is reached.
        refund(1, 9000, json!({ "stands_ms": HOUR_MS })),
        refund(2, 6000, json!({})),
        rejected.clone(),
        refund(3, 7000, json!({})),
        refund(4, 6000, json!({})),
        refund(5, 9500, json!({ "contract": true })),
        refund(6, 9500, json!({ "personal": true })),
        refund(7, 9500, json!({ "vote": "raise" })),
        // Before order 9 is approved, this one is ended and the rejection is taken back.
        refund(8, 9000, json!({ "vendor": "globex", "stands_ms": HOUR_MS })),
        refund(9, 9500, json!({ "vendor": "globex", "vote": "end" })),
        refund(10, 6000, json!({ "vendor": "globex" })),
        rejected,
    ];
    let turns = steps.map(|it| vec![Step { timeout: ToolCall::TIMEOUT, ..it }]).into();
    voted_on::<13>(&rig, &journal, Plan { turns, ..Plan::together([]) }).await
}

/// Carries out a plan of `N` calls, on which the approvers vote as the notes say.
async fn voted_on<const N: usize>(rig: &Rig, journal: &Journal, plan: Plan) -> Evidence {
    let approvers = Approvers::enrol(rig, journal).await;
    let run = rig.start(plan.clone()).await;
    tokio::select! {
        outcomes = run.outcomes::<N>() => journal.calls(&run.id, &plan, &outcomes),
        () = approvers.vote() => {}
    }
    rig.ledger().await;
    journal.evidence(rig).await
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

/// The ledger's first line of this kind about an order.
fn decision<'a>(evidence: &'a mut Evidence, kind: &str, order: u64) -> &'a mut Value {
    let mut lines = evidence.ledger.iter_mut().filter_map(|line| line.get_mut("entry"));
    let is_wanted = |it: &&mut Value| {
        embedded(&it["text"])["body"].get(kind).is_some()
            && embedded(&it["detail"]["decision"]["args"])["order"] == order
    };
    lines.find(is_wanted).unwrap()
}

fn embedded(text: &Value) -> Value {
    text.as_str().unwrap().parse().unwrap()
}

/// Changes JSON that is kept as text.
fn change(text: &mut Value, change: impl FnOnce(&mut Value)) {
    let mut value = embedded(text);
    change(&mut value);
    *text = value.to_string().into();
}

/// Changes the arguments that an order's permit is for.
fn permit_for(evidence: &mut Evidence, order: u64, args: fn(&mut Value)) {
    change(&mut decision(evidence, "permit", order)["detail"]["decision"]["args"], args);
}

/// Makes an order's permit rest on the request that another order's does.
fn cite(evidence: &mut Evidence, order: u64, other: u64) {
    let cited = embedded(&decision(evidence, "permit", other)["text"]);
    change(&mut decision(evidence, "permit", order)["text"], |entry| {
        entry["body"]["permit"]["approval"] = cited["body"]["permit"]["approval"].clone();
    });
}

/// Gives one person's votes to another.
fn impersonate(evidence: &mut Evidence, voter: &str, other: &str) {
    let [old, new] = [voter, other].map(|name| format!(r#"\"approver\":\"{name}\""#));
    forge(evidence, &old, &new);
}

#[tokio::test]
async fn the_checker_finds_each_broken_promise() {
    let real = real().await;
    assert_eq!((check(&real).findings, real.effects.len()), (Default::default(), 3));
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
        (UNFOUNDED, |it| forge(it, r#"\"approve\""#, r#"\"reject\""#)),
        (UNFOUNDED, |it| forge(it, r#"\"cents\":9000"#, r#"\"cents\":60000"#)),
        (UNFOUNDED, |it| forge(it, r#"\"cents\":100,"#, r#"\"cents\":6000,"#)),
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

#[tokio::test]
async fn the_checker_finds_each_missing_person_and_each_answer_that_lasts_wrongly() {
    let real = real_approvals().await;
    let report = check(&real);
    assert_eq!((report.findings, real.effects.len()), (Default::default(), 10));
    assert_eq!(report.cases["let through by a standing approval"], 2);
    assert_eq!(report.cases["refused by an earlier rejection"], 1);
    let (outside, unseen) = ("a standing approval outside its scope", "a reason lifted unseen");
    let doctors: [(&str, Doctor); 25] = [
        // One person of both groups, and then nobody of finance.
        (UNFOUNDED, |it| impersonate(it, "cy", "bob")),
        (UNFOUNDED, |it| impersonate(it, "bob", "cy")),
        (UNFOUNDED, |it| impersonate(it, USER, "ann")),
        (UNFOUNDED, |it| impersonate(it, "bob", USER)),
        ("an editor who approved a new reason alone", |it| impersonate(it, "ann", "bob")),
        ("a reason that was not shown", |it| {
            let texts = &mut decision(it, "escalation", 5)["detail"]["decision"];
            texts["reading"]["reasons"].as_array_mut().unwrap().pop();
        }),
        (unseen, |it| permit_for(it, 2, |args| args["note"]["contract"] = json!(true))),
        (unseen, |it| call(it, 2)["args"]["note"]["account"] = json!("ACC-1")),
        ("a denial that was lifted", |it| {
            permit_for(it, 2, |args| args["note"]["stolen"] = json!(true))
        }),
        ("a cap exceeded", |it| it.effects[1]["cents"] = json!(CAP)),
        (outside, |it| permit_for(it, 2, |args| args["cents"] = json!(9001))),
        (outside, |it| permit_for(it, 2, |args| args["note"]["vendor"] = json!("globex"))),
        (outside, |it| call(it, 2)["session"] = json!("another chat")),
        (outside, |it| call(it, 2)["user"] = json!("customer-8")),
        (outside, |it| call(it, 2)["agent"] = json!("helper")),
        (outside, |it| call(it, 2)["parents"] = json!([PARENT])),
        (outside, |it| call(it, 2)["tool"] = json!("transfer")),
        ("a standing approval past its count", |it| cite(it, 4, 1)),
        ("a standing approval of an edit", |it| cite(it, 7, 1)),
        ("a standing approval that was ended", |it| cite(it, 10, 8)),
        ("a standing approval that too few chose", |it| cite(it, 10, 9)),
        ("a standing approval that had expired", |it| {
            call(it, 1)["args"]["note"]["stands_ms"] = json!(0)
        }),
        ("a rejected call that ran", |it| permit_for(it, 2, |args| args["order"] = json!(0))),
        ("a rejection that did not hold", |it| drop_entries(it, "revocation")),
        ("refused for a rejection that did not hold", |it| drop_entries(it, "closure")),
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
