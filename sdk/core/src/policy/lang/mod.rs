//! The rule language: small, total and exact. An expression is parsed once, at load.
//!
//! Evaluation never guesses. A missing value or one of the wrong type is a fault, and the
//! decision turns every fault into a denial.

mod eval;
mod functions;
mod lex;
mod parse;
mod pattern;
mod reads;
mod recall;
mod template;
mod tree;
mod value;
mod world;

use std::ops::Range;

pub(crate) use eval::Scope;
pub(crate) use parse::{Names, parse, parse_with_result};
pub(crate) use reads::Read;
pub(crate) use template::Template;
pub use template::grouped;
pub(crate) use tree::{Comparison, Expr, Kind, Node, Operator, Root};
pub(crate) use value::Val;
pub(crate) use world::World;

/// Why an expression was refused, and which of its bytes are at fault.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct SyntaxError {
    pub message: String,
    pub span: Range<usize>,
}

/// Why an expression has no value. It names fields and types, and never quotes the call.
pub(crate) type Fault = String;

/// Why evaluation stopped.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum NoValue {
    Fault(Fault),
    /// The value depends on something that the session no longer knows.
    Forgotten,
}

impl From<Fault> for NoValue {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

impl From<&str> for NoValue {
    fn from(fault: &str) -> Self {
        Self::Fault(fault.into())
    }
}

impl From<NoValue> for Fault {
    fn from(cause: NoValue) -> Self {
        match cause {
            NoValue::Fault(fault) => fault,
            NoValue::Forgotten => "the session's memory is incomplete".into(),
        }
    }
}

impl SyntaxError {
    fn new(span: Range<usize>, message: impl Into<String>) -> Self {
        Self { message: message.into(), span }
    }
}
