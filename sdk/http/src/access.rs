//! What every HTTP request passes first, its API key and its size, and how one is turned away.

use std::sync::Arc;

use axum::Json;
use axum::body::{Body, Bytes};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use permitslip_core::{ApiKey, StepError, VoteError};
use permitslip_gate::{AccessError, Active, Error, Gate, InputError};
use serde_json::json;

/// The largest request or message, in bytes. It leaves room for the largest result that is kept.
pub const MAX_BODY: usize = 20 << 20;

/// Whoever showed a current API key.
pub struct Holder {
    /// The key.
    pub key: ApiKey,
    /// The policy and passports as the key was checked.
    pub active: Arc<Active>,
}

/// The gate did not answer. Nothing may run.
pub struct Problem {
    pub(crate) status: StatusCode,
    pub(crate) code: &'static str,
    /// The cause, for a person.
    pub message: String,
}

impl Holder {
    /// Checks a request's `Authorization` header against the store.
    pub async fn of(gate: &Gate, headers: &HeaderMap) -> Result<Self, Problem> {
        let secret = bearer(headers).ok_or_else(Problem::unauthorized)?;
        Self::among(gate.records().active().await?, secret).ok_or_else(Problem::unauthorized)
    }

    /// The same with no trip to the store, if this process knows the key. It may have been revoked
    /// since, so check it again before anything is done in its name.
    pub(crate) async fn last_known(gate: &Gate, headers: &HeaderMap) -> Result<Self, Problem> {
        match bearer(headers).and_then(|secret| Self::among(gate.records().last_known(), secret)) {
            Some(holder) => Ok(holder),
            None => Self::of(gate, headers).await,
        }
    }

    /// Checks the key against the newest authority that this process has read.
    pub(crate) fn not_revoked(&self, gate: &Gate) -> Result<(), Problem> {
        let is_known = gate.records().last_known().has_api_key(self.key.hash);
        is_known.then_some(()).ok_or_else(Problem::unauthorized)
    }

    fn among(active: Arc<Active>, secret: &str) -> Option<Self> {
        Some(Self { key: active.api_key(secret)?.clone(), active })
    }

    /// Checks that the key may make calls as this agent.
    pub fn speaks_for(&self, agent: &str) -> Result<(), Problem> {
        if self.key.agents.iter().any(|own| own == agent) {
            return Ok(());
        }
        let message = format!("this API key does not speak for the agent `{agent:.100}`");
        Err(Problem::forbidden(message))
    }
}

pub(crate) fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, secret) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(secret.trim())
}

/// Reads a request's body. Call it once the key is checked, so that strangers cost no memory.
pub async fn read(body: Body) -> Result<Bytes, Problem> {
    axum::body::to_bytes(body, MAX_BODY).await.map_err(|cause| {
        let message = format!("a request may have {MAX_BODY} bytes: {cause}");
        Problem::new(StatusCode::PAYLOAD_TOO_LARGE, "permitslip.too_large", message)
    })
}

impl Problem {
    fn new(status: StatusCode, code: &'static str, message: impl ToString) -> Self {
        Self { status, code, message: message.to_string() }
    }

    pub(crate) fn unauthorized() -> Self {
        let message =
            "send `Authorization: Bearer` and an agent's key from `permitslip api-key add`";
        Self::new(StatusCode::UNAUTHORIZED, "permitslip.unauthorized", message)
    }

    /// The request cannot be read.
    pub fn malformed(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "permitslip.malformed", message)
    }

    /// The key does not allow this.
    pub fn forbidden(message: impl ToString) -> Self {
        Self::new(StatusCode::FORBIDDEN, "permitslip.forbidden", message)
    }

    /// There is no such thing.
    pub fn not_found(message: impl ToString) -> Self {
        Self::new(StatusCode::NOT_FOUND, "permitslip.not_found", message)
    }

    pub(crate) fn bad_permit(message: impl ToString) -> Self {
        Self::new(StatusCode::FORBIDDEN, "permitslip.permit_invalid", message)
    }

    /// Why a vote that an application passed on was not recorded.
    pub(crate) fn of_vote(error: Error) -> Self {
        match &error {
            Error::Step(StepError::Vote(VoteError::OtherRequest)) => {
                let message = "`digest` is not this request's; read the request and show it again";
                Self::new(StatusCode::CONFLICT, "permitslip.other_digest", message)
            }
            Error::Step(StepError::Closed(_) | StepError::Erased(_)) => {
                Self::new(StatusCode::CONFLICT, "permitslip.closed", error)
            }
            Error::Step(StepError::Vote(VoteError::NotOffered(_) | VoteError::BadReason))
            | Error::Input(InputError::LongReason) => Self::malformed(error),
            Error::Step(StepError::Vote(_)) => {
                Self::new(StatusCode::FORBIDDEN, "permitslip.vote_refused", error)
            }
            _ => error.into(),
        }
    }

    /// Asking again later may help.
    pub fn unavailable(message: impl ToString) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "permitslip.unavailable", message)
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        match error {
            Error::Access(AccessError::RevokedApiKey) => Self::unauthorized(),
            Error::Access(AccessError::NoApplication) => {
                Self::new(StatusCode::UNAUTHORIZED, "permitslip.unauthorized", error)
            }
            Error::NotFound { .. } => Self::not_found(error),
            Error::Permit(_) | Error::Step(StepError::AgentStopped) => Self::bad_permit(error),
            Error::Step(StepError::Spent) => {
                Self::new(StatusCode::CONFLICT, "permitslip.spent", error)
            }
            Error::NoKey(_) | Error::NoSecret(_) | Error::Step(StepError::Facts(_)) => {
                Self::unavailable(error)
            }
            // The cause can name hosts and files, and the asker may not have shown a key yet.
            cause => {
                tracing::error!(%cause, "a request cannot be answered");
                Self::unavailable("the store cannot be used; the server's log says why")
            }
        }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let Self { status, code, message } = self;
        let scheme =
            (status == StatusCode::UNAUTHORIZED).then_some([(header::WWW_AUTHENTICATE, "Bearer")]);
        (status, scheme, Json(json!({ "code": code, "message": message }))).into_response()
    }
}
