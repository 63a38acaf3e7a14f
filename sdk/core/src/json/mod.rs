//! Strict JSON in, canonical JSON (RFC 8785) out.
//!
//! One difference from the RFC: an integer that fits `i64` or `u64` stays exact, where the RFC
//! would round those past 2^53.

mod number;
mod parse;
mod write;

pub use parse::parse;
pub use write::canonical;

/// The deepest nesting of lists and objects that is read.
pub const MAX_DEPTH: usize = 64;

/// `serde_json` reads an object with such a key as the JSON inside that key's string. A tool would
/// then get a value that no rule has seen.
const SERDE_JSON_MARKER: &str = "$serde_json::private::";

/// Why a text was refused, and where.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{cause} at line {line}, column {column}")]
pub struct JsonError {
    /// What is wrong.
    pub cause: Cause,
    /// The line, from 1.
    pub line: usize,
    /// The character within the line, from 1.
    pub column: usize,
}

/// What is wrong with a text.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Cause {
    /// The text breaks JSON's grammar.
    #[error("expected {0}")]
    Expected(&'static str),
    /// The text breaks JSON's grammar in a way that has a name, such as a comment.
    #[error("JSON does not allow {0}")]
    NotAllowed(&'static str),
    /// Readers disagree on which of the two values counts.
    #[error("duplicate key {0:?}")]
    DuplicateKey(String),
    /// `serde_json` would not read this object as an object.
    #[error("keys that start with `{SERDE_JSON_MARKER}` are reserved")]
    ReservedKey,
    /// A `\u` escape holds half of a UTF-16 pair.
    #[error("lone surrogate in a \\u escape")]
    LoneSurrogate,
    /// A string holds a raw control character.
    #[error("unescaped control character in a string")]
    ControlCharacter,
    /// The number would be rounded.
    #[error(
        "number has more than 17 significant digits and is no 64-bit integer (send it as a string)"
    )]
    TooPrecise,
    /// The number would become infinite or zero.
    #[error("number is too large or too small for a 64-bit float")]
    OutOfRange,
    /// Lists and objects nest past [`MAX_DEPTH`].
    #[error("nesting is deeper than {MAX_DEPTH} levels")]
    TooDeep,
    /// The text is longer than this many bytes.
    #[error("text passes the limit of {0} bytes")]
    TooLarge(usize),
}

impl JsonError {
    pub(crate) fn at(text: &str, offset: usize, cause: Cause) -> Self {
        let before = text.get(..text.floor_char_boundary(offset)).unwrap_or_default();
        let last_line = before.rsplit('\n').next().unwrap_or_default();
        let line = before.bytes().filter(|&byte| byte == b'\n').count() + 1;
        Self { cause, line, column: last_line.chars().count() + 1 }
    }
}

/// The JSON of one of this project's own types.
///
/// Signed types declare their fields in alphabetical order and hold no floats, which makes this
/// text canonical with no second pass. The format tests hold them to it.
pub fn text_of(value: &impl serde::Serialize) -> String {
    // Serialising fails only for maps whose keys are not strings, and these types have none.
    serde_json::to_string(value).unwrap_or_default()
}
