//! An existing activity as the gate's worker knows it. It gets permits here, and runs elsewhere.

use std::borrow::Borrow;
use std::ops::ControlFlow::{Break, Continue};
use std::time::Duration;

use async_trait::async_trait;
use futures::FutureExt;
use futures::future::BoxFuture;
use permitslip_core::{Args, Body, Executor};
use permitslip_gate::{Ask, Facts, FactsError, Gate};
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use temporalio_common::ActivityDefinition;
use temporalio_sdk::activities::{ActivityContext, ActivityError};

use crate::input::{self, Wrapped};
use crate::protocol::{Dispatched, Handover};
use crate::tools::{Runner, permit_of, recordable};
use crate::{ToolSpec, failure};

/// How long a permit may wait in a task queue before the call is decided again.
const QUEUE: Duration = Duration::from_mins(10);

/// Kept between an activity's last start and its permit's expiry, for clocks that differ.
const MARGIN: Duration = Duration::from_secs(5);

type ReadFacts<I> = dyn Fn(&I) -> BoxFuture<'static, Result<Value, FactsError>> + Send + Sync;

/// An existing activity as a tool, under the activity's own name. `I` is its input.
///
/// The activity stays as it is, on any task queue. Give its worker a [`Guard`](crate::Guard).
pub struct ActivityTool<I> {
    pub(crate) name: String,
    pub(crate) spec: Option<ToolSpec>,
    task_queue: Option<String>,
    idempotent: bool,
    no_effect: Vec<String>,
    facts: Option<Box<ReadFacts<I>>>,
}

impl<I: Serialize + DeserializeOwned + Send + Sync + 'static> ActivityTool<I> {
    /// An activity with no facts, none of whose failures says whether it had its effect.
    pub fn new(activity: impl ActivityDefinition<Input = I>) -> Self {
        let (name, no_effect) = (activity.name().into(), Vec::new());
        Self { name, spec: None, task_queue: None, idempotent: false, no_effect, facts: None }
    }

    /// Says that a failure of this type means that nothing happened, so it may be retried.
    #[must_use]
    pub fn no_effect_on(mut self, failure_type: &str) -> Self {
        self.no_effect.push(failure_type.into());
        self
    }

    /// Says that running it twice with one input has the effect of running it once. Only then is it
    /// retried after a timeout or any other failure.
    #[must_use]
    pub fn idempotent(self) -> Self {
        Self { idempotent: true, ..self }
    }

    /// Gives rules the application's facts, as [`Tool::facts`](crate::Tool::facts) does.
    #[must_use]
    pub fn facts<F>(self, read: impl Fn(&I) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Value, FactsError>> + Send + 'static,
    {
        Self { facts: Some(Box::new(move |input| read(input).boxed())), ..self }
    }

    /// Names its task queue, for calls whose options name none.
    #[must_use]
    pub fn task_queue(self, name: &str) -> Self {
        Self { task_queue: Some(name.into()), ..self }
    }

    /// Lists it in [`tools_for`](crate::tools_for).
    #[must_use]
    pub fn listed(self) -> Self
    where
        I: JsonSchema,
    {
        let plain = ToolSpec::of::<I>(&self.name);
        let is_object = plain.parameters.get("type").is_some_and(|it| it == "object");
        let fields = plain.parameters.get("properties");
        let is_plain = is_object && fields.and_then(input::wrapped).is_none();
        let spec = if is_plain { plain } else { ToolSpec::of::<Wrapped<I>>(&self.name) };
        Self { spec: Some(spec), ..self }
    }

    async fn authorize<A>(
        &self,
        gate: &Gate,
        ask: Ask,
        executor: Executor,
    ) -> permitslip_gate::Result<Dispatched>
    where
        A: Borrow<I> + DeserializeOwned + Send + Sync + 'static,
    {
        let step = ask.call().step.clone();
        let permit = match permit_of(gate.authorize::<A>(ask, self).await?, &step) {
            Continue(permit) => permit,
            Break(reply) => return Ok(reply),
        };
        let left = match permit.signed().entry.unverified().map(|entry| entry.body) {
            Ok(Body::Permit(grant)) => grant.exp.since(gate.now()),
            _ => Duration::ZERO,
        };
        let (args, typed): (_, &I) = (permit.canonical_args().clone(), permit.args().borrow());
        Ok(Dispatched::Permitted(Box::new(Handover {
            step,
            attempt: permit.attempt(),
            executor,
            permit: permit.signed().clone(),
            respelt: input::args(typed).as_ref() != Ok(&args),
            args,
            task_queue: self.task_queue.clone(),
            start_within: left.saturating_sub(MARGIN).min(QUEUE),
            no_effect: self.no_effect.clone(),
        })))
    }
}

#[async_trait]
impl<I: Serialize + DeserializeOwned + Send + Sync + 'static> Runner for ActivityTool<I> {
    async fn attempt(
        &self,
        gate: &Gate,
        ctx: &ActivityContext,
        mut ask: Ask,
    ) -> Result<Dispatched, ActivityError> {
        // One dispatch leads to one activity, so its retries name the same one.
        let activity_id = format!("permitslip-{}", ctx.info().activity_id);
        let run_id = ctx.info().workflow_run_id.clone().unwrap_or_default();
        let executor = Executor { activity_id, run_id };
        (ask.executor, ask.idempotent) = (Some(executor.clone()), self.idempotent);
        ask.lease += QUEUE + MARGIN;
        let dispatched = match input::wrapped(ask.call().args.value()) {
            Some(_) => self.authorize::<Wrapped<I>>(gate, ask, executor).await,
            None => self.authorize::<I>(gate, ask, executor).await,
        };
        dispatched.map_err(failure::of_gate)
    }
}

impl<I, A: Borrow<I> + Sync> Facts<A> for ActivityTool<I> {
    async fn read(&self, args: &A) -> Result<Args, FactsError> {
        match self.facts.as_ref().map(|read| read(args.borrow())) {
            Some(facts) => recordable(&facts.await?),
            None => Ok(Args::empty()),
        }
    }
}
