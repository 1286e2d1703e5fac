//! Secondary indexes.

use pyo3::prelude::*;
use pyo3::types::{PyFloat, PyInt, PyTuple};
use tailrace_client::{self as client, Key, Lookup};

use crate::call::Local;
use crate::connection::Connection;
use crate::errors::Failure;
use crate::feed::Feed;
use crate::source::Source;
use crate::values::{Data, wrong_type};

pub enum IndexKey {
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

/// An argument that may be left out, but not be None: a lookup of a missing value must not give every row. A tuple is for
/// several fields.
pub struct Wanted(pub Vec<IndexKey>);

impl<'py> FromPyObject<'_, 'py> for Wanted {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        match object.cast::<PyTuple>() {
            Ok(keys) if !keys.is_empty() => object.extract().map(Self),
            _ if object.is_instance_of::<pyo3::types::PyList>() => object.extract().map(Self),
            _ => object.extract().map(|key| Self(vec![key])),
        }
    }
}

/// The arguments of a lookup.
pub struct Bounds {
    pub eq: Wanted,
    pub start: Option<IndexKey>,
    pub above: Option<IndexKey>,
    pub to: Option<IndexKey>,
    pub below: Option<IndexKey>,
    pub reverse: bool,
    pub count: Option<u64>,
}

impl Bounds {
    pub fn lookup(&self, index: &client::Index) -> Result<Lookup<'_>, Failure> {
        let Self { eq: Wanted(eq), start, above, to, below, reverse, count } = self;
        let most = usize::from(eq.len() < index.fields().count().max(1));
        if [[start, above], [to, below]]
            .iter()
            .any(|end| end.iter().copied().flatten().count() > most)
        {
            return Err(Failure::invalid(
                "give eq alone, or at most one of start and above, and of to and below",
            ));
        }
        let lookup = eq.iter().fold(Lookup::all(), Lookup::and);
        let lookup = above.iter().fold(start.iter().fold(lookup, Lookup::from), Lookup::above);
        let lookup = below.iter().fold(to.iter().fold(lookup, Lookup::to), Lookup::below);
        Ok(count
            .iter()
            .copied()
            .fold(if *reverse { lookup.reverse() } else { lookup }, Lookup::count))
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

    pub fn inner(&self) -> &client::Index {
        self.index.peek()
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
    /// `start` and `to` include their key, and `above` and `below` do not. An end that is not given is open. In an index with several
    /// fields, a tuple for `eq` fixes the leading ones, and the range is that of the next. `after` goes on from another lookup's `token`.
    #[pyo3(signature = (eq=Wanted(Vec::new()), *, start=None, above=None, to=None, below=None, reverse=false, after=None, count=None))]
    #[allow(clippy::too_many_arguments)]
    fn lookup(
        &self,
        py: Python,
        eq: Wanted,
        start: Option<IndexKey>,
        above: Option<IndexKey>,
        to: Option<IndexKey>,
        below: Option<IndexKey>,
        reverse: bool,
        after: Option<&str>,
        count: Option<u64>,
    ) -> PyResult<Feed> {
        let (bounds, index) =
            (Bounds { eq, start, above, to, below, reverse, count }, self.index.get()?);
        let rows = index
            .lookup(after.into_iter().fold(bounds.lookup(index)?, Lookup::after))
            .map_err(Failure::from)?;
        Feed::new(py, &self.connection, async |_| Ok(Source::Rows(rows.into())))
    }

    fn __repr__(&self) -> String {
        format!("{:?}", self.index.peek())
    }
}
