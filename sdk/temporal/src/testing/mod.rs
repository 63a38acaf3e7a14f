//! Kits for your own tests, on Linux and macOS: a throwaway gate, replay, and a real Temporal server.

mod context;
mod gate;
mod history;
mod replay;
mod server;
mod tokens;
// Public only so that the project's own tests can run PostgreSQL the same way.
#[doc(hidden)]
pub mod install;
#[doc(hidden)]
pub mod watched;

pub use context::context;
pub use gate::TestGate;
pub use replay::{Replay, ReplayError, Replayed};
pub use server::DevServer;
