//! Workflow code: what a workflow calls, and permitslip's own two workflows.
//!
//! All of it is deterministic and holds no secret. The logic is in the protocol's drivers; this
//! maps their commands to Temporal's SDK.

mod approval;
mod call;
mod existing;
mod interceptor;
mod late;
mod runner;

use std::time::Duration;

pub(crate) use approval::Approval;
pub use call::{ToolCall, call, call_and_notify, resolution, tools_for};
pub use interceptor::interceptor;
pub(crate) use late::LateReport;
use permitslip_core::Time;
use permitslip_protocol::driver::WorkflowStatus;
use temporalio_common::RetryPolicy;
use temporalio_sdk::{ActivityOptions, TimerOptions, WorkflowCancellationToken, WorkflowContext};

/// The options of an activity that only talks to the store: short, retried for ever, never cancelled.
fn bookkeeping() -> ActivityOptions {
    ActivityOptions::with_start_to_close_timeout(Duration::from_secs(10))
        .retry_policy(RetryPolicy::builder().maximum_interval(Duration::from_secs(10)).build())
        .cancellation_token(WorkflowCancellationToken::new())
        .build()
}

fn timer(duration: Duration, cancellation: WorkflowCancellationToken) -> TimerOptions {
    TimerOptions::builder(duration).cancellation_token(cancellation).build()
}

fn status<W>(ctx: &WorkflowContext<W>, cancellation: &WorkflowCancellationToken) -> WorkflowStatus {
    WorkflowStatus {
        now: ctx.workflow_time().map_or(Time(0), Time::from),
        cancelled: cancellation.is_cancelled(),
        history_is_long: ctx.continue_as_new_suggested(),
    }
}
