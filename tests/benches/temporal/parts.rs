//! What is measured: work that does nothing but note when it starts, with and without the gate.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures::FutureExt;
use permitslip::{
    ActivityContext, ActivityTool, Caller, Outcome, Permit, Tool, ToolCall, ToolError, Tools,
};
use permitslip_tests::{Rig, Worker};
use serde::{Deserialize, Serialize};
use temporalio_macros::{activities, workflow, workflow_methods};
use temporalio_sdk::activities::ActivityError;
use temporalio_sdk::interceptors::{
    ActivityInboundInterceptor, ExecuteActivityInput, ExecuteActivityOutput, Next,
};
use temporalio_sdk::{ActivityOptions, SyncWorkflowContext, WorkflowContext, WorkflowResult};
use tokio::sync::mpsc::UnboundedSender;

pub const POLICY: &str = r#"
agents.support.tools = ["refund", "guarded"]
tools.refund = { deny_when = "cents > 100000", escalate_when = "cents > 5000" }
tools.guarded = { deny_when = "cents > 100000", escalate_when = "cents > 5000" }
"#;

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum Path {
    Bare,
    Tool,
    Existing,
}

#[derive(Serialize, Deserialize)]
pub struct Refund {
    order: String,
    cents: u64,
}

#[derive(Clone)]
struct Work(UnboundedSender<Instant>);

#[activities]
impl Work {
    #[activity]
    async fn bare(
        self: Arc<Self>,
        _ctx: ActivityContext,
        it: Refund,
    ) -> Result<u64, ActivityError> {
        Ok(self.start(&it))
    }

    #[activity(name = "guarded")]
    async fn guarded(
        self: Arc<Self>,
        _ctx: ActivityContext,
        it: Refund,
    ) -> Result<u64, ActivityError> {
        Ok(self.start(&it))
    }
}

impl Work {
    fn start(&self, refund: &Refund) -> u64 {
        self.0.send(Instant::now()).unwrap();
        refund.cents
    }
}

#[permitslip::async_trait]
impl Tool for Work {
    type Args = Refund;
    type Output = u64;

    async fn run(&self, _: &ActivityContext, permit: &Permit<Refund>) -> Result<u64, ToolError> {
        Ok(self.start(permit.args()))
    }
}

/// Notes how long each activity takes on the worker.
#[derive(Clone, Default)]
pub struct Stopwatch(pub Arc<Mutex<Vec<Duration>>>);

impl ActivityInboundInterceptor for Stopwatch {
    fn execute_activity<'a>(
        &'a self,
        input: ExecuteActivityInput,
        next: Next<'a, ExecuteActivityInput, ExecuteActivityOutput<'a>>,
    ) -> ExecuteActivityOutput<'a> {
        let start = Instant::now();
        let note = move |_: &_| self.0.lock().unwrap().push(start.elapsed());
        next.run(input).inspect(note).boxed()
    }
}

/// So many calls, one after the other.
#[workflow]
#[derive(Default)]
pub struct Series;

#[workflow_methods]
impl Series {
    #[run]
    pub async fn run(ctx: &mut WorkflowContext<Self>, input: (Path, u32)) -> WorkflowResult<()> {
        for order in 0..input.1 {
            refund(ctx, input.0, order).await?;
        }
        Ok(())
    }
}

/// Approval with no gate: a signal, and then an activity.
#[workflow]
#[derive(Default)]
pub struct Signalled {
    approved: bool,
}

#[workflow_methods]
impl Signalled {
    #[run]
    pub async fn run(ctx: &mut WorkflowContext<Self>) -> WorkflowResult<()> {
        ctx.wait_condition(|it| it.approved).await?;
        refund(ctx, Path::Bare, 0).await
    }

    #[signal]
    fn approve(&mut self, _ctx: &mut SyncWorkflowContext<Self>) {
        self.approved = true;
    }
}

/// One worker for every path, which shares the rig's own connection to the gate.
pub async fn worker(rig: &Rig, starts: UnboundedSender<Instant>, watch: Stopwatch) -> Worker {
    let (site, work, guard) = (rig.site.clone(), Work(starts), rig.guard().await);
    let tools = Tools::new(rig.gate.clone())
        .add("refund", work.clone())
        .add_activity(ActivityTool::new(Work::guarded));
    Worker::start(async move || {
        let client = site.client().await;
        let mut options = site.options(&client, tools);
        options.register_activities(work).register_workflow::<Series>().unwrap();
        options.register_workflow::<Signalled>().unwrap();
        options.activity_inbound_interceptor(watch);
        guard.enforce(Work::guarded).register(&client, &mut options);
        (client, options)
    })
}

async fn refund<W>(ctx: &WorkflowContext<W>, path: Path, order: u32) -> WorkflowResult<()> {
    let refund = Refund { order: format!("A-{order}"), cents: 1200 };
    let options = ActivityOptions::start_to_close_timeout(Duration::from_secs(60));
    let call = match path {
        Path::Bare => {
            return Ok(ctx.execute_activity(Work::bare, refund, options).await.map(drop)?);
        }
        Path::Tool => ToolCall::typed("refund", &refund),
        Path::Existing => ToolCall::activity(Work::guarded, refund, options),
    };
    let outcome = permitslip::call(ctx, &Caller::agent("support"), call).await;
    assert!(matches!(outcome, Outcome::Done(_)), "{outcome:?}");
    Ok(())
}
