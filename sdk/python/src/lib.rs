//! `permitslip._native`: the gate's methods, for the Python package beside this crate.
//!
//! Small structures cross as JSON text, in the shapes of the Temporal protocol. `_native.pyi`
//! describes the module as Python sees it.

mod call;
mod gate;
mod job;
mod verify;

use permitslip_gate::Error;
use pyo3::exceptions::{PyException, PyLookupError, PyValueError};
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

#[pymodule(name = "_native")]
mod native {
    #[pymodule_export]
    use super::{
        GateError, PermitError,
        call::{Ask, Permit},
        gate::Gate,
        job::Job,
        verify::{Intent, Keys},
    };
}

fn raised(error: Error) -> PyErr {
    match error {
        Error::Permit(_) | Error::Spent => PermitError::new_err(error.to_string()),
        Error::NotFound { .. } => PyLookupError::new_err(error.to_string()),
        error => GateError::new_err(error.to_string()),
    }
}

fn read<T: DeserializeOwned>(what: &str, json: &str) -> PyResult<T> {
    serde_json::from_str(json)
        .map_err(|cause| PyValueError::new_err(format!("the {what} cannot be read: {cause}")))
}
