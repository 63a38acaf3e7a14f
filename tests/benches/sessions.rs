//! Durable decisions that read a session's memory, beside ones that do not.

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use anyhow::{Result, bail};
use permitslip_core::{AttemptResult, Caller, Run};
use permitslip_gate::{AuthorizeInput, Authorized, Gate, NoFacts, PolicyFile, Setup};
use permitslip_tests::{Postgres, report};
use serde_json::{Value, json};

const PLAIN: &str = r#"
agents.payer.tools = ["pay"]
tools.pay.escalate_when = 'account == ""'
"#;
const REMEMBERING: &str = r#"
agents.payer.tools = ["pay", "find"]
tools.pay.escalate_when = 'not (said(account) or vouched("payee", account))'
tools.find.vouches.payee = "result"
"#;
const CALLS: usize = 3000;

static NEXT: AtomicU64 = AtomicU64::new(0);

#[tokio::main]
async fn main() -> Result<()> {
    let server = Postgres::start().await?;
    for store in ["SQLite", "PostgreSQL"] {
        let folder = tempfile::tempdir()?;
        let open = async |project: &str, policy| {
            let mut setup = Setup::in_project(folder.path().join(project));
            if store == "PostgreSQL" {
                setup.store = server.create_database().await?;
            }
            let gate = setup.create("benchmark").await?;
            gate.admin("benchmark").apply(&PolicyFile::parse(policy, Path::new(""))?).await?;
            anyhow::Ok(gate)
        };
        let tell = |measure, [ours, peer]: [f64; 2], goal| {
            report(&format!("{store}: {measure}"), ours, peer, "ms", goal);
        };
        let plain = open("plain", PLAIN).await?;
        let (few, many) = (open("few", REMEMBERING).await?, open("many", REMEMBERING).await?);
        remember(&few, 10, 1).await?;
        remember(&many, 100_000, 1000).await?;
        let times = medians([(&few, &|at| account(at % 10)), (&plain, &account)]).await?;
        tell("a decision that reads memory / one that does not", times, Some("at most 1.2x"));
        let spread = |at| account(at * 7919 % 100_000);
        let times = medians([(&many, &spread), (&few, &|at| account(at % 10))]).await?;
        tell("with 100,000 values remembered / with 10", times, Some("at most 1.1x"));
        let phrase = |_| "North Mill".to_owned();
        let times = medians([(&many, &phrase), (&few, &phrase)]).await?;
        tell("a value of several words, after 1,000 messages / after one", times, None);
    }
    Ok(())
}

fn account(number: usize) -> String {
    format!("GB29NWBK60161331{number:06}")
}

fn ask(tool: &str, account: &str) -> AuthorizeInput {
    let step = NEXT.fetch_add(1, Ordering::Relaxed).to_string();
    let run = Run { namespace: "default".into(), workflow_id: "chat".into(), run_id: step.clone() };
    let caller = Caller::agent("payer").for_user("customer").in_session("chat");
    AuthorizeInput::new(run, &step, tool, &json!({ "account": account }).to_string(), caller)
}

/// Makes a whole call, and gives the milliseconds until its permit.
async fn call(gate: &Gate, input: AuthorizeInput, result: Value) -> Result<f64> {
    let start = Instant::now();
    let Authorized::Run(permit) = gate.authorize::<Value>(input, &NoFacts).await? else {
        bail!("no permit")
    };
    let time = start.elapsed().as_secs_f64() * 1e3;
    gate.finish(permit.attempt(), AttemptResult::Done(result.to_string())).await?;
    Ok(time)
}

async fn remember(gate: &Gate, accounts: usize, messages: usize) -> Result<()> {
    let mut input = ask("find", "");
    let message = |at| format!("Please settle invoice {at} of North Mill, and tell me when it is.");
    input.said = (0..messages).map(message).collect();
    call(gate, input, (0..accounts).map(account).collect()).await.map(drop)
}

/// The two sides take turns call by call, so that both meet the same noise.
async fn medians(sides: [(&Gate, &dyn Fn(usize) -> String); 2]) -> Result<[f64; 2]> {
    let mut times = [Vec::new(), Vec::new()];
    for at in 0..CALLS {
        for ((gate, account), times) in sides.iter().zip(&mut times) {
            times.push(call(gate, ask("pay", &account(at)), true.into()).await?);
        }
    }
    Ok(times.map(|mut times| *times.select_nth_unstable_by(CALLS / 2, f64::total_cmp).1))
}
