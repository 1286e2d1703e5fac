//! The client, and its calls to the leader.

use std::fmt;
use std::sync::Arc;

use tailrace_client_machines::{Answer, ListedStream, Question, Topic};
use tailrace_wire::limits::{is_system_stream, stream_name};
use tailrace_wire::{EntryNumber, Offset, Position, Refusal, RequestId, StreamId};

use crate::connect::Dialler;
use crate::driver::{Driver, Mode, blocking};
use crate::{Builder, Durability, Error, ErrorKind, Read, Reader, Transport, Writer};

/// A stream of the log. Cheap to clone, and good for any client of the same cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stream {
    pub(crate) id: StreamId,
    name: Arc<str>,
}

impl Stream {
    /// The name that it was made with.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn is_system(&self) -> bool {
        is_system_stream(&self.name)
    }
}

/// A stream, as [`Client::streams`] found it.
#[derive(Clone, Debug)]
pub struct StreamInfo {
    pub(crate) stream: Stream,
    next_offset: u64,
}

impl StreamInfo {
    /// The stream itself.
    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    /// The offset that its next record will get.
    pub fn next_offset(&self) -> u64 {
        self.next_offset
    }
}

/// A connection to a cluster.
///
/// Clones share its links and one lock, and so do its writers and readers. For the lowest
/// latency, give each thread a client of its own.
#[derive(Clone)]
pub struct Client {
    pub(crate) driver: Arc<Driver>,
}

impl fmt::Debug for Client {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cluster = self.driver.dialler.map.cluster;
        write!(formatter, "Client(cluster {cluster}, by {})", self.transport())
    }
}

/// Gives a call up if its future is dropped.
struct Asked<'a>(&'a Driver, RequestId);

impl Drop for Asked<'_> {
    fn drop(&mut self) {
        let mut state = self.0.lock();
        state.session.abandon(self.1);
        self.0.forget(&mut state, Topic::Call(self.1));
    }
}

impl Client {
    /// Connects with the default settings. `cluster` is `HOST:PORT`, or several with commas.
    pub fn connect(cluster: &str) -> Result<Self, Error> {
        Self::builder(cluster).connect()
    }

    /// Like [`connect`](Self::connect), with a choice of settings.
    pub fn builder(cluster: &str) -> Builder {
        Builder::new(cluster)
    }

    pub(crate) fn new(dialler: Dialler) -> Result<Self, Error> {
        Driver::new(dialler).map(|driver| Self { driver })
    }

    /// The transport in use now. Never [`Transport::Auto`], and TCP if RDMA has given way to it for
    /// any node.
    pub fn transport(&self) -> Transport {
        match self.driver.lock().session.local() {
            Some(_) => Transport::Ring,
            None if self.driver.dialler.network.uses_rdma() => Transport::Rdma,
            None => Transport::Tcp,
        }
    }

    /// Why [`Transport::Auto`] has done without a ring, and why it now does without RDMA, for some
    /// connections or for all. Changes in the latter are also `tracing` events.
    pub fn fallback_reason(&self) -> Option<String> {
        let Dialler { no_ring, network, .. } = &self.driver.dialler;
        let no_ring = no_ring.get()?;
        Some(
            network
                .fault()
                .map_or_else(|| no_ring.clone(), |fault| format!("{no_ring}, and {fault}")),
        )
    }

    /// What this cluster's acknowledgements mean.
    pub fn durability(&self) -> Durability {
        match self.driver.dialler.map.durability {
            tailrace_wire::Durability::Disk => Durability::Disk,
            tailrace_wire::Durability::Memory => Durability::Memory,
        }
    }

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

    /// The next offset of `stream`, or with `None` the next position of the log.
    ///
    /// It never goes back, and covers every append that was acknowledged before the call.
    pub fn check_tail(&self, stream: Option<&Stream>) -> Result<u64, Error> {
        blocking(self.tail(Mode::Blocking, stream)).map(|(_, offset)| offset.0)
    }

    /// Like [`check_tail`](Self::check_tail).
    pub async fn check_tail_async(&self, stream: Option<&Stream>) -> Result<u64, Error> {
        self.tail(Mode::Async, stream).await.map(|(_, offset)| offset.0)
    }

    /// Opens a writer, which may append to any stream. That is an ordered entry, so keep it.
    pub fn writer(&self) -> Result<Writer, Error> {
        blocking(Writer::open(self, Mode::Blocking))
    }

    /// Like [`writer`](Self::writer).
    pub async fn writer_async(&self) -> Result<Writer, Error> {
        Writer::open(self, Mode::Async).await
    }

    /// Starts a read. It sees every append that was acknowledged before the call.
    pub fn read(&self, read: Read) -> Result<Reader, Error> {
        blocking(Reader::open(self, Mode::Blocking, read))
    }

    /// Like [`read`](Self::read).
    pub async fn read_async(&self, read: Read) -> Result<Reader, Error> {
        Reader::open(self, Mode::Async, read).await
    }

    pub(crate) async fn ask(&self, mode: Mode, question: Question) -> Result<Answer, Error> {
        let request = self.driver.lock().session.ask(question);
        let _asked = Asked(&self.driver, request);
        let interest = (Topic::Call(request), EntryNumber(0));
        let answer = self.driver.wait(mode, interest, |state| state.session.take_answer(request));
        answer.await.map_err(Error::failed)
    }

    async fn find_stream(&self, mode: Mode, name: &str, create: bool) -> Result<Stream, Error> {
        stream_name(name.as_bytes()).map_err(Error::refused)?;
        if create && is_system_stream(name) {
            return Err(Error::refused(Refusal::SystemStreamName));
        }
        match self.ask(mode, Question::FindStream { name: name.into(), create }).await {
            Ok(Answer::StreamFound(id)) => Ok(Stream { id, name: name.into() }),
            Ok(_) => Err(Error::unexpected()),
            Err(error) if error.kind() == ErrorKind::NoSuchStream => {
                Err(Error::new(error.kind(), format!("there is no stream named {name:?}")))
            }
            Err(error) => Err(error),
        }
    }

    pub(crate) async fn tail(
        &self,
        mode: Mode,
        stream: Option<&Stream>,
    ) -> Result<(Position, Offset), Error> {
        let id = stream.map_or(StreamId::LOG, |stream| stream.id);
        match self.ask(mode, Question::CheckTail(id)).await? {
            Answer::Tail(position, offset) => Ok((position, offset)),
            _ => Err(Error::unexpected()),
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
        first_after: StreamId,
    ) -> Result<Vec<StreamInfo>, Error> {
        let mut streams = Vec::<StreamInfo>::new();
        loop {
            let after = streams.last().map_or(first_after, |info| info.stream.id);
            let Answer::Streams { page, more } =
                self.ask(mode, Question::ListStreams { after }).await?
            else {
                return Err(Error::unexpected());
            };
            streams.extend(page.into_iter().map(|ListedStream { id, name, next_offset }| {
                StreamInfo { stream: Stream { id, name: name.into() }, next_offset: next_offset.0 }
            }));
            if !more {
                return Ok(streams);
            }
        }
    }
}
