//! What a call gives its workflow.

use permitslip_core::CallId;
use permitslip_gate::{Ending, Omitted, Refusal};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// How a call ended.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[must_use = "the tool may not have run"]
pub enum Outcome {
    /// The tool did its work.
    Done(Output),
    /// The tool did not run: the call was denied, rejected, withdrawn, or it expired.
    Refused(Refusal),
    /// The tool ran and failed.
    Failed(Failure),
    /// The tool started and never reported. A person must find out, and resolve the call.
    Unknown(CallId),
}

/// A tool's result.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Output {
    result: Result<String, Omitted>,
    ran_with: Option<String>,
}

/// A tool's error, in its own words.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{0}")]
pub struct Failure(String);

/// Why a result cannot be read. The tool did its work all the same.
#[derive(Debug, thiserror::Error)]
pub enum OutputError {
    /// The result is not at hand.
    #[error(transparent)]
    Omitted(#[from] Omitted),
    /// It has another type.
    #[error("the tool finished, and its result has another type: {0}")]
    OtherType(#[from] serde_json::Error),
}

impl Outcome {
    /// Whether the tool message is an error's, for providers that mark those.
    pub fn is_error(&self) -> bool {
        !matches!(self, Self::Done(_))
    }

    /// What to tell the model, as the content of a tool message.
    pub fn message(&self) -> String {
        let ending = match self.clone() {
            Self::Done(Output { result, ran_with }) => Ending::Done { result, ran_with },
            Self::Refused(why) => Ending::Refused(why),
            Self::Failed(Failure(error)) => Ending::Failed(error),
            Self::Unknown(call) => Ending::Unknown(call),
        };
        ending.to_string()
    }
}

impl Output {
    /// The arguments that ran, as JSON text, if a redaction or an approver's edit changed them.
    pub fn ran_with(&self) -> Option<&str> {
        self.ran_with.as_deref()
    }

    /// The result as JSON text.
    pub fn json(&self) -> Result<&str, Omitted> {
        self.result.as_deref().map_err(|why| *why)
    }

    /// The result as the tool's own type.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, OutputError> {
        Ok(serde_json::from_str(self.json()?)?)
    }
}

impl From<Ending> for Outcome {
    fn from(ending: Ending) -> Self {
        match ending {
            Ending::Done { result, ran_with } => Self::Done(Output { result, ran_with }),
            Ending::Refused(why) => Self::Refused(why),
            Ending::Failed(error) => Self::Failed(Failure(error)),
            Ending::Unknown(call) => Self::Unknown(call),
        }
    }
}
