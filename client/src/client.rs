//! The client, and its calls to the leader.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::task::{Context, Poll};

use tailrace_client_machines::{Answer, Failure, Query, Topic};
use tailrace_wire::time::TimeReset;
use tailrace_wire::{EntryNumber, Offset, Position, RequestId, StreamId};

use crate::dialler::Dialler;
use crate::driver::{ANY, Driver, Mode, blocking};
use crate::{Durability, Error, Stream, Transport};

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
    /// connections or for all, if the host has a device or RDMA has a setting. Changes in the latter are also `tracing` events.
    pub fn fallback_reason(&self) -> Option<String> {
        let Dialler { no_ring, network, .. } = &self.driver.dialler;
        let no_ring = no_ring.get()?;
        Some(
            network
                .fault()
                .filter(|_| network.is_rdma_wanted())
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

    /// The next offset of `stream`, or with `None` the next position of the log.
    ///
    /// It never goes back, and covers every append that was acknowledged before the call.
    pub fn check_tail(&self, stream: Option<&Stream>) -> Result<u64, Error> {
        blocking(self.tail(Mode::Blocking, stream)).map(|(_, offsets)| offsets.end.0)
    }

    /// Like [`check_tail`](Self::check_tail).
    pub async fn check_tail_async(&self, stream: Option<&Stream>) -> Result<u64, Error> {
        self.tail(Mode::Async, stream).await.map(|(_, offsets)| offsets.end.0)
    }

    /// For a program that makes its calls [`within`](crate::within) no time, and sleeps in an event loop of its own.
    ///
    /// It is ready if some call may have become able to go on since `seen`, which starts at 0 and which it updates.
    /// Otherwise the context's waker is woken when one has. Meanwhile a thread does the I/O.
    pub fn poll_news(&self, context: &mut Context, seen: &mut u64) -> Poll<()> {
        self.driver.poll(context, ANY, |state| {
            (std::mem::replace(seen, state.news_count) != state.news_count).then_some(())
        })
    }

    pub(crate) async fn ask(&self, mode: Mode, query: Query) -> Result<Answer, Error> {
        self.try_ask(mode, query).await.map_err(Error::failed)
    }

    pub(crate) async fn ask_about(
        &self,
        mode: Mode,
        stream: Option<&Stream>,
        query: Query,
    ) -> Result<Answer, Error> {
        self.ask(mode, query).await.map_err(|error| error.about_stream(stream))
    }

    pub(crate) fn time_resets(&self) -> Arc<[TimeReset]> {
        self.driver.lock().session.cluster().time_resets.clone()
    }

    pub(crate) async fn try_ask(&self, mode: Mode, query: Query) -> Result<Answer, Failure> {
        let request = self.driver.lock().session.ask(query);
        let _asked = Asked(&self.driver, request);
        let interest = (Topic::Call(request), EntryNumber(0));
        let answer = self.driver.wait(mode, interest, |state| state.session.take_answer(request));
        answer.await
    }

    pub(crate) async fn tail(
        &self,
        mode: Mode,
        stream: Option<&Stream>,
    ) -> Result<(Position, Range<Offset>), Error> {
        let id = stream.map_or(StreamId::LOG, |stream| stream.id);
        match self.ask_about(mode, stream, Query::CheckTail(id)).await? {
            Answer::Tail(position, offsets) => Ok((position, offsets)),
            _ => Err(Error::unexpected()),
        }
    }
}
