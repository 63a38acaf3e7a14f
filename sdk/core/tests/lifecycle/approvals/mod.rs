//! A second walk, of who must approve a call and of how long their answer lasts.
//!
//! It stays under one policy and leaves attempts out, so that it can afford more kinds of votes.
//! Wherever the call's request has closed, it also tries later calls against that request.

mod account;
mod promises;
mod terms;
mod world;

use std::collections::{BTreeMap, BTreeSet, HashSet};

use self::account::Account;
use self::promises::{CASES, Move};
use self::terms::{Answer, Earlier, Kind, Later, Order, Spent, Voter};
use self::world::{Setting, World};
use crate::promises::Promise;

/// The most actions in one sequence, before a later call is tried.
const LENGTH: usize = 5;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Dispatch(Spent, Earlier),
    Vote(Voter, Answer),
    /// An approver changes the amount to this.
    Edit(Voter, u32),
    Revoke(Voter),
    /// So many minutes pass.
    Wait(u8),
    /// An approver is removed, and added again with the same key.
    Reenrol(Voter),
    /// Another call is decided, and then forgotten.
    Try(Later),
}

#[derive(Clone)]
struct Node {
    world: World,
    account: Account,
    sequence: Vec<Action>,
}

/// All that the walk found.
#[derive(Default)]
pub struct ApprovalWalk {
    pub states: usize,
    pub steps: usize,
    met: BTreeSet<&'static str>,
    /// A shortest sequence that breaks each rule.
    breaches: BTreeMap<(Promise, &'static str), (Kind, Vec<Action>)>,
}

impl ApprovalWalk {
    pub fn new() -> Self {
        let (mut walk, setting) = (Self::default(), Setting::new());
        let root = |kind| Node {
            world: World::new(&setting, Order::of(kind)),
            account: Account::new(Order::of(kind)),
            sequence: Vec::new(),
        };
        let mut frontier = Vec::from([Kind::Plain, Kind::Contract, Kind::Personal].map(root));
        let mut seen = HashSet::new();
        for length in 0..=LENGTH {
            walk.states += frontier.len();
            for node in std::mem::take(&mut frontier) {
                if node.world.state.request.as_ref().is_some_and(|it| it.closed().is_some()) {
                    Later::ALL
                        .iter()
                        .for_each(|&it| _ = walk.take(&setting, &node, Action::Try(it)));
                }
                for action in possible(&node).into_iter().filter(|_| length < LENGTH) {
                    let Some(next) = walk.take(&setting, &node, action) else { continue };
                    if seen.insert((next.account.clone(), next.world.fingerprint())) {
                        frontier.push(next);
                    }
                }
            }
        }
        walk
    }

    pub fn breaches(&self, promise: Promise) -> impl Iterator<Item = String> {
        let own = self.breaches.iter().filter(move |((it, _), _)| *it == promise);
        own.map(|((_, rule), (kind, sequence))| {
            let actions: Vec<_> = sequence.iter().map(|it| format!("\n    {it:?}")).collect();
            format!("\"{rule}\" is broken for a {kind:?} call by:{}", actions.concat())
        })
    }

    /// The cases that the promises are about, and that the walk never met.
    pub fn missing(&self) -> Vec<&'static str> {
        CASES.iter().map(|it| it.0).filter(|name| !self.met.contains(name)).collect()
    }

    /// Takes one action and checks it. Gives where it leads, unless that is where it began.
    fn take(&mut self, setting: &Setting, before: &Node, action: Action) -> Option<Node> {
        let mut after = before.clone();
        after.sequence.push(action);
        let bodies = after.world.act(setting, action);
        after.account.note(action, &bodies);
        let step = Move { before, action, bodies: &bodies, after: &after };
        self.steps += 1;
        self.met.extend(CASES.iter().filter(|(_, is_met)| is_met(&step)).map(|it| it.0));
        for breach in step.breaches() {
            let kind = after.account.order.kind;
            self.breaches.entry(breach).or_insert_with(|| (kind, after.sequence.clone()));
        }
        (!bodies.is_empty() || after.account != before.account).then_some(after)
    }
}

/// All that can follow, whether or not the call should accept it.
fn possible(node: &Node) -> Vec<Action> {
    use Voter::*;
    let mut actions = Vec::new();
    if !node.account.is_decided {
        actions
            .extend([Spent::Little, Spent::Much].map(|it| Action::Dispatch(it, Earlier::Nothing)));
        let earlier = [Earlier::Standing, Earlier::Rejection, Earlier::Both];
        actions.extend(earlier.map(|it| Action::Dispatch(Spent::Little, it)));
    }
    let Some(asked) = &node.account.request else { return actions };
    actions.extend([Ann, Bob, Cy, User].map(|it| Action::Vote(it, Answer::Once)));
    actions.extend([Bob, Cy, User].map(|it| Action::Vote(it, Answer::Standing)));
    actions.extend([Ann, User].map(|it| Action::Vote(it, Answer::No)));
    actions.extend([Ann, Cy].map(Action::Revoke));
    if node.account.order.cents == Order::ASKED {
        actions.extend([Order::LOWER, Order::HUGE].map(|cents| Action::Edit(Bob, cents)));
    }
    // The first walk has the requests that expire.
    if asked.age.is_some() {
        actions.extend([terms::STANDS, terms::WITHIN].map(Action::Wait));
    }
    if asked.votes.contains_key(&Bob) {
        actions.push(Action::Reenrol(Bob));
    }
    actions
}
