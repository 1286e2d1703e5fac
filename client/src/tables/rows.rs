//! Reading rows.

use std::collections::VecDeque;
use std::fmt;

use tailrace_client_machines::jobs::Job;
use tailrace_tables_session::page::take_piece;
use tailrace_tables_session::{self as tables, Gets, Pages, TableCalls};

use super::reply::Request;
use super::token::token_of;
use super::{Reply, Table};
use crate::driver::{Mode, blocking};
use crate::running::Running;
use crate::{Client, Error};

/// A row, as a call found it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row(pub(super) tables::Row);

impl Row {
    /// Its primary key.
    pub fn key(&self) -> &[u8] {
        &self.0.key
    }

    /// Its value.
    pub fn value(&self) -> &[u8] {
        &self.0.value
    }

    /// The version of the write that made it so. It is 0 only for a row that a transaction makes, until that is committed.
    pub fn version(&self) -> u64 {
        self.0.version.0
    }
}

/// The rows of a lookup or a scan. It fetches a page when the last is used up.
///
/// It is no snapshot: a row that is changed meanwhile may be seen as it was or as it is. After an
/// error the iterator ends, while [`next_async`](Self::next_async) tries the same page again.
pub struct Rows {
    running: Running<Pages>,
    page: VecDeque<tables::Row>,
    /// Of a lookup: its index, how much of its job's places is used up, and that of the last row that it gave.
    identity: [u64; 2],
    places_bytes: usize,
    pub(super) place: Vec<u8>,
    failure: Option<Error>,
    has_failed: bool,
}

impl fmt::Debug for Rows {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Rows({} at hand)", self.page.len())
    }
}

impl Rows {
    #[inline]
    pub(super) fn new(client: &Client, pages: Pages, identity: [u64; 2]) -> Self {
        Self {
            running: Running::new(client, pages),
            page: VecDeque::new(),
            identity,
            places_bytes: 0,
            place: Vec::new(),
            failure: None,
            has_failed: false,
        }
    }

    /// The next row, or `None` at the end. Dropping the future loses no row.
    pub async fn next_async(&mut self) -> Result<Option<Row>, Error> {
        self.next_in(Mode::Async).await
    }

    /// Whether the next row, the end or an error is at hand. Sends and receives, but never blocks.
    /// So several lookups can be under way at once.
    pub fn is_ready(&mut self) -> bool {
        if !self.is_at_hand() {
            self.running.try_next().into_iter().for_each(|page| self.take_page(page));
        }
        self.is_at_hand()
    }

    #[inline]
    fn is_at_hand(&self) -> bool {
        !self.page.is_empty() || self.failure.is_some() || self.running.job.has_ended()
    }

    #[inline]
    fn take_page(&mut self, page: <Pages as Job<TableCalls>>::Output) {
        match page {
            Ok(page) => (self.page, self.places_bytes) = (page.into(), 0),
            Err(failure) => self.failure = Some(Error::failed(failure)),
        }
        self.running.set_ended(self.running.job.has_ended());
    }

    #[inline]
    pub(super) async fn next_in(&mut self, mode: Mode) -> Result<Option<Row>, Error> {
        if !self.is_at_hand() {
            let page = self.running.next(mode).await;
            self.take_page(page);
        }
        self.failure.take().map_or_else(|| Ok(self.take_row()), Err)
    }

    #[inline]
    fn take_row(&mut self) -> Option<Row> {
        let (row, places) = (self.page.pop_front()?, &self.running.job.places);
        let mut rest = &places[self.places_bytes..];
        take_piece(&mut rest).unwrap_or_default().clone_into(&mut self.place);
        self.places_bytes = places.len() - rest.len();
        Some(Row(row))
    }

    /// Says where the last row that it gave is in its index, for [`Lookup::after`](super::Lookup::after). Before the first row it is the token that the lookup went on from, if any.
    ///
    /// It is fit for a URL, and does not hide the row's keys.
    pub fn token(&self) -> Option<String> {
        (!self.place.is_empty()).then(|| token_of(self.identity, &self.place))
    }
}

impl Iterator for Rows {
    type Item = Result<Row, Error>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let next = (!self.has_failed).then(|| blocking(self.next_in(Mode::Blocking)))?;
        self.has_failed = next.is_err();
        next.transpose()
    }
}

fn all(rows: <Gets as Job<TableCalls>>::Output) -> Result<Vec<Option<Row>>, Error> {
    Ok(rows.map_err(Error::failed)?.into_iter().map(|row| row.map(Row)).collect())
}

fn only(rows: <Gets as Job<TableCalls>>::Output) -> Result<Option<Row>, Error> {
    Ok(rows.map_err(Error::failed)?.pop().flatten().map(Row))
}

impl Table {
    /// The row with this primary key, if there is one.
    #[inline]
    pub fn get(&self, key: &[u8]) -> Result<Option<Row>, Error> {
        self.submit_get(key)?.wait()
    }

    /// Like [`get`](Self::get).
    pub async fn get_async(&self, key: &[u8]) -> Result<Option<Row>, Error> {
        self.start_gets(Mode::Async, &[key], only).await?.await
    }

    /// Starts a get. It waits only while the client has 4,096 requests or 4 MiB in flight.
    #[inline]
    pub fn submit_get(&self, key: &[u8]) -> Result<Reply<Option<Row>>, Error> {
        blocking(self.start_gets(Mode::Blocking, &[key], only))
    }

    /// The rows with these keys, in their order. All tablets are asked at once. Each row is read at
    /// a moment of its own.
    pub fn get_many(&self, keys: &[impl AsRef<[u8]>]) -> Result<Vec<Option<Row>>, Error> {
        blocking(self.start_gets(Mode::Blocking, keys, all))?.wait()
    }

    /// Like [`get_many`](Self::get_many).
    pub async fn get_many_async(
        &self,
        keys: &[impl AsRef<[u8]>],
    ) -> Result<Vec<Option<Row>>, Error> {
        self.start_gets(Mode::Async, keys, all).await?.await
    }

    pub(super) async fn get_many_in(
        &self,
        mode: Mode,
        keys: &[impl AsRef<[u8]>],
    ) -> Result<Vec<Option<Row>>, Error> {
        match mode {
            Mode::Blocking => self.get_many(keys),
            Mode::Async => self.get_many_async(keys).await,
        }
    }

    /// Every row, in no useful order. One that is there all the while comes exactly once.
    pub fn scan(&self) -> Rows {
        let pages = Pages::scan(&mut self.client.driver.lock().session, self.id(), u64::MAX);
        Rows::new(&self.client, pages, [0; 2])
    }

    #[inline]
    async fn start_gets<T>(
        &self,
        mode: Mode,
        keys: &[impl AsRef<[u8]>],
        finish: fn(<Gets as Job<TableCalls>>::Output) -> Result<T, Error>,
    ) -> Result<Reply<T>, Error> {
        let reply = Reply::start(&self.client, mode, |session| {
            let gets = Gets::start(session, self.id(), keys.iter().map(AsRef::as_ref));
            Ok(Request::Get(gets.map_err(Error::refused)?, finish))
        });
        reply.await
    }
}
