//! Keeps the payloads that parallel calls schedule in one workflow task within Temporal's 4 MB.
//!
//! The count is the only thing that calls share. It follows from the workflow's own steps, so a
//! replay arrives at the same one.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::{Rc, Weak};
use std::time::{Duration, SystemTime};

use temporalio_sdk::WorkflowContext;

use crate::flight::sleep;
use crate::protocol::BYTES_PER_TASK;

/// A workflow task's time, and the bytes that were scheduled in it.
type Load = Cell<(Option<SystemTime>, usize)>;

thread_local! {
    /// By the address of a workflow's state: unlike a run id, no replay of the same run shares it.
    static LOADS: RefCell<HashMap<usize, Weak<Load>>> = RefCell::default();
}

/// One call's share in its workflow's count, which lasts while any call is on its way.
pub(crate) struct Pace<'a, W> {
    ctx: &'a WorkflowContext<W>,
    workflow: usize,
    load: Rc<Load>,
}

impl<'a, W> Pace<'a, W> {
    pub fn of(ctx: &'a WorkflowContext<W>) -> Self {
        let workflow = ctx.state(|state| std::ptr::from_ref(state).addr());
        let load = LOADS.with_borrow_mut(|loads| {
            let load = loads.get(&workflow).and_then(Weak::upgrade).unwrap_or_default();
            loads.insert(workflow, Rc::downgrade(&load));
            load
        });
        Self { ctx, workflow, load }
    }

    /// Waits for a workflow task that has room for so many bytes. It is this one, unless that is full.
    pub async fn make_room(&self, bytes: usize) {
        loop {
            let (now, (then, used)) = (self.ctx.workflow_time(), self.load.get());
            let used = if now == then { used } else { 0 };
            if used == 0 || used + bytes <= BYTES_PER_TASK {
                return self.load.set((now, used + bytes));
            }
            sleep(self.ctx, Duration::from_millis(1)).await;
        }
    }
}

impl<W> Drop for Pace<'_, W> {
    fn drop(&mut self) {
        if Rc::strong_count(&self.load) == 1 {
            _ = LOADS.try_with(|loads| loads.borrow_mut().remove(&self.workflow));
        }
    }
}
