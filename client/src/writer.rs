//! Appending.

use std::fmt;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::task::{Poll, ready};

use tailrace_client_machines::jobs::CatchingUp;
use tailrace_client_machines::{Answer, Failure, Fate, FencingToken, Query, Terms, Topic};
use tailrace_wire::{Claim, EntryNumber, Level, Offset, Refusal};

use crate::dialler::random;
use crate::driver::{Mode, State, blocking};
use crate::open_writer::Open;
use crate::running::Running;
use crate::sync::lock;
use crate::{Client, Draft, Error, Pending, Placed, Stream};

/// The way that an entry's records take to their shard.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Placement {
    /// Through the sequencers.
    #[default]
    Inline,
    /// Straight there, in the same round trip, while the sequencers get 72 bytes for each. Entries
    /// with a condition go inline all the same, as all do if every shard is an external store.
    Split,
    /// Split if an entry's records average 4 KiB or more, and otherwise inline.
    Auto,
}

/// From here split's throughput can pass inline's: see `docs/performance.md`.
const SPLIT_BYTES_MIN: usize = 4096;

pub(crate) const LAZY: Terms = Terms { eager: false, split: false, condition: None, origin: None };
pub(crate) const EAGER: Terms = Terms { eager: true, ..LAZY };

/// Appends entries, which keep their order in the log. An entry is one or more records, of any
/// streams, that enter the log together or not at all.
///
/// Once an append has failed for any reason but its own size or condition, all later ones do too: close the
/// writer to learn which entries were written, and open another. Dropping a writer closes it
/// without waiting, so entries that were not yet acknowledged may or may not be written.
pub struct Writer {
    open: Arc<Open>,
    placement: Placement,
    /// It outlives a call that is given up.
    level_check: Mutex<Option<Running<CatchingUp>>>,
}

impl fmt::Debug for Writer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Writer({})", self.open.id)
    }
}

impl Writer {
    /// `exclusive` is a stream, and whether to take it over.
    pub(crate) async fn open(
        client: &Client,
        mode: Mode,
        exclusive: Option<(&Stream, bool)>,
    ) -> Result<Self, Error> {
        let claim = Claim(random()?);
        let fencing_token = exclusive
            .map(|(stream, _)| FencingToken { stream: stream.id, claim })
            .unwrap_or_default();
        let query = exclusive.map_or(Query::OpenWriter, |(_, takeover)| Query::OpenExclusive {
            fencing_token,
            takeover,
        });
        let answer = client.ask_about(mode, exclusive.map(|pair| pair.0), query).await?;
        Self::adopt(client, &mut client.driver.lock(), answer, fencing_token)
    }

    /// Takes the leader's answer to a query that opens one.
    pub(crate) fn adopt(
        client: &Client,
        state: &mut State,
        answer: Answer,
        fencing_token: FencingToken,
    ) -> Result<Self, Error> {
        let Answer::WriterOpened(id, ..) = answer else { return Err(Error::unexpected()) };
        state.session.add_writer(id);
        state.session.writer(id).fencing_token = fencing_token;
        client.driver.send(state);
        let (complete, closed) = Default::default();
        let open = Arc::new(Open { client: client.clone(), id, complete, closed });
        Ok(Self { open, placement: Placement::default(), level_check: Mutex::default() })
    }

    /// For the entries that are submitted from now on. They keep their order whatever their ways.
    pub fn set_placement(&mut self, placement: Placement) {
        self.placement = placement;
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
    /// It leaves at once if none is in flight. Otherwise entries gather and leave together: when
    /// anything on this client waits, on [`send`](Self::send), once there are 128 KiB, or else
    /// by themselves within a millisecond. The call itself waits only while
    /// 4 MiB or 16,384 entries are unacknowledged, which slows a producer to the cluster's pace.
    #[inline]
    pub fn submit(&mut self, entry: &[Draft]) -> Result<Pending<()>, Error> {
        self.enqueue(entry, LAZY).map(|entry| self.lazy(entry))
    }

    /// Like [`submit`](Self::submit).
    pub async fn submit_async(&mut self, entry: &[Draft<'_>]) -> Result<Pending<()>, Error> {
        self.enqueue_async(entry, LAZY).await.map(|entry| self.lazy(entry))
    }

    /// Like [`submit`](Self::submit), but the append completes only when the entry has its final
    /// place in the log. That takes half a round trip more.
    pub fn submit_eager(&mut self, entry: &[Draft]) -> Result<Pending<Placed>, Error> {
        self.enqueue(entry, EAGER).map(|entry| self.eager(entry))
    }

    /// Like [`submit_eager`](Self::submit_eager).
    pub async fn submit_eager_async(
        &mut self,
        entry: &[Draft<'_>],
    ) -> Result<Pending<Placed>, Error> {
        self.enqueue_async(entry, EAGER).await.map(|entry| self.eager(entry))
    }

    /// Like [`submit_eager`](Self::submit_eager), but the entry is written only if its first record
    /// gets this `offset`. Otherwise it takes no place, and fails with
    /// [`ConditionFailed`](crate::ErrorKind::ConditionFailed).
    pub fn submit_if(&mut self, entry: &[Draft], offset: u64) -> Result<Pending<Placed>, Error> {
        let terms = Terms { condition: Some(Offset(offset)), ..EAGER };
        self.enqueue(entry, terms).map(|entry| self.eager(entry))
    }

    /// Like [`submit_if`](Self::submit_if).
    pub async fn submit_if_async(
        &mut self,
        entry: &[Draft<'_>],
        offset: u64,
    ) -> Result<Pending<Placed>, Error> {
        let terms = Terms { condition: Some(Offset(offset)), ..EAGER };
        self.enqueue_async(entry, terms).await.map(|entry| self.eager(entry))
    }

    /// Sends what is queued, as far as the connections take it without blocking.
    pub fn send(&mut self) {
        let driver = &self.open.client.driver;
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
    /// Returns how many of its entries were ordered. That settles every failed append: an entry
    /// was written exactly if its [`Pending::number`] is no higher, and any condition held.
    pub fn close(self) -> Result<u64, Error> {
        blocking(self.close_in(Mode::Blocking))
    }

    /// Like [`close`](Self::close).
    pub async fn close_async(self) -> Result<u64, Error> {
        self.close_in(Mode::Async).await
    }

    pub(crate) fn has_failed(&self, state: &mut State) -> bool {
        state.session.writer(self.open.id).failure().is_some()
    }

    pub(crate) fn last(&self) -> Pending<()> {
        self.lazy(self.open.client.driver.lock().session.writer(self.open.id).last())
    }

    /// The sequencers would refuse too, but with that also the entries in flight.
    async fn check_level(&self, mode: Mode) -> Result<(), Error> {
        let client = &self.open.client;
        let is_at_level = || client.driver.lock().session.cluster().level >= Level::RECORD_EXTRAS;
        if is_at_level() {
            return Ok(());
        }
        let catch_up = poll_fn(|context| {
            let mut slot = lock(&self.level_check);
            let running = slot.get_or_insert_with(|| Running::start(client, CatchingUp::start));
            let outcome = ready!(pin!(running.next(mode)).poll(context));
            *slot = None;
            Poll::Ready(outcome)
        });
        let failure = catch_up.await.err();
        match failure.or((!is_at_level()).then_some(Failure::Refused(Refusal::NeedsLevel))) {
            None => Ok(()),
            Some(failure) => Err(self.open.error(&client.driver.lock(), failure, Fate::NotWritten)),
        }
    }

    /// Queues an entry if there is room for it.
    #[inline]
    fn try_enqueue(
        &self,
        state: &mut State,
        entry: &[Draft],
        terms: Terms,
    ) -> Option<Result<EntryNumber, Error>> {
        let drafts = entry.iter().map(|draft| draft.0);
        let bytes =
            drafts.clone().map(|draft| draft.key.map_or(0, <[u8]>::len) + draft.value_bytes());
        let split = match self.placement {
            Placement::Inline => false,
            Placement::Split => true,
            Placement::Auto => bytes.sum::<usize>() >= entry.len() * SPLIT_BYTES_MIN,
        };
        let submitted = state.session.submit(self.open.id, drafts, Terms { split, ..terms })?;
        if let Ok(submitted) = &submitted {
            entry.iter().for_each(|draft| state.names.note_use(self.open.id, draft.0.stream));
            let is_alone = state.session.writer(self.open.id).complete().next() == submitted.entry;
            self.open.client.driver.dispatch(state, is_alone || submitted.fills_message);
        }
        let failed = |failure| self.open.error(state, failure, Fate::NotWritten);
        Some(submitted.map(|submitted| submitted.entry).map_err(failed))
    }

    #[inline]
    pub(crate) fn enqueue(&self, entry: &[Draft], terms: Terms) -> Result<EntryNumber, Error> {
        if has_extras(entry) {
            blocking(self.check_level(Mode::Blocking))?;
        }
        self.open.client.driver.block(|state| self.try_enqueue(state, entry, terms))
    }

    pub(crate) async fn enqueue_async(
        &self,
        entry: &[Draft<'_>],
        terms: Terms,
    ) -> Result<EntryNumber, Error> {
        if has_extras(entry) {
            self.check_level(Mode::Async).await?;
        }
        let (driver, room) =
            (&self.open.client.driver, (Topic::Writer(self.open.id), EntryNumber(0)));
        driver.wait(Mode::Async, room, |state| self.try_enqueue(state, entry, terms)).await
    }

    #[inline]
    pub(crate) fn lazy(&self, entry: EntryNumber) -> Pending<()> {
        Pending::lazy(self.open.clone(), entry)
    }

    pub(crate) fn eager(&self, entry: EntryNumber) -> Pending<Placed> {
        Pending::eager(self.open.clone(), entry)
    }

    async fn close_in(self, mode: Mode) -> Result<u64, Error> {
        let (open, entry) = (&*self.open, self.last().entry);
        let interest = (Topic::Writer(open.id), entry);
        // If they failed, the close is how the caller learns what became of them.
        let _ = open.client.driver.wait(mode, interest, |state| open.result(state, entry)).await;
        let id = open.client.driver.lock().session.writer(open.id).id();
        let Answer::WriterClosed(last) = open.client.ask(mode, Query::CloseWriter(id)).await?
        else {
            return Err(Error::unexpected());
        };
        open.closed.store(true, Ordering::Relaxed);
        Ok(last.0)
    }
}

#[inline]
fn has_extras(entry: &[Draft]) -> bool {
    entry.iter().any(|Draft(draft)| draft.extras.is_null || !draft.extras.encoded.is_empty())
}

impl Client {
    /// Opens a writer, which may append to any stream. That is an ordered entry, so keep it.
    pub fn writer(&self) -> Result<Writer, Error> {
        blocking(Writer::open(self, Mode::Blocking, None))
    }

    /// Like [`writer`](Self::writer).
    pub async fn writer_async(&self) -> Result<Writer, Error> {
        Writer::open(self, Mode::Async, None).await
    }

    /// Opens a writer that has `stream` to itself, until it is closed or its client has been gone
    /// for 30 s. Meanwhile other writers' appends to it, and this call, fail with
    /// [`InUse`](crate::ErrorKind::InUse).
    pub fn exclusive_writer(&self, stream: &Stream) -> Result<Writer, Error> {
        blocking(Writer::open(self, Mode::Blocking, Some((stream, false))))
    }

    /// Like [`exclusive_writer`](Self::exclusive_writer).
    pub async fn exclusive_writer_async(&self, stream: &Stream) -> Result<Writer, Error> {
        Writer::open(self, Mode::Async, Some((stream, false))).await
    }

    /// Like [`exclusive_writer`](Self::exclusive_writer), but a writer that has the stream is
    /// fenced. All that it will ever have written is in the log when this returns, and its later
    /// appends fail with [`Fenced`](crate::ErrorKind::Fenced).
    pub fn take_over(&self, stream: &Stream) -> Result<Writer, Error> {
        blocking(Writer::open(self, Mode::Blocking, Some((stream, true))))
    }

    /// Like [`take_over`](Self::take_over).
    pub async fn take_over_async(&self, stream: &Stream) -> Result<Writer, Error> {
        Writer::open(self, Mode::Async, Some((stream, true))).await
    }
}
