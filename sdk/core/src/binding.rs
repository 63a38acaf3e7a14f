//! A tool's binding as it is written: its pack, its context, its own rules and who approves.

use std::collections::BTreeMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Counter, Rule};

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
    /// Who approves a call that waits.
    pub approval: ApprovalRule,
    /// An expression. The tool takes effect once for each of its values.
    pub once_per: Option<String>,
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

/// Who may approve a call, how many must, and for how long.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ApprovalRule {
    // In alphabetical order, like every type that may be signed.
    /// The group whose members may vote. Without one, any approver may.
    pub group: Option<String>,
    /// How many people must approve.
    pub quorum: u32,
    /// Whether the user whom the agent acts for may approve.
    pub self_approval: bool,
    /// How long an approval can be used, such as `1h`.
    #[serde(with = "friendly")]
    #[schemars(with = "String")]
    pub valid_for: Duration,
    /// How long the request waits, such as `90s` or `2 days`.
    #[serde(with = "friendly")]
    #[schemars(with = "String")]
    pub within: Duration,
}

impl Default for ApprovalRule {
    fn default() -> Self {
        let (valid_for, within) = (Duration::from_hours(1), Duration::from_hours(24));
        Self { group: None, quorum: 1, self_approval: false, valid_for, within }
    }
}

/// Durations as people write them. A day is 24 hours.
mod friendly {
    use std::time::Duration;

    use jiff::{SignedDuration, Span, SpanRelativeTo};
    use serde::{Deserialize, Deserializer, Serializer, de, ser};

    pub fn serialize<S: Serializer>(duration: &Duration, to: S) -> Result<S::Ok, S::Error> {
        let duration = SignedDuration::try_from(*duration).map_err(ser::Error::custom)?;
        to.collect_str(&format_args!("{duration:#}"))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
        let span = String::deserialize(from)?.trim().to_lowercase().parse::<Span>();
        let duration = span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
        duration.and_then(Duration::try_from).map_err(|_| {
            de::Error::custom(
                "write a duration in units up to weeks, such as \"90s\" or \"2 days\"",
            )
        })
    }
}
