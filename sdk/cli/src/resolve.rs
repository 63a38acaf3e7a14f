//! `permitslip resolve`: records what became of a call whose outcome is unknown.

use anyhow::{Context, Result, ensure};
use permitslip_core::{CastVote, Finding, Requirement, StepError, Vote};
use permitslip_gate::Gate;
use serde_json::json;

use crate::approver_key::{ApproverKey, voter};
use crate::output::Output;
use crate::screen::short;
use crate::shown_call::ShownCall;
use crate::{project, requirements};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("finding").required(true))]
pub struct Resolve {
    /// The id of the call, or the start of it
    id: String,
    /// The tool did its work: what it reserved stays spent
    #[arg(long, group = "finding")]
    done: bool,
    /// Nothing happened: its budgets and its `once_per` key are released
    ///
    /// For a call that was approved this signs a vote, and takes as many as approving it did.
    #[arg(long, group = "finding")]
    not_done: bool,
    /// How you know, for the ledger
    #[arg(long)]
    reason: String,
    #[command(flatten)]
    key: ApproverKey,
}

impl Resolve {
    pub async fn run(self, out: Output) -> Result<()> {
        let (reason, limit) = (self.reason.trim(), Vote::MAX_REASON);
        ensure!((1..=limit).contains(&reason.len()), "give a reason of 1 to {limit} bytes");
        let gate = project::gate().await?;
        let shown_call = ShownCall::find(&gate, &self.id).await?;
        let (call, id) = (shown_call.view.id, short(shown_call.view.id));
        let finding = if self.done { None } else { gate.records().finding(call).await? };
        let missing = match finding {
            Some(finding) => self.vote(&gate, &shown_call, &finding, reason).await?,
            None => {
                gate.resolve(call, self.done, &project::actor()?, reason).await?;
                Vec::new()
            }
        };
        match (out.json, missing.is_empty()) {
            (true, true) => out.value(&json!({ "call": call, "done": self.done })),
            (true, false) => out.value(&json!({ "call": call, "done": null, "missing": missing })),
            (false, false) => {
                out.line(&format!("Your vote that call {id} did nothing is recorded."))?;
                let missing = requirements::join(&missing);
                out.line(&format!("Its outcome stays unknown. Still missing: {missing}."))
            }
            _ if self.done => {
                out.line(&format!("Recorded: call {id} was done. What it reserved stays spent."))
            }
            _ => {
                out.line(&format!("Recorded: call {id} did nothing. What it reserved is released."))
            }
        }
    }

    /// Signs a vote that the call did nothing, and gives what is still missing.
    async fn vote(
        &self,
        gate: &Gate,
        shown_call: &ShownCall,
        finding: &Finding,
        reason: &str,
    ) -> Result<Vec<Requirement>> {
        let (call, authority) = (shown_call.view.id, shown_call.active.authority());
        let needs_votes =
            || StepError::NeedsVotes(call, requirements::join(&finding.missing(authority)));
        let key = self.key.read().with_context(needs_votes)?;
        let name = &voter(authority, &key)?.name;
        let salt = shown_call.decision()?.1.ok_or(StepError::Erased(call))?.salt;
        let signed = finding.draft(name, key.id(), (salt, reason), gate.now()).sign(&key);
        Ok(gate.vote_not_done(CastVote { reason: reason.into(), signed }).await?)
    }
}
