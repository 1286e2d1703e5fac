//! Arguments and results, between Python's types and the client's.

use std::ops::Deref;
use std::time::{Duration, SystemTime};

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::pybacked::{PyBackedBytes, PyBackedStr};
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyInt, PyString};
use serde::Serialize;
use tailrace_client::Extras;

use crate::errors::Failure;

/// A function of `_values.py`.
fn helper<'py>(py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
    static VALUES: PyOnceLock<Py<PyModule>> = PyOnceLock::new();
    VALUES
        .get_or_try_init(py, || py.import("tailrace._values").map(Bound::unbind))?
        .bind(py)
        .getattr(name)
}

pub fn wrong_type(object: &Bound<PyAny>, wanted: &str) -> PyErr {
    let name = object.get_type().name().map(|name| name.to_string()).unwrap_or_default();
    PyTypeError::new_err(format!("expected {wanted}, not {name}"))
}

/// Bytes, or text as UTF-8.
pub enum Data {
    Bytes(PyBackedBytes),
    Text(PyBackedStr),
}

impl Deref for Data {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Bytes(bytes) => bytes,
            Self::Text(text) => text.as_bytes(),
        }
    }
}

impl AsRef<[u8]> for Data {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl<'py> FromPyObject<'_, 'py> for Data {
    type Error = PyErr;

    #[inline]
    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        if let Ok(bytes) = object.extract() {
            Ok(Self::Bytes(bytes))
        } else if object.is_instance_of::<PyString>() {
            object.extract().map(Self::Text)
        } else {
            Err(wrong_type(&object, "bytes or str"))
        }
    }
}

/// A row's primary key. A number stands for its digits, as in a JSON row.
pub struct RowKey(pub Data);

impl<'py> FromPyObject<'_, 'py> for RowKey {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        match object.extract::<Data>() {
            Ok(data) => Ok(Self(data)),
            Err(_) if object.is_instance_of::<PyBool>() => Err(wrong_type(&object, "a key")),
            Err(_) if object.is_instance_of::<PyInt>() || object.is_instance_of::<PyFloat>() => {
                helper(object.py(), "dumps")?.call1((object,))?.extract().map(Self)
            }
            Err(error) => Err(error),
        }
    }
}

/// A row's value: a dict as JSON, or bytes as they are.
pub struct RowValue(pub Data);

impl<'py> FromPyObject<'_, 'py> for RowValue {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        match object.is_instance_of::<PyDict>() {
            true => helper(object.py(), "dumps")?.call1((object,))?.extract().map(Self),
            false => {
                object.extract().map(Self).map_err(|_| wrong_type(&object, "dict, bytes or str"))
            }
        }
    }
}

/// Any iterable but text, whose letters are never what was meant.
pub struct Many<T>(pub Vec<T>);

impl<'py, T: FromPyObjectOwned<'py>> FromPyObject<'_, 'py> for Many<T> {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        if object.is_instance_of::<PyString>()
            || object.is_instance_of::<PyBytes>()
            || object.is_instance_of::<PyDict>()
        {
            return Err(wrong_type(&object, "a list or another iterable"));
        }
        object
            .try_iter()?
            .map(|item| item?.extract().map_err(Into::into))
            .collect::<PyResult<_>>()
            .map(Self)
    }
}

/// Seconds, or a timedelta.
#[derive(Clone, Copy)]
pub struct Span(pub Duration);

impl<'py> FromPyObject<'_, 'py> for Span {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        let seconds: f64 = object.extract().or_else(|_| {
            object
                .call_method0("total_seconds")
                .map_err(|_| wrong_type(&object, "seconds or a timedelta"))?
                .extract()
        })?;
        let span = Duration::try_from_secs_f64(seconds);
        Ok(Self(
            span.map_err(|_| Failure::invalid(format!("{seconds} seconds is no length of time")))?,
        ))
    }
}

/// A datetime with a zone.
#[derive(Clone, Copy)]
pub struct Moment(pub SystemTime);

impl<'py> FromPyObject<'_, 'py> for Moment {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        let since_1970: i64 =
            helper(object.py(), "microseconds_of")?.call1((object,))?.extract()?;
        let span = Duration::from_micros(since_1970.unsigned_abs());
        Ok(Self(if since_1970 < 0 {
            SystemTime::UNIX_EPOCH - span
        } else {
            SystemTime::UNIX_EPOCH + span
        }))
    }
}

impl Moment {
    pub fn nanoseconds(self) -> i128 {
        match self.0.duration_since(SystemTime::UNIX_EPOCH) {
            Ok(after) => after.as_nanos() as i128,
            Err(before) => -(before.duration().as_nanos() as i128),
        }
    }
}

impl<'py> IntoPyObject<'py> for Moment {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        helper(py, "datetime_of")?.call1((self.nanoseconds().div_euclid(1000) as i64,))
    }
}

/// `headers` is a dict, or pairs of a name and a value.
pub fn extras(headers: Option<&Bound<PyAny>>, timestamp: Option<Moment>) -> PyResult<Extras> {
    let mut extras = Extras::new();
    if let Some(headers) = headers {
        let pairs = if headers.is_instance_of::<PyDict>() {
            &headers.call_method0("items")?
        } else {
            headers
        };
        for (name, value) in pairs.extract::<Many<(PyBackedStr, Option<Data>)>>()?.0 {
            extras.add_header(&name, value.as_deref()).map_err(Failure::from)?;
        }
    }
    if let Some(Moment(time)) = timestamp {
        extras.set_timestamp(time).map_err(Failure::from)?;
    }
    Ok(extras)
}

pub fn loads<'py>(py: Python<'py>, json: &[u8]) -> PyResult<Bound<'py, PyAny>> {
    helper(py, "loads")?.call1((json,))
}

/// What the command prints with `--json`, as dicts and lists.
pub struct Json<T>(pub T);

impl<'py, T: Serialize> IntoPyObject<'py> for Json<T> {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        loads(
            py,
            &serde_json::to_vec(&self.0)
                .map_err(|error| Failure::Own("Other", error.to_string()))?,
        )
    }
}

/// The result of a call that has none. A unit would become an empty tuple.
pub const NOTHING: Option<bool> = None;
