//! A writer for many threads and tasks.

use std::fmt;
use std::sync::{Arc, Mutex};

use tailrace_client_machines::{Fate, Terms};
use tailrace_wire::Offset;

use crate::driver::{Mode, blocking};
use crate::writer::{EAGER, LAZY};
use crate::{Client, Draft, Error, Pending, Placed, Placement, Stream, Writer};

/// Appends like a [`Writer`], from any number of threads and tasks. Clones share one writer, so their entries gather
/// and leave together, and keep the order in which they were submitted.
///
/// When an append fails, so do all that are in flight behind it. The next one opens a new writer.
#[derive(Clone)]
pub struct SharedWriter {
    client: Client,
    placement: Placement,
    current: Arc<Mutex<Option<Arc<Writer>>>>,
    is_pinned: bool,
}

impl fmt::Debug for SharedWriter {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "SharedWriter({:?})", self.opened())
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
        Self { current: Mutex::new(Some(writer)).into(), is_pinned: true, ..self.clone() }
    }

    #[inline]
    fn opened(&self) -> Option<Arc<Writer>> {
        self.current.lock().expect("no holder panics").clone()
    }

    #[inline]
    async fn writer(&self, mode: Mode) -> Result<Arc<Writer>, Error> {
        if let Some(writer) = self.opened().filter(|writer| self.is_pinned || !writer.has_failed())
        {
            return Ok(writer);
        }
        let opened = Writer::open(&self.client, mode, None).await;
        let mut new = opened.map_err(|error| error.with_fate(Fate::NotWritten))?;
        new.set_placement(self.placement);
        let mut current = self.current.lock().expect("no holder panics");
        current.take_if(|writer| writer.has_failed());
        Ok(current.get_or_insert_with(|| new.into()).clone())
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
