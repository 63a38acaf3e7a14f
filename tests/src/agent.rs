//! A workflow that makes the calls that a test plans, in place of a model's.

#![allow(missing_docs, reason = "the workflow macros make public items")]

use std::time::Duration;

use permitslip::{Caller, Outcome, ToolCall};
use serde::{Deserialize, Serialize};
use serde_json::json;
use temporalio_common::RetryPolicy;
use temporalio_macros::{workflow, workflow_methods};
use temporalio_sdk::ActivityCloseTimeouts::{ScheduleAndStartToClose, StartToClose};
use temporalio_sdk::workflows::join_all;
use temporalio_sdk::{ActivityOptions, WorkflowContext, WorkflowResult};

use crate::{Payments, Quirk, Refund};

/// Carries out a [`Plan`]. It gives the outcomes also when it is cancelled.
#[workflow]
#[derive(Default)]
pub struct Agent;

#[workflow_methods]
impl Agent {
    #[run]
    pub async fn run(ctx: &mut WorkflowContext<Self>, plan: Plan) -> WorkflowResult<Vec<Outcome>> {
        let outcomes = plan.carry_out(ctx).await;
        crate::boundary::pass("after the last reply");
        Ok(outcomes)
    }
}

/// One caller's turns. The steps of a turn run in parallel.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Plan {
    pub caller: Caller,
    pub turns: Vec<Vec<Step>>,
}

/// One call.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Step {
    pub tool: String,
    /// The arguments, in which `{pad}` stands for `pad` letters.
    pub args: String,
    pub pad: usize,
    pub provider_id: Option<String>,
    /// The user's messages.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub said: Vec<String>,
    /// Start to close.
    pub timeout: Duration,
    /// Schedule to start.
    pub queued: Option<Duration>,
    /// Schedule to close.
    pub overall: Option<Duration>,
    pub heartbeat: Option<Duration>,
    /// Zero means no limit.
    pub attempts: u32,
    pub task_queue: Option<String>,
    /// Whether it is made with [`ToolCall::activity`].
    pub is_activity: bool,
}

impl Plan {
    /// Steps that run in parallel, by the agent `support` for the user `customer-7`.
    pub fn together(steps: impl IntoIterator<Item = Step>) -> Self {
        let caller = Caller::agent("support").for_user("customer-7");
        Self { caller, turns: vec![steps.into_iter().collect()] }
    }

    /// Adds a turn.
    pub fn then(mut self, step: Step) -> Self {
        self.turns.push(vec![step]);
        self
    }

    /// Makes the calls from any workflow.
    pub async fn carry_out<W>(&self, ctx: &WorkflowContext<W>) -> Vec<Outcome> {
        let mut outcomes = Vec::new();
        for turn in &self.turns {
            let calls = turn.iter().map(|step| permitslip::call(ctx, &self.caller, step.call()));
            outcomes.extend(join_all(calls).await);
        }
        outcomes
    }
}

impl From<Step> for Plan {
    fn from(step: Step) -> Self {
        Self::together([step])
    }
}

impl Step {
    /// A call of any tool.
    pub fn new(tool: &str, args: impl ToString) -> Self {
        let (tool, args) = (tool.into(), args.to_string());
        Self { tool, args, timeout: ToolCall::TIMEOUT, ..Self::default() }
    }

    /// A refund. Under [`POLICY`](crate::POLICY), one above 5,000 waits and one above 100,000 is denied.
    pub fn refund(cents: u64) -> Self {
        Self::new("refund", json!({ "cents": cents }))
    }

    /// A call that its tool handles badly.
    pub fn quirky(tool: &str, cents: u64, quirk: Quirk) -> Self {
        Self::new(tool, json!({ "cents": cents, "quirk": quirk }))
    }

    /// The same arguments for the existing activity [`Payments::refund`].
    pub fn by_activity(self) -> Self {
        Self { is_activity: true, ..self }
    }

    /// The step's timeouts and task queue, with quick retries.
    pub fn options(&self) -> ActivityOptions {
        let retries = RetryPolicy::builder()
            .initial_interval(Duration::from_millis(100))
            .maximum_interval(Duration::from_millis(500))
            .maximum_attempts(self.attempts);
        let start_to_close = self.timeout;
        let timeouts = self.overall.map_or(StartToClose(start_to_close), |schedule_to_close| {
            ScheduleAndStartToClose { schedule_to_close, start_to_close }
        });
        ActivityOptions::with_close_timeouts(timeouts)
            .maybe_schedule_to_start_timeout(self.queued)
            .maybe_heartbeat_timeout(self.heartbeat)
            .maybe_task_queue(self.task_queue.clone())
            .retry_policy(retries.build())
            .build()
    }

    fn call(&self) -> ToolCall {
        let args = self.args.replace("{pad}", &"x".repeat(self.pad));
        let call = if self.is_activity {
            let refund: Refund = serde_json::from_str(&args).expect("a refund");
            ToolCall::activity(Payments::refund, refund, self.options())
        } else {
            ToolCall::new(&self.tool, args).options(self.options())
        };
        self.provider_id.iter().fold(call.said(&self.said), ToolCall::provider_id)
    }
}
