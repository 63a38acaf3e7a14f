//! What a workflow asks of the gate.

use std::time::Duration;

use permitslip_core::{CallId, Caller, Outcome, Refusal};
use permitslip_protocol::{Dispatch, PendingApproval, ToolSpec, label};
use serde::Serialize;
use temporalio_common::ActivityDefinition;
use temporalio_sdk::{
    ActivityCancellationType, ActivityExecutionError, ActivityOptions, WorkflowContext,
};

use super::bookkeeping;
use super::interceptor::run_state;
use super::runner::CallRunner;
use crate::input;
use crate::worker::Activities;

/// An agent's wish to run a tool.
#[derive(Debug, Clone)]
pub struct ToolCall {
    tool: String,
    args: Result<String, String>,
    provider_id: Option<String>,
    said: Vec<String>,
    options: ActivityOptions,
    /// The options are an existing activity's, whose task queue need not have a gate.
    is_activity: bool,
}

impl ToolCall {
    /// How long one attempt of a tool may take, unless [`ToolCall::options`] says otherwise.
    pub const TIMEOUT: Duration = Duration::from_secs(60);

    /// A call whose arguments are JSON text, as a model wrote it.
    pub fn new(tool: impl Into<String>, args: impl Into<String>) -> Self {
        let (tool, args) = (tool.into(), Ok(args.into()));
        let options = ActivityOptions::start_to_close_timeout(Self::TIMEOUT);
        Self { tool, args, provider_id: None, said: Vec::new(), options, is_activity: false }
    }

    /// A call whose arguments are a typed value.
    pub fn typed(tool: impl Into<String>, args: &impl Serialize) -> Self {
        let args = serde_json::to_string(args).map_err(|error| error.to_string());
        Self { args, ..Self::new(tool, "") }
    }

    /// A call of an existing activity, with what `execute_activity` would take.
    ///
    /// The workflow's own worker needs it as an [`ActivityTool`](crate::ActivityTool).
    pub fn activity<A>(activity: A, input: impl Into<A::Input>, options: ActivityOptions) -> Self
    where
        A: ActivityDefinition<Input: Serialize>,
    {
        let args = input::text(&input.into());
        Self { args, options, is_activity: true, ..Self::new(activity.name(), "") }
    }

    /// Records the id that the model's provider gave the call. It never identifies the call.
    #[must_use]
    pub fn provider_id(self, id: impl Into<String>) -> Self {
        Self { provider_id: Some(id.into()), ..self }
    }

    /// Gives the user's own messages, which rules read with `said`. Give all of the conversation's:
    /// each travels to the gate once. Never give a tool's result or another agent's text.
    #[must_use]
    pub fn said(self, messages: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { said: messages.into_iter().map(Into::into).collect(), ..self }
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
///
/// The workflow's worker needs [`Tools`](crate::Tools) or the [`interceptor`](crate::interceptor).
pub async fn call<W>(ctx: &WorkflowContext<W>, caller: &Caller, call: ToolCall) -> Outcome {
    call_and_notify(ctx, caller, call, drop).await
}

/// [`call`], which tells `notify` of each request that the call waits for: the first, and a new one
/// after an edit or a change of facts.
///
/// `notify` is workflow code, and runs again in a replay. It can note the request for a query, or
/// pass it to another future of the workflow. Telling it adds no event to the history.
pub async fn call_and_notify<W>(
    ctx: &WorkflowContext<W>,
    caller: &Caller,
    call: ToolCall,
    notify: impl FnMut(PendingApproval),
) -> Outcome {
    let ToolCall { tool, args, provider_id, said, mut options, is_activity } = call;
    let args = match args {
        Ok(args) => args,
        Err(cause) => {
            let message = format!("the arguments are not JSON: {cause}");
            return Outcome::Refused(Refusal::new("oap.invalid_context", message));
        }
    };
    let cancellation =
        options.cancellation_token.get_or_insert_with(|| ctx.cancellation_token()).clone();
    options.activity_id = None;
    options.cancellation_type = ActivityCancellationType::WaitCancellationCompleted;
    options.summary.get_or_insert_with(|| label(&tool).into());
    let timeouts = &options.close_timeouts;
    let run = run_state(ctx).await;
    let number = run.state.borrow_mut().number_call(&tool, &args, caller);
    let dispatch = Dispatch {
        run_id: ctx.info().raw().original_execution_run_id.clone(),
        step: number.step.to_string(),
        occurrence: number.occurrence,
        tool,
        args,
        caller: caller.clone(),
        provider_id,
        token: None,
        timeout: timeouts.start_to_close().or(timeouts.schedule_to_close()).filter(|_| is_activity),
        session: None,
        said: Vec::new(),
        said_is_cut: false,
    };
    let gate_options = if is_activity {
        ActivityOptions::with_start_to_close_timeout(ToolCall::TIMEOUT)
            .summary(format!("authorize {}", label(&dispatch.tool)))
            .cancellation_type(options.cancellation_type)
            .cancellation_token(cancellation.clone())
            .build()
    } else {
        options.clone()
    };
    CallRunner { ctx, options, gate_options, cancellation }.run(dispatch, said, &run, notify).await
}

/// The listed tools of the workflow's worker that `caller` may use today, to hand to a model.
///
/// A listed tool's call is still decided like any other. It fails only if the workflow is cancelled.
#[expect(clippy::result_large_err, reason = "the error is Temporal's own")]
pub async fn tools_for<W>(
    ctx: &WorkflowContext<W>,
    caller: &Caller,
) -> Result<Vec<ToolSpec>, ActivityExecutionError> {
    let mut options = bookkeeping();
    options.cancellation_token = None;
    ctx.execute_activity(Activities::list, caller.clone(), options).await
}

/// Waits until a call's outcome is no longer unknown: its tool reports, or a person resolves it.
///
/// The wait adds nothing to the history as it goes on. If the workflow is cancelled first, the
/// outcome is still [`Outcome::Unknown`].
pub async fn resolution<W>(ctx: &WorkflowContext<W>, call: CallId) -> Outcome {
    let mut options = bookkeeping();
    options.cancellation_token = None;
    options.summary = Some(format!("call {call} waits to be resolved"));
    let resolved = ctx.execute_activity(Activities::resolution, call, options).await;
    resolved.unwrap_or(Outcome::Unknown(call))
}
