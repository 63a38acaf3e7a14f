//! How one call stands now. Every page, command and API shows this, which rests on signed entries alone.

use permitslip_core::{
    Body, CallId, CallStatus, DecisionPlaintext, Outcome, Record, Refusal, Request, RequestId,
    State, Subject, Time,
};

use crate::error::{Error, Result};
use crate::store::{Db, entries};

/// One call, with all that the ledger says about it.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct CallView {
    /// The call.
    pub id: CallId,
    /// What the gate would do with it now.
    pub status: CallStatus,
    /// Its outcome, if it has ended or is unknown.
    pub outcome: Option<Outcome>,
    /// The earlier call whose outcome it has. Its own tool did not run.
    pub repeats: Option<CallId>,
    /// Its latest request for approval.
    pub request: Option<Request>,
    /// Its entries, in order.
    pub records: Vec<Record>,
    earlier_requests: Vec<Request>,
}

impl CallView {
    pub(crate) async fn load(mut db: Db<'_>, id: CallId, now: Time) -> Result<Self> {
        let mut view = Self::own(db.again(), id, now).await?;
        if let Some(first) = view.repeats {
            // Until the first call has ended, nobody knows what its repeat should be told.
            view.outcome = Self::own(db, first, now).await?.outcome.or(view.outcome);
        }
        Ok(view)
    }

    async fn own(mut db: Db<'_>, id: CallId, now: Time) -> Result<Self> {
        let records = entries::of_call(db.again(), id).await?;
        if records.is_empty() {
            return Err(Error::not_found("call", id));
        }
        let (state, earlier_requests) = State::replay(records.iter().map(Record::parts));
        let decision = records.iter().find_map(|it| it.entry.body.decision());
        let tool = decision.map_or("", |it| &it.subject.tool);
        let caller = records.iter().rev().find_map(Record::plaintext).map(|it| it.decided_caller());
        let may_use = caller.is_none_or(|caller| db.active.may_use(caller, tool, now));
        let status = state.status(tool, may_use, db.active.authority(), now);
        let detail = |index| records.iter().find(|it| it.entry.index == index)?.detail.as_ref();
        let expiry =
            |it: &Request| Outcome::Refused(Refusal::new(Refusal::EXPIRED, it.expiry_message()));
        let outcome = match status {
            CallStatus::Unknown => Some(Outcome::Unknown(id)),
            // A deadline ends a call even before that is recorded.
            CallStatus::Ended => {
                state.call.outcome(id, detail).or_else(|| state.request.as_ref().map(expiry))
            }
            _ => None,
        };
        let (repeats, request) = (state.call.repeats(), state.request.map(|it| it.seen_at(now)));
        Ok(Self { id, status, outcome, repeats, request, records, earlier_requests })
    }

    /// One of its requests, the latest or an earlier one.
    pub fn request_by_id(&self, id: RequestId) -> Option<&Request> {
        self.request.iter().chain(&self.earlier_requests).find(|it| it.id == id)
    }

    /// The latest decision about the call.
    pub fn decision(&self) -> Option<&Record> {
        self.records.iter().rfind(|record| record.entry.body.decision().is_some())
    }

    /// What its latest decision was about. A call that was given up before any has none.
    pub fn subject(&self) -> Option<&Subject> {
        Some(&self.decision()?.entry.body.decision()?.subject)
    }

    /// The call as the agent made it, if an approver has edited it since.
    pub fn original(&self) -> Option<&DecisionPlaintext> {
        let mut shown = self.records.iter().filter_map(Record::plaintext);
        let first = shown.next()?;
        shown.any(|later| later.context.edited.is_some()).then_some(first)
    }

    /// Why one of its requests was closed, in the gate's words, unless those were erased.
    pub fn closing_reason(&self, id: RequestId) -> Option<&str> {
        let closes =
            |it: &&Record| matches!(it.entry.body, Body::Closure { request, .. } if request == id);
        Some(self.records.iter().rfind(closes)?.detail.as_ref()?.text())
    }
}
