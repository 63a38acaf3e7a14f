//! Calls that need nobody's vote.

use permitslip_tests::{POLICY, Rig, Step};

use crate::outcomes::{code, receipt};

#[tokio::test]
async fn a_call_is_allowed_denied_or_approved() {
    let rig = Rig::new(POLICY).await;
    let _worker = rig.worker();
    assert_eq!(receipt(&rig.call(Step::refund(100)).await), "paid 100");
    assert_eq!(code(&rig.call(Step::refund(200_000)).await), "oap.policy_denied");
    let run = rig.start(Step::refund(9000)).await;
    rig.approve(&rig.request().await).await;
    assert_eq!(receipt(&run.outcome().await), "paid 9000");
    assert_eq!(rig.bank().paid(), [100, 9000]);
}
