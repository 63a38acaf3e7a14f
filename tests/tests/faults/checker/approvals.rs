//! Who had to approve each call, and which earlier answers still held, at each point of the ledger.
//!
//! A call's reasons and requirements are worked out here from its arguments. The rule, the scope and
//! the count that the gate recorded are never read.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{
    APPROVERS, NEEDS_TWO_ABOVE, Origin, STANDING_CALLS, Sessions, USER, WAITS_ABOVE, cents, number,
    order, text,
};

/// A promise, and whether it was kept.
pub type Checks = Vec<(bool, &'static str)>;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Reason {
    Large,
    Huge,
    Stranger,
    Labelled,
    Contract,
    Personal,
    Urgent,
}

/// A seat's group, and its number within that group.
type Seat = (&'static str, u8);

/// A decision's call.
pub struct Call {
    pub args: Value,
    /// Its agent, parents, user, session and tool, as the journal has them.
    scope: [Value; 5],
    reasons: BTreeSet<Reason>,
    /// For how many milliseconds approvers were told to let later calls through.
    stands_for: u64,
}

struct Request {
    call: Call,
    seats: BTreeSet<Seat>,
    /// Who approved, and whether they chose a standing approval.
    votes: BTreeMap<String, bool>,
    approved_at: Option<u64>,
    is_ended: bool,
    /// The orders that its standing approval has let through.
    let_through: BTreeSet<u64>,
}

#[derive(Default)]
pub struct Approvals {
    requests: BTreeMap<String, Request>,
    /// By order: the seats from before an edit, and its editor if it brought a new reason.
    edits: BTreeMap<u64, (BTreeSet<Seat>, Option<String>)>,
    /// By order: the request that was rejected, and until when that holds. Calls with the same
    /// arguments have the same order, and the same session.
    rejections: BTreeMap<u64, (String, u64)>,
    /// How often each case came up.
    pub cases: BTreeMap<&'static str, u64>,
}

impl Call {
    pub fn new(args: Value, sessions: &mut Sessions) -> Self {
        let is_stranger = sessions.origin(order(&args)) == Some(Origin::Stranger);
        let is_labelled = sessions.is_labelled(order(&args));
        let asked = sessions.call(order(&args));
        let has = |key| asked["tool"] == "refund" && args["note"].get(key).is_some();
        let reasons = [
            (cents(&args) > WAITS_ABOVE, Reason::Large),
            (cents(&args) > NEEDS_TWO_ABOVE, Reason::Huge),
            (is_stranger, Reason::Stranger),
            (is_labelled && has("outside"), Reason::Labelled),
            (has("contract"), Reason::Contract),
            (has("personal"), Reason::Personal),
            (has("urgent"), Reason::Urgent),
        ];
        Self {
            scope: ["agent", "parents", "user", "session", "tool"].map(|key| asked[key].clone()),
            reasons: reasons.into_iter().filter_map(|(holds, it)| holds.then_some(it)).collect(),
            stands_for: asked["args"]["note"]["stands_ms"].as_u64().unwrap_or_default(),
            args,
        }
    }

    fn seats(&self) -> BTreeSet<Seat> {
        let seats = |reason: &Reason| match reason {
            Reason::Huge => vec![("finance", 1), ("finance", 2)],
            Reason::Contract => vec![("legal", 1)],
            Reason::Personal => vec![(USER, 1)],
            _ => vec![("finance", 1)],
        };
        self.reasons.iter().flat_map(seats).collect()
    }

    /// Whether a standing approval of this call has `later` in its scope, whatever its reasons.
    fn covers(&self, later: &Self) -> bool {
        let is_same = |key| self.args["note"][key] == later.args["note"][key];
        self.scope == later.scope
            && is_same("vendor")
            && (is_same("account") || !self.reasons.contains(&Reason::Stranger))
            && (cents(&later.args) <= cents(&self.args) || !self.reasons.contains(&Reason::Large))
    }
}

impl Approvals {
    /// Takes in an escalation or an amendment. `shown` is its list of reasons.
    pub fn asked(&mut self, opened: &Value, call: Call, shown: &Value, now: u64) -> Checks {
        let order = order(&call.args);
        if let Some(old) = self.requests.get(&text(&opened["replaces"])) {
            let is_new = !call.reasons.is_subset(&old.call.reasons);
            self.edits.insert(order, (old.seats.clone(), is_new.then(|| text(&opened["actor"]))));
        }
        let mut seats = call.seats();
        seats.extend(self.edits.get(&order).iter().flat_map(|(floor, _)| floor));
        let shown = shown.as_array().into_iter().flatten().map(|it| text(&it["rule"]));
        let checks = vec![
            (BTreeSet::from_iter(shown).len() >= call.reasons.len(), "a reason that was not shown"),
            (!self.is_rejected(order, now), "a rejection that did not hold"),
        ];
        let is_spent = |it: &Request| {
            it.let_through.len() == STANDING_CALLS
                && it.call.covers(&call)
                && call.reasons.is_subset(&it.call.reasons)
        };
        self.count(self.requests.values().any(is_spent), "asked once a count was reached");
        let (votes, approved_at, is_ended, let_through) = Default::default();
        let request = Request { call, seats, votes, approved_at, is_ended, let_through };
        self.requests.insert(text(&opened["request"]), request);
        checks
    }

    pub fn voted(&mut self, vote: &Value) {
        let request = self.requests.get_mut(&text(&vote["request"]));
        if let Some(request) = request.filter(|_| vote["verdict"] == "approve") {
            request.votes.insert(text(&vote["approver"]), vote.get("standing").is_some());
        }
    }

    pub fn closed(&mut self, closure: &Value, now: u64) {
        let id = text(&closure["request"]);
        let Some(request) = self.requests.get_mut(&id) else {
            return;
        };
        match closure["state"].as_str() {
            Some("approved") => request.approved_at = Some(now),
            Some("rejected") => {
                let within = if request.call.scope[4] == "payout" { 5_000 } else { 86_400_000 };
                self.rejections.insert(order(&request.call.args), (id, now + within));
            }
            _ => request.is_ended = true,
        }
    }

    pub fn revoked(&mut self, revocation: &Value) {
        let id = text(&revocation["request"]);
        self.requests.get_mut(&id).into_iter().for_each(|it| it.is_ended = true);
        let rejections = self.rejections.len();
        self.rejections.retain(|_, (request, _)| *request != id);
        self.count(self.rejections.len() < rejections, "rejections taken back");
    }

    pub fn denied(&mut self, denial: &Value, call: &Call, now: u64) -> Checks {
        let is_repeat = denial["code"] == "permitslip.rejected";
        self.count(is_repeat, "refused by an earlier rejection");
        let holds = self.is_rejected(order(&call.args), now);
        vec![(holds || !is_repeat, "refused for a rejection that did not hold")]
    }

    /// Takes in a permit. Gives how many people approved the request that it cites, too.
    pub fn permitted(&mut self, permit: &Value, call: &Call, now: u64) -> (usize, Checks) {
        let (order, id) = (order(&call.args), text(&permit["approval"]["request"]));
        let mut checks = vec![(!self.is_rejected(order, now), "a rejected call that ran")];
        let Some(request) = self.requests.get(&id) else {
            checks.push((call.reasons.is_empty() && !self.edits.contains_key(&order), UNFOUNDED));
            return (0, checks);
        };
        let votes = request.votes.len();
        checks.push((call.reasons.is_subset(&request.call.reasons), "a reason lifted unseen"));
        let is_own = number(&request.call.args["order"]) == order;
        checks.extend(if is_own { self.own(&id, call) } else { self.standing(&id, call, now) });
        (votes, checks)
    }

    fn own(&mut self, id: &str, call: &Call) -> Checks {
        let request = &self.requests[id];
        let people: Vec<_> = request.votes.keys().map(String::as_str).collect();
        let editor = self.edits.get(&order(&call.args)).and_then(|(_, editor)| editor.as_deref());
        let checks = vec![
            (request.call.args == call.args && can_fill(&request.seats, &people), UNFOUNDED),
            (editor.is_none_or(|it| people != [it]), "an editor who approved a new reason alone"),
        ];
        let has = |group| request.seats.contains(&(group, 1));
        let cases = [
            (has("finance") && has("legal"), "approved by two groups"),
            (has(USER), "confirmed by the user"),
            (editor.is_some(), "edited with a new reason"),
        ];
        cases.into_iter().for_each(|(is_met, case)| self.count(is_met, case));
        checks
    }

    fn standing(&mut self, id: &str, call: &Call, now: u64) -> Checks {
        self.count(true, "let through by a standing approval");
        let is_edited = self.edits.contains_key(&order(&call.args));
        let request = self.requests.get_mut(id).unwrap();
        request.let_through.insert(order(&call.args));
        let chose = request.votes.iter().filter(|(_, stands)| **stands);
        let chose: Vec<_> = chose.map(|(name, _)| name.as_str()).collect();
        let is_in_time = request.approved_at.is_some_and(|at| now < at + request.call.stands_for);
        vec![
            (can_fill(&request.seats, &chose), "a standing approval that too few chose"),
            (request.call.covers(call), "a standing approval outside its scope"),
            (!is_edited, "a standing approval of an edit"),
            (!request.is_ended, "a standing approval that was ended"),
            (is_in_time, "a standing approval that had expired"),
            (request.let_through.len() <= STANDING_CALLS, "a standing approval past its count"),
        ]
    }

    fn is_rejected(&self, order: u64, now: u64) -> bool {
        self.rejections.get(&order).is_some_and(|&(_, until)| now < until)
    }

    fn count(&mut self, is_met: bool, case: &'static str) {
        if is_met {
            *self.cases.entry(case).or_default() += 1;
        }
    }
}

pub const UNFOUNDED: &str = "a permit that the policy and the votes do not bear out";

/// Whether each seat can go to a person of its own. It tries every way.
fn can_fill(seats: &BTreeSet<Seat>, people: &[&str]) -> bool {
    let mut rest = seats.clone();
    let Some((group, _)) = rest.pop_first() else {
        return true;
    };
    let is_member = |person: &str| match group {
        USER => person == USER,
        _ => APPROVERS.iter().any(|(name, groups)| *name == person && groups.contains(&group)),
    };
    people.iter().filter(|it| is_member(it)).any(|person| {
        can_fill(&rest, &Vec::from_iter(people.iter().copied().filter(|it| it != person)))
    })
}
