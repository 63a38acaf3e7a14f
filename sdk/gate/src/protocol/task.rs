//! A dispatch on the worker that has taken it.

use std::time::{Duration, Instant};

use permitslip_core::Run;
use serde::Deserialize;

use super::{Dispatch, Dispatched, within_limit};
use crate::{Ask, Gate, Result};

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

impl Dispatch {
    /// What the gate is asked, as the task starts.
    pub fn ask(self, task: Task) -> Ask {
        let Task { namespace, workflow_id, time_limit, heartbeat } = task;
        let run = Run { namespace, run_id: self.run_id, workflow_id };
        let mut ask = Ask::new(run, &self.step, &self.tool, &self.args, self.caller);
        (ask.token, ask.provider_id) = (self.token, self.provider_id);
        ask.occurrence = Some(self.occurrence);
        let limit = time_limit.into_iter().chain(heartbeat.filter(|it| !it.is_zero())).min();
        ask.answer_by = limit.and_then(|it| Instant::now().checked_add(it));
        ask.lease = self.timeout.or(time_limit).unwrap_or(ask.lease);
        ask
    }
}

impl Dispatched {
    /// The answer as its workflow gets it.
    pub async fn reply(self, gate: &Gate, was_reset: bool) -> Result<Self> {
        Ok(match self {
            Self::Ended(ending) => Self::Ended(within_limit(ending)),
            // The call may have come at another step before, and its token will name that one.
            Self::Escalated { request, deadline, .. } if was_reset => {
                let step = gate.records().request(request).await?.decision.subject.step_index;
                Self::Escalated { step, request, deadline }
            }
            waiting => waiting,
        })
    }
}
