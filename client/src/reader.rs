//! Reading.

use std::fmt;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, SystemTime};

use tailrace_client_machines::jobs::StreamListing;
use tailrace_client_machines::{Absence, Failure, ReadRange, Step, prefix};
use tailrace_wire::time::TimeReset;
use tailrace_wire::{Offset, Position, Refusal, StreamId, Timestamp};

use crate::driver::{Mode, blocking, within};
use crate::range::{OpenRange, seek};
use crate::read::Start;
use crate::running::Running;
use crate::{Client, Cursor, Error, ErrorKind, OwnedRecord, Read, Record, Stream};

/// A stream that a reader may meet.
struct Known {
    stream: Stream,
    trim_point: Offset,
    is_wanted: bool,
    /// In a read of a prefix, the offset that its next record has unless some are trimmed.
    expected: Option<Offset>,
}

/// Gives records in order, and never skips one silently. It reads a few MiB ahead at most.
///
/// It is also a `futures` stream of [`OwnedRecord`]s.
pub struct Reader {
    /// All that it may read. `range` is a part of that, until records turn out to be absent.
    whole: ReadRange,
    range: OpenRange,
    /// The records that it may still give.
    left: u64,
    /// The stream that is read, or for the whole log all that there are through `known`. They are by id.
    streams: Vec<Known>,
    known: StreamId,
    prefix: Option<String>,
    /// A listing of streams that is under way. It outlives a call that is given up.
    listing: Option<Running<StreamListing>>,
    /// No shard has this record, and the listing is to tell whether it has been trimmed.
    missing: Option<Offset>,
    cursor: Option<Cursor>,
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
        let own_name = |name: &str| {
            read.prefix.as_ref().map_or(name.into(), |prefix| Cursor::name_for_prefix(name, prefix))
        };
        let cursor = match &read.cursor.as_deref().map(own_name) {
            Some(name) => Some(Cursor::open(client, mode, read.stream.as_ref(), name).await?),
            None => None,
        };
        let (tail, left) = client.tail(mode, read.stream.as_ref()).await?;
        let stream = read.stream.as_ref().map_or(StreamId::LOG, |stream| stream.id);
        let mut whole = ReadRange { stream, from: left.start, until: left.end, tail };
        let asked = match read.start {
            Start::First => cursor.as_ref().and_then(Cursor::saved).map_or(left.start, Offset),
            Start::At(offset) => Offset(offset),
            Start::Last(count) => Offset(left.end.0.saturating_sub(count)).max(left.start),
            Start::Since(time) => {
                let ns = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_nanos();
                seek(client, mode, whole, Timestamp(ns.try_into().unwrap_or(u64::MAX))).await?
            }
        };
        whole.from = asked.max(left.start);
        if let Some(cursor) = &cursor {
            cursor.set(whole.from.0)?;
            cursor.commit_in(mode).await?;
        }
        let only =
            |stream| Known { stream, trim_point: Offset(0), is_wanted: true, expected: None };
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
            streams: read.stream.into_iter().map(only).collect(),
            prefix: read.prefix,
            listing: None,
            missing: None,
            cursor,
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

    /// Like [`receive`](Self::receive), but fails with [`TimedOut`](ErrorKind::TimedOut) if no record comes in time.
    /// That loses none.
    pub fn receive_timeout(&mut self, timeout: Duration) -> Result<Option<Record<'_>>, Error> {
        within(timeout, self.receive_async())
            .unwrap_or_else(|| Err(Error::new(ErrorKind::TimedOut, "no record has come in time")))
    }

    /// Saves its [cursor](Read::cursor) behind the last record that it has given, and waits for that.
    pub fn commit(&self) -> Result<(), Error> {
        blocking(self.commit_in(Mode::Blocking))
    }

    /// Like [`commit`](Self::commit).
    pub async fn commit_async(&self) -> Result<(), Error> {
        self.commit_in(Mode::Async).await
    }

    async fn commit_in(&self, mode: Mode) -> Result<(), Error> {
        let cursor = self
            .cursor
            .as_ref()
            .ok_or_else(|| Error::new(ErrorKind::Invalid, "the read has no cursor"))?;
        cursor.set(self.next_offset())?;
        cursor.commit_in(mode).await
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

    /// It passes over the records that it would not give.
    #[inline]
    fn is_at_hand(&mut self) -> bool {
        loop {
            match self.step() {
                Step::Ready(id) if self.trimmed.is_none() && self.is_unwanted(id) => {
                    _ = self.range.merge.take()
                }
                step => return step != Step::Starved || self.trimmed.is_some(),
            }
        }
    }

    #[inline]
    fn index_of(&self, id: StreamId) -> Option<usize> {
        self.streams.binary_search_by_key(&id, |known| known.stream.id).ok()
    }

    #[inline]
    fn is_unwanted(&self, id: StreamId) -> bool {
        self.whole.stream == StreamId::LOG
            && (id == StreamId::HIDDEN
                || self.index_of(id).is_some_and(|at| !self.streams[at].is_wanted))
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
            if let Some(cursor) = &self.cursor {
                cursor.set(self.next_offset())?;
            }
            let (step, next) = (self.step(), self.range.merge.next_offset());
            let mut index = None;
            match step {
                Step::Ready(StreamId::HIDDEN) => {}
                Step::Ready(id) if id > self.known => {
                    self.learn_streams(mode, id).await?;
                    continue;
                }
                Step::Ready(id) => {
                    // The shards give a trimmed record for as long as it is not cleaned away.
                    let is_left =
                        |&at: &usize| self.range.merge.peek().offset >= self.streams[at].trim_point;
                    index = self.index_of(id).filter(is_left);
                    if index.is_none() {
                        self.range.merge.take();
                        self.note_trimmed(next);
                        continue;
                    }
                }
                Step::Skip(Absence::Trimmed, ..) => {
                    self.range.merge.take_skip();
                    self.note_trimmed(next);
                    continue;
                }
                _ => {}
            }
            if let Some(from) = self.trimmed.take() {
                return Err(self.absent(Absence::Trimmed, from, next));
            }
            match (step, index) {
                (_, Some(index)) if !self.streams[index].is_wanted => _ = self.range.merge.take(),
                (_, Some(index)) => break index,
                (Step::Ready(_), None) => _ = self.range.merge.take(),
                (Step::Skip(why, from, until), _) => {
                    self.range.merge.take_skip();
                    self.streams.iter_mut().for_each(|known| known.expected = None);
                    return Err(self.absent(why, from, until));
                }
                (Step::Starved, _) => self.refill(mode).await?,
                _ if self.cursor.is_some() => return self.commit_in(mode).await.map(|()| None),
                _ => return Ok(None),
            }
        };
        if self.prefix.is_some() {
            self.streams[index].check_next(self.range.merge.peek().offset)?;
        }
        self.left -= 1;
        Ok(Some(Record {
            record: self.range.merge.take(),
            stream: &self.streams[index].stream,
            time_resets: &self.time_resets,
        }))
    }

    /// A trimmed position does not tell its stream, so a read of a prefix goes by the offsets.
    fn note_trimmed(&mut self, from: Offset) {
        if self.prefix.is_none() {
            self.trimmed.get_or_insert(from);
        }
    }

    fn absent(&self, why: Absence, from: Offset, until: Offset) -> Error {
        let unit = if self.whole.stream == StreamId::LOG { "position" } else { "offset" };
        Error::absent(why, unit, from.0..until.0)
    }

    async fn refill(&mut self, mode: Mode) -> Result<(), Error> {
        let id = self.whole.stream;
        let result = match self.missing {
            Some(offset) => Err(Failure::Missing(offset)),
            None => self.range.refill(mode).await,
        };
        let result = match result {
            // A replica may have cleaned a record away, and have restarted before it could say so.
            Err(Failure::Missing(offset)) if id != StreamId::LOG => {
                self.missing = Some(offset);
                let listed = self.list_streams(mode, StreamId(id.0 - 1)).await;
                self.missing = None;
                match listed?.first().filter(|known| known.stream.id == id) {
                    Some(&Known { trim_point, .. }) if trim_point > offset => {
                        self.trimmed = Some(offset);
                        self.go_on(trim_point);
                        Ok(())
                    }
                    Some(_) => Err(Failure::Missing(offset)),
                    None => Err(Failure::Refused(Refusal::NoSuchStream)),
                }
            }
            result => result,
        };
        let stream = self.streams.first().filter(|_| id != StreamId::LOG);
        result.map_err(|failure| {
            Error::failed(failure).about_stream(stream.map(|known| &known.stream))
        })
    }

    /// A record of the stream `id` has come, so if that is not listed it has been deleted.
    async fn learn_streams(&mut self, mode: Mode, id: StreamId) -> Result<(), Error> {
        let newer = self.list_streams(mode, self.known).await?;
        self.known = newer.last().map_or(id, |last| last.stream.id.max(id));
        self.streams.extend(newer);
        Ok(())
    }

    async fn list_streams(&mut self, mode: Mode, after: StreamId) -> Result<Vec<Known>, Error> {
        let client = &self.range.client;
        let listing = self.listing.get_or_insert_with(|| {
            Running::start(client, |session| StreamListing::start(session, after))
        });
        let listed = listing.next(mode).await;
        self.listing = None;
        let (listed, wanted) = (listed.map_err(Error::failed)?.streams, self.prefix.as_deref());
        let exists = |name: &str| {
            listed.iter().any(|own| own.name == name)
                || self.streams.iter().any(|own| *own.stream.name == *name)
        };
        let known = listed.iter().map(|own| Known {
            stream: Stream { id: own.facts.stream, name: own.name.as_str().into() },
            trim_point: own.facts.first,
            is_wanted: prefix::takes(wanted.unwrap_or(""), &own.name, exists),
            expected: None,
        });
        Ok(known.collect())
    }
}

impl Known {
    /// Fails once if records before this one have been trimmed since the last that the reader gave.
    fn check_next(&mut self, offset: Offset) -> Result<(), Error> {
        match self.expected.replace(offset.next()).filter(|&expected| expected < offset) {
            None => Ok(()),
            Some(expected) => {
                self.expected = Some(offset);
                Err(Error::absent(Absence::Trimmed, "offset", expected.0..offset.0)
                    .in_stream(&self.stream))
            }
        }
    }
}

impl futures_core::Stream for Reader {
    type Item = Result<OwnedRecord, Error>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<Self::Item>> {
        let received = pin!(self.receive_async()).poll(context);
        received.map(|result| result.map(|record| record.map(Record::into_owned)).transpose())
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
