//! How far a call has come, and what each ledger entry does to that.

use serde::{Deserialize, Serialize};

use crate::{AttemptStatus, Body, CallId, Closed, Grant, Refusal, RequestId, Time};

/// Where a call stands.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum CallState {
    /// The next dispatch decides it.
    #[default]
    Undecided,
    /// Its request waits for votes, or is approved and not used yet.
    Escalated,
    /// An attempt has its permit.
    Running {
        /// If it has not reported by this time, its outcome is unknown.
        due: Time,
    },
    /// Every attempt has reported that nothing happened. The next dispatch decides it again.
    Retrying,
    /// An attempt could not say what it did. Only an idempotent tool is tried again.
    Uncertain {
        /// When it said so.
        since: Time,
    },
    /// An attempt has not said what it did, and the call gets no further permit.
    Abandoned {
        /// When the outcome became unknown.
        since: Time,
    },
    /// It has its outcome.
    Ended(OutcomeRef),
}

/// A call's outcome without its texts, which lie beside the ledger's entries and can be erased.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum OutcomeRef {
    /// The tool did its work.
    Done {
        /// The entry with the result.
        entry: u64,
    },
    /// A person found that the tool did its work.
    FoundDone,
    /// The tool was left to a door that never learns outcomes.
    HandedOver,
    /// The tool failed, and may have changed something.
    Failed {
        /// The entry with the error.
        entry: u64,
    },
    /// The tool failed, and nothing happened.
    NoEffect {
        /// The entry with the error, or with a person's finding.
        entry: u64,
    },
    /// The tool did not run.
    Refused {
        /// The refusal's code.
        code: String,
        /// The entry with the message.
        entry: u64,
    },
    /// It did not run, and has the outcome of an earlier call.
    Repeats {
        /// That call.
        call: CallId,
    },
}

/// A call's state, and what later steps need to know of its past.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct CallProgress {
    /// Where it stands.
    pub state: CallState,
    /// The step at which it was first decided. After a reset it may come again at another.
    pub step: Option<String>,
    /// Its latest request for approval.
    pub request: Option<RequestId>,
    /// The entry of its latest permit.
    pub permit: Option<u64>,
    /// Whether that permit's arguments differ from those that were asked for.
    pub args_changed: bool,
    /// How many permits it was given.
    pub attempts: u32,
    /// The attempts that have not said what they did.
    pub unreported: Vec<u32>,
    /// The last attempt whose permit was redeemed.
    pub(super) redeemed: u32,
    /// Whether its first permit said that repeating it is safe.
    idempotent: bool,
    /// Whether any of its permits said to keep only the hash of the result.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) discards_result: bool,
    /// Whether its latest permit lets it vouch for values.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub vouches: bool,
    /// The entry of the last report that nothing happened.
    last_error: Option<u64>,
}

impl CallState {
    /// Whether the call can get no further permit.
    pub fn is_final(&self) -> bool {
        matches!(self, Self::Abandoned { .. } | Self::Ended(_))
    }

    /// When the outcome became unknown, if it is unknown at `now`.
    pub fn unknown_since(&self, now: Time) -> Option<Time> {
        match *self {
            Self::Running { due } => Some(due).filter(|&due| due <= now),
            Self::Uncertain { since } | Self::Abandoned { since } => Some(since),
            Self::Undecided | Self::Escalated | Self::Retrying | Self::Ended(_) => None,
        }
    }
}

impl CallProgress {
    /// Whether its first permit said that repeating it is safe. No later one can.
    pub fn is_idempotent(&self) -> bool {
        self.idempotent
    }

    /// Takes in the entry at `index`, which is about this call.
    pub(super) fn apply(&mut self, index: u64, time: Time, body: &Body) {
        if let Some(decided) = body.decision() {
            self.step.get_or_insert_with(|| decided.subject.step_index.clone());
        }
        match body {
            Body::Permit(grant) => self.start(index, grant),
            // Anybody can send a bad token, so it must not end the call that it is sent with.
            Body::Denial(decided) if decided.code == Refusal::TOKEN_INVALID => {}
            Body::Denial(decided) => self.stop(time, refused(&decided.code, index)),
            Body::Escalation { request, .. } | Body::Amendment { request, .. } => {
                self.request = Some(*request);
                self.state = CallState::Escalated;
            }
            Body::Repeat { of, .. } => self.stop(time, OutcomeRef::Repeats { call: *of }),
            Body::Closure { state, .. } => match state {
                Closed::Rejected => self.stop(time, refused(Refusal::REJECTED, index)),
                Closed::Expired => self.stop(time, refused(Refusal::EXPIRED, index)),
                Closed::Withdrawn => self.stop(time, refused(Refusal::WITHDRAWN, index)),
                Closed::Void if self.state == CallState::Escalated => {
                    self.state = CallState::Undecided;
                }
                Closed::Void | Closed::Approved => {}
            },
            Body::Redemption { attempt, .. } => self.redeemed = *attempt,
            Body::Outcome { attempt, declined, fate, .. } => {
                self.report(index, time, *attempt, *fate, *declined);
            }
            Body::Settlement { .. } => {
                let failed = self.last_error.map(|entry| OutcomeRef::NoEffect { entry });
                self.stop(time, failed.unwrap_or_else(|| refused(Refusal::WITHDRAWN, index)));
            }
            Body::Resolution { fate: AttemptStatus::Done, .. } => {
                self.state = CallState::Ended(OutcomeRef::FoundDone);
            }
            Body::Resolution { .. } => {
                self.state = CallState::Ended(OutcomeRef::NoEffect { entry: index });
            }
            Body::Vote(_) | Body::Revocation { .. } | Body::Erasure { .. } | Body::Change(_) => {}
        }
    }

    fn start(&mut self, index: u64, grant: &Grant) {
        self.attempts = grant.approved_for.attempt;
        if self.attempts == 1 {
            // Engine 1 did not record it, so the tool's word of today decides alone.
            self.idempotent = grant.idempotent || grant.decision.engine == 1;
        }
        self.discards_result |= grant.discard_result;
        self.vouches = grant.vouches;
        self.unreported.push(self.attempts);
        self.permit = Some(index);
        self.args_changed = grant.decision.subject.asked_hash.is_some();
        self.state = CallState::Running { due: grant.due.unwrap_or(grant.exp) };
    }

    fn report(
        &mut self,
        entry: u64,
        time: Time,
        attempt: u32,
        status: AttemptStatus,
        declined: bool,
    ) {
        self.unreported.retain(|&other| other != attempt || status == AttemptStatus::Unknown);
        let is_later_attempt_out = self.unreported.last().is_some_and(|&last| last > attempt);
        let outcome = match (status, &self.state) {
            (_, CallState::Ended(OutcomeRef::Done { .. })) => return,
            // A late report of an effect corrects a person who found otherwise.
            (AttemptStatus::Done, _) => OutcomeRef::Done { entry },
            (_, CallState::Ended(it)) if !matches!(it, OutcomeRef::NoEffect { .. }) => return,
            (AttemptStatus::Failed, _) => OutcomeRef::Failed { entry },
            (AttemptStatus::HandedOver, _) => OutcomeRef::HandedOver,
            // An earlier attempt's doubt must not take the lease from the attempt that runs now.
            (AttemptStatus::Unknown, CallState::Running { .. }) if !is_later_attempt_out => {
                self.state = CallState::Uncertain { since: time };
                return;
            }
            (AttemptStatus::Unknown, _) | (AttemptStatus::NoEffect, CallState::Ended(_)) => return,
            (AttemptStatus::NoEffect, state) => {
                self.last_error = Some(entry);
                if declined || state.is_final() {
                    self.stop(time, OutcomeRef::NoEffect { entry });
                } else if self.unreported.is_empty() {
                    self.state = CallState::Retrying;
                }
                return;
            }
        };
        self.state = CallState::Ended(outcome);
    }

    /// Ends the call with an outcome that says that nothing happened. While an attempt has not
    /// reported, nobody can say so, and the outcome is unknown instead.
    fn stop(&mut self, time: Time, outcome: OutcomeRef) {
        self.state = match &self.state {
            CallState::Ended(_) => return,
            _ if self.unreported.is_empty() => CallState::Ended(outcome),
            state => CallState::Abandoned { since: state.unknown_since(time).unwrap_or(time) },
        };
    }
}

fn refused(code: &str, entry: u64) -> OutcomeRef {
    OutcomeRef::Refused { code: code.into(), entry }
}
