//! What the run's callers and approvers did and were told, and how often each thing happened.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::PathBuf;

use permitslip::{Caller, Outcome};
use permitslip_core::CastVote;
use permitslip_gate::Texts;
use permitslip_tests::{Plan, Rig};
use serde_json::{Value, json};

use crate::checker::{Evidence, lines};

#[derive(Default)]
pub struct Journal {
    lines: RefCell<Vec<Value>>,
    counts: RefCell<BTreeMap<String, u64>>,
}

impl Journal {
    pub fn note(&self, line: Value) {
        self.lines.borrow_mut().push(line);
    }

    pub fn acknowledged(&self, order: &Value, vote: &CastVote) {
        let (proof, verdict) = (&vote.signed.proof, vote.signed.vote.verdict);
        self.note(json!({ "vote": { "order": order, "proof": proof, "verdict": verdict } }));
        self.tally("votes acknowledged");
    }

    /// Notes a workflow's calls, with the outcomes of those that have one.
    pub fn calls(&self, workflow: &str, plan: &Plan, outcomes: &[Outcome]) {
        let Caller { agent, parents, session, user, .. } = &plan.caller;
        let session = session.as_deref().unwrap_or(workflow);
        for (place, step) in plan.turns.iter().flatten().enumerate() {
            let tool = if step.is_activity { "Payments::refund" } else { &step.tool };
            let args: Value = step.args.parse().unwrap();
            let told = outcomes.get(place);
            self.note(json!({ "call": {
                "agent": agent, "parents": parents, "user": user, "session": session,
                "said": step.said, "tool": tool, "args": args, "told": told,
            }}));
            let kind = match told {
                None => continue,
                Some(Outcome::Done(_)) => "done",
                Some(Outcome::Refused(why)) if why.message.contains("parent agent") => {
                    "over the parent's cap"
                }
                Some(Outcome::Refused(why)) => &why.code,
                Some(Outcome::Failed(_)) => "failed",
                Some(Outcome::Unknown(_)) => "unknown",
            };
            self.tally(&format!("told: {kind}"));
            self.tally("calls answered");
        }
    }

    pub fn tally(&self, what: &str) {
        *self.counts.borrow_mut().entry(what.into()).or_default() += 1;
    }

    pub fn count(&self, what: &str) -> u64 {
        self.counts.borrow().get(what).copied().unwrap_or_default()
    }

    pub fn counts(&self) -> String {
        self.counts.borrow().iter().map(|(what, count)| format!("{count:>8}  {what}\n")).collect()
    }

    /// The effects are read first, so a tool that still runs cannot seem to lack its permit.
    pub async fn evidence(&self, rig: &Rig) -> Evidence {
        let (effects, mut bundle) = (lines(&rig.bank().read("refunds")), Vec::new());
        rig.gate.records().export(Texts::Included, &mut bundle, |_, _| {}).await.unwrap();
        let ledger = lines(&String::from_utf8(bundle).unwrap());
        Evidence { ledger, effects, journal: self.lines.borrow().clone() }
    }
}

/// Writes the evidence to a folder that stays.
pub fn keep(Evidence { ledger, effects, journal }: &Evidence) -> PathBuf {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap().keep();
    for (name, lines) in [("ledger", ledger), ("effects", effects), ("journal", journal)] {
        let text: String = lines.iter().map(|line| format!("{line}\n")).collect();
        std::fs::write(folder.join(name).with_extension("jsonl"), text).unwrap();
    }
    folder
}
