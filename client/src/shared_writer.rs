//! A writer for many threads and tasks.

use std::fmt;
use std::sync::{Arc, Mutex};

use tailrace_client_machines::{Fate, FencingToken, Query, Terms};
use tailrace_wire::{Offset, RequestId};

use crate::driver::{ANY, Mode, State, blocking};
use crate::sync::lock;
use crate::writer::{EAGER, LAZY};
use crate::{Client, Draft, Error, Pending, Placed, Placement, Stream, Writer};

#[derive(Default)]
struct Current {
    writer: Option<Arc<Writer>>,
    /// The query for the next one. Whoever finds its answer first takes that for all.
    opening: Option<RequestId>,
    refusal: Option<(RequestId, Error)>,
}

/// Appends like a [`Writer`], from any number of threads and tasks. Clones share one writer, so their entries gather
/// and leave together, and keep the order in which they were submitted.
///
/// When an append fails, so do all that are in flight behind it. The next one opens a new writer.
#[derive(Clone)]
pub struct SharedWriter {
    client: Client,
    placement: Placement,
    /// It is locked after the client.
    current: Arc<Mutex<Current>>,
    is_pinned: bool,
}

impl fmt::Debug for SharedWriter {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "SharedWriter({:?})", lock(&self.current).writer)
    }
}

impl SharedWriter {
    /// Like [`Writer::append`].
    #[inline]
    pub fn append(&self, stream: &Stream, value: &[u8]) -> Result<(), Error> {
        self.submit(&[Draft::new(stream, value)])?.wait()
    }

    /// Like [`append`](Self::append).
    pub async fn append_async(&self, stream: &Stream, value: &[u8]) -> Result<(), Error> {
        self.submit_async(&[Draft::new(stream, value)]).await?.await
    }

    /// Like [`Writer::submit`].
    #[inline]
    pub fn submit(&self, entry: &[Draft]) -> Result<Pending<()>, Error> {
        let writer = blocking(self.writer(Mode::Blocking))?;
        writer.enqueue(entry, LAZY).map(|entry| writer.lazy(entry))
    }

    /// Like [`submit`](Self::submit).
    pub async fn submit_async(&self, entry: &[Draft<'_>]) -> Result<Pending<()>, Error> {
        let writer = self.writer(Mode::Async).await?;
        writer.enqueue_async(entry, LAZY).await.map(|entry| writer.lazy(entry))
    }

    /// Like [`Writer::submit_eager`], or with an offset like [`Writer::submit_if`].
    pub fn submit_eager(
        &self,
        entry: &[Draft],
        if_offset: Option<u64>,
    ) -> Result<Pending<Placed>, Error> {
        let writer = blocking(self.writer(Mode::Blocking))?;
        writer.enqueue(entry, eager(if_offset)).map(|entry| writer.eager(entry))
    }

    /// Like [`submit_eager`](Self::submit_eager).
    pub async fn submit_eager_async(
        &self,
        entry: &[Draft<'_>],
        if_offset: Option<u64>,
    ) -> Result<Pending<Placed>, Error> {
        let writer = self.writer(Mode::Async).await?;
        writer.enqueue_async(entry, eager(if_offset)).await.map(|entry| writer.eager(entry))
    }

    /// A handle that stays with the present writer, also once that has failed. So no entry that is submitted by it is
    /// written unless all before it are.
    pub fn pinned(&self) -> Result<Self, Error> {
        blocking(self.writer(Mode::Blocking)).map(|writer| self.pinned_to(writer))
    }

    /// Like [`pinned`](Self::pinned).
    pub async fn pinned_async(&self) -> Result<Self, Error> {
        self.writer(Mode::Async).await.map(|writer| self.pinned_to(writer))
    }

    fn pinned_to(&self, writer: Arc<Writer>) -> Self {
        let current = Current { writer: Some(writer), ..Current::default() };
        Self { current: Mutex::new(current).into(), is_pinned: true, ..self.clone() }
    }

    #[inline]
    async fn writer(&self, mode: Mode) -> Result<Arc<Writer>, Error> {
        // Failed writers are dropped once the client's lock is free.
        let (mut awaited, mut failed) = (None, Vec::new());
        let writer = self.client.driver.wait(mode, ANY, |state| {
            let current = &mut *lock(&self.current);
            failed.extend(
                current.writer.take_if(|writer| !self.is_pinned && writer.has_failed(state)),
            );
            match (&current.writer, &current.refusal) {
                (Some(writer), _) => Some(Ok(writer.clone())),
                (None, Some((request, error)))
                    if awaited.is_some_and(|awaited| awaited <= *request) =>
                {
                    Some(Err(error.clone()))
                }
                (None, _) => {
                    let request = *current
                        .opening
                        .get_or_insert_with(|| state.session.ask(Query::OpenWriter));
                    awaited.get_or_insert(request);
                    self.open(state, current, request)
                }
            }
        });
        writer.await
    }

    fn open(
        &self,
        state: &mut State,
        current: &mut Current,
        request: RequestId,
    ) -> Option<Result<Arc<Writer>, Error>> {
        let answer = state.session.take_answer(request)?.map_err(Error::failed);
        let opened = answer
            .and_then(|answer| Writer::adopt(&self.client, state, answer, FencingToken::default()));
        let opened = opened.map_err(|error| error.with_fate(Fate::NotWritten)).map(|mut writer| {
            writer.set_placement(self.placement);
            Arc::new(writer)
        });
        let refusal = opened.as_ref().err().map(|error| (request, error.clone()));
        *current = Current { writer: opened.as_ref().ok().cloned(), opening: None, refusal };
        Some(opened)
    }
}

fn eager(if_offset: Option<u64>) -> Terms {
    Terms { condition: if_offset.map(Offset), ..EAGER }
}

impl Client {
    /// A writer that threads and tasks can share. It is opened by its first append.
    pub fn shared_writer(&self, placement: Placement) -> SharedWriter {
        SharedWriter { client: self.clone(), placement, current: Arc::default(), is_pinned: false }
    }
}
