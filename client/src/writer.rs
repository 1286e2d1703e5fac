//! Appending.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::task::{Context, Poll};
use std::time::{Duration, SystemTime};

use tailrace_client_machines::{Answer, Fate, Question, Topic};
use tailrace_wire::message::Outcome;
use tailrace_wire::{EntryNumber, WriterId, record};

use crate::driver::{Mode, State, blocking};
use crate::{Client, Error, Stream};

/// A record that is about to be appended.
#[derive(Clone, Copy, Debug)]
pub struct Draft<'a>(record::Draft<'a>);

impl<'a> Draft<'a> {
    /// A record without a key. A value may be 1 MiB.
    pub fn new(stream: &Stream, value: &'a [u8]) -> Self {
        Self(record::Draft { stream: stream.id, key: None, value })
    }

    /// Gives the record a key, of 1 KiB at most.
    #[must_use]
    pub fn key(self, key: &'a [u8]) -> Self {
        Self(record::Draft { key: Some(key), ..self.0 })
    }
}

/// Where an eager entry's first record went. Its other records have the next positions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Placed(Outcome);

impl Placed {
    /// Its place in the log.
    pub fn position(&self) -> u64 {
        self.0.position.0
    }

    /// Its place in its stream.
    pub fn offset(&self) -> u64 {
        self.0.offset.0
    }

    /// When it was ordered, by the leader's clock.
    pub fn timestamp(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_nanos(self.0.timestamp.0)
    }
}

/// Shared by a writer and its pending appends. The writer is closed when the last of them goes.
struct Open {
    client: Client,
    id: WriterId,
    /// An entry known to be complete, so that most waits in a pipeline need no lock.
    complete: AtomicU64,
    closed: AtomicBool,
}

impl Open {
    #[inline]
    fn result(&self, state: &mut State, entry: EntryNumber) -> Option<Result<(), Error>> {
        let writer = state.session.writer(self.id);
        self.complete.store(writer.complete().0, Ordering::Relaxed);
        let result = writer.result(entry)?;
        Some(result.map_err(|(failure, fate)| Error::failed(failure).with_fate(fate)))
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        let driver = &self.client.driver;
        let state = &mut *driver.lock();
        driver.send(state);
        driver.forget(state, Topic::Writer(self.id));
        let id = state.session.remove_writer(self.id, &mut state.links);
        if !*self.closed.get_mut() {
            let request = state.session.ask(Question::CloseWriter(id));
            state.session.abandon(request);
        }
        driver.send(state);
    }
}

/// Appends entries, which keep their order in the log. An entry is one or more records, of any
/// streams, that enter the log together or not at all.
///
/// Once an append has failed for any reason but its own size, all later ones do too: close the
/// writer to learn which entries were written, and open another. Dropping a writer closes it
/// without waiting, so entries that were not yet acknowledged may or may not be written.
pub struct Writer(Arc<Open>);

impl fmt::Debug for Writer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Writer({})", self.0.id)
    }
}

impl Writer {
    pub(crate) async fn open(client: &Client, mode: Mode) -> Result<Self, Error> {
        let Answer::WriterOpened(id, _) = client.ask(mode, Question::OpenWriter).await? else {
            return Err(Error::unexpected());
        };
        let mut state = client.driver.lock();
        state.session.add_writer(id);
        client.driver.send(&mut state);
        let (complete, closed) = Default::default();
        Ok(Self(Arc::new(Open { client: client.clone(), id, complete, closed })))
    }

    /// Appends one record, and waits one round trip for the acknowledgement.
    #[inline]
    pub fn append(&mut self, stream: &Stream, value: &[u8]) -> Result<(), Error> {
        self.submit(&[Draft::new(stream, value)])?.wait()
    }

    /// Like [`append`](Self::append).
    pub async fn append_async(&mut self, stream: &Stream, value: &[u8]) -> Result<(), Error> {
        self.submit_async(&[Draft::new(stream, value)]).await?.await
    }

    /// Queues one entry, and returns without waiting for its acknowledgement.
    ///
    /// Queued entries leave together: when anything on this client waits, on
    /// [`send`](Self::send), or once 128 KiB have gathered. The call itself waits only while
    /// 4 MiB or 16,384 entries are unacknowledged, which slows a producer to the cluster's pace.
    #[inline]
    pub fn submit(&mut self, entry: &[Draft]) -> Result<Pending<()>, Error> {
        self.enqueue(entry, false).map(|entry| self.lazy(entry))
    }

    /// Like [`submit`](Self::submit).
    pub async fn submit_async(&mut self, entry: &[Draft<'_>]) -> Result<Pending<()>, Error> {
        self.enqueue_async(entry, false).await.map(|entry| self.lazy(entry))
    }

    /// Like [`submit`](Self::submit), but the append completes only when the entry has its final
    /// place in the log. That takes a second round trip.
    pub fn submit_eager(&mut self, entry: &[Draft]) -> Result<Pending<Placed>, Error> {
        self.enqueue(entry, true).map(|entry| self.eager(entry))
    }

    /// Like [`submit_eager`](Self::submit_eager).
    pub async fn submit_eager_async(
        &mut self,
        entry: &[Draft<'_>],
    ) -> Result<Pending<Placed>, Error> {
        self.enqueue_async(entry, true).await.map(|entry| self.eager(entry))
    }

    /// Sends what is queued, as far as the connections take it without blocking.
    pub fn send(&mut self) {
        let driver = &self.0.client.driver;
        driver.send(&mut driver.lock());
    }

    /// Waits until every entry submitted so far is acknowledged.
    pub fn flush(&mut self) -> Result<(), Error> {
        self.last().wait()
    }

    /// Like [`flush`](Self::flush).
    pub async fn flush_async(&mut self) -> Result<(), Error> {
        self.last().await
    }

    /// Waits for the entries in flight, then closes the writer for good.
    ///
    /// Returns how many of its entries are in the log. That settles every failed append: an entry
    /// was written exactly if its [`Pending::number`] is no higher.
    pub fn close(self) -> Result<u64, Error> {
        blocking(self.close_in(Mode::Blocking))
    }

    /// Like [`close`](Self::close).
    pub async fn close_async(self) -> Result<u64, Error> {
        self.close_in(Mode::Async).await
    }

    fn last(&self) -> Pending<()> {
        self.lazy(self.0.client.driver.lock().session.writer(self.0.id).last())
    }

    /// Queues an entry if there is room for it.
    #[inline]
    fn try_enqueue(
        &self,
        state: &mut State,
        entry: &[Draft],
        eager: bool,
    ) -> Option<Result<EntryNumber, Error>> {
        let drafts = entry.iter().map(|draft| draft.0);
        let submitted = state.session.submit(self.0.id, drafts, eager)?;
        if submitted.as_ref().is_ok_and(|submitted| submitted.fills_message) {
            self.0.client.driver.send(state);
        }
        Some(
            submitted
                .map(|submitted| submitted.entry)
                .map_err(|failure| Error::failed(failure).with_fate(Fate::NotWritten)),
        )
    }

    #[inline]
    fn enqueue(&mut self, entry: &[Draft], eager: bool) -> Result<EntryNumber, Error> {
        self.0.client.driver.block(|state| self.try_enqueue(state, entry, eager))
    }

    async fn enqueue_async(
        &mut self,
        entry: &[Draft<'_>],
        eager: bool,
    ) -> Result<EntryNumber, Error> {
        let (driver, room) = (&self.0.client.driver, (Topic::Writer(self.0.id), EntryNumber(0)));
        driver.wait(Mode::Async, room, |state| self.try_enqueue(state, entry, eager)).await
    }

    #[inline]
    fn lazy(&self, entry: EntryNumber) -> Pending<()> {
        Pending { open: self.0.clone(), entry, holds_outcome: false, finish: |_| Some(()) }
    }

    fn eager(&self, entry: EntryNumber) -> Pending<Placed> {
        Pending {
            open: self.0.clone(),
            entry,
            holds_outcome: true,
            finish: |outcome| outcome.map(Placed),
        }
    }

    async fn close_in(self, mode: Mode) -> Result<u64, Error> {
        let (open, entry) = (&*self.0, self.last().entry);
        let interest = (Topic::Writer(open.id), entry);
        // If they failed, the close is how the caller learns what became of them.
        let _ = open.client.driver.wait(mode, interest, |state| open.result(state, entry)).await;
        let id = open.client.driver.lock().session.writer(open.id).id();
        let Answer::WriterClosed(last) = open.client.ask(mode, Question::CloseWriter(id)).await?
        else {
            return Err(Error::unexpected());
        };
        open.closed.store(true, Ordering::Relaxed);
        Ok(last.0)
    }
}

/// An append in flight. [`wait`](Self::wait) for it, or `.await` it.
///
/// A writer's appends complete in order. Dropping this does not take the append back.
pub struct Pending<T> {
    open: Arc<Open>,
    entry: EntryNumber,
    /// Whether the session keeps an outcome for us.
    holds_outcome: bool,
    finish: fn(Option<Outcome>) -> Option<T>,
}

impl<T> fmt::Debug for Pending<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Pending(entry {} of writer {})", self.entry, self.open.id)
    }
}

impl<T> Pending<T> {
    /// The entry's place among its writer's, from 1.
    pub fn number(&self) -> u64 {
        self.entry.0
    }

    /// Whether [`wait`](Self::wait) would return at once. Sends and receives, but never blocks.
    pub fn is_done(&self) -> bool {
        let driver = &self.open.client.driver;
        self.is_known_complete() || {
            driver.receive_now();
            self.open.result(&mut driver.lock(), self.entry).is_some()
        }
    }

    /// Waits for the acknowledgement. An error says what is known of the entry's [`Fate`](crate::Fate).
    #[inline]
    pub fn wait(mut self) -> Result<T, Error> {
        if !self.is_known_complete() {
            self.open.client.driver.block(|state| self.open.result(state, self.entry))?;
        }
        self.value()
    }

    #[inline]
    fn is_known_complete(&self) -> bool {
        self.entry.0 <= self.open.complete.load(Ordering::Relaxed)
    }

    #[inline]
    fn value(&mut self) -> Result<T, Error> {
        (self.finish)(self.take_outcome())
            .ok_or_else(|| Error::unexpected().with_fate(Fate::Unknown))
    }

    #[inline]
    fn take_outcome(&mut self) -> Option<Outcome> {
        std::mem::take(&mut self.holds_outcome).then(|| {
            self.open.client.driver.lock().session.writer(self.open.id).take_outcome(self.entry)
        })?
    }
}

impl<T> Future for Pending<T> {
    type Output = Result<T, Error>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Self::Output> {
        if !self.is_known_complete() {
            let (open, entry) = (&self.open, self.entry);
            let interest = (Topic::Writer(open.id), entry);
            let result =
                open.client.driver.poll(context, interest, |state| open.result(state, entry));
            std::task::ready!(result)?;
        }
        Poll::Ready(self.value())
    }
}

impl<T> Drop for Pending<T> {
    #[inline]
    fn drop(&mut self) {
        self.take_outcome();
    }
}
