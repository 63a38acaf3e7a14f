//! Calls on real servers while things break. docs/faults.md has the method.

#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

/// Runs an `async fn(Store)` as one test for each store.
macro_rules! on_both_stores {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            #[tokio::test(flavor = "multi_thread")]
            async fn sqlite() {
                super::$test(crate::store::Store::Sqlite).await;
            }

            #[tokio::test(flavor = "multi_thread")]
            async fn postgres() {
                super::$test(crate::store::Store::Postgres).await;
            }
        }
    )+};
}

mod boundaries;
mod checker;
mod clocks;
mod doctored;
#[cfg(target_os = "linux")]
mod limits;
mod outages;
mod races;
mod relay;
mod resets;
mod store;
mod storm;

const WORKER: &str = env!("CARGO_BIN_EXE_permitslip-test-worker");
