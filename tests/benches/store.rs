//! Durable calls through the gate, beside single-row commits on the same database.
//!
//! Each call is decided, signed and committed, and then its outcome is signed and committed.

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use futures::future::try_join_all;
use permitslip::core::{Caller, Run};
use permitslip::gate::{Ask, Authorized, Gate, NoFacts, PolicyFile, Report, Setup};
use permitslip_tests::Postgres;
use serde_json::{Value, json};
use sqlx::any::AnyPoolOptions;
use sqlx::{AnyPool, Executor};

const POLICY: &str = r#"
agents.payer.tools = ["pay"]
tools.pay.escalate_when = "cents > 5000"
"#;
const ROUNDS: usize = 9;

static NEXT: AtomicU64 = AtomicU64::new(0);

#[tokio::main]
async fn main() -> Result<()> {
    let server = Postgres::start().await?;
    for name in ["SQLite", "PostgreSQL"] {
        let folder = tempfile::tempdir()?;
        let open = async |project: &str| {
            let mut setup = Setup::in_project(folder.path().join(project));
            if name == "PostgreSQL" {
                setup.store = server.create_database().await?;
            }
            let gate = setup.create("benchmark").await?;
            gate.admin("benchmark").apply(&PolicyFile::parse(POLICY, Path::new(""))?).await?;
            anyhow::Ok((gate, setup.store))
        };
        let ((gate, store), (crowded, _)) = (open("few").await?, open("many").await?);
        let pool = rows(&store).await?;
        let calls = async |gate: &Gate, tasks, each| rate(tasks, each, gate.clone(), call).await;

        let (ours, peer) = medians(
            async || calls(&gate, 1, 300).await,
            async || rate(1, 300, pool.clone(), commit).await,
        )
        .await?;
        report(
            &format!("One durable call beside one commit, {name}"),
            1e6 / ours,
            1e6 / peer,
            "µs",
            None,
        );
        let (ours, peer) = medians(
            async || calls(&gate, 64, 40).await,
            async || rate(64, 40, pool.clone(), commit).await,
        )
        .await?;
        report(
            &format!("Durable calls beside commits, 64 concurrent, {name}"),
            ours,
            peer,
            "per second",
            Some(1.0),
        );

        let (fresh, _) = open("fresh").await?;
        rate(4, 25, fresh.clone(), escalate).await?;
        rate(50, 200, crowded.clone(), escalate).await?;
        let (ours, peer) =
            medians(async || calls(&crowded, 1, 300).await, async || calls(&fresh, 1, 300).await)
                .await?;
        report(
            &format!("Calls with 10,000 requests waiting beside 100, {name}"),
            ours,
            peer,
            "per second",
            Some(0.95),
        );
        calls(&gate, 64, 2000).await?;
        let (ours, peer) =
            medians(async || calls(&gate, 1, 300).await, async || calls(&fresh, 1, 300).await)
                .await?;
        report(
            &format!("Calls on a ledger of 300,000 entries beside 10,000, {name}"),
            ours,
            peer,
            "per second",
            Some(0.9),
        );
    }
    Ok(())
}

fn ask(cents: u64) -> Ask {
    let id = NEXT.fetch_add(1, Ordering::Relaxed);
    let run = Run {
        namespace: "default".into(),
        workflow_id: format!("ticket-{id}"),
        run_id: id.to_string(),
    };
    let args = json!({ "order": id, "cents": cents, "note": "The parcel came late, and its box was torn." });
    Ask::new(run, "1", "pay", &args.to_string(), Caller::agent("payer").for_user("customer"))
}

async fn call(gate: Gate) -> Result<()> {
    let Authorized::Run(permit) = gate.authorize::<Value>(ask(100), &NoFacts).await? else {
        bail!("no permit")
    };
    gate.finish(permit.attempt(), Report::Done("true".into())).await?;
    Ok(())
}

async fn escalate(gate: Gate) -> Result<()> {
    match gate.authorize_waiting::<Value>(ask(9000), &NoFacts, Duration::ZERO).await? {
        Authorized::Escalated { .. } => Ok(()),
        _ => bail!("no request"),
    }
}

/// A table of plain rows. SQLite has one writer, so more connections would only slow it.
async fn rows(store: &str) -> Result<AnyPool> {
    let (url, connections, durable) = match store.contains("://") {
        true => (store.into(), 64, "SET synchronous_commit = on"),
        false => (format!("sqlite://{store}"), 1, "PRAGMA synchronous = FULL"),
    };
    let pool = AnyPoolOptions::new().max_connections(connections).test_before_acquire(false);
    let pool = pool
        .after_connect(move |db, _| Box::pin(async move { db.execute(durable).await.map(drop) }));
    let pool = pool.connect(&url).await?;
    pool.execute("CREATE TABLE plain (id BIGINT PRIMARY KEY, text TEXT)").await?;
    Ok(pool)
}

async fn commit(pool: AnyPool) -> Result<()> {
    let id = NEXT.fetch_add(1, Ordering::Relaxed) as i64;
    sqlx::query("INSERT INTO plain VALUES ($1, $2)")
        .bind(id)
        .bind("x".repeat(200))
        .execute(&pool)
        .await?;
    Ok(())
}

/// How often `job` ends in a second, while `tasks` tasks each run it `each` times.
async fn rate<T, F>(tasks: u32, each: u32, with: T, job: fn(T) -> F) -> Result<f64>
where
    T: Clone + Send + 'static,
    F: Future<Output = Result<()>> + Send + 'static,
{
    let start = Instant::now();
    let task = |with: T| async move {
        for _ in 0..each {
            job(with.clone()).await?;
        }
        anyhow::Ok(())
    };
    let ended = try_join_all((0..tasks).map(|_| tokio::spawn(task(with.clone())))).await?;
    ended.into_iter().collect::<Result<()>>()?;
    Ok(f64::from(tasks * each) / start.elapsed().as_secs_f64())
}

/// Takes turns, so that both sides meet the same noise.
async fn medians(
    ours: impl AsyncFn() -> Result<f64>,
    peer: impl AsyncFn() -> Result<f64>,
) -> Result<(f64, f64)> {
    let (mut left, mut right) = ([0.0; ROUNDS], [0.0; ROUNDS]);
    for (left, right) in left.iter_mut().zip(&mut right) {
        (*left, *right) = (ours().await?, peer().await?);
    }
    left.sort_by(f64::total_cmp);
    right.sort_by(f64::total_cmp);
    Ok((left[ROUNDS / 2], right[ROUNDS / 2]))
}

fn report(measure: &str, ours: f64, peer: f64, unit: &str, at_least: Option<f64>) {
    let (goal, met) =
        at_least.map(|ratio| (format!("at least {ratio}x"), ours >= ratio * peer)).unzip();
    let (ours, peer) = (ours.round(), peer.round());
    println!(
        "{}",
        json!({ "measure": measure, "ours": ours, "peer": peer, "unit": unit, "goal": goal, "met": met })
    );
}
