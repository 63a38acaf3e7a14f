//! The worker's side of the Temporal protocol, which every language shares.

mod report;

use std::ops::ControlFlow::{self, Break, Continue};
use std::time::{Duration, Instant};

use permitslip_core::{Body, Executor, Run, StepError, Time, WaitReason};
use permitslip_protocol::{ActivityPermit, Dispatch, Dispatched, Layout, within_limit};
pub use report::{Reporter, record};
use serde::Deserialize;

use crate::calls::{AuthorizeInput, Authorized, Permit};
use crate::error::{Error, Result};
use crate::gate::Gate;

/// How long a permit may wait in a task queue before the call is decided again.
const QUEUE: Duration = Duration::from_mins(10);

/// Kept between an activity's last start and its permit's expiry, for clocks that differ.
const MARGIN: Duration = Duration::from_secs(5);

/// What the server says about an activity. No workflow can change it, so a token fits no other.
#[derive(Debug, Clone, Deserialize)]
pub struct Task {
    /// The namespace.
    pub namespace: String,
    /// The workflow's id.
    pub workflow_id: String,
    /// From the attempt's start to its deadline, so that this worker's clock has no say.
    pub time_limit: Option<Duration>,
    /// The heartbeat timeout.
    pub heartbeat: Option<Duration>,
}

impl Task {
    /// What the gate is asked, as the task starts.
    pub fn input(self, dispatch: Dispatch) -> AuthorizeInput {
        let Self { namespace, workflow_id, time_limit, heartbeat } = self;
        let run = Run { namespace, run_id: dispatch.run_id, workflow_id };
        let mut input = AuthorizeInput::new(
            run,
            &dispatch.step,
            &dispatch.tool,
            &dispatch.args,
            dispatch.caller,
        );
        input.derived_session = dispatch.session;
        input.said = dispatch.said;
        input.said_is_cut = dispatch.said_is_cut;
        input.token = dispatch.token;
        input.provider_id = dispatch.provider_id;
        input.occurrence = Some(dispatch.occurrence);
        let limit = time_limit.into_iter().chain(heartbeat.filter(|it| !it.is_zero())).min();
        input.answer_by = limit.and_then(|it| Instant::now().checked_add(it));
        input.lease = dispatch.timeout.or(time_limit).unwrap_or(input.lease);
        input
    }
}

impl AuthorizeInput {
    /// Asks for a permit that an activity will use. One dispatch leads to one activity, so the
    /// retries of the dispatch with this id name the same one.
    pub fn for_activity(&mut self, dispatch_id: &str, run_id: String) {
        self.executor = Some(Executor { activity_id: format!("permitslip-{dispatch_id}"), run_id });
        self.lease += QUEUE + MARGIN;
    }
}

/// What a workflow gets of a permit that was asked for with [`AuthorizeInput::for_activity`].
pub fn activity_permit<A>(permit: &Permit<A>, now: Time) -> Result<ActivityPermit> {
    let unfit = || Error::damaged("the permit names no activity");
    let Ok(Body::Permit(grant)) = permit.signed().entry.unverified().map(|it| it.body) else {
        return Err(unfit());
    };
    Ok(ActivityPermit {
        step: grant.approved_for.step_index,
        attempt: permit.attempt(),
        executor: grant.executor.ok_or_else(unfit)?,
        permit: permit.signed().clone(),
        args: permit.canonical_args().clone(),
        args_differ_from_input: false,
        layout: Layout::Single,
        task_queue: None,
        start_within: grant.exp.since(now).saturating_sub(MARGIN).min(QUEUE),
        no_effect: Vec::new(),
        sealed: None,
    })
}

/// The permit of the call at this step, or else what to tell its workflow.
pub fn permit_of<A>(
    answer: Authorized<A>,
    step: String,
) -> Result<ControlFlow<Dispatched, Box<Permit<A>>>> {
    Ok(match answer {
        Authorized::Run(permit) => Continue(permit),
        Authorized::Ended(outcome) => Break(Dispatched::Ended(outcome)),
        Authorized::Waiting(wait) => Break(match wait.reason {
            WaitReason::Approval { request, deadline } => Dispatched::Escalated {
                step,
                request,
                deadline,
                url: wait.url,
                reasons: wait.reasons,
            },
            WaitReason::Thaw => Dispatched::Frozen { step },
            // Temporal's retries do the waiting.
            WaitReason::Running { .. } => return Err(Error::Busy),
        }),
        Authorized::NeedsFacts(_) => {
            return Err(StepError::Facts("they are about other arguments".into()).into());
        }
    })
}

/// A dispatch's answer as its workflow gets it.
pub async fn reply(gate: &Gate, answer: Dispatched, was_reset: bool) -> Result<Dispatched> {
    Ok(match answer {
        Dispatched::Ended(outcome) => Dispatched::Ended(within_limit(outcome)),
        // The call may have come at another step before, and its token will name that one.
        Dispatched::Escalated { request, deadline, url, reasons, .. } if was_reset => {
            let step = gate.records().request(request).await?.decision.subject.step_index;
            Dispatched::Escalated { step, request, deadline, url, reasons }
        }
        waiting => waiting,
    })
}
