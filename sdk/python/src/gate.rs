//! A gate that opens when it is first used, so that a module can hold one before a fork.

use std::path::PathBuf;
use std::sync::Arc;

use permitslip_core::{Args, Attempt, AttemptResult, Role};
use permitslip_gate::{self as gate, GivenFacts, OutboxMessage, OutboxSender, Setup};
use permitslip_protocol as protocol;
use permitslip_protocol::{Advance, Dispatched, Finish};
use pyo3::prelude::*;
use pyo3_async_runtimes::{TaskLocals, into_future_with_locals};
use tokio::sync::OnceCell;

use crate::call::{self, AuthorizeInput, FactsResult, seconds};
use crate::task::{Answer, Task};
use crate::verify::{self, Intent};
use crate::{id, raised, read};

/// The gate of one project.
#[pyclass(frozen, module = "permitslip._native")]
#[derive(Clone)]
pub struct Gate(Arc<Lazy>);

struct Lazy {
    /// Without a policy file to apply, the project is this folder.
    folder: PathBuf,
    policy: Option<PathBuf>,
    gate: OnceCell<gate::Gate>,
}

/// Gives each message to a coroutine function, in its own event loop.
struct Signals {
    namespace: String,
    send: Py<PyAny>,
    locals: TaskLocals,
}

#[pymethods]
impl Gate {
    #[new]
    fn new(policy: Option<PathBuf>) -> PyResult<Self> {
        let (folder, gate) = (std::env::current_dir()?, OnceCell::new());
        Ok(Self(Arc::new(Lazy { policy: policy.map(|it| folder.join(it)), folder, gate })))
    }

    #[getter]
    fn policy(&self) -> Option<PathBuf> {
        self.0.policy.clone()
    }

    fn public_keys(&self) -> PyResult<Task> {
        Task::spawn(self.with(|gate| async move {
            let active = gate.records().active().await?;
            Ok(active.authority().public_keys(Role::Gate).collect::<Vec<_>>())
        }))
    }

    fn authorize(
        &self,
        input: &AuthorizeInput,
        edited: Option<String>,
        facts: &str,
        patience: Option<f64>,
    ) -> PyResult<Task> {
        let (lazy, input) = (self.0.clone(), input.0.clone());
        let edited = edited.and_then(|text| Args::parse(&text).ok());
        let facts = GivenFacts {
            args: edited.unwrap_or_else(|| input.call().args.clone()),
            facts: read::<FactsResult>("facts", facts)?.into(),
        };
        let patience = patience.map(seconds).transpose()?;
        Task::spawn_detached_until(|waits| async move {
            call::authorize(lazy.get().await?, input, facts, patience, waits).await.map_err(raised)
        })
    }

    fn wait(&self, request: &str, patience: f64) -> PyResult<Task> {
        let (request, patience) = (id(request)?, seconds(patience)?);
        Task::spawn(self.with(move |gate| async move { gate.wait(request, patience).await }))
    }

    fn finish(&self, call: &str, number: u32, kind: &str, text: String) -> PyResult<Task> {
        let report = match kind {
            "done" => AttemptResult::Done(text),
            "retry" => AttemptResult::Retry(text),
            "declined" => AttemptResult::Declined(text),
            "failed" => AttemptResult::Failed(text),
            "handed_over" => AttemptResult::HandedOver,
            _ => AttemptResult::Unknown(text),
        };
        let attempt = Attempt { call: id(call)?, number };
        Task::spawn_detached(
            self.with(move |gate| async move { gate.finish(attempt, report).await }),
        )
    }

    fn settle(&self, input: &AuthorizeInput, reason: String) -> PyResult<Task> {
        let input = input.0.clone();
        Task::spawn_detached(self.with(|gate| async move { gate.settle(&input, &reason).await }))
    }

    fn advance(&self, input: &[u8]) -> PyResult<Task> {
        let Advance { request, event, .. } = read("event", input)?;
        Task::spawn(self.with(move |gate| async move { gate.advance(request, event).await }))
    }

    fn reply(&self, answer: &[u8], was_reset: bool) -> PyResult<Task> {
        let answer: Dispatched = read("answer", answer)?;
        Task::spawn(
            self.with(
                move |gate| async move { gate::temporal::reply(&gate, answer, was_reset).await },
            ),
        )
    }

    fn record(&self, input: &[u8], reporter: &[u8]) -> PyResult<Task> {
        let finish: Finish = read("report", input)?;
        let reporter = read("reporter", reporter)?;
        Task::spawn_detached(
            self.with(|gate| async move { gate::temporal::record(&gate, finish, &reporter).await }),
        )
    }

    fn usable(&self, caller: &[u8], mut tools: Vec<String>) -> PyResult<Task> {
        let caller = read("caller", caller)?;
        Task::spawn(self.with(|gate| async move {
            let active = gate.records().active().await?;
            tools.retain(|tool| active.may_use(&caller, tool, gate.now()));
            Ok(tools)
        }))
    }

    fn is_frozen(&self, tool: String) -> PyResult<Task> {
        Task::spawn(self.with(|gate| async move {
            Ok(gate.records().active().await?.authority().is_frozen(&tool))
        }))
    }

    fn outcome(&self, call: &str) -> PyResult<Task> {
        let call = id(call)?;
        Task::spawn(
            self.with(move |gate| async move { Ok(gate.records().call(call).await?.outcome) }),
        )
    }

    fn redeem(&self, permit: &str, intent: &Intent) -> PyResult<Task> {
        let (permit, intent) = (verify::signed(permit)?, intent.clone());
        Task::spawn(self.with(|gate| async move {
            gate.redeem(&permit, &intent.borrowed()).await.map(|it| verify::summary(&it))
        }))
    }

    fn deliver(&self, py: Python<'_>, namespace: String, send: Py<PyAny>) -> PyResult<Task> {
        let locals = TaskLocals::with_running_loop(py)?.copy_context(py)?;
        let (lazy, signals) = (self.0.clone(), Signals { namespace, send, locals });
        Task::spawn(async move { match lazy.get().await?.deliver(&signals).await {} })
    }
}

impl Gate {
    pub fn already_open(gate: gate::Gate, policy: PathBuf) -> Self {
        Self(Arc::new(Lazy { folder: PathBuf::new(), policy: Some(policy), gate: gate.into() }))
    }

    pub fn with<T, F, W>(&self, work: W) -> impl Future<Output = PyResult<Answer>> + use<T, F, W>
    where
        T: serde::Serialize,
        F: Future<Output = gate::Result<T>>,
        W: FnOnce(gate::Gate) -> F,
    {
        self.with_errors(raised, work)
    }

    pub fn with_errors<T, F, W>(
        &self,
        raised: fn(gate::Error) -> PyErr,
        work: W,
    ) -> impl Future<Output = PyResult<Answer>> + use<T, F, W>
    where
        T: serde::Serialize,
        F: Future<Output = gate::Result<T>>,
        W: FnOnce(gate::Gate) -> F,
    {
        let lazy = self.0.clone();
        async move { Ok(Answer::json(&work(lazy.get().await?).await.map_err(raised)?)) }
    }
}

impl Lazy {
    async fn get(&self) -> PyResult<gate::Gate> {
        let open = || async {
            match &self.policy {
                Some(policy) => gate::Gate::open(policy).await,
                None => Setup::from_env(&self.folder).connect().await,
            }
        };
        self.gate.get_or_try_init(open).await.cloned().map_err(raised)
    }
}

impl OutboxSender for Signals {
    fn channel(&self) -> String {
        protocol::channel(&self.namespace)
    }

    async fn send(&self, message: &OutboxMessage) -> Result<(), String> {
        let sending = Python::try_attach(|py| {
            let coroutine = self.send.bind(py).call1((&message.address, &message.text))?;
            into_future_with_locals(&self.locals, coroutine)
        });
        let sending = sending.ok_or("the interpreter exits")?;
        let sent = async { sending?.await.map(drop) };
        sent.await.map_err(|cause: PyErr| cause.to_string())
    }
}
