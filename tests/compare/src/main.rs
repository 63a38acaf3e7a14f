//! Measures permitslip beside its peers, in one run on one machine. See docs/performance.md.

mod ours;
mod peer;
mod signing;
mod verifying;

use anyhow::{Result, bail};
use cpu_time::ProcessTime;
use serde_json::json;

/// Prints each result as it comes.
pub struct Report {
    json: bool,
}

/// What `ours` must be, as a multiple of `peer`.
#[derive(Clone, Copy)]
pub struct AtMost(pub f64);

fn main() -> Result<()> {
    let args: Vec<_> = std::env::args().skip(1).collect();
    let report = Report { json: args.iter().any(|arg| arg == "--json") };
    let args: Vec<_> = args.iter().map(String::as_str).filter(|&arg| arg != "--json").collect();
    match args[..] {
        [] => signing::run(&report).and_then(|()| verifying::run(&report)),
        ["signing"] => signing::run(&report),
        ["verifying"] => verifying::run(&report),
        [verifying::CHILD, file] => verifying::child(file),
        _ => bail!("usage: permitslip-compare [signing | verifying] [--json]"),
    }
}

impl Report {
    pub fn row(&self, measure: &str, ours: f64, peer: f64, unit: &str, goal: Option<AtMost>) {
        let met = goal.map(|AtMost(times)| ours <= peer * times);
        let goal = goal.map(|AtMost(times)| format!("at most {times}x"));
        if self.json {
            let [ours, peer] = [ours, peer].map(|it| (it * 100.0).round() / 100.0);
            let row = json!({ "measure": measure, "ours": ours, "peer": peer, "unit": unit, "goal": goal, "met": met });
            return println!("{row}");
        }
        let met = met.map_or("", |met| if met { "met" } else { "MISSED" });
        let (ratio, goal) = (ours / peer, goal.unwrap_or_default());
        println!("{measure:68} {ours:7.1} {peer:7.1} {unit:4} {ratio:5.2}x  {goal:14} {met}");
    }
}

/// The processor time of one of `count` runs, in microseconds. Other programs add little to it.
pub fn micros(count: u64, mut work: impl FnMut() -> Result<()>) -> Result<f64> {
    let start = ProcessTime::now();
    (0..count).try_for_each(|_| work())?;
    Ok(start.elapsed().as_secs_f64() * 1e6 / count as f64)
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
