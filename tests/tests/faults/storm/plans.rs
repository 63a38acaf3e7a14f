//! The run's policy, and the workflows that a seed makes.

use std::time::Duration;

use fastrand::Rng;
use permitslip::Caller;
use permitslip_tests::{Plan, Quirk, Step};
use serde_json::json;

use crate::checker::{CAP, DENIED_ABOVE, NEEDS_TWO_ABOVE, WAITS_ABOVE};

/// One workflow, and what an operator does to it.
pub struct Errand {
    pub id: String,
    pub plan: Plan,
    /// Each act comes so long after the one before it, or when the workflow has ended.
    pub acts: Vec<(Duration, Act)>,
}

#[derive(Clone, Copy)]
pub enum Act {
    Cancel,
    /// Resets it to the workflow task that this number picks.
    Reset(usize),
}

/// Only a request of `payout` runs out. Any other waits for a day, so a lost signal leaves it stuck.
pub fn policy() -> String {
    let rules = format!(
        "deny_when = 'cents > {DENIED_ABOVE}'
         escalate_when = 'cents > {WAITS_ABOVE}'
         tiers = [{{ when = 'cents > {NEEDS_TWO_ABOVE}', quorum = 2 }}]"
    );
    format!(
        "[agents.support]
         tools = ['refund', 'transfer', 'payout', 'Payments::refund']
         [tools.refund]
         {rules}
         counters.paid = {{ sum = 'cents', per = ['caller.user'], window = 'ever' }}
         rules = [{{ condition = 'usage.paid + cents > {CAP}', deny_code = 'oap.limit_exceeded' }}]
         [tools.transfer]
         {rules}
         [tools.payout]
         {rules}
         once_per = 'note.ticket'
         approval.within = '5s'
         [tools.'Payments::refund']
         {rules}"
    )
}

/// Workflows that make at least this many calls, not counting those that may be cancelled.
pub fn errands(random: &mut Rng, calls: u64) -> Vec<Errand> {
    let (mut errands, mut order, mut certain) = (Vec::new(), 0, 0);
    while certain < calls {
        let first = order;
        let mut turn = |random: &mut Rng| {
            let orders = order..order + random.u64(1..=3);
            order = orders.end;
            orders.map(|order| step(random, order)).collect()
        };
        let turns = (0..random.u8(1..=3)).map(|_| turn(random)).collect();
        // Workflows that run at the same time share a user, and so race for one cap.
        let caller = Caller::agent("support").for_user(format!("customer-{}", errands.len() / 12));
        let soon = |random: &mut Rng| Duration::from_millis(random.u64(..4000));
        let (reset, end) = (Act::Reset(random.u16(..).into()), Duration::MAX);
        let acts = match random.u8(..20) {
            0..2 => vec![(soon(random), reset)],
            2..4 => vec![(end, reset)],
            4 => vec![(soon(random), reset), (end, Act::Reset(0))],
            5..7 => vec![(soon(random), Act::Cancel)],
            7 => vec![(soon(random), reset), (soon(random), Act::Cancel)],
            _ => Vec::new(),
        };
        if !matches!(acts.last(), Some((_, Act::Cancel))) {
            certain += order - first;
        }
        let id = format!("errand-{first}");
        errands.push(Errand { id, plan: Plan { caller, turns }, acts });
    }
    errands
}

/// The call's note tells the approvers what to do with it.
fn step(random: &mut Rng, order: u64) -> Step {
    let tool = ["refund", "transfer", "payout", "activity"][random.usize(..8).saturating_sub(4)];
    let cents = match random.u8(..20) {
        0 => random.u64(DENIED_ABOVE + 1..2 * DENIED_ABOVE),
        1..3 => random.u64(NEEDS_TWO_ABOVE + 1..=DENIED_ABOVE),
        3..7 => random.u64(WAITS_ABOVE + 1..=NEEDS_TWO_ABOVE),
        _ => random.u64(1..=WAITS_ABOVE),
    };
    let vote = match random.u8(..10) {
        0..4 if tool == "payout" => "ignore",
        0..5 => "approve",
        5..7 => "reject",
        7 => "edit",
        _ => "signal",
    };
    let mut args =
        json!({ "cents": cents, "order": order, "note": { "ticket": order / 16, "vote": vote } });
    let quirks =
        [Quirk::Errs, Quirk::Fails, Quirk::Declines, Quirk::Slow, Quirk::Slow, Quirk::Slow];
    let quirk = quirks.get(random.usize(..20));
    quirk.inspect(|quirk| args["quirk"] = json!(quirk));
    let attempts = if quirk == Some(&Quirk::Errs) { 3 } else { 0 };
    let (timeout, is_activity) = (Duration::from_secs(5), tool == "activity");
    Step { timeout, attempts, is_activity, ..Step::new(tool, args) }
}
