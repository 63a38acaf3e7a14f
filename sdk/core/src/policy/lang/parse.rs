//! Builds the tree of an expression, resolving names and checking what types are known.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use rust_decimal::Decimal;
use serde_json::Value;

use super::SyntaxError;
use super::functions::{FORMS, FUNCTIONS};
use super::lex::{Token, tokens};
use super::pattern::Pattern;
use super::tree::{Comparison, Expr, Fold, Kind, Node, Operator, Root};
use crate::policy::matchers::Matcher;
use crate::{Topic, did_you_mean};

const MAX_BYTES: usize = 1 << 16;
const MAX_NESTING: usize = 24;
const MAX_DEPTH: usize = 64;
const MAX_SIZE: usize = 10_000;

/// A pack's aliases, by name.
pub(crate) type Names = BTreeMap<String, Arc<Expr>>;

type Parsed<T = Expr> = Result<T, SyntaxError>;

/// Parses `source`, which must be able to give `kind`.
pub(crate) fn parse(source: &str, kind: Kind, aliases: &Names) -> Parsed {
    parse_with(source, kind, aliases, Vec::new())
}

/// Parses an expression in which `result` is a tool's result, as if a fold around it gave that.
pub(crate) fn parse_with_result(source: &str) -> Parsed {
    parse_with(source, Kind::Any, &Names::new(), vec!["result"])
}

fn parse_with<'a>(source: &'a str, kind: Kind, aliases: &'a Names, items: Vec<&'a str>) -> Parsed {
    if source.len() > MAX_BYTES {
        return Err(SyntaxError::new(
            0..0,
            format!("an expression holds at most {MAX_BYTES} bytes"),
        ));
    }
    let (tokens, source) = (tokens(source)?, source.into());
    let mut parser = Parser { source, tokens, next: 0, aliases, items, nesting: 0 };
    let expr = parser.expression()?;
    if *parser.peek() != Token::End {
        return Err(parser.expected("an operator, or the end"));
    }
    check(&expr, kind)?;
    Ok(expr)
}

struct Parser<'a> {
    source: Arc<str>,
    tokens: Vec<(Token<'a>, Range<usize>)>,
    next: usize,
    aliases: &'a Names,
    /// The names that enclosing folds give to their items.
    items: Vec<&'a str>,
    nesting: usize,
}

impl<'a> Parser<'a> {
    fn expression(&mut self) -> Parsed {
        self.nested(|parser| parser.chain(&["||", "or"], Self::conjunction, Node::Or))
    }

    fn conjunction(&mut self) -> Parsed {
        self.chain(&["&&", "and"], Self::negation, Node::And)
    }

    fn negation(&mut self) -> Parsed {
        let start = self.span().start;
        if !self.eat("!") && !self.eat("not") {
            return self.comparison();
        }
        let inner = self.nested(Self::negation)?;
        self.build(start, Node::Not(inner.into()))
    }

    fn comparison(&mut self) -> Parsed {
        use Comparison::*;
        let (start, left) = (self.span().start, self.operand()?);
        let signs = [("==", Equal), ("!=", Unequal), ("<", Less), ("<=", AtMost), (">", Greater)];
        let more = [(">=", AtLeast), ("in", In), ("not", NotIn)];
        let Some(comparison) = self.one_of(&signs).or_else(|| self.one_of(&more)) else {
            return Ok(left);
        };
        if comparison == NotIn {
            self.expect("in")?;
        }
        let right = self.operand()?;
        self.build(start, Node::Compare(comparison, [left, right].into()))
    }

    /// Languages disagree on whether `??` or `+` binds first, so here the two never mix.
    fn operand(&mut self) -> Parsed {
        let start = self.span().start;
        let first = self.chain(&["??"], Self::signed, Node::First)?;
        let guarded = matches!(first.node, Node::First(_)) && first.span.start == start;
        let unmixed = self.next;
        let value = self.sum(start, first)?;
        if self.is("??") || (guarded && self.next != unmixed) {
            let message = "put parentheses around `??` or around the arithmetic";
            return Err(SyntaxError::new(value.span, message));
        }
        Ok(value)
    }

    fn sum(&mut self, start: usize, first: Expr) -> Parsed {
        let mut left = self.product(start, first)?;
        while let Some(sign) = self.one_of(&[("+", Operator::Add), ("-", Operator::Subtract)]) {
            let (from, first) = (self.span().start, self.signed()?);
            let right = self.product(from, first)?;
            left = self.build(start, Node::Arithmetic(sign, [left, right].into()))?;
        }
        Ok(left)
    }

    fn product(&mut self, start: usize, mut left: Expr) -> Parsed {
        while let Some(sign) = self.one_of(&[("*", Operator::Multiply), ("/", Operator::Divide)]) {
            let right = self.signed()?;
            left = self.build(start, Node::Arithmetic(sign, [left, right].into()))?;
        }
        Ok(left)
    }

    fn signed(&mut self) -> Parsed {
        let start = self.span().start;
        if !self.eat("-") {
            return self.path();
        }
        let pair = [self.build(start, Node::Number(Decimal::ZERO))?, self.path()?];
        self.build(start, Node::Arithmetic(Operator::Subtract, pair.into()))
    }

    fn path(&mut self) -> Parsed {
        let (start, mut whole) = (self.span().start, self.atom()?);
        loop {
            let key = if self.eat(".") {
                let (from, name) = (self.span().start, self.word("a field's name")?);
                self.constant(from, name.into())?
            } else if self.eat("[") {
                let key = self.expression()?;
                self.expect("]")?;
                key
            } else {
                return Ok(whole);
            };
            whole = self.build(start, Node::Member([whole, key].into()))?;
        }
    }

    fn atom(&mut self) -> Parsed {
        let (start, token) = (self.span().start, self.peek().clone());
        let keyword = ["and", "or", "not", "in"].iter().any(|word| self.is(word));
        let missing = self.expected("a value");
        self.next += 1;
        match token {
            Token::Number(number) => self.build(start, Node::Number(number)),
            Token::Text(text) => self.constant(start, text.into()),
            Token::Sign("(") => {
                let inner = self.expression()?;
                self.expect(")").map(|()| inner)
            }
            Token::Sign("[") => {
                let items = self.list("]")?;
                match items.iter().map(Expr::literal).collect::<Option<Vec<_>>>() {
                    Some(texts) => self.constant(start, texts.into()),
                    None => self.build(start, Node::List(items)),
                }
            }
            Token::Word(name) if !keyword && self.eat("(") => self.call(start, name),
            Token::Word(name) if !keyword => self.name(start, name),
            _ => Err(missing),
        }
    }

    fn name(&self, start: usize, name: &str) -> Parsed {
        let literals = [("true", true.into()), ("false", false.into()), ("null", Value::Null)];
        let literal = literals.into_iter().find(|(word, _)| word.eq_ignore_ascii_case(name));
        let node = if let Some((_, value)) = literal {
            return self.constant(start, value);
        } else if let Some(level) = self.items.iter().rev().position(|item| *item == name) {
            Node::Item(level)
        } else if let Some(root) = Root::named(name) {
            Node::Root(root)
        } else if let Some(alias) = self.aliases.get(name) {
            Node::Alias(Arc::clone(alias))
        } else {
            let context = self.build(start, Node::Root(Root::Context))?;
            Node::Member([context, self.constant(start, name.into())?].into())
        };
        self.build(start, node)
    }

    fn call(&mut self, start: usize, written: &str) -> Parsed {
        let name = written.to_ascii_lowercase();
        let error = |message| SyntaxError::new(start..start + written.len(), message);
        let arity =
            |count: usize| error(format!("the number of values that `{name}` takes is {count}"));
        if let Some(matcher) = Matcher::named(&name) {
            let [text, list] = self.list(")")?.try_into().map_err(|_| arity(2))?;
            if let Node::Constant(Value::Array(entries), index) = &list.node {
                index
                    .test(matcher, entries)
                    .map_err(|why| SyntaxError::new(list.span.clone(), why))?;
            }
            return self.build(start, Node::Match(matcher, [text, list].into()));
        }
        let node = match name.as_str() {
            "either" => Node::Either(self.list(")")?),
            "any" => self.fold(Fold::Any)?,
            "all" => self.fold(Fold::All)?,
            "sum" => self.fold(Fold::Sum)?,
            "map" => self.fold(Fold::Map)?,
            "said" => {
                let [value] = self.list(")")?.try_into().map_err(|_| arity(1))?;
                Node::Recall(Topic::Said, Some(value.into()))
            }
            "vouched" => {
                let [kind, value] = self.list(")")?.try_into().map_err(|_| arity(2))?;
                Node::Recall(Topic::Vouched(quoted(&kind, "kind")?.into()), Some(value.into()))
            }
            "labelled" => {
                let [label] = self.list(")")?.try_into().map_err(|_| arity(1))?;
                Node::Recall(Topic::Labelled(quoted(&label, "label")?.into()), None)
            }
            "if" => Node::If(self.list(")")?.try_into().map_err(|_| arity(3))?),
            "has" => {
                let [inner] = self.list(")")?.try_into().map_err(|_| arity(1))?;
                Node::Has(inner.into())
            }
            "matches" => {
                let [text, pattern] = self.list(")")?.try_into().map_err(|_| arity(2))?;
                let bad = |message| SyntaxError::new(pattern.span.clone(), message);
                Node::Matches(text.into(), Pattern::new(quoted(&pattern, "pattern")?).map_err(bad)?)
            }
            _ => {
                let function =
                    FUNCTIONS.iter().find(|known| known.name == name).ok_or_else(|| {
                        let known = FUNCTIONS
                            .iter()
                            .map(|known| known.name)
                            .chain(FORMS)
                            .chain(Matcher::names());
                        error(format!(
                            "there is no function `{name}`{}",
                            did_you_mean(&name, known)
                        ))
                    })?;
                let values = self.list(")")?;
                if values.len() != function.takes.len() {
                    return Err(arity(function.takes.len()));
                }
                Node::Call(function, values)
            }
        };
        self.build(start, node)
    }

    fn fold(&mut self, fold: Fold) -> Parsed<Node> {
        let item = self.word("a name for each item, as in `any(item in items, …)`")?;
        self.expect("in")?;
        let list = self.expression()?;
        self.expect(",")?;
        self.items.push(item);
        let body = self.expression()?;
        self.items.pop();
        self.expect(")")?;
        Ok(Node::Fold(fold, [list, body].into()))
    }

    fn list(&mut self, close: &str) -> Parsed<Vec<Expr>> {
        let mut items = Vec::new();
        while !self.eat(close) {
            items.push(self.expression()?);
            if !self.eat(",") && !self.is(close) {
                return Err(self.expected(&format!("`,` or `{close}`")));
            }
        }
        Ok(items)
    }

    fn chain(
        &mut self,
        signs: &[&str],
        part: fn(&mut Self) -> Parsed,
        join: fn(Vec<Expr>) -> Node,
    ) -> Parsed {
        let (start, first) = (self.span().start, part(self)?);
        if !signs.iter().any(|sign| self.is(sign)) {
            return Ok(first);
        }
        let mut parts = vec![first];
        while signs.iter().any(|sign| self.eat(sign)) {
            parts.push(part(self)?);
        }
        self.build(start, join(parts))
    }

    fn nested(&mut self, part: impl FnOnce(&mut Self) -> Parsed) -> Parsed {
        // The whole expression is a level too.
        if self.nesting > MAX_NESTING {
            let message = format!("an expression nests at most {MAX_NESTING} deep");
            return Err(SyntaxError::new(self.span(), message));
        }
        self.nesting += 1;
        let parsed = part(self);
        self.nesting -= 1;
        parsed
    }

    fn constant(&self, start: usize, value: Value) -> Parsed {
        self.build(start, Node::Constant(value, Box::default()))
    }

    /// Makes the expression that runs from `start` to the last token read.
    fn build(&self, start: usize, node: Node) -> Parsed {
        let last = self.tokens.get(self.next.saturating_sub(1));
        let span = start..last.map_or(start, |(_, span)| span.end);
        for (position, child) in node.children().iter().enumerate() {
            check(child, node.needs(position))?;
            let null = matches!(child.node, Node::Constant(Value::Null, _));
            if null && matches!(node, Node::Compare(..)) {
                return Err(SyntaxError::new(span, "write `has(…)` to test for a missing value"));
            }
        }
        check_memory(&node)?;
        let reads_memory =
            matches!(node, Node::Recall(..)) || node.children().iter().any(|it| it.reads_memory);
        let depth = 1 + node.children().iter().map(|child| child.depth).max().unwrap_or(0);
        let size = 1 + node.children().iter().map(|child| child.size).sum::<usize>();
        if depth > MAX_DEPTH || size > MAX_SIZE {
            let message = format!("an expression has at most {MAX_SIZE} parts, {MAX_DEPTH} deep");
            return Err(SyntaxError::new(span, message));
        }
        Ok(Expr { node, source: Arc::clone(&self.source), span, depth, size, reads_memory })
    }

    fn peek(&self) -> &Token<'a> {
        self.tokens.get(self.next).map_or(&Token::End, |(token, _)| token)
    }

    fn span(&self) -> Range<usize> {
        self.tokens.get(self.next).map_or(0..0, |(_, span)| span.clone())
    }

    fn is(&self, text: &str) -> bool {
        matches!(self.peek(), Token::Word(it) | Token::Sign(it) if it.eq_ignore_ascii_case(text))
    }

    fn eat(&mut self, text: &str) -> bool {
        let found = self.is(text);
        self.next += usize::from(found);
        found
    }

    fn one_of<T: Copy>(&mut self, signs: &[(&str, T)]) -> Option<T> {
        signs.iter().find(|(sign, _)| self.eat(sign)).map(|(_, meaning)| *meaning)
    }

    fn word(&mut self, what: &str) -> Parsed<&'a str> {
        let Token::Word(word) = *self.peek() else { return Err(self.expected(what)) };
        self.next += 1;
        Ok(word)
    }

    fn expect(&mut self, text: &str) -> Parsed<()> {
        if self.eat(text) { Ok(()) } else { Err(self.expected(&format!("`{text}`"))) }
    }

    fn expected(&self, what: &str) -> SyntaxError {
        SyntaxError::new(self.span(), format!("expected {what}"))
    }
}

fn quoted<'a>(expr: &'a Expr, what: &str) -> Parsed<&'a str> {
    let unquoted = || SyntaxError::new(expr.span.clone(), format!("write the {what} in quotes"));
    expr.literal().ok_or_else(unquoted)
}

/// The gate looks all questions up at once, so none may depend on the answer to another.
fn check_memory(node: &Node) -> Parsed<()> {
    let (first, message) = match (node, node.children()) {
        (Node::Recall(..), [value]) if value.kind() == Kind::List => {
            (value, "this is a list; ask about each item, with `all(x in list, …)`")
        }
        (Node::Recall(..), [first]) | (Node::Fold(..), [first, _]) if first.reads_memory => {
            (first, "this value cannot depend on the session's memory")
        }
        _ => return Ok(()),
    };
    Err(SyntaxError::new(first.span.clone(), message))
}

fn check(expr: &Expr, needed: Kind) -> Parsed<()> {
    if expr.kind().fits(needed) {
        return Ok(());
    }
    let message = format!("this is {}, where {} is needed", expr.kind().name(), needed.name());
    Err(SyntaxError::new(expr.span.clone(), message))
}
