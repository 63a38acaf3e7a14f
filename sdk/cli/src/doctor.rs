//! `permitslip doctor`: looks a set-up over, and says what to do about each fault.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use permitslip_core::{ApprovalRule, Role, Status};
use permitslip_gate::{Active, Backlog, Error, Gate, PolicyFile};
use permitslip_relay::Anchor;
use serde::Serialize;
use serde_json::json;

use crate::operate::frozen_tools;
use crate::output::Output;
use crate::project::{self, POLICY_FILE};
use crate::requirements::shortage;
use crate::screen::{Screen, count, span};

/// How far a courier or another machine's clock may be off before it counts.
const SLACK: Duration = Duration::from_mins(1);

/// How far an anchor may lag before it counts, as in the example alerts.
const ANCHOR_SLACK: Duration = Duration::from_mins(15);

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Level {
    Ok,
    /// It may be meant, or waits for a person.
    Warn,
    /// Calls are held up, or a promise does not hold.
    Fail,
}

#[derive(Serialize)]
struct Finding {
    check: &'static str,
    level: Level,
    message: String,
}

#[derive(Default)]
struct Doctor(Vec<Finding>);

pub async fn run(out: Output) -> Result<ExitCode> {
    let mut doctor = Doctor::default();
    if let Err(error) = doctor.examine().await {
        doctor.say("set-up", Level::Fail, format!("{error:#}"));
    }
    let is_well = doctor.0.iter().all(|finding| finding.level != Level::Fail);
    if out.json {
        out.value(&json!({ "ok": is_well, "findings": doctor.0 }))?;
    } else {
        let mut screen = Screen::new();
        for Finding { check, level, message } in &doctor.0 {
            let level = match level {
                Level::Ok => "ok",
                Level::Warn => "warn",
                Level::Fail => "FAIL",
            };
            screen.field(level, format!("{check}: {message}"));
        }
        screen.print(out)?;
    }
    Ok(if is_well { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

impl Doctor {
    async fn examine(&mut self) -> Result<()> {
        let gate = project::gate().await?;
        let active = gate.records().active().await?;
        self.store(&gate).await?;
        self.keys(&gate).await?;
        self.policy(&gate, &active).await?;
        self.approvers(&active);
        self.backlogs(&gate).await?;
        self.anchors(&gate).await
    }

    async fn store(&mut self, gate: &Gate) -> Result<()> {
        let (records, store) = (gate.records(), project::setup().store_name());
        let size = records.head().await?.size();
        self.say("store", Level::Ok, format!("{store} holds {size} entries"));
        if let Some(encoding) = records.narrow_encoding().await? {
            let message = format!(
                "the database's encoding is {encoding}, so a call with other characters fails; restore a dump into a UTF8 database"
            );
            self.say("store", Level::Fail, message);
        }
        let last = records.entries(size.saturating_sub(1), 1).await?;
        let behind = last.first().map(|last| last.entry.time.since(gate.now()));
        if let Some(behind) = behind.filter(|behind| *behind > SLACK) {
            let message = format!(
                "the last entry is {} in the future; set every machine's clock",
                span(behind)
            );
            self.say("clock", Level::Fail, message);
        }
        Ok(())
    }

    async fn keys(&mut self, gate: &Gate) -> Result<()> {
        let mut held = Vec::new();
        for role in [Role::Registry, Role::Gate, Role::Token, Role::Record] {
            held.extend(gate.holds(role).await?.then(|| role.name()));
        }
        let names = if held.is_empty() { "no current key".into() } else { held.join(", ") };
        self.say("keys", Level::Ok, format!("the key folder holds {names}"));
        if held.contains(&"gate") && !held.contains(&"token") {
            self.say("keys", Level::Fail, "a worker needs token.key too, or no approved call runs");
        }
        Ok(())
    }

    async fn policy(&mut self, gate: &Gate, active: &Active) -> Result<()> {
        let (authority, path) = (active.authority(), Path::new(POLICY_FILE));
        let (tools, agents) = (active.tools().len(), authority.passports().len());
        self.say(
            "policy",
            Level::Ok,
            format!("{} and {} are active", count(tools, "tool"), count(agents, "agent")),
        );
        match path.exists().then(|| PolicyFile::load(path)) {
            Some(Err(error)) => self.say(
                "policy",
                Level::Fail,
                error.to_string().lines().next().unwrap_or_default(),
            ),
            Some(Ok(file)) if !gate.admin("").plan(&file).await?.is_empty() => {
                self.say(
                    "policy",
                    Level::Warn,
                    format!("{POLICY_FILE} differs; see `permitslip policy apply`"),
                );
            }
            _ => {}
        }
        for (name, policy) in active.tools() {
            if policy.binding().is_none() {
                self.say(
                    "policy",
                    Level::Fail,
                    format!("that of {name:?} is unreadable, so its calls are denied"),
                );
            } else if policy.observed() {
                self.say(
                    "policy",
                    Level::Warn,
                    format!("{name:?} is only observed: its rules stop no call"),
                );
            }
        }
        for agent in authority.passports().keys() {
            let status = active
                .standing(agent)
                .map(|standing| crate::passport::status(standing, gate.now()));
            let status = status.unwrap_or_else(|| "unreadable".into());
            if status != "active" && authority.hold(agent) != Some(Status::Revoked) {
                self.say("passports", Level::Warn, format!("that of {agent:?} is {status}"));
            }
        }
        frozen_tools(authority)
            .into_iter()
            .for_each(|frozen| self.say("freeze", Level::Warn, frozen));
        Ok(())
    }

    fn approvers(&mut self, active: &Active) {
        let authority = active.authority();
        let people: Vec<_> =
            authority.approvers().filter(|it| !it.credentials.is_empty()).collect();
        self.say("approvers", Level::Ok, format!("{} can vote", people.len()));
        let has_application = authority.api_keys().values().any(|key| key.application);
        let fix = "see `permitslip approver add`";
        for (name, policy) in active.tools() {
            let alone: BTreeSet<_> =
                policy.approvals().filter_map(|rule| shortage(rule, &people)).collect();
            for lack in &alone {
                self.say("approvers", Level::Fail, format!("{name:?} can need {lack}; {fix}"));
            }
            // The rules' conditions may exclude each other, so this is only a warning.
            let together = policy.approvals().cloned().reduce(|all, next| all.and(&next));
            if let Some(lack) =
                together.filter(|_| alone.is_empty()).and_then(|rule| shortage(&rule, &people))
            {
                let message = format!(
                    "if its rules hold together, {name:?} needs different people for {lack}; {fix}"
                );
                self.say("approvers", Level::Warn, message);
            }
            if !has_application && policy.approvals().any(ApprovalRule::needs_user) {
                let message = format!(
                    "{name:?} can need the user's confirmation, and no application can pass that on; \
                     see `permitslip api-key add --application`"
                );
                self.say("approvers", Level::Warn, message);
            }
        }
    }

    async fn backlogs(&mut self, gate: &Gate) -> Result<()> {
        let health = gate.records().health().await?;
        let age = |backlog: Backlog| backlog.since.map(|since| gate.now().since(since));
        let oldest = age(health.requests).map(|age| format!(", the oldest for {}", span(age)));
        self.say(
            "requests",
            Level::Ok,
            format!("{} waiting{}", health.requests.count, oldest.unwrap_or_default()),
        );
        if let Some(age) = age(health.signals).filter(|age| *age > SLACK) {
            let message = format!(
                "one has been undelivered for {}; is a worker up, and Temporal?",
                span(age)
            );
            self.say("votes", Level::Fail, message);
        }
        if health.unknown.count > 0 {
            let message = format!("{} unknown; see `permitslip pending`", health.unknown.count);
            self.say("outcomes", Level::Warn, message);
        }
        Ok(())
    }

    async fn anchors(&mut self, gate: &Gate) -> Result<()> {
        let (own, known) = (Anchor::from_env("")?, gate.records().anchored().await?);
        if own.is_empty() && known.is_empty() {
            self.say(
                "anchors",
                Level::Ok,
                "none is set, so a restored or rewritten store would not show",
            );
        }
        for anchor in &own {
            let noted = known.iter().find(|it| it.anchor == anchor.place());
            let noted = noted.and_then(|it| it.last.as_ref()).map_or(0, |it| it.0.tree().size);
            let (level, message) = held_against(gate, anchor, noted).await?;
            self.say("anchors", level, message);
        }
        for state in &known {
            let place = &state.anchor;
            if own.iter().all(|anchor| anchor.place() != place) {
                let message = format!(
                    "{place} was not read, since this machine's relay.toml does not name it"
                );
                self.say("anchors", Level::Warn, message);
            }
            let lag = state.behind_since.map(|since| gate.now().since(since));
            if let Some(lag) = lag.filter(|lag| *lag > ANCHOR_SLACK) {
                let message =
                    format!("{place} lags by {}; is `permitslip serve` running?", span(lag));
                self.say("anchors", Level::Warn, message);
            }
        }
        Ok(())
    }

    fn say(&mut self, check: &'static str, level: Level, message: impl Into<String>) {
        self.0.push(Finding { check, level, message: message.into() });
    }
}

/// Holds the store against an anchor that it believes to vouch for `noted` entries.
async fn held_against(gate: &Gate, anchor: &Anchor, noted: u64) -> Result<(Level, String)> {
    let (place, latest) = match anchor.latest().await {
        Ok(latest) => (anchor.place(), latest),
        Err(cause) => return Ok((Level::Fail, cause.to_string())),
    };
    let size = latest.as_ref().map_or(0, |it| it.tree().size);
    if size < noted {
        return Ok((Level::Fail, format!("{place} has lost its checkpoint of {noted} entries")));
    }
    let Some(latest) = latest else {
        return Ok((
            Level::Warn,
            format!("{place} holds no checkpoint; see `permitslip audit anchor`"),
        ));
    };
    match gate.records().check_against(&latest).await {
        Ok(()) => Ok((Level::Ok, format!("{place} vouches for {size} entries"))),
        Err(fault @ Error::Ledger { .. }) => Ok((Level::Fail, format!("against {place}, {fault}"))),
        Err(error) => Err(error.into()),
    }
}
