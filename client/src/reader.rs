//! Reading.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tailrace_client_machines::{Failure, Merge, ReadRange, Step, Topic};
use tailrace_wire::{EntryNumber, Offset, Position, RequestId, StreamId, record};

use crate::driver::{Driver, Mode, State, blocking};
use crate::{Client, Error, Stream};

/// What to read. By default, from the start to the tail at the time of [`Client::read`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Read {
    stream: Option<Stream>,
    from: u64,
    count: u64,
    follow: bool,
}

impl Read {
    /// One stream, by offset.
    pub fn stream(stream: &Stream) -> Self {
        Self { stream: Some(stream.clone()), ..Self::log() }
    }

    /// All users' streams, by position.
    pub fn log() -> Self {
        Self { stream: None, from: 0, count: u64::MAX, follow: false }
    }

    /// Starts at this offset, or position.
    pub fn from(self, from: u64) -> Self {
        Self { from, ..self }
    }

    /// Ends after this many records at most.
    pub fn count(self, count: u64) -> Self {
        Self { count, ..self }
    }

    /// Waits at the tail for new records, which the shards push as they get them.
    pub fn follow(self) -> Self {
        Self { follow: true, ..self }
    }
}

/// A record of the log, borrowed from its [`Reader`].
#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    record: record::Record<'a>,
    stream: &'a Stream,
}

impl<'a> Record<'a> {
    /// Its place in the log.
    pub fn position(&self) -> u64 {
        self.record.header.position.0
    }

    /// The stream that it belongs to.
    pub fn stream(&self) -> &'a Stream {
        self.stream
    }

    /// Its place in its stream.
    pub fn offset(&self) -> u64 {
        self.record.header.offset.0
    }

    /// When it was ordered, by the leader's clock. It never falls as positions rise.
    pub fn timestamp(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_nanos(self.record.header.timestamp.0)
    }

    /// Its key, if it was given one.
    pub fn key(&self) -> Option<&'a [u8]> {
        self.record.key()
    }

    /// Its value.
    #[inline]
    pub fn value(&self) -> &'a [u8] {
        self.record.value()
    }
}

/// Gives records in order, and never skips one silently. It reads a few MiB ahead at most.
pub struct Reader {
    client: Client,
    id: RequestId,
    merge: Merge,
    /// The stream that is read, or for the whole log all that are known so far. By id.
    streams: Vec<Stream>,
    whole_log: bool,
}

impl fmt::Debug for Reader {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Reader(at {})", self.merge.next_offset())
    }
}

impl Reader {
    pub(crate) async fn open(client: &Client, mode: Mode, read: Read) -> Result<Self, Error> {
        let (tail, next) = match read.follow {
            true => (Position::MAX, Offset::MAX),
            false => client.tail(mode, read.stream.as_ref()).await?,
        };
        let stream = read.stream.as_ref().map_or(StreamId::LOG, |stream| stream.id);
        let (from, until) = (Offset(read.from), Offset(read.from).plus(read.count).min(next));
        let mut state = client.driver.lock();
        let (id, merge) = state.session.add_reader(ReadRange { stream, from, until, tail });
        client.driver.send(&mut state);
        let (whole_log, streams) = (read.stream.is_none(), read.stream.into_iter().collect());
        Ok(Self { client: client.clone(), id, merge, streams, whole_log })
    }

    /// The next record, or `None` at the end of the read.
    ///
    /// A gap is an error of the kind [`Lost`](crate::ErrorKind::Lost). The next call goes on
    /// behind it.
    #[inline]
    pub fn receive(&mut self) -> Result<Option<Record<'_>>, Error> {
        blocking(self.receive_in(Mode::Blocking))
    }

    /// Like [`receive`](Self::receive). Dropping the future loses no record.
    pub async fn receive_async(&mut self) -> Result<Option<Record<'_>>, Error> {
        self.receive_in(Mode::Async).await
    }

    /// Whether the next record, the end or an error is at hand. Sends and receives, but never
    /// blocks. When it is false, a program that buffers its output should flush it.
    #[inline]
    pub fn is_ready(&mut self) -> bool {
        if self.merge.step() != Step::Starved {
            return true;
        }
        let driver = &self.client.driver;
        driver.receive_now();
        let refilled = try_refill(driver, &mut driver.lock(), self.id, &mut self.merge);
        matches!(refilled, Some(Err(_))) || self.merge.step() != Step::Starved
    }

    /// How many records are left at most, or `None` for a read without an end.
    pub fn remaining(&self) -> Option<u64> {
        let until = self.merge.until();
        (until != Offset::MAX).then(|| until.since(self.merge.next_offset()))
    }

    #[inline]
    async fn receive_in(&mut self, mode: Mode) -> Result<Option<Record<'_>>, Error> {
        let index = loop {
            match self.merge.step() {
                Step::Finished => return Ok(None),
                Step::Starved => self.refill(mode).await?,
                Step::Skip(_, from, until) => {
                    self.merge.take_skip();
                    let unit = if self.whole_log { "positions" } else { "offsets" };
                    return Err(Error::gap(unit, from.0..until.0));
                }
                Step::Ready(id) => match self.streams.binary_search_by_key(&id, |stream| stream.id)
                {
                    Ok(index) if self.whole_log && self.streams[index].is_system() => {
                        self.merge.take();
                    }
                    Ok(index) => break index,
                    Err(_) => self.learn_streams(mode).await?,
                },
            }
        };
        Ok(Some(Record { record: self.merge.take(), stream: &self.streams[index] }))
    }

    async fn refill(&mut self, mode: Mode) -> Result<(), Error> {
        let (driver, id, merge) = (&self.client.driver, self.id, &mut self.merge);
        let refill = |state: &mut State| try_refill(driver, state, id, merge);
        driver.wait(mode, (Topic::Reader(id), EntryNumber(0)), refill).await.map_err(Error::failed)
    }

    async fn learn_streams(&mut self, mode: Mode) -> Result<(), Error> {
        let after = self.streams.last().map_or(StreamId::LOG, |stream| stream.id);
        let newer = self.client.streams_after(mode, after).await?;
        if newer.is_empty() {
            return Err(Error::unexpected());
        }
        self.streams.extend(newer.into_iter().map(|info| info.stream));
        Ok(())
    }
}

/// Feeds a starved merge, and gives the shards credit for what it took.
fn try_refill(
    driver: &Arc<Driver>,
    state: &mut State,
    id: RequestId,
    merge: &mut Merge,
) -> Option<Result<(), Failure>> {
    state.session.refill(id, merge).inspect(|_| _ = driver.send(state))
}

impl Drop for Reader {
    fn drop(&mut self) {
        let driver = &self.client.driver;
        let state = &mut *driver.lock();
        driver.forget(state, Topic::Reader(self.id));
        state.session.remove_reader(self.id, &mut state.links);
        driver.send(state);
    }
}
