//! What an onlooker knows of a call: what people and tools did, and what the gate gave them.
//!
//! It never reads the call's state, so a mistake there cannot hide itself. Times are the minutes
//! that are left, so that two histories are equal whenever they happened.

use std::collections::{BTreeMap, BTreeSet};

use permitslip_core::{ApprovalRule, Body, Choice, Closed, Door, Reply, Reservation};

use crate::actions::{Action, Circumstance, Report};
use crate::fixture::{Amount, LEASE, Person, Policy, VALID_FOR, WITHIN};
use crate::world::Stepped;

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct History {
    /// What each permit's attempt is known to have done.
    pub attempts: Vec<Effect>,
    /// Whether the tool's owner said, at the first permit, that repeating is safe.
    pub began_idempotent: bool,
    /// What is left of the latest attempt's lease, until that attempt reports.
    pub lease_left: u8,
    pub is_latest_redeemed: bool,
    /// The request that can still let the call run.
    pub request: Option<Asked>,
    pub edit: Option<Amount>,
    /// The call was rejected, given up, resolved or left to expire.
    pub is_over: bool,
    /// Whether the tool did its work, as a person found.
    pub finding: Option<bool>,
    pub holds_reservation: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Effect {
    /// It has not reported, or could not say.
    Possible,
    None,
    /// It failed after it may have changed something, or was handed over.
    Assumed,
    Done,
}

/// A request, as its approvers saw it.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Asked {
    pub policy: Policy,
    pub amount: Amount,
    pub has_changed_facts: bool,
    /// How many people of each group must approve.
    pub quorums: BTreeMap<String, u32>,
    /// Those who approved, and have been approvers ever since.
    pub approvers: BTreeSet<Person>,
    pub phase: Phase,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Phase {
    Waiting { left: u8 },
    Approved { left: u8 },
}

impl Asked {
    pub fn is_waiting(&self) -> bool {
        matches!(self.phase, Phase::Waiting { .. })
    }

    pub fn admits(&self, person: Person) -> bool {
        self.is_waiting() && self.quorums.contains_key(person.group())
    }

    pub fn has_quorum(&self) -> bool {
        self.quorums.iter().all(|(group, &quorum)| {
            self.approvers.iter().filter(|it| it.group() == group).count() >= quorum as usize
        })
    }

    pub fn asks_for(&self, group: &str, quorum: u32) -> bool {
        self.quorums.get(group) >= Some(&quorum)
    }
}

/// Whether the tool's owner says that repeating is safe. A caller over HTTP is not the owner.
pub fn is_safe_to_repeat(door: Door, policy: Policy, circumstance: Circumstance) -> bool {
    policy.is_idempotent()
        || (door == Door::Temporal && circumstance == Circumstance::ClaimsIdempotence)
}

impl History {
    /// The arguments in force.
    pub fn amount(&self) -> Amount {
        self.edit.unwrap_or(Amount::Asked)
    }

    pub fn nothing_ran(&self) -> bool {
        self.attempts.iter().all(|&it| it == Effect::None)
    }

    pub fn has_effect(&self) -> bool {
        self.attempts.iter().any(|it| matches!(it, Effect::Assumed | Effect::Done))
    }

    /// Whether nothing happened. Only the report of an effect overrules a person's finding.
    pub fn is_harmless(&self) -> bool {
        self.finding.map_or(self.nothing_ran(), |happened| !happened && !self.has_effect())
    }

    pub fn note(&mut self, door: Door, action: Action, stepped: Option<&Stepped>) {
        match action {
            Action::Wait(minutes) => self.wait(minutes),
            Action::Reenrol(person) => {
                self.request.iter_mut().for_each(|it| _ = it.approvers.remove(&person));
            }
            _ => {}
        }
        let Some(stepped @ Stepped { reply: Ok(reply), .. }) = stepped else { return };
        let is_waiting = self.request.as_ref().is_some_and(Asked::is_waiting);
        match action {
            Action::Dispatch(policy, circumstance) => {
                self.dispatch(policy, circumstance, stepped);
                if matches!(reply, Reply::Run(it) if it.number as usize > self.attempts.len()) {
                    self.start(is_safe_to_repeat(door, policy, circumstance));
                }
            }
            Action::Redeem { .. } => self.is_latest_redeemed = true,
            Action::Report { attempt, report } => self.report(attempt as usize, report),
            Action::Resolve { happened } => {
                self.finding = Some(happened);
                self.end();
            }
            Action::Vote(person, choice) if !stepped.entries.is_empty() => {
                self.vote(person, choice);
            }
            Action::Amend(_, policy, amount) => self.amend(policy, amount, stepped),
            Action::Settle => self.end(),
            Action::Withdraw if is_waiting => self.end(),
            Action::Void if is_waiting => self.request = None,
            _ => {}
        }
        if let Some(change) = &stepped.reservation {
            self.holds_reservation = *change != Reservation::Release;
        }
    }

    fn end(&mut self) {
        self.is_over = true;
        self.request = None;
    }

    fn wait(&mut self, minutes: u8) {
        self.lease_left = self.lease_left.saturating_sub(minutes);
        match self.request.as_mut().map(|it| &mut it.phase) {
            Some(Phase::Waiting { left }) if *left <= minutes => self.end(),
            Some(Phase::Waiting { left } | Phase::Approved { left }) => {
                *left = left.saturating_sub(minutes);
            }
            None => {}
        }
    }

    fn dispatch(&mut self, policy: Policy, circumstance: Circumstance, stepped: &Stepped) {
        for body in stepped.bodies() {
            match body {
                Body::Closure { state: Closed::Void, .. } => self.request = None,
                Body::Escalation { rule, .. } => {
                    let has_changed_facts = circumstance == Circumstance::FactsChanged;
                    self.ask(policy, rule, has_changed_facts, Phase::Waiting { left: WITHIN });
                }
                _ => {}
            }
        }
    }

    fn amend(&mut self, policy: Policy, amount: Amount, stepped: &Stepped) {
        self.edit = Some(amount);
        let Some(old) = self.request.take() else { return };
        if let Some(Body::Amendment { rule, .. }) = stepped.bodies().last() {
            self.ask(policy, rule, old.has_changed_facts, old.phase);
        }
    }

    fn ask(&mut self, policy: Policy, rule: &ApprovalRule, has_changed_facts: bool, phase: Phase) {
        self.request = Some(Asked {
            policy,
            amount: self.amount(),
            has_changed_facts,
            quorums: rule
                .requirements()
                .into_iter()
                .map(|it| (it.group.unwrap(), it.quorum))
                .collect(),
            approvers: BTreeSet::new(),
            phase,
        });
    }

    fn vote(&mut self, person: Person, choice: Choice) {
        let Some(request) = self.request.as_mut().filter(|_| choice == Choice::Approve) else {
            return self.end();
        };
        request.approvers.insert(person);
        if request.has_quorum() {
            request.phase = Phase::Approved { left: VALID_FOR };
        }
    }

    fn start(&mut self, is_idempotent: bool) {
        if self.attempts.is_empty() {
            self.began_idempotent = is_idempotent;
        }
        self.attempts.push(Effect::Possible);
        self.lease_left = LEASE;
        self.is_latest_redeemed = false;
    }

    /// An attempt's first definite word is the truth.
    fn report(&mut self, attempt: usize, report: Report) {
        if self.attempts.get(attempt - 1) != Some(&Effect::Possible) {
            return;
        }
        self.attempts[attempt - 1] = match report {
            Report::Done => Effect::Done,
            Report::Failed | Report::HandedOver => Effect::Assumed,
            Report::Retry | Report::Declined => Effect::None,
            Report::Unknown => Effect::Possible,
        };
        if attempt == self.attempts.len() {
            self.lease_left = 0;
        }
        if report == Report::Declined {
            self.end();
        }
    }
}
