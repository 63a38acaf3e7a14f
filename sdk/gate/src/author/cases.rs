//! Runs files of cases: calls, each with the decision that it must get.

use std::path::{Path, PathBuf};

use permitslip_core::{Args, Decision, json};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Trial;
use super::sequence::{Sequence, Step};
use super::setting::{Setting, Subject, known};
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

/// One call and its decision, or a sequence of them.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Case {
    /// Names the case in reports.
    name: Option<String>,
    /// The rule that must decide. If the call is allowed, the rule that it just passes.
    rule: Option<String>,
    /// `allow`, `deny`, `escalate`, or a code.
    expect: Option<String>,
    /// In place of `expect`: calls that follow each other, each with its decision and its result.
    #[serde(default)]
    calls: Vec<Step>,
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
    /// The call that was decided. In a sequence it is the first that failed, or else the last.
    pub trial: Trial,
    /// What it got.
    pub decision: Decision,
    /// How that differs from what it should get, pointing at the case.
    pub failure: Option<ConfigError>,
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
    let run =
        |(position, case): (usize, &Case)| case.run(position, &file.base, &subject, &document);
    file.cases.iter().enumerate().map(run).collect()
}

impl Case {
    fn run(
        &self,
        position: usize,
        base: &Setting,
        subject: &Subject,
        document: &Document,
    ) -> Result<CaseResult, ConfigError> {
        let path = ["cases".to_owned(), position.to_string()];
        let at = |message| document.error(&path, None, message);
        let setting = base.changed(&self.with, &self.without).map_err(at)?;
        let (mut sequence, mut last) = (Sequence::new(&setting), None);
        match (&self.expect, &self.calls[..]) {
            (Some(expect), []) => {
                let (trial, decision) = sequence.decide(setting.clone(), subject).map_err(at)?;
                let failure = failure(expect, self.rule.as_ref(), &trial, &decision).map_err(at)?;
                last =
                    Some((failure.or_else(|| self.other_args(&decision)).map(at), trial, decision));
            }
            (None, steps) if self.rule.is_none() && self.redacted.is_none() => {
                for (number, step) in steps.iter().enumerate() {
                    let path = [&path[..], &["calls".into(), number.to_string()]].concat();
                    let at = |message| document.error(&path, None, message);
                    let (trial, decision) = sequence.step(step, &setting, subject).map_err(at)?;
                    let expect = step.expect.as_deref().unwrap_or("allow");
                    let failure =
                        failure(expect, step.rule.as_ref(), &trial, &decision).map_err(at)?;
                    if last.insert((failure.map(at), trial, decision)).0.is_some() {
                        break;
                    }
                }
            }
            _ => {}
        }
        let usage = "give either `expect`, or `calls` that each have their own `expect` and `rule`";
        let (failure, trial, decision) = last.ok_or_else(|| at(usage.into()))?;
        let numbered = || format!("{} {}", self.rule.as_deref().unwrap_or("case"), position + 1);
        let name = self.name.clone().unwrap_or_else(numbered);
        Ok(CaseResult { name, rule: self.rule.clone(), trial, decision, failure })
    }

    fn other_args(&self, decision: &Decision) -> Option<String> {
        let ran = decision.redacted.as_ref().map(Args::text);
        let expected = self.redacted.as_ref().map(json::canonical);
        (expected.is_some() && expected.as_deref() != ran)
            .then(|| format!("the arguments that run are {}", ran.unwrap_or("not masked")))
    }
}

/// How a decision differs from what is expected, if it does. An error means that there is no such rule.
fn failure(
    expect: &str,
    rule: Option<&String>,
    trial: &Trial,
    decision: &Decision,
) -> Result<Option<String>, String> {
    known("rule", rule.into_iter(), trial.policy.rule_names().collect())?;
    let (Decision { verdict, code, message, .. }, expect) = (decision, expect.to_lowercase());
    if json!(verdict) != expect && code.to_lowercase() != expect {
        return Ok(Some(format!("expected {expect}, but got {code}: {message}")));
    }
    let other = rule.filter(|_| code != "oap.allowed" && decision.rule.as_ref() != rule);
    Ok(other.map(|rule| format!("another check than the rule `{rule}` decided: {message}")))
}
