//! A request and its call as an application gets them, over HTTP and in every language.

use permitslip_core::{
    Args, Authority, CallId, CallStatus, Caller, Closed, Digest, Outcome, Request, RequestId,
    Requirement, StandingScope, Time,
};
use serde::Serialize;

use crate::Gate;
use crate::error::Result;

/// All that a person needs to decide a request. It serialises as JSON.
///
/// Its texts can quote the model, so show them as text and nothing else. It holds no value that a
/// rule has masked, and no result of the tool. Once a call is erased, its texts are absent.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct RequestView {
    /// The request.
    pub id: RequestId,
    /// What a vote passes back, to say that this is what the person saw.
    pub digest: Digest,
    /// Its page in the inbox.
    pub url: String,
    /// `waiting`, `approved`, `rejected`, `expired`, `withdrawn` or `void`.
    pub state: &'static str,
    /// What is asked, in one sentence.
    pub sentence: String,
    /// The tool.
    pub tool: String,
    /// The arguments that would run. They serialise as JSON text, so that no parser rounds them unasked.
    pub args: Option<Args>,
    /// The application's facts, in the same form.
    pub facts: Option<Args>,
    /// Who made the call, and for whom.
    pub caller: Option<Caller>,
    /// Every reason why the call needs approval.
    pub reasons: Vec<String>,
    /// Who must approve.
    pub required: Vec<RequirementView>,
    /// What the votes so far leave to be met.
    pub missing: Vec<RequirementView>,
    /// When it opened, as in RFC 3339.
    pub asked: String,
    /// Until when votes count, as in RFC 3339.
    pub deadline: String,
    /// The standing approval that a vote may choose, if one is offered.
    pub standing: Option<StandingView>,
    /// The request that this one took the place of, after an edit.
    pub replaces: Option<RequestId>,
    /// The request that took this one's place, after an edit.
    pub replaced_by: Option<RequestId>,
    /// How its call stands.
    pub call: CallSummary,
}

/// A requirement, also in words.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct RequirementView {
    /// The requirement.
    #[serde(flatten)]
    pub requirement: Requirement,
    /// Such as "2 approvals from the group finance".
    pub text: String,
}

/// The offer of a standing approval.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct StandingView {
    /// The longest that it may last.
    pub up_to_seconds: u64,
    /// The most later calls that it lets through.
    pub calls: u32,
    /// The later calls that it covers. Show this before a person chooses it.
    pub scope: StandingScope,
    /// When it ends, as in RFC 3339, if it was chosen and has not ended.
    pub until: Option<String>,
}

/// How a request's call stands.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct CallSummary {
    /// The call.
    pub id: CallId,
    /// `awaiting_votes`, `approved`, `running`, `done`, `refused`, `failed`, `unknown`, `frozen`,
    /// `agent_stopped`, `approval_expired`, `retrying` or `void`.
    pub status: &'static str,
    /// The status in words.
    pub message: String,
}

impl RequestView {
    /// Reads the call's entries once, so that the request and the status are of one moment.
    pub async fn load(gate: &Gate, request: &Request) -> Result<Self> {
        let call = gate.records().call(request.decision.subject.call).await?;
        let summary = CallSummary::new(call.id, call.status, call.outcome.as_ref());
        let active = gate.records().active().await?;
        let request = call.request_by_id(request.id).unwrap_or(request);
        Ok(Self::new(gate, request, summary, active.authority()))
    }

    /// The view of a request that is known to take votes, which needs no further reading.
    pub(crate) fn waiting(gate: &Gate, request: &Request, authority: &Authority) -> Self {
        let call = CallSummary::new(request.decision.subject.call, CallStatus::AwaitingVotes, None);
        Self::new(gate, request, call, authority)
    }

    fn new(gate: &Gate, request: &Request, call: CallSummary, authority: &Authority) -> Self {
        let now = gate.now();
        let shown = request.shown.as_ref();
        Self {
            id: request.id,
            digest: request.digest(),
            url: gate.link(request.id),
            state: request.closed().map_or("waiting", Closed::name),
            sentence: request.sentence(),
            tool: request.decision.subject.tool.clone(),
            args: shown.map(|it| it.args.clone()),
            facts: shown.map(|it| it.facts.clone()),
            caller: shown.map(|it| it.decided_caller().clone()),
            reasons: request.reasons().into_iter().map(String::from).collect(),
            required: RequirementView::all(request.rule().seats()),
            missing: RequirementView::all(request.missing(authority, now)),
            asked: request.asked.to_string(),
            deadline: request.deadline.to_string(),
            standing: StandingView::of(request, authority, now),
            replaces: request.replaces,
            replaced_by: request.replaced_by(),
            call,
        }
    }
}

impl RequirementView {
    fn all(requirements: Vec<Requirement>) -> Vec<Self> {
        let view = |requirement: Requirement| Self { text: requirement.to_string(), requirement };
        requirements.into_iter().filter(|it| it.quorum > 0).map(view).collect()
    }
}

impl StandingView {
    fn of(request: &Request, authority: &Authority, now: Time) -> Option<Self> {
        let offer = request.rule().standing.as_ref()?;
        Some(Self {
            up_to_seconds: offer.up_to.as_secs(),
            calls: offer.calls,
            scope: request.scope()?.clone(),
            until: request.standing(authority, now).map(|it| it.until.to_string()),
        })
    }
}

impl CallSummary {
    fn new(id: CallId, status: CallStatus, outcome: Option<&Outcome>) -> Self {
        let name = match status {
            CallStatus::Ended => match outcome {
                Some(Outcome::Done(_)) => "done",
                Some(Outcome::Refused(_)) => "refused",
                Some(Outcome::Failed(_)) => "failed",
                Some(Outcome::Unknown(_)) | None => "unknown",
            },
            CallStatus::Unknown => "unknown",
            CallStatus::Running(_) => "running",
            CallStatus::AwaitingVotes => "awaiting_votes",
            CallStatus::Frozen => "frozen",
            CallStatus::AgentStopped => "agent_stopped",
            CallStatus::Approved(_) => "approved",
            CallStatus::ApprovalExpired(_) => "approval_expired",
            CallStatus::Retrying => "retrying",
            CallStatus::Void => "void",
        };
        Self { id, status: name, message: format!("The call {status}") }
    }
}
