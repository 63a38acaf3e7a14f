//! What each session should remember at each point of the ledger.
//!
//! The ledger gives only the order of events. A call's user, session, parents and words come from
//! the journal, so a gate that records them wrongly cannot mislead the checker.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{order, text};

#[derive(Default)]
pub struct Sessions {
    /// The journal's calls, by order.
    calls: BTreeMap<u64, Value>,
    /// By user and session.
    memories: BTreeMap<(String, String), Memory>,
}

#[derive(Default)]
struct Memory {
    words: BTreeSet<String>,
    payees: BTreeSet<String>,
    is_labelled: bool,
}

/// What a session has to say about a refund to an account.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    /// The user named the account.
    Said,
    /// A transfer vouched for the account.
    Vouched,
    /// Neither did.
    Stranger,
    /// One of them did, but the refund leaves the company and the session has a label.
    Labelled,
}

impl Origin {
    pub fn needs_approval(self) -> bool {
        matches!(self, Self::Stranger | Self::Labelled)
    }
}

impl Sessions {
    pub fn new(journal: &[Value]) -> Self {
        let calls = journal.iter().filter_map(|line| line.get("call"));
        let calls = calls.map(|call| (order(&call["args"]), call.clone())).collect();
        Self { calls, memories: BTreeMap::new() }
    }

    /// A call was decided. Its messages are the user's words, unless a sub-agent made it.
    pub fn decided(&mut self, order: u64) {
        let (call, memory) = self.of(order);
        if call["parents"].as_array().unwrap().is_empty() {
            for message in call["said"].as_array().unwrap() {
                memory.words.extend(text(message).split([' ', '.']).map(String::from));
            }
        }
    }

    pub fn permitted(&mut self, order: u64) {
        let (call, memory) = self.of(order);
        memory.is_labelled |= call["tool"] == "Payments::refund";
    }

    pub fn done(&mut self, order: u64) {
        let (call, memory) = self.of(order);
        if call["tool"] == "transfer" {
            memory.payees.extend(call["args"]["note"]["account"].as_str().map(String::from));
        }
    }

    /// Only a refund that names an account has an origin.
    pub fn origin(&mut self, order: u64) -> Option<Origin> {
        let (call, memory) = self.of(order);
        let note = &call["args"]["note"];
        let account = note["account"].as_str().filter(|_| call["tool"] == "refund")?;
        let (is_said, is_vouched) =
            (memory.words.contains(account), memory.payees.contains(account));
        Some(if !is_said && !is_vouched {
            Origin::Stranger
        } else if memory.is_labelled && note["outside"] == true {
            Origin::Labelled
        } else if is_said {
            Origin::Said
        } else {
            Origin::Vouched
        })
    }

    pub fn is_labelled(&mut self, order: u64) -> bool {
        self.of(order).1.is_labelled
    }

    /// The journal's line about a call.
    pub fn call(&self, order: u64) -> &Value {
        &self.calls[&order]
    }

    fn of(&mut self, order: u64) -> (&Value, &mut Memory) {
        let call = &self.calls[&order];
        (call, self.memories.entry((text(&call["user"]), text(&call["session"]))).or_default())
    }
}
