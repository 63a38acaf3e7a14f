//! One tool's policy: its binding and its pack, compiled once and named by a hash.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::policy::lang::{Root, World};
use crate::policy::program::Program;
use crate::{
    ApprovalRule, Args, Assurance, Binding, Caller, Digest, Fact, Mode, Pack, Time, Topic, json,
};

const LABEL: &str = "permitslip/policy/1";

/// All that decides one tool's calls, apart from the passport.
#[derive(Debug)]
pub struct ToolPolicy {
    text: String,
    hash: Digest,
    pub(crate) program: Option<Program>,
}

/// What the store keeps.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Definition {
    pub tool: String,
    pub binding: Binding,
    pub pack: Option<Pack>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time_zone: Option<String>,
}

/// Why a policy was refused.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{}: {message}", path.join("."))]
pub struct PolicyError {
    /// The keys that lead to the fault, starting at `binding` or `pack`.
    pub path: Vec<String>,
    /// What is wrong.
    pub message: String,
    /// The bytes at fault, if the path leads to an expression.
    pub span: Option<std::ops::Range<usize>>,
}

impl ToolPolicy {
    /// Compiles a tool's binding with the pack that it names.
    pub fn new(tool: &str, binding: Binding, pack: Option<Pack>) -> Result<Self, PolicyError> {
        Self::define(Definition { tool: tool.into(), binding, pack, time_zone: None })
    }

    /// The same policy with its days and hours in this time zone. One that reads neither keeps its hash.
    pub fn in_time_zone(self, name: &str) -> Result<Self, PolicyError> {
        match self.program {
            Some(Program { definition, reads_calendar: true, .. }) => {
                Self::define(Definition { time_zone: Some(name.into()), ..definition })
            }
            _ => Ok(self),
        }
    }

    fn define(definition: Definition) -> Result<Self, PolicyError> {
        let value = serde_json::to_value(&definition).map_err(PolicyError::malformed)?;
        Self::compile(json::canonical(&value), definition)
    }

    /// Reads what [`ToolPolicy::text`] gave.
    pub fn parse(text: &str) -> Result<Self, PolicyError> {
        let value = json::parse(text).map_err(PolicyError::malformed)?;
        Self::compile(text.into(), Definition::deserialize(value).map_err(PolicyError::malformed)?)
    }

    /// Stands in for a stored policy that cannot be read. It denies every call.
    pub fn unreadable(hash: Digest) -> Self {
        Self { text: String::new(), hash, program: None }
    }

    fn compile(text: String, definition: Definition) -> Result<Self, PolicyError> {
        let program = Some(Program::compile(definition)?);
        Ok(Self { hash: Digest::labelled(LABEL, &text), text, program })
    }

    /// Canonical JSON that holds the binding and the whole pack.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The digest of [`ToolPolicy::text`].
    pub fn hash(&self) -> Digest {
        self.hash
    }

    /// Whether the binding asks for decisions to be recorded but not enforced.
    pub fn observed(&self) -> bool {
        self.binding().is_some_and(|binding| binding.mode == Mode::Observe)
    }

    /// The binding, unless the policy is unreadable.
    pub fn binding(&self) -> Option<&Binding> {
        self.program.as_ref().map(|program| &program.definition.binding)
    }

    /// The pack, if the tool has one.
    pub fn pack(&self) -> Option<&Pack> {
        self.program.as_ref()?.definition.pack.as_ref()
    }

    /// The IANA name of the time zone that its calendar is in, unless that is UTC.
    pub fn time_zone(&self) -> Option<&str> {
        self.program.as_ref()?.definition.time_zone.as_deref()
    }

    /// The parts of a session's memory that its rules ask about.
    pub fn topics(&self) -> impl Iterator<Item = &Topic> {
        self.program.iter().flat_map(|program| &program.topics)
    }

    /// Whether a call of it can vouch for anything.
    pub fn vouches(&self) -> bool {
        self.program.as_ref().is_some_and(|program| !program.vouches.is_empty())
    }

    /// What a session learns from a call that ran with these arguments and is done. There is no
    /// `result` if it was too large to keep.
    pub fn vouched(
        &self,
        args: &Args,
        facts: &Args,
        caller: &Caller,
        result: Option<&Value>,
        now: Time,
    ) -> Vec<Fact> {
        let world = || World::of_call(args.value(), facts.value(), caller, now.into());
        let vouches = self.program.iter().flat_map(|program| &program.vouches);
        vouches.flat_map(|vouch| vouch.facts(&world(), result)).collect()
    }

    /// Who approves the tool's calls, unless the policy is unreadable.
    pub fn approval(&self) -> Option<&ApprovalRule> {
        self.binding().map(|binding| &binding.approval)
    }

    /// The tool's own `approval`, and then that of each rule and tier that has one.
    pub fn approvals(&self) -> impl Iterator<Item = &ApprovalRule> {
        let rules = self.program.iter().flat_map(|it| &it.rules);
        self.approval().into_iter().chain(rules.filter_map(|rule| rule.approval.as_ref()))
    }

    /// Who approves a call for which the rule or tier of this name holds.
    pub fn approval_of(&self, rule: &str) -> Option<&ApprovalRule> {
        let rule = self.program.as_ref()?.rules.iter().find(|it| it.name == rule)?;
        rule.approval.as_ref().or(self.approval())
    }

    /// A passport needs one of these.
    pub fn capabilities(&self) -> &[String] {
        self.program.as_ref().map_or(&[], |program| &program.capabilities)
    }

    /// The names of the limits that the rules and counters read.
    pub fn limits_read(&self) -> BTreeSet<&str> {
        let reads = self.program.iter().flat_map(|program| &program.reads);
        reads.filter(|read| read.root == Root::Limits).filter_map(|read| read.field()).collect()
    }

    /// The names of the rules, in order, with those that every tool has.
    pub fn rule_names(&self) -> impl Iterator<Item = &str> {
        self.program.iter().flat_map(|program| &program.rules).map(|rule| rule.name.as_str())
    }

    /// The names of the counters, with the one that every tool has.
    pub fn counter_names(&self) -> impl Iterator<Item = &str> {
        self.program.iter().flat_map(|program| &program.counters).map(|it| it.name.as_str())
    }

    /// The lowest assurance level that may call the tool.
    pub fn min_assurance(&self) -> Assurance {
        self.pack().map(|pack| pack.min_assurance).unwrap_or_default()
    }
}

impl PolicyError {
    pub(crate) fn at(path: &[&str], message: impl Into<String>) -> Self {
        let path = path.iter().map(|&key| key.into()).collect();
        Self { path, message: message.into(), span: None }
    }

    fn malformed(error: impl ToString) -> Self {
        Self::at(&["policy"], error.to_string())
    }
}
