//! Tools for the authors of policies. None needs keys or a store, and none records anything.

mod cases;
mod catalogue;
mod lint;
mod sequence;
mod setting;
mod totals;
mod trial;

pub use cases::{CaseResult, run_cases};
pub use catalogue::{Format, PackSummary, built_in_packs, reference};
pub use lint::lint;
pub(crate) use totals::Totals;
pub use trial::Trial;
