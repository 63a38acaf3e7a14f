//! `permitslip policy`, for authors: dry runs, checks and references.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::SystemTime;

use anyhow::{Result, bail};
use permitslip_core::{
    Args, Decimal, Decision, Fact, Question, RuleTrace, Time, ToolPolicy, Topic, Verdict,
    did_you_mean, json,
};
use permitslip_gate::PolicyFile;
use permitslip_gate::author::{self, Format, Trial};
use serde_json::{Value, json};

use crate::input::Input;
use crate::output::{self, Output};
use crate::project::{self, POLICY_FILE};
use crate::requirements;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Decide one call without running or recording it
    ///
    /// Exits with 0 for allow, 3 for deny and 4 for escalate. A pipe gets one JSON object.
    Eval(Call),
    /// Show each rule with its values: for a call like that of `eval`, or for a recorded one
    #[command(mut_arg("pack", |it| it.required_unless_present("call")))]
    #[command(mut_arg("context", |it| it.required(false).required_unless_present("call")))]
    Explain {
        /// The id of a recorded call or of its request, or the start of one
        #[arg(long, value_name = "ID", conflicts_with = "Call")]
        call: Option<String>,
        #[command(flatten)]
        made_up: Option<Call>,
    },
    /// Check policy files, packs and passports
    Lint {
        /// The files to check
        #[arg(default_value = POLICY_FILE)]
        files: Vec<PathBuf>,
        /// Fail on warnings too
        #[arg(long)]
        strict: bool,
    },
    /// Run a file of cases, or a folder of them
    Test {
        /// The file or folder
        cases: PathBuf,
    },
    /// List the built-in packs
    List {
        /// Print the full reference
        #[arg(long, conflicts_with = "json")]
        markdown: bool,
    },
    /// Print the JSON Schema of a kind of file, for editors
    Schema {
        /// The kind of file
        #[arg(default_value = "policy")]
        of: Kind,
    },
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Kind {
    /// permitslip.toml
    Policy,
    /// A pack
    Pack,
    /// A file of cases
    Cases,
}

#[derive(clap::Args)]
pub struct Call {
    /// A built-in pack's id, or a pack file
    #[arg(long, value_name = "ID|FILE", requires = "passport", required_unless_present = "tool")]
    pack: Option<String>,
    /// The agent's passport; it needs no signature
    #[arg(long, value_name = "FILE", requires = "pack")]
    passport: Option<Input>,
    /// In place of --pack: a tool of the policy file
    #[arg(long, requires = "agent", conflicts_with = "pack")]
    tool: Option<String>,
    /// In place of --passport: an agent of the policy file
    #[arg(long, requires = "tool")]
    agent: Option<String>,
    /// The policy file, with --tool
    #[arg(long, value_name = "FILE", default_value = POLICY_FILE)]
    policy: PathBuf,
    /// The call's arguments as JSON, or `-` for standard input
    #[arg(long, value_name = "FILE", visible_alias = "args")]
    context: Input,
    /// The application's facts as JSON
    #[arg(long, value_name = "FILE")]
    facts: Option<Input>,
    /// The person whom the agent acts for
    #[arg(long)]
    user: Option<String>,
    /// With --agent: an agent that delegated the call; repeat it for several, outermost first
    #[arg(long, value_name = "AGENT", requires = "agent")]
    parent: Vec<String>,
    /// A message that the user wrote in the session
    #[arg(long, value_name = "TEXT")]
    said: Vec<String>,
    /// A value that a tool vouched for, as JSON or else as text
    #[arg(long, value_name = "KIND=VALUE", value_parser = vouched)]
    vouched: Vec<Question>,
    /// A label of the session
    #[arg(long, value_name = "NAME")]
    labelled: Vec<String>,
    /// A counter's total before the call; the default is zero. A parent's is PARENT/COUNTER
    #[arg(long, value_name = "COUNTER=TOTAL", value_parser = total)]
    usage: Vec<(String, Decimal)>,
    /// The time of the decision, such as 2030-01-31T09:00:00Z; the default is now
    #[arg(long, value_name = "TIME")]
    now: Option<Time>,
}

impl Command {
    pub async fn run(self, out: Output) -> Result<ExitCode> {
        match self {
            Self::Eval(call) => return eval(&call.trial()?, out),
            Self::Explain { made_up: Some(call), .. } => {
                let trial = call.trial()?;
                return explain(&trial.decide(), &trial.explain(), out);
            }
            Self::Explain { call, .. } => {
                let gate = project::gate().await?;
                let call = gate.records().find_call(&call.unwrap_or_default()).await?;
                let (decision, rules) = gate.records().explain(call).await?;
                return explain(&decision, &rules, out);
            }
            Self::Lint { files, strict } => return lint(&files, strict, out),
            Self::Test { cases } => return test(&cases, out),
            Self::List { markdown: true } => lines(&author::reference(), out),
            Self::List { .. } if out.json => out.value(&author::built_in_packs()),
            Self::List { .. } => author::built_in_packs().iter().try_for_each(|pack| {
                out.line(&format!("{:<32}{:<4}{}", pack.id, pack.min_assurance, pack.description))
            }),
            Self::Schema { of } => {
                let format = match of {
                    Kind::Policy => Format::Policy,
                    Kind::Pack => Format::Pack,
                    Kind::Cases => Format::Cases,
                };
                lines(&format!("{:#}", format.schema()), out)
            }
        }?;
        Ok(ExitCode::SUCCESS)
    }
}

impl Call {
    fn trial(self) -> Result<Trial> {
        let now = self.now.unwrap_or_else(|| SystemTime::now().into());
        let mut trial = if let (Some(pack), Some(file)) = (&self.pack, &self.passport) {
            let trial = Trial::of_pack(pack, file.passport()?, now)?;
            for fault in trial.limit_faults() {
                output::note(&format!("warning: {file}: {fault}"));
            }
            trial
        } else {
            let (agent, tool) = self.agent.zip(self.tool).unwrap_or_default();
            let file = PolicyFile::load(&self.policy)?;
            let mut trial = Trial::of_tool(&file, &agent, &tool, now)?;
            trial.set_parents(&file, &self.parent)?;
            trial
        };
        trial.args = self.context.args()?;
        trial.facts = self.facts.as_ref().map_or_else(|| Ok(Args::empty()), Input::args)?;
        trial.caller.user = self.user;
        let labels = self.labelled.into_iter().map(Question::labelled);
        for question in self.vouched.into_iter().chain(labels) {
            warn_if_unread(&question.topic, &trial.policy);
            trial.memory.learn(0, Fact::Holds(question, None));
        }
        for message in self.said {
            trial.memory.learn(0, Fact::Said(message));
        }
        let counters = trial.counter_names();
        for (name, total) in self.usage {
            if !counters.contains(&name) {
                let hint = did_you_mean(&name, counters.iter().map(String::as_str));
                bail!("there is no counter `{name}`{hint}");
            }
            trial.usage.0.insert(name, total);
        }
        Ok(trial)
    }
}

/// A misspelt kind or label would change nothing, and the decision would not show why.
fn warn_if_unread(topic: &Topic, policy: &ToolPolicy) {
    let (what, name) = match topic {
        _ if policy.topics().any(|read| read == topic) => return,
        Topic::Said => return,
        Topic::Labelled(name) => ("label", name),
        Topic::Vouched(kind) => ("kind", kind),
    };
    let read = policy.topics().filter_map(|read| match (read, topic) {
        (Topic::Labelled(name), Topic::Labelled(_)) | (Topic::Vouched(name), Topic::Vouched(_)) => {
            Some(name.as_str())
        }
        _ => None,
    });
    let hint = did_you_mean(name, read);
    output::note(&format!("warning: no rule of this tool reads the {what} `{name}`{hint}"));
}

fn vouched(text: &str) -> Result<Question, &'static str> {
    let (kind, value) =
        text.split_once('=').ok_or("write a kind and a value, such as payee=DE89")?;
    let value = json::canonical(&json::parse(value).unwrap_or_else(|_| value.into()));
    Ok(Question { topic: Topic::Vouched(kind.into()), value })
}

fn total(text: &str) -> Result<(String, Decimal), &'static str> {
    let read =
        |(name, total): (&str, &str)| Some((name.into(), Decimal::from_str_exact(total).ok()?));
    text.split_once('=').and_then(read).ok_or("write a counter and a number, such as today=2500")
}

fn eval(trial: &Trial, out: Output) -> Result<ExitCode> {
    let decision = trial.decide();
    if out.json || !out.is_terminal() {
        out.value(&report(&decision, None))?;
    } else {
        show(&decision, out)?;
    }
    Ok(exit_code(&decision))
}

fn explain(decision: &Decision, rules: &[RuleTrace], out: Output) -> Result<ExitCode> {
    if out.json {
        out.value(&report(decision, Some(rules)))?;
        return Ok(exit_code(decision));
    }
    for RuleTrace { rule, parent, condition, holds, fault, values, .. } in rules {
        let whose = parent.as_ref().map(|it| format!(", for the parent {it}")).unwrap_or_default();
        let state = holds.map_or("FAULT", |holds| if holds { "HOLDS" } else { "no" });
        out.line(&format!("{state:<7}{rule}{whose}"))?;
        let values = values.iter().map(|(name, value)| format!("  {name} = {value}"));
        let details = condition.lines().map(String::from).chain(values).chain(fault.clone());
        details.into_iter().try_for_each(|detail| out.line(&format!("         {detail}")))?;
    }
    show(decision, out)?;
    Ok(exit_code(decision))
}

fn report(decision: &Decision, rules: Option<&[RuleTrace]>) -> Value {
    let Decision { verdict, code, message, rule, redacted, approval, reasons, .. } = decision;
    let fields = [
        ("decision", json!(verdict)),
        ("code", json!(code)),
        ("message", json!(message)),
        ("rule", json!(rule)),
        ("redacted", json!(redacted.as_ref().map(Args::value))),
        ("approval", json!(approval)),
        ("reasons", json!((!reasons.is_empty()).then_some(reasons))),
        ("requirements", json!(approval.as_ref().map(requirements::of_rule))),
        ("rules", json!(rules)),
    ];
    fields.into_iter().filter(|(_, value)| !value.is_null()).collect()
}

fn show(
    Decision { verdict, code, message, rule, redacted, approval, reasons, .. }: &Decision,
    out: Output,
) -> Result<()> {
    let by = rule
        .as_ref()
        .filter(|_| reasons.len() < 2)
        .map(|rule| format!(", by the rule `{rule}`"))
        .unwrap_or_default();
    out.line(&format!("{} {code}{by}", format!("{verdict:?}").to_uppercase()))?;
    match &reasons[..] {
        [] | [_] => out.line(message),
        all => all.iter().try_for_each(|it| out.line(&format!("{}: {}", it.rule, it.message))),
    }?;
    if let Some(rule) = approval.as_ref().filter(|_| *verdict == Verdict::Escalate) {
        out.line(&format!("It needs {}.", requirements::join(&requirements::of_rule(rule))))?;
    }
    redacted.iter().try_for_each(|args| out.line(&format!("It runs with {}", args.text())))
}

fn exit_code(decision: &Decision) -> ExitCode {
    ExitCode::from(match decision.verdict {
        Verdict::Allow => 0,
        Verdict::Deny => 3,
        Verdict::Escalate => 4,
    })
}

fn lint(files: &[PathBuf], strict: bool, out: Output) -> Result<ExitCode> {
    // The policy files among them tell which limits a passport among them may set.
    let loaded: Vec<_> = files.iter().filter_map(|file| PolicyFile::load(file).ok()).collect();
    let policies: Vec<_> =
        loaded.iter().flat_map(|file| file.tools.values()).map(AsRef::as_ref).collect();
    let (mut errors, mut warnings) = (Vec::new(), Vec::new());
    for file in files {
        match author::lint(file, &policies) {
            Ok(found) => warnings.extend(found),
            Err(error) => errors.push(error),
        }
    }
    if out.json {
        out.value(&json!({ "errors": errors, "warnings": warnings }))?;
    } else {
        errors.iter().for_each(|error| output::note(&format!("error: {error}")));
        warnings.iter().for_each(|warning| output::note(&format!("warning: {warning}")));
        out.line(&format!("errors: {}, warnings: {}", errors.len(), warnings.len()))?;
    }
    Ok(ExitCode::from(u8::from(!errors.is_empty() || strict && !warnings.is_empty())))
}

fn test(cases: &Path, out: Output) -> Result<ExitCode> {
    let results = author::run_cases(cases)?;
    let failures: Vec<_> =
        results.iter().filter_map(|it| Some((&it.name, it.failure.as_ref()?))).collect();
    let (passed, failed) = (results.len() - failures.len(), failures.len());
    if out.json {
        let failures =
            failures.iter().map(|(name, failure)| json!({ "case": name, "failure": failure }));
        out.value(
            &json!({ "passed": passed, "failed": failed, "failures": failures.collect::<Value>() }),
        )?;
    } else {
        failures
            .iter()
            .try_for_each(|(name, failure)| lines(&format!("FAILED {name}\n{failure}"), out))?;
        out.line(&format!("{passed} passed, {failed} failed"))?;
    }
    Ok(ExitCode::from(u8::from(failed > 0)))
}

fn lines(text: &str, out: Output) -> Result<()> {
    text.lines().try_for_each(|line| out.line(line))
}
