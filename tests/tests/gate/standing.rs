//! A standing approval lets later calls in its scope through, and no others.

use std::time::Duration;

use futures::future::join_all;
use permitslip_core::{
    AttemptResult, Caller, CastVote, Choice, Closed, Door, Fault, Refusal, RequestId, Vote,
};
use permitslip_gate::{AuthorizeInput, Authorized, NoFacts, Texts};
use serde_json::{Value, json};

use crate::forger::Forger;
use crate::harness::*;

const POLICY: &str = r#"
agents.payer.tools = ["pay"]
agents.other.tools = ["pay"]

[tools.pay]
approval.standing = { same = ["args.vendor"], up_to = "8h", calls = 5 }
counters.today = { sum = "cents", window = "day" }
rules = [
  { condition = "cents > 50 or urgent", effect = "escalate" },
  { condition = "not said(account)", effect = "escalate" },
  { condition = "note == 'odd'", effect = "escalate" },
  { condition = "note == 'bad' or usage.today + cents > 1000" },
]
"#;

fn by(caller: Caller, step: u32, changes: Value) -> AuthorizeInput {
    let mut args =
        json!({ "cents": 100, "vendor": "mill", "account": "A", "note": "", "urgent": false });
    args.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    let mut ask =
        AuthorizeInput::new(run("a"), &step.to_string(), "pay", &args.to_string(), caller);
    ask.said.push("Pay account B".into());
    ask.through(Door::Http)
}

fn ask(step: u32, changes: Value) -> AuthorizeInput {
    by(customer().in_session("chat"), step, changes)
}

async fn answer(harness: &Harness, ask: AuthorizeInput) -> Authorized<Value> {
    harness.gate.authorize(ask, &NoFacts).await.unwrap()
}

async fn says(harness: &Harness, ask: AuthorizeInput) -> String {
    match answer(harness, ask).await {
        Authorized::Run(_) => "run".into(),
        Authorized::Ended(outcome) => outcome_word(&outcome),
        _ => "escalated".into(),
    }
}

async fn choose(harness: &Harness, id: RequestId, name: &str, lasts: Duration) -> Option<Closed> {
    let request = harness.read(id).await;
    let vote =
        request.draft(name, key(name).id(), Choice::Approve, "", harness.gate.now()).unwrap();
    let vote = Vote { standing: Some(request.choose_standing(lasts).unwrap()), ..vote };
    harness
        .gate
        .vote(CastVote { reason: String::new(), signed: vote.sign(&key(name)) })
        .await
        .unwrap()
        .closed()
}

async fn given(harness: &Harness) -> RequestId {
    let id = answer(harness, ask(0, json!({}))).await.request().unwrap();
    choose(harness, id, "lead", HOUR * 2).await;
    assert_eq!(says(harness, ask(0, json!({}))).await, "run");
    id
}

on_both_stores! {
    async fn later_calls_in_the_scope_need_no_vote_and_are_listed(harness: POLICY) {
        let id = given(harness).await;
        assert_eq!(harness.read(id).await.scope().unwrap().free, ["account", "note"]);
        harness.skip(HOUR + MINUTE);
        for (step, changes) in (1..).zip([json!({ "note": "more" }), json!({ "cents": 5 }), json!({ "account": "B" })]) {
            assert_eq!(says(harness, ask(step, changes)).await, "run");
        }
        let [listed] = &harness.gate.records().standing_approvals().await.unwrap()[..] else { panic!() };
        assert_eq!((listed.request.id, listed.calls.len()), (id, 3));
        assert_eq!(harness.audit(&harness.export(Texts::Withheld).await, &[]).unwrap().standing, 3);

        let mut proof = Vec::new();
        harness.gate.records().prove(listed.calls[0], Texts::Included, &mut proof).await.unwrap();
        let proof: Vec<_> = String::from_utf8(proof).unwrap().lines().map(String::from).collect();
        assert!(harness.audit(&proof, &[]).unwrap().not_proved().concat().contains("standing approval"));
    }

    async fn nothing_outside_the_scope_is_let_through(harness: POLICY) {
        given(harness).await;
        for changes in [
            json!({ "cents": 101 }), json!({ "vendor": "other" }), json!({ "account": "C" }), json!({ "note": "odd" }), json!({ "urgent": true }),
        ] {
            assert_eq!(says(harness, ask(1, changes.clone())).await, "escalated", "{changes}");
        }
        for caller in [customer().in_session("other"), customer().for_user("stranger").in_session("chat"), Caller::agent("other").for_user("customer").in_session("chat")] {
            assert_eq!(says(harness, by(caller, 2, json!({}))).await, "escalated");
        }
        assert_eq!(says(harness, ask(3, json!({ "note": "bad" }))).await, "oap.policy_denied");
    }

    async fn it_lifts_no_budget(harness: POLICY.replace("> 1000", "> 250")) {
        given(harness).await;
        assert_eq!([says(harness, ask(1, json!({}))).await, says(harness, ask(2, json!({}))).await], ["run", "oap.policy_denied"]);
    }

    async fn none_is_offered_for_a_budget_that_escalates_or_for_an_edit(harness: POLICY.replace("note == 'odd'", "usage.today + cents > 150")) {
        let large = answer(harness, ask(1, json!({ "cents": 151 }))).await.request().unwrap();
        let usual = harness.read(answer(harness, ask(2, json!({}))).await.request().unwrap()).await;
        assert!(usual.choose_standing(HOUR * 8).is_ok() && usual.choose_standing(HOUR * 9).is_err());
        let edited = harness.gate.amend(usual.id, ask(2, json!({ "cents": 99 })).call().args.text(), "lead").await.unwrap();
        assert!(edited.choose_standing(HOUR).is_err() && harness.read(large).await.choose_standing(HOUR).is_err());
    }

    async fn parallel_calls_cannot_pass_its_count_and_a_retry_counts_once(harness: POLICY) {
        given(harness).await;
        let Authorized::Run(first) = answer(harness, ask(1, json!({}))).await else { panic!() };
        let other = harness.setup.connect().await.unwrap();
        let runs = async |step: u32| {
            let answer = [&harness.gate, &other][step as usize % 2].authorize::<Value>(ask(step, json!({ "cents": step })), &NoFacts).await;
            matches!(answer.unwrap(), Authorized::Run(_))
        };
        assert_eq!(join_all((2..40).map(runs)).await.into_iter().filter(|&ran| ran).count(), 4);
        harness.finish(first.attempt(), AttemptResult::Retry, "busy").await;
        assert_eq!(says(harness, ask(1, json!({}))).await, "run");
    }

    async fn it_ends_with_its_time_its_approver_its_policy_or_at_once(harness: POLICY) {
        for way in 0..4u32 {
            let caller = || customer().in_session(way.to_string());
            let id = answer(harness, by(caller(), 0, json!({}))).await.request().unwrap();
            choose(harness, id, if way == 1 { "clerk" } else { "lead" }, HOUR).await;
            assert_eq!(says(harness, by(caller(), 1, json!({}))).await, "run");
            match way {
                0 => harness.skip(HOUR),
                1 => harness.gate.admin("operator").remove_approver("clerk").await.unwrap(),
                2 => harness.apply(&POLICY.replace("'bad'", "'worse'")).await,
                _ => harness.gate.revoke(id, "operator").await.unwrap(),
            }
            assert_eq!(says(harness, by(caller(), 2, json!({ "cents": 99 }))).await, "escalated", "{way}");
            assert!(harness.gate.records().standing_approvals().await.unwrap().is_empty());
        }
    }

    async fn every_approver_must_choose_it(harness: POLICY.replace("[tools.pay]", "[tools.pay]\napproval.quorum = 2")) {
        let id = answer(harness, ask(0, json!({}))).await.request().unwrap();
        choose(harness, id, "lead", HOUR).await;
        harness.approve(id, "clerk").await.unwrap();
        assert_eq!([says(harness, ask(0, json!({}))).await, says(harness, ask(1, json!({}))).await], ["run", "escalated"]);
    }

    async fn a_rejection_holds_despite_it(harness: POLICY) {
        answer(harness, ask(3, json!({ "cents": 60 }))).await.request().unwrap();
        harness.reject(answer(harness, ask(1, json!({ "cents": 60 }))).await.request().unwrap(), "lead", "").await;
        given(harness).await;
        assert_eq!(says(harness, ask(2, json!({ "cents": 60 }))).await, Refusal::REJECTED);
        assert_eq!(says(harness, ask(3, json!({ "cents": 60 }))).await, "escalated");
    }
}

#[tokio::test]
async fn an_audit_finds_a_permit_past_the_count() {
    let harness = Harness::open(None, &POLICY.replace("calls = 5", "calls = 1")).await;
    given(&harness).await;
    assert_eq!(says(&harness, ask(1, json!({}))).await, "run");
    harness.sql("DELETE FROM standing_calls").await;
    assert_eq!(says(&harness, ask(2, json!({}))).await, "run");
    let fault = harness.audit(&harness.export(Texts::Withheld).await, &[]).unwrap_err().1;
    assert_eq!(fault, Fault::Forbidden("its standing approval was used up"));
}

#[tokio::test]
async fn an_audit_finds_a_permit_after_the_end() {
    let harness = Harness::open(None, POLICY).await;
    let id = given(&harness).await;
    assert_eq!(says(&harness, ask(1, json!({}))).await, "run");
    harness.gate.revoke(id, "operator").await.unwrap();
    let mut forger = Forger::of(&harness).await;
    let permit = forger.last("permit");
    forger.pages[permit..].rotate_left(1);
    let fault = Fault::Forbidden("its standing approval was not in force");
    assert_eq!(harness.audit(&forger.bundle(), &[]), Err((forger.permit().0, fault)));
}

#[tokio::test]
async fn a_changed_index_widens_no_scope() {
    let harness = Harness::open(None, POLICY).await;
    given(&harness).await;
    let other = answer(&harness, ask(1, json!({ "vendor": "other", "cents": 60 })))
        .await
        .request()
        .unwrap();
    choose(&harness, other, "lead", HOUR).await;
    harness.sql("UPDATE standing_approvals SET until = until * 2, scope = (SELECT scope FROM standing_approvals ORDER BY until LIMIT 1)").await;
    assert_eq!(says(&harness, ask(2, json!({ "vendor": "other" }))).await, "escalated");
    harness.skip(HOUR);
    assert_eq!(
        says(&harness, ask(3, json!({ "vendor": "other", "cents": 60 }))).await,
        "escalated"
    );
}
