//! The approver: the user at a terminal, and otherwise a script.

use std::io::{self, IsTerminal};
use std::path::Path;

use anyhow::{Context, Result};
use permitslip::Gate;
use permitslip::core::{self, CastVote, Choice, Credential, Role, SecretKey};
use permitslip::gate::{KeyFile, Request};
use tokio::sync::oneshot;

use super::screen;

const NAME: &str = "finance-lead";

/// A member of the group `finance`. The worker never loads this key.
pub struct Approver(SecretKey);

impl Approver {
    pub async fn enrol(gate: &Gate, folder: &Path) -> Result<Self> {
        let key = KeyFile::create(&folder.join("approver.key"), Role::Approver)?.signer();
        let credentials = vec![Credential::Ed25519(key.public())];
        let approver =
            core::Approver { credentials, groups: vec!["finance".into()], name: NAME.into() };
        gate.admin("demo").set_approver(approver).await?;
        Ok(Self(key))
    }

    /// Shows the whole call, and returns once a signed vote on it is recorded.
    pub async fn decide(&self, gate: &Gate, request: &Request) -> Result<()> {
        let shown = request.shown.as_ref().context("the request was erased")?;
        screen::row("call", format!("{} {}", request.decision.subject.tool, shown.args.text()));
        screen::row("caller", format!("{}, for {}", shown.caller.agent, shown.caller.principal()));
        screen::row("facts", shown.facts.text());
        let choice = if io::stdin().is_terminal() && io::stdout().is_terminal() {
            ask().await?
        } else {
            screen::row("script", format!("There is no terminal, so I approve as {NAME}."));
            Choice::Approve
        };
        let vote = request.draft(NAME, self.0.id(), choice, "", gate.now())?;
        gate.vote(CastVote { reason: String::new(), signed: vote.sign(&self.0) }).await?;
        Ok(())
    }
}

async fn ask() -> Result<Choice> {
    loop {
        screen::question(&format!("Approve this call as {NAME}? [y/n]"));
        // A thread of its own, because the runtime would wait for a blocked read after Ctrl-C.
        let (send, line) = oneshot::channel();
        std::thread::spawn(|| send.send(io::stdin().lines().next()));
        let line = line.await?.context("the input ended before an answer")??;
        match line.trim().to_lowercase().as_str() {
            "y" | "yes" => return Ok(Choice::Approve),
            "n" | "no" => return Ok(Choice::Reject),
            _ => {}
        }
    }
}
