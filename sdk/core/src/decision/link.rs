//! One agent of a call's chain of delegation: its limits, its context and what the call costs it.

use jsonschema::error::ValidationErrorKind;
use jsonschema::{ValidationError, Validator};
use rust_decimal::Decimal;
use serde_json::{Map, Value};

use crate::policy::lang::{Fault, Scope, World};
use crate::policy::limits::Limits;
use crate::policy::program::{CompiledCounter, Mapped, Program};
use crate::{Charge, Digest, Input, Passport, json};

/// The caller's own agent, or one of its parents. The rules run once for each.
#[derive(Debug, Clone)]
pub(super) struct Link<'a> {
    /// The agent's name, if it is a parent.
    pub parent: Option<&'a str>,
    pub passport: &'a Passport,
    pub capability: &'a Value,
    pub limits: Limits<'a>,
    /// What a mapping makes of the call. Without one, the arguments are the context.
    pub context: Option<Value>,
}

impl Link<'_> {
    pub(super) fn world<'b>(&'b self, input: &Input<'b>) -> World<'b> {
        let args = input.args.value();
        World {
            context: self.context.as_ref().unwrap_or(args),
            parent: self.parent,
            passport: Some(self.passport),
            capability: self.capability,
            limits: &self.limits,
            ..World::of_call(args, input.facts.value(), input.caller, input.now)
        }
    }

    /// Makes and checks the context, and gives what the call adds to this agent's counters.
    pub(super) fn read_call(
        &mut self,
        input: &Input<'_>,
        program: &Program,
    ) -> Result<Vec<Charge>, Fault> {
        self.context = None;
        if let Some(mapping) = &program.mapping {
            self.context = Some(map(mapping, self.world(input).scope())?);
        }
        let world = self.world(input);
        program.schema.iter().try_for_each(|schema| validate(schema, world.context))?;
        let counters = program.counters.iter();
        counters.filter_map(|counter| self.charge(counter, world.scope()).transpose()).collect()
    }

    /// Says whose limit a message is about, if it is a parent's.
    pub(super) fn attribute(&self, message: String) -> String {
        match self.parent {
            Some(parent) => for_parent(parent, &message),
            None => message,
        }
    }

    fn charge(&self, counter: &CompiledCounter, scope: Scope) -> Result<Option<Charge>, Fault> {
        let CompiledCounter { name, window, .. } = counter;
        if !counter.when.as_ref().map_or(Ok(true), |when| scope.truth(when))? {
            return Ok(None);
        }
        let amount = counter.sum.as_ref().map_or(Ok(Decimal::ONE), |sum| scope.number(sum))?;
        if amount < Decimal::ZERO {
            return Err(format!("it would add a negative amount to `{name}`"));
        }
        let per = counter.per.iter().map(|part| scope.json(part)).collect::<Result<Value, _>>()?;
        // No agent has the empty name.
        let owner = if counter.is_shared { "" } else { self.passport.agent() };
        let fields = [owner, &counter.scope, window.name(), &json::canonical(&per)];
        Ok(Some(Charge {
            name: name.clone(),
            parent: self.parent.map(String::from),
            key: Digest::of_fields("permitslip/counter/1", &fields),
            per,
            amount,
            window: *window,
            bucket: window.bucket(scope.world.now),
            first_bucket: window.first_bucket(scope.world.now),
        }))
    }
}

pub(super) fn for_parent(parent: &str, message: &str) -> String {
    format!("For the parent agent `{parent}`: {message}")
}

fn map(mapping: &[(String, Mapped)], scope: Scope) -> Result<Value, Fault> {
    let mut context = Map::new();
    for (field, source) in mapping {
        let value = match source {
            Mapped::Constant(value) => value.clone(),
            Mapped::Expression(expr) if expr.is_optional() => scope.value(expr)?.json()?,
            Mapped::Expression(expr) => scope.json(expr)?,
        };
        if !value.is_null() {
            context.insert(field.clone(), value);
        }
    }
    Ok(context.into())
}

/// Models write null for a field that they leave out, and rules read it so too.
fn validate(schema: &Validator, context: &Value) -> Result<(), Fault> {
    let fields = || context.as_object().into_iter().flatten();
    if fields().all(|(_, value)| !value.is_null()) && schema.is_valid(context) {
        return Ok(());
    }
    let given = fields().filter(|(_, value)| !value.is_null());
    let given: Value = given.map(|(field, value)| (field, value.clone())).collect();
    schema.validate(&given).map_err(|error| describe(&error))
}

/// Names the field and masks its value, which may be a fact that the model should not learn.
fn describe(error: &ValidationError) -> Fault {
    if let ValidationErrorKind::AnyOf { context } = error.kind() {
        let options: Vec<_> =
            context.iter().filter_map(|errors| errors.first()).map(describe).collect();
        return options.join(", or ");
    }
    let field = error.instance_path().as_str().trim_start_matches('/').replace('/', ".");
    let field = if field.is_empty() { "the context".into() } else { format!("`{field}`") };
    error.masked_with(field).to_string().chars().take(500).collect()
}
