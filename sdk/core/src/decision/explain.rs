//! Shows a policy's author each rule with the values that it saw.

use std::collections::BTreeMap;

use serde::Serialize;

use super::link::Link;
use super::masked::{MaskedCall, mask_all};
use crate::policy::lang::NoValue;
use crate::policy::program::Check;
use crate::{Args, Effect, Screened, Usage};

/// One rule, as it applies to one call.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct RuleTrace {
    /// The rule's name.
    pub rule: String,
    /// The parent that it ran for, unless it ran for the caller's own agent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<String>,
    /// Its condition, as written.
    pub condition: String,
    /// What follows if it holds.
    pub effect: Effect,
    /// Whether it holds. None if it cannot be checked.
    pub holds: Option<bool>,
    /// Why it cannot be checked.
    pub fault: Option<String>,
    /// Each field, limit and alias that it names, with its value. Long values are cut short.
    pub values: BTreeMap<String, String>,
}

impl Screened<'_> {
    /// Every rule, also those after the one that decides. The call is made up, so nothing is masked.
    pub fn explain(&self, usage: &Usage) -> Vec<RuleTrace> {
        self.traces(None, usage)
    }

    /// The same for a real call, with every argument masked that a rule could mask.
    pub fn explain_masked(&self, usage: &Usage) -> Vec<RuleTrace> {
        self.traces(mask_all(&self.input).as_ref(), usage)
    }

    fn traces(&self, masked: Option<&Args>, usage: &Usage) -> Vec<RuleTrace> {
        let trace = |link: &Link, rule: &Check| {
            let shown = MaskedCall::new(self, link, masked, usage);
            let truth = self.world(link, usage).scope().truth(&rule.condition);
            let inputs = rule.condition.inputs().into_iter();
            RuleTrace {
                rule: rule.name.clone(),
                parent: link.parent.map(String::from),
                condition: rule.condition.source.trim().into(),
                effect: rule.effect,
                holds: truth.clone().ok(),
                fault: truth.err().map(|cause| match cause {
                    NoValue::Fault(fault) => shown.fault(&rule.condition, &fault),
                    forgotten => forgotten.into(),
                }),
                values: inputs.map(|input| (input.text().into(), shown.shown(input))).collect(),
            }
        };
        let rules = |link| self.program.rules.iter().map(move |rule| trace(link, rule));
        self.links().flat_map(rules).collect()
    }
}
