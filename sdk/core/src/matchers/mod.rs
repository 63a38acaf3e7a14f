//! Typed matchers: each reads a value and a list's entries as what they are, never as substrings.

mod index;

pub(crate) use index::{Index, Indexes};
