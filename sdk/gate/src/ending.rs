//! How a call ends: the answer that its caller gets, now and on every retry.

use std::fmt;

use permitslip_core::CallId;
use serde::{Deserialize, Serialize};
use sqlx::AnyConnection;

use crate::Result;
use crate::store::Tx;
use crate::store::calls::{self, CallRow, End};
use crate::store::entries::{self, text_beside};

/// A call's answer.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    /// The tool did its work.
    Done {
        /// Its result as JSON text, or why that is not at hand.
        result: Result<String, Omitted>,
        /// The arguments that it ran with, if a redaction or an approver's edit changed them.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        ran_with: Option<String>,
    },
    /// The tool did not run.
    Refused(Refusal),
    /// The tool ran and failed.
    Failed(String),
    /// The tool started and never reported. A person must find out, and resolve the call.
    Unknown(CallId),
}

/// Why a call that is done comes without its result.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Omitted {
    /// It is too large to hand back.
    #[error("the tool finished, and its result is too large to return")]
    TooLarge,
    /// It was erased from the store.
    #[error("the tool finished, and its result has since been erased")]
    Erased,
    /// The tool never reported it.
    #[error("a person confirmed that the tool finished; its result was not recorded")]
    Unreported,
    /// The door that let it run does not learn outcomes.
    #[error("the call was let through before, and its result was not recorded")]
    HandedOver,
}

/// A call did not run. Nothing happened.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Refusal {
    /// A stable code: one of the constants here, or a policy's, such as `oap.limit_exceeded`.
    pub code: String,
    /// What to tell the model.
    pub message: String,
}

impl Refusal {
    /// An approver said no.
    pub const REJECTED: &str = "permitslip.rejected";
    /// Nobody decided before the deadline.
    pub const EXPIRED: &str = "permitslip.expired";
    /// The caller stopped waiting, or gave the call up.
    pub const WITHDRAWN: &str = "permitslip.withdrawn";
    /// The call was approved, and the approval ran out before the tool could do its work.
    pub const APPROVAL_EXPIRED: &str = "permitslip.approval_expired";
    /// The approval token is altered, forged, or another call's.
    pub const TOKEN_INVALID: &str = "permitslip.token_invalid";
    /// A call with other arguments or another user has taken the `once_per` key.
    pub const CONFLICT: &str = "permitslip.conflict";
    /// The call is too large to send.
    pub const TOO_LARGE: &str = "permitslip.too_large";

    /// A refusal.
    pub fn new(code: impl Into<String>, message: impl Into<String>) -> Self {
        Self { code: code.into(), message: message.into() }
    }
}

/// What to tell the model.
impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Done { result, ran_with } => {
                match result {
                    Ok(json) => f.write_str(json),
                    Err(why) => write!(f, "Done: {why}."),
                }?;
                ran_with.iter().try_for_each(|args| write!(f, "\n{} {args}", Self::CHANGED))
            }
            Self::Refused(why) => write!(f, "Refused, so nothing was done: {why}"),
            Self::Failed(error) => write!(f, "Failed: {error}"),
            Self::Unknown(call) => write!(
                f,
                "Unknown: the tool started and did not report, so it may have had its effect. \
                 Do not try it again. A person must check call {call}."
            ),
        }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.message, self.code)
    }
}

impl std::error::Error for Refusal {}

impl Ending {
    /// The words before the arguments that ran, if those are not the ones that were asked for.
    pub const CHANGED: &str = "The arguments were changed before the tool ran, to:";

    /// No JSON text is empty, so the empty one stands for a result that was too large to keep.
    pub(crate) fn done(result: Result<String, Omitted>, ran_with: Option<String>) -> Self {
        let kept = |text: String| if text.is_empty() { Err(Omitted::TooLarge) } else { Ok(text) };
        Self::Done { result: result.and_then(kept), ran_with }
    }
}

impl Tx {
    /// [`of`], which asks the store nothing about a call that goes on.
    pub(crate) async fn ending(&mut self, row: &CallRow) -> Result<Option<Ending>> {
        if row.progress.end.is_none() && !row.progress.settled {
            return Ok(None);
        }
        of(self.reading().await?, row).await
    }
}

/// The answer of a call that can get no further permit.
pub(crate) async fn of(db: &mut AnyConnection, row: &CallRow) -> Result<Option<Ending>> {
    if let Some(End::Repeats { call }) = row.progress.end {
        // Until the first call has ended, nobody knows what its repeat should be told.
        let first = calls::by_id(db, call).await?;
        return Ok(Some(own(db, &first).await?.unwrap_or(Ending::Unknown(call))));
    }
    own(db, row).await
}

async fn done(
    db: &mut AnyConnection,
    row: &CallRow,
    result: Result<String, Omitted>,
) -> Result<Ending> {
    let changed = match row.progress.changed_args {
        Some(permit) => entries::at(db, permit).await?.disclosure().map(|it| it.args.text().into()),
        None => None,
    };
    Ok(Ending::done(result, changed))
}

async fn own(db: &mut AnyConnection, row: &CallRow) -> Result<Option<Ending>> {
    let or_erased =
        |text: Option<String>| text.unwrap_or_else(|| "the reason has been erased".into());
    Ok(match &row.progress.end {
        Some(End::Done { entry }) => {
            let result = text_beside(db, *entry).await?.ok_or(Omitted::Erased);
            Some(done(db, row, result).await?)
        }
        Some(End::FoundDone) => Some(done(db, row, Err(Omitted::Unreported)).await?),
        Some(End::HandedOver) => Some(done(db, row, Err(Omitted::HandedOver)).await?),
        Some(End::Failed { entry }) => {
            Some(Ending::Failed(or_erased(text_beside(db, *entry).await?)))
        }
        Some(End::Refused { code, entry }) => {
            Some(Ending::Refused(Refusal::new(code, or_erased(text_beside(db, *entry).await?))))
        }
        Some(End::Repeats { call }) => Some(Ending::Unknown(*call)),
        None => row.progress.settled.then_some(Ending::Unknown(row.id)),
    })
}
