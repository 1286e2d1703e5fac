//! Reading.

use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use tailrace_client_machines::{Absence, Failure, ReadRange, Step};
use tailrace_wire::time::TimeReset;
use tailrace_wire::{Offset, Position, StreamId, Timestamp};

use crate::driver::{Mode, blocking};
use crate::range::{OpenRange, seek};
use crate::{Client, Error, Record, Stream};

#[derive(Clone, Copy, Debug)]
enum Start {
    First,
    At(u64),
    Last(u64),
    Since(SystemTime),
}

/// What to read. By default, from the first record that is left to the tail at the time of
/// [`Client::read`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Read {
    stream: Option<Stream>,
    start: Start,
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
        Self { stream: None, start: Start::First, count: u64::MAX, follow: false }
    }

    /// Starts at this offset, or position.
    pub fn from(self, from: u64) -> Self {
        Self { start: Start::At(from), ..self }
    }

    /// Starts this many offsets, or positions, before the tail.
    pub fn last(self, count: u64) -> Self {
        Self { start: Start::Last(count), ..self }
    }

    /// Starts at the first record whose timestamp is not before `time`, or at the tail.
    pub fn since(self, time: SystemTime) -> Self {
        Self { start: Start::Since(time), ..self }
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

/// Gives records in order, and never skips one silently. It reads a few MiB ahead at most.
pub struct Reader {
    /// All that it may read. `range` is a part of that, until records turn out to be absent.
    whole: ReadRange,
    range: OpenRange,
    /// The records that it may still give.
    left: u64,
    /// The stream that is read, or for the whole log all that there are through `known`. They are
    /// by id, each with its trim point.
    streams: Vec<(Stream, Offset)>,
    known: StreamId,
    /// An absence that is yet to be reported starts here, and ends where `range` has got to.
    trimmed: Option<Offset>,
    time_resets: Arc<[TimeReset]>,
}

impl fmt::Debug for Reader {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Reader(at {})", self.next_offset())
    }
}

impl Reader {
    pub(crate) async fn open(client: &Client, mode: Mode, read: Read) -> Result<Self, Error> {
        let (tail, left) = client.tail(mode, read.stream.as_ref()).await?;
        let stream = read.stream.as_ref().map_or(StreamId::LOG, |stream| stream.id);
        let mut whole = ReadRange { stream, from: left.start, until: left.end, tail };
        let asked = match read.start {
            Start::First => left.start,
            Start::At(offset) => Offset(offset),
            Start::Last(count) => Offset(left.end.0.saturating_sub(count)).max(left.start),
            Start::Since(time) => {
                let ns = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_nanos();
                seek(client, mode, whole, Timestamp(ns.try_into().unwrap_or(u64::MAX))).await?
            }
        };
        whole.from = asked.max(left.start);
        if read.follow {
            (whole.until, whole.tail) = (Offset::MAX, Position::MAX);
        }
        Ok(Self {
            whole,
            range: OpenRange::new(
                client,
                ReadRange { until: whole.from.plus(read.count).min(whole.until), ..whole },
            ),
            left: read.count,
            streams: read.stream.into_iter().map(|stream| (stream, Offset(0))).collect(),
            known: stream,
            trimmed: (asked < left.start).then_some(asked),
            time_resets: client.time_resets(),
        })
    }

    /// The next record, or `None` at the end of the read.
    ///
    /// Records that are absent make an error of the kind [`Lost`](crate::ErrorKind::Lost) or
    /// [`Trimmed`](crate::ErrorKind::Trimmed). The next call goes on behind them.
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
        self.is_at_hand() || self.range.try_refill() || self.is_at_hand()
    }

    /// The offset, or the position, that it has got to. That is where its cursor belongs.
    pub fn next_offset(&self) -> u64 {
        self.trimmed.unwrap_or(self.range.merge.next_offset()).0
    }

    /// How many records are left at most, or `None` for a read without an end.
    pub fn remaining(&self) -> Option<u64> {
        let until = self.range.merge.next_offset().plus(self.left).min(self.whole.until);
        (until != Offset::MAX).then(|| until.since(self.range.merge.next_offset()))
    }

    #[inline]
    fn is_at_hand(&mut self) -> bool {
        self.step() != Step::Starved || self.trimmed.is_some()
    }

    #[inline]
    fn step(&mut self) -> Step {
        match self.range.merge.step() {
            _ if self.left == 0 => Step::Finished,
            Step::Finished if self.range.merge.next_offset() < self.whole.until => {
                self.go_on(self.range.merge.next_offset());
                Step::Starved
            }
            step => step,
        }
    }

    fn go_on(&mut self, from: Offset) {
        self.range = OpenRange::new(&self.range.client, ReadRange { from, ..self.whole });
    }

    #[inline]
    async fn receive_in(&mut self, mode: Mode) -> Result<Option<Record<'_>>, Error> {
        let index = loop {
            let (step, next) = (self.step(), self.range.merge.next_offset());
            let mut index = None;
            match step {
                Step::Ready(id) if id > self.known => {
                    self.learn_streams(mode, id).await?;
                    continue;
                }
                Step::Ready(id) => {
                    // The shards give a trimmed record for as long as it is not cleaned away.
                    let found =
                        self.streams.binary_search_by_key(&id, |(stream, _)| stream.id).ok();
                    index =
                        found.filter(|&at| self.range.merge.peek().offset >= self.streams[at].1);
                    if index.is_none() {
                        self.range.merge.take();
                        self.trimmed.get_or_insert(next);
                        continue;
                    }
                }
                Step::Skip(Absence::Trimmed, ..) => {
                    self.range.merge.take_skip();
                    self.trimmed.get_or_insert(next);
                    continue;
                }
                _ => {}
            }
            if let Some(from) = self.trimmed.take() {
                return Err(self.absent(Absence::Trimmed, from, next));
            }
            match (step, index) {
                (_, Some(index))
                    if self.whole.stream == StreamId::LOG && self.streams[index].0.is_system() =>
                {
                    self.range.merge.take();
                }
                (_, Some(index)) => break index,
                (Step::Skip(why, from, until), _) => {
                    self.range.merge.take_skip();
                    return Err(self.absent(why, from, until));
                }
                (Step::Starved, _) => self.refill(mode).await?,
                _ => return Ok(None),
            }
        };
        self.left -= 1;
        Ok(Some(Record {
            record: self.range.merge.take(),
            stream: &self.streams[index].0,
            time_resets: &self.time_resets,
        }))
    }

    fn absent(&self, why: Absence, from: Offset, until: Offset) -> Error {
        let unit = if self.whole.stream == StreamId::LOG { "position" } else { "offset" };
        Error::absent(why, unit, from.0..until.0)
    }

    async fn refill(&mut self, mode: Mode) -> Result<(), Error> {
        match self.range.refill(mode).await {
            // A replica may have cleaned a record away, and have restarted before it could say so.
            Err(Failure::Missing(offset)) if self.whole.stream != StreamId::LOG => {
                let (_, left) = self.range.client.tail(mode, Some(&self.streams[0].0)).await?;
                if left.start <= offset {
                    return Err(Error::failed(Failure::Missing(offset)));
                }
                self.trimmed = Some(offset);
                self.go_on(left.start);
                Ok(())
            }
            result => result.map_err(|failure| {
                let stream = self.streams.first().filter(|_| self.whole.stream != StreamId::LOG);
                Error::failed(failure).about_stream(stream.map(|(stream, _)| stream))
            }),
        }
    }

    /// A record of the stream `id` has come, so if that is not listed it has been deleted.
    async fn learn_streams(&mut self, mode: Mode, id: StreamId) -> Result<(), Error> {
        let newer = self.range.client.streams_after(mode, self.known).await?;
        self.known = newer.last().map_or(id, |last| last.stream.id.max(id));
        self.streams.extend(
            newer.into_iter().map(|info| (info.stream.clone(), Offset(info.first_offset()))),
        );
        Ok(())
    }
}

impl Client {
    /// Starts a read. It sees every append that was acknowledged before the call.
    pub fn read(&self, read: Read) -> Result<Reader, Error> {
        blocking(Reader::open(self, Mode::Blocking, read))
    }

    /// Like [`read`](Self::read).
    pub async fn read_async(&self, read: Read) -> Result<Reader, Error> {
        Reader::open(self, Mode::Async, read).await
    }
}
