//! Batches: the calls of one session and tool that wait for a person. A batch is no object of its
//! own, so it is named by any of its requests.

use permitslip_core::{Request, RequestId, SessionId, Vote};

use super::{ApproverSession, Filter, Page, RequestList};
use crate::error::Result;

/// Fewer calls than this are listed one by one.
const SMALLEST: usize = 5;

/// A line of the inbox: one request, or a batch.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Entry {
    /// The request, or the batch's most urgent one.
    pub request: Request,
    /// How many requests it stands for. If the list goes on, the batch may have more.
    pub calls: usize,
}

/// A part of a list in which each batch is one entry.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Entries {
    /// The entries.
    pub entries: Vec<Entry>,
    /// The `after` of the next page, unless the list ends here.
    pub next: Option<RequestId>,
}

/// What the calls of one batch share.
#[derive(PartialEq, Eq)]
struct BatchKey {
    session: SessionId,
    tool: String,
}

impl BatchKey {
    /// An erased request is in no batch.
    fn of(request: &Request) -> Option<Self> {
        let session = request.shown.as_ref()?.session_or_run(&request.decision);
        Some(Self { session, tool: request.decision.subject.tool.clone() })
    }
}

impl ApproverSession {
    /// Up to `limit` entries. Batches form among the requests that wait for this person, unless
    /// the filter looks for words.
    pub async fn entries(&self, filter: &Filter, limit: usize) -> Result<Entries> {
        let has_batches = filter.list == RequestList::Mine && filter.words.trim().is_empty();
        let mut lines: Vec<(Option<BatchKey>, Entry)> = Vec::new();
        let take = |request: &Request| {
            let key = BatchKey::of(request).filter(|_| has_batches);
            let alike = lines.iter().filter(|(it, _)| key.is_some() && *it == key);
            let calls = alike.map(|(_, entry)| entry.calls).sum::<usize>() + 1;
            if calls >= SMALLEST {
                let mut is_first = true;
                lines.retain_mut(|(it, entry)| {
                    if *it != key {
                        return true;
                    }
                    entry.calls = calls;
                    std::mem::take(&mut is_first)
                });
            } else if lines.len() < limit {
                lines.push((key, Entry { request: request.clone(), calls: 1 }));
            } else {
                return false;
            }
            true
        };
        let next = self.scan(filter, take).await?;
        Ok(Entries { entries: lines.into_iter().map(|(_, entry)| entry).collect(), next })
    }

    /// The requests with this one's session and tool that wait for this person, as many as one
    /// signature covers. The page has a `next` if there may be more.
    pub async fn batch(&self, member: &Request) -> Result<Page> {
        let tool = member.decision.subject.tool.clone();
        let mut filter = Filter { tool, ..Filter::default() };
        let page = self.batch_from(member, &filter, Vec::new()).await?;
        if page.next.is_none() || !page.requests.is_empty() {
            return Ok(page);
        }
        // Other sessions' requests have filled the scan, so it starts again at this one.
        filter.after = Some(member.id);
        let first = self.is_wanted(member, filter.list, "").then(|| member.clone());
        self.batch_from(member, &filter, first.into_iter().collect()).await
    }

    async fn batch_from(
        &self,
        member: &Request,
        filter: &Filter,
        mut requests: Vec<Request>,
    ) -> Result<Page> {
        let key = BatchKey::of(member);
        let take = |request: &Request| {
            if key.is_none() || BatchKey::of(request) != key {
                return true;
            }
            if requests.len() == Vote::MAX_BALLOT {
                return false;
            }
            requests.push(request.clone());
            true
        };
        let next = self.scan(filter, take).await?;
        Ok(Page { requests, next })
    }
}
