//! A policy pack as it is written: the context that it needs, its counters and its rules.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Assurance, RuleApproval, Window};

/// The rules for one kind of action. Fields that only document it are left out of its hash.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Pack {
    /// The pack's name and version, such as `finance.payment.refund.v1`.
    pub policy_id: String,
    /// What the pack is for.
    #[serde(default, skip_serializing)]
    pub description: String,
    /// The passport must hold one of these. The default is the id without its version.
    #[serde(default)]
    pub capabilities: Vec<String>,
    /// The names under which a passport may group this pack's limits. The default is each
    /// capability, and the id without its version.
    #[serde(default)]
    pub limit_sections: Vec<String>,
    /// The lowest assurance level that may make the call.
    #[serde(default)]
    pub min_assurance: Assurance,
    /// A JSON Schema for the context.
    #[serde(default)]
    pub required_context: Option<Value>,
    /// Context fields that a caller could fake without changing the action. They belong in facts.
    #[serde(default, skip_serializing)]
    pub claims: Vec<String>,
    /// What each limit means.
    #[serde(default, skip_serializing)]
    pub limits: BTreeMap<String, String>,
    /// Names for expressions.
    #[serde(default, rename = "let")]
    pub aliases: BTreeMap<String, String>,
    /// Totals across calls, which rules read as `usage.NAME`.
    #[serde(default)]
    pub counters: BTreeMap<String, Counter>,
    /// Checked in order.
    pub rules: Vec<Rule>,
}

/// A condition, and what follows if it holds.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    /// Names the rule in the ledger and in cases. The default is its position.
    #[serde(default)]
    pub name: Option<String>,
    /// An expression that gives true or false.
    pub condition: String,
    /// What follows if the condition holds.
    #[serde(default)]
    pub effect: Effect,
    /// The code of the denial. The default is `oap.policy_denied`.
    #[serde(default)]
    pub deny_code: Option<String>,
    /// For the model and the approver. An expression in braces is replaced by its value.
    #[serde(default)]
    pub message: Option<String>,
    /// The arguments that a `redact` rule masks, as dotted paths.
    #[serde(default)]
    pub fields: Vec<String>,
    /// Who must approve if this rule holds. The default is the tool's `approval`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approval: Option<RuleApproval>,
}

/// What a rule does to a call.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    /// The call does not run.
    #[default]
    Deny,
    /// The call waits for approval.
    Escalate,
    /// The call runs with some arguments masked.
    Redact,
}

/// A total over an agent's permitted calls.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Counter {
    /// An expression for what each call adds. The default is 1.
    #[serde(default)]
    pub sum: Option<String>,
    /// Expressions whose values each have a total of their own.
    #[serde(default)]
    pub per: Vec<String>,
    /// A condition. If it is false, the call adds nothing and the counter reads as zero.
    #[serde(default)]
    pub when: Option<String>,
    /// How far back the counter remembers.
    pub window: Window,
    /// Counters with the same scope and window share their totals. The default is the pack's id
    /// without its version, or the tool's name, followed by the counter's name.
    #[serde(default)]
    pub scope: Option<String>,
    /// Whether all agents add to one total. By default each agent has its own.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub shared: bool,
}

impl Pack {
    /// The id without its version.
    pub fn family(&self) -> &str {
        let is_version = |digits: &str| digits.parse::<u32>().is_ok();
        let split = self.policy_id.rsplit_once(".v").filter(|(_, digits)| is_version(digits));
        split.map_or(&self.policy_id, |(family, _)| family)
    }
}
