//! Secondary indexes.

use pyo3::prelude::*;
use pyo3::types::{PyFloat, PyInt};
use tailrace_client::{self as client, Key, Lookup};

use crate::call::Local;
use crate::connection::Connection;
use crate::errors::Failure;
use crate::feed::Feed;
use crate::source::Source;
use crate::values::{Data, wrong_type};

enum IndexKey {
    Integer(i64),
    Float(f64),
    Text(Data),
}

impl<'py> FromPyObject<'_, 'py> for IndexKey {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        if object.is_instance_of::<PyInt>() {
            object.extract().map(Self::Integer)
        } else if object.is_instance_of::<PyFloat>() {
            object.extract().map(Self::Float)
        } else {
            object
                .extract()
                .map(Self::Text)
                .map_err(|_| wrong_type(&object, "str, bytes, int or float"))
        }
    }
}

impl<'a> From<&'a IndexKey> for Key<'a> {
    fn from(key: &'a IndexKey) -> Self {
        match key {
            &IndexKey::Integer(number) => number.into(),
            &IndexKey::Float(number) => number.into(),
            IndexKey::Text(text) => text.as_ref().into(),
        }
    }
}

/// An argument that may be left out, but not be None: a lookup of a missing value must not give every row.
struct Wanted(Option<IndexKey>);

impl<'py> FromPyObject<'_, 'py> for Wanted {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        object.extract().map(|key| Self(Some(key)))
    }
}

/// A secondary index of a table.
#[pyclass(frozen, module = "tailrace")]
pub struct Index {
    connection: Connection,
    index: Local<client::Index>,
}

impl Index {
    pub fn new(connection: Connection, index: client::Index) -> Self {
        Self { connection, index: Local::new(index) }
    }
}

#[pymethods]
impl Index {
    /// The name that it was made with.
    #[getter]
    fn name(&self) -> &str {
        self.index.peek().name()
    }

    /// The field that its keys come from, unless writers give them.
    #[getter]
    fn field(&self) -> Option<&str> {
        self.index.peek().field()
    }

    /// An iterator over the rows with the key `eq`, or with keys in a range, in the keys' order.
    ///
    /// `start` and `to` include their key, and `above` and `below` do not. An end that is not given is open.
    #[pyo3(signature = (eq=Wanted(None), *, start=None, above=None, to=None, below=None, count=None))]
    #[allow(clippy::too_many_arguments)]
    fn lookup(
        &self,
        py: Python,
        eq: Wanted,
        start: Option<IndexKey>,
        above: Option<IndexKey>,
        to: Option<IndexKey>,
        below: Option<IndexKey>,
        count: Option<u64>,
    ) -> PyResult<Feed> {
        let Wanted(eq) = eq;
        if [[&eq, &start, &above], [&eq, &to, &below]]
            .iter()
            .any(|end| end.iter().copied().flatten().count() > 1)
        {
            return Err(Failure::invalid(
                "give eq alone, or at most one of start and above, and of to and below",
            )
            .into());
        }
        let lookup = eq.as_ref().map_or_else(Lookup::all, Lookup::equal);
        let lookup = above.iter().fold(start.iter().fold(lookup, Lookup::from), Lookup::above);
        let lookup = below.iter().fold(to.iter().fold(lookup, Lookup::to), Lookup::below);
        let rows = self
            .index
            .get()?
            .lookup(count.into_iter().fold(lookup, Lookup::count))
            .map_err(Failure::from)?;
        Feed::new(py, &self.connection, async |_| Ok(Source::Rows(rows.into())))
    }

    fn __repr__(&self) -> String {
        format!("{:?}", self.index.peek())
    }
}
