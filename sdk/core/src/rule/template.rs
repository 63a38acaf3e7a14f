//! A rule's message: text with expressions in braces.

use super::{Expr, Kind, Names, Scope, SyntaxError, Val, parse};

/// Pieces of text, each followed by a value unless it is the last.
#[derive(Debug)]
pub(crate) struct Template(Vec<(String, Option<Hole>)>);

/// An expression, and the fewest decimal places that its number is shown with: `{cents / 100:.2}`.
#[derive(Debug)]
struct Hole(Expr, u8);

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
            let places = inside
                .rsplit_once(":.")
                .and_then(|(expr, it)| Some((expr, it.parse().ok().filter(|&it| it <= 18)?)));
            let (inside, places) = places.unwrap_or((inside, 0));
            let expr = parse(inside, Kind::Any, aliases).map_err(|error| {
                SyntaxError::new(start + error.span.start..start + error.span.end, error.message)
            })?;
            pieces.push((text.into(), Some(Hole(expr, places))));
            rest = after;
        }
        pieces.push((rest.into(), None));
        Ok(Self(pieces))
    }

    pub fn values(&self) -> impl Iterator<Item = &Expr> {
        self.0.iter().filter_map(|(_, hole)| hole.as_ref().map(|Hole(value, _)| value))
    }

    /// Values appear as JSON, so a call's text cannot pass for the gate's own words.
    pub fn render(&self, scope: Scope) -> String {
        let mut message = String::new();
        for (text, hole) in &self.0 {
            message += text;
            if let Some(Hole(expr, places)) = hole {
                message += &match scope.value(expr) {
                    // Zeros are added, and no digit is ever rounded away.
                    Ok(Val::Number(number)) if number.normalize().scale() < u32::from(*places) => {
                        format!("{number:.0$}", usize::from(*places))
                    }
                    Ok(value) => value.shown(),
                    Err(_) => "unknown".into(),
                };
            }
        }
        message
    }
}
