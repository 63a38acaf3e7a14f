//! Turns an `[agents.NAME]` table into a passport.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use permitslip_core::{Assurance, Passport, PassportError, ToolPolicy, did_you_mean};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{ConfigError, Document};

/// One `[agents.NAME]` table.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Agent {
    /// The tools that the agent may call.
    tools: Option<Vec<String>>,
    /// The agents that may act for this one.
    delegates_to: Option<BTreeSet<String>>,
    /// Tools that those agents may call for this one, besides its own `tools`.
    delegable_tools: Option<Vec<String>>,
    /// Whether it acts only for a parent.
    #[serde(default)]
    only_delegated: bool,
    /// The default is the lowest level that all of its tools accept.
    #[serde(alias = "assurance_level")]
    assurance: Option<Assurance>,
    /// Flat, or in a table named for a capability.
    #[serde(default)]
    limits: Map<String, Value>,
    /// Where the agent may act, for packs that have a region.
    regions: Option<BTreeSet<String>>,
    /// A time with its offset, or a date, which means its first instant in UTC.
    expires_at: Option<String>,
}

impl Agent {
    pub fn passport(
        self,
        document: &Document,
        name: &str,
        tools: &BTreeMap<String, Arc<ToolPolicy>>,
    ) -> Result<Passport, ConfigError> {
        let at = |key, message: &str| document.error(&["agents", name, key], None, message.into());
        if self.tools.is_none() && self.delegable_tools.is_none() {
            return Err(at("tools", "missing field `tools`"));
        }
        if self.delegable_tools.is_some() && self.delegates_to.is_none() {
            return Err(at(
                "delegable_tools",
                "name the agents that may use these in `delegates_to`",
            ));
        }
        let find = |key, (position, tool): (usize, &String)| {
            tools.get(tool).map(Arc::as_ref).ok_or_else(|| {
                let hint = did_you_mean(tool, tools.keys().map(String::as_str));
                let message = format!("there is no [tools.{tool}] table{hint}");
                document.error(&["agents", name, key, &position.to_string()], None, message)
            })
        };
        let own = self.tools.iter().flatten().enumerate().map(|it| find("tools", it));
        let delegable = self.delegable_tools.iter().flatten().enumerate();
        let policies = own.chain(delegable.map(|it| find("delegable_tools", it)));
        let policies = policies.collect::<Result<Vec<_>, _>>()?;
        let ids: BTreeSet<_> = policies.iter().flat_map(|policy| policy.capabilities()).collect();
        let needed = policies.iter().map(|policy| policy.min_assurance()).max().unwrap_or_default();
        let mut passport = json!({
            "spec_version": "oap/1.0",
            "agent_id": name,
            "status": "active",
            "assurance_level": self.assurance.unwrap_or(needed),
            "capabilities": ids.iter().map(|id| json!({ "id": id })).collect::<Value>(),
            "tools": self.tools.iter().flatten().collect::<BTreeSet<_>>(),
            "delegates_to": self.delegates_to,
            "delegable_tools": self.delegable_tools.as_ref().map(BTreeSet::from_iter),
            "only_delegated": self.only_delegated.then_some(true),
            "limits": self.limits,
            "regions": self.regions,
            "expires_at": self.expires_at,
        });
        if let Some(fields) = passport.as_object_mut() {
            fields.retain(|_, value| !value.is_null());
        }
        let passport = Passport::parse(&passport.to_string()).map_err(|error| {
            let key = if let PassportError::Field { field, .. } = error { field } else { "limits" };
            document.error(&["agents", name, key], None, error.to_string())
        })?;
        // An agent whose tools were all taken away may keep its limits for their return.
        match passport.limit_faults(&policies).into_iter().next().filter(|_| !policies.is_empty()) {
            Some(fault) => {
                let path = [vec!["agents".into(), name.into()], fault.path].concat();
                Err(document.error(&path, None, fault.message))
            }
            None => Ok(passport),
        }
    }
}
