//! A rejection holds for the same call in its session.

use permitslip_core::{Caller, Door, Fault, Outcome, Refusal};
use permitslip_gate::{AuthorizeInput, Authorized, Texts};

use crate::harness::*;

const POLICY: &str = r#"
agents.payer = { tools = ["pay"], limits.pay.ask_above = 50 }
agents.senior = { tools = ["pay"], limits.pay.ask_above = 500 }
tools.pay = { escalate_when = "cents > limits.ask_above", approval = { group = "finance", within = "2h" } }
"#;

fn ask(caller: Caller, run_id: &str, cents: u64) -> AuthorizeInput {
    AuthorizeInput::new(run(run_id), "1", "pay", &format!(r#"{{"cents":{cents}}}"#), caller)
        .through(Door::Http)
}

fn chat(run_id: &str, cents: u64) -> AuthorizeInput {
    ask(customer().in_session("chat"), run_id, cents)
}

on_both_stores! {
    async fn the_same_call_gets_the_same_refusal_whichever_agent_asks(harness: POLICY) {
        harness.reject(harness.request(&chat("a", 60)).await, "lead", "not ours").await;
        let senior = Caller::agent("senior").for_user("customer");
        let refusal = Refusal::new(Refusal::REJECTED, "an approver rejected this call: not ours");
        for again in [chat("a", 60), chat("b", 60), ask(senior.clone().in_session("chat"), "c", 60)] {
            assert!(matches!(harness.ask(&again).await, Authorized::Ended(Outcome::Refused(it)) if it == refusal));
        }
        assert_eq!(harness.says(&ask(senior.in_session("other"), "d", 60)).await, "run");
        assert_eq!(harness.says(&ask(customer().for_user("stranger").in_session("chat"), "e", 60)).await, "escalated");
        harness.skip(HOUR * 2);
        assert_eq!(harness.says(&chat("f", 60)).await, "escalated");
    }

    async fn without_a_session_it_holds_in_the_run(harness: POLICY) {
        harness.reject(harness.request(&pay(1, 60)).await, "lead", "").await;
        assert_eq!([harness.says(&pay(2, 60)).await, harness.says(&ask(customer(), "b", 60)).await], [Refusal::REJECTED, "escalated"]);
    }

    async fn it_holds_for_what_was_asked_and_for_the_edit(harness: POLICY) {
        let edited = harness.gate.amend(harness.request(&chat("a", 60)).await, r#"{"cents":5}"#, "lead").await.unwrap();
        harness.reject(edited.id, "clerk", "").await;
        assert_eq!([harness.says(&chat("b", 60)).await, harness.says(&chat("c", 5)).await], [Refusal::REJECTED; 2]);
    }

    async fn a_later_request_shows_it_and_one_who_could_vote_takes_it_back(harness: POLICY) {
        let rejected = harness.request(&chat("a", 60)).await;
        harness.reject(rejected, "lead", "").await;
        let later = harness.read(harness.request(&chat("b", 61)).await).await;
        assert_eq!(harness.gate.records().last_rejection(&later).await.unwrap().unwrap().id, rejected);
        assert!(harness.gate.revoke(rejected, "on-call").await.is_err() && harness.gate.revoke(later.id, "lead").await.is_err());
        harness.gate.revoke(rejected, "clerk").await.unwrap();
        assert_eq!([harness.says(&chat("a", 60)).await, harness.says(&chat("c", 60)).await], [Refusal::REJECTED, "escalated"]);
    }

    async fn an_identical_call_that_waits_keeps_its_own_request(harness: POLICY) {
        let (one, other) = (harness.request(&chat("a", 60)).await, harness.request(&chat("b", 60)).await);
        harness.reject(one, "lead", "a duplicate").await;
        harness.approve(other, "lead").await.unwrap();
        assert_eq!(harness.says(&chat("b", 60)).await, "run");
    }
}

#[tokio::test]
async fn an_audit_finds_a_permit_that_a_forgotten_rejection_let_through() {
    let harness = Harness::open(None, POLICY).await;
    harness.reject(harness.request(&chat("a", 60)).await, "lead", "").await;
    harness.sql("DELETE FROM memory").await;
    harness
        .start(&ask(Caller::agent("senior").for_user("customer").in_session("chat"), "b", 60))
        .await;
    let fault = harness.audit(&harness.export(Texts::Included).await, &[]).unwrap_err().1;
    assert_eq!(fault, Fault::Forbidden("the same call had been rejected"));
}
