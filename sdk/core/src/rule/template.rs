//! A rule's message: text with expressions in braces.

use super::{Expr, Kind, Names, Scope, SyntaxError, parse};

/// Pieces of text, each followed by a value unless it is the last.
#[derive(Debug)]
pub(crate) struct Template(Vec<(String, Option<Expr>)>);

impl Template {
    /// A message that is shown as it is.
    pub fn plain(text: String) -> Self {
        Self(vec![(text, None)])
    }

    pub fn parse(source: &str, aliases: &Names) -> Result<Self, SyntaxError> {
        let (mut pieces, mut rest) = (Vec::new(), source);
        while let Some((text, after)) = rest.split_once('{') {
            let start = source.len() - after.len();
            let unclosed = || SyntaxError::new(start - 1..start, "this `{` is never closed");
            let (inside, after) = after.split_once('}').ok_or_else(unclosed)?;
            let expr = parse(inside, Kind::Any, aliases).map_err(|error| {
                SyntaxError::new(start + error.span.start..start + error.span.end, error.message)
            })?;
            pieces.push((text.into(), Some(expr)));
            rest = after;
        }
        pieces.push((rest.into(), None));
        Ok(Self(pieces))
    }

    /// Values appear as JSON, so a call's text cannot pass for the gate's own words.
    pub fn render(&self, scope: Scope) -> String {
        let mut message = String::new();
        for (text, expr) in &self.0 {
            message += text;
            if let Some(expr) = expr {
                message += &scope.value(expr).map_or_else(|_| "unknown".into(), |it| it.shown());
            }
        }
        message
    }
}
