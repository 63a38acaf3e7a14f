//! Moving a store into PostgreSQL. The command's own tests have the refusals and interruptions.

use permitslip_gate::Route;
use permitslip_tests::{Postgres, until};

use crate::harness::{HOUR, tables};
use crate::kept::{eventful, ticket};

#[tokio::test]
async fn every_row_of_every_table_arrives() {
    let harness = eventful().await;
    harness.gate.note_anchored("vault", &harness.checkpoint().await).await.unwrap();
    harness.start(&ticket(99, 1, 99)).await;
    harness.sql("INSERT INTO sequences VALUES ('hash', 1)").await;
    harness.sql("INSERT INTO memory VALUES ('hash', 1, 2, 'tag', 'call', 'topic')").await;
    harness.sql("INSERT INTO standing_approvals VALUES ('request', 'call', 'scope', 1)").await;
    harness.sql("INSERT INTO standing_calls VALUES ('request', 'call', 1)").await;
    harness.sql("INSERT INTO said VALUES ('session', 1, 'text', 'tag', 'call')").await;
    harness.sql("INSERT INTO destinations VALUES ('notice:ops', 1, 2, 3)").await;
    harness.gate.authorize(ticket(98, 1, 98), &crate::harness::Known(None)).await.unwrap_err();
    harness.skip(HOUR);
    let route = Route { name: "ops".into(), unknown: true, ..Route::default() };
    let is_full = async || tables(&harness.setup.store).await.values().all(|rows| !rows.is_empty());
    tokio::select! {
        never = harness.gate.route_notices(vec![route]) => match never {},
        () = until("no table is empty", is_full) => {}
    }
    let (before, url) = (tables(&harness.setup.store).await, Postgres::database().await);
    harness.setup.move_store(&url).await.unwrap();
    assert_eq!(tables(&url).await, before);
}
