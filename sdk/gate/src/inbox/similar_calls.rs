//! What came before a request: the agent's own version of an edit, identical calls, and where its
//! values came from.

use permitslip_core::{DecisionPlaintext, Request, Time};

use super::ApproverSession;
use crate::error::Result;
use crate::query::CallView;
use crate::query::trace::Trace;
use crate::store::{calls, request_lists};

/// Another call with the same tool and arguments.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct SimilarCall {
    /// The call.
    pub call: CallView,
    /// When it was made.
    pub time: Time,
    /// Its request with these arguments, if it needed approval.
    pub request: Option<Request>,
}

impl ApproverSession {
    /// Up to `limit` other calls with this request's tool and arguments, the newest first.
    pub async fn similar_calls(&self, request: &Request, limit: usize) -> Result<Vec<SimilarCall>> {
        let subject = &request.decision.subject;
        let Some(args) = request.shown.as_ref().map(DecisionPlaintext::decided_args) else {
            return Ok(Vec::new());
        };
        // While a request waits, a call that came after it and has run already matters most of all.
        let (entry, time) = match request.closed() {
            None => (i64::MAX, Time(i64::MAX)),
            Some(_) => (request.entry as i64, request.asked),
        };
        let mut reader = self.gate.store.reader().await?;
        let asked = request_lists::with_args(reader.db(), &subject.tool, args, entry).await?;
        let unasked = calls::with_args(reader.db(), &subject.tool, args, time, limit).await?;
        drop(reader);

        // The hashes that found them are not signed.
        let is_same = |tool: &str, shown: Option<&DecisionPlaintext>| {
            tool == subject.tool && shown.is_some_and(|it| it.decided_args() == args)
        };
        let mut similar: Vec<SimilarCall> = Vec::new();
        for other in asked.into_iter().map(|it| it.seen_at(self.now())) {
            let (call, tool) = (other.decision.subject.call, &other.decision.subject.tool);
            let is_new = call != subject.call && similar.iter().all(|it| it.call.id != call);
            if similar.len() < limit
                && is_new
                && self.sees(&other)
                && is_same(tool, other.shown.as_ref())
            {
                let call = self.gate.records().call(call).await?;
                similar.push(SimilarCall { call, time: other.asked, request: Some(other) });
            }
        }
        for id in unasked {
            let Some(call) = self.call_if_seen(id).await?.filter(|it| it.request.is_none()) else {
                continue;
            };
            let first = call
                .records
                .first()
                .filter(|it| call.subject().is_some_and(|own| is_same(&own.tool, it.plaintext())));
            if let Some(time) = first.map(|it| it.entry.time) {
                similar.push(SimilarCall { call, time, request: None });
            }
        }
        similar.sort_by_key(|it| std::cmp::Reverse(it.time));
        similar.truncate(limit);
        Ok(similar)
    }

    /// Where the values came from that the request's session could not account for.
    pub async fn trace(&self, request: &Request) -> Result<Vec<Trace>> {
        let Some(shown) = &request.shown else { return Ok(Vec::new()) };
        self.gate.records().trace(request.entry, &request.decision, shown).await
    }

    /// The call as the agent made it, if this request holds an approver's edit.
    pub async fn original(&self, request: &Request) -> Result<Option<DecisionPlaintext>> {
        if request.shown.as_ref().is_none_or(|shown| shown.context.edited.is_none()) {
            return Ok(None);
        }
        Ok(self.call_of(request.id).await?.original().cloned())
    }
}
