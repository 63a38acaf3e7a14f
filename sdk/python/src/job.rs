//! Work on the gate's own threads, which Python waits for in a thread or in an event loop.

use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};
use pyo3::prelude::*;
use pyo3_async_runtimes::tokio::{future_into_py, get_runtime};
use tokio::runtime::Runtime;

use crate::GateError;
use crate::call::Permit;

/// How often a blocked thread looks for Ctrl-C.
const SIGNALS: Duration = Duration::from_millis(100);

/// Something that the gate does. Neither way of waiting for it holds the GIL.
#[pyclass(frozen, module = "permitslip._native")]
pub struct Job(Mutex<Option<BoxFuture<'static, PyResult<Answer>>>>);

#[derive(IntoPyObject)]
pub enum Answer {
    Json(String),
    Permit(Permit),
}

#[pymethods]
impl Job {
    fn wait(&self, py: Python<'_>) -> PyResult<Answer> {
        let (runtime, mut work) = (runtime()?, self.take()?);
        loop {
            let slice = async { tokio::time::timeout(SIGNALS, &mut work).await };
            match py.detach(|| runtime.block_on(slice)) {
                Ok(answer) => return answer,
                Err(_) => py.check_signals()?,
            }
        }
    }

    fn future<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        runtime()?;
        future_into_py(py, self.take()?)
    }
}

impl Job {
    /// Work that stops when nobody waits for it.
    pub fn new(work: impl Future<Output = PyResult<Answer>> + Send + 'static) -> Self {
        Self(Mutex::new(Some(work.boxed())))
    }

    /// Work that starts now and goes on to its end, whatever becomes of its caller.
    pub fn spawn(work: impl Future<Output = PyResult<Answer>> + Send + 'static) -> PyResult<Self> {
        let task = runtime()?.spawn(work);
        Ok(Self::new(task.unwrap_or_else(|cause| Err(GateError::new_err(cause.to_string())))))
    }

    fn take(&self) -> PyResult<BoxFuture<'static, PyResult<Answer>>> {
        let work = self.0.lock().ok().and_then(|mut work| work.take());
        work.ok_or_else(|| GateError::new_err("a job can be waited for only once"))
    }
}

impl Answer {
    pub fn json(value: &impl serde::Serialize) -> Self {
        Self::Json(permitslip_core::json::text_of(value))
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
