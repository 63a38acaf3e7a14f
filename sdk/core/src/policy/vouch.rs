//! What a tool vouches for once a call of it is done.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::policy::lang::{self, Expr, Kind, Node, Root, SyntaxError, World};
use crate::{Fact, Memory, PolicyError, Question, Topic, json};

/// The values of one kind that a call vouches for: one value or a list, from `args`, `facts` or `result`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields)]
#[serde(
    expecting = "write an expression such as \"result.account\", or { value = \"…\", within = \"1h\" }"
)]
pub enum Vouch {
    /// An expression, whose values hold for the rest of the session.
    Always(String),
    /// The same with a time limit.
    Limited {
        /// The expression.
        value: String,
        /// How long its values hold, such as `1h`.
        #[serde(default, with = "crate::duration::optional")]
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(with = "Option<String>")]
        within: Option<Duration>,
    },
}

/// A compiled [`Vouch`].
#[derive(Debug)]
pub(crate) struct CompiledVouch {
    pub kind: String,
    pub value: Expr,
    within: Option<Duration>,
}

impl CompiledVouch {
    pub(super) fn new(kind: &str, vouch: &Vouch) -> Result<Self, PolicyError> {
        let at = |keys: &[&str], message: &str| {
            PolicyError::at(&[&["binding", "vouches", kind], keys].concat(), message)
        };
        let (text, within) = match vouch {
            Vouch::Always(text) => (text, None),
            Vouch::Limited { value, within } => (value, *within),
        };
        if within.is_some_and(|it| it.is_zero()) {
            return Err(at(&["within"], "this must be above zero"));
        }
        let located =
            |it: SyntaxError| PolicyError { span: Some(it.span), ..at(&["value"], &it.message) };
        let value = lang::parse_with_result(text).map_err(located)?;
        let is_foreign = |it: &&Expr| match &it.node {
            Node::Root(root) => !matches!(root, Root::Args | Root::Facts | Root::Caller),
            Node::Call(function, _) => function.reads_passport() || function.reads_calendar(),
            node => matches!(node, Node::Recall(..)),
        };
        if let Some(foreign) = value.descendants().find(is_foreign) {
            let message = "a vouch reads only `args`, `facts`, `caller` and `result`".into();
            return Err(located(SyntaxError { message, span: foreign.span.clone() }));
        }
        Ok(Self { kind: kind.into(), value, within })
    }

    /// Whether it takes arguments, and neither the result nor a fact has a say in that.
    pub(super) fn reads_only_args(&self) -> bool {
        let roots: Vec<_> = self.value.reads(Kind::Any).iter().map(|it| it.root).collect();
        let reads_result = self.value.descendants().any(|it| it.text() == "result");
        roots.contains(&Root::Args) && !roots.contains(&Root::Facts) && !reads_result
    }

    /// What the session learns. A result of another shape vouches for nothing. Only a limit makes
    /// a miss unknown, since whoever can cause a fault must not turn a denial into a request.
    pub(super) fn facts(&self, world: &World<'_>, result: Option<&Value>) -> Vec<Fact> {
        let (topic, outer) = (Topic::Vouched(self.kind.clone()), world.scope());
        let value = outer.with_item(result.unwrap_or(&Value::Null)).json(&self.value).ok();
        let mut values = Vec::new();
        value.iter().for_each(|value| flatten(value, &mut values));
        let is_cut =
            result.is_none() || world.is_spent() || values.len() > Memory::MAX_VOUCHED_PER_CALL;
        let until = self.within.map(|within| world.now.utc + within);
        let holds = |value: &&Value| {
            Fact::Holds(Question { topic: topic.clone(), value: json::canonical(value) }, until)
        };
        let kept = values.iter().take(Memory::MAX_VOUCHED_PER_CALL).map(holds);
        kept.chain(is_cut.then(|| Fact::Incomplete(topic.clone()))).collect()
    }
}

fn flatten<'a>(value: &'a Value, values: &mut Vec<&'a Value>) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| flatten(item, values)),
        Value::Null => {}
        value => values.push(value),
    }
}
