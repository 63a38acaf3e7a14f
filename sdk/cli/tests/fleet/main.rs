//! The real binary beside real servers: PostgreSQL, Temporal and Prometheus, all on loopback.

#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

mod access;
mod moving;
#[path = "../cli/runner.rs"]
#[allow(dead_code, reason = "the command's own tests use the rest")]
mod runner;
#[path = "../cli/site.rs"]
#[allow(dead_code, reason = "the command's own tests use the rest")]
mod site;

use sqlx::{AnyConnection, AssertSqlSafe, Connection};

/// Runs statements on a store, as its administrator.
async fn execute(url: &str, sql: &str) {
    sqlx::any::install_default_drivers();
    let mut db = AnyConnection::connect(url).await.unwrap();
    sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut db).await.unwrap();
}
