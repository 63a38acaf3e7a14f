//! `permitslip._native`: the gate's methods, for the Python package beside this crate.
//!
//! Small structures cross as JSON text, in the shapes of the Temporal protocol. `_native.pyi`
//! describes the module as Python sees it.

mod application;
mod call;
mod driver;
mod gate;
mod protocol;
mod task;
mod testing;
mod verify;

use permitslip_core::StepError;
use permitslip_gate::{Error, InputError};
use pyo3::exceptions::{PyException, PyLookupError, PyPermissionError, PyValueError};
use pyo3::prelude::*;
use serde::de::DeserializeOwned;

pyo3::create_exception!(
    permitslip,
    GateError,
    PyException,
    "The gate could not answer. No tool runs on an error, and asking again is safe."
);
pyo3::create_exception!(
    permitslip,
    PermitError,
    PyException,
    "A permit does not allow what it was shown for."
);
pyo3::create_exception!(
    permitslip,
    VoteError,
    PyException,
    "A vote or an edit was refused, and changed nothing. Sending it again will not help."
);

#[pymodule(name = "_native")]
mod native {
    #[pymodule_export]
    use super::{
        GateError, PermitError, VoteError,
        application::Application,
        call::{AuthorizeInput, Permit},
        driver::{ApprovalDriver, CallDriver, RunState},
        gate::Gate,
        protocol::{canonical, label, late, message, pass_of, within_limit, without_arguments},
        task::{Task, wait_for_detached},
        testing::TestGate,
        verify::{Intent, Keys},
    };

    #[pymodule_export]
    const CHANGED: &str = permitslip_core::Outcome::CHANGED;
    #[pymodule_export]
    const MAX_ERROR: usize = permitslip_core::AttemptResult::MAX_ERROR;
    #[pymodule_export]
    const MAX_PAYLOAD: usize = permitslip_protocol::MAX_PAYLOAD;
}

fn raised(error: Error) -> PyErr {
    match error {
        Error::Permit(_) | Error::Step(StepError::Spent | StepError::AgentStopped) => {
            PermitError::new_err(error.to_string())
        }
        Error::NotFound { .. } => PyLookupError::new_err(error.to_string()),
        Error::Access(_) => PyPermissionError::new_err(error.to_string()),
        error => GateError::new_err(error.to_string()),
    }
}

fn vote_refused(error: Error) -> PyErr {
    match error {
        Error::Step(_) | Error::Input(InputError::LongReason) | Error::Test(_) => {
            VoteError::new_err(error.to_string())
        }
        error => raised(error),
    }
}

fn read<T: DeserializeOwned>(what: &str, json: impl AsRef<[u8]>) -> PyResult<T> {
    serde_json::from_slice(json.as_ref())
        .map_err(|cause| PyValueError::new_err(format!("the {what} cannot be read: {cause}")))
}

fn id<T: std::str::FromStr>(text: &str) -> PyResult<T> {
    text.parse().map_err(|_| PyValueError::new_err(format!("{text:?} is not an id")))
}
