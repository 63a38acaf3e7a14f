//! Real servers for tests and demos, on Linux and macOS.

mod server;
// Public only so that the project's own tests can run PostgreSQL the same way.
#[doc(hidden)]
pub mod install;
#[doc(hidden)]
pub mod watched;

pub use server::DevServer;
