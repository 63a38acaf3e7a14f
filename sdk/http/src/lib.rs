//! The gate for programs in any language: an HTTP API, OAP's verify API, and a proxy for MCP servers.
//!
//! It holds no rule of its own. `permitslip serve` runs the two APIs, and `permitslip mcp` the proxy.
//!
//! ```
//! use permitslip_gate::Setup;
//! use permitslip_http::Door;
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let project = tempfile::tempdir()?;
//! let gate = Setup::in_project(&project).create("operator").await?;
//! let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
//! let server = axum::serve(listener, Door::new(gate, "default").router());
//! # drop(server); Ok(()) }
//! ```

mod access;
mod api;
pub mod mcp;

use permitslip_core::{RequestId, Run};
use permitslip_gate::Gate;
use serde::Deserialize;

/// A gate, and the namespace that calls from outside Temporal belong to.
#[derive(Clone)]
pub struct Door {
    /// The gate.
    pub gate: Gate,
    namespace: String,
}

impl Door {
    /// A `once_per` key is single across all doors and workers of one namespace.
    pub fn new(gate: Gate, namespace: &str) -> Self {
        Self { gate, namespace: namespace.into() }
    }

    /// A run whose workflow id starts with `owner`, so that no caller can name another's run.
    pub fn run(&self, owner: &str, id: &str) -> Run {
        let (namespace, workflow_id) = (self.namespace.clone(), format!("{owner}/{id}"));
        Run { namespace, run_id: id.into(), workflow_id }
    }
}

/// What to tell the model about a call that waits, for this request or else for its turn.
pub fn waiting(request: Option<RequestId>) -> String {
    let cause = match request {
        Some(request) => format!("a person must approve request {request:.12}"),
        None => "the tool is frozen, or a call like this one is still running".into(),
    };
    format!(
        "Waiting, so nothing was done yet: {cause}. \
         Make the same call later, with exactly the same arguments, to get the answer."
    )
}

/// Reads a JSON object, and names the field that is at fault.
pub fn object<'a, T: Deserialize<'a>>(text: &'a [u8]) -> Result<T, String> {
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    // serde would also fill a struct from a list.
    if !text.trim_ascii_start().starts_with(b"{") {
        return Err("expected a JSON object".into());
    }
    let mut reader = serde_json::Deserializer::from_slice(text);
    let value = serde_path_to_error::deserialize(&mut reader).map_err(|it| it.to_string())?;
    reader.end().map(|()| value).map_err(|it| it.to_string())
}
