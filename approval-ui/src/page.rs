//! What all pages share: the frame, the assets, links, and the answer when something goes wrong.

use std::str::FromStr;
use std::sync::LazyLock;

use askama::Template;
use axum::Json;
use axum::extract::Path;
use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse, Response};
use permitslip_core::{Digest, StepError, visible};
use permitslip_gate::Error;
use permitslip_gate::inbox::ApproverSession;
use serde_json::{Value, json};

use crate::text::sentence_case;

const ASSETS: [(&str, &str, &str); 4] = [
    ("base.css", "text/css; charset=utf-8", include_str!("../assets/base.css")),
    ("pages.css", "text/css; charset=utf-8", include_str!("../assets/pages.css")),
    ("inbox.js", "text/javascript; charset=utf-8", include_str!("../assets/inbox.js")),
    ("icon.svg", "image/svg+xml", include_str!("../assets/icon.svg")),
];

/// Changes with any asset, so that browsers may keep them for good.
static VERSION: LazyLock<Digest> =
    LazyLock::new(|| Digest::of_fields("assets", &ASSETS.map(|(.., text)| text)));

pub(crate) type Answer<T> = Result<T, Problem>;
pub(crate) type Rendered = Answer<Html<String>>;

/// The header of a page for somebody who is signed in.
pub(crate) struct Frame {
    pub name: String,
    /// The path of the section that the page belongs to.
    section: &'static str,
}

/// Why a request gets no page, or an action no effect. It travels as plain text, which the guard
/// sets in a page and the script shows beside a form.
#[derive(Debug)]
pub(crate) struct Problem {
    status: StatusCode,
    message: String,
}

#[derive(Template)]
#[template(path = "failure.html")]
struct Failure<'a> {
    title: &'a str,
    message: &'a str,
}

impl Frame {
    pub const SECTIONS: [(&str, &str); 6] = [
        ("/", "Inbox"),
        ("/history", "History"),
        ("/standing", "Standing"),
        ("/calls", "To check"),
        ("/agents", "Agents"),
        ("/ledger", "Ledger"),
    ];

    pub fn new(session: &ApproverSession, section: &'static str) -> Self {
        Self { name: session.approver().name.clone(), section }
    }

    pub fn is_in(&self, section: &str) -> bool {
        self.section == section
    }
}

impl Problem {
    pub fn new(status: StatusCode, message: impl ToString) -> Self {
        Self { status, message: message.to_string() }
    }

    pub fn forbidden(message: impl ToString) -> Self {
        Self::new(StatusCode::FORBIDDEN, message)
    }

    pub fn invalid(message: impl ToString) -> Self {
        Self::new(StatusCode::UNPROCESSABLE_ENTITY, message)
    }

    pub fn not_found() -> Self {
        Self::new(
            StatusCode::NOT_FOUND,
            "it does not exist, or belongs to a group that you are not in",
        )
    }

    /// The cause may name hosts and files, so it goes to the log alone.
    fn unavailable(cause: impl std::fmt::Display) -> Self {
        tracing::error!(%cause, "the inbox cannot answer");
        let message = "the inbox cannot answer just now; try again, or tell whoever runs it";
        Self::new(StatusCode::SERVICE_UNAVAILABLE, message)
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        match error {
            Error::NotFound { .. } => Self::not_found(),
            Error::Access(_) | Error::Step(StepError::Vote(_)) => Self::forbidden(error),
            Error::Step(StepError::Closed(_)) => Self::new(StatusCode::CONFLICT, error),
            Error::Input(_) | Error::Step(_) => Self::invalid(error),
            Error::Ledger { .. } | Error::OtherRow { .. } => {
                Self::new(StatusCode::INTERNAL_SERVER_ERROR, error)
            }
            _ => Self::unavailable(error),
        }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        (self.status, visible(&sentence_case(&self.message)).into_owned()).into_response()
    }
}

pub(crate) fn render(page: &impl Template) -> Rendered {
    page.render().map(Html).map_err(Problem::unavailable)
}

/// Tells the script that an action is committed, and which page to open.
pub(crate) fn go(next: &str) -> Json<Value> {
    Json(json!({ "next": next }))
}

pub(crate) fn failure(status: StatusCode, message: &str) -> Response {
    let title = match status {
        StatusCode::NOT_FOUND => "Nothing to see here",
        StatusCode::FORBIDDEN => "You cannot come in this way",
        _ if status.is_server_error() => "Something went wrong",
        _ => "This address does not work",
    };
    (status, render(&Failure { title, message })).into_response()
}

/// An id in a path.
pub(crate) fn id<T: FromStr>(text: &str) -> Answer<T> {
    text.parse().map_err(|_| Problem::not_found())
}

/// A path with those of the parameters that are not empty.
pub(crate) fn link(path: &str, parameters: &[(&str, &str)]) -> String {
    let given = parameters.iter().filter(|(_, value)| !value.is_empty());
    let query = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish();
    if query.is_empty() { path.into() } else { format!("{path}?{query}") }
}

pub(crate) fn asset_link(name: &str) -> String {
    format!("/assets/{name}?{:.12}", *VERSION)
}

pub(crate) async fn asset(Path(wanted): Path<String>) -> Answer<Response> {
    let found = ASSETS.into_iter().find(|(name, ..)| *name == wanted);
    let (_, kind, text) = found.ok_or_else(Problem::not_found)?;
    let headers =
        [(header::CONTENT_TYPE, kind), (header::CACHE_CONTROL, "max-age=31536000, immutable")];
    Ok((headers, text).into_response())
}
