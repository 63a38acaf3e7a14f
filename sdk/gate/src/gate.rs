//! The gate's methods. Each names the module that does its work.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use permitslip_core::{
    Attempt, AttemptResult, CallId, CastVote, Checkpoint, Closed, Intent, Outcome, Request,
    RequestId, Requirement, Role, SignedPermit, Time, VerifiedPermit,
};
use permitslip_protocol::{Advanced, Event};
use serde::de::DeserializeOwned;

use crate::admin::{self, Admin};
use crate::calls::{
    AuthorizeInput, Authorized, Facts, Waiter, authorize, redeem, report, sequence, wait,
};
use crate::error::Result;
use crate::outbox::delivery::{self, NoticeSender};
use crate::outbox::routing::{self, Route};
use crate::outbox::{self, OutboxSender};
use crate::query::Records;
use crate::requests::{self, amend, timekeeper, workflow};
use crate::store::{Store, hourly_counts};

/// An open gate. Clones are cheap, and share one connection and one writer.
#[derive(Clone)]
pub struct Gate {
    pub(crate) store: Arc<Store>,
    pub(crate) inbox: Arc<str>,
}

/// Calls.
impl Gate {
    /// Decides one dispatch of a call whose tool takes arguments of the type `A`, without waiting.
    ///
    /// Whatever it answers is in the ledger by then. An error means that nothing may run yet, and
    /// that asking again is safe.
    pub async fn authorize<A>(
        &self,
        input: AuthorizeInput,
        facts: &impl Facts<A>,
    ) -> Result<Authorized<A>>
    where
        A: DeserializeOwned + Send + 'static,
    {
        self.authorize_waiting(input, facts, Duration::ZERO).await
    }

    /// [`Gate::authorize`], which decides the call again each time that its answer may have changed,
    /// for as long as `waiter` waits.
    #[tracing::instrument(name = "authorize", skip_all, fields(tool = input.call.tool, agent = input.call.caller.agent, workflow_id = input.call.run.workflow_id, step = input.call.step))]
    pub async fn authorize_waiting<A>(
        &self,
        input: AuthorizeInput,
        facts: &impl Facts<A>,
        waiter: impl Waiter,
    ) -> Result<Authorized<A>>
    where
        A: DeserializeOwned + Send + 'static,
    {
        authorize::run(&self.store, |request| self.link(request), input, facts, waiter).await
    }

    /// Records an attempt's result, however late it comes, and gives the call's outcome.
    ///
    /// `None` means that the call has not ended: dispatch it again. If the store is down, or a new
    /// key has yet to arrive, this keeps trying for fifteen minutes, because nobody else knows the result.
    #[tracing::instrument(skip_all, fields(call = %attempt.call, attempt = attempt.number))]
    pub async fn finish(&self, attempt: Attempt, result: AttemptResult) -> Result<Option<Outcome>> {
        report::finish(&self.store, attempt, result).await
    }

    /// [`Gate::finish`] for a caller outside this process. Its word that nothing happened counts as
    /// a failure, unless the tool's binding has `trust_no_effect`.
    pub async fn finish_outside(
        &self,
        attempt: Attempt,
        result: AttemptResult,
    ) -> Result<Option<Outcome>> {
        self.finish(attempt, report::believed(&self.store, attempt, result).await?).await
    }

    /// Gives a call up: it gets no further permit. Says how it stands, as far as the store knows.
    #[tracing::instrument(skip_all, fields(workflow_id = input.call.run.workflow_id, step = input.call.step))]
    pub async fn settle(&self, input: &AuthorizeInput, reason: &str) -> Result<Outcome> {
        report::settle(&self.store, input, reason).await
    }

    /// Records what a person found out about a call whose outcome is unknown. If nothing happened,
    /// what the call had reserved is released. For an approved call that takes [`Gate::vote_not_done`].
    #[tracing::instrument(skip_all, fields(%call))]
    pub async fn resolve(
        &self,
        call: CallId,
        happened: bool,
        actor: &str,
        reason: &str,
    ) -> Result<()> {
        report::resolve(&self.store, call, happened, actor, reason).await
    }

    /// Records an approver's vote that an approved call did nothing, and gives what is still missing.
    /// With the last vote the call is resolved. [`Records::finding`] drafts such votes.
    pub async fn vote_not_done(&self, vote: CastVote) -> Result<Vec<Requirement>> {
        crate::calls::finding::vote(&self.store, vote).await
    }

    /// Verifies a permit and uses it up, so that of all executors that are shown it, one acts.
    #[tracing::instrument(skip_all)]
    pub async fn redeem(
        &self,
        permit: &SignedPermit,
        intent: &Intent<'_>,
    ) -> Result<VerifiedPermit> {
        redeem::redeem(&self.store, permit, intent).await
    }

    /// The attempt that a permit was given for, if it is one of this ledger's. It may have expired,
    /// and its key may have retired, since a report counts however late it comes.
    pub async fn attempt_of(&self, permit: &SignedPermit) -> Result<Attempt> {
        redeem::attempt_of(&self.store, permit).await
    }

    /// Gives a call that has no step its number among the identical calls of its run. Call
    /// [`Gate::answered`] as its answer leaves.
    pub async fn number(&self, input: &mut AuthorizeInput) -> Result<()> {
        sequence::number(&self.store, input).await
    }

    /// Notes that a numbered call's answer is on its way to somebody who listens, so that the next
    /// identical call is a new one.
    pub async fn answered(&self, input: &AuthorizeInput) -> Result<()> {
        sequence::set_answered(&self.store, input).await
    }
}

/// Requests for approval.
impl Gate {
    /// Verifies, records and counts a vote, and gives the request as it then stands.
    ///
    /// Once this returns, the vote counts, whether or not Temporal is up. Sending it again does no harm.
    pub async fn vote(&self, vote: CastVote) -> Result<Request> {
        requests::vote(&self.store, vote).await
    }

    /// Replaces a waiting request by one with other arguments, and gives the new request.
    ///
    /// The edit is decided with the facts that the approver saw, and with the real value behind each
    /// mask. If the worker then reads other facts, it asks again. No vote carries over, and all that
    /// either request requires must be met. If the edit is denied, the old request still waits.
    #[tracing::instrument(skip_all, fields(%request))]
    pub async fn amend(&self, request: RequestId, args: &str, editor: &str) -> Result<Request> {
        amend::amend(&self.store, request, args, editor).await
    }

    /// Ends a request's standing approval at once, or takes its rejection back. For a rejection,
    /// `actor` must be an approver who could have voted on it.
    #[tracing::instrument(skip_all, fields(%request))]
    pub async fn revoke(&self, request: RequestId, actor: &str) -> Result<()> {
        requests::revoke(&self.store, request, actor).await
    }

    /// A request's page in the inbox, whose address is [`Setup::inbox`](crate::Setup::inbox).
    pub fn link(&self, request: RequestId) -> String {
        format!("{}/requests/{request}", self.inbox)
    }

    /// The same gate, with links that lead to the inbox at this address.
    #[must_use]
    pub fn with_inbox(self, address: &str) -> Self {
        Self { inbox: address.trim().trim_end_matches('/').into(), ..self }
    }

    /// Takes in what a request's workflow saw, and says what it does next.
    #[tracing::instrument(skip_all, fields(%request))]
    pub async fn advance(&self, request: RequestId, event: Event) -> Result<Advanced> {
        workflow::advance(&self.store, request, event).await
    }

    /// Waits up to `patience` for a request to close, and says how it did.
    pub async fn wait(&self, request: RequestId, patience: Duration) -> Result<Option<Closed>> {
        self.wait_if_own(request, patience, |_, _| true).await
    }

    /// [`Gate::wait`] for a request whose agent and workflow id `is_own` accepts. No other is found.
    #[tracing::instrument(name = "wait", skip_all, fields(%request))]
    pub async fn wait_if_own(
        &self,
        request: RequestId,
        patience: Duration,
        is_own: impl Fn(&str, &str) -> bool,
    ) -> Result<Option<Closed>> {
        wait::for_request(&self.store, request, patience, is_own).await
    }

    /// Records expiries and posts reminders for as long as it is polled, also for requests that no
    /// caller waits for. Any number of processes may do so.
    pub async fn keep_time(&self) -> Infallible {
        timekeeper::run(&self.store).await
    }

    /// Ends one waiting request as its deadline would, for tests of expiry.
    #[cfg(feature = "testing")]
    pub async fn expire(&self, request: RequestId) -> Result<()> {
        requests::expire(&self.store, request).await
    }
}

/// Operating.
impl Gate {
    /// Reads the store.
    pub fn records(&self) -> Records<'_> {
        Records(&self.store)
    }

    /// Makes changes, which the ledger records in the name of `actor`.
    pub fn admin(&self, actor: &str) -> Admin<'_> {
        Admin::new(&self.store, actor)
    }

    /// The time by the gate's clock.
    pub fn now(&self) -> Time {
        self.store.now()
    }

    /// Whether this process holds a current key of this role.
    pub async fn holds(&self, role: Role) -> Result<bool> {
        let (keys, active) = (&self.store.keys, self.store.active().await?);
        Ok(match role {
            Role::Token => keys.minting_secret(active.authority()).is_ok(),
            role => keys.signer(&[role], active.authority()).is_ok(),
        })
    }

    /// Commits a small write that means nothing, to learn whether the store takes writes.
    pub async fn probe_writes(&self) -> Result<()> {
        self.store
            .write((), |tx, ()| Box::pin(hourly_counts::set(tx, "", "probe", tx.now.0 as u64)))
            .await
    }

    /// How many of this process's writes the database has failed.
    pub fn failed_writes(&self) -> u64 {
        self.store.failed_writes()
    }

    /// Delivers a channel's messages for as long as it is polled. Any number of processes may do so.
    pub async fn deliver(&self, sender: &impl OutboxSender) -> Infallible {
        outbox::deliver(&self.store, sender).await
    }

    /// Copies notices to these routes for as long as it is polled. Any number of processes may do
    /// so, with the same routes.
    pub async fn route_notices(&self, routes: Vec<Route>) -> Infallible {
        routing::run(&self.store, routes).await
    }

    /// Sends a route its notices for as long as it is polled. Any number of processes may do so.
    pub async fn deliver_notices(&self, route: &Route, sender: &impl NoticeSender) -> Infallible {
        delivery::run(&self.store, route, sender).await
    }

    /// Names the anchors that should hold checkpoints, so that even one that was never reached shows
    /// its lag. Any others are forgotten.
    pub async fn expect_anchors(&self, names: Vec<String>) -> Result<()> {
        admin::anchors::expect(&self.store, names).await
    }

    /// Records that an anchor holds a checkpoint.
    pub async fn note_anchored(&self, anchor: &str, checkpoint: &Checkpoint) -> Result<()> {
        admin::anchors::note(&self.store, anchor, checkpoint).await
    }
}
