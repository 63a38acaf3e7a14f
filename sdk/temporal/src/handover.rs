//! The workflow's side of an existing activity: run it once with its permit, and record what it did.

use std::time::Duration;

use permitslip_core::{Time, json};
use permitslip_gate::{Ending, Report};
use temporalio_common::data_converters::RawValue;
use temporalio_common::error::{ActivityFailureError, IncomingError};
use temporalio_common::protos::temporal::api::common::v1::Payload;
use temporalio_common::{RetryPolicy, UntypedActivity};
use temporalio_sdk::workflow_interceptors::{
    CancellableWorkflowOutboundFuture, ScheduleActivityInput, ScheduleActivityResult,
    WorkflowInterceptor, WorkflowInterceptorContext, WorkflowNext,
};
use temporalio_sdk::{
    ActivityCloseTimeouts, ActivityExecutionError, ActivityOptions, TimeoutType, WorkflowContextKey,
};

use crate::activities::Activities;
use crate::flight::{Flight, PAUSE, cause, now, sleep};
use crate::protocol::{Finish, HEADER, Handover, Pass, REFUSED};
use crate::{Outcome, input};

/// Temporal's retries would use one permit twice, so the call keeps the retry policy itself.
#[derive(Default)]
pub(crate) struct Retries {
    failures: u32,
    /// When the schedule-to-close timeout is over.
    end: Option<Time>,
}

/// What a call does after an attempt that did not end it.
enum Next {
    /// The permit ran out unused, which is no failure.
    Renew,
    /// What the retry policy says, or after the pause that the activity asked for.
    Retry(Option<Duration>),
    GiveUp,
}

/// Puts the permit in the header of the activity that is being scheduled.
pub(crate) struct AttachPermit;

impl WorkflowContextKey for AttachPermit {
    type Value = Payload;
}

impl WorkflowInterceptor for AttachPermit {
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
        if let Some(pass) = ctx.context_value::<Self>() {
            input.headers_mut().insert(HEADER.into(), Payload::clone(&pass));
        }
        next.run(input)
    }
}

impl<W> Flight<'_, W> {
    /// Uses one permit. `None` means that the call is to be dispatched again.
    pub async fn hand_over(&self, handover: Handover, retries: &mut Retries) -> Option<Outcome> {
        if let Some(limit) = self.options.close_timeouts.schedule_to_close() {
            retries.end.get_or_insert(now(self.ctx) + limit);
        }
        self.pace.make_room(self.size * (1 + usize::from(handover.respelt))).await;
        let left = retries.end.map(|end| end.since(now(self.ctx)));
        let (report, next) = if left.is_some_and(|left| left.is_zero()) {
            (never_started(), Next::GiveUp)
        } else if handover.start_within.is_zero() || self.cancellation.is_cancelled() {
            (never_started(), Next::Renew)
        } else {
            match self.execute(&handover, self.once(&handover, left)).await {
                Ok(result) => (Report::Done(result_text(result)), Next::GiveUp),
                Err(ActivityExecutionError::Failed(failure)) => {
                    match self.judge(&handover, &failure) {
                        Some(judged) => judged,
                        None => return Some(self.give_up(&cause(&failure)).await),
                    }
                }
                Err(error) => (Report::Unknown(error.to_string()), Next::GiveUp),
            }
        };
        if let Some(ending) = self.finish(handover, report).await {
            return Some(ending.into());
        }
        let pause = match next {
            Next::Renew => Some(PAUSE),
            Next::Retry(asked) => retries.pause(&self.policy(), asked, now(self.ctx)),
            Next::GiveUp => None,
        };
        match pause {
            Some(pause) => _ = self.ctx.timer(self.timer(pause)).await,
            None => return Some(self.give_up("its activity is not tried again").await),
        }
        None
    }

    /// The call's options for one attempt that starts while its permit holds.
    fn once(&self, handover: &Handover, left: Option<Duration>) -> ActivityOptions {
        let mut options = self.options.clone();
        options.activity_id = Some(handover.executor.activity_id.clone());
        options.task_queue = options.task_queue.or(handover.task_queue.clone());
        options.retry_policy = Some(RetryPolicy::builder().maximum_attempts(1).build());
        let asked = options.schedule_to_start_timeout.unwrap_or(Duration::MAX);
        options.schedule_to_start_timeout = Some(asked.min(handover.start_within));
        if let Some(schedule_to_close) = left {
            let start_to_close = options.close_timeouts.start_to_close();
            let start_to_close = start_to_close.unwrap_or(schedule_to_close);
            options.close_timeouts = ActivityCloseTimeouts::ScheduleAndStartToClose {
                schedule_to_close,
                start_to_close,
            };
        }
        options
    }

    async fn execute(
        &self,
        handover: &Handover,
        options: ActivityOptions,
    ) -> Result<RawValue, ActivityExecutionError> {
        let (ctx, Handover { args, permit, respelt, .. }) = (self.ctx, handover);
        let gate_queue = self.gate_options.task_queue.as_deref().unwrap_or(ctx.task_queue()).into();
        let pass = Pass { permit: permit.clone(), args: respelt.then(|| args.clone()), gate_queue };
        let input = RawValue::from_value(input::of(args), ctx.payload_converter());
        let pass = RawValue::from_value(&pass, ctx.payload_converter()).payloads.pop();
        let activity = UntypedActivity::new(&self.dispatch.tool);
        let schedule = || ctx.execute_activity(activity, input, options);
        ctx.with_context_value_sync::<AttachPermit, _>(pass.unwrap_or_default(), schedule).await
    }

    /// What a failure says about its attempt. A guard's refusal says nothing at all: after a reset,
    /// the run before may have used the same permit.
    fn judge(&self, handover: &Handover, failure: &ActivityFailureError) -> Option<(Report, Next)> {
        Some(match failure.cause() {
            Some(IncomingError::Application(error)) => {
                let is_among =
                    |types: &[String]| types.iter().any(|it| error.type_name() == Some(it));
                if error.type_name() == Some(REFUSED) {
                    return None;
                }
                let is_final =
                    error.is_non_retryable() || is_among(self.policy().non_retryable_error_types());
                let report =
                    if is_among(&handover.no_effect) { Report::Retry } else { Report::Unknown };
                let next =
                    if is_final { Next::GiveUp } else { Next::Retry(error.next_retry_delay()) };
                (report(cause(failure)), next)
            }
            Some(IncomingError::Timeout(it))
                if it.timeout_type() == TimeoutType::ScheduleToStart =>
            {
                let asked = self.options.schedule_to_start_timeout;
                let is_callers = asked.is_some_and(|asked| asked <= handover.start_within);
                (never_started(), if is_callers { Next::GiveUp } else { Next::Renew })
            }
            _ => (Report::Unknown(cause(failure)), Next::Retry(None)),
        })
    }

    /// Records a report. Nothing cancels this, since nobody else has it.
    async fn finish(&self, handover: Handover, report: Report) -> Option<Ending> {
        let input = Finish::new(handover.attempt, handover.executor.run_id, report);
        loop {
            self.pace.make_room(json::text_of(&input).len()).await;
            let finished =
                self.ctx.execute_activity(Activities::finish, input.clone(), self.about("record"));
            if let Ok(ending) = finished.await {
                return ending;
            }
            sleep(self.ctx, PAUSE).await;
        }
    }

    fn policy(&self) -> RetryPolicy {
        self.options.retry_policy.clone().unwrap_or_default()
    }
}

impl Retries {
    /// Counts a failure, and gives the pause before the next attempt if there is to be one.
    fn pause(
        &mut self,
        policy: &RetryPolicy,
        asked: Option<Duration>,
        now: Time,
    ) -> Option<Duration> {
        let (first, growth) = (policy.initial_interval(), policy.backoff_coefficient());
        let longest = policy.maximum_interval().unwrap_or(first * 100);
        let seconds = first.as_secs_f64() * growth.powf(self.failures.into());
        let pause = Duration::try_from_secs_f64(seconds).map_or(longest, |it| it.min(longest));
        let pause = asked.unwrap_or(pause).max(Duration::from_millis(1));
        self.failures += 1;
        let is_spent = (1..=self.failures).contains(&policy.maximum_attempts());
        (!is_spent && self.end.is_none_or(|end| now + pause < end)).then_some(pause)
    }
}

fn never_started() -> Report {
    Report::Retry("the activity was never started".into())
}

/// A result as JSON text. Temporal sends `()` and bytes in forms of their own.
fn result_text(mut result: RawValue) -> String {
    let Payload { metadata, data, .. } = result.payloads.pop().unwrap_or_default();
    match metadata.get("encoding").map(Vec::as_slice) {
        None | Some(b"binary/null") => "null".into(),
        Some(encoding) if encoding.starts_with(b"json/") => String::from_utf8_lossy(&data).into(),
        Some(_) => json::text_of(&data),
    }
}
