//! Tables: making, finding and dropping them.

mod changes;
mod index;
mod lookup;
mod reply;
mod rows;
mod stats;
mod token;
mod transaction;
mod write;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tailrace_client_machines::jobs::CatchingUp;
use tailrace_tables_session::{self as tables, TableAdmin, TableId, TableRequest, Tables, field};
use tailrace_wire::ClusterState;

pub use self::changes::{Change, Changes};
pub use self::index::{Index, IndexPlacement, IndexSpec, Key, KeyType, Recovery};
pub use self::lookup::Lookup;
pub use self::reply::Reply;
pub use self::rows::{Row, Rows};
pub use self::stats::{IndexStats, PartStats, TableStats};
pub use self::transaction::{Retries, Transaction};
pub use self::write::Write;
use crate::driver::{Mode, blocking};
use crate::{Client, Error, ErrorKind};

/// What a new table is to be like.
#[derive(Clone, Debug)]
#[must_use]
pub struct TableSpec(tables::TableSpec);

impl TableSpec {
    /// A name is 1 to 255 bytes without control characters.
    pub fn new(name: &str) -> Self {
        let (name, tablet_bytes) = (name.into(), 1 << 30);
        Self(tables::TableSpec { name, key_field: None, tablets: None, tablet_bytes, ttl_ns: None })
    }

    /// Where [`Table::key_of`] finds a JSON row's primary key. The path may be dotted.
    pub fn key_field(self, path: &str) -> Self {
        Self(tables::TableSpec { key_field: Some(path.into()), ..self.0 })
    }

    /// From 1 to 256, for good. The default is two for each node.
    pub fn tablets(self, count: u16) -> Self {
        Self(tables::TableSpec { tablets: Some(count), ..self.0 })
    }

    /// The memory at which a tablet takes no more rows. The default is 1 GiB.
    pub fn tablet_bytes(self, tablet_bytes: u64) -> Self {
        Self(tables::TableSpec { tablet_bytes, ..self.0 })
    }

    /// Has each row deleted once this long has passed since its last write, by the log's clock.
    pub fn ttl(self, ttl: Duration) -> Self {
        Self(tables::TableSpec {
            ttl_ns: Some(ttl.as_nanos().try_into().unwrap_or(u64::MAX)),
            ..self.0
        })
    }
}

/// A table, and the client that it was found by. Cheap to clone.
///
/// Gets, puts and deletes are linearizable. A write that the client has to send again is applied once.
#[derive(Clone)]
pub struct Table {
    client: Client,
    /// As it was found. Only what never changes is read from it.
    found: Arc<tables::Table>,
}

impl fmt::Debug for Table {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Table({:?})", self.name())
    }
}

impl Table {
    #[inline]
    fn id(&self) -> TableId {
        self.found.id
    }

    /// The name that it was made with.
    pub fn name(&self) -> &str {
        &self.found.spec.name
    }

    /// The field of a JSON row that has its primary key, if the table names one.
    pub fn key_field(&self) -> Option<&str> {
        self.found.spec.key_field.as_deref()
    }

    /// For how long a row lasts after its last write, if rows expire.
    pub fn ttl(&self) -> Option<Duration> {
        self.found.spec.ttl_ns.map(Duration::from_nanos)
    }

    /// The primary key of a JSON row: the text of its key field, or a number as it is spelled.
    pub fn key_of(&self, row: &[u8]) -> Result<Vec<u8>, Error> {
        let path = self.key_field().ok_or_else(|| "the table has no key field".to_owned());
        let key = path.and_then(|path| field::primary_key(row, path));
        key.map(|key| key.into_owned().into()).map_err(|why| Error::new(ErrorKind::Invalid, why))
    }

    /// As it is now, after any `table_request` has been met.
    async fn renew(
        &self,
        mode: Mode,
        table_request: Option<TableRequest>,
    ) -> Result<Arc<tables::Table>, Error> {
        let cluster = self.client.table_request(mode, table_request).await?;
        Tables::of(&cluster).get(self.id()).cloned().map_err(Error::refused)
    }
}

impl Client {
    /// Makes a table, unless there is one with this name and these settings.
    pub fn create_table(&self, spec: &TableSpec) -> Result<Table, Error> {
        blocking(self.find_table(Mode::Blocking, &spec.0.name, Some(spec)))
    }

    /// Like [`create_table`](Self::create_table).
    pub async fn create_table_async(&self, spec: &TableSpec) -> Result<Table, Error> {
        self.find_table(Mode::Async, &spec.0.name, Some(spec)).await
    }

    /// The table of this name, or [`ErrorKind::NoSuchTable`].
    pub fn table(&self, name: &str) -> Result<Table, Error> {
        blocking(self.find_table(Mode::Blocking, name, None))
    }

    /// Like [`table`](Self::table).
    pub async fn table_async(&self, name: &str) -> Result<Table, Error> {
        self.find_table(Mode::Async, name, None).await
    }

    /// All tables, oldest first.
    pub fn tables(&self) -> Result<Vec<Table>, Error> {
        blocking(self.all_tables(Mode::Blocking))
    }

    /// Like [`tables`](Self::tables).
    pub async fn tables_async(&self) -> Result<Vec<Table>, Error> {
        self.all_tables(Mode::Async).await
    }

    /// Drops a table with its rows and indexes, if it is still there.
    pub fn drop_table(&self, table: &Table) -> Result<(), Error> {
        blocking(self.table_request(Mode::Blocking, Some(TableRequest::DropTable(table.id()))))
            .map(drop)
    }

    /// Like [`drop_table`](Self::drop_table).
    pub async fn drop_table_async(&self, table: &Table) -> Result<(), Error> {
        self.table_request(Mode::Async, Some(TableRequest::DropTable(table.id()))).await.map(drop)
    }

    /// Returns a state that has met the table request, and every table request that was met before the call.
    async fn table_request(
        &self,
        mode: Mode,
        table_request: Option<TableRequest>,
    ) -> Result<Arc<ClusterState>, Error> {
        let outcome = match table_request {
            Some(table_request) => {
                self.run(mode, |session| TableAdmin::start(session, table_request)).await
            }
            None => self.run(mode, CatchingUp::start).await.map(drop),
        };
        outcome.map_err(Error::failed)?;
        Ok(self.driver.lock().session.cluster().clone())
    }

    async fn find_table(
        &self,
        mode: Mode,
        name: &str,
        spec: Option<&TableSpec>,
    ) -> Result<Table, Error> {
        let cluster = self
            .table_request(mode, spec.map(|spec| TableRequest::CreateTable(spec.0.clone())))
            .await?;
        let absent =
            || Error::new(ErrorKind::NoSuchTable, format!("there is no table named {name:?}"));
        let found = Tables::of(&cluster).named(name).ok_or_else(absent)?.clone();
        Ok(Table { client: self.clone(), found })
    }

    async fn all_tables(&self, mode: Mode) -> Result<Vec<Table>, Error> {
        let all = Tables::of(&*self.table_request(mode, None).await?).all.clone();
        Ok(all.into_iter().map(|found| Table { client: self.clone(), found }).collect())
    }
}
