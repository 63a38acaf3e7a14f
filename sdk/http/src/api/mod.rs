//! The HTTP gate: authorize, wait, redeem and report. `openapi.json` describes every route.

mod answer;
mod application;
mod call;
mod oap;

use std::time::Duration;

use answer::Answer;
use axum::body::Body;
use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{FromRequestParts, Path, Query, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, header};
use axum::routing::{get, post};
use axum::{Json, Router};
use call::{Call, Text};
use permitslip_core::{Args, AttemptResult, Closed, Intent, RequestId, Role, SignedPermit};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::access::{self, Holder, Problem};
use crate::{Endpoint, object};

const OPENAPI: &str = include_str!("openapi.json");

/// What the workflow id of this door's runs starts with.
const OWNER: &str = "http/";

/// The longest that one request waits, in seconds. Proxies commonly give up after sixty.
const MAX_WAIT: u64 = 50;

type Reply<T> = Result<Json<T>, Problem>;

#[derive(Deserialize)]
struct Patience {
    wait: Option<u64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Redemption {
    permit: String,
    tool: String,
    args: Text,
    #[serde(default)]
    observed: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Reported {
    permit: String,
    outcome: String,
    result: Option<Box<RawValue>>,
    error: Option<String>,
}

impl Endpoint {
    /// The routes of the HTTP gate and of OAP's verify API. Only an application's key can vote.
    pub fn router(self) -> Router {
        Router::new()
            .route("/v1/authorize", post(authorize))
            .route("/v1/requests/{id}", get(wait))
            .route("/v1/withdraw", post(withdraw))
            .route("/v1/redeem", post(redeem))
            .route("/v1/report", post(report))
            .route("/v1/application/requests", get(application::list))
            .route("/v1/application/requests/{id}", get(application::read))
            .route("/v1/application/requests/{id}/votes", post(application::vote))
            .route("/v1/jwks.json", get(async |endpoint| jwks(endpoint, &[Role::Gate]).await))
            .route("/v1/openapi.json", get(([(header::CONTENT_TYPE, "application/json")], OPENAPI)))
            .route("/api/verify/policy/{pack}", post(oap::verify))
            .route(
                "/.well-known/oap/jwks.json",
                get(async |endpoint| jwks(endpoint, &[Role::Registry, Role::Gate]).await),
            )
            .with_state(self)
    }
}

async fn authorize(
    State(endpoint): State<Endpoint>,
    headers: HeaderMap,
    body: Body,
) -> Reply<Answer> {
    let holder = Holder::last_known(&endpoint.gate, &headers).await?;
    let (input, facts) = parsed::<Call>(body).await?.into_input(&endpoint, &holder)?;
    Ok(Json(
        endpoint.gate.authorize::<Value>(input.with_api_key(&holder.key), &facts).await?.into(),
    ))
}

/// Gives no permit, so a wait that is cut off loses nothing.
async fn wait(
    State(Endpoint { gate, .. }): State<Endpoint>,
    headers: HeaderMap,
    id: Result<Path<RequestId>, PathRejection>,
    patience: Result<Query<Patience>, QueryRejection>,
) -> Reply<Value> {
    let holder = Holder::last_known(&gate, &headers).await?;
    let seconds = patience.ok().map(|it| it.wait.unwrap_or(0)).filter(|&it| it <= MAX_WAIT);
    let seconds = seconds
        .ok_or_else(|| Problem::malformed(format!("`wait` is 0 to {MAX_WAIT} whole seconds")))?;
    let id = request_id(id)?;
    // Finding the request reads the store's authority.
    let is_own = |agent: &str, workflow_id: &str| {
        workflow_id.starts_with(OWNER)
            && holder.speaks_for(agent).and(holder.not_revoked(&gate)).is_ok()
    };
    let closed = gate.wait_if_own(id, Duration::from_secs(seconds), is_own).await;
    holder.not_revoked(&gate)?;
    Ok(Json(json!({ "state": closed?.map_or("waiting", Closed::name) })))
}

async fn withdraw(State(endpoint): State<Endpoint>, holder: Holder, body: Body) -> Reply<Answer> {
    let (input, _) = parsed::<Call>(body).await?.into_input(&endpoint, &holder)?;
    Ok(Json(endpoint.gate.settle(&input, "the caller gave the call up").await?.into()))
}

async fn redeem(State(endpoint): State<Endpoint>, holder: Holder, body: Body) -> Reply<Value> {
    let Redemption { permit, tool, args, observed } = parsed(body).await?;
    let permit = permit_of(&holder, &permit)?;
    let args = Args::parse(&args.0)
        .map_err(|cause| Problem::bad_permit(format!("the arguments cannot be read: {cause}")))?;
    let mut intent = Intent::new(&tool, &args);
    intent.observed = observed;
    let verified = endpoint.gate.redeem(&permit, &intent).await?;
    let call = verified.grant().decision.subject.call;
    Ok(Json(json!({ "call": call, "caller": verified.caller(), "args": args })))
}

async fn report(State(endpoint): State<Endpoint>, headers: HeaderMap, body: Body) -> Reply<Answer> {
    let holder = Holder::last_known(&endpoint.gate, &headers).await?;
    let Reported { permit, outcome, result, error } = parsed(body).await?;
    let error = error.unwrap_or_else(|| "the tool gave no reason".into());
    let report = match outcome.as_str() {
        "done" => AttemptResult::Done(result.as_deref().map_or("null", RawValue::get).into()),
        "failed" => AttemptResult::Failed(error),
        "unknown" => AttemptResult::Unknown(error),
        "retry" => AttemptResult::Retry(error),
        "declined" => AttemptResult::Declined(error),
        "handed_over" => AttemptResult::HandedOver,
        _ => {
            let outcomes = "done, failed, unknown, retry, declined or handed_over";
            return Err(Problem::malformed(format!("`outcome` is one of {outcomes}")));
        }
    };
    let is_unknown = matches!(report, AttemptResult::Unknown(_));
    let attempt = endpoint.gate.attempt_of(&permit_of(&holder, &permit)?).await?;
    // Finding the attempt has read the store's authority.
    holder.not_revoked(&endpoint.gate)?;
    Ok(Json(match endpoint.gate.finish_outside(attempt, report).await? {
        Some(outcome) => outcome.into(),
        None if is_unknown => permitslip_core::Outcome::Unknown(attempt.call).into(),
        None => Answer::Retry,
    }))
}

async fn jwks(State(endpoint): State<Endpoint>, roles: &[Role]) -> Reply<Value> {
    let active = endpoint.gate.records().active().await?;
    let of_role = |&role: &Role| active.authority().public_keys(role).map(move |key| key.jwk(role));
    Ok(Json(json!({ "keys": roles.iter().flat_map(of_role).collect::<Value>() })))
}

/// The gate then checks that the permit was given to the caller that it names.
fn permit_of(holder: &Holder, text: &str) -> Result<SignedPermit, Problem> {
    let permit: SignedPermit = object(text.as_bytes())
        .map_err(|cause| Problem::bad_permit(format!("this is not a permit: {cause}")))?;
    holder.speaks_for(&permit.caller.agent).map(|()| permit)
}

fn request_id(path: Result<Path<RequestId>, PathRejection>) -> Result<RequestId, Problem> {
    path.map(|Path(id)| id).map_err(|_| Problem::malformed("a request's id is 32 hex digits"))
}

async fn parsed<T: DeserializeOwned>(body: Body) -> Result<T, Problem> {
    object(&access::read(body).await?).map_err(Problem::malformed)
}

impl FromRequestParts<Endpoint> for Holder {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, endpoint: &Endpoint) -> Result<Self, Problem> {
        Self::of(&endpoint.gate, &parts.headers).await
    }
}
