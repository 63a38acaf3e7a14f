//! Casting votes: the challenge for a passkey, the vote itself, and the receipt.

use std::time::Duration;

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

/// The most requests that a receipt's address names. Proxies refuse a long address.
const NAMED: usize = 25;

/// A vote as the form gives it.
#[derive(Deserialize)]
pub(crate) struct Draft {
    requests: Vec<RequestId>,
    verdict: Choice,
    reason: String,
    signer: KeyId,
    #[serde(default, with = "permitslip_core::duration::optional")]
    standing: Option<Duration>,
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
    /// Set if they were too many to name. Then `voted` has one vote that counted, and those that did not.
    many: Option<String>,
}

/// What the store says of those votes. No link can make it claim one that was not cast.
pub(crate) struct Receipt {
    pub text: String,
    pub missed: Vec<Request>,
    /// Whether more may have been missed than are listed.
    pub is_cut: bool,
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

    /// The name by which the browser knows a signer, or null unless it is a passkey.
    pub fn handle(session: &ApproverSession, site: &Site, id: KeyId) -> Value {
        let mut passkeys = session.signers().into_iter().filter_map(|it| site.passkey(it));
        json!(passkeys.find(|it| it.id() == id).map(|it| &it.handle))
    }
}

pub(crate) async fn prepare(
    State(inbox): App,
    SignedIn(session): SignedIn,
    Json(draft): Json<Draft>,
) -> Answer<Json<Value>> {
    let Draft { requests, verdict, reason, signer, standing } = draft;
    let ballot = Ballot {
        standing,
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
    let handle = Signer::handle(&session, &inbox.site, signer);
    Ok(Json(json!({ "ballot": ballot, "challenge": challenge, "handle": handle })))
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
    let is_many = ballot.requests.len() > NAMED;
    let all = || ballot.requests.iter().zip(&results);
    let named: Vec<_> = if is_many {
        let counted = all().find(|(_, result)| result.is_ok());
        counted.into_iter().chain(all().filter(|(_, result)| result.is_err())).collect()
    } else {
        all().collect()
    };
    let voted: Vec<_> = named.iter().take(NAMED).map(|(id, _)| id.to_string()).collect();
    let path = open.map_or("/".into(), |id| format!("/requests/{id}"));
    Ok(go(&link(&path, &[("voted", &voted.join(",")), ("many", if is_many { "yes" } else { "" })])))
}

impl Voted {
    pub async fn receipt(&self, session: &ApproverSession) -> Answer<Option<Receipt>> {
        let ids = self.voted.split_terminator(',').take(NAMED).map(page::id);
        let ids: Vec<RequestId> = ids.collect::<Answer<_>>()?;
        if ids.is_empty() {
            return Ok(None);
        }
        let (mut cast, mut missed) = (Vec::new(), Vec::new());
        let mut is_many = false;
        for request in session.map_requests(&ids, |it| Ok(it.clone())).await? {
            match request.votes().iter().rfind(|it| it.vote.approver == session.approver().name) {
                Some(signed) => {
                    is_many |= self.many.is_some() && !signed.path.is_empty();
                    cast.push((signed.vote.verdict, request.sentence()));
                }
                None => missed.push(request),
            }
        }
        let text = match &cast[..] {
            [] => return Ok(None),
            [(Choice::Approve, _), ..] if is_many => {
                "Your approval of the ticked calls is recorded.".into()
            }
            [(Choice::Reject, _), ..] if is_many => {
                "Your rejection of the ticked calls is recorded.".into()
            }
            [(Choice::Approve, what)] => {
                format!("Your approval is recorded: {}", text::shortened(what))
            }
            [(Choice::Reject, what)] => {
                format!("Your rejection is recorded: {}", text::shortened(what))
            }
            many => format!("Your votes on {} requests are recorded.", many.len()),
        };
        Ok(Some(Receipt { text, missed, is_cut: is_many && ids.len() == NAMED }))
    }
}
