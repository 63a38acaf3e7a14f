//! The syntax tree of an expression.

use std::ops::Range;
use std::sync::Arc;

use rust_decimal::Decimal;
use serde_json::Value;

use super::functions::Function;
use super::pattern::Pattern;
use crate::Topic;
use crate::policy::matchers::{Index, Matcher};

/// An expression, with the text it was read from.
#[derive(Debug)]
pub(crate) struct Expr {
    pub node: Node,
    pub source: Arc<str>,
    pub span: Range<usize>,
    /// Levels and nodes below this one, with aliases written out. The parser bounds both.
    pub depth: usize,
    pub size: usize,
    /// Whether it or a node below it asks the session's memory.
    pub reads_memory: bool,
}

#[derive(Debug)]
pub(crate) enum Node {
    Number(Decimal),
    Constant(Value, Box<Index>),
    List(Vec<Expr>),
    Root(Root),
    /// The item of an enclosing `any`, `all`, `sum` or `map`; 0 is the innermost.
    Item(usize),
    Alias(Arc<Expr>),
    /// `a.b` and `a[b]`.
    Member(Box<[Expr; 2]>),
    Has(Box<Expr>),
    /// `a ?? b ?? c`.
    First(Vec<Expr>),
    /// Two names for one value.
    Either(Vec<Expr>),
    Not(Box<Expr>),
    And(Vec<Expr>),
    Or(Vec<Expr>),
    If(Box<[Expr; 3]>),
    Compare(Comparison, Box<[Expr; 2]>),
    Arithmetic(Operator, Box<[Expr; 2]>),
    /// A list, and what to compute for each item.
    Fold(Fold, Box<[Expr; 2]>),
    Matches(Box<Expr>, Pattern),
    /// A text and a list.
    Match(Matcher, Box<[Expr; 2]>),
    Call(&'static Function, Vec<Expr>),
    /// `said`, `vouched` or `labelled`, with the value that it asks about.
    Recall(Topic, Option<Box<Expr>>),
}

/// Where a path starts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Root {
    Args,
    Caller,
    Capability,
    Context,
    Facts,
    Limits,
    Now,
    Passport,
    Usage,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Comparison {
    Equal,
    Unequal,
    Less,
    AtMost,
    Greater,
    AtLeast,
    In,
    NotIn,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fold {
    Any,
    All,
    Sum,
    Map,
}

/// What an expression gives or an operation needs, as far as is known at load.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Any,
    Bool,
    Number,
    Text,
    List,
    Object,
}

impl Expr {
    /// The expression as it was written.
    pub(crate) fn text(&self) -> &str {
        self.source.get(self.span.clone()).unwrap_or_default()
    }

    pub(crate) fn kind(&self) -> Kind {
        match &self.node {
            Node::Number(_) | Node::Arithmetic(..) | Node::Root(Root::Now) => Kind::Number,
            Node::Fold(Fold::Sum, _) => Kind::Number,
            Node::Fold(Fold::Map, _) => Kind::List,
            Node::Constant(Value::Bool(_), _) | Node::Fold(..) | Node::Matches(..) => Kind::Bool,
            Node::Has(_) | Node::Not(_) | Node::And(_) | Node::Or(_) => Kind::Bool,
            Node::Compare(..) | Node::Match(..) | Node::Recall(..) => Kind::Bool,
            Node::Constant(Value::String(_), _) => Kind::Text,
            Node::Constant(Value::Array(_), _) | Node::List(_) => Kind::List,
            Node::Root(_) => Kind::Object,
            Node::Alias(inner) => inner.kind(),
            Node::Call(function, _) => function.gives,
            Node::First(options) | Node::Either(options) => {
                options.last().map_or(Kind::Any, Self::kind)
            }
            Node::Constant(..) | Node::Item(_) | Node::Member(_) | Node::If(_) => Kind::Any,
        }
    }

    /// The context fields that are named without `context.`.
    pub(crate) fn bare_names(&self) -> Vec<String> {
        match self.node.children() {
            [Self { node: Node::Root(Root::Context), span, .. }, _] if *span == self.span => {
                vec![self.text().into()]
            }
            children => children.iter().flat_map(Self::bare_names).collect(),
        }
    }

    /// This node and all below it.
    pub(crate) fn descendants(&self) -> impl Iterator<Item = &Self> {
        let mut ahead = vec![self];
        std::iter::from_fn(move || ahead.pop().inspect(|next| ahead.extend(next.node.children())))
    }

    /// Whether it calls `hour()` or `weekday()`.
    pub(crate) fn reads_calendar(&self) -> bool {
        self.descendants()
            .any(|it| matches!(it.node, Node::Call(function, _) if function.reads_calendar()))
    }

    /// Whether the expression ends in `?? null`, which says that it may have no value.
    pub(crate) fn is_optional(&self) -> bool {
        let is_null = |last: &Self| matches!(last.node, Node::Constant(Value::Null, _));
        matches!(&self.node, Node::First(options) if options.last().is_some_and(is_null))
    }

    /// The text, if this is a text literal.
    pub(crate) fn literal(&self) -> Option<&str> {
        match &self.node {
            Node::Constant(value, _) => value.as_str(),
            _ => None,
        }
    }
}

impl Node {
    pub(crate) fn children(&self) -> &[Expr] {
        match self {
            Self::Number(_) | Self::Constant(..) | Self::Root(_) | Self::Item(_) => &[],
            Self::Alias(inner) => std::slice::from_ref(inner),
            Self::Has(inner) | Self::Not(inner) | Self::Matches(inner, _) => {
                std::slice::from_ref(inner)
            }
            Self::List(all) | Self::First(all) | Self::And(all) | Self::Or(all) => all,
            Self::Call(_, all) | Self::Either(all) => all,
            Self::Member(pair) | Self::Compare(_, pair) | Self::Match(_, pair) => pair.as_slice(),
            Self::Arithmetic(_, pair) | Self::Fold(_, pair) => pair.as_slice(),
            Self::Recall(_, value) => value.as_deref().map_or(&[], std::slice::from_ref),
            Self::If(three) => three.as_slice(),
        }
    }

    /// What the child at `position` must give.
    pub(crate) fn needs(&self, position: usize) -> Kind {
        use Comparison::{Equal, In, NotIn, Unequal};
        match (self, position) {
            (Self::Not(_) | Self::And(_) | Self::Or(_), _) | (Self::If(_), 0) => Kind::Bool,
            (Self::Compare(Equal | Unequal, pair), _) => {
                pair.get(usize::from(position == 0)).map_or(Kind::Any, Expr::kind)
            }
            (Self::Compare(In | NotIn, _), 0) => Kind::Any,
            (Self::Compare(In | NotIn, _), _) | (Self::Fold(..), 0) => Kind::List,
            (Self::Compare(..) | Self::Arithmetic(..) | Self::Fold(Fold::Sum, _), _) => {
                Kind::Number
            }
            (Self::Fold(Fold::Map, _), _) => Kind::Any,
            (Self::Fold(..), _) => Kind::Bool,
            (Self::Matches(..) | Self::Match(..), 0) => Kind::Text,
            (Self::Match(..), _) => Kind::List,
            (Self::Call(function, _), _) => {
                function.takes.get(position).copied().unwrap_or(Kind::Any)
            }
            _ => Kind::Any,
        }
    }
}

impl Root {
    pub(crate) fn named(name: &str) -> Option<Self> {
        Some(match name {
            "args" => Self::Args,
            "caller" => Self::Caller,
            "capability" => Self::Capability,
            "context" => Self::Context,
            "facts" => Self::Facts,
            "limits" => Self::Limits,
            "now" => Self::Now,
            "passport" => Self::Passport,
            "usage" => Self::Usage,
            _ => return None,
        })
    }
}

impl Kind {
    /// Whether a value of this kind can be where `needed` is.
    pub(crate) fn fits(self, needed: Self) -> bool {
        self == Self::Any || needed == Self::Any || self == needed
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Any => "a value",
            Self::Bool => "true or false",
            Self::Number => "a number",
            Self::Text => "text",
            Self::List => "a list",
            Self::Object => "an object",
        }
    }
}
