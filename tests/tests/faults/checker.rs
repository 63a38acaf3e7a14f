//! Holds what the tools really did against the exported ledger.
//!
//! It reads plain JSON and imports nothing of the product. Every call of a run has an `order` of
//! its own in its arguments, so effects are matched to permits without trusting any id of the gate's.
//! Only a rejected call is made again with the same order.

mod approvals;
mod sessions;

use std::collections::{BTreeMap, BTreeSet};

pub use approvals::UNFOUNDED;
use approvals::{Approvals, Call, Checks};
use serde_json::Value;
pub use sessions::Origin;
use sessions::Sessions;

/// The run's policy, as the checker knows it. Amounts are in cents.
pub const WAITS_ABOVE: u64 = 5_000;
pub const NEEDS_TWO_ABOVE: u64 = 50_000;
pub const DENIED_ABOVE: u64 = 100_000;
/// What one agent's `refund` may pay one user in all.
pub const CAP: u64 = 150_000;
/// The agent that only delegates, and what all of its children together may refund to one user.
pub const PARENT: &str = "lead";
pub const PARENT_CAP: u64 = 60_000;
/// Each approver's groups.
pub const APPROVERS: [(&str, &[&str]); 3] =
    [("ann", &["finance"]), ("bob", &["finance", "legal"]), ("cy", &["legal"])];
/// The ledger's name for the caller's user.
pub const USER: &str = "(the user)";
/// The most later calls that one standing approval lets through.
pub const STANDING_CALLS: usize = 2;

/// What a run leaves behind, as JSON Lines.
#[derive(Debug, Clone)]
pub struct Evidence {
    /// The bundle that the gate exported, with its texts.
    pub ledger: Vec<Value>,
    /// The arguments of each payment, as the tool wrote them down.
    pub effects: Vec<Value>,
    /// What the callers and the approvers did and were told: `call`, `vote`, `edit` and `stuck`.
    pub journal: Vec<Value>,
}

/// The broken promises, each with what broke it.
pub type Findings = BTreeMap<&'static str, Vec<String>>;

pub struct Report {
    pub findings: Findings,
    /// How many refunds were decided by their session's memory alone, for each answer of it.
    pub origins: BTreeMap<Origin, u64>,
    /// How often each kind of approval, and each answer that lasts, came up.
    pub cases: BTreeMap<&'static str, u64>,
}

struct Permit {
    tool: String,
    args: Value,
    /// What the attempt reported, if it did.
    fate: Option<String>,
}

#[derive(Default)]
struct Checker {
    /// By order.
    permits: BTreeMap<u64, Vec<Permit>>,
    /// The order of each attempt of a call, and its place among that order's permits.
    attempts: BTreeMap<(String, u64), (u64, usize)>,
    approvals: Approvals,
    votes: BTreeSet<String>,
    /// The orders that have a decision.
    decided: BTreeSet<u64>,
    sessions: Sessions,
    origins: BTreeMap<Origin, u64>,
    findings: Findings,
}

pub fn lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

pub fn check(evidence: &Evidence) -> Report {
    let mut checker = Checker { sessions: Sessions::new(&evidence.journal), ..Checker::default() };
    let mut previous = "0".repeat(64);
    for line in evidence.ledger.iter().filter_map(|line| line.get("entry")) {
        let entry = embedded(&line["text"]);
        checker.expect(entry["prev_entry_hash"] == previous, "a broken chain", &entry["index"]);
        let hashed = format!("\0permitslip/entry/1\n{}", text(&line["text"]));
        previous =
            const_hex::encode(ring::digest::digest(&ring::digest::SHA256, hashed.as_bytes()));
        checker.read(&entry["body"], &line["detail"]["decision"], number(&entry["time"]));
    }
    let mut effects: BTreeMap<u64, Vec<Value>> = BTreeMap::new();
    for effect in &evidence.effects {
        effects.entry(order(effect)).or_default().push(without_nulls(effect));
    }
    checker.effects(&effects);
    checker.journal(&evidence.journal, &effects);
    Report { findings: checker.findings, origins: checker.origins, cases: checker.approvals.cases }
}

impl Checker {
    fn read(&mut self, body: &Value, texts: &Value, now: u64) {
        if texts["args"].is_string() {
            let args = without_nulls(&embedded(&texts["args"]));
            self.decision(body, &args);
            let call = Call::new(args.clone(), &mut self.sessions);
            let checks = if let Some(opened) = body.get("escalation").or(body.get("amendment")) {
                self.approvals.asked(opened, call, &texts["reading"]["reasons"], now)
            } else if let Some(permit) = body.get("permit") {
                self.permit(permit, call, now)
            } else {
                self.approvals.denied(&body["denial"], &call, now)
            };
            checks.into_iter().for_each(|(holds, finding)| self.expect(holds, finding, &args));
        } else if let Some(signed) = body.get("vote") {
            self.votes.insert(signed["proof"].to_string());
            self.approvals.voted(&signed["vote"]);
        } else if let Some(closure) = body.get("closure") {
            self.approvals.closed(closure, now);
        } else if let Some(revocation) = body.get("revocation") {
            self.approvals.revoked(revocation);
        } else if let Some(outcome) = body.get("outcome") {
            let attempt = (text(&outcome["call"]), number(&outcome["attempt"]));
            if let Some(&(order, place)) = self.attempts.get(&attempt) {
                self.permits.get_mut(&order).unwrap()[place].fate = Some(text(&outcome["fate"]));
                if outcome["fate"] == "done" {
                    self.sessions.done(order);
                }
            }
        }
    }

    fn permit(&mut self, permit: &Value, call: Call, now: u64) -> Checks {
        let (votes, mut checks) = self.approvals.permitted(permit, &call, now);
        let (subject, args) = (&permit["decision"]["subject"], call.args);
        let is_denied = cents(&args) > DENIED_ABOVE || args["note"].get("stolen").is_some();
        let doubt = self.sessions.origin(order(&args)).filter(|_| votes == 0);
        checks.extend([
            (!is_denied, "a denial that was lifted"),
            (doubt != Some(Origin::Stranger), "a stranger paid without a vote"),
            (doubt != Some(Origin::Labelled), "a label that was not heeded"),
        ]);
        self.sessions.permitted(order(&args));
        let attempt = (text(&subject["call"]), number(&permit["approved_for"]["attempt"]));
        let permits = self.permits.entry(order(&args)).or_default();
        self.attempts.insert(attempt, (order(&args), permits.len()));
        permits.push(Permit { tool: text(&subject["tool"]), args, fate: None });
        checks
    }

    /// A small refund waits only if its session gives a reason. So memory that was lost shows here,
    /// and so does a label from another session.
    fn decision(&mut self, body: &Value, args: &Value) {
        self.sessions.decided(order(args));
        let (is_first, waits) =
            (self.decided.insert(order(args)), body.get("escalation").is_some());
        let is_up_to_memory = cents(args) <= WAITS_ABOVE && (waits || body.get("permit").is_some());
        if is_first
            && is_up_to_memory
            && let Some(origin) = self.sessions.origin(order(args))
        {
            self.expect(!waits || origin.needs_approval(), "a request without a reason", args);
            *self.origins.entry(origin).or_default() += 1;
        }
    }

    fn effects(&mut self, effects: &BTreeMap<u64, Vec<Value>>) {
        let permits = std::mem::take(&mut self.permits);
        for (order, effects) in effects {
            let permits = permits.get(order).map_or(&[][..], Vec::as_slice);
            // A permit that was given back covers nothing.
            let used = permits.iter().filter(|it| it.fate.as_deref() != Some("no_effect")).count();
            self.expect(effects.len() <= used, "an effect without a permit", order);
            // `transfer` says that repeating it is safe.
            let may_repeat = permits.first().is_some_and(|it| it.tool == "transfer");
            self.expect(effects.len() == 1 || may_repeat, "an effect twice", order);
            let fit = effects.iter().all(|effect| permits.iter().any(|it| it.args == *effect));
            self.expect(fit || permits.is_empty(), "an effect with other arguments", order);
        }
        for (order, permits) in &permits {
            let is_done = permits.iter().any(|it| it.fate.as_deref() == Some("done"));
            self.expect(!is_done || effects.contains_key(order), "done without an effect", order);
        }
    }

    fn journal(&mut self, journal: &[Value], effects: &BTreeMap<u64, Vec<Value>>) {
        let of = |kind| journal.iter().filter_map(move |line| line.get(kind));
        for workflow in of("stuck") {
            self.expect(false, "a stuck workflow", workflow);
        }
        for vote in of("vote") {
            let (is_kept, order) = (self.votes.contains(&vote["proof"].to_string()), order(vote));
            self.expect(is_kept, "an acknowledged vote lost", order);
            let is_heeded = vote["verdict"] == "approve" || !effects.contains_key(&order);
            self.expect(is_heeded, "an effect after a rejection", order);
        }
        let edits: BTreeMap<_, _> =
            of("edit").map(|args| (order(args), without_nulls(args))).collect();
        let (mut paid, mut tickets) = (BTreeMap::<_, u64>::new(), BTreeSet::new());
        for call in of("call") {
            let (args, told, order) = (&call["args"], &call["told"], order(&call["args"]));
            let own = effects.get(&order).map_or(&[][..], Vec::as_slice);
            let is_asked = |effect: &Value| effect == args || edits.get(&order) == Some(effect);
            self.expect(own.iter().all(is_asked), "an effect that nobody asked for", order);
            let is_true = told.get("done").is_none() || !own.is_empty();
            self.expect(is_true, "told of an effect that did not happen", order);
            let is_true = told.get("refused").is_none() || own.is_empty();
            self.expect(is_true, "refused, and had its effect", call);
            for effect in own {
                if call["tool"] == "refund" {
                    for agent in call["parents"].as_array().unwrap().iter().chain([&call["agent"]])
                    {
                        *paid.entry((text(agent), text(&call["user"]))).or_default() +=
                            cents(effect);
                    }
                } else if call["tool"] == "payout" {
                    let is_first = tickets.insert(effect["note"]["ticket"].to_string());
                    self.expect(is_first, "a `once_per` key used twice", order);
                }
            }
        }
        for ((agent, user), cents) in paid {
            let (cap, finding) = match agent.as_str() {
                PARENT => (PARENT_CAP, "a parent's cap exceeded"),
                _ => (CAP, "a cap exceeded"),
            };
            self.expect(cents <= cap, finding, format!("{user} got {cents} from {agent}"));
        }
    }

    fn expect(&mut self, holds: bool, finding: &'static str, about: impl ToString) {
        if !holds {
            self.findings.entry(finding).or_default().push(about.to_string());
        }
    }
}

fn embedded(json: &Value) -> Value {
    serde_json::from_str(json.as_str().unwrap()).unwrap()
}

/// A typed value spells out the fields that a call left out.
fn without_nulls(args: &Value) -> Value {
    let mut fields = args.as_object().unwrap().clone();
    fields.retain(|_, value| !value.is_null());
    fields.into()
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}

fn number(value: &Value) -> u64 {
    value.as_u64().unwrap()
}

fn order(args: &Value) -> u64 {
    number(&args["order"])
}

fn cents(args: &Value) -> u64 {
    number(&args["cents"])
}
