//! What a standing approval of one call would cover. Its approvers see this, and sign it.

use std::collections::{BTreeMap, BTreeSet};

use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::masked::MaskedCall;
use super::rules::Finding;
use crate::policy::lang::{Kind, Read, Root, World};
use crate::{Answer, Args, Caller, Digest, Question, Screened, SessionId, Topic, Usage, json};

/// The later calls that are like an approved one. They also share its caller, session, tool and policy.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StandingScope {
    /// Each number that a lifted rule reads, or the length of a list. A later one lies between zero and this.
    pub at_most: BTreeMap<String, String>,
    /// The canonical JSON of what else a lifted rule reads and must stay: a flag, or a list with numbers in it.
    pub fixed: BTreeMap<String, String>,
    /// The arguments that nothing here holds a later call to.
    pub free: Vec<String>,
    /// The names of the rules that are lifted.
    pub reasons: BTreeSet<String>,
    /// The canonical JSON of the value of each of the binding's `same` expressions.
    pub same: BTreeMap<String, String>,
    /// The values that failed `said` or `vouched` in a lifted rule, and the labels that held there.
    pub values: BTreeSet<Question>,
}

impl StandingScope {
    /// Whether a later call, which has the scope `later`, lies within this one.
    pub fn covers(&self, later: &Self) -> bool {
        let number = |text: &String| Decimal::from_str_exact(text).ok();
        let is_within = |(path, value): (&String, &String)| {
            let pair = self.at_most.get(path).and_then(number).zip(number(value));
            pair.is_some_and(|(most, it)| {
                (most.min(Decimal::ZERO)..=most.max(Decimal::ZERO)).contains(&it)
            })
        };
        self.same == later.same
            && later.reasons.is_subset(&self.reasons)
            && later.values.is_subset(&self.values)
            && later.fixed.iter().all(|(path, value)| self.fixed.get(path) == Some(value))
            && later.at_most.iter().all(is_within)
    }

    /// The same for all calls that one standing approval could cover.
    pub fn key(&self, session: SessionId, caller: &Caller, policy: Digest) -> Digest {
        let (identity, same) = (caller.identity().digest(), json::text_of(&self.same));
        let mut fields =
            vec![session.0.to_string(), identity.to_string(), policy.to_string(), same];
        fields.extend(caller.distinct_parents().map(String::from));
        Digest::of_fields(
            "permitslip/standing/1",
            &fields.iter().map(|it| &**it).collect::<Vec<_>>(),
        )
    }

    /// Holds later calls to what a lifted rule reads here. A budget is never lifted.
    fn bound(&mut self, read: &Read, world: &World<'_>) -> Option<()> {
        let (root, whole) = match read.root {
            Root::Args => ("args", world.args),
            Root::Context if std::ptr::eq(world.context, world.args) => ("args", world.args),
            Root::Context => ("context", world.context),
            Root::Facts => ("facts", world.facts),
            Root::Usage => return None,
            _ => return Some(()),
        };
        let keys: Vec<_> = read.keys.iter().map_while(Option::as_deref).collect();
        let value = keys.iter().try_fold(whole, |value, key| value.get(key));
        let path = [&[root], &keys[..]].concat().join(".");
        let (bounds, path, value) = match value.unwrap_or(&Value::Null) {
            Value::String(text) if Decimal::from_str_exact(text.trim()).is_ok() => {
                (&mut self.at_most, path, text.trim().into())
            }
            Value::String(_) if read.kind != Kind::Number => return Some(()),
            number @ Value::Number(_) => (&mut self.at_most, path, json::canonical(number)),
            Value::Array(items) if items.iter().all(is_only_text) => {
                (&mut self.at_most, format!("len({path})"), items.len().to_string())
            }
            other => (&mut self.fixed, path, json::canonical(other)),
        };
        bounds.insert(path, value);
        Some(())
    }

    fn holds_to(&self, argument: &str) -> bool {
        let path = format!("args.{argument}");
        let mut named = self.same.keys().chain(self.fixed.keys()).chain(self.at_most.keys());
        named.any(|it| *it == path || it == argument)
    }
}

impl Screened<'_> {
    /// None unless the binding offers one, and an approver could be shown all of it.
    pub(super) fn scope(
        &self,
        findings: &[Finding],
        masked: Option<&Args>,
        usage: &Usage,
    ) -> Option<StandingScope> {
        self.program.definition.binding.approval.standing.as_ref()?;
        let mut scope = StandingScope::default();
        let shown = |link| MaskedCall::new(self, link, masked, usage);
        for expr in &self.program.same {
            let value = self.world(&self.own, usage).scope().json(expr).ok();
            let value = value.filter(|_| !shown(&self.own).reads_mask(expr))?;
            scope.same.insert(expr.text().into(), json::canonical(&value));
        }
        for Finding { rule, link, doubt } in findings {
            if doubt.is_some() || shown(link).reads_mask(&rule.condition) {
                return None;
            }
            let world = self.world(link, usage);
            rule.condition.reads(Kind::Bool).iter().try_for_each(|it| scope.bound(it, &world))?;
            world.scope().collect(&rule.condition, &mut scope.values);
            scope.reasons.insert(rule.name.clone());
        }
        scope.values.retain(|question| {
            let answer = self.answers.as_ref().and_then(|it| it.0.get(question));
            matches!(answer, Some(Answer::Yes(_))) == matches!(question.topic, Topic::Labelled(_))
        });
        let arguments = self.input.args.value().as_object()?.keys();
        scope.free = arguments.filter(|it| !scope.holds_to(it)).cloned().collect();
        Some(scope)
    }
}

fn is_only_text(value: &Value) -> bool {
    match value {
        Value::String(text) => Decimal::from_str_exact(text.trim()).is_err(),
        Value::Array(items) => items.iter().all(is_only_text),
        Value::Object(members) => members.values().all(is_only_text),
        Value::Null | Value::Bool(_) | Value::Number(_) => false,
    }
}
