//! The gate: the one place where calls are decided, approvals are counted and the ledger is written.
//!
//! Every door (Temporal, Python, HTTP, MCP, hooks) calls the same few methods of [`Gate`] and holds no rule
//! of its own. Workers on Temporal use the `permitslip` crate, and need not call these.
//!
//! ```
//! use permitslip_core::{AttemptResult, Caller, Run};
//! use permitslip_gate::{AuthorizeInput, Authorized, NoFacts, PolicyFile, Setup};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let project = tempfile::tempdir()?;
//! let gate = Setup::in_project(&project).create("operator").await?;
//! let policy = "agents.releaser.tools = ['deploy']\n[tools.deploy]";
//! gate.admin("operator").apply(&PolicyFile::parse(policy, project.path())?).await?;
//!
//! let run = Run { namespace: "default".into(), workflow_id: "release".into(), run_id: "1".into() };
//! let ask = AuthorizeInput::new(run, "1", "deploy", r#"{"env": "staging"}"#, Caller::agent("releaser"));
//! let first = gate.authorize::<serde_json::Value>(ask.clone(), &NoFacts).await?;
//! let Authorized::Run(permit) = first else { panic!("the policy allows this") };
//! gate.finish(permit.attempt(), AttemptResult::Done("null".into())).await?;
//!
//! let again = gate.authorize::<serde_json::Value>(ask, &NoFacts).await?;
//! assert!(matches!(again, Authorized::Ended(_)));
//! # Ok(()) }
//! ```

mod admin;
mod application;
pub mod author;
mod calendar;
mod calls;
mod clock;
mod config;
mod error;
mod gate;
pub mod hold;
#[cfg(feature = "inbox")]
pub mod inbox;
mod keys;
mod logging;
pub mod oap;
mod outbox;
mod query;
mod requests;
mod setup;
mod store;
pub mod temporal;

pub use admin::Admin;
pub use admin::apply::Plan;
pub use admin::erasure::{Erase, Erased};
pub use application::view::{CallSummary, RequestView, RequirementView, StandingView};
pub use application::{Application, ApplicationVote, Voter};
pub use calls::{
    AuthorizeInput, Authorized, Facts, FactsError, GivenFacts, Hook, NoFacts, Permit, Wait, Waiter,
};
pub use clock::Clock;
pub use config::{ConfigError, PolicyFile, SourceLocation, check_limits};
pub use error::{AccessError, Error, InputError, Result};
pub use gate::Gate;
pub use keys::{KeyFile, read_public_keys};
pub use logging::without_arguments;
pub use outbox::OutboxSender;
pub use outbox::delivery::{NoticeBatch, NoticeSender, SendError};
pub use outbox::routing::{Notice, Route};
pub use permitslip_core::{Record, Request};
pub use query::diff::{Diff, Difference};
pub use query::export::Texts;
pub use query::health::Health;
pub use query::lasting::StandingUse;
pub use query::listing::{Filter, Listed};
pub use query::policy_history::{EarlierPolicy, PolicyVersion};
pub use query::trace::{Source, Trace};
pub use query::{CallView, Found, Records};
pub use setup::Setup;
pub use store::anchors::Anchored;
pub use store::facts_failures::FactsFailure;
pub use store::outbox::OutboxMessage;
pub use store::{Active, Backlog};
