//! The gate on its own, with every test on SQLite and on a real PostgreSQL server.

#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

/// Defines each test twice, once for each store.
macro_rules! on_both_stores {
    ($($(#[$doc:meta])* async fn $name:ident($harness:ident: $policy:expr) $body:block)*) => {$(
        $(#[$doc])*
        mod $name {
            use super::*;

            async fn test($harness: &crate::harness::Harness) $body

            #[tokio::test]
            async fn sqlite() {
                let harness = crate::harness::Harness::open(None, &$policy).await;
                test(&harness).await;
                harness.gate.records().verify().await.unwrap();
            }

            #[tokio::test]
            async fn postgres() {
                let harness = crate::harness::Harness::open(crate::postgres().await, &$policy).await;
                test(&harness).await;
                harness.gate.records().verify().await.unwrap();
            }
        }
    )*};
}

mod application;
mod approvals;
mod attempts;
mod audit;
mod authority;
mod budgets;
mod calendar;
mod delegation;
mod dispatches;
mod edits;
mod erasure;
mod fleet;
mod forger;
mod harness;
mod kept;
mod lists;
mod memory;
mod model;
mod moving;
mod outside;
mod passports;
mod promises;
mod quotas;
mod recount;
mod rejections;
mod relay;
mod released;
mod requirements;
mod rotation;
mod round_trips;
mod sessions;
mod standing;
mod store;
mod tampering;
mod upgrade;

async fn postgres() -> Option<String> {
    Some(permitslip_tests::Postgres::database().await)
}
