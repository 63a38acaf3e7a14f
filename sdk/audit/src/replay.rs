//! Deciding a call again from what its entry recorded.

use std::sync::Arc;

use permitslip_core::{
    Body, Decided, Decision, DecisionPlaintext, Detail, ENGINE, Entry, Fault, Input, Passport,
    PassportRef, PassportSeen, Reason, SessionId, Standing, ToolPolicy, screen,
};

use crate::counters::Increment;
use crate::engine::{implied_verdict, is_refused_by_gate};
use crate::reservations;

/// An entry, with all that is needed to make its decision again if it has one.
pub(crate) struct Replay {
    pub entry: Entry,
    pub detail: Option<Detail>,
    pub policy: Option<Arc<ToolPolicy>>,
    pub passport: Option<Passport>,
    /// The passports that its decision names as its parents', in that order.
    pub parents: Vec<Passport>,
}

/// What follows from a decision that was made again.
pub(crate) struct Redecided {
    /// False if an earlier engine made it, and today's makes it otherwise.
    pub is_same: bool,
    /// What a permit adds to counters.
    pub increments: Vec<Increment>,
}

impl Replay {
    pub(crate) fn plaintext(&self) -> Option<&DecisionPlaintext> {
        self.detail.as_ref()?.plaintext()
    }

    pub(crate) fn session(&self) -> Option<SessionId> {
        self.plaintext()?.session(self.entry.body.decision()?)
    }

    /// Checks that today's engine decides as recorded. Gives nothing for what cannot be decided
    /// again; [`crate::Audit`] counts those.
    pub(crate) fn decide(&self) -> Result<Option<Redecided>, Fault> {
        let body = &self.entry.body;
        let (Some(decided), Some(shown)) = (body.decision(), self.plaintext()) else {
            return Ok(None);
        };
        if is_refused_by_gate(body) {
            return Ok(None);
        }
        let (input, usage) = (self.input(decided, shown), &shown.context.usage);
        let mut screened = screen(&input);
        if let Ok(screened) = &mut screened
            && shown.session_name().is_some()
        {
            if !screened.questions().iter().eq(shown.context.memory.0.keys()) {
                return Err(Fault::FalseMemory("it left out a question, or added one".into()));
            }
            screened.recall(shown.context.memory.clone());
        }
        if let (Ok(screened), Some(asked)) = (&mut screened, shown.context.asked) {
            screened.waits_since(asked);
        }
        let mut decision = screened.as_ref().map_or_else(Clone::clone, |it| it.decide(usage));
        if let Some(edit) = &shown.context.edited {
            decision = edit.constrain(decision);
        }
        let screened = screened.as_ref().ok();
        let summary = || screened.and_then(|it| it.summary(usage));
        let is_same = match difference(body, decided, shown, &decision, summary) {
            Some(what) if decided.engine == ENGINE => return Err(Fault::OtherDecision(what)),
            difference => difference.is_none(),
        };
        let increments = match body {
            Body::Permit(grant) => reservations::increments(grant, shown, screened),
            _ => Vec::new(),
        };
        Ok(Some(Redecided { is_same, increments }))
    }

    fn input<'a>(&'a self, decided: &'a Decided, shown: &'a DecisionPlaintext) -> Input<'a> {
        // A registry key signed the entry that made the passport active. A gate that doubted the
        // passport's own signature, which rotation has since replaced, denied the call.
        let was_doubted = decided.code == "oap.passport_invalid";
        let trust = if was_doubted { PassportRef::Untrusted } else { PassportRef::Assumed };
        let standing = |(passport, seen): (&'a Passport, &PassportSeen)| Standing {
            passport: trust(passport),
            status: seen.status,
        };
        Input {
            tool: &decided.subject.tool,
            args: shown.decided_args(),
            facts: &shown.facts,
            caller: shown.decided_caller(),
            passport: self.passport.as_ref().zip(decided.passport.as_ref()).map(standing),
            parents: self.parents.iter().zip(&decided.parents).map(standing).collect(),
            policy: self.policy.as_deref(),
            type_error: shown.context.type_error.as_deref(),
            now: shown.local_time(self.entry.time),
        }
    }
}

/// How today's decision differs from the recorded one, if it does.
fn difference(
    body: &Body,
    decided: &Decided,
    shown: &DecisionPlaintext,
    today: &Decision,
    summary: impl Fn() -> Option<String>,
) -> Option<String> {
    let verdict = decided.verdict.or(implied_verdict(body));
    let asks_the_same = match body {
        Body::Escalation { rule, .. } | Body::Amendment { rule, .. } => {
            today.approval.as_ref() == Some(rule) && shown.context.summary == summary()
        }
        _ => true,
    };
    let names = |reasons: &[Reason]| reasons.iter().map(|it| it.rule.clone()).collect::<Vec<_>>();
    let has_the_same_reasons = decided.engine == 1
        || (names(&today.reasons) == names(&shown.context.reasons)
            && today.scope == shown.context.scope);
    let runs = match body {
        Body::Denial(_) | Body::Repeat { .. } => None,
        Body::Permit(grant) if grant.not_enforced => Some(shown.decided_args()),
        _ => Some(today.redacted.as_ref().unwrap_or(shown.decided_args())),
    };
    if (&today.code, &today.rule) != (&decided.code, &decided.rule) {
        Some(format!("gives {}, not {}", today.code, decided.code))
    } else if verdict.is_some_and(|it| it != today.verdict) || !asks_the_same {
        Some(format!("does not lead to this {}", body.kind()))
    } else if !has_the_same_reasons {
        Some("gives other reasons for approval".into())
    } else if runs.is_some_and(|args| *args != shown.args) {
        Some("lets other arguments run".into())
    } else {
        None
    }
}
