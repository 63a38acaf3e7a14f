//! All that the scenes need: Temporal, a throwaway project with keys and databases, and a worker.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use permitslip::Gate;
use permitslip::testing::DevServer;
use permitslip_gate::Setup;
use tempfile::TempDir;
use temporalio_client::envconfig::ClientConfigProfile;
use temporalio_client::{
    Client, ClientOptions, NamespacedClient, UntypedWorkflow, WorkflowHandle, WorkflowStartOptions,
};
use temporalio_common::envconfig::load_client_config_profile;
use worker_example::agent::{Support, Ticket};
use worker_example::bookkeeper::Bookkeeper;
use worker_example::shop::Shop;

use super::approval::Approver;
use super::process::WorkerProcess;
use super::{screen, soon};

/// The fields are dropped in this order, so no process outlives the folder that it works in.
pub struct Stage {
    pub worker: WorkerProcess,
    pub gate: Gate,
    pub shop: Shop,
    pub approver: Approver,
    pub client: Client,
    /// The workflows that this run started.
    pub workflows: Vec<String>,
    /// This run's task queue, and the start of its workflow ids.
    name: String,
    server: Option<DevServer>,
    project: TempDir,
}

impl Stage {
    pub async fn set() -> Result<Self> {
        let (server, client) = temporal().await?;
        let project =
            tempfile::Builder::new().prefix("permitslip-demo-").rand_bytes(8).tempdir()?;
        let (folder, address) = (project.path(), server.as_ref().map(DevServer::address));
        let name = folder.file_name().unwrap_or_default().display().to_string();
        fs::write(folder.join("permitslip.toml"), include_str!("../../permitslip.toml"))?;
        let gate = Setup::in_project(folder).create("demo").await?;
        let approver = Approver::enrol(&gate, folder).await?;
        let shop = Shop::open(&folder.join("shop.db")).await?;
        screen::row("files", format!("keys, ledger and shop in {}", folder.display()));
        let worker = WorkerProcess::start(folder, &name, address).await?;
        screen::row(
            "worker",
            format!("process {}, with a scripted model that obeys anyone", worker.id),
        );
        let workflows = Vec::new();
        Ok(Self { worker, gate, shop, approver, client, workflows, name, server, project })
    }

    /// Puts a new worker in the place of one that was killed.
    pub async fn replace_worker(&mut self) -> Result<()> {
        let address = self.server.as_ref().map(DevServer::address);
        self.worker = WorkerProcess::start(self.project.path(), &self.name, address).await?;
        Ok(())
    }

    /// Starts the agent on a ticket, and gives the workflow's id.
    pub async fn open_ticket(&mut self, customer: &str, text: &str) -> Result<String> {
        let id = format!("{}-{customer}", self.name);
        self.workflows.push(id.clone());
        let ticket = Ticket { customer: customer.into(), text: text.into() };
        let options = WorkflowStartOptions::new(&self.name, &id).build();
        self.client.start_workflow(Support::run, ticket, options).await?;
        screen::row("customer", format!("\"{text}\""));
        Ok(id)
    }

    /// Starts the bookkeeper on the owner's words, and gives the workflow's id.
    pub async fn instruct(&mut self, words: &str) -> Result<String> {
        let id = format!("{}-owner", self.name);
        self.workflows.push(id.clone());
        let options = WorkflowStartOptions::new(&self.name, &id).build();
        self.client.start_workflow(Bookkeeper::run, words.into(), options).await?;
        screen::row("owner", format!("\"{words}\""));
        Ok(id)
    }

    /// The last word of either agent.
    pub async fn reply(&self, id: &str) -> Result<String> {
        let workflow = self.client.get_workflow_handle::<Support>(id);
        let reply = async { Ok(workflow.get_result(Default::default()).await?) };
        soon("the agent's reply", reply).await
    }

    pub fn workflow(&self, id: &str) -> WorkflowHandle<Client, UntypedWorkflow> {
        self.client.get_workflow_handle(id)
    }

    /// Leaves nothing running, neither here nor on the user's server.
    pub async fn clear(mut self) {
        _ = self.worker.kill().await;
        for id in &self.workflows {
            let workflow = self.workflow(id);
            // This fails for a workflow that has ended, as each has after a whole run.
            let ended = workflow.terminate(Default::default());
            _ = tokio::time::timeout(Duration::from_secs(2), ended).await;
        }
    }
}

/// The user's Temporal if the environment or a profile names one, else one of the demo's own.
async fn temporal() -> Result<(Option<DevServer>, Client)> {
    let unreadable = |error| anyhow!("Temporal's settings: {error}");
    let profile = load_client_config_profile(Default::default(), None).map_err(unreadable)?;
    if profile == ClientConfigProfile::default() {
        let server = DevServer::start().await?;
        let client = server.client().await?;
        screen::row("Temporal", format!("a development server, started at {}", server.address()));
        return Ok((Some(server), client));
    }
    let (connection, options) =
        ClientOptions::load_from_config(Default::default()).map_err(unreadable)?;
    let address = connection.target.authority().to_owned();
    let client = Client::connect(connection, options).await.with_context(|| {
        format!(
            "cannot reach the Temporal at {address} that your environment or profile names. \
             Start it, or unset TEMPORAL_* and the demo starts its own"
        )
    })?;
    screen::row("Temporal", format!("yours at {address}, namespace {}", client.namespace()));
    Ok((None, client))
}
