//! The gate's work, which Python waits for in a thread or in an event loop.
//!
//! Each hop between threads costs a good part of a call. So whoever waits for a job also polls it,
//! and the store's writer wakes that waiter directly, without the GIL.

use std::io::{Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use pyo3::prelude::*;
use pyo3_async_runtimes::tokio::get_runtime;
use tokio::runtime::Runtime;

use crate::GateError;
use crate::call::Permit;

/// How often a blocked thread looks for Ctrl-C.
const SIGNALS: Duration = Duration::from_millis(100);

/// Something that the gate does. Neither way of waiting for it holds the GIL.
#[pyclass(frozen, module = "permitslip._native")]
pub struct Job {
    work: Mutex<Option<BoxFuture<'static, PyResult<Answer>>>>,
    /// Whether it goes on to its end when nobody waits for it.
    lasting: bool,
}

#[derive(IntoPyObject)]
pub enum Answer {
    Json(String),
    Permit(Permit),
}

/// A socket that an event loop watches. It is readable while some of the loop's jobs want a poll.
#[pyclass(frozen, module = "permitslip._native")]
pub struct Bell(Arc<Wire>);

struct Wire {
    woken: Mutex<Vec<u64>>,
    ends: (UnixStream, UnixStream),
}

struct Ring(Arc<Wire>, u64);

struct Unpark(Thread);

#[pymethods]
impl Job {
    fn wait(&self, py: Python<'_>) -> PyResult<Answer> {
        let waker = Waker::from(Arc::new(Unpark(thread::current())));
        loop {
            let polled = py.detach(|| {
                let first = self.step(&waker)?;
                if first.is_some() {
                    return Ok(first);
                }
                thread::park_timeout(SIGNALS);
                self.step(&waker)
            });
            match polled? {
                Some(answer) => return Ok(answer),
                None => py.check_signals().inspect_err(|_| self.leave())?,
            }
        }
    }

    /// The answer, or nothing until `bell` names `key`.
    fn poll(&self, py: Python<'_>, bell: &Bell, key: u64) -> PyResult<Option<Answer>> {
        let waker = Waker::from(Arc::new(Ring(bell.0.clone(), key)));
        py.detach(|| self.step(&waker))
    }

    /// Says that nobody waits any more.
    fn leave(&self) {
        if let (Some(work), true, Ok(runtime)) =
            (locked(&self.work).take(), self.lasting, runtime())
        {
            runtime.spawn(work);
        }
    }
}

impl Job {
    /// Work on the gate's own threads, which stops when nobody waits for it.
    pub fn new(work: impl Future<Output = PyResult<Answer>> + Send + 'static) -> Self {
        Self { work: Mutex::new(Some(elsewhere(work).boxed())), lasting: false }
    }

    /// Work that goes on to its end, whatever becomes of its caller. An event loop may stall between
    /// two polls, so whatever holds a lock or a connection must run [`elsewhere`].
    pub fn lasting(work: impl Future<Output = PyResult<Answer>> + Send + 'static) -> Self {
        Self { work: Mutex::new(Some(work.boxed())), lasting: true }
    }

    fn step(&self, waker: &Waker) -> PyResult<Option<Answer>> {
        let (_entered, mut slot) = (runtime()?.enter(), locked(&self.work));
        let work = slot.as_mut().ok_or_else(|| GateError::new_err("the job is over"))?;
        match work.poll_unpin(&mut Context::from_waker(waker)) {
            Poll::Pending => Ok(None),
            Poll::Ready(answer) => {
                *slot = None;
                answer.map(Some)
            }
        }
    }
}

#[pymethods]
impl Bell {
    #[new]
    fn new() -> PyResult<Self> {
        let ends = UnixStream::pair()?;
        ends.1.set_nonblocking(true)?;
        Ok(Self(Arc::new(Wire { woken: Mutex::default(), ends })))
    }

    fn fileno(&self) -> RawFd {
        self.0.ends.1.as_raw_fd()
    }

    /// The keys of the jobs that want a poll.
    fn woken(&self) -> Vec<u64> {
        let mut woken = locked(&self.0.woken);
        _ = (&self.0.ends.1).read(&mut [0]);
        std::mem::take(&mut woken)
    }
}

impl Wake for Ring {
    fn wake(self: Arc<Self>) {
        let mut woken = locked(&self.0.woken);
        woken.push(self.1);
        let is_first = woken.len() == 1;
        drop(woken);
        if is_first {
            _ = (&self.0.ends.0).write_all(&[0]);
        }
    }
}

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Runs work on the gate's own threads, for as long as this is waited for.
pub async fn elsewhere<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> T {
    let (task, handle) = work.remote_handle();
    tokio::spawn(task);
    handle.await
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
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
