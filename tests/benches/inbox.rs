//! The inbox's first page over HTTP, with 100,000 waiting requests beside 100, and approving a
//! batch of 500 beside one of 25.
//!
//! Both stores get 100 requests through the gate. In the larger one, SQL then copies each request
//! and its entry 999 times, which is much quicker than signing them and weighs the same.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use permitslip::testing::TestGate;
use permitslip_core::{Account, Caller, Credential, RequestId, Run};
use permitslip_gate::inbox::{Identity, SignIn};
use permitslip_gate::{AuthorizeInput, Gate, NoFacts, PolicyFile};
use permitslip_inbox::{Inbox, Site};
use permitslip_protocol::Event;
use permitslip_tests::{Postgres, report};
use serde_json::{Value, json};
use sqlx::Executor;

const POLICY: &str = r#"
agents.payer.tools = ["pay"]
tools.pay = { escalate_when = "true", approval.group = "finance" }
"#;
const ROUNDS: usize = 101;
const BATCH_ROUNDS: usize = 5;

/// The copies lie below index zero, since a reader refuses a store with entries beyond its head.
const COPY: &str = "
CREATE TABLE copies AS WITH RECURSIVE numbers (n) AS
    (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 999) SELECT n FROM numbers;
INSERT INTO entries SELECT idx - n * 1000, kind, time, call_id || n, text, sig, nodes, detail
    FROM entries, copies WHERE kind = 'escalation';
INSERT INTO requests (id, call_id, entry, state, deadline, tool, agent, approvers, workflow_id, step, signalled, due)
    SELECT id || n, call_id || n, entry - n * 1000, state, deadline + n * 60000, tool, agent, approvers, workflow_id, step, signalled, due
    FROM requests, copies";

struct Served {
    client: reqwest::Client,
    site: String,
    cookie: String,
    kit: TestGate,
}

#[tokio::main]
async fn main() -> Result<()> {
    #[allow(deprecated, reason = "the workspace links ring, and no other")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    for (name, is_postgres) in [("SQLite", false), ("PostgreSQL", true)] {
        let (few, many) = (serve(is_postgres, 100).await?, serve(is_postgres, 100_000).await?);
        let mut times = [Vec::new(), Vec::new()];
        for _ in 0..ROUNDS {
            for (served, times) in [&few, &many].into_iter().zip(&mut times) {
                times.push(served.load().await?);
            }
        }
        let [few, many] =
            times.map(|mut times| times.select_nth_unstable(ROUNDS / 2).1.as_secs_f64() * 1e3);
        let measure = format!("{name}: first page while 100,000 wait / while 100 do");
        report(&measure, many, few, "ms", Some("at most 2x"));

        let (served, mut times) = (serve(is_postgres, 100).await?, [Vec::new(), Vec::new()]);
        for round in 0..BATCH_ROUNDS {
            for (calls, times) in [25, 500].into_iter().zip(&mut times) {
                times.push(served.approve(&format!("batch-{round}-{calls}"), calls).await?);
            }
        }
        let [few, many] = times
            .map(|mut times| times.select_nth_unstable(BATCH_ROUNDS / 2).1.as_secs_f64() * 1e3);
        report(&format!("{name}: approving 500 calls / 25"), many, few, "ms", Some("at most 3x"));
    }
    Ok(())
}

async fn serve(is_postgres: bool, waiting: i64) -> Result<Served> {
    let database = if is_postgres { Some(Postgres::database().await) } else { None };
    let kit = TestGate::with(&PolicyFile::parse(POLICY, "".as_ref())?, database.clone()).await?;
    let gate = kit.gate();
    for number in 0..100 {
        escalate(&gate, &number.to_string(), number).await?;
    }
    let session = SignIn(&gate)
        .with_account(Identity {
            account: account(),
            name: "lead".into(),
            groups: vec![("finance".into(), true)],
        })
        .await?;

    let mut db = permitslip_tests::connect_to(&kit.setup().store).await;
    if waiting > 100 {
        db.execute(COPY).await?;
    }
    if is_postgres {
        // What autovacuum would have done while that many requests came in.
        db.execute("ANALYZE").await?;
    }
    let count = sqlx::query_scalar("SELECT count(*) FROM requests WHERE state = 'waiting'");
    ensure!(
        count.fetch_one(&mut db).await.is_ok_and(|count: i64| count == waiting),
        "another number of requests wait"
    );

    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let port = listener.local_addr()?.port();
    tokio::spawn(
        axum::serve(listener, Inbox::new(gate, Site::localhost(port)).router()).into_future(),
    );
    Ok(Served {
        client: reqwest::Client::builder().no_proxy().build()?,
        site: Site::localhost(port).to_string(),
        cookie: format!("permitslip-session-{port}={session}"),
        kit,
    })
}

fn account() -> Account {
    Account { issuer: "https://sso.example".into(), subject: "1".into() }
}

async fn escalate(gate: &Gate, workflow: &str, number: usize) -> Result<RequestId> {
    let run = Run { namespace: "default".into(), workflow_id: workflow.into(), run_id: "1".into() };
    let (step, args) = (number.to_string(), json!({ "cents": number }).to_string());
    let ask = AuthorizeInput::new(run, &step, "pay", &args, Caller::agent("payer"));
    let Some(request) = gate.authorize::<Value>(ask, &NoFacts).await?.request() else {
        bail!("not escalated")
    };
    gate.advance(request, Event::Opened).await?;
    Ok(request)
}

impl Served {
    /// The two posts that a browser makes after the click, for a person who signed in by account.
    async fn approve(&self, workflow: &str, calls: usize) -> Result<Duration> {
        let (gate, mut requests) = (self.kit.gate(), Vec::new());
        for number in 0..calls {
            requests.push(escalate(&gate, workflow, number).await?);
        }
        let signer = Credential::Account(account()).id();
        let draft =
            json!({ "requests": requests, "verdict": "approve", "reason": "", "signer": signer });
        let start = Instant::now();
        let prepared = self.post("/ballots", &draft).await?;
        self.post("/votes", &json!({ "ballot": prepared.get("ballot"), "onward": false })).await?;
        let taken = start.elapsed();
        for id in requests {
            ensure!(gate.records().request(id).await?.approved_until().is_some(), "not approved");
        }
        Ok(taken)
    }

    async fn post(&self, path: &str, body: &Value) -> Result<Value> {
        let request = self.client.post(format!("{}{path}", self.site)).json(body);
        let request = request.header("cookie", &self.cookie).header("origin", &self.site);
        Ok(request.send().await?.error_for_status()?.json().await?)
    }

    async fn load(&self) -> Result<Duration> {
        let request = self.client.get(&self.site).header("cookie", &self.cookie);
        let start = Instant::now();
        let page = request.send().await?.text().await?;
        let taken = start.elapsed();
        ensure!(page.matches("href=\"/requests/").count() == 25, "the page is not full: {page}");
        Ok(taken)
    }
}
