//! The ledger's entries in words, and how a call ended.

use permitslip_core::{
    AttemptStatus, Body, CallStatus, Change, Choice, Closed, Finding, Omitted, Outcome, Output,
    Proof, SignedVote, Status, Time,
};
use permitslip_gate::{CallView, Record};

/// One entry, for a reader who is not an engineer.
pub(crate) struct Step {
    pub time: Time,
    pub what: String,
    /// A reason or an error, in the words of whoever gave it.
    pub note: String,
    pub tone: &'static str,
}

/// How a request or a call stands.
pub(crate) struct Banner {
    pub title: &'static str,
    pub text: String,
    pub tone: &'static str,
}

impl Step {
    /// A call's story. An edit is one step, though it takes two entries.
    pub fn all(records: &[Record]) -> Vec<Self> {
        let is_edit = |at| {
            records
                .get(at)
                .is_some_and(|it: &Record| matches!(it.entry.body, Body::Amendment { .. }))
        };
        let is_rejected = records
            .iter()
            .any(|it| matches!(it.entry.body, Body::Closure { state: Closed::Rejected, .. }));
        let step = |record: &Record| match &record.entry.body {
            Body::Revocation { actor, .. } => {
                let did = if is_rejected {
                    "took the rejection back"
                } else {
                    "ended the standing approval"
                };
                Self { what: format!("{actor} {did}"), ..Self::of(record) }
            }
            _ => Self::of(record),
        };
        records
            .iter()
            .zip(1..)
            .filter(|&(_, next)| !is_edit(next))
            .map(|(it, _)| step(it))
            .collect()
    }

    /// A tool's result is never shown: approving a call gives no right to what it returns.
    pub fn of(record: &Record) -> Self {
        let text = record.detail.as_ref().map_or("", |detail| detail.text());
        let agent = record.plaintext().map_or("An agent", |it| it.caller.agent.as_str());
        let tool = record.entry.body.decision().map_or("", |it| it.subject.tool.as_str());
        let (what, note, tone) = match &record.entry.body {
            Body::Permit(grant)
                if grant.approval.as_ref().is_some_and(|it| it.standing.is_some()) =>
            {
                (format!("{agent} was permitted to run {tool} by a standing approval"), "", "good")
            }
            Body::Permit(_) => (format!("{agent} was permitted to run {tool}"), "", "good"),
            Body::Denial(_) => (format!("{agent} was denied {tool}"), text, "bad"),
            Body::Escalation { .. } => (format!("{agent} asked to run {tool}"), "", "plain"),
            Body::Amendment { actor, .. } => (format!("{actor} edited the details"), "", "warn"),
            Body::Repeat { .. } => {
                (format!("{agent} repeated a call of {tool}, which did not run again"), "", "plain")
            }
            Body::Vote(signed) => {
                let tone = if signed.vote.verdict == Choice::Approve { "good" } else { "bad" };
                (vote(signed), text, tone)
            }
            Body::Closure { state, .. } => match state {
                Closed::Approved => ("The request was approved".into(), "", "good"),
                Closed::Rejected => ("The request was rejected".into(), "", "bad"),
                Closed::Expired => ("The request expired".into(), "", "warn"),
                Closed::Withdrawn => ("The request was withdrawn".into(), text, "plain"),
                Closed::Void => ("The request became void".into(), text, "plain"),
            },
            Body::Outcome { fate, .. } => match fate {
                AttemptStatus::Done => ("The tool finished".into(), "", "good"),
                AttemptStatus::HandedOver => {
                    ("The permit was handed over; no outcome will be reported".into(), "", "plain")
                }
                AttemptStatus::Failed => ("The tool failed".into(), text, "bad"),
                AttemptStatus::NoEffect => {
                    ("The tool failed and changed nothing".into(), text, "warn")
                }
                AttemptStatus::Unknown => {
                    ("The tool could not say what it did".into(), text, "warn")
                }
            },
            Body::Revocation { actor, .. } => (
                format!("{actor} ended a standing approval, or took a rejection back"),
                "",
                "plain",
            ),
            Body::Redemption { .. } => ("The permit was redeemed".into(), "", "plain"),
            Body::Settlement { .. } => ("The call was given up".into(), text, "warn"),
            Body::Resolution { actor, .. } => {
                (format!("{actor} checked the outcome"), text, "plain")
            }
            Body::Erasure { actor, reason, .. } => {
                (format!("{actor} erased the texts of past calls"), reason.as_str(), "plain")
            }
            Body::Change(it) => {
                (format!("{} {}", it.actor, change(&it.to)), it.reason.as_str(), "plain")
            }
        };
        Self { time: record.entry.time, what, note: note.into(), tone }
    }
}

impl Banner {
    pub fn new(title: &'static str, text: &str, tone: &'static str) -> Self {
        Self { title, text: text.into(), tone }
    }

    /// How a call stands now.
    pub fn of(call: &CallView) -> Self {
        let Some(outcome) = &call.outcome else { return Self::of_status(call.status) };
        match outcome {
            _ if call.repeats.is_some() => Self::new(
                "Did not run again",
                "It repeats an earlier call, and the agent was given that call's outcome.",
                "plain",
            ),
            Outcome::Done(Output { result: Err(Omitted::HandedOver), .. }) => Self::new(
                "Handed over",
                "The agent was told to go ahead. It does not report outcomes.",
                "good",
            ),
            Outcome::Done(_) => Self::new("Done", "The tool ran and finished.", "good"),
            Outcome::Refused(refusal) => {
                Self::new("Did not run", &crate::text::sentence_case(&refusal.message), "bad")
            }
            Outcome::Failed(error) => {
                Self::new("Failed", &crate::text::sentence_case(error.as_str()), "bad")
            }
            Outcome::Unknown(_) => {
                let text =
                    "The tool started and never reported. It may or may not have done its work.";
                Self::new("Outcome unknown", text, "warn")
            }
        }
    }

    fn of_status(status: CallStatus) -> Self {
        let (title, tone) = match status {
            CallStatus::Approved(_) => {
                let text = "The agent may go ahead. The outcome will show here.";
                return Self::new("Approved", text, "good");
            }
            CallStatus::Running(_) => ("Running", "good"),
            CallStatus::AwaitingVotes => ("Waiting", "plain"),
            CallStatus::Frozen => ("Frozen", "warn"),
            CallStatus::AgentStopped => ("Agent stopped", "warn"),
            CallStatus::ApprovalExpired(_) => ("Approval ran out", "warn"),
            CallStatus::Retrying => ("Trying again", "warn"),
            CallStatus::Void => ("Void", "plain"),
            CallStatus::Ended | CallStatus::Unknown => ("Ended", "plain"),
        };
        Self::new(title, &format!("The call {status}."), tone)
    }
}

fn vote(signed: &SignedVote) -> String {
    let vote = &signed.vote;
    let how = match signed.proof {
        Proof::Passkey(_) => "with a passkey",
        Proof::Ed25519(_) => "with their own key",
        Proof::Attested(_) => "while signed in",
        Proof::Application(_) => "in an application, which vouches for them",
    };
    if vote.request == Finding::id(vote.subject.call) {
        return format!("{} confirmed {how} that the call did nothing", vote.approver);
    }
    let (who, did) = match (signed.is_users(), vote.verdict) {
        (true, Choice::Approve) => ("The user", "confirmed"),
        (true, Choice::Reject) => ("The user", "declined"),
        (false, Choice::Approve) => (&*vote.approver, "approved"),
        (false, Choice::Reject) => (&*vote.approver, "rejected"),
    };
    let standing = vote.standing.map(|it| crate::text::length(it.lasts));
    let standing = standing.map(|it| format!(", and chose a standing approval of {it}"));
    format!("{who} {did} {how}{}", standing.unwrap_or_default())
}

fn change(change: &Change) -> String {
    match change {
        Change::Key(key) => {
            format!("{} a {} key", if key.retired { "retired" } else { "added" }, key.role.name())
        }
        Change::Policy { .. } => "applied a policy".into(),
        Change::Passport { agent, holding: Some(_) } => format!("issued the passport of {agent}"),
        Change::Passport { agent, holding: None } => format!("withdrew the passport of {agent}"),
        Change::Status { agent, status: Status::Active } => format!("resumed {agent}"),
        Change::Status { agent, status: Status::Draft } => format!("made {agent} a draft"),
        Change::Status { agent, status } => format!("{status} {agent}"),
        Change::Freeze { frozen, tool } => {
            format!(
                "{} {}",
                if *frozen { "froze" } else { "thawed" },
                tool.as_deref().unwrap_or("all tools")
            )
        }
        Change::Approver(approver) => format!("set up the approver {}", approver.name),
        Change::ApproverRemoved(name) => format!("removed the approver {name}"),
        Change::ApiKey(key) => {
            let kind = if key.application { "application" } else { "API" };
            format!("made the {kind} key {} for {}", key.name, key.agents.join(", "))
        }
        Change::ApiKeyRevoked(name) => format!("revoked the API key {name}"),
    }
}
