//! `permitslip policy apply`, `history`, `rollback` and `diff`: policies in the store.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use permitslip_core::{Time, Verdict};
use permitslip_gate::{Admin, Difference, Plan, PolicyFile, PolicyVersion};
use serde_json::json;

use crate::output::{self, Output};
use crate::project::{self, POLICY_FILE, Reason};
use crate::screen::{count, short, table};
use crate::{ladder, prompt};

#[derive(clap::Subcommand)]
#[expect(clippy::large_enum_variant, reason = "a process has one")]
pub enum Command {
    /// Make a policy file the active one, on every worker
    ///
    /// It first says what changes. At a terminal it asks before it voids waiting requests.
    Apply(Apply),
    /// List the policies that have been active: when, by whom, and what changed
    History,
    /// Make an earlier policy the active one again: its tools, and its file's passports
    ///
    /// Suspensions, revocations and freezes stay. A worker that starts with a file that was rolled
    /// back does not apply it.
    Rollback(Rollback),
    /// Decide past calls again under a draft, and list those that would change
    Diff(Diff),
    #[command(flatten)]
    Author(crate::author::Command),
}

#[derive(clap::Args)]
pub struct Apply {
    /// The policy file
    #[arg(default_value = POLICY_FILE)]
    file: PathBuf,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Args)]
pub struct Rollback {
    /// A version that `policy history` lists [default: the one before the active one]
    #[arg(id = "number", value_name = "VERSION")]
    version: Option<usize>,
    #[command(flatten)]
    options: Options,
}

/// The options of both commands that change the active policy.
#[derive(clap::Args)]
struct Options {
    /// Only say what would change
    #[arg(long)]
    dry_run: bool,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    reason: Reason,
}

#[derive(clap::Args)]
pub struct Diff {
    /// The draft
    #[arg(default_value = POLICY_FILE)]
    file: PathBuf,
    /// Leave out calls before this time, such as 2030-01-31T09:00:00Z
    #[arg(long, value_name = "TIME")]
    since: Option<Time>,
}

impl Command {
    pub async fn run(self, out: Output) -> Result<ExitCode> {
        match self {
            Self::Apply(apply) => apply.run(out).await,
            Self::History => history(out).await,
            Self::Rollback(rollback) => rollback.run(out).await,
            Self::Author(command) => return command.run(out).await,
            Self::Diff(diff) => diff.run(out).await,
        }?;
        Ok(ExitCode::SUCCESS)
    }
}

impl Apply {
    async fn run(self, out: Output) -> Result<()> {
        let (file, gate) = (PolicyFile::load(&self.file)?, project::gate().await?);
        let admin = self.options.reason.admin(&gate)?;
        self.options.change(&admin, &file, admin.apply(&file), out).await
    }
}

impl Rollback {
    async fn run(self, out: Output) -> Result<()> {
        let gate = project::gate().await?;
        let earlier = gate.records().earlier_policy(self.version).await?;
        let reason = match self.options.reason.reason.as_str() {
            "" => format!("rollback to version {}", earlier.version),
            given => format!("rollback to version {}: {given}", earlier.version),
        };
        let admin = self.options.reason.admin(&gate)?.because(&reason);
        output::note(&format!("Going back to version {}.", earlier.version));
        self.options.change(&admin, &earlier.file, admin.roll_back(&earlier), out).await
    }
}

impl Options {
    /// Says what `file` changes, and runs `apply` unless that is not wanted.
    async fn change(
        &self,
        admin: &Admin<'_>,
        file: &PolicyFile,
        apply: impl Future<Output = permitslip_gate::Result<Plan>>,
        out: Output,
    ) -> Result<()> {
        let mut plan = admin.plan(file).await?;
        ladder::warn(file);
        announce(&plan, file);
        if !self.dry_run {
            if !plan.voids.is_empty() && !self.yes && prompt::is_attended() {
                prompt::confirm("Apply it?")?;
            }
            plan = apply.await?;
        }
        let (Plan { tools, agents, voids, .. }, applied) =
            (&plan, !self.dry_run && !plan.is_empty());
        if out.json {
            out.value(
                &json!({ "applied": applied, "tools": tools, "agents": agents, "voids": voids }),
            )
        } else if applied {
            out.line(&format!(
                "Applied, voiding {}. Every worker now decides with it.",
                count(voids.len(), "request")
            ))
        } else if plan.is_empty() {
            out.line("This is the active policy already.")
        } else {
            out.line("Nothing was applied.")
        }
    }
}

fn announce(plan: &Plan, file: &PolicyFile) {
    let say = |kind: &str, name: &str, stays: bool| {
        output::note(&format!("{} {kind} {name:?}", if stays { "Sets" } else { "Removes" }));
    };
    plan.tools
        .iter()
        .for_each(|name| say("the policy of the tool", name, file.tools.contains_key(name)));
    plan.agents
        .iter()
        .for_each(|name| say("the passport of", name, file.passports.contains_key(name)));
    if !plan.is_empty() {
        let afresh = if plan.voids.is_empty() { "" } else { " Their calls are decided afresh." };
        output::note(&format!(
            "This voids {}.{afresh}",
            count(plan.voids.len(), "waiting request")
        ));
    }
}

async fn history(out: Output) -> Result<()> {
    let versions = project::gate().await?.records().policy_history().await?;
    let is_active = |it: &PolicyVersion| it.version == versions.len();
    if out.json {
        let as_json = |it: &PolicyVersion| {
            json!({
                "version": it.version, "active": is_active(it), "entry": it.entry,
                "time": it.time.to_string(), "actor": it.actor, "reason": it.reason,
                "file": it.file, "tools": it.tools, "agents": it.agents,
            })
        };
        return out.value(&versions.iter().map(as_json).collect::<Vec<_>>());
    }
    if versions.is_empty() {
        return out.line("No policy has been applied yet.");
    }
    let row = |it: &PolicyVersion| {
        let version = format!("{}{}", it.version, if is_active(it) { " (active)" } else { "" });
        let (tools, agents) = (names(&it.tools, "tool"), names(&it.agents, "agent"));
        [version, it.time.to_string(), it.actor.clone(), tools, agents, it.reason.clone()]
    };
    let rows: Vec<_> = versions.iter().map(row).collect();
    table(out, ["VERSION", "APPLIED", "BY", "TOOLS", "AGENTS", "REASON"], &rows)
}

/// A few names, or how many there are.
fn names(all: &BTreeSet<String>, noun: &str) -> String {
    match all.len() {
        0 => "-".into(),
        1 | 2 => all.iter().cloned().collect::<Vec<_>>().join(", "),
        many => count(many, noun),
    }
}

impl Diff {
    async fn run(self, out: Output) -> Result<()> {
        let (file, gate) = (PolicyFile::load(&self.file)?, project::gate().await?);
        let (mut diff, mut changed) =
            (gate.records().diff(&file, self.since.unwrap_or(Time(0))).await?, 0);
        while let Some(difference) = diff.next().await? {
            print(&difference, out)?;
            changed += 1;
        }
        let permitslip_gate::Diff { decided, erased, estimated, unheard, .. } = diff;
        if out.json {
            return out.value(&json!({ "decided": decided, "changed": changed, "erased": erased, "estimated": estimated, "unheard": unheard }));
        }
        out.line(&format!("{changed} of {} would change.", count(decided as usize, "call")))?;
        out.line(&format!("Erased, and so not decided again: {erased}."))?;
        if estimated > 0 {
            out.line(&format!(
                "Decided with an estimate, for a counter that was not kept then: {estimated}."
            ))?;
        }
        if unheard > 0 {
            out.line(&format!(
                "Decided without the user's words, which were not kept then: {unheard}."
            ))?;
        }
        Ok(())
    }
}

fn print(difference: &Difference, out: Output) -> Result<()> {
    let Difference { time, was, verdict, shown, draft, .. } = difference;
    let (call, tool) = (was.subject.call, &was.subject.tool);
    if out.json {
        return out.value(&json!({
            "call": call, "time": time.to_string(), "tool": tool, "agent": shown.caller.agent,
            "was": { "decision": verdict, "code": was.code },
            "draft": { "decision": draft.verdict, "code": draft.code, "message": draft.message },
        }));
    }
    let name = |verdict| match verdict {
        Verdict::Allow => "allow",
        Verdict::Deny => "deny",
        Verdict::Escalate => "escalate",
    };
    let change = format!("{} → {}", name(*verdict), name(draft.verdict));
    let why = if draft.code == was.code { "Other arguments are masked." } else { &draft.message };
    out.line(&format!("{}  {time}  {tool}  {change:16}  {why}", short(call)))
}
