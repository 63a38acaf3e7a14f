//! A gate between an AI agent and its tools on Temporal.
//!
//! A workflow makes a [`call`]. The gate allows it, denies it, or makes it wait for people's signed
//! votes. The [`Tool`] then runs with exactly the checked arguments, at most once.
//!
//! ```no_run
//! use permitslip::{ActivityContext, Caller, Gate, Outcome, Permit, Tool, ToolCall, ToolError, Tools};
//! use temporalio_sdk::{WorkerOptions, WorkflowContext};
//!
//! #[derive(serde::Deserialize)]
//! struct Target {
//!     env: String,
//! }
//!
//! struct Deploy;
//!
//! #[permitslip::async_trait]
//! impl Tool for Deploy {
//!     type Args = Target;
//!     type Output = String;
//!
//!     async fn run(&self, _: &ActivityContext, permit: &Permit<Target>) -> Result<String, ToolError> {
//!         Ok(format!("deployed to {}", permit.args().env))
//!     }
//! }
//!
//! // In a workflow.
//! async fn release<W>(ctx: &WorkflowContext<W>) -> Outcome {
//!     let deploy = ToolCall::new("deploy", r#"{"env": "production"}"#);
//!     permitslip::call(ctx, &Caller::agent("releaser"), deploy).await
//! }
//!
//! // On the worker.
//! # async fn worker(client: temporalio_client::Client) -> Result<(), Box<dyn std::error::Error>> {
//! let mut options = WorkerOptions::new("releases").build();
//! let gate = Gate::open("permitslip.toml").await?;
//! Tools::new(gate).add("deploy", Deploy).register(&client, &mut options)?;
//! # Ok(()) }
//! ```

mod failure;
mod input;
#[cfg(feature = "testing")]
pub mod testing;
mod worker;
mod workflow;

pub use async_trait::async_trait;
pub use permitslip_core::{
    CallId, Caller, Failure, Omitted, Outcome, Output, OutputError, Refusal,
};
pub use permitslip_gate::{FactsError, Gate, Permit};
pub use permitslip_protocol::{PendingApproval, ToolSpec};
pub use temporalio_sdk::activities::ActivityContext;
pub use worker::{ActivityTool, Guard, Tool, ToolError, Tools, shut_down_on_signal};
pub use workflow::{ToolCall, call, call_and_notify, interceptor, resolution, tools_for};

/// The values that a [`Permit`], a [`Guard`] and the test kits take and give.
pub mod core {
    pub use permitslip_core::{
        Args, Attempt, AttemptResult, CastVote, Choice, PublicKey, RequestId, ServerSecret,
        SignedPermit, Time,
    };
}

/// Opening a [`Gate`], reading its keys and requests, and acting on exactly what its rules saw.
pub mod gate {
    pub use permitslip_gate::{
        Error, KeyFile, PolicyFile, Request, Result, Setup, hold, read_public_keys,
    };
}

/// Showing requests in your own application, and passing on people's votes.
///
/// Start with [`Gate::application`](crate::Gate::application).
pub mod application {
    pub use permitslip_core::{
        By, CallStatus, Choice, Digest, RequestId, RequestState, Requirement, StandingScope,
        StepError, VoteError,
    };
    pub use permitslip_gate::{
        AccessError, Application, ApplicationVote, CallSummary, CallView, RequestView,
        RequirementView, StandingView, Voter,
    };
}

/// The names and payloads that permitslip writes to a workflow's history.
pub mod protocol {
    pub use permitslip_protocol::{
        APPROVAL, ActivityPermit, Advance, Advanced, DISPATCH, Dispatch, Dispatched, Event, Finish,
        HEADER, Layout, Pass, QUERY, SESSION_HEADER, SIGNAL, Settle, Waiting, workflow_id,
    };
}
