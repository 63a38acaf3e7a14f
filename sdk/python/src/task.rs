//! The gate's work, which runs on Tokio while Python blocks on it or awaits it.

use std::pin::Pin;
use std::sync::{LazyLock, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use pyo3::prelude::*;
use pyo3_async_runtimes::tokio::get_runtime;
use pyo3_async_runtimes::{TaskLocals, generic};
use tokio::runtime::Runtime;
use tokio::sync::{oneshot, watch};
use tokio::task::{JoinError, JoinHandle};
use tokio::time::timeout;

use crate::GateError;
use crate::call::Permit;

/// How often a blocked thread looks for Ctrl-C.
const SIGNAL_CHECK: Duration = Duration::from_millis(100);

/// How long the interpreter's exit waits for detached tasks, should the store be down.
const EXIT_TIMEOUT: Duration = Duration::from_secs(5);

/// Each detached task holds a receiver of this channel, which so tells when the last has ended.
static DETACHED: LazyLock<watch::Sender<()>> = LazyLock::new(watch::Sender::default);

/// Work that has started. Python waits for it once, and neither way of waiting holds the GIL.
#[pyclass(frozen, module = "permitslip._native")]
pub struct Task(Mutex<Option<oneshot::Receiver<PyResult<Answer>>>>);

#[derive(IntoPyObject)]
pub enum Answer {
    Json(String),
    Permit(Permit),
}

#[pymethods]
impl Task {
    fn wait(&self, py: Python<'_>) -> PyResult<Answer> {
        let runtime = runtime()?;
        let mut answer = Box::pin(self.answer());
        loop {
            match py.detach(|| runtime.block_on(async { timeout(SIGNAL_CHECK, &mut answer).await }))
            {
                Ok(answer) => return answer,
                Err(_) => py.check_signals()?,
            }
        }
    }

    fn __await__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        generic::future_into_py::<Tokio, _, _>(py, self.answer())?.call_method0("__await__")
    }
}

impl Task {
    /// Work that stops when nobody waits for it any more.
    pub fn spawn(work: impl Future<Output = PyResult<Answer>> + Send + 'static) -> PyResult<Self> {
        let (mut sender, receiver) = oneshot::channel();
        runtime()?.spawn(async move {
            tokio::select! {
                answer = work => drop(sender.send(answer)),
                () = sender.closed() => {}
            }
        });
        Ok(Self(Mutex::new(Some(receiver))))
    }

    /// Work that goes on to its end, even if its caller is cancelled or the interpreter exits.
    pub fn spawn_detached(
        work: impl Future<Output = PyResult<Answer>> + Send + 'static,
    ) -> PyResult<Self> {
        Self::spawn_detached_until(|_| work)
    }

    /// Work that is detached until it says, through the sender that it is given, that it only waits.
    pub fn spawn_detached_until<F>(work: impl FnOnce(oneshot::Sender<()>) -> F) -> PyResult<Self>
    where
        F: Future<Output = PyResult<Answer>> + Send + 'static,
    {
        let (mut sender, receiver) = oneshot::channel();
        let (waits, only_waits) = oneshot::channel();
        let mut running = Some(DETACHED.subscribe());
        let work = work(waits);
        runtime()?.spawn(async move {
            let abandoned = async {
                only_waits.await?;
                running = None;
                sender.closed().await;
                Ok::<_, oneshot::error::RecvError>(())
            };
            tokio::select! {
                // A permit that nobody takes is dropped here, and starts its report before this ends.
                answer = work => drop(sender.send(answer)),
                Ok(()) = abandoned => {}
            }
            drop(running);
        });
        Ok(Self(Mutex::new(Some(receiver))))
    }

    fn answer(&self) -> impl Future<Output = PyResult<Answer>> + use<> {
        let receiver = self.0.lock().unwrap_or_else(PoisonError::into_inner).take();
        async {
            let receiver = receiver.ok_or_else(|| GateError::new_err("the answer was taken"))?;
            receiver.await.map_err(|_| GateError::new_err("the gate panicked"))?
        }
    }
}

impl Answer {
    pub fn json(value: &impl serde::Serialize) -> Self {
        Self::Json(permitslip_core::json::text_of(value))
    }
}

/// Lets the reports of callers that have left reach the store. Python calls this as it exits.
#[pyfunction]
pub fn wait_for_detached(py: Python<'_>) {
    if !DETACHED.is_closed()
        && let Ok(runtime) = runtime()
    {
        _ = py
            .detach(|| runtime.block_on(async { timeout(EXIT_TIMEOUT, DETACHED.closed()).await }));
    }
}

/// A forked child has none of the runtime's threads, and must not touch its parent's SQLite locks.
pub fn runtime() -> PyResult<&'static Runtime> {
    static OWNER: OnceLock<u32> = OnceLock::new();
    if *OWNER.get_or_init(std::process::id) != std::process::id() {
        return Err(GateError::new_err(
            "this process was forked after a gate was used; fork before the first call, \
             or use the start method `spawn`",
        ));
    }
    Ok(get_runtime())
}

/// Tokio for pyo3-async-runtimes. That crate's own adapter panics if a future ends while the
/// interpreter exits, as one that was cancelled just before does. This one drops the answer.
struct Tokio;

impl generic::Runtime for Tokio {
    type JoinError = JoinError;
    type JoinHandle = JoinHandle<()>;

    fn spawn<F: Future<Output = ()> + Send + 'static>(future: F) -> JoinHandle<()> {
        get_runtime().spawn(future)
    }

    fn spawn_blocking<F: FnOnce() + Send + 'static>(answer: F) -> JoinHandle<()> {
        get_runtime().spawn_blocking(|| _ = Python::try_attach(|_| answer()))
    }
}

/// No future here calls back into Python, so none needs the event loop that awaits it.
impl generic::ContextExt for Tokio {
    fn scope<F, R>(_: TaskLocals, future: F) -> Pin<Box<dyn Future<Output = R> + Send>>
    where
        F: Future<Output = R> + Send + 'static,
    {
        Box::pin(future)
    }

    fn get_task_locals() -> Option<TaskLocals> {
        None
    }
}
