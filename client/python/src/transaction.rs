//! Transactions. The loop that calls the program's function is in `_transact.py`.

#![allow(clippy::too_many_arguments)]

use std::sync::{Arc, Mutex};

use pyo3::prelude::*;
use tailrace_client::{self as client, Retries, Write};

use crate::appends::Content;
use crate::call::{Answer, Local, lock};
use crate::connection::Connection;
use crate::errors::Failure;
use crate::index::{Bounds, Index, IndexKey, Wanted};
use crate::records::Row;
use crate::tables::Table;
use crate::values::{Data, Many, Moment, RowKey, RowValue, extras};

struct Attempt {
    steps: client::Transaction,
    /// Their streams are found at the commit, so that an append is never awaited.
    records: Vec<(String, Content)>,
    retries: Retries,
}

/// It is empty during the commit, and once the transaction has ended.
type Slot = Arc<Mutex<Option<Attempt>>>;

/// What `Client.transact` gives its function. Reads wait, and writes and appends only take note of what is to be committed.
#[pyclass(frozen, module = "tailrace")]
pub struct Transaction {
    connection: Connection,
    slot: Local<Slot>,
}

fn ended() -> Failure {
    Failure::Own("Closed", "the transaction has ended".into())
}

fn with<T>(slot: &Slot, step: impl FnOnce(&mut Attempt) -> T) -> Result<T, Failure> {
    lock(slot).as_mut().map(step).ok_or_else(ended)
}

/// Reads are made in a transaction of their own, so that several can be under way. This gives the rows as the attempt has them.
fn include(
    slot: &Slot,
    reads: client::Transaction,
    table: &client::Table,
    keys: &[Vec<u8>],
) -> Result<Vec<Option<Row>>, Failure> {
    let rows = with(slot, |own| {
        own.steps.include_reads(reads);
        own.steps.get_many(table, keys)
    })??;
    Ok(rows.into_iter().map(|row| row.map(Row::from)).collect())
}

async fn read(
    client: &client::Client,
    slot: Slot,
    table: client::Table,
    keys: Vec<Vec<u8>>,
) -> Result<Vec<Option<Row>>, Failure> {
    let mut reads = client.transaction();
    reads.get_many_async(&table, &keys).await?;
    include(&slot, reads, &table, &keys)
}

impl Transaction {
    pub fn new(connection: &Connection) -> Result<Self, Failure> {
        let client = &connection.open()?.client;
        let attempt =
            Attempt { steps: client.transaction(), records: Vec::new(), retries: client.retries() };
        Ok(Self {
            connection: connection.clone(),
            slot: Local::new(Arc::new(Some(attempt).into())),
        })
    }

    fn slot(&self) -> Result<Slot, Failure> {
        self.slot.get().cloned()
    }

    fn write(&self, table: &Table, write: Write, if_version: Option<u64>) -> PyResult<()> {
        let write = if_version.into_iter().fold(write, Write::if_version);
        Ok(with(&self.slot()?, |own| own.steps.write(table.inner(), &write))?)
    }
}

#[pymethods]
impl Transaction {
    /// The row with this primary key, or None. It sees the transaction's own writes.
    fn get(&self, py: Python, table: &Table, key: RowKey) -> Answer {
        let (slot, table) = (self.slot()?, table.inner().clone());
        self.connection.call(py, async move |open| {
            Ok(read(&open.client, slot, table, vec![key.0.to_vec()]).await?.pop().flatten())
        })
    }

    /// For each key its row or None, in one round trip.
    fn get_many(&self, py: Python, table: &Table, keys: Many<RowKey>) -> Answer {
        let (slot, table, keys) = (
            self.slot()?,
            table.inner().clone(),
            Vec::from_iter(keys.0.into_iter().map(|key| key.0.to_vec())),
        );
        self.connection.call(py, async move |open| read(&open.client, slot, table, keys).await)
    }

    /// A list of what `Index.lookup` gives. The commit fails if one of those rows has changed, but not if another has come.
    #[pyo3(signature = (index, eq=Wanted(Vec::new()), *, start=None, above=None, to=None, below=None, reverse=false, count=None))]
    fn lookup(
        &self,
        py: Python,
        index: &Index,
        eq: Wanted,
        start: Option<IndexKey>,
        above: Option<IndexKey>,
        to: Option<IndexKey>,
        below: Option<IndexKey>,
        reverse: bool,
        count: Option<u64>,
    ) -> Answer {
        let (slot, index, bounds) = (
            self.slot()?,
            index.inner().clone(),
            Bounds { eq, start, above, to, below, reverse, count },
        );
        self.connection.call(py, async move |open| {
            let mut reads = open.client.transaction();
            let rows = reads.lookup_async(&index, bounds.lookup(&index)?).await?;
            let keys = Vec::from_iter(rows.iter().map(|row| row.key().to_vec()));
            Ok(Vec::from_iter(include(&slot, reads, index.table(), &keys)?.into_iter().flatten()))
        })
    }

    /// Like `Table.put`, with the commit.
    #[pyo3(signature = (table, row, *, key=None, if_version=None))]
    fn put(
        &self,
        table: &Table,
        row: RowValue,
        key: Option<RowKey>,
        if_version: Option<u64>,
    ) -> PyResult<()> {
        self.write(table, Write::put(&table.key_of(&row, key)?, &row.0), if_version)
    }

    /// Deletes the row with the commit, if there is one.
    #[pyo3(signature = (table, key, *, if_version=None))]
    fn delete(&self, table: &Table, key: RowKey, if_version: Option<u64>) -> PyResult<()> {
        self.write(table, Write::delete(&key.0), if_version)
    }

    /// Has the commit raise `ConditionFailed` unless the row has this version, or with 0 unless there is no row.
    fn check(&self, table: &Table, key: RowKey, version: u64) -> PyResult<()> {
        Ok(with(&self.slot()?, |own| own.steps.check(table.inner(), &key.0, version))?)
    }

    /// Like `Client.append`, with the commit.
    #[pyo3(signature = (stream, value, *, key=None, headers=None, timestamp=None))]
    fn append(
        &self,
        stream: String,
        value: Option<Data>,
        key: Option<Data>,
        headers: Option<&Bound<PyAny>>,
        timestamp: Option<Moment>,
    ) -> PyResult<()> {
        let content = Content { key, value, extras: extras(headers, timestamp)? };
        Ok(with(&self.slot()?, |own| own.records.push((stream, content)))?)
    }

    /// Commits it, or after a failure only its reads. Returns None, or for how many seconds to pause before the next attempt.
    fn _end(&self, py: Python, has_failed: bool) -> Answer {
        let slot = self.slot()?;
        self.connection.call(py, async move |open| {
            let Attempt { mut steps, records, mut retries } =
                lock(&slot).take().ok_or_else(ended)?;
            for (name, content) in records.iter().filter(|_| !has_failed) {
                steps.append(
                    content.draft(
                        &open
                            .target(name)
                            .await
                            .map_err(|error| Failure::of_write(error, None))?
                            .stream,
                    ),
                );
            }
            let Err(error) =
                if has_failed { steps.reads_only() } else { steps }.commit_async().await
            else {
                return Ok(None);
            };
            if error.kind() == client::ErrorKind::NoSuchStream {
                records.iter().for_each(|(name, _)| open.forget(name));
            }
            let pause = retries.pause_after(&error).ok_or(error)?;
            *lock(&slot) =
                Some(Attempt { steps: open.client.transaction(), records: Vec::new(), retries });
            Ok(Some(pause.as_secs_f64()))
        })
    }
}
