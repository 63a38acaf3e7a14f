//! All that an expression can read, and the work that it may do.

use std::cell::Cell;

use serde_json::Value;

use super::{Fault, Scope};
use crate::policy::limits::{Limits, NO_LIMITS};
use crate::policy::matchers::Index;
use crate::policy::usage::NO_USAGE;
use crate::{Answers, Caller, LocalTime, Passport, Usage};

/// The work that one decision may do. A step is one node, one list item or 16 bytes of text.
const MAX_STEPS: usize = 5_000_000;

/// All that rules can read.
pub(crate) struct World<'a> {
    pub args: &'a Value,
    pub facts: &'a Value,
    pub context: &'a Value,
    pub caller: &'a Caller,
    /// The parent that the rules run for, if they do not run for the caller's own agent.
    pub parent: Option<&'a str>,
    pub passport: Option<&'a Passport>,
    pub capability: &'a Value,
    pub limits: &'a Limits<'a>,
    pub usage: &'a Usage,
    /// None if the call has no session.
    pub answers: Option<&'a Answers>,
    pub now: LocalTime,
    pub steps: Cell<usize>,
}

impl<'a> World<'a> {
    /// A world that holds only a call.
    pub(crate) fn of_call(
        args: &'a Value,
        facts: &'a Value,
        caller: &'a Caller,
        now: LocalTime,
    ) -> Self {
        Self {
            args,
            facts,
            context: args,
            caller,
            parent: None,
            passport: None,
            capability: &Value::Null,
            limits: &NO_LIMITS,
            usage: &NO_USAGE,
            answers: None,
            now,
            steps: Cell::new(0),
        }
    }

    pub(crate) fn scope(&'a self) -> Scope<'a> {
        Scope { world: self, item: None }
    }

    pub(super) fn passport(&self) -> Result<&'a Passport, Fault> {
        self.passport.ok_or_else(|| "no passport can be read here".into())
    }

    pub(super) fn spend(&self, steps: usize) -> Result<(), Fault> {
        self.steps.set(self.steps.get().saturating_add(steps));
        if self.is_spent() {
            return Err(format!("the decision passes its limit of {MAX_STEPS} steps"));
        }
        Ok(())
    }

    pub(crate) fn is_spent(&self) -> bool {
        self.steps.get() > MAX_STEPS
    }

    /// The index of a list that outlives the call: a literal's, or one of the passport's.
    pub(super) fn index(&self, items: &[Value], own: Option<&'a Index>) -> Option<&'a Index> {
        own.or_else(|| self.passport?.indexes().get(items))
    }
}
