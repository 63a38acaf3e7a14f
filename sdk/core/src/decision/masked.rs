//! Keeps masked values out of all that people read: summaries, messages, faults and budgets.
//!
//! Rules decide on the real arguments. Whatever is shown is worked out again from the masked ones,
//! so no path, alias or mapping can lead to a real value.

use rust_decimal::Decimal;
use serde_json::Value;

use super::link::Link;
use super::redact::{MASK, redact};
use crate::policy::lang::{Expr, Fault, Kind, Root, Template, World};
use crate::policy::program::{Check, Mapped};
use crate::{Args, Effect, Input, Screened, Usage};

/// Stands in for a fault that the masked arguments do not give too.
const WITHHELD: &str = "the cause is left out, since it may quote a masked argument";

/// The same for arguments that are no object, in which no field can be masked.
const UNREADABLE: &str = "the arguments cannot be read, and must be one JSON object within the \
    limits of size, with no duplicate key; the exact cause may quote a masked argument";

/// A call as people may see it.
pub(super) struct MaskedCall<'a> {
    call: &'a Screened<'a>,
    link: &'a Link<'a>,
    usage: &'a Usage,
    /// None if nothing is masked.
    args: Option<&'a Args>,
    /// The context that a mapping makes of those.
    context: Option<Value>,
}

/// The arguments with every field masked that a rule could mask, or none if that changes nothing.
pub(super) fn mask_all(input: &Input) -> Option<Args> {
    match &input.policy?.program {
        Some(program) => mask(input.args, program.rules.iter()),
        // A policy that cannot be read may name any field.
        None => Some(Args::unreadable(MASK)),
    }
}

/// Arguments that are no object, or too large once masked, are masked as a whole.
fn mask<'a>(args: &Args, rules: impl Iterator<Item = &'a Check>) -> Option<Args> {
    let fields: Vec<_> = rules.flat_map(|rule| &rule.fields).map(String::as_str).collect();
    match redact(args, &fields) {
        Ok(masked) if fields.is_empty() || args.value().is_object() => masked,
        _ => Some(Args::unreadable(MASK)),
    }
}

impl Screened<'_> {
    /// The arguments as the rules that may hold mask them, or none if those change nothing.
    pub(super) fn masked_args(&self, usage: &Usage) -> Option<Args> {
        let worlds: Vec<_> = self.links().map(|link| self.world(link, usage)).collect();
        let may_hold = |rule: &&Check| {
            worlds.iter().any(|world| world.scope().truth(&rule.condition) != Ok(false))
        };
        let masking = self.program.rules.iter().filter(|rule| rule.effect == Effect::Redact);
        mask(self.input.args, masking.filter(may_hold))
    }

    /// What may be shown of the reason why the call could not be read.
    pub(super) fn shown_call_fault(&self, fault: Fault) -> Fault {
        let Some(args) = mask_all(&self.input) else { return fault };
        if !self.input.args.value().is_object() {
            return UNREADABLE.into();
        }
        let input = Input { args: &args, type_error: None, ..self.input.clone() };
        let mut masked = Screened { input, ..self.clone() };
        masked.read_call().err().filter(|again| *again == fault).unwrap_or_else(|| WITHHELD.into())
    }
}

impl<'a> MaskedCall<'a> {
    pub(super) fn new(
        call: &'a Screened<'a>,
        link: &'a Link<'a>,
        args: Option<&'a Args>,
        usage: &'a Usage,
    ) -> Self {
        let unmapped = Self { call, link, usage, args, context: None };
        let mapped = |(field, source): &(String, Mapped)| {
            let value = match source {
                Mapped::Constant(value) => value.clone(),
                Mapped::Expression(expr) => unmapped.json(expr),
            };
            (!value.is_null()).then(|| (field.clone(), value))
        };
        let mapping = call.program.mapping.as_ref().filter(|_| args.is_some());
        let context = mapping.map(|mapping| mapping.iter().filter_map(mapped).collect());
        Self { context, ..unmapped }
    }

    pub(super) fn render(&self, template: &Template) -> String {
        template.render(self.world().scope(), |expr| self.reads_mask(expr).then_some(MASK))
    }

    /// The value of `expr`; null if it has none.
    pub(super) fn json(&self, expr: &Expr) -> Value {
        if self.reads_mask(expr) {
            return MASK.into();
        }
        self.world().scope().json(expr).unwrap_or_default()
    }

    /// The value of `expr` as a message would show it.
    pub(super) fn shown(&self, expr: &Expr) -> String {
        if self.reads_mask(expr) {
            return format!("\"{MASK}\"");
        }
        self.world().scope().value(expr).map_or_else(|_| "unknown".into(), |it| it.shown())
    }

    /// The value of `expr`, if it is a number that may be shown.
    pub(super) fn number(&self, expr: &Expr) -> Option<Decimal> {
        self.world().scope().number(expr).ok().filter(|_| !self.reads_mask(expr))
    }

    /// What may be shown of the reason why `condition` could not be checked.
    pub(super) fn fault(&self, condition: &Expr, fault: &Fault) -> Fault {
        let recurs = || self.world().scope().truth(condition) == Err(fault.clone().into());
        if self.args.is_none() || recurs() { fault.clone() } else { WITHHELD.into() }
    }

    /// What is computed from a mask would be false, such as its length, so it is masked too.
    pub(super) fn reads_mask(&self, expr: &Expr) -> bool {
        let World { args, context, .. } = self.world();
        self.args.is_some()
            && expr.reads(Kind::Any).iter().any(|read| match read.root {
                Root::Args => leads_to_mask(args, &read.keys),
                Root::Context => leads_to_mask(context, &read.keys),
                _ => false,
            })
    }

    fn world(&self) -> World<'_> {
        let real = self.call.world(self.link, self.usage);
        let Some(args) = self.args.map(Args::value) else { return real };
        World { args, context: self.context.as_ref().unwrap_or(args), ..real }
    }
}

/// `None` among the keys stands for any key or item.
fn leads_to_mask(value: &Value, keys: &[Option<String>]) -> bool {
    match (value, keys) {
        (Value::String(text), _) => text == MASK,
        (_, [Some(key), rest @ ..]) => value.get(key).is_some_and(|it| leads_to_mask(it, rest)),
        (Value::Array(items), [None, rest @ ..]) => items.iter().any(|it| leads_to_mask(it, rest)),
        (Value::Object(all), [None, rest @ ..]) => all.values().any(|it| leads_to_mask(it, rest)),
        _ => false,
    }
}
