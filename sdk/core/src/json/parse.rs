//! The strict parser: it refuses every text that two readers could understand differently.

use serde_json::map::Entry;
use serde_json::{Map, Value};

use super::number::Literal;
use super::{Cause, JsonError, MAX_DEPTH, SERDE_JSON_MARKER};

/// Reads one JSON value. A leading byte-order mark is skipped.
pub fn parse(text: &str) -> Result<Value, JsonError> {
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    let mut parser = Parser { text, at: 0 };
    parser.document().map_err(|cause| {
        let habit = parser.habit().filter(|_| matches!(cause, Cause::Expected(_)));
        JsonError::at(text, parser.at, habit.map_or(cause, Cause::NotAllowed))
    })
}

/// After an error, `at` is where it lies.
struct Parser<'a> {
    text: &'a str,
    at: usize,
}

impl<'a> Parser<'a> {
    fn document(&mut self) -> Result<Value, Cause> {
        let value = self.value(0)?;
        match self.next_token() {
            None => Ok(value),
            Some(_) => Err(Cause::Expected("the end of the text")),
        }
    }

    /// Names what lies here, if it is something that people and models often take for JSON.
    fn habit(&self) -> Option<&'static str> {
        match self.rest() {
            [b'`', b'`', b'`', ..] => Some("a Markdown fence"),
            [b'/', b'/' | b'*', ..] | [b'#', ..] => Some("a comment"),
            [b'\'', ..] => Some("a single quote"),
            [b']' | b'}', ..] if self.since(0).trim_end().ends_with(',') => {
                Some("a trailing comma")
            }
            rest => ["NaN", "Infinity"].into_iter().find(|word| rest.starts_with(word.as_bytes())),
        }
    }

    fn value(&mut self, depth: usize) -> Result<Value, Cause> {
        match self.next_token() {
            Some(b'{' | b'[') if depth == MAX_DEPTH => Err(Cause::TooDeep),
            Some(b'{') => self.object(depth + 1).map(Value::Object),
            Some(b'[') => self.list(depth + 1).map(Value::Array),
            Some(b'"') => self.string().map(Value::String),
            Some(b'-' | b'0'..=b'9') => self.number(),
            _ if self.eat("true") => Ok(Value::Bool(true)),
            _ if self.eat("false") => Ok(Value::Bool(false)),
            _ if self.eat("null") => Ok(Value::Null),
            _ => Err(Cause::Expected("a value")),
        }
    }

    fn object(&mut self, depth: usize) -> Result<Map<String, Value>, Cause> {
        self.at += 1;
        let mut members = Map::new();
        while !self.eat_token(b'}') {
            if !members.is_empty() && !self.eat_token(b',') {
                return Err(Cause::Expected("`,` or `}`"));
            }
            if self.next_token() != Some(b'"') {
                return Err(Cause::Expected("a key in double quotes"));
            }
            let key_at = self.at;
            let slot = match members.entry(self.string()?) {
                Entry::Vacant(slot) if slot.key().starts_with(SERDE_JSON_MARKER) => {
                    self.at = key_at;
                    return Err(Cause::ReservedKey);
                }
                Entry::Vacant(slot) => slot,
                Entry::Occupied(taken) => {
                    self.at = key_at;
                    return Err(Cause::DuplicateKey(taken.key().chars().take(80).collect()));
                }
            };
            if !self.eat_token(b':') {
                return Err(Cause::Expected("`:`"));
            }
            slot.insert(self.value(depth)?);
        }
        // Any crate in a build can make `Map` keep the written order, which no digest covers.
        members.sort_keys();
        Ok(members)
    }

    fn list(&mut self, depth: usize) -> Result<Vec<Value>, Cause> {
        self.at += 1;
        let mut items = Vec::new();
        while !self.eat_token(b']') {
            if !items.is_empty() && !self.eat_token(b',') {
                return Err(Cause::Expected("`,` or `]`"));
            }
            items.push(self.value(depth)?);
        }
        Ok(items)
    }

    fn string(&mut self) -> Result<String, Cause> {
        self.at += 1;
        let mut string = String::new();
        loop {
            string.push_str(self.take_while(|byte| byte >= b' ' && byte != b'"' && byte != b'\\'));
            match self.peek() {
                Some(b'"') => break,
                Some(b'\\') => string.push(self.escape()?),
                Some(_) => return Err(Cause::ControlCharacter),
                None => return Err(Cause::Expected("a closing `\"`")),
            }
        }
        self.at += 1;
        Ok(string)
    }

    fn escape(&mut self) -> Result<char, Cause> {
        let escaped = match self.text.as_bytes().get(self.at + 1) {
            Some(b'u') => return self.unicode_escape(),
            Some(&same @ (b'"' | b'\\' | b'/')) => char::from(same),
            Some(b'b') => '\u{8}',
            Some(b'f') => '\u{c}',
            Some(b'n') => '\n',
            Some(b'r') => '\r',
            Some(b't') => '\t',
            _ => return Err(Cause::Expected("an escape such as \\n or \\u00e9")),
        };
        self.at += 2;
        Ok(escaped)
    }

    fn unicode_escape(&mut self) -> Result<char, Cause> {
        let first = self.code_unit(self.at).ok_or(Cause::Expected("four hex digits after \\u"))?;
        let units = std::iter::once(first).chain(self.code_unit(self.at + 6));
        let decoded = char::decode_utf16(units).next().and_then(Result::ok);
        let character = decoded.ok_or(Cause::LoneSurrogate)?;
        self.at += 6 * character.len_utf16();
        Ok(character)
    }

    fn code_unit(&self, at: usize) -> Option<u16> {
        let mut unit = [0; 2];
        const_hex::decode_to_slice(self.text.get(at..at + 6)?.strip_prefix("\\u")?, &mut unit)
            .ok()?;
        Some(u16::from_be_bytes(unit))
    }

    fn number(&mut self) -> Result<Value, Cause> {
        let start = self.at;
        self.eat("-");
        let whole = if self.eat("0") { "0" } else { self.digits()? };
        let fraction = if self.eat(".") { self.digits()? } else { "" };
        let mut exponent = "0";
        if self.eat("e") || self.eat("E") {
            let exponent_at = self.at;
            let _sign = self.eat("+") || self.eat("-");
            self.digits()?;
            exponent = self.since(exponent_at);
        }
        let literal = Literal { text: self.since(start), whole, fraction, exponent };
        literal.value().map(Value::Number).inspect_err(|_| self.at = start)
    }

    fn digits(&mut self) -> Result<&'a str, Cause> {
        match self.take_while(|byte| byte.is_ascii_digit()) {
            "" => Err(Cause::Expected("a digit")),
            digits => Ok(digits),
        }
    }

    fn next_token(&mut self) -> Option<u8> {
        while matches!(self.peek(), Some(b' ' | b'\t' | b'\n' | b'\r')) {
            self.at += 1;
        }
        self.peek()
    }

    fn eat_token(&mut self, token: u8) -> bool {
        let found = self.next_token() == Some(token);
        self.at += usize::from(found);
        found
    }

    fn eat(&mut self, word: &str) -> bool {
        let found = self.rest().starts_with(word.as_bytes());
        self.at += if found { word.len() } else { 0 };
        found
    }

    fn take_while(&mut self, keep: impl Fn(u8) -> bool) -> &'a str {
        let (start, rest) = (self.at, self.rest());
        self.at += rest.iter().position(|&byte| !keep(byte)).unwrap_or(rest.len());
        self.since(start)
    }

    fn peek(&self) -> Option<u8> {
        self.rest().first().copied()
    }

    fn rest(&self) -> &'a [u8] {
        self.text.as_bytes().get(self.at..).unwrap_or_default()
    }

    fn since(&self, start: usize) -> &'a str {
        self.text.get(start..self.at).unwrap_or_default()
    }
}
