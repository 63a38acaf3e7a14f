//! How benchmarks hand their results to `tests/compare`.

use serde_json::json;

/// Prints one result as a line of JSON. A goal reads like `at most 1.1x`, of `peer`.
pub fn report(measure: &str, ours: f64, peer: f64, unit: &str, goal: Option<&str>) {
    let row = json!({ "measure": measure, "ours": ours, "peer": peer, "unit": unit, "goal": goal });
    println!("{row}");
}
