//! Reading: calls, requests and the ledger. Nothing here takes the ledger's lock.

mod call_view;
pub(crate) mod checkpoints;
pub(crate) mod diff;
mod diff_sessions;
mod explain;
pub(crate) mod export;
pub(crate) mod health;
pub(crate) mod lasting;
pub(crate) mod listing;
pub(crate) mod policy_history;
pub(crate) mod trace;

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

pub use call_view::CallView;
use permitslip_core::{
    CallId, CallStatus, Checkpoint, Decided, Decision, DecisionPlaintext, Digest, Finding, Head,
    Record, Request, RequestId, RuleTrace, Time, merkle,
};
use permitslip_protocol as protocol;

use self::diff::Diff;
use self::export::Texts;
use self::health::Health;
use self::listing::{Filter, Listed};
use self::policy_history::{EarlierPolicy, PolicyVersion};
use self::trace::Trace;
use crate::config::PolicyFile;
use crate::error::{Error, InputError, Result};
use crate::keys::file::write_new;
use crate::store::anchors::{self, Anchored};
use crate::store::facts_failures::{self, FactsFailure};
use crate::store::{Active, Store, calls, entries, outbox, requests};

/// Reads the store.
#[derive(Clone, Copy)]
pub struct Records<'a>(pub(crate) &'a Store);

/// What the start of an id names.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Found {
    /// A request.
    Request(RequestId),
    /// A call.
    Call(CallId),
}

/// Calls and requests.
impl Records<'_> {
    /// How one call stands now.
    pub async fn call(self, id: CallId) -> Result<CallView> {
        CallView::load(self.0.reader().await?.db(), id, self.0.now()).await
    }

    /// One request. If its deadline has passed it reads as expired, even before that is recorded.
    pub async fn request(self, id: RequestId) -> Result<Request> {
        Ok(requests::by_id(self.0.reader().await?.db(), id).await?.seen_at(self.0.now()))
    }

    /// Where the values came from that the session could not account for, in the decision at the
    /// index `entry`.
    pub async fn trace(
        self,
        entry: u64,
        decided: &Decided,
        shown: &DecisionPlaintext,
    ) -> Result<Vec<Trace>> {
        trace::of(self.0, entry, decided, shown).await
    }

    /// A call's latest decision, and each rule with the values that it saw. Masked values stay masked.
    pub async fn explain(self, call: CallId) -> Result<(Decision, Vec<RuleTrace>)> {
        explain::recorded(self.0, call).await
    }

    /// Up to `limit` requests that wait for votes, oldest first, from the one that follows `after`.
    pub async fn pending(self, after: Option<&Request>, limit: u32) -> Result<Vec<Request>> {
        let from = after.map_or(0, |request| request.entry + 1);
        requests::waiting(self.0.reader().await?.db(), self.0.now(), None, from, limit).await
    }

    /// The calls whose outcome a person must find out, oldest first.
    pub async fn unknown(self) -> Result<Vec<CallId>> {
        calls::unknown(self.0.reader().await?.db(), self.0.now()).await
    }

    /// The votes so far that a call did nothing, if resolving it that way takes votes.
    pub async fn finding(self, call: CallId) -> Result<Option<Finding>> {
        crate::store::findings::of(self.0.reader().await?.db(), call).await
    }

    /// The calls whose tool has its permit, and still has time to report.
    pub async fn running(self) -> Result<Vec<CallView>> {
        let mut reader = self.0.reader().await?;
        let mut running = Vec::new();
        // No workflow has the empty id, which leaves the calls that have an attempt out.
        for id in calls::unfinished(reader.db(), "").await? {
            let view = CallView::load(reader.db(), id, self.0.now()).await?;
            if matches!(view.status, CallStatus::Running(_)) {
                running.push(view);
            }
        }
        Ok(running)
    }

    /// A workflow's calls that asked for approval, run, or never reported, and have no final answer.
    pub async fn open_calls(self, workflow_id: &str) -> Result<Vec<CallView>> {
        let mut reader = self.0.reader().await?;
        let mut open = Vec::new();
        for id in calls::unfinished(reader.db(), workflow_id).await? {
            let view = CallView::load(reader.db(), id, self.0.now()).await?;
            if view.subject().is_some_and(|it| it.run.workflow_id == workflow_id) {
                open.push(view);
            }
        }
        Ok(open)
    }

    /// The last time in the past hour that a call of this workflow met a failure of its tool's facts.
    pub async fn facts_failure(self, workflow_id: &str) -> Result<Option<FactsFailure>> {
        facts_failures::last(self.0.reader().await?.db(), workflow_id, self.0.now()).await
    }

    /// The one request or call whose id starts with these hex digits.
    pub async fn find(self, start: &str) -> Result<Found> {
        let start = start.trim().to_ascii_lowercase();
        if start.len() < 4 || !start.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Err(InputError::BadId(start).into());
        }
        let mut reader = self.0.reader().await?;
        let requests = requests::starting_with(reader.db(), &start).await?;
        match (&requests[..], &calls::starting_with(reader.db(), &start).await?[..]) {
            ([], []) => Err(Error::not_found("request or call", start)),
            ([request], []) => Ok(Found::Request(*request)),
            ([], [call]) => Ok(Found::Call(*call)),
            _ => Err(InputError::AmbiguousId(start).into()),
        }
    }

    /// The call that [`Records::find`] finds, or whose request it finds.
    pub async fn find_call(self, start: &str) -> Result<CallId> {
        match self.find(start).await? {
            Found::Call(call) => Ok(call),
            Found::Request(id) => Ok(self.request(id).await?.decision.subject.call),
        }
    }

    /// Whether approvers were shown a request. On Temporal its workflow does that, as it starts.
    pub async fn is_announced(self, request: RequestId) -> Result<bool> {
        Ok(requests::audience(self.0.reader().await?.db(), request).await?.announced.is_some())
    }

    /// Whether a signal for a request's workflow is still in the outbox.
    pub async fn is_unsignalled(self, request: RequestId) -> Result<bool> {
        outbox::has_any(self.0.reader().await?.db(), &protocol::workflow_id(request)).await
    }
}

/// The ledger, and the deployment as a whole.
impl<'a> Records<'a> {
    /// The policy, passports, approvers and keys of this moment.
    pub async fn active(self) -> Result<Arc<Active>> {
        self.0.active().await
    }

    /// The same as of this process's last use of the store. It takes no trip, and may be out of date.
    pub fn last_known(self) -> Arc<Active> {
        self.0.last_known()
    }

    /// The database's encoding, if that cannot hold every text.
    pub async fn narrow_encoding(self) -> Result<Option<String>> {
        self.0.narrow_encoding().await
    }

    /// Copies a SQLite store as it is at one moment into a new, private file, while calls go on.
    pub async fn back_up(self, file: &Path) -> Result<()> {
        if !self.0.is_file() {
            return Err(InputError::BackupOfPostgres.into());
        }
        write_new(file, "")?;
        let copied = self.0.copy_to(&std::path::absolute(file)?.to_string_lossy()).await;
        copied.inspect_err(|_| _ = std::fs::remove_file(file))
    }

    /// Every policy that has been active, oldest first. The last one is active now.
    pub async fn policy_history(self) -> Result<Vec<PolicyVersion>> {
        policy_history::versions(self.0).await
    }

    /// The policy of one version, by default of the one before the active one.
    pub async fn earlier_policy(self, version: Option<usize>) -> Result<EarlierPolicy> {
        policy_history::earlier(self.0, version).await
    }

    /// The ledger's size and Merkle root.
    pub async fn head(self) -> Result<Head> {
        Ok(self.0.reader().await?.head().clone())
    }

    /// Up to `limit` entries, from the one at index `from`.
    pub async fn entries(self, from: u64, limit: u32) -> Result<Vec<Record>> {
        entries::page(self.0.reader().await?.db(), from, limit).await
    }

    /// The entries with these indexes that fit the filter, in order.
    pub async fn list(self, indexes: Range<u64>, filter: &Filter) -> Result<Vec<Listed>> {
        listing::list(self.0, indexes, filter).await
    }

    /// How many of these entries there are of each kind.
    pub async fn kinds(self, indexes: Range<u64>) -> Result<Vec<(String, u64)>> {
        let counts = entries::count_kinds(self.0.reader().await?.db(), indexes, i64::MAX).await?;
        Ok(counts.into_iter().map(|(_, kind, count)| (kind, count)).collect())
    }

    /// How much waits, and since when.
    pub async fn health(self) -> Result<Health> {
        health::read(self.0).await
    }

    /// Starts to decide the calls made since a time again: each with the facts, the usage, the
    /// passport status and the time that it had, and with the draft's tools and passports.
    pub async fn diff(self, draft: &'a PolicyFile, since: Time) -> Result<Diff<'a>> {
        Diff::start(self.0, draft, since).await
    }

    /// Audits the store against the trusted keys and no anchor, and gives the head.
    pub async fn verify(self) -> Result<Head> {
        Ok(export::audit(self.0, Vec::new(), |_, _| {}).await?.1)
    }

    /// Audits the store against the trusted keys and the checkpoints that anchors hold.
    /// `progress` is told how many entries are done, and of how many.
    pub async fn audit(
        self,
        anchored: Vec<Checkpoint>,
        progress: impl FnMut(u64, u64),
    ) -> Result<permitslip_audit::Audit> {
        Ok(export::audit(self.0, anchored, progress).await?.0)
    }

    /// Writes the whole ledger as a bundle, and gives the checkpoint that it ends with.
    pub async fn export(
        self,
        texts: Texts,
        out: impl std::io::Write,
        progress: impl FnMut(u64, u64),
    ) -> Result<Checkpoint> {
        export::whole(self.0, texts, out, progress).await
    }

    /// Writes a bundle of one call's entries and the changes that they rest on, each with its
    /// inclusion proof. Gives the checkpoint of those proofs: an anchored one, if one covers the call.
    pub async fn prove(
        self,
        call: CallId,
        texts: Texts,
        out: impl std::io::Write,
    ) -> Result<Checkpoint> {
        export::one_call(self.0, call, texts, out).await
    }

    /// Signs the ledger's present size and root.
    pub async fn checkpoint(self) -> Result<Checkpoint> {
        checkpoints::sign(self.0).await
    }

    /// Checks that the store still holds all that an earlier checkpoint covers. One that was cut,
    /// rewritten or restored from an older copy gives [`Error::Ledger`].
    pub async fn check_against(self, earlier: &Checkpoint) -> Result<()> {
        self.consistency(earlier, self.head().await?.tree()).await.map(drop)
    }

    /// The proof that `later`, a tree of this ledger, extends an earlier checkpoint.
    pub async fn consistency(
        self,
        earlier: &Checkpoint,
        later: merkle::Tree,
    ) -> Result<Vec<Digest>> {
        checkpoints::consistency(self.0, earlier, later).await
    }

    /// How far each anchor has come, by name.
    pub async fn anchored(self) -> Result<Vec<Anchored>> {
        anchors::all(self.0.reader().await?.db()).await
    }
}
