//! `permitslip hook`: the gate for a coding agent's tools. Exit code 2 blocks a call in both hosts,
//! and any other failure would let it through, so every way out but a permit ends in 2.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use permitslip_core::{Args, Caller, Door, Outcome, json};
use permitslip_gate::{AuthorizeInput, Authorized, Hook, NoFacts};
use permitslip_http::object;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::input::Input;
use crate::logging;
use crate::output::{self, Output};
use crate::project::{self, Namespace};

const BLOCK: u8 = 2;

/// The longest event, in bytes. Cursor sends a file's content along with a read of it.
const MAX_EVENT: usize = 64 << 20;

/// How long the gate may take beyond `--wait`. A host lets the call through once its own time is up.
const GRACE: Duration = Duration::from_secs(8);

#[derive(clap::Args)]
pub struct Command {
    /// The program that runs the hook
    host: Host,
    /// The folder in which `permitslip init` ran. Keep it out of the agent's reach
    #[arg(long, value_name = "FOLDER")]
    project: PathBuf,
    /// The agent whose passport is checked [default: the host's name]
    #[arg(long)]
    agent: Option<String>,
    /// The person whom the agent acts for. By default that person cannot approve its calls
    #[arg(long)]
    user: Option<String>,
    /// How long to wait for approvers. The host's timeout must be ten seconds longer
    #[arg(long, value_name = "TIME", default_value = "20s", value_parser = project::duration)]
    wait: Duration,
    #[command(flatten)]
    namespace: Namespace,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Host {
    ClaudeCode,
    Cursor,
}

/// What either host sends.
#[derive(Deserialize)]
struct Event {
    hook_event_name: String,
    session_id: Option<String>,
    conversation_id: Option<String>,
    tool_name: Option<String>,
    tool_input: Option<Box<RawValue>>,
    tool_use_id: Option<String>,
    command: Option<String>,
    cwd: Option<String>,
    file_path: Option<String>,
}

/// The call may run, with other arguments if there are any here; or what to tell the model.
type Verdict = Result<Option<Args>, String>;

impl Command {
    pub async fn run(self, out: Output) -> Result<ExitCode> {
        let (host, limit) = (self.host, self.wait.saturating_add(GRACE));
        // In a task of its own, a panic cannot end the hook with a code that lets the call through.
        let telemetry = tokio::spawn(async { logging::for_hook() }).await.unwrap_or_default();
        // A task of its own turns a panic into an error.
        let decided = tokio::time::timeout(limit, tokio::spawn(self.decide())).await;
        let decided = decided.context("it took too long").and_then(|ended| ended?);
        let verdict = decided.unwrap_or_else(|cause| {
            Err(format!("The gate cannot decide, so nothing was done: {cause:#}"))
        });
        let replied = host.reply(&verdict).map_or(Ok(()), |reply| out.line(&reply));
        if let Err(why) = &verdict {
            output::note(why);
        }
        telemetry.shutdown(logging::HOOK_FLUSH).await;
        // Leaving at once waits for no thread that is stuck on the input or on the store.
        std::process::exit(if verdict.is_ok() && replied.is_ok() { 0 } else { BLOCK.into() })
    }

    async fn decide(self) -> Result<Verdict> {
        let text = tokio::task::spawn_blocking(|| Input::Stdin.read(MAX_EVENT)).await??;
        let event: Event =
            object(text.as_bytes()).map_err(|it| anyhow!("the hook's input: {it}"))?;
        let (tool, args, hook) = event.call(self.host)?;
        let session = event.conversation_id.or(event.session_id);
        let agent = self.agent.unwrap_or_else(|| self.host.name().into());
        let endpoint = self.namespace.endpoint_for(&self.project, &agent).await?;
        let run = endpoint.run(
            self.host.name(),
            session.as_deref().context("the hook's input names no session")?,
        );
        let mut input = AuthorizeInput::new(
            run,
            "",
            &tool,
            &args,
            Caller { session, user: self.user, ..Caller::agent(agent) },
        );
        input.provider_id = event.tool_use_id;
        let asked = input.call().args.clone();
        let input = input.through(Door::Hook).at_hook(hook);
        Ok(match endpoint.gate.authorize_waiting::<Value>(input, &NoFacts, self.wait).await? {
            Authorized::Run(permit) => {
                Ok(Some(permit.canonical_args().clone()).filter(|it| *it != asked))
            }
            Authorized::Waiting(wait) => Err(wait.to_string()),
            Authorized::Ended(outcome) => Err(outcome.to_string()),
            Authorized::NeedsFacts(_) => bail!("a hook takes no facts"),
        })
    }
}

impl Event {
    /// The tool and its arguments. Cursor's older events get the names that `preToolUse` gives them.
    fn call(&self, host: Host) -> Result<(String, String, Hook)> {
        let lacks = |field| move || format!("the hook's input lacks `{field}`");
        let tool = || self.tool_name.clone().with_context(lacks("tool_name"));
        let tool_input = || {
            let text = self.tool_input.as_deref().with_context(lacks("tool_input"))?.get();
            anyhow::Ok(serde_json::from_str(text).unwrap_or_else(|_| text.to_owned()))
        };
        Ok(match (host, self.hook_event_name.as_str()) {
            (Host::ClaudeCode, "PreToolUse") | (Host::Cursor, "preToolUse") => {
                (tool()?, tool_input()?, Hook::Rewrites)
            }
            (Host::Cursor, "beforeMCPExecution") => {
                (format!("MCP:{}", tool()?), tool_input()?, Hook::YesOrNo)
            }
            (Host::Cursor, "beforeShellExecution") => {
                let command = self.command.as_ref().with_context(lacks("command"))?;
                let cwd = self.cwd.as_ref().filter(|it| !it.is_empty());
                (
                    "Shell".into(),
                    json!({ "command": command, "cwd": cwd }).to_string(),
                    Hook::YesOrNo,
                )
            }
            (Host::Cursor, "beforeReadFile") => {
                let path = self.file_path.as_ref().with_context(lacks("file_path"))?;
                ("Read".into(), json!({ "file_path": path }).to_string(), Hook::YesOrNo)
            }
            (_, event) => {
                bail!("`{event:.100}` is not an event of {} that comes before a tool", host.name())
            }
        })
    }
}

impl Host {
    fn name(self) -> &'static str {
        match self {
            Self::ClaudeCode => "claude-code",
            Self::Cursor => "cursor",
        }
    }

    /// Claude Code is never told `allow`, which would switch off its own questions to the user.
    fn reply(self, verdict: &Verdict) -> Option<String> {
        let reply = match (self, verdict) {
            (Self::ClaudeCode, Ok(None)) => return None,
            (Self::ClaudeCode, Ok(Some(args))) => json!({ "hookSpecificOutput": {
                "hookEventName": "PreToolUse",
                "updatedInput": args.value(),
                "additionalContext": format!("{} {}", Outcome::CHANGED, args.text()),
            }}),
            (Self::ClaudeCode, Err(why)) => json!({ "hookSpecificOutput": {
                "hookEventName": "PreToolUse", "permissionDecision": "deny", "permissionDecisionReason": why,
            }}),
            (Self::Cursor, Ok(None)) => json!({ "permission": "allow" }),
            (Self::Cursor, Ok(Some(args))) => {
                json!({ "permission": "allow", "updated_input": args.value() })
            }
            (Self::Cursor, Err(why)) => {
                json!({ "permission": "deny", "user_message": why, "agent_message": why })
            }
        };
        Some(json::canonical(&reply))
    }
}
