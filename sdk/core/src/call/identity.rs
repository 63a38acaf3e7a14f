//! A call's identity, in the clear and as signed objects hold it.

use serde::{Deserialize, Serialize};

use crate::crypto::hex_bytes;
use crate::{Args, Caller, Digest, Salt};

hex_bytes! {
    /// Names one call in the ledger. It says nothing about the call.
    CallId, 16
}

hex_bytes! {
    /// Names one request for approval.
    RequestId, 16
}

/// One wish of an agent to run a tool. Two calls are the same only if every field is.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Call {
    /// Where the call is made.
    pub run: Run,
    /// Which call of that run it is. On Temporal, the activity id of its first dispatch.
    pub step: String,
    /// The tool's name.
    pub tool: String,
    /// The arguments that were asked for.
    pub args: Args,
    /// Who asks, as [`Caller::identity`] gives it.
    pub caller: Caller,
}

/// One run of a workflow, or of an agent's loop outside Temporal.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Run {
    /// The Temporal namespace.
    pub namespace: String,
    /// The original run id, which a reset keeps.
    pub run_id: String,
    /// The workflow id.
    pub workflow_id: String,
}

/// The way by which a call reached the gate.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Door {
    /// A workflow, in any language.
    Temporal,
    /// A Python function or agent framework.
    Python,
    /// The HTTP gate.
    Http,
    /// The MCP proxy.
    Mcp,
    /// A coding agent's hook.
    Hook,
    /// The verify API of Open Agent Passport.
    Oap,
    /// Only in an approver's edit of a call that engine 1 decided.
    Unrecorded,
}

/// What a vote, an approval token or a permit is bound to. Texts appear only as salted hashes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Subject {
    /// The arguments that will run.
    pub args_hash: Digest,
    /// The arguments that were asked for, if redaction or an edit changed them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub asked_hash: Option<Digest>,
    /// The call.
    pub call: CallId,
    /// The caller.
    pub caller_context_hash: Digest,
    /// The application's facts.
    pub facts_hash: Digest,
    /// The hash of the tool's policy; none if no policy names the tool.
    pub policy_version: Option<Digest>,
    /// Where the call is made.
    pub run: Run,
    /// Which call of that run it is.
    pub step_index: String,
    /// The tool's name.
    pub tool: String,
}

impl Call {
    /// The subject of this call, were it to run with `args` under these facts and this policy.
    pub fn subject(
        &self,
        salt: &Salt,
        args: &Args,
        facts: &Args,
        policy: Option<Digest>,
    ) -> Subject {
        Subject {
            args_hash: salt.hide(args.digest()),
            asked_hash: (*args != self.args).then(|| salt.hide(self.args.digest())),
            call: CallId::of(salt),
            caller_context_hash: salt.hide(self.caller.digest()),
            facts_hash: salt.hide(facts.digest()),
            policy_version: policy,
            run: self.run.clone(),
            step_index: self.step.clone(),
            tool: self.tool.clone(),
        }
    }
}

impl CallId {
    /// The id of the call that has this salt.
    pub fn of(salt: &Salt) -> Self {
        Self(Digest::of(&[b"permitslip/call/1\n", &salt.0]).prefix())
    }
}

impl Subject {
    /// The first part of `call` that is not what this subject was made from.
    pub(crate) fn differs_from(&self, call: &Call, salt: &Salt) -> Option<&'static str> {
        let asked = self.asked_hash.unwrap_or(self.args_hash);
        let parts = [
            (self.run == call.run, "run"),
            (self.step_index == call.step, "step"),
            (self.tool == call.tool, "tool"),
            (self.call == CallId::of(salt), "salt"),
            (asked == salt.hide(call.args.digest()), "arguments"),
            (self.caller_context_hash == salt.hide(call.caller.digest()), "caller"),
        ];
        parts.into_iter().find(|(same, _)| !same).map(|(_, part)| part)
    }
}
