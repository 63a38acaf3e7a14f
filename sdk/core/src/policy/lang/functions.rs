//! The functions of the rule language, apart from the matchers.

use std::borrow::Cow;
use std::sync::LazyLock;

use rust_decimal::Decimal;
use serde_json::{Map, Value};

use super::Kind::{self, Any, Bool, List, Number, Object, Text};
use super::{Fault, Val, World};
use crate::policy::matchers::host::Target;
use crate::policy::matchers::links::links;
use crate::policy::matchers::shell::{Line, quote};
use crate::policy::matchers::{Index, command, server};
use crate::{Assurance, Time, json, normal_path};

/// What is written like a function but has a syntax or an order of evaluation of its own.
pub(super) const FORMS: [&str; 11] =
    ["all", "any", "either", "has", "if", "labelled", "map", "matches", "said", "sum", "vouched"];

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
    function("abs", &[Number], Number, |it| Ok(Val::Number(it.number()?.abs()))),
    function("assured", &[Text], Bool, |it| {
        Ok((it.world.passport()?.assurance() >= it.text(0)?.parse::<Assurance>()?).into())
    }),
    function("bytes", &[Any], Number, |it| match &it.values[0] {
        Val::Text(text) => Ok(text.len().into()),
        other => Ok(json::canonical(&other.json()?).len().into()),
    }),
    function("capable", &[Text], Bool, |it| {
        Ok(it.world.passport()?.capability(it.text(0)?).is_some().into())
    }),
    function("ceil", &[Number], Number, |it| Ok(Val::Number(it.number()?.ceil()))),
    function("command_dangerous", &[Text], Bool, |it| {
        Ok(command::is_dangerous(it.text(0)?)?.into())
    }),
    function("command_line", &[Text, List], Text, command_line),
    function("command_plain", &[Text], Bool, |it| {
        Ok(Line::parse(it.text(0)?)?.simple().is_some().into())
    }),
    function("command_substitutes", &[Text], Bool, |it| {
        Ok(Line::parse(it.text(0)?)?.substitutes.into())
    }),
    function("contains", &[Text, Text], Bool, |it| Ok(it.text(0)?.contains(it.text(1)?).into())),
    function("ends_with", &[Text, Text], Bool, |it| Ok(it.text(0)?.ends_with(it.text(1)?).into())),
    function("entry", &[Text, List], Any, entry),
    function("host", &[Text], Text, |it| Ok(Target::parse(it.text(0)?)?.host.into())),
    function("hour", &[], Number, |it| Ok(Val::Number(it.world.now.hour().into()))),
    function("is_url", &[Text], Bool, |it| Ok(Target::of_url(it.text(0)?).is_ok().into())),
    function("keys", &[Object], List, keys),
    function("len", &[Any], Number, |it| match &it.values[0] {
        Val::Text(text) => Ok(text.chars().count().into()),
        Val::List(items, _) => Ok(items.len().into()),
        Val::Object(members) => Ok(members.len().into()),
        _ => Err("only text, a list or an object has a length".into()),
    }),
    function("links", &[Text], List, |it| {
        let found: Vec<_> = links(it.text(0)?).into_iter().map(Value::from).collect();
        it.world
            .spend(found.iter().filter_map(Value::as_str).map(|link| 1 + link.len() / 16).sum())?;
        Ok(Val::List(found.into(), None))
    }),
    function("lower", &[Text], Text, |it| Ok(it.text(0)?.to_lowercase().into())),
    function("normal_path", &[Text], Text, |it| Ok(normal_path(it.text(0)?)?.into())),
    function("server_secure", &[Text], Bool, |it| Ok(server::is_secure(it.text(0)?).into())),
    function("split", &[Text, Text], List, |it| {
        let parts: Vec<_> = it.text(0)?.split(it.text(1)?).map(Value::from).collect();
        it.world.spend(parts.len())?;
        Ok(Val::List(parts.into(), None))
    }),
    function("starts_with", &[Text, Text], Bool, |it| {
        Ok(it.text(0)?.starts_with(it.text(1)?).into())
    }),
    function("time", &[Text], Number, |it| {
        let time: Time =
            it.text(0)?.parse().map_err(|_| "a time needs its offset, as in RFC 3339")?;
        Ok(Val::Number(Decimal::new(time.0, 3)))
    }),
    function("trim", &[Text], Text, |it| Ok(it.text(0)?.trim().to_owned().into())),
    function("weekday", &[], Number, |it| Ok(Val::Number(it.world.now.weekday().into()))),
    function("words", &[Text], Number, |it| Ok(it.text(0)?.split_whitespace().count().into())),
];

impl Function {
    pub(crate) fn reads_passport(&self) -> bool {
        matches!(self.name, "assured" | "capable")
    }

    pub(crate) fn reads_calendar(&self) -> bool {
        matches!(self.name, "hour" | "weekday")
    }

    /// Whether a long list costs it no more than a short one, given the list's index.
    pub(super) fn looks_up(&self) -> bool {
        matches!(self.name, "entry" | "len")
    }
}

fn command_line<'a>(it: &Given<'a>) -> Result<Val<'a>, Fault> {
    let mut line = it.text(0)?.to_owned();
    for word in it.list()?.iter() {
        line.push(' ');
        line += &quote(word.as_str().ok_or("each of a command's arguments must be text")?);
    }
    Ok(line.into())
}

/// A bare name is an entry with no fields, so that one rule serves both forms.
fn entry<'a>(it: &Given<'a>) -> Result<Val<'a>, Fault> {
    static BARE: LazyLock<Map<String, Value>> = LazyLock::new(Map::new);
    let Val::List(Cow::Borrowed(items), own) = it.values[1] else {
        return Err("the list must be a field or a limit".into());
    };
    let fresh = Index::default();
    let positions = it.world.index(items, own).unwrap_or(&fresh).positions(items);
    let positions = positions.ok_or("each entry must be text, or have an `id`")?;
    let found = positions.of.get(it.text(0)?).and_then(|position| items.get(*position));
    Ok(found.map_or(Val::Absent, |entry| Val::Object(entry.as_object().unwrap_or(&BARE))))
}

fn keys<'a>(it: &Given<'a>) -> Result<Val<'a>, Fault> {
    let Val::Object(members) = it.values[0] else { return Err("an object is needed".into()) };
    let mut keys: Vec<_> = members.keys().map(String::as_str).collect();
    keys.sort_unstable();
    Ok(Val::List(keys.into_iter().map(Value::from).collect(), None))
}

impl Given<'_> {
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

    fn list(&self) -> Result<&[Value], Fault> {
        match &self.values[1] {
            Val::List(items, _) => Ok(items),
            _ => Err("a list is needed".into()),
        }
    }
}
