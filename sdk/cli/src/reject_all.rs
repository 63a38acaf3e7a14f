//! `permitslip reject --agent` and `--tool`: clearing away what an agent in a loop has asked for.

use anyhow::{Result, ensure};
use futures::future::join_all;
use permitslip_core::{CastVote, Choice, SecretKey, StepError};
use permitslip_gate::{Error, Gate, Request};
use serde_json::json;

use crate::approver_key::voter;
use crate::output::Output;
use crate::prompt;
use crate::screen::count;

const PAGE: u32 = 64;

#[derive(clap::Args)]
#[group(multiple = true, conflicts_with = "signal")]
pub struct Filter {
    /// Reject every waiting request of this agent that you may vote on
    #[arg(long)]
    agent: Option<String>,
    /// The same for this tool
    #[arg(long)]
    tool: Option<String>,
}

impl Filter {
    /// Rejects the requests that wait as it starts. One that has closed since is passed over.
    pub async fn reject_all(
        &self,
        gate: &Gate,
        key: &SecretKey,
        reason: &str,
        confirmed: bool,
        out: Output,
    ) -> Result<()> {
        let active = gate.records().active().await?;
        let name = &voter(active.authority(), key)?.name;
        let may_vote = |it: &Request| {
            it.counter(active.authority(), gate.now()).is_ok_and(|it| it.admits(name).is_ok())
        };
        let (mut votes, mut left) = (Vec::new(), 0);
        let mut page = gate.records().pending(None, PAGE).await?;
        while !page.is_empty() {
            for request in page.iter().filter(|it| self.fits(it)) {
                match may_vote(request) {
                    true => votes.push(request.draft(
                        name,
                        key.id(),
                        Choice::Reject,
                        reason,
                        gate.now(),
                    )?),
                    false => left += 1,
                }
            }
            page = gate.records().pending(page.last(), PAGE).await?;
        }
        if !confirmed && !votes.is_empty() {
            ensure!(
                prompt::is_attended(),
                "nothing was signed: there is no terminal to ask at, so add --yes"
            );
            prompt::confirm(&format!("Reject {}?", count(votes.len(), "request")))?;
        }
        let cast =
            votes.into_iter().map(|it| CastVote { reason: reason.into(), signed: it.sign(key) });
        let mut rejected = 0;
        for result in join_all(cast.map(async |vote| gate.vote(vote).await.map(drop))).await {
            match result {
                Ok(()) => rejected += 1,
                Err(Error::Step(StepError::Closed(_))) => {}
                Err(error) => return Err(error.into()),
            }
        }
        if out.json {
            return out.value(&json!({ "rejected": rejected, "left": left }));
        }
        out.line(&format!("Rejected {}.", count(rejected, "request")))?;
        if left > 0 {
            out.line(&format!("Left {} that you may not vote on.", count(left, "request")))?;
        }
        Ok(())
    }

    fn fits(&self, request: &Request) -> bool {
        let agent = request.shown.as_ref().map(|it| &it.caller.agent);
        self.agent.as_ref().is_none_or(|it| Some(it) == agent)
            && self.tool.as_ref().is_none_or(|it| *it == request.decision.subject.tool)
    }
}
