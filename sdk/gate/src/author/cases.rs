//! Runs files of cases: calls, each with the decision that it must get.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use permitslip_core::{Args, Decision, Passport, Time, ToolPolicy, Usage, did_you_mean, json};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::Trial;
use crate::config::{ConfigError, Document, PackFile, PolicyFile};

/// A file of cases for one pack or one policy file.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct CaseFile {
    /// A built-in pack's id, or a pack's path from this file's folder.
    pack: Option<String>,
    /// In place of `pack`: a policy file's path from this file's folder.
    policy: Option<PathBuf>,
    /// What all the cases share.
    #[serde(default)]
    base: Setting,
    /// The cases.
    cases: Vec<Case>,
}

/// A call and its circumstances.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Setting {
    /// With `policy`: the agent that calls.
    agent: Option<String>,
    /// With `policy`: the tool that it calls.
    tool: Option<String>,
    /// Fields of the passport. With `pack`, the default is active, capable and assured enough.
    passport: Map<String, Value>,
    /// The passport's limits.
    limits: Map<String, Value>,
    /// The arguments.
    args: Map<String, Value>,
    /// The facts.
    facts: Map<String, Value>,
    /// Each counter's total before the call.
    usage: BTreeMap<String, serde_json::Number>,
    /// The person whom the agent acts for.
    user: Option<String>,
    /// The time. The default is the start of 1970, so that no case depends on the clock.
    now: Option<String>,
}

/// One call and its decision.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Case {
    /// Names the case in reports.
    name: Option<String>,
    /// The rule that must decide. If the call is allowed, the rule that it just passes.
    rule: Option<String>,
    /// `allow`, `deny`, `escalate`, or a code.
    expect: String,
    /// What differs from `base`. Tables are merged, and other values replaced.
    #[serde(default)]
    with: Setting,
    /// What is taken out of `base`, such as `args.note`.
    #[serde(default)]
    without: Vec<String>,
    /// The arguments that must run, if a rule masks some.
    redacted: Option<Value>,
}

/// How one case went.
#[derive(Debug, Clone)]
pub struct CaseResult {
    /// The case's name, else its rule and position.
    pub name: String,
    /// The rule that the case is about.
    pub rule: Option<String>,
    /// The call that was decided.
    pub trial: Trial,
    /// What it got.
    pub decision: Decision,
    /// How that differs from what it should get, pointing at the case.
    pub failure: Option<ConfigError>,
}

enum Subject {
    Pack(Arc<ToolPolicy>),
    File(PolicyFile),
}

/// Runs a file of cases, or every `.toml` and `.json` file in a folder and below it.
pub fn run_cases(path: &Path) -> Result<Vec<CaseResult>, ConfigError> {
    let mut results = Vec::new();
    for file in files(path).map_err(|error| ConfigError::of(path.display(), error))? {
        results.extend(run_file(&file)?);
    }
    if results.is_empty() {
        return Err(ConfigError::of(path.display(), "there are no cases here"));
    }
    Ok(results)
}

fn files(path: &Path) -> std::io::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let mut found = Vec::new();
    for entry in path.read_dir()? {
        let (entry, is) = (entry?, |it: &Path, kind| {
            it.extension().is_some_and(|it| it.eq_ignore_ascii_case(kind))
        });
        let (path, hidden) = (entry.path(), entry.file_name().as_encoded_bytes().starts_with(b"."));
        if !hidden && (entry.file_type()?.is_dir() || is(&path, "toml") || is(&path, "json")) {
            found.extend(files(&path)?);
        }
    }
    found.sort();
    Ok(found)
}

fn run_file(path: &Path) -> Result<Vec<CaseResult>, ConfigError> {
    let (document, folder) = (Document::load(path)?, path.parent().unwrap_or(path));
    // A pack or a policy file may lie beside its cases.
    if ["policy_id", "tools"].iter().any(|key| document.value.get(key).is_some()) {
        return Ok(Vec::new());
    }
    let file: CaseFile = document.read()?;
    let at_pack = |message: String| document.error(&["pack"], None, message);
    let subject = match (&file.pack, &file.policy) {
        (Some(pack), None) => {
            Subject::Pack(PackFile::find(pack, folder, at_pack)?.policy()?.into())
        }
        (None, Some(policy)) => Subject::File(PolicyFile::load(&folder.join(policy))?),
        _ => return Err(at_pack("give either `pack` or `policy`".into())),
    };
    let run = |(position, case): (usize, Case)| {
        let at = |message| document.error(&["cases", &position.to_string()], None, message);
        let trial = case.setting(&file.base).and_then(|it| it.trial(&subject)).map_err(at)?;
        known("rule", case.rule.iter(), trial.policy.rule_names().collect()).map_err(at)?;
        let decision = trial.decide();
        let failure = case.failure(&decision).map(at);
        let numbered = || format!("{} {}", case.rule.as_deref().unwrap_or("case"), position + 1);
        let name = case.name.clone().unwrap_or_else(numbered);
        Ok(CaseResult { name, rule: case.rule, trial, decision, failure })
    };
    file.cases.into_iter().enumerate().map(run).collect()
}

impl Case {
    fn setting(&self, base: &Setting) -> Result<Setting, String> {
        let mut setting = json!(base);
        for path in &self.without {
            let (table, key) = path.rsplit_once('.').unwrap_or(("", path));
            let mut keys = table.split_terminator('.');
            let table = keys.try_fold(&mut setting, |table, key| table.get_mut(key));
            let removed = table.and_then(|table| table.as_object_mut()?.remove(key));
            removed.ok_or_else(|| format!("`base` has no `{path}` to take out"))?;
        }
        let mut changes = json!(self.with);
        changes.as_object_mut().into_iter().for_each(|it| it.retain(|_, value| !value.is_null()));
        merge(&mut setting, changes);
        Setting::deserialize(setting).map_err(|error| error.to_string())
    }

    fn failure(&self, decision: &Decision) -> Option<String> {
        let Decision { verdict, code, message, rule, redacted, .. } = decision;
        let expect = self.expect.to_lowercase();
        if json!(verdict) != expect && code.to_lowercase() != expect {
            return Some(format!("expected {expect}, but got {code}: {message}"));
        }
        let decided = code != "oap.allowed";
        if let Some(expected) = self.rule.as_ref().filter(|_| decided && *rule != self.rule) {
            return Some(format!("another check than the rule `{expected}` decided: {message}"));
        }
        let ran = redacted.as_ref().map(Args::text);
        let expected = self.redacted.as_ref().map(json::canonical);
        (expected.is_some() && expected.as_deref() != ran)
            .then(|| format!("the arguments that run are {}", ran.unwrap_or("not masked")))
    }
}

impl Setting {
    fn trial(self, subject: &Subject) -> Result<Trial, String> {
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
        known("counter", self.usage.keys(), trial.policy.counter_names().collect())?;
        let totals: Value =
            self.usage.iter().map(|(name, total)| (name, total.to_string())).collect();
        let args = |table| {
            Args::parse(&json::canonical(&Value::Object(table))).map_err(|it| it.to_string())
        };
        trial.usage = Usage::deserialize(totals).map_err(|error| format!("`usage`: {error}"))?;
        (trial.args, trial.facts) = (args(self.args)?, args(self.facts)?);
        (trial.caller.agent, trial.caller.user) = (trial.passport.agent().into(), self.user);
        Ok(trial)
    }
}

fn passport(document: Value) -> Result<Passport, String> {
    Passport::parse(&document.to_string()).map_err(|error| error.to_string())
}

fn known<'a>(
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
