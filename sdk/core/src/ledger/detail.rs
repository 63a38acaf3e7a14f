//! The texts behind an entry's hashes. They lie beside the ledger, so that they can be erased.

use serde::{Deserialize, Serialize};

use crate::{
    Answers, ApprovalRule, Args, Body, Call, CallId, Caller, Decided, Decision, Digest, Door,
    ENGINE, Input, LocalTime, PassportSeen, Reason, Salt, SessionId, Standing, StandingScope,
    Subject, Time, Usage, Verdict, json,
};

/// What lies beside one entry.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
#[expect(clippy::large_enum_variant, reason = "half of all details are the larger kind")]
pub enum Detail {
    /// Beside a decision.
    Decision(DecisionPlaintext),
    /// Beside a vote, a closure, an outcome, a settlement or a resolution.
    Note {
        /// The call's salt.
        salt: Salt,
        /// The reason, the result or the error.
        text: String,
    },
}

/// A decision's input in the clear.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DecisionPlaintext {
    /// The arguments that run.
    pub args: Args,
    /// The arguments that were asked for, if they differ.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub asked: Option<Args>,
    /// Who asked.
    pub caller: Caller,
    /// The application's facts.
    pub facts: Args,
    /// The rest of what the gate read and said.
    #[serde(rename = "reading")]
    pub context: DecisionContext,
    /// The call's salt.
    pub salt: Salt,
}

/// What the gate read besides the call, and what it said.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DecisionContext {
    /// Since when the call has waited, if a rule that escalates reads the calendar.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub asked: Option<LocalTime>,
    /// The caller with its parents and its narrowing, if it has either.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub caller: Option<Caller>,
    /// An approver's edit, which was decided in place of what was asked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub edited: Option<Edit>,
    /// What the session's memory answered.
    #[serde(default, skip_serializing_if = "Answers::is_empty")]
    pub memory: Answers,
    /// The decision in words.
    pub message: String,
    /// Which of its run's identical calls it is, if that names it in place of its step.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub occurrence: Option<u32>,
    /// The offset of the policy's time zone, in seconds east of UTC.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub offset: Option<i32>,
    /// The id that the model's provider gave the call. It identifies nothing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub provider_id: Option<String>,
    /// Every reason why the call needs approval. Engine 1 recorded one, as its message.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reasons: Vec<Reason>,
    /// The user's messages that came with the call, and were new to its session.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub said: Vec<String>,
    /// What a standing approval of the call would cover, if one is offered.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scope: Option<StandingScope>,
    /// The session's name, if the door gave it and the caller did not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub session: Option<String>,
    /// The sentence for approvers, if the call needs approval and its binding has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub summary: Option<String>,
    /// Why the arguments could not be read as the tool's type.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub type_error: Option<String>,
    /// What other calls had used of each budget.
    pub usage: Usage,
}

/// An approver's edit of a call.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Edit {
    /// The new arguments, before any redaction.
    pub args: Args,
    /// The approver who made it, if it brought a new reason.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub editor: Option<String>,
    /// The rule that the call was under. No edit gets it a laxer one.
    pub floor: ApprovalRule,
    /// The arguments as the approver wrote them, if they hold a mask.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub written: Option<Args>,
}

impl Edit {
    /// What becomes of the decision on edited arguments: unless denied, they always need approval.
    pub fn constrain(&self, decision: Decision) -> Decision {
        let mut floor = self.floor.clone();
        floor.editors.extend(self.editor.clone());
        match (decision.verdict, &decision.approval) {
            (Verdict::Deny, _) => decision,
            (_, Some(rule)) => {
                Decision { approval: Some(rule.and(&floor)), scope: None, ..decision }
            }
            (_, None) => Decision {
                verdict: Verdict::Escalate,
                code: "oap.approval_required".into(),
                message: "A call that an approver edited always needs approval.".into(),
                approval: Some(floor),
                ..decision
            },
        }
    }
}

impl Decided {
    /// The two halves of a decision's record: the hashes to sign, and the texts to keep beside them.
    ///
    /// The context's caller, message, offset, reasons, scope and type error are taken from the decision and its input.
    pub fn record(
        call: &Call,
        door: Door,
        salt: Salt,
        input: &Input<'_>,
        decision: &Decision,
        context: DecisionContext,
    ) -> (Self, DecisionPlaintext) {
        let args = decision.redacted.as_ref().unwrap_or(input.args);
        let context = DecisionContext {
            caller: (*input.caller != call.caller).then(|| input.caller.clone()),
            message: decision.message.clone(),
            offset: input.policy.and_then(|it| it.time_zone()).map(|_| input.now.offset),
            reasons: decision.reasons.clone(),
            scope: decision.scope.clone(),
            type_error: input.type_error.map(String::from),
            ..context
        };
        let seen = |it: &Standing| PassportSeen { hash: it.passport.digest(), status: it.status };
        let decided = Self {
            by_gate: decision.by_gate,
            code: decision.code.clone(),
            door: Some(door),
            engine: ENGINE,
            input_hash: context.hash(&salt),
            parents: input.parents.iter().map(seen).collect(),
            passport: input.passport.as_ref().map(seen),
            rule: decision.rule.clone(),
            subject: call.subject(&salt, args, input.facts, input.policy.map(|it| it.hash())),
            verdict: Some(decision.verdict),
        };
        let plaintext = DecisionPlaintext {
            args: args.clone(),
            asked: (*args != call.args).then(|| call.args.clone()),
            caller: call.caller.clone(),
            facts: input.facts.clone(),
            context,
            salt,
        };
        (decided, plaintext)
    }
}

impl Detail {
    /// The decision's message, or the note's text.
    pub fn text(&self) -> &str {
        match self {
            Self::Decision(plaintext) => &plaintext.context.message,
            Self::Note { text, .. } => text,
        }
    }

    /// A decision's input in the clear, if these texts are a decision's.
    pub fn plaintext(&self) -> Option<&DecisionPlaintext> {
        match self {
            Self::Decision(plaintext) => Some(plaintext),
            Self::Note { .. } => None,
        }
    }

    /// Whether these are the texts that the entry hashes.
    pub fn fits(&self, body: &Body) -> bool {
        match self {
            Self::Decision(plaintext) => body.decision().is_some_and(|it| plaintext.fits(it)),
            Self::Note { salt, text } => body.text_hash() == Some(salt.hide_text(text)),
        }
    }
}

impl DecisionPlaintext {
    /// The arguments that were decided: an approver's edit, else those that were asked for.
    pub fn decided_args(&self) -> &Args {
        let edited = self.context.edited.as_ref().map(|edit| &edit.args);
        edited.or(self.asked.as_ref()).unwrap_or(&self.args)
    }

    /// The caller that was decided, with its parents and its narrowing.
    pub fn decided_caller(&self) -> &Caller {
        self.context.caller.as_ref().unwrap_or(&self.caller)
    }

    /// The time of a decision that was made at `utc`, with the offset that it used.
    pub fn local_time(&self, utc: Time) -> LocalTime {
        LocalTime { utc, offset: self.context.offset.unwrap_or_default() }
    }

    /// The name of the call's session, if it has one.
    pub fn session_name(&self) -> Option<&str> {
        self.caller.session.as_deref().or(self.context.session.as_deref())
    }

    /// The session of the call that `decided` is about.
    pub fn session(&self, decided: &Decided) -> Option<SessionId> {
        let (namespace, user) = (&decided.subject.run.namespace, self.caller.user.as_deref());
        Some(SessionId::new(namespace, user, self.session_name()?))
    }

    /// The call's session, or else its run.
    pub fn session_or_run(&self, decided: &Decided) -> SessionId {
        SessionId::or_run(&decided.subject.run, self.caller.user.as_deref(), self.session_name())
    }

    /// What a standing approval of the call would cover, with the key of all calls that are like it.
    pub fn scope(&self, decided: &Decided) -> Option<(Digest, &StandingScope)> {
        let (scope, policy) = (self.context.scope.as_ref()?, decided.subject.policy_version?);
        Some((scope.key(self.session_or_run(decided), self.decided_caller(), policy), scope))
    }

    fn fits(&self, decided: &Decided) -> bool {
        let Self { args, asked, caller, facts, context, salt } = self;
        let subject = Subject {
            args_hash: salt.hide(args.digest()),
            asked_hash: asked.as_ref().map(|asked| salt.hide(asked.digest())),
            call: CallId::of(salt),
            caller_context_hash: salt.hide(caller.digest()),
            facts_hash: salt.hide(facts.digest()),
            ..decided.subject.clone()
        };
        subject == decided.subject && context.hash(salt) == decided.input_hash
    }
}

impl DecisionContext {
    fn hash(&self, salt: &Salt) -> Digest {
        salt.hide(Digest::labelled("permitslip/reading/1", &json::text_of(self)))
    }
}
