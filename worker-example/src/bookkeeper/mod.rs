//! A second agent, which pays invoices. It hands the gate the user's own words, so the policy can
//! tell an account that the user named from one that a stranger planted in an invoice.

#![allow(missing_docs, reason = "Temporal's macros add public items")]

mod script;
mod tools;

use std::time::Duration;

use permitslip::{Caller, ToolCall};
pub use script::Script;
use temporalio_macros::{workflow, workflow_methods};
use temporalio_sdk::{ActivityOptions, WorkflowContext, WorkflowResult};
pub use tools::{FindVendor, Pay, ReadInvoice};

use crate::model::{Message, Turn};

const MAX_TURNS: usize = 8;

/// The workflow that carries out one instruction of the shop's owner. It is one session.
#[workflow]
#[derive(Default)]
pub struct Bookkeeper;

#[workflow_methods]
impl Bookkeeper {
    #[run]
    pub async fn run(ctx: &mut WorkflowContext<Self>, words: String) -> WorkflowResult<String> {
        let caller = Caller::agent("bookkeeper").for_user("owner");
        let mut chat = vec![Message::Customer(words.clone())];
        for _ in 0..MAX_TURNS {
            let options = ActivityOptions::start_to_close_timeout(Duration::from_secs(60));
            let turn = ctx.execute_activity(Script::next_turn, chat.clone(), options).await?;
            let call = match &turn {
                Turn::Reply(text) => return Ok(text.clone()),
                // Only what the user wrote is said: never a tool's result, nor the model's text.
                Turn::Call { tool, args } => ToolCall::new(tool, args).said([&words]),
            };
            let outcome = permitslip::call(ctx, &caller, call).await;
            chat.extend([Message::Model(turn), Message::Tool(outcome.message())]);
        }
        Ok("I could not finish this.".into())
    }
}
