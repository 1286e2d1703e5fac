//! Appends in flight.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll};
use std::time::{Duration, SystemTime};

use tailrace_client_machines::{Fate, Topic};
use tailrace_wire::message::Outcome;
use tailrace_wire::{EntryNumber, Position};

use crate::Error;
use crate::open_writer::Open;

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

/// An append in flight. [`wait`](Self::wait) for it, or `.await` it.
///
/// A writer's appends complete in order. Dropping this does not take the append back.
pub struct Pending<T> {
    open: Arc<Open>,
    pub(crate) entry: EntryNumber,
    /// Whether the session keeps an outcome for us.
    holds_outcome: bool,
    finish: fn(Option<Outcome>) -> Option<T>,
}

impl<T> fmt::Debug for Pending<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Pending(entry {} of writer {})", self.entry, self.open.id)
    }
}

impl Pending<()> {
    #[inline]
    pub(crate) fn lazy(open: Arc<Open>, entry: EntryNumber) -> Self {
        Self { open, entry, holds_outcome: false, finish: |_| Some(()) }
    }
}

impl Pending<Placed> {
    pub(crate) fn eager(open: Arc<Open>, entry: EntryNumber) -> Self {
        Self { open, entry, holds_outcome: true, finish: |outcome| outcome.map(Placed) }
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
        match self.take_outcome() {
            Some(Outcome { position: Position::MAX, offset, .. }) => {
                let names = self.open.client.driver.lock().names.used_by(self.open.id);
                Err(Error::condition_failed(offset).about(&names))
            }
            outcome => {
                (self.finish)(outcome).ok_or_else(|| Error::unexpected().with_fate(Fate::Unknown))
            }
        }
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
