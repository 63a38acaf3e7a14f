//! How an MCP client waits for the gate: it hears why, and may leave at any time.

use std::time::Duration;

use permitslip_core::WaitReason;
use permitslip_gate::{Wait, Waiter};
use tokio::time::{Instant, MissedTickBehavior, interval, timeout};

use crate::link::Link;
use crate::session::ClientRequest;

/// How often a waiting client hears from the proxy.
const TICK: Duration = Duration::from_secs(5);

/// Waits until the proxy's patience ends, the client leaves, or the server does.
pub(crate) struct ClientWaiter<'a> {
    client: &'a mut ClientRequest,
    server: &'a Link,
    patience: Duration,
    start: Instant,
}

impl<'a> ClientWaiter<'a> {
    pub fn new(client: &'a mut ClientRequest, server: &'a Link, patience: Duration) -> Self {
        Self { client, server, patience, start: Instant::now() }
    }
}

impl Waiter for ClientWaiter<'_> {
    async fn wait(&mut self, wait: &Wait, over: impl Future<Output = ()> + Send) -> bool {
        let left = self.patience.saturating_sub(self.start.elapsed());
        if left.is_zero() {
            return false;
        }
        let why = match wait.reason {
            WaitReason::Approval { request, .. } => {
                // The id comes last, where a script finds it.
                let details = wait.details();
                format!(
                    "The call needs approval.{details} Waiting for a person to approve request {request:.12}"
                )
            }
            WaitReason::Thaw => "Waiting for a thaw".into(),
            WaitReason::Running { .. } => "Waiting for a call like this one".into(),
        };
        let mut over = std::pin::pin!(timeout(left, over));
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                ended = &mut over => return ended.is_ok(),
                () = self.client.reply.closed() => return false,
                _ = self.server.routes.ended() => return false,
                _ = ticks.tick() => self.client.tick(&why).await,
            }
        }
    }
}
