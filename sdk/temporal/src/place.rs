//! Keeps the count of a run's calls for as long as the run is in the worker's memory.

use std::cell::RefCell;
use std::collections::HashMap;
use std::pin::pin;
use std::sync::{Arc, Mutex, Weak};
use std::task::{Context, Wake, Waker};

use temporalio_sdk::WorkflowContext;

use crate::protocol::{Calls, Dispatch, Place};

thread_local! {
    /// By an address in the workflow's context: unlike a run id, no replay of the same run shares it.
    static TALLIES: RefCell<HashMap<usize, Weak<Tally>>> = RefCell::default();
}

/// The SDK keeps no state for a library, so this poses as a waker of the workflow's cancellation
/// token. That holds it until the workflow is cancelled or leaves the worker's memory.
struct Tally {
    workflow: usize,
    counts: Mutex<Calls>,
}

/// The place of the next call. Once the workflow is cancelled, calls have none.
pub(crate) fn next<W>(ctx: &WorkflowContext<W>, call: &Dispatch) -> Option<Place> {
    Some(Tally::of(ctx)?.counts.lock().ok()?.count(&call.tool, &call.args, &call.caller))
}

impl Tally {
    fn of<W>(ctx: &WorkflowContext<W>) -> Option<Arc<Self>> {
        let workflow = ctx.run_id().as_ptr().addr();
        if let Some(tally) = TALLIES.with_borrow(|all| all.get(&workflow)?.upgrade()) {
            return Some(tally);
        }
        let tally = Arc::new(Self { workflow, counts: Mutex::default() });
        let (token, waker) = (ctx.cancellation_token(), Waker::from(tally.clone()));
        _ = pin!(token.cancelled()).poll(&mut Context::from_waker(&waker));
        TALLIES.with_borrow_mut(|all| all.insert(workflow, Arc::downgrade(&tally)));
        drop(waker);
        (Arc::strong_count(&tally) > 1).then_some(tally)
    }
}

impl Wake for Tally {
    fn wake(self: Arc<Self>) {}
}

impl Drop for Tally {
    fn drop(&mut self) {
        _ = TALLIES.try_with(|all| all.borrow_mut().remove(&self.workflow));
    }
}
