//! The workflow's side of a call. It is deterministic, and holds no state and no secret.

use std::time::Duration;

use permitslip_core::{Caller, RequestId, Time, json};
use permitslip_gate::{Advanced, Refusal};
use serde::Serialize;
use temporalio_common::RetryPolicy;
use temporalio_sdk::workflows::select;
use temporalio_sdk::{
    ActivityCancellationType, ActivityExecutionError, ActivityOptions, CancellableFuture,
    ChildWorkflowCancellationType, ChildWorkflowOptions, ParentClosePolicy, TimerOptions,
    WorkflowCancellationToken, WorkflowContext, WorkflowIdReusePolicy,
};

use crate::Outcome;
use crate::activities::Activities;
use crate::approval::Approval;
use crate::protocol::{Dispatch, Dispatched, MAX_PAYLOAD, Settle, Waiting, workflow_id};

/// How long past a request's deadline a call waits for the approval workflow.
const GRACE: Duration = Duration::from_secs(30);

/// The pause before something that ended abnormally is started again.
const PAUSE: Duration = Duration::from_secs(1);

/// An agent's wish to run a tool.
#[derive(Debug, Clone)]
pub struct ToolCall {
    tool: String,
    args: Result<String, String>,
    provider_id: Option<String>,
    options: ActivityOptions,
}

/// One call on its way.
struct Flight<'a, W> {
    ctx: &'a WorkflowContext<W>,
    dispatch: Dispatch,
    options: ActivityOptions,
    cancellation: WorkflowCancellationToken,
}

impl ToolCall {
    /// How long one attempt of a tool may take, unless [`ToolCall::options`] says otherwise.
    pub const TIMEOUT: Duration = Duration::from_secs(60);

    /// A call whose arguments are JSON text, as a model wrote it.
    pub fn new(tool: impl Into<String>, args: impl Into<String>) -> Self {
        let options = ActivityOptions::start_to_close_timeout(Self::TIMEOUT);
        Self { tool: tool.into(), args: Ok(args.into()), provider_id: None, options }
    }

    /// A call whose arguments are a typed value.
    pub fn typed(tool: impl Into<String>, args: &impl Serialize) -> Self {
        let args = serde_json::to_string(args).map_err(|error| error.to_string());
        Self { args, ..Self::new(tool, "") }
    }

    /// Records the id that the model's provider gave the call. It never identifies the call.
    #[must_use]
    pub fn provider_id(self, id: impl Into<String>) -> Self {
        Self { provider_id: Some(id.into()), ..self }
    }

    /// Sets the timeouts, retry policy, heartbeat, cancellation token and task queue. The timeouts
    /// do not count the wait for approval. The activity id and cancellation type are the gate's own.
    #[must_use]
    pub fn options(self, options: ActivityOptions) -> Self {
        Self { options, ..self }
    }
}

/// Asks the gate to run a tool for `caller`, and waits for people if the policy says so.
///
/// The caller must come from the application, never from the model. Calls may run in parallel. If
/// the workflow is cancelled, the call ends with what is then known about it.
pub async fn call<W>(ctx: &WorkflowContext<W>, caller: &Caller, call: ToolCall) -> Outcome {
    let ToolCall { tool, args, provider_id, mut options } = call;
    let args = match args {
        Ok(args) => args,
        Err(cause) => {
            return refused("oap.invalid_context", format!("the arguments are not JSON: {cause}"));
        }
    };
    options.activity_id = None;
    options.cancellation_type = ActivityCancellationType::WaitCancellationCompleted;
    options.summary.get_or_insert_with(|| label(&tool).into());
    let dispatch = Dispatch {
        run_id: ctx.info().raw().original_execution_run_id.clone(),
        step: None,
        ticket: ctx.random_stream("permitslip").random::<u64>().to_string(),
        tool,
        args,
        caller: caller.clone(),
        provider_id,
        token: None,
    };
    if json::text_of(&dispatch).len() > MAX_PAYLOAD {
        return refused(Refusal::TOO_LARGE, format!("the call is larger than {MAX_PAYLOAD} bytes"));
    }
    let cancellation =
        options.cancellation_token.clone().unwrap_or_else(|| ctx.cancellation_token());
    if cancellation.is_cancelled() {
        return refused(Refusal::WITHDRAWN, "the call was cancelled before it was made".into());
    }
    Flight { ctx, dispatch, options, cancellation }.fly().await
}

impl<W> Flight<'_, W> {
    async fn fly(mut self) -> Outcome {
        while !self.cancellation.is_cancelled() {
            let dispatched = self.ctx.execute_activity(
                Activities::dispatch,
                self.dispatch.clone(),
                self.options.clone(),
            );
            let (request, deadline) = match dispatched.await {
                Ok(Dispatched::Ended(ending)) => return ending.into(),
                Ok(Dispatched::Escalated { step, request, deadline }) => {
                    self.dispatch.step = Some(step);
                    (request, deadline)
                }
                Ok(Dispatched::Frozen { step }) => {
                    self.dispatch.step = Some(step);
                    self.wait_for_thaw().await;
                    continue;
                }
                Err(ActivityExecutionError::Failed(failure)) => {
                    self.dispatch.step.get_or_insert_with(|| failure.activity_id().into());
                    let cause = failure.cause().map_or(failure.failure(), |cause| cause.failure());
                    return self.settle(format!("the call was given up: {}", cause.message)).await;
                }
                Err(ActivityExecutionError::Cancelled(_)) => break,
                Err(error) => return self.settle(format!("the call was given up: {error}")).await,
            };
            self.dispatch.token = match self.wait(request, deadline).await {
                Some(Advanced::Approved(token)) => Some(token),
                Some(Advanced::Refused(why)) => return Outcome::Refused(why),
                _ => None,
            };
        }
        self.settle("the call was cancelled".into()).await
    }

    /// The approval workflow's answer. Without one, the next dispatch asks the store.
    async fn wait(&self, request: RequestId, deadline: Time) -> Option<Advanced> {
        if self.cancellation.is_cancelled() {
            return None;
        }
        let options = ChildWorkflowOptions::builder()
            .workflow_id(workflow_id(request))
            .maybe_task_queue(self.options.task_queue.clone())
            .static_summary(format!("{} waits for approval", label(&self.dispatch.tool)))
            .parent_close_policy(ParentClosePolicy::RequestCancel)
            // A reset starts the same request's workflow again.
            .id_reuse_policy(WorkflowIdReusePolicy::TerminateIfRunning)
            .cancel_type(ChildWorkflowCancellationType::TryCancel)
            .cancellation_token(self.cancellation.clone())
            .build();
        let started =
            self.ctx.start_child_workflow(Approval::run, Waiting { request, until: None }, options);
        if let Ok(child) = started.await {
            let mut timer =
                self.ctx.timer(timer(deadline.since(now(self.ctx)) + GRACE, &self.cancellation));
            let answer = select! {
                answer = child.result() => { timer.cancel(); answer.ok() },
                _ = timer => None,
            };
            if answer.is_some() || self.cancellation.is_cancelled() {
                return answer;
            }
        }
        self.ctx.timer(timer(PAUSE, &self.cancellation)).await;
        None
    }

    async fn wait_for_thaw(&self) {
        let mut options = bookkeeping(self.options.task_queue.clone());
        options.summary = Some(format!("{} is frozen", label(&self.dispatch.tool)));
        options.cancellation_token = Some(self.cancellation.clone());
        // However this ends, the next dispatch asks the store.
        _ = self
            .ctx
            .execute_activity(Activities::thawed, self.dispatch.tool.clone(), options)
            .await;
    }

    /// Stops further permits and learns what happened. Nothing cancels this, since only the store
    /// knows whether the tool ran.
    async fn settle(&self, reason: String) -> Outcome {
        let input = Settle { dispatch: self.dispatch.clone(), reason };
        loop {
            let mut options = bookkeeping(self.options.task_queue.clone());
            options.summary = Some(format!("settle {}", label(&self.dispatch.tool)));
            if let Ok(ending) =
                self.ctx.execute_activity(Activities::settle, input.clone(), options).await
            {
                return ending.into();
            }
            self.ctx.timer(timer(PAUSE, &WorkflowCancellationToken::new())).await;
        }
    }
}

/// The options of an activity that only talks to the store: short, retried for ever, never cancelled.
pub(crate) fn bookkeeping(task_queue: Option<String>) -> ActivityOptions {
    ActivityOptions::with_start_to_close_timeout(Duration::from_secs(10))
        .maybe_task_queue(task_queue)
        .retry_policy(RetryPolicy::builder().maximum_interval(Duration::from_secs(10)).build())
        .cancellation_token(WorkflowCancellationToken::new())
        .build()
}

pub(crate) fn now<W>(ctx: &WorkflowContext<W>) -> Time {
    ctx.workflow_time().map_or(Time(0), Time::from)
}

fn timer(duration: Duration, cancellation: &WorkflowCancellationToken) -> TimerOptions {
    TimerOptions::builder(duration).cancellation_token(cancellation.clone()).build()
}

/// A tool's name for Temporal's UI, which renders Markdown. The model may have written it.
fn label(tool: &str) -> &str {
    let is_plain =
        tool.len() <= 128 && tool.chars().all(|it| it.is_alphanumeric() || "_-. ".contains(it));
    if is_plain { tool } else { "a tool" }
}

fn refused(code: &str, message: String) -> Outcome {
    Outcome::Refused(Refusal::new(code, message))
}
