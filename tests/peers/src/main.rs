//! Measures permitslip beside its peers, in one run on one machine. `tests/compare` runs it.

mod biscuit;
mod cedar;
mod deciding;
mod ours;
mod remembering;
mod tenuo;
mod verifying;

use anyhow::{Result, bail};
use cpu_time::ProcessTime;
use serde_json::json;

fn main() -> Result<()> {
    let args: Vec<_> = std::env::args().skip(1).collect();
    match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["deciding"] => deciding::run(),
        ["remembering"] => remembering::run(),
        ["verifying"] => verifying::run(),
        [verifying::CHILD, file] => verifying::child(file),
        _ => bail!("usage: permitslip-peers deciding|remembering|verifying"),
    }
}

/// Prints a result. Its goal is a multiple of `peer`.
pub fn report(measure: &str, ours: f64, peer: f64, unit: &str, at_most: Option<f64>) {
    let goal = at_most.map(|times| format!("at most {times}x"));
    println!(
        "{}",
        json!({ "measure": measure, "ours": ours, "peer": peer, "unit": unit, "goal": goal })
    );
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
