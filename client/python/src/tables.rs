//! Tables.

use pyo3::prelude::*;
use tailrace_client::{self as client, Error, ErrorKind, IndexSpec, KeyType, Reply, Write};

use crate::call::{Answer, Local};
use crate::connection::Connection;
use crate::errors::Failure;
use crate::feed::Feed;
use crate::index::Index;
use crate::records::Row;
use crate::source::Source;
use crate::values::{Many, NOTHING, RowKey, RowValue};

/// A table. Its gets, puts and deletes are linearizable.
#[pyclass(frozen, module = "tailrace")]
pub struct Table {
    connection: Connection,
    table: Local<client::Table>,
}

impl Table {
    pub fn new(connection: Connection, table: client::Table) -> Self {
        Self { connection, table: Local::new(table) }
    }

    fn call<T, F>(&self, py: Python, call: impl FnOnce(client::Table) -> F) -> Answer
    where
        T: for<'py> IntoPyObject<'py> + Send + 'static,
        F: Future<Output = Result<T, Failure>> + Send + 'static,
    {
        self.connection.call(py, |_| call(self.table.peek().clone()))
    }

    pub fn inner(&self) -> &client::Table {
        self.table.peek()
    }

    pub fn key_of(&self, row: &RowValue, given: Option<RowKey>) -> Result<Vec<u8>, Failure> {
        let table = self.table.peek();
        match (given, table.key_field()) {
            (Some(key), _) => Ok(key.0.to_vec()),
            (None, Some(_)) => Ok(table.key_of(&row.0)?),
            (None, None) => {
                Err(Failure::invalid("the table has no key field, so a put needs key="))
            }
        }
    }
}

fn key_type(name: &str) -> Result<KeyType, Failure> {
    match name {
        "string" => Ok(KeyType::String),
        "integer" => Ok(KeyType::Integer),
        "float" => Ok(KeyType::Float),
        _ => Err(Failure::invalid(format!("{name:?} is no type: choose string, integer or float"))),
    }
}

/// Returns the versions of the writes before the first that fails.
async fn put_all(
    table: &client::Table,
    rows: &[(Vec<u8>, RowValue)],
) -> (Vec<u64>, Result<(), Error>) {
    let (mut replies, mut versions, mut result) = (Vec::<Reply<u64>>::new(), Vec::new(), Ok(()));
    for (key, value) in rows {
        match table.submit_async(&Write::put(key, &value.0)).await {
            Ok(reply) => replies.push(reply),
            Err(error) => {
                result = Err(error);
                break;
            }
        }
    }
    for reply in replies {
        match reply.await {
            Ok(version) => versions.push(version),
            Err(error) => return (versions, Err(error)),
        }
    }
    (versions, result)
}

#[pymethods]
impl Table {
    /// The name that it was made with.
    #[getter]
    fn name(&self) -> &str {
        self.table.peek().name()
    }

    /// The field of a row that has its primary key, if the table names one.
    #[getter]
    fn key_field(&self) -> Option<&str> {
        self.table.peek().key_field()
    }

    /// The row with this primary key, or None.
    fn get(&self, py: Python, key: RowKey) -> Answer {
        self.call(py, async move |table| Ok(table.get_async(&key.0).await?.map(Row::from)))
    }

    /// For each key its row or None. All tablets are asked at once.
    fn get_many(&self, py: Python, keys: Many<RowKey>) -> Answer {
        let keys = Vec::from_iter(keys.0.into_iter().map(|key| key.0));
        self.call(py, async move |table| {
            Ok(Vec::from_iter(
                table.get_many_async(&keys).await?.into_iter().map(|row| row.map(Row::from)),
            ))
        })
    }

    /// Makes or replaces a row, and returns its version. A dict is stored as JSON. `key` is for a table without a key field.
    ///
    /// With `if_version` it raises `ConditionFailed` unless the row has that version, or with 0 unless there is no row.
    #[pyo3(signature = (row, *, key=None, if_version=None))]
    fn put(
        &self,
        py: Python,
        row: RowValue,
        key: Option<RowKey>,
        if_version: Option<u64>,
    ) -> Answer {
        let key = self.key_of(&row, key)?;
        self.call(py, async move |table| {
            let write = if_version.into_iter().fold(Write::put(&key, &row.0), Write::if_version);
            Ok(table.write_async(&write).await?)
        })
    }

    /// Puts many rows at once, and returns their versions. It is not atomic: after a failure, the exception's
    /// `acknowledged` says how many of the first rows are written, and later ones may be.
    fn put_many(&self, py: Python, rows: Many<RowValue>) -> Answer {
        let keyed = rows.0.into_iter().map(|row| Ok((self.key_of(&row, None)?, row)));
        let rows = keyed.collect::<Result<Vec<_>, Failure>>()?;
        self.call(py, async move |table| match put_all(&table, &rows).await {
            (versions, Ok(())) => Ok(versions),
            (versions, Err(error)) => Err(Failure::of_write(error, Some(versions.len()))),
        })
    }

    /// Deletes a row, and returns whether there was one. `if_version` is as for `put`.
    #[pyo3(signature = (key, *, if_version=None))]
    fn delete(&self, py: Python, key: RowKey, if_version: Option<u64>) -> Answer {
        self.call(py, async move |table| {
            let write = if_version.into_iter().fold(Write::delete(&key.0), Write::if_version);
            match table.write_async(&write).await {
                Err(error)
                    if error.kind() == ErrorKind::ConditionFailed && if_version.is_none() =>
                {
                    Ok(false)
                }
                deleted => Ok(deleted.map(|_| true)?),
            }
        })
    }

    /// An iterator over every row, in no useful order.
    fn scan(&self, py: Python) -> PyResult<Feed> {
        Feed::new(py, &self.connection, |_| {
            std::future::ready(Ok(Source::Rows(self.table.peek().scan().into())))
        })
    }

    /// An endless iterator over the changes from now on. With `snapshot` it first gives the rows as they are.
    /// With `after` it goes on from another's `token`.
    #[pyo3(signature = (*, snapshot=false, after=None))]
    fn changes(&self, py: Python, snapshot: bool, after: Option<String>) -> PyResult<Feed> {
        let table = self.table.get()?.clone();
        Feed::new(py, &self.connection, async move |_| {
            let changes = match after {
                Some(position) => table.changes_after_async(&position).await,
                None if snapshot => table.snapshot_and_changes_async().await,
                None => table.changes_async().await,
            };
            Ok(Source::Changes(changes?))
        })
    }

    /// Makes an index on a field, unless there is one with this name and these settings, and waits until it has all rows.
    /// `type` is "string", "integer" or "float".
    ///
    /// `then` has pairs of a field and a type, to sort by after that. With `unique`, a write raises `Duplicate` if another row has its key.
    #[pyo3(signature = (name, *, field, r#type="string", then=None, unique=false))]
    fn create_index(
        &self,
        py: Python,
        name: &str,
        field: &str,
        r#type: &str,
        then: Option<Vec<(String, String)>>,
        unique: bool,
    ) -> Answer {
        let mut spec = IndexSpec::new(name, key_type(r#type)?).field(field);
        for (path, name) in then.into_iter().flatten() {
            spec = spec.then(&path, key_type(&name)?);
        }
        let (spec, connection) =
            (if unique { spec.unique() } else { spec }, self.connection.clone());
        self.call(py, async move |table| {
            Ok(Index::new(connection, table.create_index_async(&spec).await?))
        })
    }

    /// The index of this name.
    fn index(&self, py: Python, name: String) -> Answer {
        let connection = self.connection.clone();
        self.call(py, async move |table| {
            Ok(Index::new(connection, table.index_async(&name).await?))
        })
    }

    /// Its indexes, oldest first.
    fn indexes(&self, py: Python) -> Answer {
        let connection = self.connection.clone();
        self.call(py, async move |table| {
            Ok(Vec::from_iter(
                table
                    .indexes_async()
                    .await?
                    .into_iter()
                    .map(|index| Index::new(connection.clone(), index)),
            ))
        })
    }

    /// Drops the index of this name.
    fn drop_index(&self, py: Python, name: String) -> Answer {
        self.call(py, async move |table| {
            Ok(table.drop_index_async(&table.index_async(&name).await?).await.map(|()| NOTHING)?)
        })
    }

    fn __repr__(&self) -> String {
        format!("{:?}", self.table.peek())
    }
}
