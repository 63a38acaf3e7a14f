//! What an expression reads, found from its tree. Checks at load rest on this.

use std::ops::Range;

use super::tree::{Expr, Kind, Node, Root};
use crate::policy::matchers::Matcher;

/// Nested folds could otherwise multiply the paths of one value without bound.
const MAX_PATHS: usize = 64;

/// One use of one path.
#[derive(Debug, Clone)]
pub(crate) struct Read {
    pub root: Root,
    /// `None` stands for any key or item.
    pub keys: Vec<Option<String>>,
    /// What the value is used as.
    pub kind: Kind,
    pub matcher: Option<Matcher>,
    /// Where the path, or the alias that holds it, is written.
    pub span: Range<usize>,
}

impl Read {
    /// The first key, if it is fixed.
    pub(crate) fn field(&self) -> Option<&str> {
        self.keys.first()?.as_deref()
    }

    fn below(mut self, key: Option<&str>) -> Self {
        self.keys.push(key.map(String::from));
        self
    }
}

impl Expr {
    /// Every path that evaluation may read, if the whole is used as `kind`.
    pub(crate) fn reads(&self, kind: Kind) -> Vec<Read> {
        let mut reads = Vec::new();
        let own = self.paths(&[], &mut reads);
        reads.extend(own.into_iter().map(|read| Read { kind, ..read }));
        reads
    }

    /// The paths that this expression may stand for. Those that it uses up go into `reads`.
    fn paths(&self, items: &[&[Read]], reads: &mut Vec<Read>) -> Vec<Read> {
        let (node, span) = (&self.node, self.span.clone());
        let every =
            |paths: &[Read]| paths.iter().map(|it| it.clone().below(None)).collect::<Vec<_>>();
        let mut used = |position: usize, items: &[&[Read]]| {
            let paths = node.children().get(position).map(|child| child.paths(items, reads));
            let paths = paths.unwrap_or_default();
            let matcher =
                if let (Node::Match(it, _), 1) = (node, position) { Some(*it) } else { None };
            let kind = node.needs(position);
            reads.extend(paths.iter().map(|read| Read { kind, matcher, ..read.clone() }));
            paths
        };
        let mut paths = match node {
            Node::Root(root) => {
                vec![Read {
                    root: *root,
                    keys: Vec::new(),
                    kind: Kind::Any,
                    matcher: None,
                    span: 0..0,
                }]
            }
            Node::Item(level) => {
                items.iter().rev().nth(*level).map_or(Vec::new(), |it| it.to_vec())
            }
            Node::Alias(inner) => {
                let mut within = Vec::new();
                let paths = inner.paths(&[], &mut within);
                reads.extend(within.into_iter().map(|read| Read { span: span.clone(), ..read }));
                paths
            }
            Node::Member(pair) => {
                used(1, items);
                let [whole, key] = &**pair;
                whole.paths(items, reads).into_iter().map(|it| it.below(key.literal())).collect()
            }
            Node::First(options) | Node::Either(options) => {
                options.iter().flat_map(|option| option.paths(items, reads)).collect()
            }
            Node::If(parts) => {
                used(0, items);
                parts.iter().skip(1).flat_map(|branch| branch.paths(items, reads)).collect()
            }
            Node::Fold(..) => {
                let each = every(&used(0, items));
                used(1, &[items, &[each.as_slice()]].concat());
                Vec::new()
            }
            Node::Call(function, _) if function.name == "entry" => {
                used(0, items);
                let entries = every(&used(1, items));
                let ids = entries.iter().flat_map(|it| [it.clone(), it.clone().below(Some("id"))]);
                reads.extend(ids.map(|read| Read { kind: Kind::Text, ..read }));
                entries
            }
            _ => {
                (0..node.children().len()).for_each(|position| _ = used(position, items));
                Vec::new()
            }
        };
        paths.truncate(MAX_PATHS);
        paths.into_iter().map(|read| Read { span: span.clone(), ..read }).collect()
    }

    /// The fields, limits, aliases and questions to memory that the expression names, apart from the items of folds.
    pub(crate) fn inputs(&self) -> Vec<&Self> {
        match &self.node {
            Node::Member(_) | Node::Alias(_) | Node::Root(_) => vec![self],
            Node::Recall(_, value) => {
                value.iter().flat_map(|value| value.inputs()).chain([self]).collect()
            }
            Node::Fold(_, pair) => {
                let outer = pair.iter().flat_map(Self::inputs);
                outer.filter(|input| !input.has_item()).collect()
            }
            node => node.children().iter().flat_map(Self::inputs).collect(),
        }
    }

    fn has_item(&self) -> bool {
        match &self.node {
            Node::Item(_) => true,
            Node::Alias(_) => false,
            node => node.children().iter().any(Self::has_item),
        }
    }
}
