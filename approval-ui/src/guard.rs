//! What every request passes first and every response passes last.

use axum::extract::{Request, State};
use axum::http::{HeaderName, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};

use crate::page::{self, Problem};
use crate::{App, Site};

const HEADERS: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
         connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("cache-control", "no-store"),
];

/// The longest message of an error that is shown, in bytes.
const MAX_MESSAGE: usize = 64 << 10;

pub(crate) async fn guard(State(inbox): App, request: Request, next: Next) -> Response {
    let is_page = request.method().is_safe();
    let path = request.uri().path_and_query().map_or("/", |it| it.as_str()).to_owned();
    let mut response = match turn_away(&inbox.site, &request, &path) {
        Some(refusal) => refusal,
        None => next.run(request).await,
    };
    let status = response.status();
    if is_page && status == StatusCode::UNAUTHORIZED {
        response = Redirect::to(&page::link("/sign-in", &[("next", &path)])).into_response();
    } else if is_page && (status.is_client_error() || status.is_server_error()) {
        let text =
            axum::body::to_bytes(response.into_body(), MAX_MESSAGE).await.unwrap_or_default();
        response = page::failure(status, &String::from_utf8_lossy(&text));
    }
    let https_only =
        inbox.site.is_https().then_some(("strict-transport-security", "max-age=31536000"));
    for (name, value) in HEADERS.into_iter().chain(https_only) {
        let entry = response.headers_mut().entry(HeaderName::from_static(name));
        entry.or_insert(HeaderValue::from_static(value));
    }
    response
}

/// Refuses a foreign host name, which is how a page elsewhere would reach a private address, and
/// any change that the browser does not say comes from these pages.
fn turn_away(site: &Site, request: &Request, path: &str) -> Option<Response> {
    let value = |name| request.headers().get(name).and_then(|value| value.to_str().ok());
    let host = value(header::HOST).or(request.uri().authority().map(|it| it.as_str()));
    let (host, is_page) = (host.unwrap_or_default(), request.method().is_safe());
    if !site.is_named(host) {
        let by_name = host.replacen("127.0.0.1", "localhost", 1).replacen("[::1]", "localhost", 1);
        if is_page && site.is_named(&by_name) && path.starts_with('/') {
            return Some(Redirect::temporary(&format!("{site}{path}")).into_response());
        }
        let message = format!("this inbox answers only at {site}");
        return Some(Problem::new(StatusCode::MISDIRECTED_REQUEST, message).into_response());
    }
    (!is_page && value(header::ORIGIN) != Some(site.origin()))
        .then(|| Problem::forbidden("this did not come from the inbox's own pages").into_response())
}
