//! Many processes on one PostgreSQL store.

use std::collections::HashSet;
use std::io::{Seek, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use permitslip::gate::PolicyFile;
use permitslip::testing::TestGate;
use permitslip_tests::Postgres;

const CALLS: usize = 10_000;
const WORKERS: usize = 4;

/// The cap runs out with a few thousand calls to go, and is no multiple of their amount.
const CAP: usize = 50_000;
const CENTS: usize = 7;

/// Every twentieth call goes to all workers, and every fiftieth takes its neighbour's ticket.
fn calls_of(worker: usize) -> String {
    let own = (0..CALLS).filter(|call| call % WORKERS == worker || call % 20 == 0);
    let line = |call: usize| {
        let ticket = if call % 50 == 3 { call - 1 } else { call };
        format!("{call} {{\"cents\":{CENTS},\"ticket\":{ticket}}}\n")
    };
    own.map(line).collect()
}

#[tokio::test]
async fn four_processes_run_ten_thousand_calls_with_no_gap_no_double_spend_and_no_cap_passed() {
    let policy = format!(
        "agents.support.tools = ['refund']
         [tools.refund]
         once_per = 'args.ticket'
         counters.paid = {{ sum = 'cents', window = 'ever' }}
         deny_when = 'usage.paid + cents > {CAP}'"
    );
    let policy = PolicyFile::parse(&policy, Path::new("")).unwrap();
    let kit = TestGate::with(&policy, Some(Postgres::database().await)).await.unwrap();
    let start = |worker| {
        let (mut input, output) =
            (tempfile::tempfile().unwrap(), tempfile::NamedTempFile::new().unwrap());
        input.write_all(calls_of(worker).as_bytes()).and_then(|()| input.rewind()).unwrap();
        let mut racer = Command::new(env!("CARGO_BIN_EXE_permitslip-test-racer"));
        racer.env("PERMITSLIP_KEYS", &kit.setup().keys).env("PERMITSLIP_STORE", &kit.setup().store);
        (racer.stdin(input).stdout(Stdio::from(output.reopen().unwrap())).spawn().unwrap(), output)
    };
    let workers: Vec<_> = (0..WORKERS).map(start).collect();
    let ended: Vec<_> =
        workers.into_iter().map(|(mut it, output)| (it.wait().unwrap(), output)).collect();
    let mut ran = Vec::new();
    for (status, output) in ended {
        let output = std::fs::read_to_string(output).unwrap();
        assert!(status.success() && !output.is_empty(), "each worker takes part");
        ran.extend(output.lines().map(|line| line.rsplit(':').next().unwrap().to_owned()));
    }
    assert_eq!(ran.len(), CAP / CENTS, "the cap is used up, and not passed");
    assert_eq!(ran.iter().collect::<HashSet<_>>().len(), ran.len(), "a ticket is paid once");

    let gate = kit.gate();
    let size = gate.records().verify().await.unwrap().size();
    let kinds = gate.records().kinds(0..size).await.unwrap();
    let count = |kind| kinds.iter().find(|it| it.0 == kind).map_or(0, |it| it.1 as usize);
    assert_eq!((count("permit"), count("outcome")), (ran.len(), ran.len()));
    assert_eq!(count("permit") + count("denial") + count("repeat"), CALLS);
    assert!(count("repeat") > 0 && gate.records().unknown().await.unwrap().is_empty());
}
