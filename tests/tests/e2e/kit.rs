//! The test kit, as a user's tests meet it.

use permitslip::testing::{TestGate, context};
use permitslip::{Caller, Refusal, Tool};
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
