//! Where a protocol machine's messages go. The reactor, the client and tests each supply one.

use std::collections::{BTreeMap, BTreeSet};

use crate::{Message, ViewNumber, encode};

/// One connection, by any transport. It delivers frames in order until it closes. On a node, a
/// later link has a greater id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LinkId(pub u64);

impl LinkId {
    /// Enough for every link that the limits allow a core.
    const SLOT_BITS: u32 = 20;

    /// `count` tells the link from earlier ones in its slot.
    #[inline]
    pub const fn new(count: u64, slot: usize) -> Self {
        Self(count << Self::SLOT_BITS | slot as u64)
    }

    /// A small number that no other open link of the same owner has.
    #[inline]
    pub const fn slot(self) -> usize {
        self.0 as usize % (1 << Self::SLOT_BITS)
    }
}

/// What a machine did with a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Handled {
    Done,
    /// There is no room for it. Offer it again, and take nothing more from its link until then.
    Later,
}

pub trait Outbox {
    /// The buffer that frames for `link` are appended to. What is sent to a closed link is lost.
    fn buffer(&mut self, link: LinkId) -> &mut Vec<u8>;

    /// The bytes that wait to leave on `link`. A sender of bulk data stops when there are many.
    fn backlog_bytes(&self, link: LinkId) -> usize;

    /// Closes `link`, and delivers nothing more from it. Its owner hears of that later, as of any
    /// other close.
    fn close(&mut self, link: LinkId);
}

impl dyn Outbox + '_ {
    #[inline]
    pub fn send<M: Message>(&mut self, link: LinkId, view: ViewNumber, head: &M, payload: &[u8]) {
        encode(self.buffer(link), view, head, payload);
    }
}

/// An outbox that only keeps what it is given, for driving machines without a network.
#[derive(Debug, Default)]
pub struct MemoryOutbox {
    pub buffers: BTreeMap<LinkId, Vec<u8>>,
    pub closed: BTreeSet<LinkId>,
}

impl MemoryOutbox {
    /// Takes all that was sent to `link`.
    pub fn take(&mut self, link: LinkId) -> Vec<u8> {
        self.buffers.remove(&link).unwrap_or_default()
    }
}

impl Outbox for MemoryOutbox {
    fn buffer(&mut self, link: LinkId) -> &mut Vec<u8> {
        self.buffers.entry(link).or_default()
    }

    fn backlog_bytes(&self, link: LinkId) -> usize {
        self.buffers.get(&link).map_or(0, Vec::len)
    }

    fn close(&mut self, link: LinkId) {
        self.closed.insert(link);
    }
}
