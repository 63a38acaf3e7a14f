//! Numbers the calls of a run, so that the store knows each again after a reset.
//!
//! Activity ids will not do. After a reset, a call that was approved gets its outcome with one
//! activity where it took two, and calls from parallel branches come in another order.

use std::cell::RefCell;
use std::collections::HashMap;
use std::pin::pin;
use std::sync::{Arc, Mutex, Weak};
use std::task::{Context, Wake, Waker};

use permitslip_core::{Args, Caller, Digest};
use temporalio_sdk::WorkflowContext;

thread_local! {
    /// By an address in the workflow's context: unlike a run id, no replay of the same run shares it.
    static TALLIES: RefCell<HashMap<usize, Weak<Tally>>> = RefCell::default();
}

/// Where a call stands in its run. Both count from 1.
pub(crate) struct Place {
    /// Among all calls.
    pub step: u32,
    /// Among those with the same tool, arguments and caller.
    pub occurrence: u32,
}

/// The SDK keeps no state for a library, so this poses as a waker of the workflow's cancellation
/// token. That holds it until the workflow is cancelled or leaves the worker's memory.
struct Tally {
    workflow: usize,
    counts: Mutex<(u32, HashMap<Digest, u32>)>,
}

impl Place {
    /// The place of the next call. Once the workflow is cancelled, calls have none.
    pub fn next<W>(
        ctx: &WorkflowContext<W>,
        tool: &str,
        args: &str,
        caller: &Caller,
    ) -> Option<Self> {
        let tally = Tally::of(ctx)?;
        let args = Args::parse(args).unwrap_or_else(|_| Args::unreadable(args));
        let fields = [tool, args.text(), &caller.digest().to_string()];
        let (step, alike) = &mut *tally.counts.lock().ok()?;
        let occurrence = alike.entry(Digest::of_fields("", &fields)).or_default();
        (*step, *occurrence) = (*step + 1, *occurrence + 1);
        Some(Self { step: *step, occurrence: *occurrence })
    }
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
