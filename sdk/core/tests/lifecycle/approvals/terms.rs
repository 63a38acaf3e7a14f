//! The walk's policy, and what that asks of each call, written out a second time in plain Rust.

use std::collections::BTreeSet;

use serde_json::{Value, json};

/// In minutes: the standing approval that approvers choose, and the policy's two times.
pub const STANDS: u8 = 2;
pub const VALID_FOR: u8 = 3;
pub const WITHIN: u8 = 4;

pub fn binding() -> Value {
    let escalate = |name: &str, condition: &str, approval: Value| json!({ "name": name, "condition": condition, "effect": "escalate", "approval": approval });
    json!({
        "approval": {
            "group": "finance",
            "standing": { "same": ["args.vendor"], "up_to": "1h", "calls": 5 },
            "valid_for": format!("{VALID_FOR}m"),
            "within": format!("{WITHIN}m"),
        },
        "counters": {
            "calls": { "window": "ever" },
            "paid": { "sum": "args.cents", "window": "ever" },
        },
        "rules": [
            escalate("Large", "args.cents > 100", Value::Null),
            escalate("Huge", "args.cents > 400", Value::Null),
            escalate("Contract", "args.kind == 'Contract'", json!({ "group": "legal" })),
            escalate("Personal", "args.kind == 'Personal'", json!({ "by": "user" })),
            escalate("Busy", "usage.calls > 10", json!({ "group": "legal" })),
            { "condition": "args.kind == 'Stolen'" },
            { "condition": "usage.paid + args.cents > 5000" },
        ],
    })
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Kind {
    Plain,
    Contract,
    Personal,
    Stolen,
}

/// A call's arguments.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Order {
    pub kind: Kind,
    pub cents: u32,
}

/// What other calls have used of the budgets.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Spent {
    Little,
    /// So many calls that this is a reason.
    Much,
    /// All the money, so the policy denies the call.
    All,
}

/// What other calls of the session have left behind.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Earlier {
    Nothing,
    /// A standing approval of a plain call of the amount that is asked for.
    Standing,
    /// A rejection of the same arguments.
    Rejection,
    Both,
}

/// How a later call differs from the walk's own.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Later {
    Same,
    Smaller,
    Larger,
    OtherVendor,
    OtherSession,
    OtherUser,
    OtherKind,
    Busy,
    Denied,
    OverBudget,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Reason {
    Large,
    Huge,
    Contract,
    Personal,
    Busy,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Seat {
    Finance,
    Legal,
    User,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Voter {
    Ann,
    Bob,
    Cy,
    /// The caller's user, through an application.
    User,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Answer {
    Once,
    Standing,
    No,
}

impl Order {
    pub const LOWER: u32 = 200;
    pub const ASKED: u32 = 300;
    pub const HUGE: u32 = 500;

    pub fn of(kind: Kind) -> Self {
        Self { kind, cents: Self::ASKED }
    }

    pub fn reasons(self, spent: Spent) -> BTreeSet<Reason> {
        let all = [
            (self.cents > 100, Reason::Large),
            (self.cents > 400, Reason::Huge),
            (self.kind == Kind::Contract, Reason::Contract),
            (self.kind == Kind::Personal, Reason::Personal),
            (spent == Spent::Much, Reason::Busy),
        ];
        all.into_iter().filter_map(|(holds, reason)| holds.then_some(reason)).collect()
    }
}

impl Earlier {
    pub fn has_standing(self) -> bool {
        matches!(self, Self::Standing | Self::Both)
    }

    pub fn has_rejection(self) -> bool {
        matches!(self, Self::Rejection | Self::Both)
    }
}

impl Later {
    pub const ALL: [Self; 10] = [
        Self::Same,
        Self::Smaller,
        Self::Larger,
        Self::OtherVendor,
        Self::OtherSession,
        Self::OtherUser,
        Self::OtherKind,
        Self::Busy,
        Self::Denied,
        Self::OverBudget,
    ];
}

impl Reason {
    pub fn seat(self) -> Seat {
        match self {
            Self::Large | Self::Huge => Seat::Finance,
            Self::Contract | Self::Busy => Seat::Legal,
            Self::Personal => Seat::User,
        }
    }
}

impl Voter {
    pub fn seats(self) -> &'static [Seat] {
        match self {
            Self::Ann => &[Seat::Finance],
            Self::Bob => &[Seat::Finance, Seat::Legal],
            Self::Cy => &[Seat::Legal],
            Self::User => &[Seat::User],
        }
    }
}

/// Whether each seat can go to a person of its own. It tries every way.
pub fn can_fill(seats: &[Seat], people: &BTreeSet<Voter>) -> bool {
    let Some((seat, rest)) = seats.split_first() else { return true };
    let mut able = people.iter().filter(|it| it.seats().contains(seat));
    able.any(|&person| can_fill(rest, &(people - &[person].into())))
}
