//! The page of one request.

use askama::Template;
use axum::extract::{Path, Query, State};
use permitslip_core::{Closed, Decided, Door, Outcome, Time};
use permitslip_gate::{CallView, Request};

use crate::card::Card;
use crate::lasting::{Scope, Standing};
use crate::page::{self, Frame, Rendered, render};
use crate::session::SignedIn;
use crate::story::{Banner, Step};
use crate::votes::{Receipt, Signer, Voted};
use crate::{App, Inbox, edit, text};

#[derive(Template)]
#[template(path = "request.html")]
struct RequestPage {
    frame: Frame,
    receipt: Option<Receipt>,
    card: Card,
    outcome: Option<Banner>,
    /// A link from the outcome, and its text.
    sequel: Option<(String, &'static str)>,
    /// Whether the call's new request is another group's.
    is_handed_on: bool,
    /// Why this person cannot vote on a request that waits.
    barred: Option<String>,
    has_approved: bool,
    /// How many approvals are missing besides this person's.
    others_needed: Option<u64>,
    is_editable: bool,
    /// What a standing approval would cover, if one is offered.
    offer: Option<Scope>,
    standing: Option<Standing>,
    /// Until when its rejection holds, if it still does.
    rejected_until: Option<Time>,
    may_take_back: bool,
    signers: Vec<Signer>,
    steps: Vec<Step>,
    workflow: Option<String>,
}

pub(crate) async fn show(
    State(inbox): App,
    SignedIn(session): SignedIn,
    Path(id): Path<String>,
    Query(voted): Query<Voted>,
) -> Rendered {
    let card = Card::new(&session, session.request(page::id(&id)?).await?).await?;
    let request = &card.row.request;
    let view = session.call_of(request.id).await?;
    let successor = view.request.as_ref().filter(|it| it.id != request.id);
    let sequel = match (successor, &view.outcome) {
        (Some(it), _) => {
            session.sees(it).then(|| (format!("/requests/{}", it.id), "Open the new request"))
        }
        (None, Some(Outcome::Unknown(call))) => {
            Some((format!("/calls/{call}"), "Say what happened"))
        }
        _ => None,
    };
    let waits = request.closed().is_none();
    render(&RequestPage {
        frame: Frame::new(&session, if waits { "/" } else { "/history" }),
        receipt: voted.receipt(&session).await?,
        outcome: banner(request, &view),
        is_handed_on: successor.is_some_and(|it| !session.sees(it)),
        sequel,
        barred: session.may_vote(request).err().map(|why| text::sentence_case(&why.to_string())),
        has_approved: session.has_approved(request),
        others_needed: card.row.needs.after_own(&session, request),
        is_editable: edit::editable(&session, request).is_none_or(|paths| !paths.is_empty()),
        offer: Scope::of(request),
        standing: Standing::of(&session, request).await?,
        rejected_until: request.rejected_until().filter(|until| session.now() < *until),
        may_take_back: session.may_take_back(request),
        signers: Signer::all(&session, &inbox.site, session.needs_own_key(request)),
        steps: Step::all(&view.records),
        workflow: inbox.workflow_link(&request.decision),
        card,
    })
}

impl Inbox {
    pub(crate) fn workflow_link(&self, decision: &Decided) -> Option<String> {
        let run = &decision.subject.run;
        let mut url = self.temporal_ui.clone().filter(|_| decision.door == Some(Door::Temporal))?;
        let path = ["namespaces", &run.namespace, "workflows", &run.workflow_id];
        url.path_segments_mut().ok()?.pop_if_empty().extend(path);
        Some(url.into())
    }
}

/// What became of a request that no longer waits.
fn banner(request: &Request, call: &CallView) -> Option<Banner> {
    let is_latest = call.request.as_ref().is_some_and(|it| it.id == request.id);
    let (title, text, tone) = match (request.closed()?, &call.outcome) {
        (Closed::Approved, _) if is_latest => return Some(Banner::of(call)),
        (Closed::Void, Some(_)) if is_latest => return Some(Banner::of(call)),
        (Closed::Rejected, Some(Outcome::Refused(why))) => {
            let text = format!("{} It did not run.", text::sentence_case(&why.message));
            return Some(Banner::new("Rejected", &text, "bad"));
        }
        (Closed::Rejected, _) => ("Rejected", "The call did not run.", "bad"),
        (Closed::Expired, _) => {
            ("Expired", "It was not approved in time, so the call did not run.", "warn")
        }
        (Closed::Withdrawn, _) => {
            ("Withdrawn", "The agent stopped waiting, so the call did not run.", "plain")
        }
        (Closed::Void, _) if request.replaced_by().is_some() => {
            ("Edited", "An approver changed the details. This version will not run.", "plain")
        }
        (Closed::Void | Closed::Approved, _) => {
            let reason = call.closing_reason(request.id).filter(|it| !it.is_empty());
            let reason = text::sentence_case(reason.unwrap_or("it no longer counts"));
            let text = format!("{reason} The call is decided afresh if the agent asks again.");
            return Some(Banner::new("Void", &text, "plain"));
        }
    };
    Some(Banner::new(title, text, tone))
}
