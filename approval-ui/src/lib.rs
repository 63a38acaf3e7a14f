//! The approvers' inbox: web pages on which people read requests and vote on them.
//!
//! It holds no rule of its own. Who sees and does what is up to [`permitslip_gate::inbox::ApproverSession`], and the
//! only key that it needs is the record key. `permitslip serve` runs it.
//!
//! ```
//! use permitslip_gate::Setup;
//! use permitslip_inbox::{Inbox, Site};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let project = tempfile::tempdir()?;
//! let gate = Setup::in_project(&project).create("operator").await?;
//! let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
//! let site = Site::localhost(listener.local_addr()?.port());
//! let server = axum::serve(listener, Inbox::new(gate, site).router());
//! # drop(server); Ok(()) }
//! ```

mod agents;
mod batch;
mod calls;
mod card;
mod edit;
mod guard;
mod lasting;
mod ledger;
mod lists;
mod needs;
mod page;
mod passkeys;
mod provider;
mod request;
mod session;
mod site;
mod story;
mod text;
mod votes;

use std::sync::Arc;

use axum::Router;
use axum::routing::{get, post};
use permitslip_gate::Gate;
pub use provider::Provider;
pub use site::{BadSite, Site};
use url::Url;

/// The inbox of one gate.
pub struct Inbox {
    gate: Gate,
    site: Site,
    provider: Option<Provider>,
    temporal_ui: Option<Url>,
    audit: ledger::Audit,
}

type App = axum::extract::State<Arc<Inbox>>;

impl Inbox {
    /// An inbox at this address, to which people sign in with passkeys.
    pub fn new(gate: Gate, site: Site) -> Self {
        Self { gate, site, provider: None, temporal_ui: None, audit: ledger::Audit::default() }
    }

    /// Lets people sign in through an OpenID Connect provider.
    #[must_use]
    pub fn with_provider(self, provider: Option<Provider>) -> Self {
        Self { provider, ..self }
    }

    /// Links each call that came through Temporal to its workflow, in the web UI at this address.
    #[must_use]
    pub fn with_temporal_ui(self, temporal_ui: Option<Url>) -> Self {
        Self { temporal_ui, ..self }
    }

    /// All pages. Routes that are merged with these keep their own rules of access.
    pub fn router(self) -> Router {
        let inbox = Arc::new(self);
        Router::new()
            .route("/", get(lists::inbox))
            .route("/history", get(lists::history))
            .route("/review", get(lists::review))
            .route("/requests/{id}", get(request::show))
            .route("/requests/{id}/edit", get(edit::form).post(edit::save))
            .route("/requests/{id}/batch", get(batch::show))
            .route("/requests/{id}/revocation", post(lasting::revoke))
            .route("/standing", get(lasting::list))
            .route("/ballots", post(votes::prepare))
            .route("/votes", post(votes::cast))
            .route("/calls", get(calls::list))
            .route("/calls/{id}", get(calls::show).post(calls::resolve))
            .route("/calls/{id}/ballots", post(calls::prepare))
            .route("/calls/{id}/votes", post(calls::vote))
            .route("/agents", get(agents::list))
            .route("/agent", get(agents::show).post(agents::suspend))
            .route("/ledger", get(ledger::show).post(ledger::verify))
            .route("/account", get(session::account).post(passkeys::add))
            .route("/sign-out", post(session::sign_out))
            // The routes from here on need no session.
            .route("/sign-in", get(session::sign_in).post(passkeys::sign_in))
            .route("/sign-in/challenge", post(passkeys::challenge))
            .route("/sign-in/provider", get(provider::start))
            .route(provider::CALLBACK, get(provider::finish))
            .route("/invitations/{secret}", get(passkeys::invitation).post(passkeys::enrol))
            .route("/assets/{name}", get(page::asset))
            .fallback(async || page::Problem::not_found())
            .layer(axum::middleware::from_fn_with_state(inbox.clone(), guard::guard))
            .with_state(inbox)
    }
}
