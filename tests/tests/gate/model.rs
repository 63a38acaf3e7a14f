//! Seeded interleavings of the gate's methods, held against a small model of its promises.
//!
//! The model does not predict answers. It watches what a tool and an approver would see, and checks
//! that no answer contradicts that.

use std::collections::BTreeSet;

use permitslip_core::{
    Attempt, AttemptResult, Choice, Closed, Digest, Outcome, RequestId, Status, StepError,
};
use permitslip_gate::{AuthorizeInput, Authorized, Error};
use permitslip_protocol::{Advanced, Event};

use crate::harness::*;

const CAP: u64 = 500;

#[derive(Default)]
struct Watched {
    cents: u64,
    idempotent: bool,
    token: Option<String>,
    request: Option<RequestId>,
    /// The amounts that a person approved.
    approved: BTreeSet<u64>,
    edited: bool,
    running: Vec<(Attempt, u64)>,
    /// The amount of an attempt that did not say that nothing happened, and is no longer running.
    effect: Option<u64>,
    /// It was refused, done, failed or settled, so it must never run again.
    over: bool,
}

struct World<'a> {
    harness: &'a Harness,
    seed: Digest,
    calls: Vec<Watched>,
    /// Calls before this one are left alone, but for their late reports.
    first: usize,
    threshold: u64,
    suspended: bool,
    seen: BTreeSet<String>,
}

impl Watched {
    fn at_stake(&self) -> Option<u64> {
        self.effect.or(self.running.first().map(|&(_, cents)| cents))
    }

    fn hear(&mut self, outcome: &Outcome) {
        match outcome {
            Outcome::Refused(_) => {
                assert_eq!(self.at_stake(), None, "refused, though it may have run")
            }
            Outcome::Done(_) => assert!(self.effect.is_some(), "done, though it never ran"),
            Outcome::Failed(_) | Outcome::Unknown(_) => {}
        }
        self.over = true;
    }
}

impl World<'_> {
    fn below(&mut self, bound: usize) -> usize {
        self.seed = Digest::labelled("next", &self.seed.to_string());
        usize::from(u16::from_be_bytes([self.seed.0[0], self.seed.0[1]])) % bound
    }

    fn ask(&self, index: usize) -> AuthorizeInput {
        let call = &self.calls[index];
        let args = format!(r#"{{"cents":{},"ticket":"{index}"}}"#, call.cents);
        let mut ask = AuthorizeInput::new(run("a"), &index.to_string(), "pay", &args, customer());
        (ask.token, ask.idempotent) = (call.token.clone(), call.idempotent);
        ask
    }

    async fn step(&mut self) {
        if self.calls.len() < self.first + 3 {
            let (cents, idempotent) = (1 + self.below(120) as u64, self.below(2) == 0);
            self.calls.push(Watched { cents, idempotent, ..Watched::default() });
        }
        let index = self.first + self.below(self.calls.len() - self.first);
        match self.below(40) {
            0..14 => self.dispatch(index).await,
            14..21 => self.report().await,
            21..27 => self.vote(index).await,
            27..33 => self.advance(index).await,
            33 => self.amend(index).await,
            34 => {
                let outcome =
                    self.harness.gate.settle(&self.ask(index), "cancelled").await.unwrap();
                self.calls[index].hear(&outcome);
            }
            35 => self.harness.skip(25 * MINUTE),
            36 => {
                self.threshold = [20, 50, 80][self.below(3)];
                self.harness.apply(&policy(self.threshold)).await;
            }
            37 => {
                self.suspended = self.below(5) == 0;
                let status = if self.suspended { Status::Suspended } else { Status::Active };
                self.harness.gate.admin("operator").set_status("payer", status).await.unwrap();
            }
            _ => self.first += usize::from(self.calls[self.first].over),
        }
    }

    async fn dispatch(&mut self, index: usize) {
        let answer = self.harness.ask(&self.ask(index)).await;
        self.seen.insert(word(&answer));
        let call = &mut self.calls[index];
        match answer {
            Authorized::Run(permit) => {
                let cents = permit.args().cents;
                assert!(!call.over && !self.suspended, "it ran after its end, or while suspended");
                assert!(call.idempotent || call.at_stake().is_none(), "it ran twice");
                assert!(
                    call.at_stake().is_none_or(|earlier| earlier == cents),
                    "it ran with other arguments"
                );
                assert!(
                    (cents <= self.threshold && !call.edited) || call.approved.contains(&cents),
                    "nobody approved it"
                );
                call.running.push((permit.attempt(), cents));
            }
            Authorized::Waiting(wait) => {
                assert!(
                    !call.over && call.at_stake().is_none(),
                    "people are asked about a call that is past that"
                );
                call.request = Some(wait.request().expect("nothing is frozen"));
            }
            Authorized::Ended(outcome) => call.hear(&outcome),
            Authorized::NeedsFacts(_) => panic!("the facts can be read again"),
        }
        assert!(
            self.calls.iter().filter_map(Watched::at_stake).sum::<u64>() <= CAP,
            "the cap is passed"
        );
    }

    async fn report(&mut self) {
        let reports = [
            AttemptResult::Done,
            AttemptResult::Done,
            AttemptResult::Retry,
            AttemptResult::Retry,
            AttemptResult::Declined,
            AttemptResult::Failed,
            AttemptResult::Unknown,
        ];
        let (report, pick) = (reports[self.below(reports.len())]("1".into()), self.below(6));
        let Some(call) = self.calls.iter_mut().filter(|it| !it.running.is_empty()).nth(pick / 3)
        else {
            return;
        };
        let (attempt, cents) = call.running.remove(pick % call.running.len());
        if !matches!(report, AttemptResult::Retry(_) | AttemptResult::Declined(_)) {
            call.effect = Some(cents);
        }
        let done = matches!(report, AttemptResult::Done(_));
        let outcome = self.harness.gate.finish(attempt, report).await.unwrap();
        assert!(!done || matches!(outcome, Some(Outcome::Done(_))), "a result was lost");
        outcome.iter().for_each(|outcome| call.hear(outcome));
    }

    async fn vote(&mut self, index: usize) {
        let choice = if self.below(6) == 0 { Choice::Reject } else { Choice::Approve };
        let call = &mut self.calls[index];
        let Some(request) = call.request else { return };
        let before = self.harness.read(request).await.closed();
        match self
            .harness
            .gate
            .vote(self.harness.cast(request, "clerk", &key("clerk"), choice, "").await)
            .await
        {
            Ok(request) if before.is_none() && choice == Choice::Approve => {
                assert_eq!(
                    request.closed(),
                    Some(Closed::Approved),
                    "an acknowledged vote was lost"
                );
                call.approved
                    .insert(request.shown.unwrap().args.value()["cents"].as_u64().unwrap());
            }
            Ok(_) => call.over |= before.is_none(),
            Err(error) => assert!(matches!(error, Error::Step(StepError::Closed(_))), "{error}"),
        }
    }

    async fn advance(&mut self, index: usize) {
        let event = if self.below(12) == 0 { Event::Cancelled } else { Event::Opened };
        let call = &mut self.calls[index];
        let Some(request) = call.request else { return };
        match self.harness.advance(request, event).await {
            Advanced::Approved(token) => call.token = Some(token),
            Advanced::Refused(why) => call.hear(&Outcome::Refused(why)),
            Advanced::WaitUntil(_) | Advanced::Void => {}
        }
    }

    async fn amend(&mut self, index: usize) {
        let args = format!(r#"{{"cents":{},"ticket":"edited"}}"#, 1 + self.below(120));
        let call = &mut self.calls[index];
        let Some(request) = call.request else { return };
        if let Ok(new) = self.harness.gate.amend(request, &args, "lead").await {
            (call.request, call.edited) = (Some(new.id), true);
            call.approved.clear();
        }
    }
}

fn policy(threshold: u64) -> String {
    let policy =
        POLICY.replace("cents > 50", &format!("cents > {threshold}")).replace("day\"", "ever\"");
    policy.replace("1000", &CAP.to_string()) + "approval = { within = '40m', valid_for = '20m' }"
}

async fn explore(harness: &Harness, seed: u32) -> BTreeSet<String> {
    let seed = Digest::labelled("seed", &seed.to_string());
    let mut world = World {
        harness,
        seed,
        calls: Vec::new(),
        first: 0,
        threshold: 50,
        suspended: false,
        seen: BTreeSet::new(),
    };
    for _ in 0..1200 {
        world.step().await;
    }
    harness.gate.records().verify().await.unwrap();
    world.seen
}

/// `PERMITSLIP_SEEDS` asks for a longer search.
#[tokio::test]
async fn no_interleaving_breaks_a_promise() {
    let seeds = std::env::var("PERMITSLIP_SEEDS").map_or(6, |count| count.parse().unwrap());
    let mut seen = BTreeSet::new();
    for seed in 0..seeds {
        println!("seed {seed}");
        let url = if seed % 6 == 0 { crate::postgres().await } else { None };
        seen.extend(explore(&Harness::open(url, &policy(50)).await, seed).await);
    }
    let expected = [
        "run",
        "escalated",
        "unknown",
        "done 1",
        "failed: 1",
        "oap.limit_exceeded",
        "permitslip.rejected",
        "permitslip.expired",
        "permitslip.approval_expired",
    ];
    assert_eq!(
        expected.iter().find(|&&word| !seen.contains(word)),
        None,
        "the search never got there"
    );
}
