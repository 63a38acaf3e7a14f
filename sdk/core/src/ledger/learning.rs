//! What a session learns from each ledger entry. The gate, the audit and `policy diff` all use this.

use std::collections::HashMap;

use serde_json::Value;

use crate::{
    AttemptStatus, Body, CallId, Decided, DecisionPlaintext, Detail, Door, Entry, Fact, Question,
    SessionId, Time, ToolPolicy, json,
};

/// What one entry adds to one session's memory.
#[derive(Debug, Clone)]
pub struct Learned {
    /// The session.
    pub session: SessionId,
    /// What it learns.
    pub facts: Vec<Fact>,
}

/// Works memory out again from a ledger's entries, in their order.
#[derive(Debug, Default)]
pub struct Learner {
    /// The calls that vouch if they end as done, each with its latest permit and its attempts out.
    running: HashMap<CallId, (Decided, DecisionPlaintext, u32)>,
}

impl Learned {
    /// The user's words that came with a decision, and its tool's labels if the caller may now get
    /// the tool's result: by a permit, or as the repeat of an earlier call.
    pub fn from_decision(
        body: &Body,
        shown: &DecisionPlaintext,
        policy: Option<&ToolPolicy>,
    ) -> Option<Self> {
        let gets_result = matches!(body, Body::Permit(_) | Body::Repeat { .. });
        let binding = policy.and_then(ToolPolicy::binding).filter(|_| gets_result);
        let labels = binding.into_iter().flat_map(|it| &it.labels);
        let labels = labels.map(|name| Fact::Holds(Question::labelled(name), None));
        let facts: Vec<_> =
            shown.context.said.iter().cloned().map(Fact::Said).chain(labels).collect();
        if facts.is_empty() {
            return None;
        }
        Some(Self { session: shown.session(body.decision()?)?, facts })
    }

    /// What a call vouches for at `now`, given its permit and its result. An empty result stands for
    /// one that was too large to keep.
    pub fn from_result(
        permit: &Decided,
        shown: &DecisionPlaintext,
        policy: &ToolPolicy,
        result: &str,
        now: Time,
    ) -> Option<Self> {
        let result = (!result.is_empty()).then(|| result_value(result, permit.door));
        let DecisionPlaintext { args, facts, caller, .. } = shown;
        let facts = policy.vouched(args, facts, caller, result.as_ref(), now);
        Some(Self { session: shown.session(permit)?, facts })
    }
}

impl Learner {
    /// What the next entry teaches. `policy_of` gives a tool's policy at the time of that entry.
    pub fn follow<'a>(
        &mut self,
        entry: &Entry,
        detail: Option<&Detail>,
        policy_of: impl Fn(&str) -> Option<&'a ToolPolicy>,
    ) -> Option<Learned> {
        match &entry.body {
            &Body::Outcome { call, fate: AttemptStatus::Done, .. } => {
                let (permit, shown, _) = self.running.remove(&call)?;
                let policy = policy_of(&permit.subject.tool)?;
                Learned::from_result(&permit, &shown, policy, detail?.text(), entry.time)
            }
            Body::Outcome { fate: AttemptStatus::Unknown, .. } => None,
            Body::Outcome { call, .. } => {
                let (.., attempts) = self.running.get_mut(call)?;
                *attempts -= 1;
                if *attempts == 0 {
                    self.running.remove(call);
                }
                None
            }
            body => {
                let (decided, shown) = (body.decision()?, detail?.plaintext()?);
                let policy = policy_of(&decided.subject.tool);
                if let Body::Permit(grant) = body {
                    let call = decided.subject.call;
                    let earlier = self.running.remove(&call).map_or(0, |(.., attempts)| attempts);
                    if !grant.not_enforced && policy.is_some_and(ToolPolicy::vouches) {
                        self.running.insert(call, (decided.clone(), shown.clone(), earlier + 1));
                    }
                }
                Learned::from_decision(body, shown, policy)
            }
        }
    }
}

/// A recorded result as a vouch reads it, which is the same at every door. MCP wraps what a tool
/// gives, and some frameworks turn it into text first. A result that is not strict JSON is null.
pub fn result_value(text: &str, door: Option<Door>) -> Value {
    let mut value = json::parse(text).unwrap_or_default();
    if door == Some(Door::Mcp) {
        let paths = ["/structuredContent", "/content/0/text"];
        let inner = paths.iter().find_map(|path| value.pointer(path).filter(|it| !it.is_null()));
        value = inner.cloned().unwrap_or_default();
    }
    let nested = value.as_str().filter(|text| text.trim_start().starts_with(['{', '[']));
    nested.and_then(|text| json::parse(text).ok()).unwrap_or(value)
}
