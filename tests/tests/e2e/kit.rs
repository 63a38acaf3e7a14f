//! The test kit, as a user's tests meet it.

use permitslip::testing::{TestGate, context};
use permitslip::{Caller, Refusal, Tool};
use permitslip_core::{Door, Run};
use permitslip_gate::{AuthorizeInput, NoFacts};
use permitslip_tests::{POLICY, Plan, RefundTool, Rig, Step};
use serde_json::json;

use crate::approvals::cents;
use crate::outcomes::{code, receipt};
use crate::signals::{reject_by_signal, signal};

#[tokio::test]
async fn a_unit_test_gets_a_permit_only_for_what_the_policy_lets_run() {
    let rig = Rig::new(POLICY).await;
    let (tool, caller) = (RefundTool::<false>(rig.bank().clone()), Caller::agent("support"));
    let policy = format!("{POLICY}approval = {{ group = 'finance', quorum = 2 }}");
    let gate = TestGate::new(&policy).await.unwrap();
    let permit =
        async |cents: u64| gate.permit(&caller, "refund", &tool, json!({ "cents": cents })).await;
    for cents in [100, 9000] {
        tool.run(&context().await, &permit(cents).await.unwrap()).await.unwrap();
    }
    assert_eq!(rig.bank().paid(), [100, 9000]);
    assert!(permit(200_000).await.unwrap_err().to_string().ends_with("(oap.policy_denied)"));
}

#[tokio::test]
async fn expiring_one_request_leaves_the_others_to_be_approved() {
    let rig = Rig::new(POLICY).await;
    let _worker = rig.worker();
    let run = rig.start(Plan::together([6000, 7000].map(Step::refund))).await;
    let mut requests = rig.kit.waiting::<2>().await.unwrap();
    requests.sort_by_key(cents);
    rig.kit.expire(&requests[0]).await.unwrap();
    rig.approve(&requests[1]).await;
    let [expired, approved] = run.outcomes().await;
    assert_eq!((code(&expired), &*receipt(&approved)), (Refusal::EXPIRED, "paid 7000"));
}

#[tokio::test]
async fn a_throwaway_gates_vote_does_not_count_at_another_gate() {
    let (rig, other) = (Rig::new(POLICY).await, Rig::new(POLICY).await);
    let _worker = rig.worker();
    let run = rig.start(Step::refund(9000)).await;
    let request = rig.request().await;
    // Both gates then know an approver of this name.
    rig.signed_vote(&request).await;
    signal(&rig, &request, other.signed_vote(&request).await).await;
    reject_by_signal(&rig, &request).await;
    assert_eq!(code(&run.outcome().await), Refusal::REJECTED);
}

/// Refunds that take the user, two people of finance and one of legal.
fn with_three_requirements(user: &str) -> String {
    format!(
        "[agents.support]
        tools = ['refund']
        [tools.refund]
        rules = [
            {{ condition = 'cents > 0', effect = 'escalate', approval = {{ {user} }} }},
            {{ condition = 'cents > 5000', effect = 'escalate', approval = {{ group = 'finance', quorum = 2 }} }},
            {{ condition = 'cents > 8000', effect = 'escalate', approval = {{ group = 'legal' }} }},
        ]"
    )
}

fn customer() -> Caller {
    Caller { user: Some("customer-7".into()), ..Caller::agent("support") }
}

#[tokio::test]
async fn approving_meets_every_groups_requirement_and_confirms_as_the_user() {
    let rig = Rig::new(POLICY).await;
    let tool = RefundTool::<false>(rig.bank().clone());
    for user in ["by = 'user'", "by = 'user', own_key = true"] {
        let gate = TestGate::new(&with_three_requirements(user)).await.unwrap();
        for (cents, people) in [(100, 1), (6000, 3), (9000, 4)] {
            let args = json!({ "cents": cents });
            let permit = gate.permit(&customer(), "refund", &tool, args).await.unwrap();
            let call = gate.gate().records().call(permit.attempt().call).await.unwrap();
            assert_eq!(call.request.unwrap().votes().len(), people, "{user}, {cents}");
        }
    }
}

#[tokio::test]
async fn the_user_confirms_or_rejects_alone_and_an_application_sees_what_is_missing() {
    let gate = TestGate::new(&with_three_requirements("by = 'user'")).await.unwrap();
    let run = Run { namespace: "test".into(), workflow_id: "chat".into(), run_id: "1".into() };
    for (step, args) in [("1", r#"{"cents": 6000}"#), ("2", r#"{"cents": 100}"#)] {
        let input =
            AuthorizeInput::new(run.clone(), step, "refund", args, customer()).through(Door::Http);
        gate.gate().authorize::<serde_json::Value>(input, &NoFacts).await.unwrap();
    }
    let [large, small] = gate.waiting().await.unwrap();
    gate.confirm(&large).await.unwrap();
    gate.reject(&small, "not that order").await.unwrap();

    let application = gate.application("support").await.unwrap();
    let missing = application.view(large.id).await.unwrap().missing;
    let missing: Vec<_> = missing.iter().map(|it| &it.text).collect();
    assert_eq!(missing, ["2 approvals from the group finance"]);
    assert_eq!(application.view(small.id).await.unwrap().state, "rejected");
}
