//! How often a call waits for a database that is across a network.

use std::time::Duration;

use permitslip_core::AttemptResult;
use permitslip_gate::{AuthorizeInput, NoFacts};
use permitslip_http::Endpoint;
use permitslip_tests::{Network, Postgres, until};
use reqwest::StatusCode;
use serde_json::{Value, json};

use crate::harness::*;

/// A gate whose calls draw on two budgets and take a key.
async fn across_a_network() -> (Harness, Network) {
    let network = Network::to(&Postgres::database().await, Duration::from_millis(2)).unwrap();
    let policy = policy_with(
        "once_per = 'args.ticket'\ncounters.ever = { per = ['caller.user'], window = 'ever' }",
    );
    (Harness::open(Some(network.url.clone()), &policy).await, network)
}

/// The trips of the median call. The first ones open connections.
async fn trips(network: &Network, call: impl AsyncFn(u32)) -> u64 {
    let mut trips = Vec::new();
    for number in 0..15 {
        let before = network.trips();
        call(number).await;
        trips.push(network.trips() - before);
    }
    *trips.select_nth_unstable(7).1
}

fn args(number: u32) -> String {
    format!(r#"{{"cents":1,"ticket":"{number}"}}"#)
}

struct Served {
    url: String,
    key: String,
    client: reqwest::Client,
}

impl Served {
    async fn new(harness: &Harness) -> Self {
        let key =
            harness.gate.admin("operator").add_api_key("shop", &["payer".into()]).await.unwrap();
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/v1", listener.local_addr().unwrap());
        let gate = harness.setup.connect().await.unwrap();
        tokio::spawn(axum::serve(listener, Endpoint::new(gate, "default").router()).into_future());
        #[allow(deprecated, reason = "the workspace links ring, and no other")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        Self { url, key, client: reqwest::Client::builder().no_proxy().build().unwrap() }
    }

    async fn post(&self, route: &str, body: Value) -> Result<Value, StatusCode> {
        self.send(self.client.post(format!("{}/{route}", self.url)).json(&body)).await
    }

    async fn wait(&self, request: &str) -> Result<Value, StatusCode> {
        self.send(self.client.get(format!("{}/requests/{request}?wait=50", self.url))).await
    }

    async fn send(&self, request: reqwest::RequestBuilder) -> Result<Value, StatusCode> {
        let response = request.bearer_auth(&self.key).send().await.unwrap();
        Ok(response.error_for_status().map_err(|it| it.status().unwrap())?.json().await.unwrap())
    }

    async fn authorize(&self, number: u32) -> Result<Value, StatusCode> {
        self.post("authorize", json!({ "agent": "payer", "user": "customer", "run": "a", "step": "1", "tool": "pay", "args": args(number) })).await
    }

    async fn report(&self, run: &Value) -> Result<Value, StatusCode> {
        self.post("report", json!({ "permit": run["permit"], "outcome": "done" })).await
    }
}

#[tokio::test]
async fn a_call_in_a_worker_takes_two_trips_for_its_permit_and_two_for_its_outcome() {
    let (harness, network) = across_a_network().await;
    let call = async |number| {
        let input = AuthorizeInput::new(run("a"), "1", "pay", &args(number), customer());
        harness.finish(harness.start(&input).await, AttemptResult::Done, "1").await;
    };
    assert_eq!(trips(&network, call).await, 4);
}

#[tokio::test]
async fn reading_and_writing_a_sessions_memory_takes_no_trip_more() {
    let (harness, network) = across_a_network().await;
    let rule = "not (said(ticket) and said('pay it')) or vouched('paid', ticket) or labelled('x')";
    let policy = POLICY.replace("cents > 50", rule) + "labels = ['y']\nvouches.paid = 'result'";
    harness.apply(&policy).await;
    let call = async |number| {
        let caller = customer().in_session("chat");
        let mut input = AuthorizeInput::new(run("a"), "1", "pay", &args(number), caller);
        input.said.push(format!("Here is {number}, pay it"));
        harness.finish(harness.start(&input).await, AttemptResult::Done, "1").await;
    };
    assert_eq!(trips(&network, call).await, 4);
}

#[tokio::test]
async fn a_call_over_http_takes_one_trip_more() {
    let (harness, network) = across_a_network().await;
    let served = Served::new(&harness).await;
    let call = async |number| {
        let run = served.authorize(number).await.unwrap();
        assert_eq!(served.report(&run).await.unwrap()["status"], "done");
    };
    assert_eq!(trips(&network, call).await, 5);
}

#[tokio::test]
async fn a_key_that_another_process_revokes_fails_at_its_very_next_use() {
    for route in ["authorize", "report", "wait"] {
        let harness = Harness::open(None, POLICY).await;
        let served = Served::new(&harness).await;
        let run = served.authorize(1).await.unwrap();
        let waiting = json!({ "agent": "payer", "user": "customer", "run": "a", "step": "2", "tool": "pay", "args": { "cents": 60 } });
        let waiting = served.post("authorize", waiting).await.unwrap();
        harness.gate.admin("operator").revoke_api_key("shop").await.unwrap();
        let size = harness.gate.records().head().await.unwrap().size();
        let answer = match route {
            "authorize" => served.authorize(2).await,
            "report" => served.report(&run).await,
            _ => served.wait(waiting["request"].as_str().unwrap()).await,
        };
        assert_eq!(answer, Err(StatusCode::UNAUTHORIZED));
        assert_eq!(harness.gate.records().head().await.unwrap().size(), size);
    }
}

/// The server is then not idle, so the limit on idle transactions does not apply.
#[tokio::test]
async fn a_process_that_freezes_while_it_is_sent_a_large_row_loses_the_lock() {
    let url = Postgres::database().await;
    let network = Network::to(&url, Duration::ZERO).unwrap();
    let mut harness = Harness::open(Some(network.url.clone()), POLICY).await;
    let result = format!(r#""{}""#, "x".repeat(AttemptResult::MAX_RESULT - 2));
    harness.finish(harness.start(&pay(1, 1)).await, AttemptResult::Done, &result).await;
    harness.setup.store.clone_from(&url);
    let frozen = std::mem::replace(&mut harness.gate, harness.setup.connect().await.unwrap());

    network.freeze_in_a_large_answer();
    tokio::spawn(async move { frozen.authorize::<Value>(pay(1, 1), &NoFacts).await.map(drop) });
    let holds_the_lock = "DO $$ BEGIN ASSERT EXISTS (SELECT FROM pg_stat_activity WHERE \
        datname = current_database() AND wait_event = 'ClientWrite' AND backend_xid IS NOT NULL); END $$";
    until("the server cannot send", async || sql(&url, holds_the_lock).await.is_ok()).await;
    harness.start(&pay(2, 1)).await;
}

/// A long snapshot, as `pg_dump` holds one, keeps every old row of the head.
#[tokio::test]
async fn finding_the_head_reads_as_few_pages_under_a_long_snapshot() {
    use sqlx::{Connection, Executor};
    let harness =
        Harness::open(crate::postgres().await, "agents.payer.tools = ['pay']\n[tools.pay]").await;
    let connect = async || sqlx::PgConnection::connect(&harness.setup.store).await.unwrap();
    let (mut dump, mut db) = (connect().await, connect().await);
    dump.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT * FROM head").await.unwrap();
    for step in 0..300 {
        harness.start(&pay(step, 1)).await;
    }
    db.execute("SET enable_seqscan = off").await.unwrap();
    let explain =
        "EXPLAIN (ANALYZE, BUFFERS, FORMAT YAML) SELECT state FROM head ORDER BY id DESC LIMIT 1";
    let plan: String = sqlx::query_scalar(explain).fetch_one(&mut db).await.unwrap();
    let pages = plan.lines().find_map(|it| it.trim().strip_prefix("Shared Hit Blocks: ")).unwrap();
    let size: i64 = sqlx::query_scalar("SELECT pg_relation_size('head') / 8192")
        .fetch_one(&mut db)
        .await
        .unwrap();
    assert!(pages.parse::<i64>().unwrap() <= 5 && size > 20, "{size} pages: {plan}");
}
