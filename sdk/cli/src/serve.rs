//! `permitslip serve`: the approvers' inbox, the HTTP gate and the relay. They need the store and the
//! record key, and not Temporal. The HTTP gate decides only with a worker's keys too.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, anyhow};
use permitslip_core::Role;
use permitslip_gate::inbox::SignIn;
use permitslip_inbox::{Inbox, Provider, Site};
use permitslip_relay::Relay;
use serde_json::json;
use url::Url;

use crate::connections::ClientTimeout;
use crate::drain::Drain;
use crate::listen::{address, bind, serve, stopped};
use crate::output::{self, Output};
use crate::project::{self, Namespace};
use crate::{logging, monitor};

/// Where `temporal server start-dev` shows workflows.
const LOCAL_TEMPORAL_UI: &str = "http://localhost:8233";

#[derive(clap::Args)]
pub struct Command {
    /// The address to listen on
    #[arg(long, value_name = "ADDR", env = "PERMITSLIP_LISTEN", value_parser = address)]
    #[arg(default_value_t = SocketAddr::from((Ipv4Addr::LOCALHOST, Site::DEFAULT_PORT)))]
    listen: SocketAddr,
    /// The address that people open, behind a proxy that adds TLS [default: http://localhost:PORT]
    #[arg(long, env = "PERMITSLIP_URL")]
    url: Option<Site>,
    /// Temporal's web UI, for links to workflows [default: http://localhost:8233, without --url]
    #[arg(long, value_name = "URL", env = "PERMITSLIP_TEMPORAL_UI")]
    temporal_ui: Option<Url>,
    /// How long to wait, after SIGTERM or Ctrl-C, for running HTTP calls to report
    #[arg(long, value_name = "TIME", env = "PERMITSLIP_DRAIN", default_value = "15s")]
    #[arg(value_parser = project::duration)]
    drain: Duration,
    #[command(flatten)]
    namespace: Namespace,
    #[command(flatten)]
    client_timeout: ClientTimeout,
    #[command(
        flatten,
        next_help_heading = "Single sign-on (the client's secret is read from PERMITSLIP_OIDC_CLIENT_SECRET)"
    )]
    oidc: Oidc,
}

#[derive(clap::Args)]
struct Oidc {
    /// The OpenID Connect issuer
    #[arg(long, value_name = "URL", env = "PERMITSLIP_OIDC_ISSUER", requires = "oidc_client_id")]
    oidc_issuer: Option<String>,
    /// The inbox's client id there
    #[arg(long, value_name = "ID", env = "PERMITSLIP_OIDC_CLIENT_ID", requires = "oidc_issuer")]
    oidc_client_id: Option<String>,
    /// The provider's groups whose members are approvers
    #[arg(
        long,
        value_name = "GROUP",
        env = "PERMITSLIP_OIDC_GROUPS",
        value_delimiter = ',',
        requires = "oidc_issuer"
    )]
    oidc_groups: Vec<String>,
    /// The claim that lists a person's groups
    #[arg(
        long,
        value_name = "CLAIM",
        env = "PERMITSLIP_OIDC_GROUPS_CLAIM",
        default_value = "groups"
    )]
    oidc_groups_claim: String,
    /// The claim that names a person as your application does. People must not be able to change it
    #[arg(long, value_name = "CLAIM", env = "PERMITSLIP_OIDC_NAME_CLAIM", default_value = "email")]
    oidc_name_claim: String,
    /// More scopes to ask for
    #[arg(long, value_name = "SCOPE", env = "PERMITSLIP_OIDC_SCOPES", value_delimiter = ',')]
    oidc_scopes: Vec<String>,
}

impl Command {
    pub async fn run(self, out: Output) -> Result<ExitCode> {
        let telemetry = logging::for_server();
        let (provider, relay) = (self.oidc.provider()?, Relay::from_env("")?);
        let mut endpoint = self.namespace.endpoint(Path::new("")).await?;
        let gate = endpoint.gate.clone();
        // Without the record key nobody could sign in or vote, so say so now.
        SignIn(&gate).challenge().await?;
        let listener = bind(self.listen)?;
        let address = listener.local_addr()?;
        let local_ui = self.url.is_none().then(|| LOCAL_TEMPORAL_UI.parse()).transpose()?;
        let site = self.url.unwrap_or(Site::localhost(address.port()));
        endpoint.gate = endpoint.gate.with_inbox(&site.to_string());
        let invites = provider.is_none();
        let inbox = Inbox::new(gate.clone(), site.clone()).with_provider(provider);
        let inbox = inbox.with_temporal_ui(self.temporal_ui.or(local_ui));

        let drain = Drain::default();
        let api = drain.guard(endpoint.router());
        // What is added here is outside the inbox's sign-in, and its check of the host name.
        let routes = monitor::router(gate.clone()).await?.merge(api).merge(inbox.router());

        let stop = stopped()?;
        if out.json {
            out.value(&json!({ "listen": address, "url": site.to_string() }))?;
        } else {
            out.line(&format!("The inbox is at {site}"))?;
            if gate.holds(Role::Gate).await? {
                out.line(&format!("The HTTP gate is at http://{address}/v1"))?;
            }
            if invites {
                output::note(&format!(
                    "To let somebody in: permitslip approver invite NAME --url {site}"
                ));
            }
        }
        let stop = async {
            stop.await;
            // A second signal ends the wait.
            let Ok(again) = stopped() else { return };
            tokio::select! {
                () = drain.run(&gate, self.drain) => {}
                () = again => {}
            }
        };
        let links = site.to_string().parse()?;
        tokio::select! {
            served = serve(listener, routes, self.client_timeout, stop) => served?,
            never = gate.keep_time() => match never {},
            never = relay.run(&gate, &links) => match never {},
        }
        telemetry.shutdown(logging::FLUSH).await;
        Ok(ExitCode::SUCCESS)
    }
}

impl Oidc {
    fn provider(self) -> Result<Option<Provider>> {
        let Some((issuer, client_id)) = self.oidc_issuer.zip(self.oidc_client_id) else {
            return Ok(None);
        };
        let mut provider =
            Provider::new(&issuer, &client_id).map_err(|why| anyhow!("--oidc-issuer: {why}"))?;
        // Not an option, since every user of the machine can read a command line.
        provider.client_secret =
            std::env::var("PERMITSLIP_OIDC_CLIENT_SECRET").ok().filter(|it| !it.is_empty());
        provider.groups = self.oidc_groups;
        provider.groups_claim = self.oidc_groups_claim;
        provider.name_claim = self.oidc_name_claim;
        provider.scopes = self.oidc_scopes;
        Ok(Some(provider))
    }
}
