//! One dispatch of a call, the facts that Python read for it, and the permit that it may get.

use std::ops::ControlFlow::{Break, Continue};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use permitslip_core::{Args, AttemptResult, Door, WaitReason, json};
use permitslip_gate::{self as gate, Authorized, FactsError, GivenFacts, Wait, Waiter};
use permitslip_protocol::Dispatch;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::oneshot;

use crate::task::{Answer, Task};
use crate::{raised, read};

/// A call, parsed once.
#[pyclass(frozen, module = "permitslip._native")]
pub struct AuthorizeInput(pub gate::AuthorizeInput);

/// All of a call but its arguments.
#[derive(Deserialize)]
struct Header {
    run: permitslip_core::Run,
    step: String,
    tool: String,
    caller: permitslip_core::Caller,
    provider_id: Option<String>,
    idempotent: bool,
    lease: Option<f64>,
    #[serde(default)]
    said: Vec<String>,
    session: Option<String>,
    #[serde(default)]
    parents: Vec<String>,
}

/// What the tool says about some arguments.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FactsResult {
    Facts(String),
    Invalid(String),
    Unavailable(String),
}

/// Allows one attempt of one call.
#[pyclass(frozen, module = "permitslip._native")]
pub struct Permit {
    gate: gate::Gate,
    permit: Box<gate::Permit<Value>>,
    #[pyo3(get)]
    changed: bool,
    received: AtomicBool,
}

#[pymethods]
impl AuthorizeInput {
    #[new]
    fn new(py: Python<'_>, header: &str, args: &str) -> PyResult<Self> {
        let it: Header = read("call", header)?;
        let mut input = py.detach(|| {
            gate::AuthorizeInput::new(it.run, &it.step, &it.tool, args, it.caller)
                .through(Door::Python)
        });
        input.said = it.said;
        input.derived_session = it.session;
        input.derived_parents = it.parents;
        input.provider_id = it.provider_id;
        input.idempotent = it.idempotent;
        input.lease = it.lease.map_or(Ok(input.lease), seconds)?;
        Ok(Self(input))
    }

    /// If an existing activity will use the permit, `executor` holds the dispatch's activity id and
    /// the current run id.
    #[staticmethod]
    fn of_dispatch(
        py: Python<'_>,
        dispatch: &[u8],
        task: &[u8],
        idempotent: bool,
        executor: Option<(String, String)>,
    ) -> PyResult<Self> {
        let (dispatch, task) = (read::<Dispatch>("dispatch", dispatch)?, read("task", task)?);
        let mut input = py.detach(|| gate::temporal::Task::input(task, dispatch));
        input.idempotent = idempotent;
        if let Some((dispatch_id, run_id)) = executor {
            input.for_activity(&dispatch_id, run_id);
        }
        Ok(Self(input))
    }

    #[getter]
    fn args(&self) -> &str {
        self.0.call().args.text()
    }
}

#[pymethods]
impl Permit {
    /// Says that Python has the permit, and will report what becomes of it.
    fn receive(&self) {
        self.received.store(true, Ordering::Relaxed);
    }

    #[getter]
    fn args(&self) -> &str {
        self.permit.canonical_args().text()
    }

    #[getter]
    fn facts(&self) -> &str {
        self.permit.facts().text()
    }

    #[getter]
    fn call(&self) -> String {
        self.permit.idempotency_key()
    }

    #[getter]
    fn attempt(&self) -> u32 {
        self.permit.attempt().number
    }

    #[getter]
    fn is_idempotent(&self) -> bool {
        self.permit.is_idempotent()
    }

    fn for_activity(&self) -> PyResult<String> {
        Ok(json::text_of(
            &gate::temporal::activity_permit(&self.permit, self.gate.now()).map_err(raised)?,
        ))
    }

    #[getter]
    fn signed(&self) -> String {
        json::text_of(self.permit.signed())
    }
}

/// A caller that is cancelled while the gate signs never starts its tool, and nobody need check.
impl Drop for Permit {
    fn drop(&mut self) {
        if !*self.received.get_mut() {
            let (gate, attempt) = (self.gate.clone(), self.permit.attempt());
            let report = AttemptResult::Retry("the caller left before the tool started".into());
            _ = Task::spawn_detached(async move {
                Ok(Answer::json(&gate.finish(attempt, report).await.map_err(raised)?))
            });
        }
    }
}

/// Waits for approvers or a thaw while it lasts, and for a running call however long that takes.
struct Patience {
    left: Duration,
    /// Told once the decision is made, and the work only waits.
    waits: Option<oneshot::Sender<()>>,
}

impl Waiter for Patience {
    async fn wait(&mut self, wait: &Wait, over: impl Future<Output = ()> + Send) -> bool {
        if let Some(waits) = self.waits.take() {
            _ = waits.send(());
        }
        if let WaitReason::Running { .. } = wait.reason {
            over.await;
            return true;
        }
        self.left.wait(wait, over).await
    }
}

/// Python reads facts in the caller's own thread or task, so the gate never calls it. When the gate
/// needs newer facts, or those of an approver's edit, Python is told and asks again.
///
/// Without `patience` the call is a workflow's, which waits by itself.
pub async fn authorize(
    gate: gate::Gate,
    input: gate::AuthorizeInput,
    facts: GivenFacts,
    patience: Option<Duration>,
    waits: oneshot::Sender<()>,
) -> gate::Result<Answer> {
    let (asked, step) = (input.call().args.clone(), input.call().step.clone());
    let answer = match patience {
        Some(left) => {
            gate.authorize_waiting(input, &facts, Patience { left, waits: Some(waits) }).await?
        }
        None => gate.authorize(input, &facts).await?,
    };
    Ok(match answer {
        Authorized::NeedsFacts(args) => Answer::json(&json!({ "needs_facts": args })),
        Authorized::Waiting(wait) if patience.is_some() => {
            let waiting =
                json!({ "request": wait.request(), "url": wait.url, "reasons": wait.reasons });
            Answer::json(&json!({ "waiting": waiting }))
        }
        answer => match gate::temporal::permit_of(answer, step)? {
            Break(reply) => Answer::json(&reply),
            Continue(permit) => {
                let changed = *permit.canonical_args() != asked;
                Answer::Permit(Permit { gate, permit, changed, received: false.into() })
            }
        },
    })
}

pub fn seconds(seconds: f64) -> PyResult<Duration> {
    Duration::try_from_secs_f64(seconds).map_err(|cause| PyValueError::new_err(cause.to_string()))
}

impl From<FactsResult> for Result<Args, FactsError> {
    fn from(facts: FactsResult) -> Self {
        match facts {
            FactsResult::Facts(text) => Args::parse(&text).map_err(|cause| {
                FactsError::Invalid(format!("the tool's facts cannot be recorded: {cause}"))
            }),
            FactsResult::Invalid(cause) => Err(FactsError::Invalid(cause)),
            FactsResult::Unavailable(cause) => Err(FactsError::Unavailable(cause)),
        }
    }
}
