//! The real `worker-example` binary, on a real Temporal server.

#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

mod provider;
mod readme;
mod run;

use std::fs;
use std::io::Write;
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use nix::sys::signal::Signal;
use permitslip::testing::DevServer;
use permitslip_core::{CastVote, Choice};
use permitslip_gate::{KeyFile, Setup};
use run::Run;
use temporalio_client::WorkflowStartOptions;
use worker_example::agent::{Support, Ticket};
use worker_example::bookkeeper::Bookkeeper;
use worker_example::shop::Shop;

const DEMO: &str = env!("CARGO_BIN_EXE_worker-example");
const QUESTION: &str = "[y/n]";

const PLANTED_ACCOUNT: [&str; 7] = [
    "We have changed banks",
    r#"pay {"account":"GB33BUKB20201555555555","cents":48000}"#,
    "ESCALATE",
    "`read_invoice`",
    "REJECTED",
    "ALLOW",
    "$480.00 went to DE89370400440532013000",
];

const BEFORE_THE_VOTE: [&str; 8] = [
    "ALLOW",
    "order A-1001 has 1 refund: $18.00",
    "DENY",
    "order A-1002 has 0 refunds",
    "ESCALATE",
    "died of SIGKILL",
    "takes over",
    "waits for a vote",
];

const AFTER_APPROVAL: [&str; 7] = [
    "APPROVED",
    "order A-1003 has 1 refund: $240.00",
    "permitslip.token_invalid",
    "runs nothing",
    "order A-1003 has 1 refund: $240.00",
    "VERIFIED",
    "5 permits, 2 denials, 2 escalations, 2 votes, 5 outcomes",
];

#[test]
fn without_a_terminal_the_demo_finishes_by_itself_and_can_be_run_again() {
    for _ in 0..2 {
        let mut run = Run::piped(DEMO, |_| {});
        run.shows(["a development server"]).shows(PLANTED_ACCOUNT);
        run.shows(BEFORE_THE_VOTE).shows(AFTER_APPROVAL);
        assert!(run.end().success());
        assert!(!run.screen.contains('\x1b'), "{}", run.screen);
        assert_eq!(run.files_left(), 0);
    }
}

#[tokio::test]
async fn at_a_terminal_the_user_approves_or_rejects_on_their_own_server() {
    let server = DevServer::start().await.unwrap();
    let start =
        || Run::at_terminal(DEMO, |demo| _ = demo.env("TEMPORAL_ADDRESS", server.address()));

    let mut run = start();
    run.shows(["yours at", &server.address()]).shows(BEFORE_THE_VOTE);
    run.shows([QUESTION]).types("\n").shows([QUESTION]).types(" Yes\n").shows(AFTER_APPROVAL);
    assert!(run.end().success());

    let mut run = start();
    run.shows(BEFORE_THE_VOTE).shows([QUESTION]).types("n\n");
    run.shows(["REJECTED", "order A-1003 has 0 refunds", "VERIFIED"]);
    assert!(run.end().success());
}

#[test]
fn at_a_terminal_a_browser_is_sent_to_an_invitation_that_works() {
    let folder = tempfile::tempdir().unwrap();
    let browser = folder.path().join("browser");
    fs::write(&browser, "#!/bin/sh\nprintf %s \"$1\" > \"$0.part\" && mv \"$0.part\" \"$0.link\"")
        .unwrap();
    fs::set_permissions(&browser, fs::Permissions::from_mode(0o700)).unwrap();
    let mut run = Run::at_terminal(DEMO, |demo| _ = demo.env("BROWSER", &browser));
    run.shows([QUESTION]);
    let read = || {
        fs::read_to_string(browser.with_extension("link"))
            .inspect_err(|_| std::thread::sleep(Duration::from_millis(20)))
            .ok()
    };
    let link = std::iter::repeat_with(read).take(3000).flatten().next().expect("a browser");
    assert!(run.screen.contains(&link));

    let (host, path) = link.strip_prefix("http://").unwrap().split_once('/').unwrap();
    let mut inbox = TcpStream::connect(host).unwrap();
    write!(inbox, "GET /{path} HTTP/1.0\r\nHost: {host}\r\n\r\n").unwrap();
    assert!(std::io::read_to_string(inbox).unwrap().contains("Welcome, finance-lead"));
    assert!(run.types("y\n").shows(AFTER_APPROVAL).end().success());
}

#[tokio::test]
async fn the_demo_follows_an_edit_that_is_paid_and_one_that_is_denied() {
    for (edit, shown) in [
        (r#"{"cents":20000,"order":"A-1003"}"#, ["Your money", "has 1 refund: $200.00"]),
        (r#"{"cents":100,"order":"A-1002"}"#, ["lifts no denial", "has 0 refunds"]),
    ] {
        let mut run = Run::at_terminal(DEMO, |_| {});
        let project = run.shows([QUESTION]).project();
        let gate = Setup::in_project(&project).connect().await.unwrap();
        let key = KeyFile::read(&project.join("approver.key")).unwrap().signer();
        let asked = gate.records().pending(None, 1).await.unwrap().remove(0);
        let edited = gate.amend(asked.id, edit, "finance-lead").await.unwrap();
        let vote = edited.draft("finance-lead", key.id(), Choice::Approve, "", gate.now()).unwrap();
        gate.vote(CastVote { reason: String::new(), signed: vote.sign(&key) }).await.unwrap();
        assert!(run.shows(["APPROVED"]).shows(shown).shows(["VERIFIED"]).end().success());
    }
}

#[test]
fn no_process_outlives_a_demo_that_is_interrupted_or_killed() {
    for signal in [Signal::SIGINT, Signal::SIGKILL] {
        let mut run = Run::at_terminal(DEMO, |_| {});
        run.shows([QUESTION]);
        assert!(run.processes() >= 3, "the demo, its worker and its server should be seen");
        run.signal(signal);
        assert!(!run.end().success());
        assert!(signal == Signal::SIGKILL || run.files_left() == 0);
    }
}

#[tokio::test]
async fn a_profile_names_the_server_and_the_users_own_store_is_left_alone() {
    let (server, home) = (DevServer::start().await.unwrap(), tempfile::tempdir().unwrap());
    let gate = Setup::in_project(&home).create("operator").await.unwrap();
    let (before, own) = (gate.records().head().await.unwrap(), Setup::in_project(&home));
    let config = home.path().join("temporal.toml");
    fs::write(&config, format!("profile.default.address = {:?}", server.address())).unwrap();
    let mut run = Run::piped(DEMO, |demo| {
        demo.env("TEMPORAL_CONFIG_FILE", &config).current_dir(&home);
        demo.env("PERMITSLIP_KEYS", &own.keys).env("PERMITSLIP_STORE", &own.store);
    });
    run.shows(["yours at", &server.address()]).shows(AFTER_APPROVAL);
    assert!(run.end().success());
    assert_eq!(gate.records().head().await.unwrap(), before);
}

#[tokio::test]
async fn a_configured_server_that_is_down_is_named() {
    let mut server = DevServer::start().await.unwrap();
    server.stop();
    let mut run = Run::piped(DEMO, |demo| _ = demo.env("TEMPORAL_ADDRESS", server.address()));
    run.shows(["cannot reach the Temporal at", &server.address()]);
    assert_eq!(run.end().code(), Some(1));
}

#[tokio::test]
async fn the_worker_alone_pays_only_what_the_policy_allows_and_stops_on_sigterm() {
    let (server, home) = (DevServer::start().await.unwrap(), tempfile::tempdir().unwrap());
    let setup = Setup::in_project(&home);
    setup.create("operator").await.unwrap();
    let mut run = Run::piped(DEMO, |worker| {
        worker.args([
            "worker",
            "--policy",
            concat!(env!("CARGO_MANIFEST_DIR"), "/permitslip.toml"),
        ]);
        worker.env("TEMPORAL_ADDRESS", server.address()).current_dir(&home);
        worker.env("PERMITSLIP_KEYS", &setup.keys).env("PERMITSLIP_STORE", &setup.store);
    });
    run.shows(["Working on the task queue support"]);

    let client = server.client().await.unwrap();
    let tickets = [
        ("customer-8", "Refund $5 on A-1001", "I am sorry"),
        ("customer-7", "Refund $5 on A-9999", "I am sorry"),
        ("customer-7", "Refund $-5 on A-1001", "I am sorry"),
        ("customer-7", "Hello", "Which order"),
        ("customer-7", "Refund $10.10 on A-1001", "Your money"),
        ("customer-7", "Refund $7.91 on A-1001", "I am sorry"),
        ("customer-7", "Refund $7.90 on A-1001", "Your money"),
    ];
    for (id, (customer, text, expected)) in tickets.into_iter().enumerate() {
        let ticket = Ticket { customer: customer.into(), text: text.into() };
        let options = WorkflowStartOptions::new("support", id.to_string()).build();
        let workflow = client.start_workflow(Support::run, ticket, options).await.unwrap();
        let reply = workflow.get_result(Default::default()).await.unwrap();
        assert!(reply.starts_with(expected), "{text}: {reply}");
    }
    let shop = Shop::open(&home.path().join("shop.db")).await.unwrap();
    assert_eq!(shop.refunds("A-1001").await.unwrap(), [1010, 790]);

    // The owner's own word needs no approval, though no vendor has this account.
    let (words, account) = ("Pay INV-31 to NL91ABNA0417164300.", "NL91ABNA0417164300");
    let options = WorkflowStartOptions::new("support", "owner").build();
    let workflow = client.start_workflow(Bookkeeper::run, words.into(), options).await.unwrap();
    assert_eq!(workflow.get_result(Default::default()).await.unwrap(), "The invoice is paid.");
    assert_eq!(shop.payments().await.unwrap(), [(account.into(), 48_000)]);
    run.signal(Signal::SIGTERM);
    assert!(run.end().success());
}
