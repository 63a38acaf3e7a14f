//! The circumstances of a call in a file of cases.

use std::collections::BTreeMap;
use std::sync::Arc;

use permitslip_core::{Args, Passport, SessionId, Time, ToolPolicy, Usage, did_you_mean, json};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::Trial;
use crate::config::PolicyFile;

/// What a file of cases tests.
pub(super) enum Subject {
    Pack(Arc<ToolPolicy>),
    File(PolicyFile),
}

/// A call and its circumstances.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Setting {
    /// With `policy`: the agent that calls.
    agent: Option<String>,
    /// With `policy`: the tool that it calls.
    pub tool: Option<String>,
    /// Fields of the passport. With `pack`, the default is active, capable and assured enough.
    passport: Map<String, Value>,
    /// The passport's limits.
    limits: Map<String, Value>,
    /// The arguments.
    pub args: Map<String, Value>,
    /// The facts.
    facts: Map<String, Value>,
    /// Each counter's total before the call.
    usage: BTreeMap<String, serde_json::Number>,
    /// The person whom the agent acts for.
    user: Option<String>,
    /// With `policy`: the agents that delegated the call, outermost first.
    pub parents: Option<Vec<String>>,
    /// The conversation. All calls of a case that name none share one.
    session: Option<String>,
    /// The user's messages.
    pub said: Option<Vec<String>>,
    /// The time. The default is the start of 1970, so that no case depends on the clock.
    now: Option<String>,
}

impl Setting {
    /// This setting with the paths in `without` taken out, and then with `changes`.
    pub fn changed(&self, changes: &Self, without: &[String]) -> Result<Self, String> {
        let mut setting = json!(self);
        for path in without {
            let (table, key) = path.rsplit_once('.').unwrap_or(("", path));
            let mut keys = table.split_terminator('.');
            let table = keys.try_fold(&mut setting, |table, key| table.get_mut(key));
            let removed = table.and_then(|table| table.as_object_mut()?.remove(key));
            removed.ok_or_else(|| format!("`base` has no `{path}` to take out"))?;
        }
        let mut changes = json!(changes);
        changes.as_object_mut().into_iter().for_each(|it| it.retain(|_, value| !value.is_null()));
        merge(&mut setting, changes);
        Self::deserialize(setting).map_err(|error| error.to_string())
    }

    pub fn session_id(&self) -> SessionId {
        SessionId::new("", self.user.as_deref(), self.session.as_deref().unwrap_or_default())
    }

    pub fn trial(self, subject: &Subject) -> Result<Trial, String> {
        let now = self.now.map(|now| now.parse().map_err(|error| format!("`now`: {error}")));
        let now = now.transpose()?.unwrap_or(Time(0));
        let mut trial = match (subject, &self.agent, &self.tool) {
            (Subject::File(file), Some(agent), Some(tool)) => {
                Trial::of_tool(file, agent, tool, now).map_err(|error| error.message)?
            }
            (Subject::Pack(policy), None, None) => {
                let (capabilities, assurance) = (policy.capabilities(), policy.min_assurance());
                let passport = passport(json!({
                    "agent_id": "agent", "status": "active",
                    "capabilities": capabilities, "assurance_level": assurance,
                }))?;
                Trial::of_policy(Arc::clone(policy), passport, now)
            }
            _ => return Err("`policy`, `agent` and `tool` go together".into()),
        };
        match (subject, &self.parents) {
            (_, None) => {}
            (Subject::File(file), Some(names)) => {
                trial.set_parents(file, names).map_err(|it| it.message)?
            }
            (Subject::Pack(_), Some(_)) => return Err("`parents` needs `policy`".into()),
        }
        let mut document = json!(trial.passport.document());
        merge(&mut document, self.passport.into());
        merge(&mut document, json!({ "limits": self.limits }));
        trial.passport = passport(document)?;
        let policies = match subject {
            Subject::Pack(policy) => vec![policy.as_ref()],
            Subject::File(file) => file.tools.values().map(Arc::as_ref).collect(),
        };
        if let Some(fault) = trial.passport.limit_faults(&policies).first() {
            return Err(fault.to_string());
        }
        let counters = trial.counter_names();
        known("counter", self.usage.keys(), counters.iter().map(String::as_str).collect())?;
        let totals: Value =
            self.usage.iter().map(|(name, total)| (name, total.to_string())).collect();
        let args = |table| {
            Args::parse(&json::canonical(&Value::Object(table))).map_err(|it| it.to_string())
        };
        trial.usage = Usage::deserialize(totals).map_err(|error| format!("`usage`: {error}"))?;
        (trial.args, trial.facts) = (args(self.args)?, args(self.facts)?);
        (trial.caller.agent, trial.caller.user) = (trial.passport.agent().into(), self.user);
        trial.caller.session = self.session;
        Ok(trial)
    }
}

fn passport(document: Value) -> Result<Passport, String> {
    Passport::parse(&document.to_string()).map_err(|error| error.to_string())
}

pub(super) fn known<'a>(
    kind: &str,
    mut names: impl Iterator<Item = &'a String>,
    all: Vec<&str>,
) -> Result<(), String> {
    let unknown = names.find(|name| !all.contains(&name.as_str()));
    unknown.map_or(Ok(()), |name| {
        Err(format!("there is no {kind} `{name}`{}", did_you_mean(name, all)))
    })
}

fn merge(base: &mut Value, changes: Value) {
    match (base, changes) {
        (Value::Object(base), Value::Object(changes)) => {
            for (key, change) in changes {
                merge(base.entry(key).or_insert(Value::Null), change);
            }
        }
        (base, change) => *base = change,
    }
}
