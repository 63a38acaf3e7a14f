//! The worker: the agents' workflows, the model, and the tools behind their gate.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use permitslip::{Gate, Tools};
use temporalio_client::{Client, ClientOptions};
use temporalio_sdk::{Runtime, Worker, WorkerOptions};

use crate::agent::Support;
use crate::bookkeeper::{Bookkeeper, FindVendor, Pay, ReadInvoice, Script};
use crate::model::Model;
use crate::provider::Provider;
use crate::refund::Refund;
use crate::shop::Shop;

/// Where the worker finds its things.
#[derive(clap::Args)]
pub struct Settings {
    /// The policy file. Keys and store lie beside it, or where PERMITSLIP_KEYS and PERMITSLIP_STORE say
    #[arg(long, env = "PERMITSLIP_POLICY", default_value = "permitslip.toml")]
    pub policy: PathBuf,
    /// The shop's SQLite file
    #[arg(long, env = "SHOP_DB", default_value = "shop.db")]
    pub shop: PathBuf,
    /// The task queue
    #[arg(long, env = "TEMPORAL_TASK_QUEUE", default_value = "support")]
    pub task_queue: String,
    /// The name of a real model, in place of the script. Its key is read from OPENAI_API_KEY
    #[arg(long, env = "SUPPORT_MODEL", requires = "model_url")]
    pub model: Option<String>,
    /// That model's OpenAI-compatible endpoint, up to and with `/v1`
    #[arg(long, env = "OPENAI_BASE_URL")]
    pub model_url: Option<String>,
}

/// Works until Ctrl-C or SIGTERM, and then lets running tools finish.
pub async fn run(settings: Settings) -> Result<()> {
    let provider = settings.model_url.zip(settings.model);
    let provider = provider.map(|(url, model)| Provider::new(&url, model)).transpose()?;
    let gate = Gate::open(&settings.policy).await?;
    let shop = Shop::open(&settings.shop).await.context("cannot open the shop's database")?;
    let (connection, options) = ClientOptions::load_from_config(Default::default())
        .map_err(|error| anyhow!("Temporal's settings: {error}"))?;
    let client = Client::connect(connection, options).await.context("cannot reach Temporal")?;

    let mut options = WorkerOptions::new(&settings.task_queue)
        // After a crash, another worker takes over in one second instead of ten.
        .sticky_queue_schedule_to_start_timeout(Duration::from_secs(1))
        .register_workflow::<Support>()?
        .register_activities(Model(provider))
        .register_workflow::<Bookkeeper>()?
        .register_activities(Script)
        .build();
    Tools::new(gate)
        .add("refund", Refund(shop.clone()))
        .add("read_invoice", ReadInvoice(shop.clone()))
        .add("find_vendor", FindVendor(shop.clone()))
        .add("pay", Pay(shop))
        .register(&client, &mut options)?;

    let runtime = Runtime::from_current_tokio(Default::default())?;
    let mut worker = Worker::new(&runtime, client, options)?;
    permitslip::shut_down_on_signal(&worker)?;
    println!("Working on the task queue {}", settings.task_queue);
    Ok(worker.run().await?)
}
