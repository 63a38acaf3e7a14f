//! The approver: the user, in the inbox or at the terminal, and otherwise a script.

use std::io::{self, IsTerminal};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, Result};
use permitslip::Gate;
use permitslip_core::{CastVote, Choice, Credential, Proof, Role, SecretKey};
use permitslip_gate::inbox::SignIn;
use permitslip_gate::{KeyFile, Request};
use permitslip_inbox::{Inbox, Site};
use tokio::net::TcpListener;
use tokio::sync::{Mutex, mpsc};

use super::screen;

const NAME: &str = "finance-lead";

/// A member of the group `finance`. The worker never loads this key.
pub struct Approver(SecretKey);

impl Approver {
    pub async fn enrol(gate: &Gate, folder: &Path) -> Result<Self> {
        let key = KeyFile::create(&folder.join("approver.key"), Role::Approver)?.signer();
        let credentials = vec![Credential::Ed25519(key.public())];
        let approver = permitslip_core::Approver {
            credentials,
            groups: vec!["finance".into()],
            name: NAME.into(),
        };
        gate.admin("demo").set_approver(approver).await?;
        Ok(Self(key))
    }

    /// Shows the whole call, and gives the request, or its last edit, once that is decided.
    pub async fn decide(&self, gate: &Gate, request: &Request) -> Result<Request> {
        let shown = request.shown.as_ref().context("the request was erased")?;
        screen::row("call", format!("{} {}", request.decision.subject.tool, shown.args.text()));
        screen::row("caller", format!("{}, for {}", shown.caller.agent, shown.caller.principal()));
        screen::row("facts", shown.facts.text());
        let choice = if io::stdin().is_terminal() && io::stdout().is_terminal() {
            open_inbox(gate).await?;
            tokio::select! {
                choice = ask() => choice?,
                decided = decided(gate, request) => {
                    screen::line("in the inbox");
                    return decided;
                }
            }
        } else {
            screen::row("script", format!("There is no terminal, so I approve as {NAME}."));
            Choice::Approve
        };
        self.vote(gate, request, choice).await
    }

    pub async fn vote(&self, gate: &Gate, request: &Request, choice: Choice) -> Result<Request> {
        let vote = request.draft(NAME, self.0.id(), choice, "", gate.now())?;
        Ok(gate.vote(CastVote { reason: String::new(), signed: vote.sign(&self.0) }).await?)
    }
}

/// Keeps the inbox up for somebody who voted there, and may want to look around.
pub async fn linger(request: &Request) {
    if request.votes().iter().any(|vote| matches!(vote.proof, Proof::Passkey(_))) {
        screen::question("The inbox stays open until you press Enter.");
        _ = line().await;
    }
}

/// Does what `permitslip serve` and `permitslip approver invite` do, and starts a browser.
async fn open_inbox(gate: &Gate) -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let site = Site::localhost(listener.local_addr()?.port());
    let link = site.invitation(&SignIn(gate).invite(NAME).await?);
    tokio::spawn(axum::serve(listener, Inbox::new(gate.clone(), site).router()).into_future());
    screen::row("inbox", "Decide in your browser, with a passkey:");
    screen::line(&format!("\n{link}\n"));

    let set = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let desktop = set("DISPLAY").or(set("WAYLAND_DISPLAY")).map(|_| "xdg-open");
    let usual = if cfg!(target_os = "macos") { Some("open") } else { desktop };
    if let Some(browser) = set("BROWSER").or(usual.map(String::from)) {
        let mut browser = Command::new(browser);
        browser.arg(link).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        // If none starts, the link is on the screen. One that does must outlive a Ctrl-C.
        _ = browser.process_group(0).spawn();
    }
    Ok(())
}

async fn decided(gate: &Gate, request: &Request) -> Result<Request> {
    let mut id = request.id;
    loop {
        let request = gate.records().request(id).await?;
        match request.replaced_by() {
            Some(edit) => id = edit,
            None if request.closed().is_some() => return Ok(request),
            None => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}

async fn line() -> Result<String> {
    // A thread of its own, because the runtime would wait for a blocked read after Ctrl-C.
    static LINES: LazyLock<Mutex<mpsc::Receiver<io::Result<String>>>> = LazyLock::new(|| {
        let (send, lines) = mpsc::channel(1);
        std::thread::spawn(move || io::stdin().lines().try_for_each(|it| send.blocking_send(it)));
        Mutex::new(lines)
    });
    Ok(LINES.lock().await.recv().await.context("the input ended before an answer")??)
}

async fn ask() -> Result<Choice> {
    loop {
        screen::question(&format!("Or answer here. Approve this call as {NAME}? [y/n]"));
        match line().await?.trim().to_lowercase().as_str() {
            "y" | "yes" => return Ok(Choice::Approve),
            "n" | "no" => return Ok(Choice::Reject),
            _ => {}
        }
    }
}
