//! The seeded fault run. The seed fixes the calls, the votes and the order of the faults; the
//! machine decides how they interleave.

mod approvers;
mod journal;
mod plans;
mod regulars;
mod weather;
mod workflows;

use std::time::Instant;

pub use approvers::Approvers;
use futures::StreamExt;
pub use journal::Journal;
use permitslip::testing::DevServer;
use permitslip_tests::{Postgres, Rig, until};
pub use plans::policy;
pub use regulars::{HOUR_MS, refund};
use weather::Weather;

use crate::checker::{Origin, Report, check};
use crate::store::Store;

/// How many workflows run at once.
const LANES: usize = 48;

on_both_stores!(no_promise_breaks_in_a_storm);

async fn no_promise_breaks_in_a_storm(store: Store) {
    let setting = |name, default| std::env::var(name).map_or(default, |it| it.parse().unwrap());
    let (calls, seed) = (setting("PERMITSLIP_CALLS", 300), setting("PERMITSLIP_SEED", 1));
    let (mut random, start) = (fastrand::Rng::with_seed(seed), Instant::now());
    let folder = tempfile::tempdir().unwrap();
    let temporal = DevServer::start_in(&folder).await.unwrap();
    let (mut postgres, mut url) = (None, None);
    if store == Store::Postgres {
        let server = postgres.insert(Postgres::start().await.unwrap());
        url = Some(server.create_database().await.unwrap());
    }
    let (rig, journal) = (Rig::with_store(&temporal, &policy(), url).await, Journal::default());
    let _payments = rig.payments().await;
    let approvers = Approvers::enrol(&rig, &journal).await;
    let mut weather = Weather::new(&rig, store, temporal, postgres);

    let errands = plans::errands(&mut random, calls);
    let calls = errands.iter().flat_map(|it| &it.plan.turns).flatten().count() as u64;
    let workflows = futures::stream::iter(errands)
        .for_each_concurrent(LANES, |errand| workflows::see_through(&rig, &journal, errand));
    let raged = std::cell::Cell::new(false);
    let faults = async {
        weather.rage(&mut random, &journal, calls).await;
        raged.set(true);
        loop {
            weather.supervise().await;
        }
    };
    tokio::select! {
        () = async { workflows.await; until("the last fault is over", async || raged.get()).await } => {}
        () = faults => {}
        () = approvers.vote() => {}
    }

    let evidence = journal.evidence(&rig).await;
    let (entries, effects) =
        (rig.gate.records().head().await.unwrap().size(), evidence.effects.len());
    println!(
        "{store:?}, seed {seed}, {:.0?}: {entries} entries, {effects} effects",
        start.elapsed()
    );
    println!("{}", journal.counts());
    let Report { findings, origins, cases } = check(&evidence);
    println!("Refunds that memory decided: {origins:?}");
    println!("Approvals: {cases:#?}");
    if !findings.is_empty() {
        panic!("{findings:#?}\nThe evidence is in {}", journal::keep(&evidence).display());
    }
    rig.ledger().await;
    for happened in [
        "told: done",
        "told: permitslip.rejected",
        "told: over the parent's cap",
        "workflows reset",
        "votes acknowledged",
    ] {
        assert!(journal.count(happened) > 0, "the run was too calm to prove anything: {happened}");
    }
    for case in [
        "approved by two groups",
        "confirmed by the user",
        "edited with a new reason",
        "let through by a standing approval",
        "asked once a count was reached",
        "refused by an earlier rejection",
    ] {
        assert!(cases.contains_key(case), "no call was {case}");
    }
    for origin in [Origin::Said, Origin::Vouched, Origin::Stranger, Origin::Labelled] {
        assert!(origins.contains_key(&origin), "no refund was decided as {origin:?}");
    }
}
