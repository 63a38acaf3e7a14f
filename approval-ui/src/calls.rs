//! Calls whose outcome is unknown, and the page on which a person says what happened.

use askama::Template;
use axum::Json;
use axum::extract::{Path, State};
use permitslip_core::{
    Assertion, Body, CallId, CallStatus, Caller, KeyId, RequestId, Subject, Time, Vote,
};
use permitslip_gate::inbox::{ApproverSession, NotDoneBallot};
use permitslip_gate::{CallView, Record, Request};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::card::Call;
use crate::page::{self, Answer, Frame, Problem, Rendered, go, render};
use crate::session::SignedIn;
use crate::story::{Banner, Step};
use crate::votes::Signer;
use crate::{App, Site, needs, text};

/// How many calls the list holds. Resolving them brings up the next.
const PAGE: usize = 50;

#[derive(Deserialize)]
pub(crate) struct Finding {
    happened: String,
    reason: String,
}

/// A vote that a call did nothing, as the form gives it.
#[derive(Deserialize)]
pub(crate) struct Draft {
    reason: String,
    signer: KeyId,
}

#[derive(Deserialize)]
pub(crate) struct Cast {
    ballot: NotDoneBallot,
    answer: Option<Assertion>,
}

/// What it takes to say that an approved call did nothing.
struct NotDone {
    missing: String,
    /// Why this person cannot sign that.
    barred: Option<String>,
    signers: Vec<Signer>,
}

struct Summary<'a> {
    id: CallId,
    title: String,
    time: Time,
    subject: &'a Subject,
    caller: Option<&'a Caller>,
}

#[derive(Template)]
#[template(path = "calls.html")]
struct ListPage<'a> {
    frame: Frame,
    calls: Vec<Summary<'a>>,
    has_more: bool,
}

#[derive(Template)]
#[template(path = "call.html")]
struct CallPage<'a> {
    frame: Frame,
    summary: Summary<'a>,
    call: Option<Call>,
    request: Option<&'a Request>,
    outcome: Option<Banner>,
    is_unknown: bool,
    barred: Option<String>,
    not_done: Option<NotDone>,
    /// The request whose standing approval let it through.
    standing: Option<RequestId>,
    steps: Vec<Step>,
    workflow: Option<String>,
}

pub(crate) async fn list(SignedIn(session): SignedIn) -> Rendered {
    let views = session.unknown(PAGE + 1).await?;
    let calls = views.iter().take(PAGE).filter_map(Summary::of).collect();
    render(&ListPage { frame: Frame::new(&session, "/calls"), calls, has_more: views.len() > PAGE })
}

pub(crate) async fn show(
    State(inbox): App,
    SignedIn(session): SignedIn,
    Path(id): Path<String>,
) -> Rendered {
    let view = session.call(page::id(&id)?).await?;
    let summary = Summary::of(&view).ok_or_else(Problem::not_found)?;
    let is_unknown = view.status == CallStatus::Unknown;
    let shown = view.decision().and_then(Record::plaintext);
    let justification = session.active().justification(&summary.subject.tool);
    render(&CallPage {
        frame: Frame::new(&session, if is_unknown { "/calls" } else { "/ledger" }),
        workflow: view.decision().and_then(|it| inbox.workflow_link(it.entry.body.decision()?)),
        summary,
        call: shown.map(|it| Call::new(it, view.original(), justification)),
        request: view.request.as_ref(),
        outcome: Some(Banner::of(&view)),
        is_unknown,
        barred: session.may_resolve(&view).err().map(|why| text::sentence_case(&why.to_string())),
        not_done: NotDone::of(&session, &inbox.site, &view).await?,
        standing: standing_request(&view),
        steps: Step::all(&view.records),
    })
}

pub(crate) async fn resolve(
    SignedIn(session): SignedIn,
    Path(id): Path<String>,
    Json(finding): Json<Finding>,
) -> Answer<Json<Value>> {
    let happened =
        finding.happened.parse().map_err(|_| Problem::invalid("say whether it happened"))?;
    session.resolve(page::id(&id)?, happened, reason(&finding.reason)?).await?;
    Ok(go(&format!("/calls/{id}")))
}

pub(crate) async fn prepare(
    State(inbox): App,
    SignedIn(session): SignedIn,
    Path(id): Path<String>,
    Json(draft): Json<Draft>,
) -> Answer<Json<Value>> {
    let reason = reason(&draft.reason)?.into();
    let ballot = NotDoneBallot { reason, signer: draft.signer, time: session.now() };
    let challenge = session.not_done_challenge(page::id(&id)?, &ballot).await?;
    let handle = Signer::handle(&session, &inbox.site, draft.signer);
    Ok(Json(json!({ "ballot": ballot, "challenge": challenge, "handle": handle })))
}

pub(crate) async fn vote(
    SignedIn(session): SignedIn,
    Path(id): Path<String>,
    Json(Cast { ballot, answer }): Json<Cast>,
) -> Answer<Json<Value>> {
    reason(&ballot.reason)?;
    session.vote_not_done(page::id(&id)?, &ballot, answer).await?;
    Ok(go(&format!("/calls/{id}")))
}

fn standing_request(call: &CallView) -> Option<RequestId> {
    let Body::Permit(grant) = &call.decision()?.entry.body else { return None };
    grant.approval.as_ref().filter(|it| it.standing.is_some()).map(|it| it.request)
}

impl NotDone {
    async fn of(session: &ApproverSession, site: &Site, call: &CallView) -> Answer<Option<Self>> {
        if call.status != CallStatus::Unknown {
            return Ok(None);
        }
        let Some(finding) = session.finding(call).await? else { return Ok(None) };
        let (authority, name) = (session.active().authority(), &session.approver().name);
        let (counter, missing) = (finding.counter(authority), finding.missing(authority));
        let signers = Signer::all(session, site, missing.iter().all(|it| it.own_key));
        let barred = if let Err(why) = counter.admits(name) {
            Some(text::sentence_case(&why.to_string()))
        } else if counter.approvals(&finding.votes).iter().any(|it| it.vote().approver == *name) {
            Some("You have signed that already.".into())
        } else {
            signers
                .is_empty()
                .then(|| "That takes a passkey, which you can add to your account.".into())
        };
        Ok(Some(Self { missing: needs::listed(&missing), barred, signers }))
    }
}

/// A reason for the ledger.
pub(crate) fn reason(text: &str) -> Answer<&str> {
    let fits = (1..=Vote::MAX_REASON).contains(&text.trim().len());
    let message = || format!("give a reason, of at most {} bytes", Vote::MAX_REASON);
    fits.then(|| text.trim()).ok_or_else(|| Problem::invalid(message()))
}

impl<'a> Summary<'a> {
    fn of(view: &'a CallView) -> Option<Self> {
        let record = view.decision()?;
        let subject = &record.entry.body.decision()?.subject;
        let summary = record.plaintext().and_then(|it| it.context.summary.clone());
        let title = view.request.as_ref().map(Request::sentence).or(summary);
        let title = title.unwrap_or_else(|| format!("Run {}", subject.tool));
        let caller = record.plaintext().map(|it| &it.caller);
        Some(Self { id: view.id, title, time: record.entry.time, subject, caller })
    }
}
