//! Four worker processes on one task queue and one store.

use std::collections::HashSet;

use futures::StreamExt;
use permitslip::Outcome;
use permitslip_tests::{Plan, Rig, Step, WorkerProcess, fleet_calls};
use serde_json::json;

const CENTS: usize = 7;
const PER_WORKFLOW: usize = 10;

#[tokio::test(flavor = "multi_thread")]
async fn four_workers_leave_no_gap_pay_no_order_twice_and_pass_no_cap() {
    // The cap runs out with over a quarter of the calls to go, and is no multiple of their amount.
    let calls = fleet_calls(100);
    let cap = calls * 5;
    let rig = Rig::new(&format!(
        "agents.support.tools = ['refund']
         [tools.refund]
         once_per = 'args.order'
         counters.paid = {{ sum = 'cents', window = 'ever' }}
         deny_when = 'usage.paid + cents > {cap}'"
    ))
    .await;
    let program = env!("CARGO_BIN_EXE_permitslip-test-worker");
    let _workers = [(); 4].map(|()| WorkerProcess::start(program, &rig.site));

    // Each workflow's first call is for an order of the workflow before it.
    let refund = |call: usize| {
        let order = if call.is_multiple_of(PER_WORKFLOW) { call.saturating_sub(1) } else { call };
        Step::new("refund", json!({ "cents": CENTS, "order": order }))
    };
    let workflow = async |first: usize| {
        let plan = Plan::together((first..calls.min(first + PER_WORKFLOW)).map(refund));
        rig.start(plan).await.result::<Vec<Outcome>>().await
    };
    let workflows = futures::stream::iter((0..calls).step_by(PER_WORKFLOW)).map(workflow);
    let outcomes = workflows.buffer_unordered(8).concat().await;
    assert!(outcomes.iter().all(|it| matches!(it, Outcome::Done(_) | Outcome::Refused(_))));

    let orders: Vec<_> = rig.bank().refunds().iter().map(|refund| refund.order).collect();
    assert_eq!(orders.len(), cap / CENTS, "the cap is used up, and not passed");
    assert_eq!(orders.iter().collect::<HashSet<_>>().len(), orders.len(), "an order is paid once");
    let ledger = rig.ledger().await;
    let count = |kind| ledger.iter().filter(|&&it| it == kind).count();
    assert_eq!((count("permit"), count("outcome")), (orders.len(), orders.len()));
    assert_eq!(count("permit") + count("denial") + count("repeat"), calls);
    assert!(count("repeat") > 0);
}
