//! How a call stands, as the HTTP gate says it.

use permitslip_core::{Args, CallId, Outcome, Output, RequestId, WaitReason, json};
use permitslip_gate::Authorized;
use serde::Serialize;
use serde_json::Value;
use serde_json::value::RawValue;

/// Arguments leave as a string of canonical text, so that no client's parser rounds them unasked.
#[derive(Serialize)]
#[serde(tag = "status", rename_all = "snake_case")]
pub(super) enum Answer {
    Run {
        call: CallId,
        attempt: u32,
        args: Args,
        permit: String,
    },
    Waiting {
        request: Option<RequestId>,
        url: Option<String>,
        reasons: Vec<String>,
        deadline: Option<String>,
        message: String,
    },
    NeedsFacts {
        args: Args,
    },
    Retry,
    Done {
        result: Option<Box<RawValue>>,
        ran_with: Option<String>,
        message: String,
    },
    Refused {
        code: String,
        message: String,
    },
    Failed {
        message: String,
    },
    Unknown {
        call: CallId,
        message: String,
    },
}

impl From<Authorized<Value>> for Answer {
    fn from(answer: Authorized<Value>) -> Self {
        match answer {
            Authorized::Run(permit) => Self::Run {
                call: permit.attempt().call,
                attempt: permit.attempt().number,
                args: permit.canonical_args().clone(),
                permit: json::text_of(permit.signed()),
            },
            Authorized::Waiting(wait) => Self::Waiting {
                request: wait.request(),
                deadline: match wait.reason {
                    WaitReason::Approval { deadline, .. } => Some(deadline.to_string()),
                    WaitReason::Thaw | WaitReason::Running { .. } => None,
                },
                message: wait.to_string(),
                url: wait.url,
                reasons: wait.reasons,
            },
            Authorized::NeedsFacts(args) => Self::NeedsFacts { args },
            Authorized::Ended(outcome) => outcome.into(),
        }
    }
}

impl From<Outcome> for Answer {
    fn from(outcome: Outcome) -> Self {
        let message = outcome.to_string();
        match outcome {
            Outcome::Done(Output { result, ran_with }) => {
                let result = result.ok().and_then(|text| RawValue::from_string(text).ok());
                Self::Done { result, ran_with, message }
            }
            Outcome::Refused(why) => Self::Refused { code: why.code, message },
            Outcome::Failed(_) => Self::Failed { message },
            Outcome::Unknown(call) => Self::Unknown { call, message },
        }
    }
}
