//! The functions of the rule language.

use rust_decimal::Decimal;
use serde_json::Value;

use super::Kind::{self, Any, Bool, List, Number, Text};
use super::{Fault, Val, World};
use crate::Assurance;
use crate::matchers::Index;

/// What is written like a function but has a syntax or an order of evaluation of its own.
pub(super) const FORMS: [&str; 6] = ["all", "any", "has", "if", "matches", "sum"];

#[derive(Debug)]
pub(crate) struct Function {
    pub name: &'static str,
    pub takes: &'static [Kind],
    pub gives: Kind,
    pub run: Run,
}

type Run = for<'a> fn(&Given<'a>) -> Result<Val<'a>, Fault>;

/// A function's arguments, each present and of the kind that it takes.
pub(crate) struct Given<'a> {
    pub world: &'a World<'a>,
    pub values: [Val<'a>; 2],
}

const fn function(name: &'static str, takes: &'static [Kind], gives: Kind, run: Run) -> Function {
    Function { name, takes, gives, run }
}

pub(super) static FUNCTIONS: &[Function] = &[
    function("assured", &[Text], Bool, |it| {
        Ok((it.world.passport.assurance() >= it.text(0)?.parse::<Assurance>()?).into())
    }),
    function("capable", &[Text], Bool, |it| {
        Ok(it.world.passport.capability(it.text(0)?).is_some().into())
    }),
    function("ceil", &[Number], Number, |it| Ok(Val::Number(it.number()?.ceil()))),
    function("len", &[Any], Number, |it| match &it.values[0] {
        Val::Text(text) => Ok(text.chars().count().into()),
        Val::List(items, _) => Ok(items.len().into()),
        Val::Object(members) => Ok(members.len().into()),
        _ => Err("only text, a list or an object has a length".into()),
    }),
    function("listed", &[Text, List], Bool, |it| {
        it.against(|index, items| {
            let texts = index.texts(items).ok_or("the list must hold only text")?;
            Ok(texts.contains(it.text(0)?) || texts.contains("*"))
        })
    }),
    function("lower", &[Text], Text, |it| Ok(it.text(0)?.to_lowercase().into())),
];

impl<'a> Given<'a> {
    fn text(&self, position: usize) -> Result<&str, Fault> {
        match self.values.get(position) {
            Some(Val::Text(text)) => Ok(text),
            _ => Err("text is needed".into()),
        }
    }

    fn number(&self) -> Result<Decimal, Fault> {
        match self.values[0] {
            Val::Number(number) => Ok(number),
            _ => Err("a number is needed".into()),
        }
    }

    /// Runs `test` on the second argument, a list, and its index.
    fn against(
        &self,
        test: impl FnOnce(&Index, &[Value]) -> Result<bool, Fault>,
    ) -> Result<Val<'a>, Fault> {
        let Val::List(items, own) = &self.values[1] else { return Err("a list is needed".into()) };
        match self.world.index(items, *own) {
            Some(index) => test(index, items).map(Val::Bool),
            None => test(&Index::default(), items).map(Val::Bool),
        }
    }
}
