//! The way in that `docs/adopting.md` describes, with a workflow in flight.

use permitslip::testing::Replay;
use permitslip::{Caller, Outcome, ToolCall};
use permitslip_tests::{PAYMENTS_POLICY, Payments, Quirk, Refund, Rig, Worker, until};
use std::time::Duration;
use temporalio_macros::{workflow, workflow_methods};
use temporalio_sdk::{ActivityOptions, ApplicationFailure, WorkflowContext, WorkflowResult};

use crate::guard::Direct;

type Order = (String, Refund);

#[workflow]
#[derive(Default)]
struct Before;

#[workflow_methods]
impl Before {
    #[run(name = "Return")]
    async fn run(ctx: &mut WorkflowContext<Self>, order: Order) -> WorkflowResult<String> {
        Ok(ctx.execute_activity(Payments::refund, order.1, options(order.0)).await?)
    }
}

#[workflow]
#[derive(Default)]
struct After;

#[workflow_methods]
impl After {
    #[run(name = "Return")]
    async fn run(ctx: &mut WorkflowContext<Self>, order: Order) -> WorkflowResult<String> {
        let (refund, options) = (order.1, options(order.0));
        let receipt = if ctx.patched("gate-refund") {
            let call = ToolCall::activity(Payments::refund, refund, options);
            match permitslip::call(ctx, &Caller::agent("support"), call).await {
                Outcome::Done(output) => output.parse().map_err(ApplicationFailure::new)?,
                other => return Err(ApplicationFailure::non_retryable(other.message()).into()),
            }
        } else {
            ctx.execute_activity(Payments::refund, refund, options).await?
        };
        Ok(receipt)
    }
}

fn options(queue: String) -> ActivityOptions {
    ActivityOptions::with_start_to_close_timeout(Duration::from_secs(120)).task_queue(queue).build()
}

#[tokio::test]
async fn a_run_in_flight_finishes_after_the_upgrade_and_new_runs_are_gated() {
    let rig = Rig::new(PAYMENTS_POLICY).await;
    let (site, queue) = (rig.site.clone(), rig.site.payments_queue());
    let order = |cents, quirk| (queue.clone(), Refund { cents, quirk, ..Refund::default() });
    let unguarded = rig.payments_with(rig.guard().await, |_| {});
    let before = Worker::start(async move || {
        let mut options = site.bare_options();
        options.register_workflow::<Before>().unwrap();
        (site.client().await, options)
    });
    let old = rig.start_workflow(Before::run, order(7000, Some(Quirk::Late))).await;
    until("the old run is in flight", async || rig.bank().starts() == 1).await;

    drop(before);
    let _after = rig.worker_with(|options| {
        options.register_workflow::<After>().unwrap().register_workflow::<Direct>().unwrap();
    });
    let new = rig.start_workflow(After::run, order(8000, None)).await;
    let request = rig.request().await;
    rig.bank().release();
    assert_eq!(old.result::<String>().await, "paid 7000");
    assert_eq!(rig.ledger().await, ["escalation"]);

    drop(unguarded);
    let _guarded = rig.payments().await;
    rig.approve(&request).await;
    assert_eq!(new.result::<String>().await, "paid 8000");
    assert!(!rig.start_workflow(Direct::run, queue).await.result::<bool>().await);
    assert_eq!(rig.bank().paid(), [7000, 8000]);

    let folder = tempfile::tempdir().unwrap();
    for (run, name) in [(old, "old.json"), (new, "new.json")] {
        rig.kit.record(&rig.client, &run.id, folder.path().join(name)).await.unwrap();
    }
    assert_eq!(Replay::of::<After>().run(&folder).await.unwrap().histories, 2);
}
