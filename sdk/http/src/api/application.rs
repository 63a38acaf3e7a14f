//! The routes with which an application shows requests in its own pages, and passes on people's votes.

use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{FromRequestParts, Path, Query};
use axum::http::request::Parts;
use permitslip_core::{Choice, Digest, RequestId};
use permitslip_gate::{Application, ApplicationVote, RequestView, Voter};
use serde::{Deserialize, Serialize};

use super::{Reply, parsed, request_id};
use crate::Endpoint;
use crate::access::{Problem, bearer};

/// How many requests a page has, unless the application says.
const PAGE: usize = 100;

/// The most that a page may have, which is a whole batch.
const MAX_PAGE: usize = 500;

/// Whoever showed a current key of an application.
pub(super) struct ApplicationKey(Application);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Selection {
    user: Option<String>,
    after: Option<RequestId>,
    limit: Option<usize>,
}

#[derive(Serialize)]
pub(super) struct Page {
    requests: Vec<RequestView>,
    next: Option<RequestId>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Vote {
    digest: Digest,
    user: Option<String>,
    approver: Option<String>,
    verdict: Choice,
    #[serde(default)]
    reason: String,
    standing_seconds: Option<u64>,
}

pub(super) async fn list(
    ApplicationKey(application): ApplicationKey,
    selection: Result<Query<Selection>, QueryRejection>,
) -> Reply<Page> {
    let Query(Selection { user, after, limit }) =
        selection.map_err(|cause| Problem::malformed(cause.body_text()))?;
    let limit = limit.unwrap_or(PAGE);
    if !(1..=MAX_PAGE).contains(&limit) {
        return Err(Problem::malformed(format!("`limit` is 1 to {MAX_PAGE}")));
    }
    let mut requests = application.views(user.as_deref(), after, limit + 1).await?;
    let has_more = requests.len() > limit;
    requests.truncate(limit);
    let next = requests.last().filter(|_| has_more).map(|it| it.id);
    Ok(Json(Page { requests, next }))
}

pub(super) async fn read(
    ApplicationKey(application): ApplicationKey,
    id: Result<Path<RequestId>, PathRejection>,
) -> Reply<RequestView> {
    Ok(Json(application.view(request_id(id)?).await?))
}

pub(super) async fn vote(
    ApplicationKey(application): ApplicationKey,
    id: Result<Path<RequestId>, PathRejection>,
    body: Body,
) -> Reply<RequestView> {
    let id = request_id(id)?;
    let Vote { digest, user, approver, verdict, reason, standing_seconds } = parsed(body).await?;
    let voter = match (user, approver) {
        (Some(name), None) => Voter::User(name),
        (None, Some(name)) => Voter::Approver(name),
        _ => return Err(Problem::malformed("name the person as either `user` or `approver`")),
    };
    if verdict == Choice::Reject && standing_seconds.is_some() {
        return Err(Problem::malformed("only an approval takes `standing_seconds`"));
    }
    let mut vote = ApplicationVote::new(id, digest, voter, verdict);
    vote.reason = reason;
    vote.standing = standing_seconds.map(Duration::from_secs);
    application.vote(&vote).await.map_err(Problem::of_vote)?;
    Ok(Json(application.view(id).await?))
}

impl FromRequestParts<Endpoint> for ApplicationKey {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, endpoint: &Endpoint) -> Result<Self, Problem> {
        let secret = bearer(&parts.headers).unwrap_or_default();
        let application = endpoint.gate.application(secret);
        match application.check().await {
            Ok(()) => Ok(Self(application)),
            Err(_) if endpoint.gate.records().last_known().api_key(secret).is_some() => {
                Err(Problem::forbidden("an agent's API key can neither read requests nor vote"))
            }
            Err(error) => Err(error.into()),
        }
    }
}
