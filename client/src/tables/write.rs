//! Puts and deletes.

use tailrace_client_machines::Fate;
use tailrace_client_machines::jobs::Job;
use tailrace_tables_session::note::HeldKey;
use tailrace_tables_session::{self as tables, EntryId, RowVersion, TableCalls, Writing};

use super::reply::Request;
use super::{Index, Key, Reply, Table};
use crate::driver::{Mode, blocking};
use crate::{Error, ErrorKind};

/// A put or a delete, with any condition and secondary keys.
#[derive(Clone, Debug)]
#[must_use]
pub struct Write<'a> {
    pub(super) key: &'a [u8],
    pub(super) value: Option<&'a [u8]>,
    pub(super) condition: Option<RowVersion>,
    keys: Vec<(&'a Index, Key<'a>)>,
}

impl<'a> Write<'a> {
    /// Makes the row, or replaces all of it. A key is 1 to 1,024 bytes, and a value may be 1,000,000.
    pub fn put(key: &'a [u8], value: &'a [u8]) -> Self {
        Self { value: Some(value), ..Self::delete(key) }
    }

    /// Deletes the row. If there is none, that is a condition which has failed.
    pub fn delete(key: &'a [u8]) -> Self {
        Self { key, value: None, condition: None, keys: Vec::new() }
    }

    /// Only if the row has this version, or with 0 only if there is no row. Otherwise the write
    /// fails with [`ErrorKind::ConditionFailed`], and [`Error::version`] says what it met.
    pub fn if_version(self, version: u64) -> Self {
        Self { condition: Some(RowVersion(version.min(u64::MAX - 1))), ..self }
    }

    /// Gives the row its key in an index that has no field. Each put has to give it anew: without
    /// one the row has no entry there. Reads and the change feed do not show these keys.
    pub fn index_key(mut self, index: &'a Index, key: impl Into<Key<'a>>) -> Self {
        self.keys.retain(|(other, _)| other.id != index.id);
        self.keys.push((index, key.into()));
        self
    }

    pub(super) fn given(&self, table: &Table) -> Result<Vec<u8>, Error> {
        let mut given = Vec::new();
        for &(index, key) in &self.keys {
            if index.table.id() != table.id() || index.field().is_some() {
                let text =
                    format!("the index {:?} has a field, or is another table's", index.name());
                return Err(Error::new(ErrorKind::Invalid, text));
            }
            HeldKey { index: index.id, id: EntryId(0), key: &index.encode(0, key)? }
                .put(&mut given);
        }
        Ok(given)
    }
}

fn finish(output: <Writing as Job<TableCalls>>::Output) -> Result<u64, Error> {
    match output {
        Ok(Ok(version)) => Ok(version.0),
        Ok(Err(version)) => Err(Error::unmet(version)),
        Err((failure, fate)) => Err(Error::failed(failure).with_fate(fate)),
    }
}

fn was_there(deleted: Result<u64, Error>) -> Result<bool, Error> {
    match deleted {
        Err(error) if error.kind() == ErrorKind::ConditionFailed => Ok(false),
        other => other.map(|_| true),
    }
}

impl Table {
    /// Makes or replaces a row, and returns its version. A row's versions only ever rise.
    #[inline]
    pub fn put(&self, key: &[u8], value: &[u8]) -> Result<u64, Error> {
        self.write(&Write::put(key, value))
    }

    /// Like [`put`](Self::put).
    pub async fn put_async(&self, key: &[u8], value: &[u8]) -> Result<u64, Error> {
        self.write_async(&Write::put(key, value)).await
    }

    /// Deletes a row, and returns whether there was one.
    pub fn delete(&self, key: &[u8]) -> Result<bool, Error> {
        was_there(self.write(&Write::delete(key)))
    }

    /// Like [`delete`](Self::delete).
    pub async fn delete_async(&self, key: &[u8]) -> Result<bool, Error> {
        was_there(self.write_async(&Write::delete(key)).await)
    }

    /// Makes a write, and returns its version.
    #[inline]
    pub fn write(&self, write: &Write) -> Result<u64, Error> {
        self.submit(write)?.wait()
    }

    /// Like [`write`](Self::write).
    pub async fn write_async(&self, write: &Write<'_>) -> Result<u64, Error> {
        self.submit_async(write).await?.await
    }

    /// Starts a write. It waits only while the client has 4,096 requests or 4 MiB in flight.
    ///
    /// A client's writes to one row take effect in their order, but for one that has failed as
    /// [`Unknown`](crate::Fate::Unknown). Those to different rows may not.
    #[inline]
    pub fn submit(&self, write: &Write) -> Result<Reply<u64>, Error> {
        blocking(self.start_write(Mode::Blocking, write))
    }

    /// Like [`submit`](Self::submit).
    pub async fn submit_async(&self, write: &Write<'_>) -> Result<Reply<u64>, Error> {
        self.start_write(Mode::Async, write).await
    }

    #[inline]
    async fn start_write(&self, mode: Mode, write: &Write<'_>) -> Result<Reply<u64>, Error> {
        let unwritten = |error: Error| error.with_fate(Fate::NotWritten);
        let (&Write { key, value, condition, .. }, given) =
            (write, write.given(self).map_err(unwritten)?);
        let write = tables::Write { key, value, given: &given, condition };
        let reply = Reply::start(&self.client, mode, |session| {
            let writing = Writing::start(session, self.id(), write).map_err(Error::refused)?;
            Ok(Request::Write(writing, finish))
        });
        reply.await.map_err(unwritten)
    }
}
