//! A call that can neither run nor end yet, and how a door waits for it.

use std::fmt;
use std::ops::ControlFlow::{self, Break, Continue};
use std::time::Duration;

use permitslip_core::{CallId, Closed, Event, RequestId, Time, WaitReason};
use tokio::time::{Instant, timeout};

use super::transition::LoadedCall;
use crate::error::{Error, Result};
use crate::outbox::notices;
use crate::store::{Store, Topic, Tx, requests};

/// What a call waits for. Asking again, at any time and from any process, joins the same call.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Wait {
    /// Why it waits.
    pub reason: WaitReason,
    /// The request's page in the inbox, if people must decide.
    pub url: Option<String>,
    /// Every reason why people must decide. They can quote the model, so show them only as text.
    pub reasons: Vec<String>,
    /// The call that waits.
    pub(super) call: CallId,
    /// The ledger's size when this was answered.
    pub(super) since: u64,
    /// When time alone changes the answer.
    pub(super) until: Option<Time>,
}

/// Says how long a door waits. A [`Duration`] waits that long in all.
pub trait Waiter: Send {
    /// Gives true once `over` has ended, to have the call decided again, or false to stop waiting.
    /// Nothing is lost if `over` is dropped.
    fn wait(
        &mut self,
        wait: &Wait,
        over: impl Future<Output = ()> + Send,
    ) -> impl Future<Output = bool> + Send;
}

impl Wait {
    /// The request, if people must decide.
    pub fn request(&self) -> Option<RequestId> {
        match self.reason {
            WaitReason::Approval { request, .. } => Some(request),
            WaitReason::Thaw | WaitReason::Running { .. } => None,
        }
    }

    /// The request's reasons and link, as sentences to append to another. Empty without a request.
    pub fn details(&self) -> String {
        let Some(url) = &self.url else { return String::new() };
        let reasons: Vec<_> = self.reasons.iter().map(|it| it.trim_end_matches('.')).collect();
        format!(" Why: {}. The request is at {url} in the inbox.", reasons.join("; "))
    }

    /// Ends once the answer may have changed.
    pub(super) async fn over(&self, store: &Store) {
        let news = |topic| store.watcher.wait(topic, self.since, self.until);
        match self.reason {
            // A reminder or a vote short of the quorum is no reason to read the facts again: if
            // they had drifted, each would void the request and start a new deadline.
            WaitReason::Approval { request, .. } => {
                news(Topic::Call(self.call)).await;
                // Deciding the call again will meet the same error.
                _ = for_request(store, request, Duration::MAX, |_, _| true).await;
            }
            WaitReason::Thaw => tokio::select! {
                () = news(Topic::Authority) => {}
                () = news(Topic::Call(self.call)) => {}
            },
            WaitReason::Running { call } => news(Topic::Call(call)).await,
        }
    }
}

impl Waiter for Duration {
    async fn wait(&mut self, _: &Wait, over: impl Future<Output = ()> + Send) -> bool {
        let start = Instant::now();
        let is_over = !self.is_zero() && timeout(*self, over).await.is_ok();
        *self = self.saturating_sub(start.elapsed());
        is_over
    }
}

/// What to tell the model.
impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.reason {
            WaitReason::Approval { request, .. } => {
                write!(
                    f,
                    "Waiting, so nothing was done yet: a person must approve request {request:.12}.{}",
                    self.details()
                )
            }
            WaitReason::Thaw => {
                f.write_str("Waiting, so nothing was done yet: the tool is frozen.")
            }
            WaitReason::Running { .. } => f.write_str(
                "Waiting: this call, or one like it, is still running, and was not started again.",
            ),
        }?;
        f.write_str(
            " Make the same call later, with exactly the same arguments, to get the answer.",
        )
    }
}

/// Waits up to `patience` for a request to close, and says how it did. One whose agent and workflow
/// `is_own` refuses is not found. While nothing is due, this takes no lock and verifies nothing.
pub(crate) async fn for_request(
    store: &Store,
    id: RequestId,
    patience: Duration,
    is_own: impl Fn(&str, &str) -> bool,
) -> Result<Option<Closed>> {
    let start = Instant::now();
    loop {
        let glance = requests::glance(store, id).await?;
        if !is_own(&glance.agent.unwrap_or_default(), &glance.workflow_id) {
            return Err(Error::not_found("request", id));
        }
        let (since, until) = match glance.due.filter(|&due| store.now() < due) {
            Some(due) => (glance.since, due),
            None => match store.write(id, |tx, id| Box::pin(keep_time(tx, *id))).await? {
                Break(closed) => return Ok(Some(closed)),
                Continue(next) => next,
            },
        };
        let news = store.watcher.wait(Topic::Call(glance.call), since, Some(until));
        if timeout(patience.saturating_sub(start.elapsed()), news).await.is_err() {
            return Ok(None);
        }
    }
}

/// Records an expiry or posts a reminder, if one is due. Gives how the request has closed, or else
/// the ledger's size and when to do this again.
pub(crate) async fn keep_time(
    tx: &mut Tx,
    id: RequestId,
) -> Result<ControlFlow<Closed, (u64, Time)>> {
    let mut loaded = LoadedCall::of_request(tx, id).await?;
    loaded.apply(tx, Event::Tick).await?;
    let request = loaded.request(id)?;
    if let Some(closed) = request.closed() {
        return Ok(Break(closed));
    }
    let next = notices::announce(tx, request, false).await?;
    Ok(Continue((tx.size(), next)))
}
