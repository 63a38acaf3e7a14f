//! `said`, `vouched` and `labelled`.
//!
//! An expression reads no store. So the gate first collects the questions that a call's rules could
//! ask, looks them all up at once, and then evaluates the rules with the answers.

use std::collections::BTreeSet;

use super::{Expr, Kind, NoValue, Node, Scope, Val};
use crate::{Answer, Question, Topic, json};

impl<'a> Scope<'a> {
    /// Adds the questions that `expr` could ask, whatever the answers turn out to be.
    pub(crate) fn collect(self, expr: &'a Expr, questions: &mut BTreeSet<Question>) {
        let is_full = questions.len() >= Question::MAX_PER_DECISION;
        if !expr.reads_memory || is_full || self.world.spend(1).is_err() {
            return;
        }
        match (&expr.node, expr.node.children()) {
            (Node::Recall(topic, value), _) => questions.extend(self.ask(topic, value.as_deref())),
            (Node::Fold(..), [list, body]) => {
                if let Ok(Val::List(items, _)) = self.value(list) {
                    items.iter().for_each(|item| self.with_item(item).collect(body, questions));
                }
            }
            (_, parts) => parts.iter().for_each(|part| self.collect(part, questions)),
        }
    }

    pub(super) fn recall(self, topic: &Topic, value: Option<&'a Expr>) -> Result<bool, NoValue> {
        let answers = self.world.answers;
        let answers =
            answers.ok_or("it reads the session's memory, and the call has no session")?;
        match answers.0.get(&self.ask(topic, value)?) {
            Some(Answer::Yes(_)) => Ok(true),
            Some(Answer::No) => Ok(false),
            Some(Answer::Unknown) | None => Err(NoValue::Forgotten),
        }
    }

    fn ask(self, topic: &Topic, value: Option<&'a Expr>) -> Result<Question, NoValue> {
        let Some(expr) = value else {
            return Ok(Question { topic: topic.clone(), value: String::new() });
        };
        let unfit = |why| Err(format!("`{}` is {why}", expr.text()).into());
        let value = match (topic, self.weighed(expr, Kind::Any)?) {
            (_, Val::List(..)) => return unfit("a list; ask about each item, with `all`"),
            (Topic::Said, Val::Text(text)) => text.into_owned(),
            (Topic::Said, Val::Number(it)) if it.is_integer() => it.normalize().to_string(),
            (Topic::Said, _) => return unfit("neither text nor an integer"),
            (_, other) => json::canonical(&other.json()?),
        };
        Ok(Question { topic: topic.clone(), value })
    }
}
