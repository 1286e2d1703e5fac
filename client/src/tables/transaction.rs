//! Transactions over rows and streams.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tailrace_client_machines::Fate;
use tailrace_tables_session::limits::TRANSACTION_ROWS_MAX;
use tailrace_tables_session::step::{Effect, Step};
use tailrace_tables_session::{
    self as tables, Abort, Committing, RowVersion, Steps, TableId, refusal,
};
use tailrace_wire::Monotonic;
use tailrace_wire::record::{Records, check_entry, encode_entry};

use super::{Index, Lookup, Row, Table, Write};
use crate::driver::{Mode, blocking};
use crate::running::Running;
use crate::{Client, Draft, Error, ErrorKind};

const FIRST_PAUSE_MAX: Duration = Duration::from_micros(200);
const PAUSE_MAX: Duration = Duration::from_millis(50);

/// What a transaction has done with a row.
#[derive(Default)]
struct Touched {
    /// What it has found, if it has read it.
    read: Option<Option<Row>>,
    /// The version that its program has named.
    condition: Option<RowVersion>,
    effect: Effect<Vec<u8>>,
    given: Vec<u8>,
}

/// Reads and writes rows of any tables, and appends to any streams: all or nothing, and strictly serializable.
///
/// Nothing is locked or sent before [`commit`](Self::commit), so dropping it undoes all. Until then its reads may be from
/// different moments, and the commit fails if so. [`Client::transact`] takes care of that.
pub struct Transaction {
    client: Client,
    tables: BTreeMap<TableId, Table>,
    rows: BTreeMap<(TableId, Vec<u8>), Touched>,
    /// Encoded, each as an entry of its own.
    records: Vec<u8>,
    /// Of the first step that could not be taken. The commit fails with it.
    failure: Option<Error>,
}

impl fmt::Debug for Transaction {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Transaction({} rows)", self.rows.len())
    }
}

impl Touched {
    fn version_read(&self) -> Option<RowVersion> {
        self.read.as_ref().map(|row| RowVersion(row.as_ref().map_or(0, Row::version)))
    }

    fn current(&self, key: &[u8]) -> Option<Row> {
        let version = self.version_read().unwrap_or_default();
        match &self.effect {
            Effect::Check => self.read.clone().flatten(),
            Effect::Delete => None,
            Effect::Put(value) => {
                Some(Row(tables::Row { key: key.into(), value: value.clone(), version }))
            }
        }
    }
}

impl Transaction {
    /// A table's id means nothing in another cluster.
    fn check_client(&self, table: &Table) -> Result<(), Error> {
        let text = || {
            format!(
                "the table {:?} was opened by another client than the transaction's",
                table.name()
            )
        };
        Arc::ptr_eq(&self.client.driver, &table.client.driver)
            .then_some(())
            .ok_or_else(|| Error::new(ErrorKind::Invalid, text()))
    }

    fn touch(&mut self, table: &Table, key: &[u8]) -> &mut Touched {
        _ = self.check_client(table).map_err(|error| self.fail(error));
        self.tables.entry(table.id()).or_insert_with(|| table.clone());
        self.rows.entry((table.id(), key.into())).or_default()
    }

    fn fail(&mut self, error: Error) {
        self.failure.get_or_insert(error.with_fate(Fate::NotWritten));
    }

    /// The row with this primary key, with the transaction's own writes. The commit fails if it has changed, or has come to be.
    pub fn get(&mut self, table: &Table, key: &[u8]) -> Result<Option<Row>, Error> {
        Ok(self.get_many(table, &[key])?.pop().flatten())
    }

    /// Like [`get`](Self::get).
    pub async fn get_async(&mut self, table: &Table, key: &[u8]) -> Result<Option<Row>, Error> {
        Ok(self.get_many_async(table, &[key]).await?.pop().flatten())
    }

    /// The same for several rows, in one round trip.
    pub fn get_many(
        &mut self,
        table: &Table,
        keys: &[impl AsRef<[u8]>],
    ) -> Result<Vec<Option<Row>>, Error> {
        blocking(self.get_in(Mode::Blocking, table, keys))
    }

    /// Like [`get_many`](Self::get_many).
    pub async fn get_many_async(
        &mut self,
        table: &Table,
        keys: &[impl AsRef<[u8]>],
    ) -> Result<Vec<Option<Row>>, Error> {
        self.get_in(Mode::Async, table, keys).await
    }

    async fn get_in(
        &mut self,
        mode: Mode,
        table: &Table,
        keys: &[impl AsRef<[u8]>],
    ) -> Result<Vec<Option<Row>>, Error> {
        self.check_client(table)?;
        let is_known = |own: &Touched| own.read.is_some() || own.effect.writes();
        let unread = keys
            .iter()
            .map(AsRef::as_ref)
            .filter(|&key| !self.rows.get(&(table.id(), key.into())).is_some_and(is_known));
        let unread = Vec::from_iter(unread);
        let rows =
            if unread.is_empty() { Vec::new() } else { table.get_many_in(mode, &unread).await? };
        for (key, row) in unread.iter().zip(rows) {
            self.touch(table, key).read.get_or_insert(row);
        }
        Ok(keys.iter().map(AsRef::as_ref).map(|key| self.touch(table, key).current(key)).collect())
    }

    /// The rows that a lookup finds. The commit fails if one of those has changed, but not if another has come into the range.
    ///
    /// The index does not have the transaction's own writes. A row that it has written comes as it has left it, in its old place.
    pub fn lookup(&mut self, index: &Index, lookup: Lookup) -> Result<Vec<Row>, Error> {
        blocking(self.lookup_in(Mode::Blocking, index, lookup))
    }

    /// Like [`lookup`](Self::lookup).
    pub async fn lookup_async(
        &mut self,
        index: &Index,
        lookup: Lookup<'_>,
    ) -> Result<Vec<Row>, Error> {
        self.lookup_in(Mode::Async, index, lookup).await
    }

    async fn lookup_in(
        &mut self,
        mode: Mode,
        index: &Index,
        lookup: Lookup<'_>,
    ) -> Result<Vec<Row>, Error> {
        self.check_client(&index.table)?;
        let (mut rows, mut found) = (index.lookup(lookup)?, Vec::new());
        while let Some(row) = rows.next_in(mode).await? {
            let (key, own) = (row.key().to_vec(), self.touch(&index.table, row.key()));
            own.read.get_or_insert(Some(row));
            found.extend(own.current(&key));
            if self.rows.len() > TRANSACTION_ROWS_MAX {
                return Err(Error::refused(refusal::TRANSACTION_TOO_LARGE));
            }
        }
        Ok(found)
    }

    /// Has a row's read by another transaction count as its own, unless it has read or written that row. So reads can be made side by side.
    pub fn include_reads(&mut self, other: Self) {
        for ((table, key), read) in
            other.rows.into_iter().filter_map(|(row, own)| Some((row, own.read?)))
        {
            let own = self.touch(&other.tables[&table], &key);
            if !own.effect.writes() {
                own.read.get_or_insert(read);
            }
        }
    }

    /// Makes the row, or replaces all of it.
    pub fn put(&mut self, table: &Table, key: &[u8], value: &[u8]) {
        self.write(table, &Write::put(key, value));
    }

    /// Deletes the row, if there is one.
    pub fn delete(&mut self, table: &Table, key: &[u8]) {
        self.write(table, &Write::delete(key));
    }

    /// Either, with any secondary keys. A condition is a [`check`](Self::check).
    pub fn write(&mut self, table: &Table, write: &Write) {
        write.condition.into_iter().for_each(|version| self.check(table, write.key, version.0));
        match write.given(table) {
            Ok(given) => {
                let own = self.touch(table, write.key);
                (own.effect, own.given) =
                    (write.value.map_or(Effect::Delete, |value| Effect::Put(value.into())), given);
            }
            Err(error) => self.fail(error),
        }
    }

    /// Has the commit fail with [`ErrorKind::ConditionFailed`] unless the row has this version before it, or with 0 unless there is no row.
    pub fn check(&mut self, table: &Table, key: &[u8], version: u64) {
        let version = RowVersion(version.min(u64::MAX - 1));
        if self
            .touch(table, key)
            .condition
            .replace(version)
            .is_some_and(|earlier| earlier != version)
        {
            let text = "the transaction names two versions for it, and both are those from before its first step";
            self.fail(Error::new(ErrorKind::Invalid, text).in_row(table.name(), key));
        }
    }

    /// Appends a record with the commit. The records of one transaction are one atomic entry.
    pub fn append(&mut self, Draft(draft): Draft) {
        match check_entry([draft].into_iter()) {
            Ok(()) => encode_entry(&mut self.records, [draft].into_iter(), false),
            Err(refusal) => self.fail(Error::refused(refusal)),
        }
    }

    /// Makes one attempt. After [`ErrorKind::Conflict`] nothing is written. Any other error says what is known of its [`Fate`](crate::Fate).
    pub fn commit(self) -> Result<(), Error> {
        blocking(self.commit_in(Mode::Blocking))
    }

    /// Like [`commit`](Self::commit). If the future is dropped, the outcome is unknown, and the rows may be locked for a second.
    pub async fn commit_async(self) -> Result<(), Error> {
        self.commit_in(Mode::Async).await
    }

    /// The same reads, and nothing else. Its commit shows that they were all true at one moment.
    #[must_use]
    pub fn reads_only(mut self) -> Self {
        self.rows.retain(|_, own| own.read.is_some());
        self.rows
            .values_mut()
            .for_each(|own| *own = Touched { read: own.read.take(), ..Touched::default() });
        Self { records: Vec::new(), failure: None, ..self }
    }

    async fn commit_in(self, mode: Mode) -> Result<(), Error> {
        let result = self.attempt(mode).await;
        // Reads that are out of date may be the cause of these.
        let kinds = [ErrorKind::ConditionFailed, ErrorKind::Duplicate, ErrorKind::Invalid];
        if result.as_ref().is_err_and(|error| kinds.contains(&error.kind())) {
            self.reads_only().attempt(mode).await?;
        }
        result
    }

    async fn attempt(&self, mode: Mode) -> Result<(), Error> {
        self.failure.clone().map_or(Ok(()), Err)?;
        let is_contradicted = |own: &Touched| {
            own.condition.zip(own.version_read()).is_some_and(|(named, read)| named != read)
        };
        if let Some(number) = self.rows.values().position(is_contradicted) {
            return Err(self.about(number, unmet()));
        }
        let rows = self.rows.iter().map(|((table, key), own)| {
            let condition = own.version_read().or(own.condition).unwrap_or(RowVersion::MAX);
            (*table, Step { key, condition, effect: own.effect.as_slice(), given: &own.given })
        });
        let steps = Steps {
            rows: rows.collect(),
            records: Records(&self.records).flatten().map(|own| own.draft()).collect(),
        };
        let now = Monotonic(tailrace_nic::uptime().as_nanos() as u64);
        let mut running =
            Running::start(&self.client, |session| Committing::start(session, &steps, now));
        let outcome = running.next(mode).await;
        running.set_ended(true);
        // The tablets are to hear of the outcome, though the program may end now.
        self.client.driver.send_soon(&mut self.client.driver.lock());
        outcome.map_err(|abort| self.error_of(abort))
    }

    fn error_of(&self, abort: Abort) -> Error {
        let conflict = |text| Error::new(ErrorKind::Conflict, text).with_fate(Fate::NotWritten);
        match abort {
            Abort::Unmet(number)
                if self.rows.values().nth(number).is_some_and(|own| own.read.is_none()) =>
            {
                self.about(number, unmet())
            }
            Abort::Unmet(number) => {
                self.about(number, conflict("it has changed since the transaction read it"))
            }
            Abort::Locked(number) => {
                self.about(number, conflict("another transaction has locked it"))
            }
            Abort::Interrupted => conflict(
                "the commit was held up, by a pause or by its token's rate, and a tablet has aborted it",
            ),
            Abort::Failed(failure, fate, None) => Error::failed(failure).with_fate(fate),
            Abort::Failed(failure, fate, Some(number)) => {
                self.about(number, Error::failed(failure).with_fate(fate))
            }
        }
    }

    fn about(&self, number: usize, error: Error) -> Error {
        let (table, key) = self.rows.keys().nth(number).expect("each step is of a row");
        error.in_row(self.tables[table].name(), key)
    }
}

fn unmet() -> Error {
    Error::new(
        ErrorKind::ConditionFailed,
        "the condition has failed: it is not at the version that was named",
    )
    .with_fate(Fate::NotWritten)
}

/// The pauses between the attempts of [`Client::transact`], for a program that makes them by itself.
#[derive(Clone, Debug)]
pub struct Retries {
    /// Of the first conflict.
    began: Option<Instant>,
    patience: Duration,
    pause_max: Duration,
}

impl Retries {
    /// How long to pause after this error. `None` if it is no conflict, or if the client's timeout has passed since the first conflict.
    pub fn pause_after(&mut self, error: &Error) -> Option<Duration> {
        let share = f64::from(getrandom::u32().unwrap_or(u32::MAX)) / f64::from(u32::MAX);
        let pause = self.pause_max.mul_f64(share);
        self.pause_max = PAUSE_MAX.min(2 * self.pause_max);
        (error.kind() == ErrorKind::Conflict
            && self.began.get_or_insert_with(Instant::now).elapsed() < self.patience)
            .then_some(pause)
    }

    /// `Ok` with a pause to try again, or without one once it is committed.
    fn judge(&mut self, committed: Result<(), Error>) -> Result<Option<Duration>, Error> {
        committed.err().map(|error| self.pause_after(&error).ok_or(error)).transpose()
    }
}

impl Client {
    /// Calls `body`, and commits what it has done. After a conflict it pauses and calls it again, until the client's timeout has passed.
    /// So `body` should have no other effects.
    ///
    /// If `body` fails, nothing is written. Its error is returned once its reads are known to have been true at one moment.
    pub fn transact<T, E: From<Error>>(
        &self,
        mut body: impl FnMut(&mut Transaction) -> Result<T, E>,
    ) -> Result<T, E> {
        let mut retries = self.retries();
        loop {
            let mut transaction = self.transaction();
            let result = body(&mut transaction);
            let transaction = if result.is_ok() { transaction } else { transaction.reads_only() };
            match retries.judge(transaction.commit())? {
                Some(pause) => std::thread::sleep(pause),
                None => return result,
            }
        }
    }

    /// Like [`transact`](Self::transact).
    pub async fn transact_async<T, E: From<Error>>(
        &self,
        mut body: impl AsyncFnMut(&mut Transaction) -> Result<T, E>,
    ) -> Result<T, E> {
        let mut retries = self.retries();
        loop {
            let mut transaction = self.transaction();
            let result = body(&mut transaction).await;
            let transaction = if result.is_ok() { transaction } else { transaction.reads_only() };
            let committed = transaction.commit_async().await;
            match retries.judge(committed)? {
                Some(pause) => futures_timer::Delay::new(pause).await,
                None => return result,
            }
        }
    }

    /// An empty transaction, for one attempt.
    pub fn transaction(&self) -> Transaction {
        let (tables, rows, records, failure) = Default::default();
        Transaction { client: self.clone(), tables, rows, records, failure }
    }

    /// For one transaction.
    pub fn retries(&self) -> Retries {
        Retries { began: None, patience: self.driver.dialler.timeout, pause_max: FIRST_PAUSE_MAX }
    }
}
