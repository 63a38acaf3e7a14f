//! The lists of requests: the inbox, the history, and many requests to approve with one signature.

use askama::Template;
use axum::extract::{Query, State};
use permitslip_core::{Closed, RequestId};
use permitslip_gate::inbox::{ApproverSession, Entry, Filter, RequestList};
use serde::Deserialize;

use crate::card::{Card, Row};
use crate::page::{Answer, Frame, Rendered, link, render};
use crate::session::SignedIn;
use crate::votes::{Receipt, Signer, Voted};
use crate::{App, text};

/// How many requests a page lists.
const PAGE: usize = 25;

const ENDINGS: [Closed; 5] =
    [Closed::Approved, Closed::Rejected, Closed::Expired, Closed::Withdrawn, Closed::Void];

/// A list's parameters.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Search {
    /// `all` in the inbox; a way of ending in the history.
    show: String,
    q: String,
    tool: String,
    agent: String,
    after: Option<RequestId>,
}

struct Listing<'a> {
    search: Search,
    tools: Vec<&'a str>,
    agents: Vec<&'a str>,
    rows: Vec<Row>,
    more: Option<String>,
}

#[derive(Template)]
#[template(path = "inbox.html")]
struct InboxPage<'a> {
    frame: Frame,
    receipt: Option<Receipt>,
    has_unknown: bool,
    list: Listing<'a>,
}

#[derive(Template)]
#[template(path = "history.html")]
struct HistoryPage<'a> {
    frame: Frame,
    list: Listing<'a>,
}

#[derive(Template)]
#[template(path = "review.html")]
struct ReviewPage {
    frame: Frame,
    cards: Vec<Card>,
    signers: Vec<Signer>,
    has_more: bool,
}

pub(crate) async fn inbox(
    SignedIn(session): SignedIn,
    Query(search): Query<Search>,
    Query(voted): Query<Voted>,
) -> Rendered {
    let list = if search.show == "all" { RequestList::Waiting } else { RequestList::Mine };
    render(&InboxPage {
        frame: Frame::new(&session, "/"),
        receipt: voted.receipt(&session).await?,
        has_unknown: !session.unknown(1).await?.is_empty(),
        list: Listing::new(&session, "/", search, list).await?,
    })
}

pub(crate) async fn history(SignedIn(session): SignedIn, Query(search): Query<Search>) -> Rendered {
    let list = RequestList::Closed(ENDINGS.into_iter().find(|it| it.name() == search.show));
    let list = Listing::new(&session, "/history", search, list).await?;
    render(&HistoryPage { frame: Frame::new(&session, "/history"), list })
}

pub(crate) async fn review(
    State(inbox): App,
    SignedIn(session): SignedIn,
    Query(search): Query<Search>,
) -> Rendered {
    let page = session.list(&search.filter(RequestList::Mine), PAGE).await?;
    let own_key = page.requests.iter().all(|it| session.needs_own_key(it));
    let mut cards = Vec::new();
    for request in page.requests {
        cards.push(Card::new(&session, request).await?);
    }
    let signers = Signer::all(&session, &inbox.site, own_key);
    render(&ReviewPage {
        frame: Frame::new(&session, "/"),
        cards,
        signers,
        has_more: page.next.is_some(),
    })
}

impl Search {
    fn filter(&self, list: RequestList) -> Filter {
        let Self { q, tool, agent, after, .. } = self;
        Filter { list, tool: tool.clone(), agent: agent.clone(), words: q.clone(), after: *after }
    }

    fn is_narrowed(&self) -> bool {
        self.after.is_some() || [&self.q, &self.tool, &self.agent].iter().any(|it| !it.is_empty())
    }

    /// The same search on another page.
    fn link(&self, path: &str, show: &str, after: Option<RequestId>) -> String {
        let after = after.map(|id| id.to_string()).unwrap_or_default();
        link(
            path,
            &[
                ("show", show),
                ("q", &self.q),
                ("tool", &self.tool),
                ("agent", &self.agent),
                ("after", &after),
            ],
        )
    }
}

impl<'a> Listing<'a> {
    async fn new(
        session: &'a ApproverSession,
        path: &str,
        search: Search,
        list: RequestList,
    ) -> Answer<Self> {
        let page = session.entries(&search.filter(list), PAGE).await?;
        let row = |it: Entry| Row { calls: it.calls, ..Row::new(session, it.request) };
        Ok(Self {
            more: page.next.map(|id| search.link(path, &search.show, Some(id))),
            rows: page.entries.into_iter().map(row).collect(),
            tools: session.tools(),
            agents: session.agents().iter().map(|it| it.passport.get().agent()).collect(),
            search,
        })
    }

    fn requests(&self) -> usize {
        self.rows.iter().map(|it| it.calls).sum()
    }

    /// Counting them all would make the page slower the more there are.
    fn count(&self) -> String {
        let count = text::counted(self.requests() as u64, "request");
        if self.more.is_some() { format!("{}+ requests", self.requests()) } else { count }
    }
}
