//! Describes the built-in packs and the formats of the files that people write.

use std::collections::BTreeMap;

use permitslip_core::{Assurance, Effect, Pack, ToolPolicy};
use schemars::schema_for;
use serde::Serialize;
use serde_json::Value;

use super::cases::CaseFile;
use crate::config::{Layout, built_in};

/// A built-in pack in a few words.
#[derive(Debug, Clone, Serialize)]
pub struct PackSummary {
    /// What a binding's `pack` names.
    pub id: &'static str,
    /// What the pack is for.
    pub description: &'static str,
    /// A passport needs one of these.
    pub(crate) capabilities: &'static [String],
    /// The lowest assurance level that it accepts.
    pub min_assurance: Assurance,
    /// What each limit means.
    pub(crate) limits: &'static BTreeMap<String, String>,
}

/// A kind of file that people write.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    /// `permitslip.toml`.
    Policy,
    /// A pack.
    Pack,
    /// A file of cases.
    Cases,
}

impl Format {
    /// The format's JSON Schema, for editors.
    pub fn schema(self) -> Value {
        match self {
            Self::Policy => schema_for!(Layout).into(),
            Self::Pack => schema_for!(Pack).into(),
            Self::Cases => schema_for!(CaseFile).into(),
        }
    }
}

/// The built-in packs, in the order of their ids.
pub fn built_in_packs() -> Vec<PackSummary> {
    let summary = |(policy, pack): (&'static ToolPolicy, &'static Pack)| PackSummary {
        id: &pack.policy_id,
        description: &pack.description,
        capabilities: policy.capabilities(),
        min_assurance: pack.min_assurance,
        limits: &pack.limits,
    };
    packs().map(summary).collect()
}

/// The reference page of the built-in packs, as Markdown.
pub fn reference() -> String {
    let rows = packs().map(|(_, Pack { policy_id: id, description, .. })| {
        [format!("[`{id}`](#{})", id.replace('.', "")), description.clone()]
    });
    let sections: String = packs().map(|(policy, pack)| section(policy, pack)).collect();
    format!("{INTRODUCTION}{}{sections}", table(["Pack", "For"], rows))
}

const INTRODUCTION: &str = "\
# Built-in packs

Generated from `policies/packs/` by `permitslip policy list --markdown`. Their ids, fields, limits
and codes follow the Open Agent Passport by APort Technologies. [Policies](policies.md) says how to
bind a pack, and where these are stricter.

A limit that is not set leaves its rule off, unless it is marked as required. A *claim* is a field
that a caller could fake without changing the action: map it from `facts`. Every pack also obeys
`approval_required`, `require_assurance_at_least` and a flat `max_calls_per_minute`.
";

fn packs() -> impl Iterator<Item = (&'static ToolPolicy, &'static Pack)> {
    built_in().iter().filter_map(|policy| Some((policy, policy.pack()?)))
}

fn section(policy: &ToolPolicy, pack: &Pack) -> String {
    let Pack { policy_id, description, min_assurance, .. } = pack;
    let limits = pack.limits.iter().map(|(name, meaning)| [code(name), meaning.clone()]);
    let aliases = pack.aliases.iter().map(|(name, source)| [code(name), code(source)]);
    let counters = pack.counters.iter().map(|(name, counter)| {
        let per: Vec<_> = counter.per.iter().map(|part| code(part)).collect();
        let (sum, when) =
            (counter.sum.as_deref().unwrap_or("1"), counter.when.as_deref().map(code));
        [
            code(name),
            code(sum),
            per.join(", "),
            counter.window.name().into(),
            when.unwrap_or_default(),
        ]
    });
    let rules = pack.rules.iter().map(|rule| {
        let outcome = match rule.effect {
            Effect::Deny => code(rule.deny_code.as_deref().unwrap_or_default()),
            Effect::Escalate => "escalates".into(),
            Effect::Redact => "redacts".into(),
        };
        [code(rule.name.as_deref().unwrap_or_default()), code(&rule.condition), outcome]
    });
    let capabilities = policy.capabilities().join("` or `");
    [
        format!("\n## {policy_id}\n\n{description}\n\n"),
        format!("Needs the capability `{capabilities}` and assurance {min_assurance}.\n"),
        table(["Field", "Type", "Notes"], fields(pack)),
        table(["Limit", "Meaning"], limits),
        table(["Name", "Stands for"], aliases),
        table(["Counter", "Adds", "Per", "Window", "When"], counters),
        table(["Rule", "Holds when", "Result"], rules),
    ]
    .concat()
}

fn fields(pack: &Pack) -> impl Iterator<Item = [String; 3]> {
    let schema = pack.required_context.as_ref().unwrap_or(&Value::Null);
    let requires =
        |schema: &Value, name: &str| list(schema, "required").iter().any(|it| it == name);
    let properties = schema.get("properties").and_then(Value::as_object).into_iter().flatten();
    let sorted: BTreeMap<_, _> = properties.collect();
    sorted.into_iter().map(move |(name, field)| {
        let values: Vec<_> =
            list(field, "enum").iter().filter_map(Value::as_str).map(code).collect();
        let kind =
            field.get("type").and_then(Value::as_str).map_or(values.join(", "), String::from);
        let optional = list(schema, "anyOf").iter().any(|option| requires(option, name));
        let notes = [
            requires(schema, name).then_some("Required."),
            optional.then_some("Required, or its alternative."),
            pack.claims.contains(name).then_some("Claim."),
            field.get("description").and_then(Value::as_str),
        ];
        [code(name), kind, notes.into_iter().flatten().collect::<Vec<_>>().join(" ")]
    })
}

fn list<'a>(schema: &'a Value, key: &str) -> &'a [Value] {
    schema.get(key).and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

fn code(text: &str) -> String {
    let line = text.split_whitespace().collect::<Vec<_>>().join(" ").replace('|', "\\|");
    if line.contains('`') { format!("`` {line} ``") } else { format!("`{line}`") }
}

/// Nothing, if there are no rows.
fn table<const N: usize>(head: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let rows: String = rows.map(|row| format!("| {} |\n", row.join(" | "))).collect();
    if rows.is_empty() {
        return rows;
    }
    format!("\n| {} |\n{}|\n{rows}", head.join(" | "), "|---".repeat(N))
}
