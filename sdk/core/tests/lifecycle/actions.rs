//! The alphabet: all that can happen next to a call.
//!
//! An operator can change the policy, freeze the tool or suspend the agent between any two events.
//! So each event that reads those names the ones that it meets, and the change takes no place in
//! the sequence.

use permitslip_core::{AttemptResult, Choice, Door};

use crate::fixture::{Amount, LEASE, Person, Policy, VALID_FOR, WITHIN};
use crate::history::History;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Dispatch(Policy, Circumstance),
    Redeem {
        attempt: u32,
        is_suspended: bool,
    },
    Report {
        attempt: u32,
        report: Report,
    },
    Settle,
    Resolve {
        happened: bool,
    },
    Vote(Person, Choice),
    /// An approval that was signed for another request.
    StrayVote(Person),
    Amend(Person, Policy, Amount),
    /// An approver takes a rejection back.
    Revoke,
    Void,
    Withdraw,
    Tick,
    /// Minutes pass, and nobody tells the call.
    Wait(u8),
    /// A freeze of the tool ends.
    Thaw,
    /// An approver is removed, and added again with the same key.
    Reenrol(Person),
}

/// How a dispatch differs from the usual one. On Temporal, the usual one carries a token of the last
/// request that was approved, whose own expiry is far off.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Circumstance {
    Usual,
    ClaimsIdempotence,
    Frozen,
    Suspended,
    FactsChanged,
    FactsUnavailable,
    FactsOfOtherArgs,
    /// Another call holds the `once_per` key.
    KeyHeld {
        is_running: bool,
        is_same: bool,
    },
    UnknownDuplicate,
    ForgedToken,
    NoToken,
    ExpiredToken,
    /// The token is genuine, and of another request of this call.
    StaleToken,
    /// The reply with the latest permit was lost, so the same activity asks again.
    LostReply,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Report {
    Done,
    Retry,
    Declined,
    Failed,
    Unknown,
    HandedOver,
}

impl Report {
    const ALL: [Self; 6] =
        [Self::Done, Self::Retry, Self::Declined, Self::Failed, Self::Unknown, Self::HandedOver];

    pub fn result(self) -> AttemptResult {
        match self {
            Self::Done => AttemptResult::Done("1".into()),
            Self::Retry => AttemptResult::Retry("busy".into()),
            Self::Declined => AttemptResult::Declined("no".into()),
            Self::Failed => AttemptResult::Failed("broke".into()),
            Self::Unknown => AttemptResult::Unknown("timed out".into()),
            Self::HandedOver => AttemptResult::HandedOver,
        }
    }
}

/// All that can follow `history`, whether or not the call should accept it.
pub fn possible(door: Door, history: &History) -> Vec<Action> {
    let mut actions = dispatches(door);
    let permits = u32::try_from(history.attempts.len()).unwrap();
    for attempt in 1..=permits {
        actions.extend(Report::ALL.map(|report| Action::Report { attempt, report }));
        actions.extend([false, true].map(|is_suspended| Action::Redeem { attempt, is_suspended }));
    }
    let unpermitted = permits + 1;
    actions.push(Action::Report { attempt: unpermitted, report: Report::Done });
    actions.push(Action::Redeem { attempt: unpermitted, is_suspended: false });

    actions.extend(Person::ALL.map(|person| Action::Vote(person, Choice::Approve)));
    actions.extend(Person::ALL.map(|person| Action::Vote(person, Choice::Reject)));
    actions.push(Action::StrayVote(Person::Ann));
    let policy = history.request.as_ref().map_or(Policy::TwoOfFinance, |it| it.policy);
    let amount = if history.amount() == Amount::Asked { Amount::Edited } else { Amount::Asked };
    actions.extend([
        Action::Amend(Person::Ann, policy, amount),
        Action::Amend(Person::Cy, policy, amount),
        Action::Amend(Person::Ann, Policy::OneOfLegal, amount),
        Action::Amend(Person::Ann, policy, Amount::Excessive),
    ]);

    actions.extend([true, false].map(|happened| Action::Resolve { happened }));
    actions.extend([Action::Settle, Action::Void, Action::Withdraw, Action::Tick]);
    actions.extend([LEASE, VALID_FOR, WITHIN].map(Action::Wait));
    actions.extend(history.is_over.then_some(Action::Revoke));
    // These two leave a trace only on a request that has votes.
    if history.request.as_ref().is_some_and(|it| !it.approvers.is_empty()) {
        actions.extend([Action::Thaw, Action::Reenrol(Person::Ann)]);
    }
    actions
}

/// Each policy as usual, and each circumstance under a policy that allows and one that escalates.
fn dispatches(door: Door) -> Vec<Action> {
    use Circumstance::*;
    let mut circumstances = vec![
        ClaimsIdempotence,
        Frozen,
        Suspended,
        FactsChanged,
        FactsUnavailable,
        FactsOfOtherArgs,
        KeyHeld { is_running: true, is_same: true },
        KeyHeld { is_running: false, is_same: true },
        KeyHeld { is_running: false, is_same: false },
        UnknownDuplicate,
    ];
    if door == Door::Temporal {
        circumstances.extend([ForgedToken, NoToken, ExpiredToken, StaleToken, LostReply]);
    }
    let mut actions = Policy::ALL.map(|policy| Action::Dispatch(policy, Usual)).to_vec();
    for policy in [Policy::Allow, Policy::OneOfFinanceIdempotent] {
        actions.extend(circumstances.iter().map(|&it| Action::Dispatch(policy, it)));
    }
    actions.extend([Frozen, Suspended].map(|it| Action::Dispatch(Policy::Observe, it)));
    actions.push(Action::Dispatch(Policy::Deny, FactsUnavailable));
    actions
}
