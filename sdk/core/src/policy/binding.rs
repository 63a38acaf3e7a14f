//! A tool's binding as it is written: its pack, its context, its own rules and who approves.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{ApprovalRule, Counter, Rule, Tier, Vouch};

/// One `[tools.NAME]` table.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Binding {
    /// A built-in pack's id, or the path of a `.toml` or `.json` pack from this file's folder.
    #[serde(skip_serializing)]
    pub pack: Option<String>,
    /// The capability that a passport needs. The default is the pack's, or the tool's name.
    pub capability: Option<String>,
    /// The fields that rules read. Without this table they read the arguments.
    pub context: Option<BTreeMap<String, Source>>,
    /// A condition that denies the call.
    pub deny_when: Option<String>,
    /// A condition that makes the call wait for approval.
    pub escalate_when: Option<String>,
    /// Arguments that are always masked before the tool runs, as dotted paths.
    pub redact: Vec<String>,
    /// Rules that follow the pack's.
    pub rules: Vec<Rule>,
    /// Counters beside the pack's.
    pub counters: BTreeMap<String, Counter>,
    /// Labels that a session gets, for good, once this tool is permitted in it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub labels: Vec<String>,
    /// The values that a call vouches for once it is done, by kind.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub vouches: BTreeMap<String, Vouch>,
    /// Who approves a call that waits.
    pub approval: ApprovalRule,
    /// Conditions that ask for stricter approval. Each one that holds must be met.
    pub tiers: Vec<Tier>,
    /// The only arguments that an approver may edit, as dotted paths. The default is all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub editable: Option<Vec<String>>,
    /// The sentence that approvers read first. An expression in braces is replaced by its value.
    pub summary: Option<String>,
    /// The argument in which the agent gives its reasons. Approvers see it marked as the agent's words.
    pub justification: Option<String>,
    /// An expression. The tool takes effect once for each of its values.
    pub once_per: Option<String>,
    /// Whether running the tool twice with one idempotency key has the effect of running it once.
    /// Only then does a call whose attempt never reported get another permit.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub idempotent: bool,
    /// Whether the store keeps only the hash of a result. The caller still gets the result, once.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub discard_result: bool,
    /// Whether a caller outside the gate's process is believed when it reports that nothing
    /// happened, which gives the call's budget back and lets it be tried again.
    pub trust_no_effect: bool,
    /// Whether decisions are enforced or only recorded.
    pub mode: Mode,
}

/// Where a context field comes from.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields)]
#[serde(expecting = "write an expression such as \"args.cents\", or { value = … } for a constant")]
pub enum Source {
    /// An expression over `args`, `facts` and `caller`.
    Expression(String),
    /// The same for every call.
    Constant {
        /// The field's value.
        value: Value,
    },
}

/// Whether decisions are enforced.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    /// They are.
    #[default]
    Enforce,
    /// They are only recorded.
    Observe,
}
