//! What approvers do to a waiting request: vote on it, or edit its arguments.

use super::draft::Draft;
use crate::{
    Body, Call, CastVote, Choice, Closed, Decided, Decision, DecisionContext, Detail, Door, Edit,
    Input, Reason, Refusal, Request, Screened, Snapshot, StepError, Unmasked, Usage, Vote,
    VoteError, folded,
};

/// An approver's edit of a waiting call. It is decided with the facts that the approver saw.
pub struct Amendment<'a> {
    /// The approver.
    pub editor: &'a str,
    /// The call as its agent made it.
    pub call: &'a Call,
    /// What the decision reads. Its arguments are the edit's, from [`Unmasked::args`].
    pub input: Input<'a>,
    /// The result of [`crate::screen`] on that input.
    pub screened: &'a Result<Screened<'a>, Decision>,
    /// What other calls hold of the budgets that the edited call would draw on.
    pub usage: Usage,
    /// The edit.
    pub edit: &'a Unmasked,
}

/// Records a valid vote, and closes the request if the vote decides it.
pub(super) fn count(draft: &mut Draft<'_>, cast: &CastVote) -> Result<(), StepError> {
    let Snapshot { now, authority, next_index, salt, .. } = *draft.world;
    let CastVote { reason, signed } = cast;
    let request = draft.state.request.as_ref().ok_or(StepError::NoRequest)?;
    // A vote that comes again keeps its first place in the ledger, so a void one stays void.
    let recorded = request.votes().iter().find(|it| it.vote == signed.vote);
    if recorded.is_some() && request.closed().is_some() {
        return Ok(());
    }
    request.check_waiting(now)?;
    let counter = request.counter(authority, now)?;
    recorded.map(|it| counter.verify_recorded(it)).transpose()?;
    let (verified, vote) = (counter.verify(signed, next_index)?, &signed.vote);
    request.check_standing(vote)?;
    if reason.len() > Vote::MAX_REASON || salt.hide_text(reason) != vote.reason_hash {
        return Err(VoteError::BadReason.into());
    }
    let mut approvals = counter.approvals(request.votes());
    let has_approved =
        approvals.iter().any(|it| folded(&it.vote().approver) == folded(&vote.approver));
    if has_approved && vote.verdict == Choice::Approve {
        return Ok(());
    }
    approvals.push(verified);
    let is_deciding = counter.missing(&approvals).is_empty();

    draft.record(Body::Vote(signed.clone()), Some(Detail::Note { salt, text: reason.clone() }));
    draft.signal(Some(cast.clone()));
    match vote.verdict {
        Choice::Reject => {
            let said = if reason.is_empty() { String::new() } else { format!(": {reason}") };
            let who = if signed.is_users() { "the user" } else { "an approver" };
            draft.close_quietly(Closed::Rejected, &format!("{who} rejected this call{said}"));
        }
        Choice::Approve if is_deciding => {
            draft.close_quietly(Closed::Approved, "the votes reached the quorum");
        }
        Choice::Approve => {}
    }
    Ok(())
}

/// Puts a new request in the place of the waiting one. No vote carries over, and all that either
/// of the two requires must be met.
pub(super) fn amend(draft: &mut Draft<'_>, amendment: &Amendment<'_>) -> Result<(), StepError> {
    let Snapshot { now, authority, salt, new_request, .. } = *draft.world;
    let Amendment { editor, call, input, screened, usage, edit: unmasked } = amendment;
    let old: &Request = draft.state.request.as_ref().ok_or(StepError::NoRequest)?;
    old.check_waiting(now)?;
    old.counter(authority, now)?.admits(editor)?;

    let denied = |it: &Decision| StepError::EditDenied(Refusal::new(&it.code, &it.message));
    let screened = screened.as_ref().map_err(denied)?;
    let before = old.plaintext()?;
    if let Some(editable) = input.policy.and_then(|it| it.binding()?.editable.as_ref()) {
        unmasked.check_only(editable, before.decided_args())?;
    }
    let decision = screened.decide(usage);
    let is_shown = |it: &Reason| {
        it.is_among(&before.context.reasons) || old.decision.rule.as_ref() == Some(&it.rule)
    };
    let edit = Edit {
        args: input.args.clone(),
        editor: (!decision.reasons.iter().all(is_shown)).then(|| (*editor).into()),
        floor: old.rule().clone(),
        written: unmasked.with_masks(),
    };
    unmasked.check_still_masked(&decision)?;
    let decision = edit.constrain(decision);
    let rule = decision.approval.clone().ok_or_else(|| denied(&decision))?;

    let context = DecisionContext {
        asked: screened.asked(),
        edited: Some(edit),
        memory: screened.answers().cloned().unwrap_or_default(),
        said: Vec::new(),
        summary: screened.summary(usage),
        usage: usage.clone(),
        ..before.context.clone()
    };
    let door = old.decision.door.unwrap_or(Door::Unrecorded);
    let (decision, plaintext) = Decided::record(call, door, salt, input, &decision, context);
    let body = Body::Amendment {
        actor: (*editor).into(),
        deadline: old.deadline,
        decision,
        replaces: old.id,
        request: new_request,
        rule,
    };
    draft.close(Closed::Void, "an approver edited the arguments");
    draft.record(body, Some(Detail::Decision(plaintext)));
    Ok(())
}
