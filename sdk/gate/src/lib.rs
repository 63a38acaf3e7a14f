//! The permitslip gate.

pub mod config;

pub use config::{ConfigError, PolicyFile};
