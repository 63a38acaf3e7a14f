//! Casting votes: the challenge for a passkey, the vote itself, and the receipt.

use axum::Json;
use axum::extract::State;
use permitslip_core::{Assertion, Choice, Credential, KeyId, RequestId};
use permitslip_gate::Request;
use permitslip_gate::inbox::{ApproverSession, Ballot, Filter};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::page::{self, Answer, Problem, go, link};
use crate::session::SignedIn;
use crate::{App, Site, text};

/// A vote as the form gives it.
#[derive(Deserialize)]
pub(crate) struct Draft {
    requests: Vec<RequestId>,
    verdict: Choice,
    reason: String,
    signer: KeyId,
}

#[derive(Deserialize)]
pub(crate) struct Cast {
    ballot: Ballot,
    answer: Option<Assertion>,
    /// Whether to open the next request afterwards.
    onward: bool,
}

/// The requests that were just voted on, with commas between their ids.
#[derive(Deserialize)]
pub(crate) struct Voted {
    #[serde(default)]
    voted: String,
}

/// What the store says of those votes. No link can make it claim one that was not cast.
pub(crate) struct Receipt {
    pub text: String,
    pub missed: Vec<Request>,
}

/// One way in which a person can prove a vote.
pub(crate) struct Signer {
    pub id: KeyId,
    pub is_passkey: bool,
}

impl Signer {
    /// Those that work on this site. `own_key` leaves out the inbox's attestation.
    pub fn all(session: &ApproverSession, site: &Site, own_key: bool) -> Vec<Self> {
        let signer = |credential: &Credential| {
            let is_passkey = site.passkey(credential).is_some();
            let attests = !own_key && matches!(credential, Credential::Account(_));
            (is_passkey || attests).then(|| Self { id: credential.id(), is_passkey })
        };
        session.signers().into_iter().filter_map(signer).collect()
    }
}

pub(crate) async fn prepare(
    State(inbox): App,
    SignedIn(session): SignedIn,
    Json(draft): Json<Draft>,
) -> Answer<Json<Value>> {
    let Draft { requests, verdict, reason, signer } = draft;
    let ballot = Ballot {
        standing: None,
        requests,
        verdict,
        reason: reason.trim().into(),
        signer,
        time: session.now(),
    };
    let challenge = session.challenge(&ballot).await?;
    // Spare the person a fingerprint that cannot count.
    if let [id] = ballot.requests[..] {
        session.may_vote(&session.request(id).await?)?;
    }
    let passkey = session
        .signers()
        .into_iter()
        .filter_map(|it| inbox.site.passkey(it))
        .find(|it| it.id() == signer);
    Ok(Json(
        json!({ "ballot": ballot, "challenge": challenge, "handle": passkey.map(|it| &it.handle) }),
    ))
}

pub(crate) async fn cast(
    SignedIn(session): SignedIn,
    Json(cast): Json<Cast>,
) -> Answer<Json<Value>> {
    let Cast { ballot, answer, onward } = cast;
    let results = session.cast(&ballot, answer).await?;
    if results.iter().all(Result::is_err) {
        return Err(results
            .into_iter()
            .find_map(Result::err)
            .map_or_else(Problem::not_found, Problem::from));
    }
    let open = match ballot.requests[..] {
        [id] if !onward => Some(id),
        // The votes are committed, so a failure to find the next request must not read as theirs.
        [_] => session
            .list(&Filter::default(), 1)
            .await
            .ok()
            .and_then(|page| Some(page.requests.first()?.id)),
        _ => None,
    };
    let voted: Vec<_> = ballot.requests.iter().map(RequestId::to_string).collect();
    let path = open.map_or("/".into(), |id| format!("/requests/{id}"));
    Ok(go(&link(&path, &[("voted", &voted.join(","))])))
}

impl Voted {
    pub async fn receipt(&self, session: &ApproverSession) -> Answer<Option<Receipt>> {
        let (mut cast, mut missed) = (Vec::new(), Vec::new());
        for id in self.voted.split_terminator(',').take(permitslip_core::Vote::MAX_BALLOT) {
            let request = session.request(page::id(id)?).await?;
            match request.votes().iter().rfind(|it| it.vote.approver == session.approver().name) {
                Some(signed) => cast.push((signed.vote.verdict, request.sentence())),
                None => missed.push(request),
            }
        }
        let text = match &cast[..] {
            [] => return Ok(None),
            [(Choice::Approve, what)] => {
                format!("Your approval is recorded: {}", text::shortened(what))
            }
            [(Choice::Reject, what)] => {
                format!("Your rejection is recorded: {}", text::shortened(what))
            }
            many => format!("Your votes on {} requests are recorded.", many.len()),
        };
        Ok(Some(Receipt { text, missed }))
    }
}
