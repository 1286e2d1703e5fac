//! Secondary indexes, and lookups.

use std::fmt;
use std::ops::Bound;
use std::sync::Arc;

use tailrace_tables_session::key::{self, KeyRange};
use tailrace_tables_session::{self as tables, Ending, IndexId, Pages, TableRequest, Tables};
use tailrace_wire::NodeId;

use super::{Rows, Table};
use crate::driver::{Mode, blocking};
use crate::{Error, ErrorKind};

/// How an index's keys sort.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum KeyType {
    /// By their bytes, of which there may be 1,024.
    String,
    /// As signed numbers of 64 bits. Text that spells a whole number will do for one.
    Integer,
    /// As finite numbers of 64 bits. Text that spells a number will do for one.
    Float,
}

/// Where an index's entries are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum IndexPlacement {
    /// In indexlets, by key. A lookup asks few servers, and a new key costs a write a round trip.
    #[default]
    Global,
    /// Beside each tablet. Writes take no longer, and a lookup asks every tablet.
    Local,
}

/// How an indexlet gets its entries back after a failure. A local index is always rebuilt.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Recovery {
    /// From a scan of all tablets. That costs writes nothing.
    #[default]
    Rebuild,
    /// From a stream of its own, to which each new key is appended before its row.
    Backup,
}

/// A secondary key.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Key<'a>(key::Key<'a>);

impl<'a> From<&'a str> for Key<'a> {
    fn from(text: &'a str) -> Self {
        text.as_bytes().into()
    }
}

impl<'a> From<&'a [u8]> for Key<'a> {
    fn from(bytes: &'a [u8]) -> Self {
        Self(key::Key::Text(bytes))
    }
}

impl From<i64> for Key<'_> {
    fn from(number: i64) -> Self {
        Self(key::Key::Integer(number))
    }
}

impl From<f64> for Key<'_> {
    fn from(number: f64) -> Self {
        Self(key::Key::Float(number))
    }
}

/// What a new index is to be like.
#[derive(Clone, Debug)]
#[must_use]
pub struct IndexSpec(tables::IndexSpec);

impl IndexSpec {
    /// An index whose keys come from [`Write::index_key`](super::Write::index_key).
    pub fn new(name: &str, key_type: KeyType) -> Self {
        let key_type = match key_type {
            KeyType::String => key::KeyType::String,
            KeyType::Integer => key::KeyType::Integer,
            KeyType::Float => key::KeyType::Float,
        };
        let (field, is_local, is_backed_up, split_bytes) = (None, false, false, 128 << 20);
        Self(tables::IndexSpec {
            name: name.into(),
            field,
            key_type,
            is_local,
            is_backed_up,
            split_bytes,
        })
    }

    /// Takes the keys from this field of the rows, which must be JSON objects. The path may be
    /// dotted. A field that is missing, null or empty makes no entry.
    pub fn field(self, path: &str) -> Self {
        Self(tables::IndexSpec { field: Some(path.into()), ..self.0 })
    }

    /// The default is [`IndexPlacement::Global`].
    pub fn placement(self, placement: IndexPlacement) -> Self {
        Self(tables::IndexSpec { is_local: placement == IndexPlacement::Local, ..self.0 })
    }

    /// The default is [`Recovery::Rebuild`].
    pub fn recovery(self, recovery: Recovery) -> Self {
        Self(tables::IndexSpec { is_backed_up: recovery == Recovery::Backup, ..self.0 })
    }

    /// The memory at which an indexlet splits. The default is 128 MiB.
    pub fn split_bytes(self, split_bytes: u64) -> Self {
        Self(tables::IndexSpec { split_bytes, ..self.0 })
    }
}

/// Which rows to look up. An end that is not given is open.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Lookup<'a> {
    from: Bound<Key<'a>>,
    to: Bound<Key<'a>>,
    count: u64,
}

impl<'a> Lookup<'a> {
    /// Every row that has a key.
    pub fn all() -> Self {
        Self { from: Bound::Unbounded, to: Bound::Unbounded, count: u64::MAX }
    }

    /// The rows with this key.
    pub fn equal(key: impl Into<Key<'a>>) -> Self {
        let key = key.into();
        Self::all().from(key).to(key)
    }

    /// Starts with this key.
    pub fn from(self, key: impl Into<Key<'a>>) -> Self {
        Self { from: Bound::Included(key.into()), ..self }
    }

    /// Starts after this key.
    pub fn above(self, key: impl Into<Key<'a>>) -> Self {
        Self { from: Bound::Excluded(key.into()), ..self }
    }

    /// Ends with this key.
    pub fn to(self, key: impl Into<Key<'a>>) -> Self {
        Self { to: Bound::Included(key.into()), ..self }
    }

    /// Ends before this key.
    pub fn below(self, key: impl Into<Key<'a>>) -> Self {
        Self { to: Bound::Excluded(key.into()), ..self }
    }

    /// Ends after this many rows at most.
    pub fn count(self, count: u64) -> Self {
        Self { count, ..self }
    }
}

/// A secondary index of a table. Cheap to clone.
#[derive(Clone)]
pub struct Index {
    pub(super) table: Table,
    pub(super) id: IndexId,
    spec: Arc<tables::IndexSpec>,
}

impl fmt::Debug for Index {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Index({:?} of {:?})", self.name(), self.table.name())
    }
}

impl Index {
    pub(super) fn new(table: &Table, index: &tables::Index) -> Self {
        Self { table: table.clone(), id: index.id, spec: Arc::new(index.spec.clone()) }
    }

    /// The name that it was made with.
    pub fn name(&self) -> &str {
        &self.spec.name
    }

    /// The field that its keys come from, unless writers give them.
    pub fn field(&self) -> Option<&str> {
        self.spec.field.as_deref()
    }

    /// How its keys sort.
    pub fn key_type(&self) -> KeyType {
        match self.spec.key_type {
            key::KeyType::String => KeyType::String,
            key::KeyType::Integer => KeyType::Integer,
            key::KeyType::Float => KeyType::Float,
        }
    }

    /// Where its entries are.
    pub fn placement(&self) -> IndexPlacement {
        if self.spec.is_local { IndexPlacement::Local } else { IndexPlacement::Global }
    }

    /// How it gets over a failure.
    pub fn recovery(&self) -> Recovery {
        let is_backed_up = self.spec.is_backed_up && !self.spec.is_local;
        if is_backed_up { Recovery::Backup } else { Recovery::Rebuild }
    }

    /// Whether a row with this value would fit the index. A write of one that does not is refused.
    /// Whether a row with this value would fit the index.
    pub fn check(&self, value: &[u8]) -> Result<(), Error> {
        let Some(path) = self.field() else { return Ok(()) };
        tables::field::find(value, &[Some(path)])
            .and_then(|fields| self.spec.encode_field(fields[0], &mut Vec::new()))
            .map_err(|why| Error::new(ErrorKind::Invalid, why))
    }

    #[inline]
    pub(super) fn encode(&self, Key(key): Key) -> Result<Vec<u8>, Error> {
        let mut bytes = Vec::new();
        self.spec.key_type.encode(key, &mut bytes).map(|()| bytes).map_err(|wanted| {
            let given = match key {
                key::Key::Text(text) => {
                    format!("{:?}", tables::field::quote(&String::from_utf8_lossy(text)))
                }
                key::Key::Integer(number) => number.to_string(),
                key::Key::Float(number) => number.to_string(),
            };
            let text =
                format!("the index {:?} needs {wanted}, and {given} is not that", self.name());
            Error::new(ErrorKind::Invalid, text)
        })
    }

    /// The rows, by their keys and then by their primary keys. Nothing is asked before the first is.
    ///
    /// A row that has a key in the range for all of the lookup is found, and a row that is found had
    /// its key at some moment of it. None comes twice under one key.
    #[inline]
    pub fn lookup(&self, Lookup { from, to, count }: Lookup) -> Result<Rows, Error> {
        let encode = |end| match end {
            Bound::Included(key) => self.encode(key).map(Bound::Included),
            Bound::Excluded(key) => self.encode(key).map(Bound::Excluded),
            Bound::Unbounded => Ok(Bound::Unbounded),
        };
        Ok(self.rows(KeyRange::between(encode(from)?, encode(to)?), count))
    }

    #[inline]
    fn rows(&self, range: KeyRange, count: u64) -> Rows {
        let (client, ids) = (&self.table.client, (self.table.id(), self.id));
        let pages = Pages::lookup(&mut client.driver.lock().session, ids, range, count);
        Rows::new(client, pages)
    }

    /// Has an indexlet start at this key, while the index serves.
    pub fn split<'a>(&self, at: impl Into<Key<'a>>) -> Result<(), Error> {
        blocking(self.reshape(Mode::Blocking, Some(at.into()), None))
    }

    /// Like [`split`](Self::split).
    pub async fn split_async<'a>(&self, at: impl Into<Key<'a>>) -> Result<(), Error> {
        self.reshape(Mode::Async, Some(at.into()), None).await
    }

    /// Moves the indexlet that has this key, or with `None` the first, while the index serves.
    pub fn move_indexlet(&self, at: Option<Key>, node: u32) -> Result<(), Error> {
        blocking(self.reshape(Mode::Blocking, at, Some(NodeId(node))))
    }

    /// Like [`move_indexlet`](Self::move_indexlet).
    pub async fn move_indexlet_async(&self, at: Option<Key<'_>>, node: u32) -> Result<(), Error> {
        self.reshape(Mode::Async, at, Some(NodeId(node))).await
    }

    async fn reshape(
        &self,
        mode: Mode,
        at: Option<Key<'_>>,
        to: Option<NodeId>,
    ) -> Result<(), Error> {
        let (table, at) = (self.table.id(), at.map_or(Ok(Vec::new()), |key| self.encode(key))?);
        let table_request = match to {
            Some(node) => TableRequest::Move(table, self.id, at, node),
            None => TableRequest::Split(table, self.id, at),
        };
        self.table.client.table_request(mode, Some(table_request)).await.map(drop)
    }
}

impl Table {
    /// Makes an index, unless there is one with this name and these settings, and waits until it has
    /// the rows that are there. Reads and writes go on meanwhile.
    ///
    /// If a row does not fit, the error names it, and the index is dropped again.
    pub fn create_index(&self, spec: &IndexSpec) -> Result<Index, Error> {
        blocking(self.build_index(Mode::Blocking, spec))
    }

    /// Like [`create_index`](Self::create_index).
    pub async fn create_index_async(&self, spec: &IndexSpec) -> Result<Index, Error> {
        self.build_index(Mode::Async, spec).await
    }

    /// The index of this name, or [`ErrorKind::NoSuchIndex`].
    pub fn index(&self, name: &str) -> Result<Index, Error> {
        self.index_in(&*blocking(self.renew(Mode::Blocking, None))?, name)
    }

    /// Like [`index`](Self::index).
    pub async fn index_async(&self, name: &str) -> Result<Index, Error> {
        self.index_in(&*self.renew(Mode::Async, None).await?, name)
    }

    /// Its indexes, oldest first.
    pub fn indexes(&self) -> Result<Vec<Index>, Error> {
        Ok(self.indexes_in(&*blocking(self.renew(Mode::Blocking, None))?))
    }

    /// Like [`indexes`](Self::indexes).
    pub async fn indexes_async(&self) -> Result<Vec<Index>, Error> {
        Ok(self.indexes_in(&*self.renew(Mode::Async, None).await?))
    }

    /// Drops an index, if it is still there.
    pub fn drop_index(&self, index: &Index) -> Result<(), Error> {
        let table_request = TableRequest::DropIndex(index.table.id(), index.id);
        blocking(self.client.table_request(Mode::Blocking, Some(table_request))).map(drop)
    }

    /// Like [`drop_index`](Self::drop_index).
    pub async fn drop_index_async(&self, index: &Index) -> Result<(), Error> {
        self.client
            .table_request(Mode::Async, Some(TableRequest::DropIndex(index.table.id(), index.id)))
            .await
            .map(drop)
    }

    fn indexes_in(&self, table: &tables::Table) -> Vec<Index> {
        table.listed().map(|index| Index::new(self, index)).collect()
    }

    fn index_in(&self, table: &tables::Table, name: &str) -> Result<Index, Error> {
        table.named(name).map(|index| Index::new(self, index)).ok_or_else(|| {
            let text = format!("the table {:?} has no index named {name:?}", self.name());
            Error::new(ErrorKind::NoSuchIndex, text)
        })
    }

    async fn build_index(&self, mode: Mode, IndexSpec(spec): &IndexSpec) -> Result<Index, Error> {
        let built = async {
            let table =
                self.renew(mode, Some(TableRequest::CreateIndex(self.id(), spec.clone()))).await?;
            let index = self.index_in(&table, &spec.name)?;
            // Only the tablets know when a local index is built, and a lookup waits for them all.
            index.rows(KeyRange::nothing(), 1).next_in(mode).await.map(|_| index)
        };
        let result = built.await;
        let cluster = self.client.driver.lock().session.cluster().clone();
        let index =
            Tables::of(&cluster).get(self.id()).ok().and_then(|table| table.named(&spec.name));
        if let Some(failed) = index.filter(|index| matches!(index.ending, Some(Ending::Failed(_))))
        {
            self.client
                .table_request(mode, Some(TableRequest::DropIndex(self.id(), failed.id)))
                .await?;
        }
        result
    }
}
