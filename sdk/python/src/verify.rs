//! Checking a permit with public keys alone.

use std::path::PathBuf;

use permitslip_core::{
    ApprovedFor, Args, Caller, Digest, Executor, PublicKey, SignedPermit, VerifiedPermit, json,
};
use permitslip_gate::{Clock, read_public_keys};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{PermitError, raised, read};

/// The public keys of a gate.
#[pyclass(frozen, module = "permitslip._native")]
pub struct Keys(Vec<PublicKey>);

/// What an executor is about to do.
#[pyclass(frozen, module = "permitslip._native")]
#[derive(Clone)]
pub struct Intent(Parts, Args);

#[derive(Clone, Deserialize)]
struct Parts {
    tool: String,
    caller: Option<Caller>,
    approved_for: Option<ApprovedFor>,
    policy_version: Option<Digest>,
    executor: Option<Executor>,
    observed: bool,
}

#[pymethods]
impl Keys {
    #[new]
    fn new(keys: Vec<String>) -> PyResult<Self> {
        let parse = |key: &String| {
            key.parse().map_err(|cause| PyValueError::new_err(format!("not a public key: {cause}")))
        };
        keys.iter().map(parse).collect::<PyResult<_>>().map(Self)
    }

    #[staticmethod]
    fn load(path: PathBuf) -> PyResult<Self> {
        read_public_keys(&path).map(Self).map_err(raised)
    }

    fn verify(&self, py: Python<'_>, permit: &str, intent: &Intent) -> PyResult<String> {
        py.detach(|| {
            let verified =
                signed(permit)?.verify(&self.0, &intent.borrowed(), Clock::default().now());
            Ok(json::text_of(&summary(&verified.map_err(|cause| raised(cause.into()))?)))
        })
    }
}

#[pymethods]
impl Intent {
    #[new]
    fn new(py: Python<'_>, parts: &str, args: &str) -> PyResult<Self> {
        let args = py.detach(|| Args::parse(args)).map_err(|cause| {
            PermitError::new_err(format!("the arguments cannot be read: {cause}"))
        })?;
        Ok(Self(read("intent", parts)?, args))
    }
}

impl Intent {
    pub fn borrowed(&self) -> permitslip_core::Intent<'_> {
        let Self(parts, args) = self;
        let mut intent = permitslip_core::Intent::new(&parts.tool, args);
        (intent.caller, intent.executor) = (parts.caller.as_ref(), parts.executor.as_ref());
        (intent.approved_for, intent.observed) = (parts.approved_for.as_ref(), parts.observed);
        intent.policy_version = parts.policy_version;
        intent
    }
}

pub fn signed(permit: &str) -> PyResult<SignedPermit> {
    serde_json::from_str(permit)
        .map_err(|cause| PermitError::new_err(format!("this is not a permit: {cause}")))
}

pub fn summary(permit: &VerifiedPermit) -> Value {
    let (grant, subject) = (permit.grant(), &permit.grant().decision.subject);
    json!({
        "call": subject.call,
        "caller": permit.caller(),
        "step": grant.approved_for.step_index,
        "attempt": grant.approved_for.attempt,
        "policy_version": subject.policy_version,
    })
}
