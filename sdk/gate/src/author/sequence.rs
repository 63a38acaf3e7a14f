//! The calls of one case. Each is decided with the memory and the totals that those before it left.

use std::collections::HashMap;

use permitslip_core::{Decision, Fact, Memory, Question, SessionId, Verdict, result_value};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::setting::{Setting, Subject};
use super::{Totals, Trial};

/// One call of a sequence.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Step {
    /// The tool. The default is the case's.
    tool: Option<String>,
    /// The arguments, in place of the case's.
    args: Option<Map<String, Value>>,
    /// What else differs from the case, such as `said`, `facts`, `session` or `now`.
    #[serde(default)]
    with: Setting,
    /// `allow`, which is the default, `deny`, `escalate`, or a code.
    pub expect: Option<String>,
    /// The rule that must decide.
    pub rule: Option<String>,
    /// Whether a person approves the call if it escalates, so that it runs.
    #[serde(default)]
    approved: bool,
    /// What the tool gives if it runs.
    #[serde(default)]
    result: Value,
}

/// What a case's earlier calls have left.
#[derive(Default)]
pub(super) struct Sequence {
    memories: HashMap<SessionId, Memory>,
    totals: Totals,
}

impl Sequence {
    /// Starts a case. Its messages are in its own session, and in no other that a call names.
    pub fn new(case: &Setting) -> Self {
        let mut sequence = Self::default();
        sequence.hear(case.session_id(), case);
        sequence
    }

    /// Decides one call of a sequence, and runs it if it may run.
    pub fn step(
        &mut self,
        step: &Step,
        case: &Setting,
        subject: &Subject,
    ) -> Result<(Trial, Decision), String> {
        let mut setting = case.changed(&step.with, &[])?;
        setting.tool = step.tool.clone().or(setting.tool);
        setting.args = step.args.clone().unwrap_or(setting.args);
        // As at the gate, a sub-agent's prompt is not the user's word.
        if setting.parents.as_ref().is_none_or(Vec::is_empty) {
            self.hear(setting.session_id(), &step.with);
        }
        let session = setting.session_id();
        let (trial, decision) = self.decide(setting, subject)?;
        let is_permitted = match decision.verdict {
            Verdict::Allow => true,
            Verdict::Escalate => step.approved,
            Verdict::Deny => false,
        };
        if is_permitted || trial.policy.observed() {
            self.run(session, &trial, &decision, &step.result);
        }
        Ok((trial, decision))
    }

    /// Decides a call, and leaves nothing for the next.
    pub fn decide(&self, setting: Setting, subject: &Subject) -> Result<(Trial, Decision), String> {
        let memory = self.memories.get(&setting.session_id()).cloned().unwrap_or_default();
        let mut trial = Trial { memory, ..setting.trial(subject)? };
        let spent =
            trial.screen().map(|call| self.totals.usage(call.charges())).unwrap_or_default();
        for (name, total) in spent.0 {
            let given = trial.usage.0.entry(name).or_default();
            *given = given.saturating_add(total);
        }
        let decision = trial.decide();
        Ok((trial, decision))
    }

    fn run(&mut self, session: SessionId, trial: &Trial, decision: &Decision, result: &Value) {
        if let Ok(call) = trial.screen() {
            self.totals.add(call.charges());
        }
        let labels = trial.policy.binding().into_iter().flat_map(|it| &it.labels);
        let mut facts: Vec<_> =
            labels.map(|it| Fact::Holds(Question::labelled(it), None)).collect();
        if !trial.policy.observed() {
            let args = decision.redacted.as_ref().unwrap_or(&trial.args);
            let result = result_value(&result.to_string(), None);
            facts.extend(trial.policy.vouched(
                args,
                &trial.facts,
                &trial.caller,
                Some(&result),
                trial.now,
            ));
        }
        let memory = self.memories.entry(session).or_default();
        facts.into_iter().for_each(|fact| memory.learn(0, fact));
    }

    fn hear(&mut self, session: SessionId, setting: &Setting) {
        let memory = self.memories.entry(session).or_default();
        for message in setting.said.iter().flatten() {
            memory.learn(0, Fact::Said(message.clone()));
        }
    }
}
