//! Kits for your own tests, on Linux and macOS: a throwaway gate and a real Temporal server.

mod gate;
mod server;
// Public only so that the project's own tests can run PostgreSQL the same way.
#[doc(hidden)]
pub mod install;
#[doc(hidden)]
pub mod watched;

pub use gate::TestGate;
pub use server::DevServer;
