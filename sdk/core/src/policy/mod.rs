//! What owners write and the gate compiles: passports, packs, bindings and their rules.

mod approval_rule;
mod assurance;
mod binding;
mod compile;
mod doubts;
pub(crate) mod lang;
pub(crate) mod limits;
pub(crate) mod matchers;
mod names;
mod pack;
mod passport;
pub(crate) mod program;
mod quota;
mod requirement;
mod tool_policy;
pub(crate) mod usage;
mod vouch;

pub use approval_rule::{ApprovalRule, By, RuleApproval, StandingOffer, Tier, Widen};
pub use assurance::Assurance;
pub use binding::{Binding, Mode, Source};
pub use lang::grouped;
pub use matchers::host::{Hosts, Target, is_loopback};
pub use matchers::path::normal_path;
pub use matchers::shell::command_words;
pub use pack::{Counter, Effect, Pack, Rule};
pub use passport::{Passport, PassportError, Status, VerifiedPassport};
pub use quota::Quota;
pub use requirement::Requirement;
use tool_policy::Definition;
pub use tool_policy::{PolicyError, ToolPolicy};
pub use usage::{Charge, Usage, Window};
pub use vouch::Vouch;
