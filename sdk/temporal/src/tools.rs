//! A worker's tools, and one attempt of one of them: authorize, run, record.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;

use async_trait::async_trait;
use futures::FutureExt;
use permitslip_core::{Args, json};
use permitslip_gate::{Ask, Authorized, Ending, Facts, FactsError, Gate, Permit, Report};
use temporalio_client::Client;
use temporalio_sdk::activities::{ActivityContext, ActivityError};
use temporalio_sdk::{ApplicationFailure, WorkerOptions, WorkflowRegistrationError};

use crate::activities::Activities;
use crate::approval::Approval;
use crate::protocol::Dispatched;
use crate::{Tool, ToolError, courier};

/// The tools of one worker, behind one gate.
pub struct Tools {
    pub(crate) gate: Gate,
    by_name: HashMap<String, Box<dyn Runner>>,
}

/// A tool without its types.
#[async_trait]
trait Runner: Send + Sync {
    async fn attempt(
        &self,
        gate: &Gate,
        ctx: &ActivityContext,
        ask: Ask,
    ) -> Result<Dispatched, ActivityError>;
}

/// Stands in for a tool that this worker lacks. The gate denies the call unless a policy allows the
/// tool; then it is retried, since another worker may have it.
struct Missing;

pub(crate) struct FactsOf<'a, T>(pub &'a T);

impl Tools {
    /// No tools yet.
    pub fn new(gate: Gate) -> Self {
        Self { gate, by_name: HashMap::new() }
    }

    /// Adds a tool under the name that calls and the policy use.
    #[must_use]
    pub fn add(mut self, name: &str, tool: impl Tool) -> Self {
        self.by_name.insert(name.into(), Box::new(tool));
        self
    }

    /// Adds the tools and the approval workflow to a worker. For as long as the worker lives, it
    /// also signals workflows of the client's namespace when votes on their requests are recorded.
    pub fn register(
        self,
        client: &Client,
        options: &mut WorkerOptions,
    ) -> Result<(), WorkflowRegistrationError> {
        let courier = courier::spawn(self.gate.clone(), client.clone());
        options.register_activities(Activities { tools: self, _courier: courier });
        options.register_workflow::<Approval>().map(drop)
    }

    pub(crate) async fn attempt(
        &self,
        ctx: &ActivityContext,
        ask: Ask,
    ) -> Result<Dispatched, ActivityError> {
        match self.by_name.get(&ask.call().tool) {
            Some(tool) => tool.attempt(&self.gate, ctx, ask).await,
            None => Missing.attempt(&self.gate, ctx, ask).await,
        }
    }
}

#[async_trait]
impl<T: Tool> Runner for T {
    async fn attempt(
        &self,
        gate: &Gate,
        ctx: &ActivityContext,
        mut ask: Ask,
    ) -> Result<Dispatched, ActivityError> {
        ask.idempotent = T::IDEMPOTENT;
        let step = ask.call().step.clone();
        let permit = match gate.authorize(ask, &FactsOf(self)).await? {
            Authorized::Run(permit) => permit,
            Authorized::Escalated { request, deadline } => {
                return Ok(Dispatched::Escalated { step, request, deadline });
            }
            Authorized::Frozen => return Ok(Dispatched::Frozen { step }),
            Authorized::Ended(ending) => return Ok(Dispatched::Ended(ending)),
        };
        let ran =
            AssertUnwindSafe(async { report(self.run(ctx, &permit).await) }).catch_unwind().await;
        let report = ran.unwrap_or_else(|_| Report::Unknown("the tool panicked".into()));
        let again = match &report {
            Report::Retry(cause) => Some(cause.clone()),
            Report::Unknown(cause) if T::IDEMPOTENT => Some(cause.clone()),
            _ => None,
        };
        match (gate.finish(permit.attempt(), report).await?, again) {
            (Some(ending), _) => Ok(Dispatched::Ended(ending)),
            (None, Some(cause)) => Err(ApplicationFailure::new(cause).into()),
            (None, None) => Ok(Dispatched::Ended(Ending::Unknown(permit.attempt().call))),
        }
    }
}

fn report(result: Result<impl serde::Serialize, ToolError>) -> Report {
    match result.map(|output| serde_json::to_string(&output)) {
        Ok(Ok(text)) => Report::Done(text),
        Ok(Err(cause)) => {
            Report::Failed(format!("the tool finished, but its result is not JSON: {cause}"))
        }
        Err(ToolError(report)) => report,
    }
}

impl<T: Tool> Facts<T::Args> for FactsOf<'_, T> {
    async fn read(&self, args: &T::Args) -> Result<Args, FactsError> {
        let facts = Args::parse(&json::text_of(&self.0.facts(args).await?));
        facts.map_err(|cause| {
            FactsError::Invalid(format!("the tool's facts cannot be recorded: {cause}"))
        })
    }
}

#[async_trait]
impl Tool for Missing {
    type Args = serde_json::Value;
    type Output = ();

    async fn facts(&self, _: &Self::Args) -> Result<serde_json::Value, FactsError> {
        Err(FactsError::Unavailable(
            "this worker has no such tool; add it with `Tools::add`".into(),
        ))
    }

    async fn run(&self, _: &ActivityContext, _: &Permit<Self::Args>) -> Result<(), ToolError> {
        Err(ToolError::retry("this worker has no such tool"))
    }
}
