//! After a reset, finished calls answer at once, so later ones are scheduled in another order and
//! under other activity ids. They must still be known for the calls that they are.

use permitslip::Outcome;
use permitslip_tests::{POLICY, Plan, Quirk, Step, until};
use temporalio_common::protos::temporal::api::enums::v1::EventType;
use temporalio_macros::{workflow, workflow_methods};
use temporalio_sdk::workflows::join_all;
use temporalio_sdk::{WorkflowContext, WorkflowResult};

use crate::store::Store;

/// Carries out plans side by side, as sub-agents would.
#[workflow]
#[derive(Default)]
struct Team;

#[workflow_methods]
impl Team {
    #[run]
    async fn run(
        ctx: &mut WorkflowContext<Self>,
        plans: Vec<Plan>,
    ) -> WorkflowResult<Vec<Outcome>> {
        Ok(join_all(plans.iter().map(|plan| plan.carry_out(ctx))).await.concat())
    }
}

#[tokio::test]
async fn calls_that_follow_an_approved_one_do_not_run_again() {
    let rig = Store::Sqlite.rig(POLICY).await;
    let _worker = rig.worker();
    let plan = Plan::from(Step::refund(9000)).then(Step::refund(100)).then(Step::refund(100));
    let run = rig.start(plan).await;
    rig.approve(&rig.request().await).await;
    let first = run.outcomes::<3>().await;
    for point in [EventType::ChildWorkflowExecutionCompleted, EventType::WorkflowExecutionStarted] {
        run.reset_after(point).await;
        assert_eq!(run.outcomes().await, first, "{point:?}");
        assert_eq!(rig.bank().paid(), [100, 100, 9000], "{point:?}");
    }
}

#[tokio::test]
async fn calls_that_come_in_another_order_do_not_run_again() {
    let rig = Store::Sqlite.rig(POLICY).await;
    let _worker = rig.worker_with(|options| _ = options.register_workflow::<Team>().unwrap());
    let slow = Plan::from(Step::quirky("refund", 1, Quirk::Late)).then(Step::refund(9000));
    let quick = (3..8).map(Step::refund).fold(Step::refund(2).into(), Plan::then);
    let run = rig.start_workflow(Team::run, vec![slow, quick]).await;
    until("the quick plan is done", async || rig.bank().paid().len() == 6).await;
    rig.bank().release();
    let request = rig.request().await;

    run.reset_after(EventType::WorkflowExecutionStarted).await;
    until("the call waits again", async || run.count(EventType::TimerStarted).await == 1).await;
    rig.approve(&request).await;
    assert!(run.outcomes::<8>().await.iter().all(|it| !it.is_error()));
    assert_eq!(rig.bank().paid(), [1, 2, 3, 4, 5, 6, 7, 9000]);
}
