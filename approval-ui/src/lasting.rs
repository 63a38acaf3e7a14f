//! Answers that outlast their call: standing approvals, and rejections that hold.

use std::time::Duration;

use askama::Template;
use axum::Json;
use axum::extract::Path;
use permitslip_core::{
    CallId, Closed, Question, Request, RequestId, StandingScope, Time, Topic, duration,
};
use permitslip_gate::CallView;
use permitslip_gate::inbox::ApproverSession;
use serde_json::Value;

use crate::card::Badge;
use crate::page::{self, Answer, Frame, Rendered, go, render};
use crate::session::SignedIn;
use crate::story::Banner;
use crate::{needs, text};

/// The lengths that an approver is offered, besides the longest that the policy allows.
const LENGTHS: [Duration; 5] = [
    Duration::from_mins(15),
    Duration::from_hours(1),
    Duration::from_hours(8),
    Duration::from_hours(24),
    Duration::from_hours(7 * 24),
];

/// How many of the calls that one standing approval let through are listed.
const LISTED: usize = 50;

/// What a standing approval of a request covers.
pub(crate) struct Scope {
    /// Each limit's label and lines.
    pub terms: Vec<(&'static str, Vec<Term>)>,
    pub calls: u32,
    /// Each length as the ballot takes it, and in words. The shortest is first.
    pub lengths: Vec<(String, String)>,
}

/// A line of a scope: a name of the policy's or the call's, words of ours, and a value of the call's.
pub(crate) struct Term {
    pub name: String,
    pub words: String,
    pub value: String,
}

/// A standing approval that somebody chose, whether or not it is in force.
pub(crate) struct Standing {
    pub request: Request,
    pub scope: Option<Scope>,
    /// When it ends, if it is in force.
    pub until: Option<Time>,
    pub voters: String,
    pub used: u64,
    /// Whether it has let more calls through than are listed.
    pub has_earlier: bool,
    /// The latest calls that it let through, the newest first.
    pub calls: Vec<Passed>,
}

/// A call that a standing approval let through.
pub(crate) struct Passed {
    pub id: CallId,
    pub title: String,
    pub time: Time,
    pub badge: Badge,
}

/// The session's last rejection for a tool.
pub(crate) struct Rejection {
    pub id: RequestId,
    pub sentence: String,
    pub voter: String,
    pub time: Time,
    pub reason: String,
    pub taken_back_by: Option<String>,
}

#[derive(Template)]
#[template(path = "standing.html")]
struct ListPage {
    frame: Frame,
    all: Vec<Standing>,
}

pub(crate) async fn list(SignedIn(session): SignedIn) -> Rendered {
    let mut all = Vec::new();
    for it in session.standing_approvals().await? {
        all.push(Standing::new(&session, it.request, &it.calls).await?);
    }
    render(&ListPage { frame: Frame::new(&session, "/standing"), all })
}

pub(crate) async fn revoke(
    SignedIn(session): SignedIn,
    Path(id): Path<String>,
) -> Answer<Json<Value>> {
    let id = page::id(&id)?;
    session.revoke(id).await?;
    Ok(go(&format!("/requests/{id}")))
}

impl Scope {
    /// None unless the request offers a standing approval.
    pub fn of(request: &Request) -> Option<Self> {
        let (offer, shown) = (request.rule().standing.as_ref()?, request.shown.as_ref()?);
        let StandingScope { at_most, fixed, free, same, values, .. } = request.scope()?;
        let is = |(name, value): (&String, &String)| Term::new(name, "is", value);
        let bound = |(name, value): (&String, &String)| Term::new(name, "is from 0 to", value);
        let caller = shown.decided_caller();
        let mut who = vec![Term::new(&request.decision.subject.tool, "by", &caller.agent)];
        who.extend(caller.distinct_parents().map(|it| Term::new("", "delegated by", it)));
        who.extend(caller.user.iter().map(|user| Term::new("", "for", user)));
        let place = if shown.session_name().is_some() { "session" } else { "run" };
        who.push(Term::new("", &format!("in this {place}, under this policy"), ""));
        let mut terms = vec![
            ("Calls of", who),
            (
                "Only if",
                same.iter().chain(fixed).map(is).chain(at_most.iter().map(bound)).collect(),
            ),
            ("Accepts", values.iter().map(Term::of_question).collect()),
            ("Can be anything", free.iter().map(|name| Term::new(name, "", "")).collect()),
            (
                "Does not ask about",
                request.reasons().iter().map(|it| Term::new("", it, "")).collect(),
            ),
        ];
        terms.retain(|(_, lines)| !lines.is_empty());
        let lengths = LENGTHS.into_iter().filter(|it| *it < offer.up_to).chain([offer.up_to]);
        let lengths = lengths.map(|it| (duration::text(it), text::length(it))).collect();
        Some(Self { terms, calls: offer.calls, lengths })
    }
}

impl Term {
    fn new(name: &str, words: &str, value: &str) -> Self {
        Self { name: name.into(), words: words.into(), value: value.into() }
    }

    fn of_question(Question { topic, value }: &Question) -> Self {
        match topic {
            Topic::Said => Self::new(value, "though the user did not write it", ""),
            Topic::Vouched(kind) => Self::new(value, "though no tool vouched for it as", kind),
            Topic::Labelled(label) => Self::new("", "that the session has the label", label),
        }
    }
}

impl Standing {
    /// None unless the request was approved, and a voter chose a standing approval.
    pub async fn of(session: &ApproverSession, request: &Request) -> Answer<Option<Self>> {
        let is_chosen = request.votes().iter().any(|it| it.vote.standing.is_some());
        if !is_chosen || request.closed().is_none_or(|it| it == Closed::Rejected) {
            return Ok(None);
        }
        let calls = session.let_through(request).await?;
        Self::new(session, request.clone(), &calls).await.map(Some)
    }

    async fn new(session: &ApproverSession, request: Request, calls: &[CallId]) -> Answer<Self> {
        let latest: Vec<_> = calls.iter().rev().take(LISTED).copied().collect();
        let chosen = request.votes().iter().filter(|it| it.vote.standing.is_some());
        let voters: Vec<_> = chosen.map(|it| needs::voter(&it.vote.approver)).collect();
        Ok(Self {
            scope: Scope::of(&request),
            until: request.standing(session.active().authority(), session.now()).map(|it| it.until),
            voters: voters.join(", "),
            used: calls.len() as u64,
            has_earlier: calls.len() > LISTED,
            calls: session.calls(&latest).await?.iter().filter_map(Passed::of).collect(),
            request,
        })
    }
}

impl Passed {
    fn of(call: &CallView) -> Option<Self> {
        let (record, banner) = (call.decision()?, Banner::of(call));
        let title = record.plaintext().map_or("The details are erased", |shown| {
            shown.context.summary.as_deref().unwrap_or(shown.args.text())
        });
        let (title, badge) = (text::shortened(title), Badge::new(banner.title, banner.tone));
        Some(Self { id: call.id, title, time: record.entry.time, badge })
    }
}

impl Rejection {
    /// What an approver of a waiting request should know.
    pub async fn before(session: &ApproverSession, request: &Request) -> Answer<Option<Self>> {
        if request.closed().is_some() {
            return Ok(None);
        }
        let Some(rejected) = session.last_rejection(request).await? else { return Ok(None) };
        let Some(last) = rejected.votes().last() else { return Ok(None) };
        let call = session.call_of(rejected.id).await?;
        let record = call.records.iter().find(|it| it.entry.index == last.index);
        Ok(record.map(|record| Self {
            id: rejected.id,
            sentence: text::shortened(&rejected.sentence()),
            voter: needs::voter(&last.vote.approver).into(),
            time: record.entry.time,
            reason: record.detail.as_ref().map_or("", |it| it.text()).into(),
            taken_back_by: rejected.revoked_by().map(String::from),
        }))
    }
}
