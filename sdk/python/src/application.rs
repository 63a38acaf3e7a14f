//! What an application's key may do: read its agents' requests, and pass on people's votes.

use permitslip_core::Choice;
use permitslip_gate::{ApplicationVote, Voter};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::call::seconds;
use crate::gate::Gate;
use crate::task::Task;
use crate::{id, vote_refused};

/// A gate as one key sees it. The gate checks the key at each use.
#[pyclass(frozen, module = "permitslip._native")]
pub struct Application {
    gate: Gate,
    key: String,
}

#[pymethods]
impl Application {
    #[new]
    fn new(gate: &Gate, key: String) -> Self {
        Self { gate: gate.clone(), key }
    }

    fn pending(&self, user: Option<String>, after: Option<&str>, limit: usize) -> PyResult<Task> {
        let after = after.map(id).transpose()?;
        let key = self.key.clone();
        Task::spawn(self.gate.with(move |gate| async move {
            gate.application(&key).views(user.as_deref(), after, limit).await
        }))
    }

    fn request(&self, request: &str) -> PyResult<Task> {
        let request = id(request)?;
        let key = self.key.clone();
        Task::spawn(
            self.gate.with(move |gate| async move { gate.application(&key).view(request).await }),
        )
    }

    /// `voter` is a user's name and an approver's, of which one is given.
    fn vote(
        &self,
        request: &str,
        digest: &str,
        verdict: &str,
        voter: (Option<String>, Option<String>),
        reason: String,
        standing: Option<f64>,
    ) -> PyResult<Task> {
        let voter = match voter {
            (Some(user), None) => Voter::User(user),
            (None, Some(approver)) => Voter::Approver(approver),
            _ => return Err(PyValueError::new_err("give either `user` or `approver`")),
        };
        let verdict = match verdict {
            "approve" => Choice::Approve,
            "reject" => Choice::Reject,
            _ => return Err(PyValueError::new_err("a verdict is \"approve\" or \"reject\"")),
        };
        let mut vote = ApplicationVote::new(id(request)?, id(digest)?, voter, verdict);
        vote.reason = reason;
        vote.standing = standing.map(seconds).transpose()?;
        let key = self.key.clone();
        Task::spawn(self.gate.with_errors(vote_refused, move |gate| async move {
            let application = gate.application(&key);
            application.vote(&vote).await?;
            application.view(vote.request).await
        }))
    }
}
