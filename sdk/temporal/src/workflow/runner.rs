//! Carries out the commands of a [`CallDriver`].

use std::time::Duration;

use futures::FutureExt;
use permitslip_core::{Outcome, json};
use permitslip_protocol::driver::{CallCommand, CallDriver, CallEvent, CallStart, Schedule};
use permitslip_protocol::{Advanced, Dispatch, PendingApproval, Waiting};
use temporalio_sdk::workflows::select;
use temporalio_sdk::{
    ActivityExecutionError, ActivityOptions, CancellableFuture, ChildWorkflowCancellationType,
    ChildWorkflowOptions, ParentClosePolicy, WorkflowCancellationToken, WorkflowContext,
    WorkflowIdReusePolicy,
};

use super::interceptor::Run;
use super::{Approval, bookkeeping, existing, status, timer};
use crate::failure::cause;
use crate::worker::Activities;

pub(super) struct CallRunner<'a, W> {
    pub ctx: &'a WorkflowContext<W>,
    /// How the tool runs.
    pub options: ActivityOptions,
    /// How the dispatch runs: the same, unless the tool is an activity of its own.
    pub gate_options: ActivityOptions,
    pub cancellation: WorkflowCancellationToken,
}

impl<W> CallRunner<'_, W> {
    pub async fn run(
        &self,
        dispatch: Dispatch,
        said: Vec<String>,
        run: &Run,
        mut notify: impl FnMut(PendingApproval),
    ) -> Outcome {
        let ctx = self.ctx;
        let mut driver = CallDriver::new(self.start(dispatch, said, run));
        let mut event = CallEvent::Started;
        loop {
            let command =
                driver.next(event, status(ctx, &self.cancellation), &mut run.state.borrow_mut());
            event = match command {
                CallCommand::Dispatch(input) => {
                    let options = self.gate_options.clone();
                    let answer = ctx.execute_activity(Activities::dispatch, input, options).await;
                    answer.map_or_else(failed, CallEvent::Dispatched)
                }
                CallCommand::WaitForApproval { workflow_id, input, timeout, pending, summary } => {
                    if let Some(pending) = pending {
                        notify(pending);
                    }
                    match self.approval(workflow_id, input, timeout, summary).await {
                        Some(answer) => CallEvent::ApprovalEnded(answer),
                        None => CallEvent::Failed("the approval workflow did not answer".into()),
                    }
                }
                CallCommand::WaitForThaw { tool, summary } => {
                    let mut options = self.bookkeeping(summary);
                    options.cancellation_token = Some(self.cancellation.clone());
                    _ = ctx.execute_activity(Activities::thawed, tool, options).await;
                    CallEvent::Woke
                }
                CallCommand::RunActivity(command) => CallEvent::ActivityEnded(
                    existing::run(ctx, &command, self.options.clone()).await,
                ),
                CallCommand::Finish { input, summary } => {
                    let options = self.bookkeeping(summary);
                    let answer = ctx.execute_activity(Activities::finish, input, options).await;
                    answer.map_or_else(failed, CallEvent::Finished)
                }
                CallCommand::Settle { input, summary } => {
                    let options = self.bookkeeping(summary);
                    let answer = ctx.execute_activity(Activities::settle, input, options).await;
                    answer.map_or_else(failed, CallEvent::Settled)
                }
                CallCommand::Sleep { duration, cancellable } => {
                    let cancellation = cancellable.then(|| self.cancellation.clone());
                    ctx.timer(timer(duration, cancellation.unwrap_or_default())).await;
                    CallEvent::Woke
                }
                CallCommand::Return(outcome) => return outcome,
            }
        }
    }

    fn start(&self, dispatch: Dispatch, said: Vec<String>, run: &Run) -> CallStart {
        let policy = self.options.retry_policy.clone().unwrap_or_default();
        let schedule = Schedule {
            initial_interval: policy.initial_interval(),
            backoff_coefficient: policy.backoff_coefficient(),
            maximum_interval: policy.maximum_interval(),
            maximum_attempts: policy.maximum_attempts(),
            non_retryable: policy.non_retryable_error_types().into(),
            schedule_to_start: self.options.schedule_to_start_timeout,
            schedule_to_close: self.options.close_timeouts.schedule_to_close(),
        };
        let gate_queue = self.gate_options.task_queue.as_deref().unwrap_or(self.ctx.task_queue());
        CallStart {
            size: json::text_of(&dispatch).len(),
            dispatch,
            session: Some(run.session.clone()),
            said,
            schedule,
            gate_queue: gate_queue.into(),
            current_run_id: self.ctx.run_id().into(),
        }
    }

    async fn approval(
        &self,
        workflow_id: String,
        input: Waiting,
        timeout: Duration,
        summary: String,
    ) -> Option<Advanced> {
        let options = ChildWorkflowOptions::builder()
            .workflow_id(workflow_id)
            .maybe_task_queue(self.gate_options.task_queue.clone())
            .static_summary(summary)
            .parent_close_policy(ParentClosePolicy::RequestCancel)
            // A reset starts the same request's workflow again.
            .id_reuse_policy(WorkflowIdReusePolicy::TerminateIfRunning)
            .cancel_type(ChildWorkflowCancellationType::TryCancel)
            .cancellation_token(self.cancellation.clone())
            .build();
        let mut started =
            Box::pin(self.ctx.start_child_workflow(Approval::run, input, options).fuse());
        // The SDK never answers a start that is cancelled while the server is at it.
        let mut cancelled = Box::pin(self.cancellation.cancelled());
        let child = select! {
            started = started => started.ok()?,
            _ = cancelled => return None,
        };
        let mut timeout = self.ctx.timer(timer(timeout, self.cancellation.clone()));
        select! {
            answer = child.result() => { timeout.cancel(); answer.ok() },
            _ = timeout => None,
        }
    }

    fn bookkeeping(&self, summary: String) -> ActivityOptions {
        let mut options = bookkeeping();
        options.task_queue = self.gate_options.task_queue.clone();
        options.summary = Some(summary);
        options
    }
}

fn failed(error: ActivityExecutionError) -> CallEvent {
    CallEvent::Failed(match error {
        ActivityExecutionError::Failed(failure) => cause(&failure),
        error => error.to_string(),
    })
}
