//! What every sequence shares: one call, three approvers, and the policies that may be in force.

use std::cell::RefCell;
use std::collections::HashMap;
use std::time::Duration;

use permitslip_core::{
    Approver, Args, Authority, Call, Caller, Change, Credential, Digest, Door, Input, Passport,
    Run, Salt, SecretKey, SignedVote, Standing, Time, ToolPolicy, Vote,
};
use serde_json::{from_value, json};

pub const TOOL: &str = "pay";
pub const AGENT: &str = "bot";
pub const SALT: Salt = Salt([7; 16]);
pub const START: Time = Time(1_800_000_000_000);

/// In minutes. All three differ, and a lease can outlast what is left of an approval.
pub const LEASE: u8 = 2;
pub const VALID_FOR: u8 = 3;
pub const WITHIN: u8 = 4;

pub fn minutes(count: u8) -> Duration {
    Duration::from_mins(count.into())
}

/// What the active policy says about the tool.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Policy {
    Allow,
    AllowIdempotent,
    TwoOfFinance,
    OneOfFinanceIdempotent,
    OneOfLegal,
    Deny,
    /// It would deny the call, and is not enforced.
    Observe,
    /// No policy names the tool.
    Unbound,
}

impl Policy {
    pub const ALL: [Self; 8] = [
        Self::Allow,
        Self::AllowIdempotent,
        Self::TwoOfFinance,
        Self::OneOfFinanceIdempotent,
        Self::OneOfLegal,
        Self::Deny,
        Self::Observe,
        Self::Unbound,
    ];

    pub fn escalates(self) -> bool {
        matches!(self, Self::TwoOfFinance | Self::OneOfFinanceIdempotent | Self::OneOfLegal)
    }

    /// The group and the quorum that must approve. Under a policy that allows, only an edit needs them.
    pub fn approvers(self) -> (&'static str, u32) {
        match self {
            Self::OneOfFinanceIdempotent => ("finance", 1),
            Self::OneOfLegal => ("legal", 1),
            _ => ("finance", 2),
        }
    }

    pub fn is_idempotent(self) -> bool {
        matches!(self, Self::AllowIdempotent | Self::OneOfFinanceIdempotent)
    }

    fn compile(self) -> Option<ToolPolicy> {
        let (group, quorum) = self.approvers();
        let denies = matches!(self, Self::Deny | Self::Observe);
        let binding = json!({
            "deny_when": if denies { "cents > 0" } else { "cents > 500" },
            "escalate_when": if self.escalates() { "cents > 0" } else { "cents > 400" },
            "approval": {
                "group": group,
                "quorum": quorum,
                "valid_for": format!("{VALID_FOR}m"),
                "within": format!("{WITHIN}m"),
            },
            "idempotent": self.is_idempotent(),
            "mode": if self == Self::Observe { "observe" } else { "enforce" },
        });
        let policy = ToolPolicy::new(TOOL, from_value(binding).unwrap(), None).unwrap();
        (self != Self::Unbound).then_some(policy)
    }
}

/// The call's arguments.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Amount {
    Asked,
    Edited,
    /// Every policy denies it.
    Excessive,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Person {
    Ann,
    Bob,
    Cy,
}

impl Person {
    pub const ALL: [Self; 3] = [Self::Ann, Self::Bob, Self::Cy];

    pub fn name(self) -> &'static str {
        ["ann", "bob", "cy"][self as usize]
    }

    pub fn group(self) -> &'static str {
        if self == Self::Cy { "legal" } else { "finance" }
    }
}

pub struct Fixture {
    pub door: Door,
    pub call: Call,
    passport: Passport,
    policies: [Option<ToolPolicy>; 8],
    amounts: [Args; 3],
    facts: [Args; 2],
    keys: [SecretKey; 3],
    /// Signing is slow, and the same few votes come again and again.
    votes: RefCell<HashMap<Digest, SignedVote>>,
}

impl Fixture {
    pub fn new(door: Door) -> Self {
        let args = |value: serde_json::Value| Args::parse(&value.to_string()).unwrap();
        let amounts = [100, 200, 900].map(|cents| args(json!({ "cents": cents })));
        let passport =
            json!({ "agent_id": AGENT, "status": "active", "capabilities": [{ "id": TOOL }] });
        let call = Call {
            run: Run { namespace: "default".into(), run_id: "run".into(), workflow_id: "w".into() },
            step: "1".into(),
            tool: TOOL.into(),
            args: amounts[Amount::Asked as usize].clone(),
            caller: Caller::agent(AGENT),
        };
        Self {
            door,
            call,
            passport: Passport::parse(&passport.to_string()).unwrap(),
            policies: Policy::ALL.map(Policy::compile),
            amounts,
            facts: [1, 2].map(|version| args(json!({ "version": version }))),
            keys: [1, 2, 3].map(|seed| SecretKey::from_seed(&[seed; 32])),
            votes: RefCell::default(),
        }
    }

    pub fn args(&self, amount: Amount) -> &Args {
        &self.amounts[amount as usize]
    }

    pub fn facts(&self, are_changed: bool) -> &Args {
        &self.facts[usize::from(are_changed)]
    }

    pub fn input<'a>(
        &'a self,
        policy: Policy,
        args: &'a Args,
        facts: &'a Args,
        now: Time,
    ) -> Input<'a> {
        Input {
            tool: TOOL,
            args,
            facts,
            caller: &self.call.caller,
            passport: Some(Standing::assumed(&self.passport)),
            policy: self.policies[policy as usize].as_ref(),
            type_error: None,
            parents: Vec::new(),
            now: now.into(),
        }
    }

    pub fn key(&self, person: Person) -> &SecretKey {
        &self.keys[person as usize]
    }

    pub fn sign(&self, person: Person, vote: Vote) -> SignedVote {
        let mut votes = self.votes.borrow_mut();
        votes.entry(vote.digest()).or_insert_with(|| vote.sign(self.key(person))).clone()
    }

    pub fn enrolment(&self, person: Person) -> Change {
        Change::Approver(Approver {
            credentials: vec![Credential::Ed25519(self.key(person).public())],
            groups: vec![person.group().into()],
            name: person.name().into(),
        })
    }

    /// The authority after one entry that enrols everybody.
    pub fn authority(&self) -> Authority {
        let mut authority = Authority::trusting(&[]);
        for person in Person::ALL {
            authority.apply(0, START, self.enrolment(person));
        }
        authority
    }
}
