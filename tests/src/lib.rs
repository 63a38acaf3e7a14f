//! What the end-to-end tests and benchmarks share: real servers, one of each for a process.

#![allow(clippy::expect_used, clippy::panic, reason = "a test cannot go on without its server")]

mod postgres;

use permitslip::testing::DevServer;
use tokio::sync::OnceCell;

pub use postgres::Postgres;

/// The Temporal server of this process, started on first use. Its `address()` and `client()`
/// lead to it.
///
/// Tests share its namespace, so each needs a task queue and workflow ids of its own.
pub async fn temporal() -> &'static DevServer {
    static SHARED: OnceCell<DevServer> = OnceCell::const_new();
    let server = SHARED.get_or_try_init(DevServer::start).await;
    server.unwrap_or_else(|error| panic!("Temporal: {error}"))
}
