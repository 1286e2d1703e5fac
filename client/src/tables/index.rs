//! Secondary indexes, and lookups.

use std::fmt;
use std::sync::Arc;

use tailrace_tables_session::key::{self, KeyRange};
use tailrace_tables_session::{
    self as tables, Ending, IndexField, IndexId, Order, TableRequest, Tables,
};
use tailrace_wire::NodeId;

use super::Table;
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

impl KeyType {
    fn inner(self) -> key::KeyType {
        match self {
            Self::String => key::KeyType::String,
            Self::Integer => key::KeyType::Integer,
            Self::Float => key::KeyType::Float,
        }
    }

    fn of(inner: key::KeyType) -> Self {
        match inner {
            key::KeyType::String => Self::String,
            key::KeyType::Integer => Self::Integer,
            key::KeyType::Float => Self::Float,
        }
    }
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
        let (field, more, is_unique, is_local, is_backed_up) = Default::default();
        let (name, key_type, split_bytes) = (name.into(), key_type.inner(), 128 << 20);
        Self(tables::IndexSpec {
            name,
            field,
            key_type,
            more,
            is_unique,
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

    /// Sorts the rows that are equal so far by one more field, up to eight in all. Those that have no value there come last.
    pub fn then(mut self, path: &str, key_type: KeyType) -> Self {
        self.0.more.push(IndexField { path: path.into(), key_type: key_type.inner() });
        self
    }

    /// Has a write fail with [`ErrorKind::Duplicate`] if another row has its key. A row that lacks one of the fields equals no other.
    ///
    /// A transaction is judged by what it leaves, so it can hand a key from one row to another.
    pub fn unique(self) -> Self {
        Self(tables::IndexSpec { is_unique: true, ..self.0 })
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

/// A secondary index of a table. Cheap to clone.
#[derive(Clone)]
pub struct Index {
    pub(super) table: Table,
    pub(super) id: IndexId,
    pub(super) spec: Arc<tables::IndexSpec>,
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

    /// How its keys sort, or their first field.
    pub fn key_type(&self) -> KeyType {
        KeyType::of(self.spec.key_type)
    }

    /// All fields that its keys come from, in their order.
    pub fn fields(&self) -> impl Iterator<Item = (&str, KeyType)> {
        let more = self.spec.more.iter().map(|own| (&*own.path, KeyType::of(own.key_type)));
        self.field().map(|path| (path, self.key_type())).into_iter().chain(more)
    }

    /// Whether no two rows may have one key.
    pub fn is_unique(&self) -> bool {
        self.spec.is_unique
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
    pub fn check(&self, value: &[u8]) -> Result<(), Error> {
        let fits = self.field().map_or(Ok(()), |_| self.spec.encode_row(value, &mut Vec::new()));
        fits.map_err(|why| Error::new(ErrorKind::Invalid, why))
    }

    /// As the field with this number has it.
    #[inline]
    pub(super) fn encode(&self, number: usize, Key(key): Key) -> Result<Vec<u8>, Error> {
        let (mut bytes, name, fields) = (Vec::new(), self.name(), self.spec.more.len() + 1);
        if number >= fields {
            let text = format!(
                "the lookup gives keys for more fields than the {fields} of the index {name:?}"
            );
            return Err(Error::new(ErrorKind::Invalid, text));
        }
        self.spec.encode_given(number, key, &mut bytes).map(|()| bytes).map_err(|wanted| {
            let given = match key {
                key::Key::Text(text) => {
                    format!("{:?}", tables::field::quote(&String::from_utf8_lossy(text)))
                }
                key::Key::Integer(number) => number.to_string(),
                key::Key::Float(number) => number.to_string(),
            };
            let field = self
                .fields()
                .nth(number)
                .filter(|_| fields > 1)
                .map(|(path, _)| format!(" for {path:?}"));
            let text = format!(
                "the index {name:?} needs {wanted}{}, and {given} is not that",
                field.unwrap_or_default()
            );
            Error::new(ErrorKind::Invalid, text)
        })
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
        let (table, at) = (self.table.id(), at.map_or(Ok(Vec::new()), |key| self.encode(0, key))?);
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
    /// If a row does not fit, or two have one unique key, the error names them, and the index is dropped again.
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
            index.rows(KeyRange::nothing(), Order::Ascending, 1).next_in(mode).await.map(|_| index)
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
