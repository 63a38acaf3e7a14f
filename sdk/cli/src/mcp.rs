//! `permitslip mcp`: the gate in front of an MCP server.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use axum::http::{HeaderMap, HeaderName, HeaderValue};
use permitslip_core::{Caller, is_loopback};
use permitslip_mcp::{Listener, Proxy, Server};
use serde_json::json;
use url::Url;

use crate::connections::ClientTimeout;
use crate::output::{self, Output};
use crate::project::{self, Namespace};
use crate::{listen, logging};

#[derive(clap::Args)]
pub struct Command {
    /// The agent whose passport is checked
    #[arg(long)]
    agent: String,
    /// Print a first policy for the server's tools, and stop
    #[arg(long, conflicts_with = "listen")]
    draft: bool,
    /// The person whom the agent acts for. By default that person cannot approve its calls
    #[arg(long)]
    user: Option<String>,
    /// The conversation, whose memory rules read. Several proxies can share one
    #[arg(long, value_name = "NAME")]
    session: Option<String>,
    /// An agent that delegated the work; repeat it for several, outermost first
    #[arg(long, value_name = "AGENT")]
    parent: Vec<String>,
    /// What the policy's names for this server's tools start with, such as `github.`
    #[arg(long, default_value = "", hide_default_value = true)]
    prefix: String,
    /// The folder in which `permitslip init` ran
    #[arg(long, value_name = "FOLDER", default_value = ".")]
    project: PathBuf,
    /// Serve streamable HTTP at ADDR/mcp to clients with an API key, in place of standard input
    #[arg(long, value_name = "ADDR", value_parser = listen::address)]
    listen: Option<SocketAddr>,
    /// Tell the model to come back after waiting this long for approvers [default: wait until they decide]
    #[arg(long, value_name = "TIME", value_parser = project::duration)]
    wait: Option<Duration>,
    /// How long the server may take over a call before its outcome counts as unknown
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = project::duration)]
    timeout: Duration,
    #[command(flatten)]
    namespace: Namespace,
    #[command(flatten)]
    client_timeout: ClientTimeout,
    /// The server's streamable HTTP endpoint
    #[arg(long, conflicts_with = "program")]
    url: Option<Url>,
    /// A header for that endpoint, and the environment variable that holds its value
    #[arg(long, value_name = "HEADER=VARIABLE", conflicts_with = "program")]
    header: Vec<String>,
    /// The command that starts the server
    #[arg(last = true, value_name = "COMMAND", required_unless_present = "url")]
    program: Vec<String>,
}

impl Command {
    pub async fn run(self, out: Output) -> Result<ExitCode> {
        let telemetry = logging::for_server();
        let server = self.server()?;
        if self.draft {
            let draft = server.draft(&self.agent, &self.prefix).await?;
            match out.json {
                true => out.value(&json!({ "policy": draft })),
                false => draft.lines().try_for_each(|line| out.line(line)),
            }?;
            return Ok(ExitCode::SUCCESS);
        }
        let endpoint = self.namespace.endpoint(&self.project).await?;
        let active = endpoint.gate.records().active().await?;
        ensure!(
            active.standing(&self.agent).is_some(),
            "the agent {:?} has no passport; add --draft for a policy to start from, and run `permitslip policy apply`",
            self.agent
        );
        for parent in &self.parent {
            ensure!(active.standing(parent).is_some(), "the parent {parent:?} has no passport");
        }
        let Self { agent, user, session, parent: parents, prefix, timeout, .. } = self;
        let caller = Caller { parents, session, user, ..Caller::agent(agent) };
        let patience = self.wait.unwrap_or(Duration::MAX);
        let proxy = Proxy { endpoint, server, caller, prefix, patience, timeout };
        let stop = listen::stopped()?;
        let Some(address) = self.listen else {
            let served = proxy.serve_stdio(stop).await;
            let served = served.inspect_err(|cause| output::note(&format!("error: {cause}")));
            telemetry.shutdown(logging::FLUSH).await;
            // A thread may still be waiting for input, and the runtime would wait for it.
            std::process::exit(served.is_err().into());
        };
        let (socket, listener) = (listen::bind(address)?, Listener::new(proxy));
        let url = format!("http://{}/mcp", socket.local_addr()?);
        match out.json {
            true => out.value(&json!({ "url": url })),
            false => out.line(&format!("The MCP proxy is at {url}")),
        }?;
        let stop = async {
            stop.await;
            listener.close().await;
        };
        listen::serve(socket, listener.router(), self.client_timeout, stop).await?;
        listener.close().await;
        telemetry.shutdown(logging::FLUSH).await;
        Ok(ExitCode::SUCCESS)
    }

    fn server(&self) -> Result<Server> {
        let Some(url) = &self.url else { return Ok(Server::Command(self.program.clone())) };
        let is_local = url.host_str().is_some_and(is_loopback);
        match url.scheme() {
            "https" => {}
            "http" if is_local || self.header.is_empty() => {}
            "http" => bail!("--header would cross the network in the clear; give an https URL"),
            _ => bail!("--url must start with https:// or http://"),
        }
        Ok(Server::Remote(
            url.clone(),
            self.header.iter().map(|it| header(it)).collect::<Result<HeaderMap>>()?,
        ))
    }
}

/// The value is not an option, since every user of the machine can read a command line.
fn header(text: &str) -> Result<(HeaderName, HeaderValue)> {
    let usage = "--header takes a header and a variable's name, such as Authorization=GITHUB_AUTH";
    let (name, variable) = text.split_once('=').context(usage)?;
    let name: HeaderName = name.trim().parse().context(usage)?;
    let value = std::env::var(variable.trim()).ok();
    let value =
        value.with_context(|| format!("the variable for the header `{name}` is not set"))?;
    let mut value: HeaderValue =
        value.trim().parse().with_context(|| format!("the header `{name}`"))?;
    value.set_sensitive(true);
    Ok((name, value))
}
