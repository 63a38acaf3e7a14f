//! Reads `permitslip.toml`: the tools' policies and the agents' passports.

mod agent;
mod complexity;
mod document;
mod packs;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use agent::Agent;
pub(crate) use document::Document;
pub use document::{ConfigError, SourceLocation};
pub(crate) use packs::{PackFile, built_in};
use permitslip_core::{Binding, Digest, Passport, PolicyError, ToolPolicy};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::calendar;

/// The most that all tools' policies may take as text. Each tool compiles its own copy of its pack.
const MAX_TOOLS_BYTES: usize = 16 << 20;

/// A policy file, checked and compiled.
#[derive(Debug, Clone)]
pub struct PolicyFile {
    /// Each tool's policy.
    pub tools: BTreeMap<String, Arc<ToolPolicy>>,
    /// Each agent's passport, unsigned.
    pub passports: BTreeMap<String, Passport>,
}

/// A permitslip policy file.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Layout {
    /// The agents, by name. Each becomes a signed passport.
    agents: BTreeMap<String, Agent>,
    /// The IANA time zone of `hour()`, `weekday()`, and of days, weeks and months. The default is UTC.
    time_zone: Option<String>,
    /// The tools, by name. A tool that is not here is denied.
    tools: BTreeMap<String, Binding>,
}

impl PolicyFile {
    /// Reads a policy file, and the pack files that it names.
    pub fn load(path: &Path) -> Result<Self, ConfigError> {
        Self::compile(&Document::load(path)?, path.parent().unwrap_or(path))
    }

    /// Reads the text of a policy file. Pack files are found from `folder`.
    pub fn parse(text: &str, folder: &Path) -> Result<Self, ConfigError> {
        Self::compile(&Document::toml("permitslip.toml", text)?, folder)
    }

    /// Changes whenever a tool's policy or an agent's passport does, and only then.
    pub fn digest(&self) -> Digest {
        let tools = self.tools.values().map(|policy| policy.hash());
        let digests = tools.chain(self.passports.values().map(Passport::digest));
        let text: String = digests.map(|digest| digest.to_string()).collect();
        Digest::labelled("permitslip/policy-file/1", &text)
    }

    pub(crate) fn compile(document: &Document, folder: &Path) -> Result<Self, ConfigError> {
        let layout: Layout = document.read()?;
        let at_zone = |message| document.error(&["time_zone"], None, message);
        let zone =
            layout.time_zone.as_deref().map(calendar::zone_name).transpose().map_err(at_zone)?;
        let mut tools = BTreeMap::new();
        let mut bytes = 0;
        for (name, binding) in layout.tools {
            let mut policy = bind(document, folder, &name, binding)?;
            if let Some(zone) = &zone {
                policy = policy.in_time_zone(zone).map_err(|error| at_zone(error.message))?;
            }
            bytes += policy.text().len();
            if bytes > MAX_TOOLS_BYTES {
                let message = format!(
                    "the tools take over {MAX_TOOLS_BYTES} bytes, with a copy of its pack for each"
                );
                return Err(document.error(&["tools", &name], None, message));
            }
            tools.insert(name, Arc::new(policy));
        }
        let mut passports = BTreeMap::new();
        for (name, agent) in layout.agents {
            let passport = agent.passport(document, &name, &tools)?;
            passports.insert(name, passport);
        }
        Ok(Self { tools, passports })
    }
}

/// Refuses an issued passport with a limit that is misspelt or mistyped, or that neither
/// `policies` nor any built-in pack enforces.
pub fn check_limits(passport: &Passport, policies: &[&ToolPolicy]) -> Result<(), ConfigError> {
    let faults: Vec<_> = limit_faults(passport, policies).iter().map(ToString::to_string).collect();
    if faults.is_empty() {
        return Ok(());
    }
    Err(ConfigError::of(format_args!("the passport of {}", passport.agent()), faults.join("\n")))
}

pub(crate) fn limit_faults(passport: &Passport, policies: &[&ToolPolicy]) -> Vec<PolicyError> {
    // Compiling every built-in pack is slow, and mostly not needed.
    if passport.limit_faults(policies).is_empty() {
        return Vec::new();
    }
    passport.limit_faults(&built_in().iter().chain(policies.iter().copied()).collect::<Vec<_>>())
}

fn bind(
    document: &Document,
    folder: &Path,
    tool: &str,
    binding: Binding,
) -> Result<ToolPolicy, ConfigError> {
    let missing = |message| document.error(&["tools", tool, "pack"], None, message);
    let file = binding.pack.as_ref().map(|name| PackFile::find(name, folder, missing));
    let file = file.transpose()?;
    let pack = file.as_ref().map(|file| file.pack.clone());
    ToolPolicy::new(tool, binding, pack).map_err(|error| {
        let path: Vec<_> = error.path.iter().map(String::as_str).collect();
        match (path.split_first(), &file) {
            (Some((&"pack", path)), Some(file)) => {
                file.document.error(path, error.span, error.message)
            }
            (split, _) => {
                let path = [&["tools", tool][..], split.map_or(&[][..], |(_, path)| path)].concat();
                document.error(&path, error.span, error.message)
            }
        }
    })
}
