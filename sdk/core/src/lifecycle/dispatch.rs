//! One dispatch of a call: the checks in their order, and each way out.

use std::time::Duration;

use super::draft::Draft;
use crate::{
    Approval, ApprovalRule, ApprovedFor, Args, Attempt, Body, Call, CallId, CallState, Claims,
    Closed, Decided, Decision, DecisionContext, DecisionPlaintext, Detail, Door, Edit, Executor,
    Grant, Input, OncePerKey, Refusal, Reply, Request, Reservation, Screened, Snapshot, StepError,
    Time, TokenError, ToolPolicy, Unmasked, Verdict, VoteCounter, WaitReason, screen,
};

/// A caller's wish to run a tool, with all that the gate has looked up for it.
pub struct Dispatch<'a> {
    /// The call, at the step where it was first decided.
    pub call: &'a Call,
    /// The way by which it came.
    pub door: Door,
    /// What the decision reads. Its arguments are those of an approver's edit, if there is one.
    pub input: Input<'a>,
    /// The result of [`screen`] on that input.
    pub screened: &'a Result<Screened<'a>, Decision>,
    /// Whether the input's facts are the tool's facts about the input's arguments.
    pub facts: FactsRead<'a>,
    /// The usage of the call's budgets, its session's part, its occurrence and its provider's id.
    pub context: DecisionContext,
    /// The claims of the approval token that came with it.
    pub token: Result<Option<Claims>, TokenError>,
    /// Whether its caller says that running the tool twice is safe.
    pub claims_idempotence: bool,
    /// How long the attempt may take.
    pub lease: Duration,
    /// The activity that will use the permit, if the permit leaves the gate's process.
    pub executor: Option<&'a Executor>,
    /// Whether the call's latest permit names that same activity.
    pub has_permit: bool,
    /// A call of the same run, tool, arguments and caller whose outcome is unknown.
    pub unknown_duplicate: Option<CallId>,
    /// Another call that holds this one's `once_per` key.
    pub key_holder: Option<KeyHolder>,
    /// What the same tool and arguments were refused with in its session, if that rejection holds.
    pub rejection: Option<&'a str>,
    /// The requests whose standing approvals may cover it, and have room for it.
    pub standing: &'a [Request],
    /// Checks that masked arguments still fit the tool's type.
    pub check_type: fn(&Args) -> Result<(), String>,
}

/// What came of reading a tool's facts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FactsRead<'a> {
    /// They are in the input.
    Current,
    /// They were read for other arguments.
    OfOtherArgs,
    /// Their source is down, for this reason.
    Unavailable(&'a str),
}

/// The call that holds a `once_per` key.
#[derive(Debug, Clone, Copy)]
pub struct KeyHolder {
    /// That call.
    pub call: CallId,
    /// Whether it may still report in time.
    pub is_running: bool,
    /// Whether it had the same arguments and user.
    pub is_same: bool,
}

/// A dispatch that has come as far as a decision.
struct Deciding<'a, 'b> {
    draft: &'a mut Draft<'b>,
    dispatch: &'a Dispatch<'a>,
    context: DecisionContext,
}

pub(super) fn answer(draft: &mut Draft<'_>, dispatch: &Dispatch<'_>) -> Result<Reply, StepError> {
    draft.expire_overdue();
    if let Some(reply) = answer_from_state(draft, dispatch) {
        return Ok(reply);
    }
    if draft.world.authority.is_frozen(&dispatch.call.tool) {
        return Ok(Reply::Wait(WaitReason::Thaw));
    }
    match dispatch.facts {
        FactsRead::OfOtherArgs => return Ok(Reply::NeedsFacts(dispatch.input.args.clone())),
        // Without its facts, a call can be refused only for what no fact could change.
        FactsRead::Unavailable(cause) if dispatch.input.reaches_rules(draft.world.authority) => {
            return Err(StepError::Facts(cause.into()));
        }
        FactsRead::Unavailable(_) | FactsRead::Current => {}
    }
    let edited = draft.state.request.as_ref().and_then(|it| edit_in_force(it, dispatch));
    let asked = dispatch.screened.as_ref().ok().and_then(Screened::asked);
    let context = DecisionContext { asked, edited, ..dispatch.context.clone() };
    Ok(Deciding { draft, dispatch, context }.decide())
}

/// The reply of a call that has ended, or has an attempt out that must not be repeated.
fn answer_from_state(draft: &mut Draft<'_>, dispatch: &Dispatch<'_>) -> Option<Reply> {
    let Snapshot { call, now, .. } = *draft.world;
    let progress = &draft.state.call;
    let may_repeat = progress.is_idempotent() && dispatch.is_idempotent();
    // Temporal dispatches a call again only once it has given the earlier attempt up.
    let replaces_attempt =
        dispatch.door == Door::Temporal || (may_repeat && dispatch.claims_idempotence);
    match progress.state {
        CallState::Undecided | CallState::Escalated | CallState::Retrying => None,
        CallState::Abandoned { .. } | CallState::Ended(_) => Some(Reply::Recorded),
        // The reply with the permit was lost. The permit fits one scheduling of one activity, so
        // sending it again runs nothing twice.
        CallState::Running { .. } if dispatch.has_permit => {
            Some(Reply::Run(Attempt { call, number: progress.attempts }))
        }
        CallState::Running { due } if now < due && !replaces_attempt => {
            Some(Reply::Wait(WaitReason::Running { call }))
        }
        CallState::Running { .. } | CallState::Uncertain { .. } if may_repeat => None,
        CallState::Running { .. } | CallState::Uncertain { .. } => {
            draft.settle("an attempt has not said what it did, and repeating it is not safe");
            Some(Reply::Recorded)
        }
    }
}

/// An approver's edit, with the rule that the call must at least meet. Today's policy says who
/// approves, so after a change of policy that is today's rule for the arguments first asked for.
fn edit_in_force(request: &Request, dispatch: &Dispatch<'_>) -> Option<Edit> {
    let edit = request.shown.as_ref()?.context.edited.clone()?;
    let changed = dispatch
        .input
        .policy
        .filter(|it| Some(it.hash()) != request.decision.subject.policy_version);
    let Some((policy, usual)) = changed.and_then(|it| Some((it, it.approval()?))) else {
        return Some(edit);
    };
    let asked = Input { args: &dispatch.call.args, ..dispatch.input.clone() };
    let decision = screen(&asked).map(|mut it| {
        // Whatever only these arguments ask of memory is unknown, which is the strictest answer.
        it.recall(dispatch.context.memory.clone());
        it.decide(&dispatch.context.usage)
    });
    let rule = match decision {
        Ok(Decision { approval: Some(rule), .. }) => rule,
        Ok(Decision { verdict: Verdict::Allow, .. }) => usual.clone(),
        _ => policy.approvals().last().unwrap_or(usual).clone(),
    };
    let floor = ApprovalRule { editors: edit.floor.editors.clone(), ..rule };
    Some(Edit { floor, ..edit })
}

impl Dispatch<'_> {
    /// Whether the tool's owner says that repeating it is safe: in the binding, or in the tool's
    /// code where the gate's process runs that.
    pub fn is_idempotent(&self) -> bool {
        let binding = self.input.policy.and_then(|policy| policy.binding());
        let is_owner = matches!(self.door, Door::Temporal | Door::Python);
        binding.is_some_and(|it| it.idempotent) || (is_owner && self.claims_idempotence)
    }
}

impl Deciding<'_, '_> {
    fn decide(self) -> Reply {
        let Dispatch { input, screened, .. } = self.dispatch;
        let Snapshot { now, authority, .. } = *self.draft.world;
        if let Err(error) = &self.dispatch.token {
            return self.refuse_token(error);
        }
        if let Some(until) = self.approved_until().filter(|&until| until <= now) {
            if !self.draft.live_request().is_some_and(|it| it.was_held_by_freeze(authority)) {
                let message =
                    format!("the approval expired at {until}, before the tool could do its work");
                return self.deny(&Decision::by_gate(Refusal::APPROVAL_EXPIRED, message));
            }
            self.draft.close(Closed::Void, "the approval ran out while the tool was frozen");
        }
        let runs_as_asked = input.type_error.is_none() && self.context.edited.is_none();
        if runs_as_asked && input.is_only_observed(authority) {
            return self.observe();
        }
        if let Some(first) =
            self.dispatch.unknown_duplicate.filter(|_| self.draft.state.call.attempts == 0)
        {
            return self.repeat(first);
        }
        if let Some(denial) = self.rejection().filter(|_| self.draft.live_request().is_none()) {
            return self.deny(&denial);
        }
        match (screened, self.dispatch.key_holder) {
            (Err(denial), _) => self.deny(denial),
            (Ok(_), Some(holder)) => self.yield_to(holder),
            (Ok(screened), None) => self.run_rules(screened),
        }
    }

    fn run_rules(mut self, screened: &Screened<'_>) -> Reply {
        let mut decision = screened.decide(&self.context.usage);
        if let Some(edit) = &self.context.edited {
            // The facts or the policy may no longer mask what the editor could not see.
            let unmasked = Unmasked::recorded(&edit.args, edit.written.as_ref());
            if let Err(cause) = unmasked.and_then(|it| it.check_still_masked(&decision)) {
                return self.deny(&Decision::by_gate(Refusal::INVALID_CONTEXT, cause));
            }
            decision = edit.constrain(decision);
        }
        if decision.verdict == Verdict::Deny {
            return self.deny(&decision);
        }
        if let Some(Err(cause)) = decision.redacted.as_ref().map(self.dispatch.check_type) {
            let message = format!("after redaction, {cause}");
            return self.deny(&Decision::by_gate(Refusal::INVALID_CONTEXT, message));
        }
        self.context.summary =
            decision.approval.as_ref().and_then(|_| screened.summary(&self.context.usage));
        let recorded = self.recorded(&decision);
        let approval = match &decision.approval {
            None if let Some(denial) = self.rejection() => return self.deny(&denial),
            None => {
                self.draft.close(Closed::Void, "the call no longer needs approval");
                None
            }
            Some(rule) => match self.count_votes(&recorded) {
                Some(approval) if self.may_use_approval() => {
                    self.approved_until().map(|it| (approval, it))
                }
                None if let Some(standing) = self.standing_approval(&recorded) => {
                    self.draft.close(Closed::Void, "a standing approval covers the call");
                    Some(standing)
                }
                approval => return self.escalate(recorded, rule, approval.is_some()),
            },
        };
        self.reserve(screened, screened.once_per());
        self.permit(recorded, approval, false)
    }

    fn reserve(&mut self, screened: &Screened<'_>, once_per: Option<&str>) {
        let call = self.dispatch.call;
        self.draft.reservation = Some(Reservation::Take {
            agent: call.caller.agent.clone(),
            charges: screened.charges().to_vec(),
            once_per: once_per.map(|value| OncePerKey::of(call, value)),
        });
    }

    /// The claims of the token, if it is the one of the call's request.
    fn claims(&self) -> Option<&Claims> {
        let claims = self.dispatch.token.as_ref().ok()?.as_ref()?;
        Some(claims).filter(|it| Some(it.request) == self.draft.state.call.request)
    }

    /// When the call's approval ends. A token can end it sooner, and never later.
    fn approved_until(&self) -> Option<Time> {
        let until = self.draft.live_request()?.approved_until()?;
        Some(self.claims().map_or(until, |claims| claims.exp.min(until)))
    }

    /// On Temporal an approval must pass through the workflow's history, as a token.
    fn may_use_approval(&self) -> bool {
        self.dispatch.door != Door::Temporal || self.claims().is_some()
    }

    /// The votes of the call's approved request, counted again for what would run today.
    fn count_votes(&self, recorded: &(Decided, DecisionPlaintext)) -> Option<Approval> {
        let request = self.fitting_request(recorded).filter(|it| it.approved_until().is_some())?;
        let counter = request.counter(self.draft.world.authority, self.draft.world.now).ok()?;
        let counter = VoteCounter { caller: recorded.1.decided_caller(), ..counter };
        Some(Approval {
            request: request.id,
            standing: None,
            votes: counter.quorum(request.votes())?,
        })
    }

    /// The call's request, if that asked about what would run today and showed all of today's reasons.
    fn fitting_request(&self, (decided, shown): &(Decided, DecisionPlaintext)) -> Option<&Request> {
        self.draft.live_request().filter(|it| it.asks_about(decided, &shown.context.reasons))
    }

    fn standing_approval(
        &self,
        recorded: &(Decided, DecisionPlaintext),
    ) -> Option<(Approval, Time)> {
        let Snapshot { authority, now, call, .. } = *self.draft.world;
        let mut others =
            self.dispatch.standing.iter().filter(|it| it.decision.subject.call != call);
        others
            .find_map(|it| it.stands_for(recorded, authority, now))
            .filter(|_| self.rejection().is_none())
    }

    /// The refusal of a call that is the same as a rejected one. Only votes of its own outweigh that.
    fn rejection(&self) -> Option<Decision> {
        let message = self.dispatch.rejection.filter(|_| self.draft.state.call.attempts == 0)?;
        Some(Decision::by_gate(Refusal::REJECTED, message))
    }

    fn permit(
        self,
        (decision, plaintext): (Decided, DecisionPlaintext),
        approval: Option<(Approval, Time)>,
        not_enforced: bool,
    ) -> Reply {
        let due = self.draft.world.now + self.dispatch.lease;
        let (approval, until) = approval.unzip();
        let exp = until.map_or(due, |until| until.min(due));
        let progress = &self.draft.state.call;
        let attempt = Attempt { call: self.draft.world.call, number: progress.attempts + 1 };
        let binding = self.dispatch.input.policy.and_then(|policy| policy.binding());
        let grant = Grant {
            approval,
            approved_for: ApprovedFor {
                attempt: attempt.number,
                step_index: self.dispatch.call.step.clone(),
            },
            decision,
            discard_result: binding.is_some_and(|binding| binding.discard_result),
            due: (due != exp).then_some(due),
            executor: self.dispatch.executor.cloned(),
            exp,
            idempotent: self.dispatch.is_idempotent()
                && (attempt.number == 1 || progress.is_idempotent()),
            not_enforced,
            vouches: !not_enforced
                && plaintext.session_name().is_some()
                && self.dispatch.input.policy.is_some_and(ToolPolicy::vouches),
        };
        self.draft.record(Body::Permit(grant), Some(Detail::Decision(plaintext)));
        Reply::Run(attempt)
    }

    /// Lets the call run as it was asked, and records what would have been decided.
    fn observe(mut self) -> Reply {
        let decision = match self.dispatch.screened {
            Ok(screened) => {
                self.reserve(screened, None);
                screened.decide(&self.context.usage)
            }
            Err(denial) => denial.clone(),
        };
        self.draft.close(Closed::Void, "the tool is only observed now");
        let recorded = self.recorded(&Decision { redacted: None, ..decision });
        self.permit(recorded, None, true)
    }

    /// Points to the call's request if that still fits, and opens a new one if not.
    fn escalate(
        self,
        recorded: (Decided, DecisionPlaintext),
        rule: &ApprovalRule,
        has_quorum: bool,
    ) -> Reply {
        let current = self.fitting_request(&recorded);
        if let Some(it) = current.filter(|it| has_quorum || it.closed().is_none()) {
            return Reply::Wait(WaitReason::Approval { request: it.id, deadline: it.deadline });
        }
        if !self.draft.state.call.unreported.is_empty() {
            self.draft.settle(
                "an attempt has not said what it did, and another would need a new approval",
            );
            return Reply::Recorded;
        }
        self.draft.close(Closed::Void, "the policy, the facts or the approvers changed");
        let (decision, plaintext) = recorded;
        let request = self.draft.world.new_request;
        let deadline = self.draft.world.now + rule.within;
        let body = Body::Escalation { deadline, decision, request, rule: rule.clone() };
        self.draft.record(body, Some(Detail::Decision(plaintext)));
        Reply::Wait(WaitReason::Approval { request, deadline })
    }

    /// Answers a call whose `once_per` key is taken.
    fn yield_to(self, holder: KeyHolder) -> Reply {
        if holder.is_running {
            Reply::Wait(WaitReason::Running { call: holder.call })
        } else if holder.is_same && self.draft.state.call.unreported.is_empty() {
            self.repeat(holder.call)
        } else {
            let message = "this was already done once, with other arguments or for another user";
            self.deny(&Decision::by_gate(Refusal::CONFLICT, message))
        }
    }

    fn repeat(self, of: CallId) -> Reply {
        let message = format!("this repeats call {of}, and gets its outcome");
        let (decision, plaintext) = self.recorded(&Decision::by_gate(Refusal::REPEAT, &message));
        self.draft.record(Body::Repeat { decision, of }, Some(Detail::Decision(plaintext)));
        self.draft.close(Closed::Void, &message);
        Reply::Recorded
    }

    fn deny(self, decision: &Decision) -> Reply {
        let (decided, plaintext) = self.recorded(decision);
        self.draft.record(Body::Denial(decided), Some(Detail::Decision(plaintext)));
        self.draft.close(Closed::Void, &decision.message);
        Reply::Recorded
    }

    fn refuse_token(self, error: &TokenError) -> Reply {
        let (decided, plaintext) = self.recorded(&Decision::by_gate(Refusal::TOKEN_INVALID, error));
        self.draft.record(Body::Denial(decided), Some(Detail::Decision(plaintext)));
        if self.draft.state.call.unreported.is_empty() {
            return Reply::BadToken(error.to_string());
        }
        // A refusal would say that no attempt had an effect.
        self.draft.settle("an attempt has not said what it did, and its retry has no valid token");
        Reply::Recorded
    }

    fn recorded(&self, decision: &Decision) -> (Decided, DecisionPlaintext) {
        let Dispatch { call, door, input, .. } = self.dispatch;
        let masked = decision.by_gate.then(|| decision.clone().masking(input));
        let decision = masked.as_ref().unwrap_or(decision);
        Decided::record(call, *door, self.draft.world.salt, input, decision, self.context.clone())
    }
}
