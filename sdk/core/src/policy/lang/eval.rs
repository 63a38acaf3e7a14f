//! Evaluates an expression against one call.

use std::borrow::Cow;

use rust_decimal::Decimal;
use serde_json::{Map, Value};

use super::functions::Given;
use super::tree::{Comparison, Expr, Fold, Kind, Node, Operator, Root};
use super::{Fault, NoValue, Val, World};
use crate::policy::matchers::{Index, Matcher};

/// What it costs to compile one glob of a list that comes with the call.
const GLOB_STEPS: usize = 200;

/// What it costs to copy an object, however small.
const OBJECT_STEPS: usize = 8;

/// A place in an expression: the world, and the items of the folds around it.
#[derive(Clone, Copy)]
pub(crate) struct Scope<'a> {
    pub world: &'a World<'a>,
    pub(super) item: Option<(&'a Value, &'a Scope<'a>)>,
}

impl<'a> Scope<'a> {
    /// The same place, inside a fold that has come to `item`.
    pub(crate) fn with_item(&'a self, item: &'a Value) -> Self {
        Self { item: Some((item, self)), ..*self }
    }

    /// The value of `expr`, which may be absent.
    pub(crate) fn value(self, expr: &'a Expr) -> Result<Val<'a>, NoValue> {
        self.world.spend(1)?;
        Ok(match &expr.node {
            Node::Number(number) => Val::Number(*number),
            Node::Constant(Value::Array(items), index) => Val::List(items.into(), Some(index)),
            Node::Constant(value, _) => Val::of(value)?,
            Node::List(items) => {
                let items = items.iter().map(|item| self.json(item));
                Val::List(items.collect::<Result<Vec<_>, _>>()?.into(), None)
            }
            Node::Root(root) => self.root(*root, expr)?,
            Node::Item(level) => {
                let mut items = std::iter::successors(self.item, |(_, outer)| outer.item);
                Val::maybe(items.nth(*level).map(|(item, _)| item))?
            }
            Node::Alias(inner) => self.value(inner)?,
            Node::Member(pair) => self.member(pair)?,
            Node::Has(inner) => self.value(inner)?.kind().is_some().into(),
            Node::First(options) => {
                let mut values = options.iter().map(|option| self.value(option));
                values.find(|value| !matches!(value, Ok(Val::Absent))).unwrap_or(Ok(Val::Absent))?
            }
            Node::Either(options) => self.either(options, expr)?,
            Node::Match(matcher, pair) => self.matched(*matcher, pair, expr)?.into(),
            Node::Not(inner) => (!self.truth(inner)?).into(),
            Node::And(parts) => (!reaches(false, parts.iter().map(|it| self.truth(it)))?).into(),
            Node::Or(parts) => reaches(true, parts.iter().map(|it| self.truth(it)))?.into(),
            Node::If(parts) => {
                let [test, then, otherwise] = &**parts;
                self.value(if self.truth(test)? { then } else { otherwise })?
            }
            Node::Compare(comparison, pair) => self.compare(*comparison, pair)?.into(),
            Node::Arithmetic(operator, pair) => {
                let [left, right] = &**pair;
                Val::Number(compute(*operator, self.number(left)?, self.number(right)?, expr)?)
            }
            Node::Fold(fold, pair) => self.fold(*fold, pair)?,
            Node::Matches(text, pattern) => match self.value(text)? {
                Val::Text(text) => {
                    self.world.spend((text.len() / 16).saturating_mul(pattern.passes))?;
                    pattern.regex.is_match(&text).into()
                }
                other => return Err(mismatch(text, &other, Kind::Text)),
            },
            Node::Recall(topic, value) => self.recall(topic, value.as_deref())?.into(),
            Node::Call(function, parts) => {
                let mut values = [Val::Absent, Val::Absent];
                for ((value, part), kind) in values.iter_mut().zip(parts).zip(function.takes) {
                    let read = if function.looks_up() { Self::indexed } else { Self::weighed };
                    *value = read(self, part, *kind)?;
                }
                let result = (function.run)(&Given { world: self.world, values });
                result.map_err(|fault| format!("in `{}`, {fault}", expr.text()))?
            }
        })
    }

    pub(crate) fn truth(self, expr: &'a Expr) -> Result<bool, NoValue> {
        match self.value(expr)? {
            Val::Bool(truth) => Ok(truth),
            other => Err(mismatch(expr, &other, Kind::Bool)),
        }
    }

    pub(crate) fn number(self, expr: &'a Expr) -> Result<Decimal, NoValue> {
        match self.value(expr)? {
            Val::Number(number) => Ok(number),
            other => Err(mismatch(expr, &other, Kind::Number)),
        }
    }

    /// The value of `expr`, which must be present, as JSON.
    pub(crate) fn json(self, expr: &'a Expr) -> Result<Value, NoValue> {
        Ok(self.weighed(expr, Kind::Any)?.json()?)
    }

    /// A present value of `kind`, paid for by its size, since the caller will go through it.
    pub(super) fn weighed(self, expr: &'a Expr, kind: Kind) -> Result<Val<'a>, NoValue> {
        let value = self.of_kind(expr, kind)?;
        Ok(self.pay_for(&value).map(|()| value)?)
    }

    /// The same, for a caller that does not go through a list that has an index.
    fn indexed(self, expr: &'a Expr, kind: Kind) -> Result<Val<'a>, NoValue> {
        let value = self.of_kind(expr, kind)?;
        match &value {
            Val::List(items, own) if self.world.index(items, *own).is_some() => Ok(value),
            _ => Ok(self.pay_for(&value).map(|()| value)?),
        }
    }

    fn of_kind(self, expr: &'a Expr, kind: Kind) -> Result<Val<'a>, NoValue> {
        let value = self.value(expr)?;
        match value.kind() {
            Some(found) if found.fits(kind) => Ok(value),
            _ => Err(mismatch(expr, &value, kind)),
        }
    }

    fn pay_for(self, value: &Val<'a>) -> Result<(), Fault> {
        self.world.spend(match value {
            Val::Text(text) => text.len() / 16,
            Val::List(items, _) => items.iter().map(weight).sum(),
            Val::Object(members) => weight_of_members(members),
            _ => 0,
        })
    }

    fn root(self, root: Root, expr: &Expr) -> Result<Val<'a>, Fault> {
        match root {
            Root::Args => Val::of(self.world.args),
            Root::Facts => Val::of(self.world.facts),
            Root::Context => Val::of(self.world.context),
            Root::Passport => Ok(Val::Object(self.world.passport()?.document())),
            Root::Capability => Val::maybe(Some(self.world.capability).filter(|it| it.is_object())),
            Root::Now => Ok(Val::Number(Decimal::new(self.world.now.utc.0, 3))),
            Root::Caller | Root::Limits | Root::Usage => {
                Err(format!("`{}` is read one field at a time", expr.text()))
            }
        }
    }

    /// A field of what is missing is missing too, so one guard covers a whole path.
    fn member(self, [whole, key]: &'a [Expr; 2]) -> Result<Val<'a>, NoValue> {
        let name = match self.value(key)? {
            Val::Text(name) => name,
            Val::Number(position) => return self.item_at(whole, position),
            Val::Absent => return Ok(Val::Absent),
            other => return Err(mismatch(key, &other, Kind::Text)),
        };
        self.world.spend(name.len() / 16)?;
        let World { caller, limits, usage, parent, .. } = self.world;
        match whole.node {
            Node::Root(Root::Limits) => Ok(Val::maybe(limits.get(&name))?),
            Node::Root(Root::Usage) => Ok(Val::Number(usage.get(&name, *parent))),
            Node::Root(Root::Caller) => {
                let field = match &*name {
                    "agent" => Some(parent.unwrap_or(&caller.agent)),
                    "session" => caller.session.as_deref(),
                    "user" => caller.user.as_deref(),
                    _ => None,
                };
                Ok(field.map_or(Val::Absent, |text| Val::Text(text.into())))
            }
            _ => match self.value(whole)? {
                Val::Object(members) => Ok(Val::maybe(members.get(&*name))?),
                Val::Absent => Ok(Val::Absent),
                other => Err(mismatch(whole, &other, Kind::Object)),
            },
        }
    }

    fn item_at(self, list: &'a Expr, position: Decimal) -> Result<Val<'a>, NoValue> {
        let whole = usize::try_from(position).ok().filter(|_| position.is_integer());
        let position = whole.ok_or("a position in a list is a whole number from 0")?;
        match self.value(list)? {
            Val::List(Cow::Borrowed(items), _) => Ok(Val::maybe(items.get(position))?),
            Val::List(Cow::Owned(items), _) => Ok(Val::maybe(items.get(position))?.detached()?),
            Val::Absent => Ok(Val::Absent),
            other => Err(mismatch(list, &other, Kind::List)),
        }
    }

    /// If the names disagreed, the tool might act on the one that was not checked.
    fn either(self, options: &'a [Expr], whole: &Expr) -> Result<Val<'a>, NoValue> {
        options.iter().try_fold(Val::Absent, |found, option| match (found, self.value(option)?) {
            (Val::Absent, value) | (value, Val::Absent) => Ok(value),
            (found, value) => match self.pay_for(&value).map(|()| found.equals(&value))? {
                Some(true) => Ok(found),
                _ => Err(format!("the fields of `{}` disagree", whole.text()).into()),
            },
        })
    }

    fn matched(
        self,
        matcher: Matcher,
        [text, list]: &'a [Expr; 2],
        whole: &Expr,
    ) -> Result<bool, NoValue> {
        let found = match (self.weighed(text, Kind::Text)?, self.indexed(list, Kind::List)?) {
            (Val::Text(text), Val::List(items, own)) => match self.world.index(&items, own) {
                Some(index) => index.test(matcher, &items).and_then(|test| test(&text)),
                None => {
                    self.world.spend(matcher.globs_among(&items) * GLOB_STEPS)?;
                    Index::default().test(matcher, &items).and_then(|test| test(&text))
                }
            },
            _ => Err("text and a list are needed".into()),
        };
        found.map_err(|fault| format!("in `{}`, {fault}", whole.text()).into())
    }

    fn compare(self, comparison: Comparison, pair: &'a [Expr; 2]) -> Result<bool, NoValue> {
        let [left, right] = pair;
        let order = || Ok::<_, NoValue>(self.number(left)?.cmp(&self.number(right)?));
        Ok(match comparison {
            Comparison::Equal => self.equal(left, right)?,
            Comparison::Unequal => !self.equal(left, right)?,
            Comparison::In => self.among(left, right)?,
            Comparison::NotIn => !self.among(left, right)?,
            Comparison::Less => order()?.is_lt(),
            Comparison::AtMost => order()?.is_le(),
            Comparison::Greater => order()?.is_gt(),
            Comparison::AtLeast => order()?.is_ge(),
        })
    }

    fn equal(self, left: &'a Expr, right: &'a Expr) -> Result<bool, NoValue> {
        let (a, b) = (self.weighed(left, Kind::Any)?, self.weighed(right, Kind::Any)?);
        a.equals(&b).ok_or_else(|| mismatch(left, &a, b.kind().unwrap_or(Kind::Any)))
    }

    fn among(self, item: &'a Expr, list: &'a Expr) -> Result<bool, NoValue> {
        let value = self.weighed(item, Kind::Any)?;
        let (items, own) = match self.indexed(list, Kind::List)? {
            Val::List(items, own) => (items, own),
            other => return Err(mismatch(list, &other, Kind::List)),
        };
        if let Some(index) = self.world.index(&items, own) {
            let texts = index.positions(&items).filter(|positions| positions.all_text);
            if let (Val::Text(text), Some(texts)) = (&value, texts) {
                return Ok(texts.of.contains_key(&**text));
            }
            self.world.spend(items.len())?;
        }
        let same = items.iter().map(|entry| {
            let entry = Val::of(entry)?;
            value.equals(&entry).ok_or_else(|| {
                format!("`{}` and the items of `{}` differ in type", item.text(), list.text())
                    .into()
            })
        });
        reaches(true, same)
    }

    fn fold(self, fold: Fold, [list, body]: &'a [Expr; 2]) -> Result<Val<'a>, NoValue> {
        let items = match self.value(list)? {
            Val::List(items, _) => items,
            other => return Err(mismatch(list, &other, Kind::List)),
        };
        let mut scopes = items.iter().map(|item| self.with_item(item));
        Ok(match fold {
            Fold::Any => reaches(true, scopes.map(|scope| scope.truth(body)))?.into(),
            Fold::All => (!reaches(false, scopes.map(|scope| scope.truth(body)))?).into(),
            Fold::Sum => Val::Number(scopes.try_fold(Decimal::ZERO, |total, scope| {
                Ok::<_, NoValue>(compute(Operator::Add, total, scope.number(body)?, body)?)
            })?),
            Fold::Map => {
                let values = scopes.map(|scope| {
                    let value = scope.value(body)?;
                    Ok(scope.pay_for(&value).and_then(|()| value.json())?)
                });
                let present = values.filter(|value| *value != Ok(Value::Null));
                Val::List(present.collect::<Result<Vec<_>, NoValue>>()?.into(), None)
            }
        })
    }
}

/// Whether one of `truths` is `wanted`. It stops there, or at a fault before it. What is forgotten
/// matters only if no other part settles the answer.
fn reaches(
    wanted: bool,
    truths: impl Iterator<Item = Result<bool, NoValue>>,
) -> Result<bool, NoValue> {
    let mut otherwise = Ok(false);
    for truth in truths {
        match truth {
            Ok(truth) if truth == wanted => return Ok(true),
            Ok(_) => {}
            Err(NoValue::Forgotten) => otherwise = Err(NoValue::Forgotten),
            Err(fault) => return Err(fault),
        }
    }
    otherwise
}

fn compute(operator: Operator, a: Decimal, b: Decimal, expr: &Expr) -> Result<Decimal, Fault> {
    let result = match operator {
        Operator::Add => a.checked_add(b),
        Operator::Subtract => a.checked_sub(b),
        Operator::Multiply => a.checked_mul(b),
        Operator::Divide => a.checked_div(b),
    };
    result.ok_or_else(|| format!("`{}` overflows or divides by zero", expr.text()))
}

fn weight(value: &Value) -> usize {
    1 + match value {
        Value::String(text) => text.len() / 16,
        Value::Array(items) => items.iter().map(weight).sum(),
        Value::Object(members) => weight_of_members(members),
        _ => 0,
    }
}

fn weight_of_members(members: &Map<String, Value>) -> usize {
    members.iter().fold(OBJECT_STEPS, |sum, (key, it)| sum + key.len() / 16 + weight(it))
}

fn mismatch(expr: &Expr, found: &Val, needed: Kind) -> NoValue {
    let text = match &expr.node {
        Node::Alias(inner) if found.kind().is_none() => inner.text(),
        _ => expr.text(),
    };
    NoValue::Fault(match found.kind() {
        None => format!("`{text}` is missing"),
        Some(kind) => format!("`{text}` is {}, where {} is needed", kind.name(), needed.name()),
    })
}
