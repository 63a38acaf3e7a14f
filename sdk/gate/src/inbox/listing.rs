//! Lists of requests, and the search within them.

use permitslip_core::{Closed, Request, RequestId};

use super::ApproverSession;
use crate::error::Result;
use crate::store::request_lists::{self, BATCH, Order, Query};

/// The most requests that are looked at for one page. A search goes on with the next page.
const MAX_SCAN: usize = 2000;

/// Which requests to list.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum RequestList {
    /// Those that wait for this person's vote, the nearest deadline first.
    #[default]
    Mine,
    /// All that wait for this person's groups, in the same order.
    Waiting,
    /// Those that have ended, in this way or in any, the newest first.
    Closed(Option<Closed>),
}

/// Narrows a list. An empty text narrows nothing.
#[derive(Debug, Clone, Default)]
pub struct Filter {
    /// Which requests.
    pub list: RequestList,
    /// The tool's name.
    pub tool: String,
    /// The agent's name.
    pub agent: String,
    /// Words that must all occur, in any letter case, in what the request shows.
    pub words: String,
    /// Where the page before this one ended.
    pub after: Option<RequestId>,
}

/// A part of a list.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Page {
    /// The requests.
    pub requests: Vec<Request>,
    /// The `after` of the next page, unless the list ends here.
    pub next: Option<RequestId>,
}

impl ApproverSession {
    /// Up to `limit` requests.
    pub async fn list(&self, filter: &Filter, limit: usize) -> Result<Page> {
        let mut requests = Vec::new();
        let take = |request: &Request| {
            if requests.len() == limit {
                return false;
            }
            requests.push(request.clone());
            true
        };
        let next = self.scan(filter, take).await?;
        Ok(Page { requests, next })
    }

    /// Offers the list's requests to `take` until it refuses one. Gives the `after` from which to
    /// go on, unless the list has ended.
    pub(super) async fn scan(
        &self,
        filter: &Filter,
        mut take: impl FnMut(&Request) -> bool,
    ) -> Result<Option<RequestId>> {
        // No name holds a NUL, and PostgreSQL would refuse to look for one.
        if filter.tool.contains('\0') || filter.agent.contains('\0') {
            return Ok(None);
        }
        let mut last = match filter.after {
            Some(after) => Some(self.request(after).await?),
            None => None,
        };
        let order = match filter.list {
            RequestList::Mine | RequestList::Waiting => Order::Waiting,
            RequestList::Closed(state) => Order::Closed(state),
        };
        let (words, now) = (filter.words.to_lowercase(), self.now());
        let mut scanned = 0;
        loop {
            let Filter { tool, agent, .. } = filter;
            let query = Query {
                order,
                groups: &self.approver.groups,
                tool,
                agent,
                after: last.as_ref(),
                now,
            };
            let batch = request_lists::batch(self.gate.store.reader().await?.db(), &query).await?;
            let is_last = batch.len() < BATCH;
            for request in batch.into_iter().map(|it| it.seen_at(now)) {
                let wanted = self.is_wanted(&request, filter.list, &words);
                if scanned == MAX_SCAN || (wanted && !take(&request)) {
                    return Ok(last.map(|it| it.id));
                }
                last = Some(request);
                scanned += 1;
            }
            if is_last {
                return Ok(None);
            }
        }
    }

    pub(super) fn is_wanted(&self, request: &Request, list: RequestList, words: &str) -> bool {
        let is_listed = match list {
            RequestList::Mine => self.may_vote(request).is_ok() && !self.has_approved(request),
            RequestList::Waiting => request.closed().is_none(),
            RequestList::Closed(wanted) => {
                request.closed().is_some_and(|state| wanted.is_none_or(|it| it == state))
            }
        };
        is_listed && self.sees(request) && mentions(request, words)
    }
}

fn mentions(request: &Request, words: &str) -> bool {
    if words.trim().is_empty() {
        return true;
    }
    let (subject, id, sentence) =
        (&request.decision.subject, request.id.to_string(), request.sentence());
    let mut texts = vec![sentence.as_str(), &subject.tool, &subject.run.workflow_id];
    texts.extend(request.votes().iter().map(|signed| signed.vote.approver.as_str()));
    if let Some(shown) = &request.shown {
        texts.extend([
            shown.args.text(),
            shown.facts.text(),
            &shown.caller.agent,
            shown.caller.principal(),
        ]);
    }
    let text = texts.join("\n").to_lowercase();
    // A short number would be found in many an id, which is random.
    let names = |word: &str| word.len() >= 6 && id.starts_with(word);
    words.split_whitespace().all(|word| text.contains(word) || names(word))
}
