//! Streams: making, listing, trimming and deleting them.

use std::time::Duration;

use tailrace_client_machines::jobs::{Amending, StreamListing};
use tailrace_client_machines::{Answer, Failure, ListedStream, Query};
use tailrace_wire::catalog::{self, Amendment, Listed};
use tailrace_wire::limits::{is_system_stream, stream_name};
use tailrace_wire::{CatalogVersion, Offset, Refusal, StreamId};

use crate::driver::{Mode, blocking};
use crate::{Client, Error, ErrorKind, Stream};

/// How much of a stream is kept. The default is all of it, for ever.
///
/// Records past either limit are trimmed within a second or so, unless a cursor has yet to pass
/// them. A little more than the limit may be kept, and never less.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Retention(catalog::Retention);

impl Retention {
    /// Keeps records for this long, by their timestamps. `None` removes the limit.
    pub fn with_max_age(self, age: Option<Duration>) -> Self {
        let age_ns = age.map_or(0, |age| age.as_nanos().clamp(1, u64::MAX.into()) as u64);
        Self(catalog::Retention { age_ns, ..self.0 })
    }

    /// Keeps this much of the newest records, as [`StreamInfo::bytes`] counts. `None` removes the
    /// limit.
    pub fn with_max_bytes(self, bytes: Option<u64>) -> Self {
        Self(catalog::Retention { bytes: bytes.map_or(0, |bytes| bytes.max(1)), ..self.0 })
    }

    /// The limit by age, if there is one.
    pub fn max_age(&self) -> Option<Duration> {
        (self.0.age_ns > 0).then(|| Duration::from_nanos(self.0.age_ns))
    }

    /// The limit by size, if there is one.
    pub fn max_bytes(&self) -> Option<u64> {
        (self.0.bytes > 0).then_some(self.0.bytes)
    }
}

/// A stream, as a call found it.
#[derive(Clone, Debug)]
pub struct StreamInfo {
    pub(crate) stream: Stream,
    facts: Listed,
    holder: Option<String>,
}

impl StreamInfo {
    fn new(ListedStream { facts, name, holder }: ListedStream) -> Self {
        Self { stream: Stream { id: facts.stream, name: name.into() }, facts, holder }
    }

    /// The stream itself.
    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    /// Its trim point: no record below this offset is left.
    pub fn first_offset(&self) -> u64 {
        self.facts.first.0
    }

    /// The offset that its next record will get.
    pub fn next_offset(&self) -> u64 {
        self.facts.next.0
    }

    /// The size of one copy of the records that are left: their keys and values, and 40 bytes for
    /// each. After a [`trim`](Client::trim) it is an estimate.
    pub fn bytes(&self) -> u64 {
        self.facts.bytes
    }

    /// How much of it is kept.
    pub fn retention(&self) -> Retention {
        Retention(self.facts.retention)
    }

    /// The cursor that is furthest behind, which no trim goes past.
    pub fn held_by(&self) -> Option<&str> {
        self.holder.as_deref()
    }
}

impl Client {
    /// The stream of this name, which is made if there is none.
    ///
    /// A name is 1 to 255 bytes without control characters, and does not start with `_`.
    pub fn create_stream(&self, name: &str) -> Result<Stream, Error> {
        blocking(self.find_stream(Mode::Blocking, name, true))
    }

    /// Like [`create_stream`](Self::create_stream).
    pub async fn create_stream_async(&self, name: &str) -> Result<Stream, Error> {
        self.find_stream(Mode::Async, name, true).await
    }

    /// The stream of this name, or [`ErrorKind::NoSuchStream`].
    pub fn stream(&self, name: &str) -> Result<Stream, Error> {
        blocking(self.find_stream(Mode::Blocking, name, false))
    }

    /// Like [`stream`](Self::stream).
    pub async fn stream_async(&self, name: &str) -> Result<Stream, Error> {
        self.find_stream(Mode::Async, name, false).await
    }

    /// All users' streams, oldest first.
    pub fn streams(&self) -> Result<Vec<StreamInfo>, Error> {
        blocking(self.user_streams(Mode::Blocking))
    }

    /// Like [`streams`](Self::streams).
    pub async fn streams_async(&self) -> Result<Vec<StreamInfo>, Error> {
        self.user_streams(Mode::Async).await
    }

    /// One stream, as it is now.
    pub fn stream_info(&self, stream: &Stream) -> Result<StreamInfo, Error> {
        blocking(self.describe(Mode::Blocking, stream))
    }

    /// Like [`stream_info`](Self::stream_info).
    pub async fn stream_info_async(&self, stream: &Stream) -> Result<StreamInfo, Error> {
        self.describe(Mode::Async, stream).await
    }

    /// Gives up the records below the offset `before`, for good. Those that a cursor has yet to
    /// pass go once it has.
    pub fn trim(&self, stream: &Stream, before: u64) -> Result<StreamInfo, Error> {
        blocking(self.trim_in(Mode::Blocking, stream, before))
    }

    /// Like [`trim`](Self::trim).
    pub async fn trim_async(&self, stream: &Stream, before: u64) -> Result<StreamInfo, Error> {
        self.trim_in(Mode::Async, stream, before).await
    }

    /// Replaces the stream's retention.
    pub fn set_retention(&self, stream: &Stream, retention: Retention) -> Result<(), Error> {
        blocking(self.retain(Mode::Blocking, stream, retention))
    }

    /// Like [`set_retention`](Self::set_retention).
    pub async fn set_retention_async(
        &self,
        stream: &Stream,
        retention: Retention,
    ) -> Result<(), Error> {
        self.retain(Mode::Async, stream, retention).await
    }

    /// Deletes the stream and its records, unless it has cursors. One that is made with its name
    /// later is another stream, and starts at offset 0.
    pub fn delete_stream(&self, stream: &Stream) -> Result<(), Error> {
        blocking(self.remove(Mode::Blocking, stream.id, Amendment::Delete))
    }

    /// Like [`delete_stream`](Self::delete_stream).
    pub async fn delete_stream_async(&self, stream: &Stream) -> Result<(), Error> {
        self.remove(Mode::Async, stream.id, Amendment::Delete).await
    }

    /// Fails with [`ErrorKind::Forbidden`] unless the client may trim, delete and set retention. It changes nothing.
    pub fn check_admin_rights(&self) -> Result<(), Error> {
        blocking(self.remove(Mode::Blocking, StreamId::MAX, Amendment::Retain(Default::default())))
    }

    async fn find_stream(&self, mode: Mode, name: &str, create: bool) -> Result<Stream, Error> {
        stream_name(name.as_bytes()).map_err(Error::refused)?;
        if is_system_stream(name) {
            return Err(Error::refused(Refusal::SystemStreamName));
        }
        match self.ask(mode, Query::FindStream { name: name.into(), create }).await {
            Ok(Answer::StreamFound(id)) => {
                Ok(Stream { id, name: self.driver.lock().names.learn(id, name) })
            }
            Ok(_) => Err(Error::unexpected()),
            Err(error) if error.kind() == ErrorKind::NoSuchStream => {
                Err(Error::new(error.kind(), format!("there is no stream named {name:?}")))
            }
            Err(error) if error.kind() == ErrorKind::Forbidden => {
                Err(Error::new(error.kind(), format!("no access to the stream {name:?}: {error}")))
            }
            Err(error) => Err(error),
        }
    }

    async fn describe(&self, mode: Mode, stream: &Stream) -> Result<StreamInfo, Error> {
        let query = Query::ListStreams { after: StreamId(stream.id.0 - 1), through: stream.id };
        only_stream(self.ask(mode, query).await, stream)
    }

    async fn trim_in(&self, mode: Mode, stream: &Stream, before: u64) -> Result<StreamInfo, Error> {
        let trim = Amendment::Trim(Offset(before));
        only_stream(self.ask(mode, Query::amend(stream.id, CatalogVersion(0), trim)).await, stream)
    }

    async fn retain(
        &self,
        mode: Mode,
        stream: &Stream,
        Retention(retention): Retention,
    ) -> Result<(), Error> {
        let amended = self.amend(mode, stream.id, Amendment::Retain(retention)).await;
        amended.map_err(|failure| Error::failed(failure).about_stream(Some(stream)))
    }

    pub(crate) async fn amend(
        &self,
        mode: Mode,
        stream: StreamId,
        amendment: Amendment<'_>,
    ) -> Result<(), Failure> {
        self.run(mode, |session| Amending::start(session, stream, amendment.encode())).await
    }

    /// The query may be asked twice, so what is gone already counts as removed.
    pub(crate) async fn remove(
        &self,
        mode: Mode,
        stream: StreamId,
        amendment: Amendment<'_>,
    ) -> Result<(), Error> {
        match self.amend(mode, stream, amendment).await {
            Ok(()) | Err(Failure::Refused(Refusal::NoSuchStream)) => Ok(()),
            Err(failure) => Err(Error::failed(failure)),
        }
    }

    async fn user_streams(&self, mode: Mode) -> Result<Vec<StreamInfo>, Error> {
        let mut streams = self.streams_after(mode, StreamId::LOG).await?;
        streams.retain(|info| !info.stream.is_system());
        Ok(streams)
    }

    pub(crate) async fn streams_after(
        &self,
        mode: Mode,
        after: StreamId,
    ) -> Result<Vec<StreamInfo>, Error> {
        let listing = self.run(mode, |session| StreamListing::start(session, after)).await;
        Ok(listing.map_err(Error::failed)?.streams.into_iter().map(StreamInfo::new).collect())
    }
}

fn only_stream(answer: Result<Answer, Error>, stream: &Stream) -> Result<StreamInfo, Error> {
    let found = answer.and_then(|answer| match answer {
        Answer::Streams { mut page, .. } => page.pop().ok_or(Error::refused(Refusal::NoSuchStream)),
        _ => Err(Error::unexpected()),
    });
    found.map(StreamInfo::new).map_err(|error| error.about_stream(Some(stream)))
}
