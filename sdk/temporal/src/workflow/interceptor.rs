//! The interceptor that gives a run's calls their shared state and their session, and an existing
//! activity its permit.
//!
//! The SDK makes one interceptor for each workflow instance, and a new one when it replays the run.
//! So the state lives exactly as long as the workflow's own.

use std::cell::RefCell;
use std::rc::Rc;

use permitslip_core::json;
use permitslip_protocol::driver::RunState;
use permitslip_protocol::{HEADER, SESSION_HEADER};
use temporalio_common::protos::temporal::api::common::v1::Payload;
use temporalio_sdk::workflow_interceptors::{
    CancellableWorkflowOutboundFuture, ContinueAsNewInput, ContinueAsNewResult,
    ExecuteWorkflowInput, ExecuteWorkflowResult, HandleSignalInput, HandleSignalResult,
    HandleUpdateInput, HandleUpdateResult, ScheduleActivityInput, ScheduleActivityResult,
    StartChildWorkflowInput, StartChildWorkflowResult, SyncWorkflowInterceptorContext,
    WorkflowInterceptor, WorkflowInterceptorConstructor, WorkflowInterceptorContext,
    WorkflowInterceptorFuture, WorkflowNext,
};
use temporalio_sdk::{WorkflowContext, WorkflowContextKey, WorkflowContextView};

const MISSING: &str = "this workflow makes a permitslip call, and its worker lacks the interceptor; \
    add `options.workflow_interceptor(permitslip::interceptor());`";

/// The interceptor that [`call`](crate::call) needs on the workflow's worker.
///
/// [`Tools::register`](crate::Tools::register) adds it. A worker that has only workflows, whose
/// calls name another task queue, adds it itself:
///
/// ```
/// # let mut options = temporalio_sdk::WorkerOptions::new("agents").build();
/// options.workflow_interceptor(permitslip::interceptor());
/// ```
pub fn interceptor() -> WorkflowInterceptorConstructor {
    WorkflowInterceptorConstructor::new(|view| Interceptor(Rc::new(Run::new(view))))
}

/// The state of this run. Without the interceptor the workflow's task fails, and the workflow goes
/// on once a worker has it.
pub(super) async fn run_state<W>(ctx: &WorkflowContext<W>) -> Rc<Run> {
    match ctx.context_value::<Interceptor>() {
        Some(state) => Rc::clone(&state),
        None => {
            ctx.force_task_fail(MISSING);
            std::future::pending().await
        }
    }
}

/// The key of the header for the activity that is being scheduled.
pub(super) struct PermitHeader;

impl WorkflowContextKey for PermitHeader {
    type Value = Payload;
}

/// What the calls of one run share.
pub(super) struct Run {
    pub state: RefCell<RunState>,
    /// The first run of the chain that the outermost workflow belongs to.
    pub session: String,
}

impl Run {
    /// A child whose parent's worker has no interceptor gets no header, and still knows its root.
    fn new(view: &WorkflowContextView) -> Self {
        let header = view.raw().headers.get(SESSION_HEADER);
        let inherited = header.and_then(|it| serde_json::from_slice(&it.data).ok());
        let root = || view.parent().and(view.root()).map(|root| root.run_id().into());
        let session =
            inherited.or_else(root).unwrap_or_else(|| view.first_execution_run_id().into());
        Self { state: RefCell::default(), session }
    }

    fn session_header(&self) -> (String, Payload) {
        let metadata = [("encoding".into(), b"json/plain".into())].into();
        let data = json::text_of(&self.session).into();
        (SESSION_HEADER.into(), Payload { metadata, data, ..Payload::default() })
    }
}

struct Interceptor(Rc<Run>);

impl WorkflowContextKey for Interceptor {
    type Value = Rc<Run>;
}

type Next<'a, I, O> = WorkflowNext<'a, I, WorkflowInterceptorFuture<'a, O>>;

impl Interceptor {
    /// A context value reaches only the routine that it is put around, and each handler is one.
    fn share<'a, T: 'a>(
        &self,
        ctx: &WorkflowInterceptorContext,
        routine: WorkflowInterceptorFuture<'a, T>,
    ) -> WorkflowInterceptorFuture<'a, T> {
        WorkflowInterceptorFuture::new(ctx.with_context_value::<Self, _>(self.0.clone(), routine))
    }
}

impl WorkflowInterceptor for Interceptor {
    fn execute<'a>(
        &'a self,
        ctx: WorkflowInterceptorContext,
        input: ExecuteWorkflowInput,
        next: Next<'a, ExecuteWorkflowInput, ExecuteWorkflowResult>,
    ) -> WorkflowInterceptorFuture<'a, ExecuteWorkflowResult> {
        self.share(&ctx, next.run(input))
    }

    fn handle_signal<'a>(
        &'a self,
        ctx: WorkflowInterceptorContext,
        input: HandleSignalInput,
        next: Next<'a, HandleSignalInput, HandleSignalResult>,
    ) -> WorkflowInterceptorFuture<'a, HandleSignalResult> {
        self.share(&ctx, next.run(input))
    }

    fn handle_update<'a>(
        &'a self,
        ctx: WorkflowInterceptorContext,
        input: HandleUpdateInput,
        next: Next<'a, HandleUpdateInput, HandleUpdateResult>,
    ) -> WorkflowInterceptorFuture<'a, HandleUpdateResult> {
        self.share(&ctx, next.run(input))
    }

    fn start_child_workflow(
        &self,
        _ctx: WorkflowInterceptorContext,
        mut input: StartChildWorkflowInput,
        next: WorkflowNext<
            'static,
            StartChildWorkflowInput,
            CancellableWorkflowOutboundFuture<StartChildWorkflowResult>,
        >,
    ) -> CancellableWorkflowOutboundFuture<StartChildWorkflowResult> {
        input.headers_mut().extend([self.0.session_header()]);
        next.run(input)
    }

    fn continue_as_new(
        &self,
        _ctx: SyncWorkflowInterceptorContext,
        mut input: ContinueAsNewInput,
        next: WorkflowNext<'static, ContinueAsNewInput, ContinueAsNewResult>,
    ) -> ContinueAsNewResult {
        input.headers_mut().extend([self.0.session_header()]);
        next.run(input)
    }

    fn schedule_activity(
        &self,
        ctx: WorkflowInterceptorContext,
        mut input: ScheduleActivityInput,
        next: WorkflowNext<
            'static,
            ScheduleActivityInput,
            CancellableWorkflowOutboundFuture<ScheduleActivityResult>,
        >,
    ) -> CancellableWorkflowOutboundFuture<ScheduleActivityResult> {
        if let Some(header) = ctx.context_value::<PermitHeader>() {
            input.headers_mut().insert(HEADER.into(), Payload::clone(&header));
        }
        next.run(input)
    }
}
