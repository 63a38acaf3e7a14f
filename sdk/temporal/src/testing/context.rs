//! An activity's context with no worker behind it.

use std::sync::Arc;
use std::sync::mpsc::{Sender, channel};

use temporalio_macros::activities;
use temporalio_sdk::activities::{ActivityContext, ActivityError};
use temporalio_sdk::testing::ActivityEnvironment;

struct Lender(Sender<ActivityContext>);

#[activities]
impl Lender {
    #[activity]
    async fn lend(self: Arc<Self>, ctx: ActivityContext) -> Result<(), ActivityError> {
        _ = self.0.send(ctx);
        Ok(())
    }
}

/// A context to hand to [`Tool::run`](crate::Tool::run). It takes heartbeats, and has no client.
#[allow(clippy::expect_used, reason = "the activity above always sends")]
pub async fn context() -> ActivityContext {
    let (lender, lent) = channel();
    let environment = ActivityEnvironment::builder().register_activities(Lender(lender)).build();
    _ = environment.run(Lender::lend, ()).await;
    lent.try_recv().expect("a context")
}
