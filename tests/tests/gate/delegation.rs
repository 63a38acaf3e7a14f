//! Sub-agents act within their parents' passports and budgets.

use futures::future::join_all;
use permitslip_core::{AttemptResult, Caller, Status};
use permitslip_gate::AuthorizeInput;

use crate::harness::{HOUR, Harness, run};

const POLICY: &str = r#"
[agents.planner]
delegates_to = ["left", "right"]
delegable_tools = ["pay"]
limits.pay.cap = 1000

[agents.left]
tools = ["pay"]
only_delegated = true
limits.pay.cap = 900

[agents.right]
tools = ["pay"]
limits.pay.cap = 900

[tools.pay]
escalate_when = "cents > 500"
deny_when = "usage.today + cents > limits.cap"
counters.today = { sum = "cents", window = "day" }
"#;

fn child(name: &str) -> Caller {
    Caller::agent("planner").delegate_to(name)
}

fn pay(caller: Caller, step: u32, cents: u32) -> AuthorizeInput {
    AuthorizeInput::new(
        run(&step.to_string()),
        "1",
        "pay",
        &format!(r#"{{"cents":{cents}}}"#),
        caller,
    )
}

async fn says(harness: &Harness, caller: Caller, step: u32, cents: u32) -> String {
    harness.says(&pay(caller, step, cents)).await
}

on_both_stores! {
    async fn parallel_children_hold_their_parents_cap_to_the_cent(harness: POLICY) {
        let other = harness.setup.connect().await.unwrap();
        let spend = async |step: u32| {
            let (gate, name) = ([&harness.gate, &other][step as usize % 2], ["left", "right"][step as usize / 2 % 2]);
            let (cents, facts) = (1 + step * 7 % 40, crate::harness::Known(Some("{}")));
            let answer = gate.authorize(pay(child(name), step, cents), &facts).await.unwrap();
            if crate::harness::word(&answer) == "run" { cents } else { 0 }
        };
        let spent: u32 = join_all((0..100).map(spend)).await.into_iter().sum();
        assert!((961..=1000).contains(&spent), "{spent}");
        assert_eq!(says(harness, child("left"), 100, 1001 - spent).await, "oap.policy_denied");
        assert_eq!(says(harness, child("right"), 101, 1000 - spent).await, "run");
    }

    async fn each_link_is_charged_and_refunded(harness: POLICY) {
        let first = harness.start(&pay(child("right"), 1, 500)).await;
        assert_eq!(says(harness, Caller::agent("right"), 2, 401).await, "oap.policy_denied");
        assert_eq!(says(harness, child("left"), 3, 500).await, "run");
        assert_eq!(says(harness, child("left"), 4, 1).await, "oap.policy_denied");
        harness.finish(first, AttemptResult::Declined, "no").await;
        assert_eq!(says(harness, child("right"), 5, 500).await, "run");
    }

    async fn a_shared_counter_is_charged_once_for_all_agents(harness: POLICY.replace(r#""day" }"#, r#""day", shared = true }"#)) {
        assert_eq!(says(harness, child("left"), 1, 450).await, "run");
        assert_eq!(says(harness, Caller::agent("right"), 2, 451).await, "oap.policy_denied");
        assert_eq!(says(harness, Caller::agent("right"), 3, 450).await, "run");
    }

    async fn a_coordinator_does_nothing_itself_and_some_agents_need_one(harness: POLICY) {
        for name in ["planner", "left"] {
            assert_eq!(says(harness, Caller::agent(name), 1, 1).await, "oap.unknown_capability");
        }
    }

    async fn suspending_a_parent_stops_a_child_even_with_an_approval(harness: POLICY) {
        let approved = harness.approved(&pay(child("right"), 1, 501)).await;
        harness.gate.admin("operator").set_status("planner", Status::Suspended).await.unwrap();
        assert_eq!(harness.says(&approved).await, "oap.passport_suspended");
    }

    async fn a_task_that_ends_while_its_call_waits_stops_the_call(harness: POLICY) {
        let approved = harness.approved(&pay(child("right").until(harness.gate.now() + HOUR / 60), 1, 501)).await;
        harness.skip(HOUR / 60);
        assert_eq!(harness.says(&approved).await, "oap.passport_expired");
    }

    async fn an_edit_is_held_to_the_parents_cap(harness: POLICY) {
        harness.start(&pay(child("left"), 1, 400)).await;
        let request = harness.request(&pay(child("right"), 2, 501)).await;
        assert!(harness.gate.amend(request, r#"{"cents":601}"#, "lead").await.is_err());
        harness.gate.amend(request, r#"{"cents":600}"#, "lead").await.unwrap();
    }

    async fn parents_that_a_door_derives_count_once_the_policy_names_a_delegation(harness: crate::harness::POLICY) {
        let derived = |step, agent, parent: &str| {
            let mut ask = pay(Caller::agent(agent), step, 1);
            ask.derived_parents = vec!["root".into(), parent.into()];
            ask
        };
        assert_eq!(harness.says(&derived(1, "payer", "planner")).await, "run");
        harness.apply(POLICY).await;
        assert_eq!(harness.says(&derived(2, "left", "planner")).await, "run");
        assert_eq!(harness.says(&derived(3, "left", "right")).await, "oap.unknown_capability");
    }
}
