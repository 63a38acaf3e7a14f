//! What a decision runs: a binding and its pack, compiled.

use std::collections::BTreeSet;

use jsonschema::Validator;
use serde_json::Value;

use crate::policy::Definition;
use crate::policy::lang::{Expr, Read, Template};
use crate::policy::vouch::CompiledVouch;
use crate::{ApprovalRule, Effect, Topic, Window};

#[derive(Debug)]
pub(crate) struct Program {
    pub definition: Definition,
    pub capabilities: Vec<String>,
    /// The sections of a passport's limits that apply.
    pub limit_keys: Vec<String>,
    pub schema: Option<Validator>,
    pub mapping: Option<Vec<(String, Mapped)>>,
    pub counters: Vec<CompiledCounter>,
    pub rules: Vec<Check>,
    pub once_per: Option<Expr>,
    pub summary: Option<Template>,
    /// What the calls under a standing approval have in common.
    pub same: Vec<Expr>,
    pub vouches: Vec<CompiledVouch>,
    /// The parts of a session's memory that the rules ask about.
    pub topics: BTreeSet<Topic>,
    /// Whether a time zone could change a decision.
    pub reads_calendar: bool,
    /// All that the expressions read.
    pub reads: Vec<Read>,
}

/// A compiled [`crate::Source`].
#[derive(Debug)]
pub(crate) enum Mapped {
    Constant(Value),
    Expression(Expr),
}

/// A compiled [`crate::Counter`].
#[derive(Debug)]
pub(crate) struct CompiledCounter {
    pub name: String,
    pub scope: String,
    pub is_shared: bool,
    pub window: Window,
    pub sum: Option<Expr>,
    pub per: Vec<Expr>,
    pub when: Option<Expr>,
}

/// A compiled [`crate::Rule`].
#[derive(Debug)]
pub(crate) struct Check {
    pub name: String,
    pub condition: Expr,
    pub effect: Effect,
    pub code: String,
    pub message: Template,
    pub fields: Vec<String>,
    /// Who approves, if a tier or the rule itself says so.
    pub approval: Option<ApprovalRule>,
}
