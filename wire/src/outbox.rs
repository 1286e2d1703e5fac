//! Where a protocol machine's messages go. The reactor, the client and tests each supply one.

use std::collections::{BTreeMap, BTreeSet};

use crate::limits::KIB;
use crate::{Frame, Message, OpenFrame, TokenNumber, ViewNumber, encode};

/// From this size a system call of its own costs less than a copy.
const BULK_BYTES: usize = 16 * KIB;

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

    /// Sends `parts` behind what the link's buffer has. A link that can take them now does so without a copy.
    fn write(&mut self, link: LinkId, parts: &[&[u8]]) {
        let buffer = self.buffer(link);
        parts.iter().for_each(|part| buffer.extend_from_slice(part));
    }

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

    /// Like [`send`](Self::send), for a client: with whether that is restricted, and its token.
    pub fn send_for<M: Message>(
        &mut self,
        link: LinkId,
        view: ViewNumber,
        (is_restricted, token): (bool, TokenNumber),
        head: &M,
        payload: &[u8],
    ) {
        let mut bytes = Vec::new();
        encode(&mut bytes, view, head, payload);
        let mut frame = Frame::parse(&bytes).ok().flatten().expect("it was just made");
        (frame.is_restricted, frame.token) = (is_restricted, token);
        self.pass_on(link, frame);
    }

    /// Like [`send`](Self::send), for a payload that may be large. It lies in `parts`.
    #[inline]
    pub fn send_bulk<M: Message>(
        &mut self,
        link: LinkId,
        view: ViewNumber,
        head: &M,
        parts: &[&[u8]],
    ) {
        let (buffer, bytes) = (self.buffer(link), parts.iter().map(|part| part.len()).sum());
        OpenFrame::begin(buffer, view, head).finish_detached(buffer, bytes);
        match bytes {
            ..BULK_BYTES => parts.iter().for_each(|part| buffer.extend_from_slice(part)),
            _ => self.write(link, parts),
        }
    }

    /// Sends a frame that may be large. The copy has its restriction and its token.
    #[inline]
    pub fn pass_on(&mut self, link: LinkId, frame: Frame) {
        if frame.body().len() < BULK_BYTES {
            return frame.pass_on(self.buffer(link));
        }
        frame.pass_header_on(self.buffer(link));
        self.write(link, &[frame.body()]);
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
