//! The inputs and results of the activities and workflows.

use std::time::Duration;

use permitslip_core::{Caller, RequestId, Time, json};
use serde::{Deserialize, Serialize};

use super::{Handover, MAX_PAYLOAD};
use crate::{Attempt, Ending, Event, Gate, Omitted, Report, Result};

/// The input of a dispatch.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Dispatch {
    /// The original run id, which a reset keeps.
    pub run_id: String,
    /// The call's number in its run.
    pub step: String,
    /// Its number among the run's calls with this tool, these arguments and this caller. The store
    /// knows the call by it after a reset.
    pub occurrence: u32,
    /// The tool's name.
    pub tool: String,
    /// The arguments, as the text that the model wrote.
    pub args: String,
    /// Who calls.
    pub caller: Caller,
    /// The id that the model's provider gave the call.
    pub provider_id: Option<String>,
    /// The approval token.
    pub token: Option<String>,
    /// How long one attempt may take, if the dispatch's own timeout is not the tool's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Duration>,
}

/// The result of a dispatch.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Dispatched {
    /// The call is over.
    Ended(Ending),
    /// The call waits for an operator to thaw its tool.
    Frozen {
        /// The call's step.
        step: String,
    },
    /// The call waits for votes.
    Escalated {
        /// The call's step.
        step: String,
        /// The request.
        request: RequestId,
        /// Votes count until this time.
        deadline: Time,
    },
    /// The tool is an activity, which the workflow may now run once.
    Permitted(Box<Handover>),
}

/// The input of the activity that records what an existing activity did.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Finish {
    /// The attempt.
    pub attempt: Attempt,
    /// The run that its permit names.
    pub run_id: String,
    /// What it did. An empty result stands for one that is too large to send.
    pub report: Report,
}

impl Finish {
    /// A report that is small enough to send.
    pub fn new(attempt: Attempt, run_id: String, report: Report) -> Self {
        let report = match report {
            Report::Done(text) if json::text_of(&text).len() > MAX_PAYLOAD => {
                Report::Done("".into())
            }
            report => report,
        };
        Self { attempt, run_id, report }
    }

    /// Records the report of the run `reporter`, and gives the call's answer if it has ended.
    pub async fn record(self, gate: &Gate, reporter: Option<&str>) -> Result<Option<Ending>> {
        // After a reset, what this run saw says nothing of what the run before did with the permit.
        let is_own = reporter == Some(&self.run_id);
        let report = match self.report {
            Report::Retry(cause) | Report::Declined(cause) if !is_own => Report::Unknown(cause),
            report => report,
        };
        Ok(gate.finish(self.attempt, report).await?.map(within_limit))
    }
}

/// The input of the activity that gives a call up.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Settle {
    /// The call.
    pub dispatch: Dispatch,
    /// Why.
    pub reason: String,
}

/// The input of the approval workflow's one activity.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Advance {
    /// The request.
    pub request: RequestId,
    /// What the workflow saw.
    pub event: Event,
    /// The workflow's time.
    pub time: Time,
}

/// The approval workflow's input, and the answer to its query. Only the store knows the votes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Waiting {
    /// The request.
    pub request: RequestId,
    /// Its deadline or its next reminder, while the request is known to wait.
    pub until: Option<Time>,
}

/// A payload over Temporal's limit would wedge the workflow. The store still has the result.
pub fn within_limit(mut ending: Ending) -> Ending {
    if let Ending::Done { result, ran_with } = &mut ending {
        let room = MAX_PAYLOAD.checked_sub(json::text_of(ran_with).len());
        ran_with.take_if(|_| room.is_none());
        if result.as_ref().is_ok_and(|text| json::text_of(text).len() > room.unwrap_or(MAX_PAYLOAD))
        {
            *result = Err(Omitted::TooLarge);
        }
    }
    ending
}
