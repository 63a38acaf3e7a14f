//! What a decision costs beside the Ed25519 signature that follows it.
//!
//! Each pack decides the base call of its cases, which passes every rule. Each matcher finds the
//! last entry of a list of 10 and of 10,000. `tests/compare` reads the results.

#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::unwrap_used)]

use std::hint::black_box;
use std::time::Instant;

use permitslip_core::{
    Args, Binding, Caller, Input, Passport, SecretKey, Standing, Time, ToolPolicy, Usage, Verdict,
    decide,
};
use serde_json::{Value, json};

const ROUNDS: usize = 101;
const CALLS: u32 = 100;

/// A condition, an entry and a value that it admits. `#` stands for the entry's number.
const MATCHERS: [(&str, &str, &str); 8] = [
    ("it in limits.list", "merchant-#", "merchant-#"),
    ("listed(it, limits.list)", "merchant-#", "merchant-#"),
    ("globbed(it, limits.list)", "team-#/*", "team-#/shop"),
    ("host_listed(it, limits.list)", "*.shop-#.test", "https://api.shop-#.test/orders"),
    ("path_listed(it, limits.list)", "/files/team-#", "/files/team-#/notes/a.txt"),
    ("command_listed(it, limits.list)", "make job-#", "make job-# --quiet"),
    ("not command_blocked(it, limits.list)", "job-# --force", "job-# --quiet"),
    ("server_listed(it, limits.list)", "https://mcp.test/#", "https://mcp.test/#/issues"),
];

fn main() {
    let mut packs = Vec::new();
    for (id, text) in permitslip_policies::PACKS {
        let path = format!("{}/../../policies/cases/{id}.toml", env!("CARGO_MANIFEST_DIR"));
        let cases: Value = toml::from_str(&std::fs::read_to_string(path).unwrap()).unwrap();
        let policy =
            ToolPolicy::new("tool", Binding::default(), Some(toml::from_str(text).unwrap()));
        packs.push((measure(&policy.unwrap(), &cases["base"]), id));
    }
    packs.sort_by(|((a, _), _), ((b, _), _)| a.total_cmp(b));
    for (rank, place) in
        [("Cheapest", 0), ("Median", packs.len() / 2), ("Dearest", packs.len() - 1)]
    {
        let ((decision, signature), id) = packs[place];
        report(
            &format!("{rank} pack, `{id}` / a signature"),
            decision,
            signature,
            Some("at most 1x"),
        );
    }

    for (condition, entry, value) in MATCHERS {
        let binding =
            Binding { deny_when: Some(format!("not ({condition})")), ..Binding::default() };
        let policy = ToolPolicy::new("tool", binding, None).unwrap();
        let [short, long] = [10, 10_000].map(|count| {
            let list: Vec<_> = (1..=count).map(|n| entry.replace('#', &n.to_string())).collect();
            let it = value.replace('#', &count.to_string());
            measure(&policy, &json!({ "limits": { "list": list }, "args": { "it": it } })).0
        });
        report(&format!("`{condition}`, 10,000 entries / 10"), long, short, None);
    }
}

fn report(measure: &str, ours: f64, peer: f64, goal: Option<&str>) {
    println!(
        "{}",
        json!({ "measure": measure, "ours": ours, "peer": peer, "unit": "µs", "goal": goal })
    );
}

/// The median microseconds of a decision and of a signature. The two take turns, so other work on
/// the machine slows both alike.
fn measure(policy: &ToolPolicy, call: &Value) -> (f64, f64) {
    let passport = json!({
        "agent_id": "bot", "status": "active", "assurance_level": policy.min_assurance(),
        "capabilities": policy.capabilities(), "limits": call["limits"],
        "regions": call["passport"]["regions"],
    });
    let passport = &Passport::parse(&passport.to_string()).unwrap();
    let read =
        |key: &str| call.get(key).map_or(Args::empty(), |it| Args::parse(&it.to_string()).unwrap());
    let input = Input {
        tool: "tool",
        args: &read("args"),
        facts: &read("facts"),
        caller: &Caller::agent("bot"),
        passport: Some(Standing::assumed(passport)),
        policy: Some(policy),
        type_error: None,
        parents: Vec::new(),
        now: call["now"].as_str().map_or(Time(0), |now| now.parse().unwrap()).into(),
    };
    let (usage, key) = (Usage::default(), SecretKey::from_seed(&[7; 32]));
    let first = decide(&input, &usage);
    assert_eq!(first.verdict, Verdict::Allow, "{}", first.message);
    let round = |_| {
        let decision = micros(|| decide(black_box(&input), &usage));
        (decision, micros(|| key.sign(black_box(&[0; 32]))))
    };
    let (decisions, signatures) = (0..ROUNDS).map(round).unzip();
    (median(decisions), median(signatures))
}

fn micros<T>(work: impl Fn() -> T) -> f64 {
    let start = Instant::now();
    (0..CALLS).for_each(|_| drop(black_box(work())));
    start.elapsed().as_secs_f64() * 1e6 / f64::from(CALLS)
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
