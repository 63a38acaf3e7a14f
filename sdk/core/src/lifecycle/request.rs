//! A request for approval, as its ledger entries tell it.

use crate::{
    ApprovalRule, Authority, Body, Choice, Closed, Decided, DecisionPlaintext, Detail, Digest,
    KeyId, LocalTime, Reason, RecordedVote, RequestId, Requirement, StepError, Time, Vote,
    VoteCounter, folded,
};

/// Where a request stands. It leaves the waiting state once, and only an approval can become void
/// after that.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RequestState {
    /// It takes votes.
    Waiting,
    /// Its votes reached the quorum.
    Approved {
        /// When the deciding vote was recorded.
        at: Time,
    },
    /// A person said no.
    Rejected,
    /// Its deadline passed.
    Expired,
    /// Its caller stopped waiting.
    Withdrawn,
    /// What it asked about changed, so the call is decided afresh.
    Void,
}

/// A call that waits, or waited, for people's votes.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Request {
    /// The request's id.
    pub id: RequestId,
    /// The index of the entry that opened it.
    pub entry: u64,
    /// When the call was escalated.
    pub asked: Time,
    /// Votes count until this time.
    pub deadline: Time,
    /// The decision, whose subject is what a vote signs.
    pub decision: Decided,
    /// What an approver is shown, checked against the subject's hashes. `None` once erased.
    pub shown: Option<DecisionPlaintext>,
    /// The request that this one took the place of, after an edit.
    pub replaces: Option<RequestId>,
    /// The approver who made that edit.
    pub edited_by: Option<String>,
    rule: ApprovalRule,
    state: RequestState,
    votes: Vec<RecordedVote>,
    replaced_by: Option<RequestId>,
    /// When it closed.
    pub(super) closed_at: Option<Time>,
    pub(super) revoked_by: Option<String>,
}

impl Request {
    /// The request that an entry opens, if it is an escalation or an amendment.
    pub(super) fn opened_by(
        entry: u64,
        asked: Time,
        body: &Body,
        detail: Option<&Detail>,
    ) -> Option<Self> {
        let (Body::Escalation { deadline, decision, request, rule }
        | Body::Amendment { deadline, decision, request, rule, .. }) = body
        else {
            return None;
        };
        let (replaces, edited_by) = match body {
            Body::Amendment { actor, replaces, .. } => (Some(*replaces), Some(actor.clone())),
            _ => (None, None),
        };
        Some(Self {
            id: *request,
            entry,
            asked,
            deadline: *deadline,
            decision: decision.clone(),
            shown: detail.and_then(Detail::plaintext).cloned(),
            replaces,
            edited_by,
            rule: rule.clone(),
            state: RequestState::Waiting,
            votes: Vec::new(),
            replaced_by: None,
            closed_at: None,
            revoked_by: None,
        })
    }

    /// Takes in a later entry about the same call.
    pub(super) fn apply(&mut self, index: u64, time: Time, body: &Body) {
        match body {
            Body::Vote(signed) if signed.vote.request == self.id => {
                let widened = self.is_widened(time);
                self.votes.push(RecordedVote { index, signed: signed.clone(), widened });
            }
            Body::Closure { request, state, .. } if *request == self.id => {
                self.closed_at = Some(time);
                self.state = match state {
                    Closed::Approved => RequestState::Approved { at: time },
                    Closed::Rejected => RequestState::Rejected,
                    Closed::Expired => RequestState::Expired,
                    Closed::Withdrawn => RequestState::Withdrawn,
                    Closed::Void => RequestState::Void,
                };
            }
            Body::Amendment { replaces, request, .. } if *replaces == self.id => {
                self.replaced_by = Some(*request);
            }
            Body::Revocation { actor, request, .. } if *request == self.id => {
                self.revoked_by = Some(actor.clone());
            }
            _ => {}
        }
    }

    /// Where it stands.
    pub fn state(&self) -> RequestState {
        self.state
    }

    /// How it ended, unless it waits.
    pub fn closed(&self) -> Option<Closed> {
        match self.state {
            RequestState::Waiting => None,
            RequestState::Approved { .. } => Some(Closed::Approved),
            RequestState::Rejected => Some(Closed::Rejected),
            RequestState::Expired => Some(Closed::Expired),
            RequestState::Withdrawn => Some(Closed::Withdrawn),
            RequestState::Void => Some(Closed::Void),
        }
    }

    /// The request as it reads at `now`: expired, even before that is recorded.
    #[must_use]
    pub fn seen_at(self, now: Time) -> Self {
        let state = if self.is_overdue(now) { RequestState::Expired } else { self.state };
        Self { state, ..self }
    }

    /// When its approval ends: `valid_for` after the deciding vote.
    pub fn approved_until(&self) -> Option<Time> {
        match self.state {
            RequestState::Approved { at } => Some(at + self.rule.valid_for),
            _ => None,
        }
    }

    /// Who must approve.
    pub fn rule(&self) -> &ApprovalRule {
        &self.rule
    }

    /// What is asked, in one sentence. It can quote the model, so show it as text and nothing else.
    pub fn sentence(&self) -> String {
        let tool = &self.decision.subject.tool;
        let Some(shown) = &self.shown else { return format!("Run {tool}") };
        let usual = || format!("Let {} run {tool}", shown.caller.agent);
        shown.context.summary.clone().unwrap_or_else(usual)
    }

    /// Why it is asked, one sentence for each reason. Show them as text and nothing else.
    pub fn reasons(&self) -> Vec<&str> {
        match self.shown.as_ref().map(|it| &it.context) {
            Some(context) if context.reasons.is_empty() => vec![&context.message],
            context => context.iter().flat_map(|it| &it.reasons).map(|it| &*it.message).collect(),
        }
    }

    /// Covers all that an approver is shown of it. An application passes this on with a vote.
    pub fn digest(&self) -> Digest {
        let shown = (self.id, &self.decision, &self.rule);
        Digest::labelled("permitslip/request/1", &crate::json::text_of(&shown))
    }

    /// Since when its call has waited under the policy with this hash.
    pub fn waits_since(&self, policy: Option<Digest>) -> Option<LocalTime> {
        let is_same = self.is_live() && self.decision.subject.policy_version == policy;
        let shown = self.shown.as_ref().filter(|_| is_same)?;
        Some(shown.context.asked.unwrap_or(shown.local_time(self.asked)))
    }

    /// Whether it asked about this very call, and showed each of these reasons.
    pub(super) fn asks_about(&self, decided: &Decided, reasons: &[Reason]) -> bool {
        let was_shown = match &self.shown {
            _ if self.decision.engine == 1 => self.decision.rule == decided.rule,
            Some(shown) => reasons.iter().all(|it| it.is_among(&shown.context.reasons)),
            None => false,
        };
        was_shown && self.decision.subject == decided.subject
    }

    /// The request that took this one's place after an edit.
    pub fn replaced_by(&self) -> Option<RequestId> {
        self.replaced_by
    }

    /// The votes that were recorded, whether or not they still count.
    pub fn votes(&self) -> &[RecordedVote] {
        &self.votes
    }

    /// Counts its votes against the approvers of `now`.
    pub fn counter<'a>(
        &'a self,
        authority: &'a Authority,
        now: Time,
    ) -> Result<VoteCounter<'a>, StepError> {
        Ok(VoteCounter {
            request: self.id,
            subject: &self.decision.subject,
            caller: self.plaintext()?.decided_caller(),
            rule: &self.rule,
            authority,
            widened: self.is_widened(now),
        })
    }

    /// The people whose approvals count at `now`. An erased request has none.
    pub fn approvals(&self, authority: &Authority, now: Time) -> Vec<&str> {
        let votes = self.counter(authority, now).map(|counter| counter.approvals(&self.votes));
        votes.unwrap_or_default().iter().map(|it| it.vote().approver.as_str()).collect()
    }

    /// What the approvals that count at `now` leave to be met.
    pub fn missing(&self, authority: &Authority, now: Time) -> Vec<Requirement> {
        let missing = |it: VoteCounter<'_>| it.missing(&it.approvals(&self.votes));
        self.counter(authority, now).map_or_else(|_| self.rule.seats(), missing)
    }

    /// The people who have a key, may vote on it at `now`, and have not approved it.
    pub fn awaited<'a>(&self, authority: &'a Authority, now: Time) -> Vec<&'a str> {
        let Ok(counter) = self.counter(authority, now) else { return Vec::new() };
        let voted: Vec<_> = self.approvals(authority, now).into_iter().map(folded).collect();
        let with_key = authority.approvers().filter(|it| !it.credentials.is_empty());
        let names = with_key.map(|it| it.name.as_str());
        names
            .filter(|name| counter.admits(name).is_ok() && !voted.contains(&folded(name)))
            .collect()
    }

    /// The vote for an approver to sign with the credential `key_id`.
    pub fn draft(
        &self,
        approver: &str,
        key_id: KeyId,
        verdict: Choice,
        reason: &str,
        time: Time,
    ) -> Result<Vote, StepError> {
        Ok(Vote {
            approver: approver.into(),
            key_id,
            reason_hash: self.plaintext()?.salt.hide_text(reason),
            request: self.id,
            standing: None,
            subject: self.decision.subject.clone(),
            time,
            verdict,
        })
    }

    /// Whether it is open at `now` to any approver, or to a group that `is_own` accepts.
    pub fn is_for(&self, now: Time, is_own: impl Fn(&str) -> bool) -> bool {
        self.rule.requirements().iter().filter(|it| it.by.is_none()).any(|it| {
            let wider = it.widen.as_ref().filter(|_| self.is_widened(now));
            it.group.as_deref().is_none_or(&is_own) || wider.is_some_and(|it| is_own(&it.group))
        })
    }

    /// What is shown, unless it was erased.
    pub fn plaintext(&self) -> Result<&DecisionPlaintext, StepError> {
        self.shown.as_ref().ok_or(StepError::Erased(self.decision.subject.call))
    }

    /// Whether it waits or is approved, so that it can still let its call run.
    pub fn is_live(&self) -> bool {
        matches!(self.state, RequestState::Waiting | RequestState::Approved { .. })
    }

    /// Checks that it takes votes at `now`.
    pub fn check_waiting(&self, now: Time) -> Result<(), StepError> {
        let closed = if self.is_overdue(now) { Some(Closed::Expired) } else { self.closed() };
        closed.map_or(Ok(()), |state| Err(StepError::Closed(state)))
    }

    /// What its caller is told once its deadline has passed.
    pub fn expiry_message(&self) -> String {
        format!("nobody approved this call before {}", self.deadline)
    }

    /// Whether a freeze kept its call from using the approval. If that approval has run out, the
    /// caller is not to blame, so people are asked again.
    pub(super) fn was_held_by_freeze(&self, authority: &Authority) -> bool {
        let thaw = authority.last_thaw(&self.decision.subject.tool);
        matches!(self.state, RequestState::Approved { at } if Some(at) <= thaw)
    }

    pub(super) fn is_overdue(&self, now: Time) -> bool {
        self.state == RequestState::Waiting && self.deadline <= now
    }

    fn is_widened(&self, now: Time) -> bool {
        self.rule.widens(self.asked).is_some_and(|time| time <= now)
    }
}
