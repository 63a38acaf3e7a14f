//! The run's policy, and the workflows that a seed makes.

use std::time::Duration;

use fastrand::Rng;
use permitslip::Caller;
use permitslip_tests::{Plan, Quirk, Step};
use serde_json::{Value, json};

use super::regulars;
use crate::checker::{
    CAP, DENIED_ABOVE, NEEDS_TWO_ABOVE, PARENT, PARENT_CAP, STANDING_CALLS, WAITS_ABOVE,
};

const TOOLS: [&str; 8] =
    ["refund", "refund", "refund", "refund", "refund", "transfer", "payout", "activity"];

/// A conversation starts with tools that vouch or set a label, and goes on with refunds.
const OPENING_TOOLS: [&str; 3] = ["transfer", "transfer", "activity"];

/// After so many other workflows comes one of the [`regulars`].
const BETWEEN_REGULARS: usize = 18;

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
///
/// `transfer` vouches for the account in its note, `Payments::refund` sets a label, and `refund`
/// reads both and the user's words. Only `refund` asks for more than finance, and offers a standing
/// approval.
pub fn policy() -> String {
    let rules = format!(
        "deny_when = 'cents > {DENIED_ABOVE}'
         escalate_when = 'cents > {WAITS_ABOVE}'
         approval.group = 'finance'
         tiers = [{{ when = 'cents > {NEEDS_TWO_ABOVE}', quorum = 2 }}]"
    );
    let tools = "['refund', 'transfer', 'payout', 'Payments::refund']";
    format!(
        r#"[agents.support]
         tools = {tools}
         limits.cap = {CAP}
         [agents.helper]
         tools = {tools}
         limits.cap = {CAP}
         only_delegated = true
         [agents.{PARENT}]
         delegates_to = ['support', 'helper']
         delegable_tools = {tools}
         limits.cap = {PARENT_CAP}
         [tools.refund]
         {rules}
         approval.standing = {{ same = ['note.vendor'], up_to = '1h', calls = {STANDING_CALLS} }}
         counters.paid = {{ sum = 'cents', per = ['caller.user'], window = 'ever' }}
         [[tools.refund.rules]]
         condition = 'usage.paid + cents > limits.cap'
         deny_code = 'oap.limit_exceeded'
         [[tools.refund.rules]]
         condition = 'has(note.account) and not (said(note.account) or vouched("payee", note.account))'
         effect = 'escalate'
         [[tools.refund.rules]]
         condition = 'has(note.outside) and labelled("confidential")'
         effect = 'escalate'
         [[tools.refund.rules]]
         condition = 'has(note.contract)'
         effect = 'escalate'
         approval.group = 'legal'
         [[tools.refund.rules]]
         condition = 'has(note.personal)'
         effect = 'escalate'
         approval.by = 'user'
         [[tools.refund.rules]]
         condition = 'has(note.urgent)'
         effect = 'escalate'
         [[tools.refund.rules]]
         condition = 'has(note.stolen)'
         [tools.transfer]
         {rules}
         vouches.payee = 'if(starts_with(result, "paid"), args.note.account, null)'
         [tools.payout]
         {rules}
         once_per = 'note.ticket'
         approval.within = '5s'
         [tools.'Payments::refund']
         {rules}
         labels = ['confidential']"#
    )
}

/// Workflows that make at least this many calls, not counting the regulars and those that may
/// be cancelled.
pub fn errands(random: &mut Rng, calls: u64) -> Vec<Errand> {
    let (mut errands, mut order, mut certain) = (Vec::new(), 0, 0);
    while certain < calls {
        let first = order;
        let mut turn = |random: &mut Rng, tools: &[&str]| {
            let orders = order..order + random.u64(1..=3);
            order = orders.end;
            orders.map(|order| step(random, order, tools)).collect()
        };
        // Workflows that run at the same time share a user, and so race for one cap.
        let caller = caller(random).for_user(format!("customer-{}", errands.len() / 12));
        let plan = if random.u8(..5) < 2 {
            let mut turns = vec![turn(random, &OPENING_TOOLS)];
            turns.extend((0..random.u8(1..=2)).map(|_| turn(random, &["refund"])));
            conversation(random, Plan { caller, turns })
        } else {
            Plan { caller, turns: (0..random.u8(1..=3)).map(|_| turn(random, &TOOLS)).collect() }
        };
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
        errands.push(Errand { id, plan, acts });
    }
    for number in (0..errands.len().div_ceil(BETWEEN_REGULARS)).rev() {
        errands.insert(number * BETWEEN_REGULARS, regulars::errand(number));
    }
    errands
}

/// One workflow in three is a sub-agent's.
fn caller(random: &mut Rng) -> Caller {
    match random.u8(..6) {
        0 => Caller::agent(PARENT).delegate_to("support"),
        1 => Caller::agent(PARENT).delegate_to("helper"),
        _ => Caller::agent("support"),
    }
}

/// Gives a plan the user's words, and an account for each call. Accounts and the names of sessions
/// are few, so what one session lacks is often known to another, or to another user's namesake.
fn conversation(random: &mut Rng, mut plan: Plan) -> Plan {
    let [said, vouched, other] = [(); 3].map(|()| format!("ACC-{}", random.u8(1..=12)));
    if random.bool() {
        plan.caller = plan.caller.in_session(format!("chat-{}", random.u8(..2)));
    }
    for step in plan.turns.iter_mut().flatten() {
        let mut args: Value = step.args.parse().unwrap();
        args["note"]["account"] = json!(vouched);
        if step.tool == "refund" {
            args["note"]["account"] =
                json!([&said, &said, &vouched, &vouched, &vouched, &other][random.usize(..6)]);
            if random.u8(..3) == 0 {
                args["note"]["outside"] = json!(true);
            }
        }
        step.args = args.to_string();
        step.said = vec![format!("Please pay {said}.")];
    }
    plan
}

/// The call's note tells the approvers what to do with it.
fn step(random: &mut Rng, order: u64, tools: &[&str]) -> Step {
    let tool = tools[random.usize(..tools.len())];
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
        7 if tool == "refund" && order % 2 == 1 => "raise",
        7 => "edit",
        _ => "signal",
    };
    let mut args =
        json!({ "cents": cents, "order": order, "note": { "ticket": order / 16, "vote": vote } });
    if tool == "refund" && cents > WAITS_ABOVE {
        for (key, every) in [("contract", 3), ("personal", 5)] {
            if order.is_multiple_of(every) {
                args["note"][key] = json!(true);
            }
        }
    }
    let quirks =
        [Quirk::Errs, Quirk::Fails, Quirk::Declines, Quirk::Slow, Quirk::Slow, Quirk::Slow];
    let quirk = quirks.get(random.usize(..20));
    quirk.inspect(|quirk| args["quirk"] = json!(quirk));
    let attempts = if quirk == Some(&Quirk::Errs) { 3 } else { 0 };
    let (timeout, is_activity) = (Duration::from_secs(5), tool == "activity");
    Step { timeout, attempts, is_activity, ..Step::new(tool, args) }
}
