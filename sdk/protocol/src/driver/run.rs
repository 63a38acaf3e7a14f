//! What the calls of one workflow run share: their numbering, the user's messages that they have
//! delivered, and the payload budget of a task.

use std::collections::{HashMap, HashSet};

use permitslip_core::{Args, Caller, Digest, Time, json};

/// The most that calls schedule in one workflow task. It is half of Temporal's limit, which leaves
/// room for a codec and for the workflow's own commands.
const BYTES_PER_TASK: usize = 2_000_000;

/// The state of one run. It follows from the run's own steps, so a replay arrives at the same.
#[derive(Debug, Default)]
pub struct RunState {
    calls: u32,
    /// By the hash of tool, arguments and caller.
    occurrences: HashMap<Digest, u32>,
    /// By the hash of user, session and text.
    delivered: HashSet<Digest>,
    /// The time of the latest workflow task in which a call scheduled an activity.
    task_time: Option<Time>,
    task_bytes: usize,
}

/// A call's numbers in its run. Both count from 1.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct CallNumber {
    /// Among all calls.
    pub step: u32,
    /// Among those with the same tool, arguments and caller.
    pub occurrence: u32,
}

impl RunState {
    /// Numbers a new call, so that the store knows it again after a reset.
    ///
    /// Activity ids will not do. After a reset, a call that was approved gets its outcome with one
    /// activity where it took two, and calls from parallel branches come in another order.
    pub fn number_call(&mut self, tool: &str, args: &str, caller: &Caller) -> CallNumber {
        let args = Args::parse(args).unwrap_or_else(|_| Args::unreadable(args));
        let fields = [tool, args.text(), &caller.identity().digest().to_string()];
        let occurrence = self.occurrences.entry(Digest::of_fields("", &fields)).or_default();
        *occurrence += 1;
        self.calls += 1;
        CallNumber { step: self.calls, occurrence: *occurrence }
    }

    pub(super) fn has_delivered(&self, caller: &Caller, message: &str) -> bool {
        self.delivered.contains(&message_hash(caller, message))
    }

    pub(super) fn set_delivered(&mut self, caller: &Caller, messages: &[String]) {
        self.delivered.extend(messages.iter().map(|message| message_hash(caller, message)));
    }

    /// Takes `bytes` from the budget of the workflow task at `now`, unless they do not fit.
    /// A task's first payload always fits.
    pub(super) fn reserve(&mut self, now: Time, bytes: usize) -> bool {
        if self.task_time != Some(now) {
            self.task_time = Some(now);
            self.task_bytes = 0;
        }
        let fits = self.task_bytes == 0 || self.task_bytes + bytes <= BYTES_PER_TASK;
        if fits {
            self.task_bytes += bytes;
        }
        fits
    }
}

fn message_hash(caller: &Caller, message: &str) -> Digest {
    Digest::of_fields("", &[&json::text_of(&(&caller.user, &caller.session)), message])
}
