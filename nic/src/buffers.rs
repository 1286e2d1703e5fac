//! A link's two byte queues, and the interface that takes frames out of one of them.

use std::io;

use tailrace_wire::limits::{KIB, MIB};
use tailrace_wire::{Frame, Handled, LinkId, Malformed, Outbox};

use crate::rdma::Fault;

/// What an idle link may keep of each buffer.
const IDLE_CAPACITY_BYTES: usize = 4 * KIB;

/// Why a link closed.
#[derive(Debug, thiserror::Error)]
pub enum Closed {
    #[error("the other end closed the connection")]
    ByPeer,
    #[error("this end closed the connection")]
    ByOwner,
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("{0}")]
    Rdma(Fault),
    #[error("RDMA is to take the connection's place")]
    Superseded,
    #[error("the other end broke the protocol: {0}")]
    Malformed(#[from] Malformed),
}

/// Whatever stands behind a set of links.
pub trait Receiver {
    /// An error closes the link.
    fn frame(
        &mut self,
        link: LinkId,
        frame: Frame,
        outbox: &mut dyn Outbox,
    ) -> Result<Handled, Malformed>;

    /// The last that is heard of `link`.
    fn closed(&mut self, link: LinkId, cause: Closed, outbox: &mut dyn Outbox);
}

/// Bytes that are appended at the back and taken from the front.
#[derive(Default)]
pub(crate) struct Queue {
    pub bytes: Vec<u8>,
    taken: usize,
}

/// How far [`Queue::deliver`] got.
pub(crate) struct Delivered {
    pub any: bool,
    /// `Later` if a whole frame is left.
    pub last: Result<Handled, Malformed>,
}

impl Queue {
    #[inline]
    pub fn pending(&self) -> &[u8] {
        &self.bytes[self.taken..]
    }

    /// Moves the rest to the front once that costs little beside what was taken.
    #[inline]
    pub fn advance(&mut self, count: usize) {
        self.taken += count;
        let rest = self.bytes.len() - self.taken;
        if self.taken >= 16 * rest || self.taken >= rest.max(MIB) {
            self.drop_front(0);
        }
    }

    /// Like [`advance`](Self::advance), but always moves the rest to the front.
    #[inline]
    pub fn drop_front(&mut self, count: usize) {
        self.bytes.drain(..std::mem::take(&mut self.taken) + count);
    }

    /// Moves all of `from` to the back, without a copy if the queue is empty.
    #[inline]
    pub fn absorb(&mut self, from: &mut Vec<u8>) {
        if self.bytes.is_empty() {
            std::mem::swap(&mut self.bytes, from);
        } else {
            self.bytes.append(from);
        }
    }

    /// Offers each whole frame to `handle`, until one is not taken.
    #[inline]
    pub fn deliver(
        &mut self,
        mut handle: impl FnMut(Frame) -> Result<Handled, Malformed>,
    ) -> Delivered {
        let (pending, mut count) = (self.pending(), 0);
        let last = loop {
            match Frame::parse(&pending[count..]) {
                Ok(Some(frame)) => match handle(frame) {
                    Ok(Handled::Done) => count += frame.bytes().len(),
                    stop => break stop,
                },
                parsed => break parsed.map(|_| Handled::Done),
            }
        };
        self.advance(count);
        Delivered { any: count > 0, last }
    }
}

/// Gives back the memory that a burst left in an empty buffer.
pub(crate) fn shrink(buffer: &mut Vec<u8>) {
    if buffer.is_empty() {
        buffer.shrink_to(IDLE_CAPACITY_BYTES);
    }
}
