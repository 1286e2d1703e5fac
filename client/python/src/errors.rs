//! Failures, which become the exceptions of `errors.py` once the GIL is held again.

use pyo3::prelude::*;
use tailrace_client::{Error, ErrorKind, Fate};

pub enum Failure {
    Client {
        error: Error,
        fate: Option<Fate>,
        /// Of a batch.
        acknowledged: Option<usize>,
    },
    /// With the name of the exception.
    Own(&'static str, String),
}

impl Failure {
    pub fn closed(what: &str) -> Self {
        Self::Own("Closed", format!("the {what} has been closed"))
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::Own("Invalid", message.into())
    }

    /// Of a call that writes. A failure without a fate has come before anything was sent.
    pub fn of_write(error: Error, acknowledged: Option<usize>) -> Self {
        Self::Client { fate: error.fate().or(Some(Fate::NotWritten)), error, acknowledged }
    }

    fn exception(self, py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
        let errors = py.import("tailrace.errors")?;
        let (error, fate, acknowledged) = match self {
            Self::Own(name, message) => return errors.call_method1(name, (message,)),
            Self::Client { error, fate, acknowledged } => (error, fate, acknowledged),
        };
        let exception = errors.call_method1(format!("{:?}", error.kind()), (error.to_string(),))?;
        let fate = fate.map(|fate| errors.call_method1("Fate", (format!("{fate:?}"),)));
        exception.setattr("fate", fate.transpose()?)?;
        exception.setattr("acknowledged", acknowledged)?;
        if error.kind() == ErrorKind::ConditionFailed {
            exception.setattr("version", error.version())?;
            exception.setattr("next_offset", error.next_offset())?;
        }
        if let Some(offsets) = error.trimmed().or(error.lost()) {
            exception.setattr(
                "offsets",
                py.import("builtins")?.call_method1("range", (offsets.start, offsets.end))?,
            )?;
        }
        Ok(exception)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Client { fate: error.fate(), error, acknowledged: None }
    }
}

impl From<Failure> for PyErr {
    fn from(failure: Failure) -> Self {
        Python::attach(|py| failure.exception(py).map_or_else(|error| error, PyErr::from_value))
    }
}
