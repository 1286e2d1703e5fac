//! The link layer that cores and clients share: a table of links, each with its two queues, which
//! delivers their frames and is their [`Outbox`]. A [`Driver`] says how the sockets are driven.

use std::os::fd::AsFd;
use std::sync::Arc;

use tailrace_wire::{Handled, LinkId, Outbox};

use crate::buffers::Queue;
use crate::channel::{Channel, Socket};
use crate::network::Path;
use crate::rdma::Poller;
use crate::{Closed, Connection, Receiver};

/// What differs between io_uring and `poll`. The defaults suit a driver that visits every link in
/// each turn, and takes every frame at once.
pub(crate) trait Driver: Sized {
    type Socket: Socket;
    /// What it keeps for each link.
    type State;
    /// What it keeps for each RDMA pool, to be woken by it.
    type Wake: Default;

    /// The link has input, or an end, to deliver.
    #[inline]
    fn mark_readable(&mut self, _: &mut Link<Self>) {}

    /// The link has to be flushed.
    #[inline]
    fn mark_dirty(&mut self, _: &mut Link<Self>) {}

    /// Whether the link's next frame has to wait.
    #[inline]
    fn holds_back(_: &Link<Self>) -> bool {
        false
    }

    /// The owner wants the link closed.
    fn close(&mut self, link: &mut Link<Self>) {
        link.end(Closed::ByOwner, self);
    }

    /// A buffer whose contents nobody needs. It takes what is sent to a closed link.
    fn scratch(&mut self) -> &mut Vec<u8>;
}

pub(crate) struct Link<D: Driver> {
    pub id: LinkId,
    pub channel: Channel<D::Socket>,
    /// Of a link that is by TCP only until RDMA works.
    fallback: Option<Arc<Path>>,
    pub inbox: Queue,
    pub outgoing: Queue,
    /// It closes once what has arrived is delivered.
    pub ending: Option<Closed>,
    pub state: D::State,
}

impl<D: Driver> Link<D> {
    /// The first cause is the one that is reported.
    pub fn end(&mut self, cause: Closed, driver: &mut D) {
        self.ending.get_or_insert(cause);
        driver.mark_readable(self);
    }

    /// The value of `result`. An error ends the link instead.
    #[inline]
    pub fn or_end<T>(&mut self, result: Result<T, Closed>, driver: &mut D) -> Option<T> {
        result.map_err(|cause| self.end(cause, driver)).ok()
    }

    #[inline]
    pub fn backlog_bytes(&self) -> usize {
        self.outgoing.pending().len() + self.channel.unsent_bytes()
    }

    /// Whether RDMA can now replace it.
    pub fn is_superseded(&self) -> bool {
        self.fallback.as_ref().is_some_and(|path| path.is_superseded())
    }

    /// Asks to be woken for `input`, and for room if output waits. Returns false if either is there.
    pub fn arm(&mut self, input: bool) -> bool {
        self.channel.arm(input, !self.outgoing.pending().is_empty())
    }
}

/// How far [`LinkTable::deliver`] got with one link.
pub(crate) struct Delivery {
    /// Whether a frame was taken.
    pub any: bool,
    /// Whether a whole frame is left, or else why the link has to be removed.
    pub stalled: Result<bool, Closed>,
}

/// An id is a slot and a count, so that late news of a link cannot reach the slot's next one.
#[derive(Default)]
pub(crate) struct LinkTable<D: Driver> {
    slots: Vec<Option<Link<D>>>,
    rdma: Poller<D::Wake>,
    driver: D,
}

#[inline]
fn find<D: Driver>(slots: &mut [Option<Link<D>>], id: LinkId) -> Option<&mut Link<D>> {
    slots.get_mut(id.slot())?.as_mut().filter(|link| link.id == id)
}

impl<D: Driver> LinkTable<D> {
    /// Adds a link, in the place of any earlier one in its slot.
    pub fn insert(
        &mut self,
        id: LinkId,
        channel: Channel<D::Socket>,
        state: D::State,
    ) -> &mut Link<D> {
        let (inbox, outgoing) = Default::default();
        self.slots.resize_with(self.slots.len().max(id.slot() + 1), || None);
        self.slots[id.slot()].insert(Link {
            id,
            channel,
            fallback: None,
            inbox,
            outgoing,
            ending: None,
            state,
        })
    }

    pub fn adopt(&mut self, id: LinkId, connection: Connection, state: D::State) {
        let fallback = connection.settle(id, &mut self.rdma);
        self.insert(id, connection.into(), state).fallback = fallback;
    }

    /// Drops a link, and then tells the receiver.
    pub fn remove(&mut self, id: LinkId, cause: Closed, receiver: &mut impl Receiver) {
        let link = self.slots[id.slot()].take().expect("a link is removed once");
        if let Channel::Loop(peer) = link.channel
            && let Some(peer) = find(&mut self.slots, peer)
        {
            peer.end(Closed::ByPeer, &mut self.driver);
        }
        drop(link);
        receiver.closed(id, cause, self);
    }

    #[inline]
    pub fn driver(&self) -> &D {
        &self.driver
    }

    #[inline]
    pub fn driver_mut(&mut self) -> &mut D {
        &mut self.driver
    }

    #[inline]
    pub fn rdma(&mut self) -> &mut Poller<D::Wake> {
        &mut self.rdma
    }

    /// No link has a slot from this one on.
    #[inline]
    pub fn slots(&self) -> usize {
        self.slots.len()
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = &Link<D>> {
        self.slots.iter().flatten()
    }

    #[inline]
    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Link<D>> {
        self.slots.iter_mut().flatten()
    }

    #[inline]
    pub fn get(&mut self, id: LinkId) -> Option<(&mut Link<D>, &mut D)> {
        Some((find(&mut self.slots, id)?, &mut self.driver))
    }

    #[inline]
    pub fn at(&mut self, slot: usize) -> Option<(&mut Link<D>, &mut D)> {
        Some((self.slots[slot].as_mut()?, &mut self.driver))
    }

    /// A link that is known to be open.
    #[inline]
    pub fn open(&mut self, id: LinkId) -> (&mut Link<D>, &mut D) {
        self.at(id.slot()).expect("the link is open")
    }

    /// Two different links, if both are open.
    #[inline]
    pub fn get_both(&mut self, ids: [LinkId; 2]) -> Option<([&mut Link<D>; 2], &mut D)> {
        let [first, second] = self.slots.get_disjoint_mut(ids.map(|id| id.slot())).ok()?;
        let (first, second) = (first.as_mut()?, second.as_mut()?);
        ([first.id, second.id] == ids).then_some(([first, second], &mut self.driver))
    }

    /// Takes the completions of RDMA links. Returns whether there were any.
    #[inline]
    pub fn poll_rdma(&mut self) -> bool {
        self.rdma.poll(|id, completed| {
            let Some(link) = find(&mut self.slots, id) else { return };
            let Channel::Rdma(socket, pair) = &mut link.channel else { return };
            // Sends to a peer that has gone fail through no fault of RDMA's.
            if link.ending.is_some() && completed.result.is_err() {
                return;
            }
            match pair.complete(completed, &mut link.inbox, socket.as_fd()) {
                Ok(()) if link.inbox.pending().is_empty() => {}
                Ok(()) => self.driver.mark_readable(link),
                Err(cause) => link.end(cause, &mut self.driver),
            }
            self.driver.mark_dirty(link);
        })
    }

    /// Offers a link's whole frames to the receiver, until one is not taken.
    #[inline]
    pub fn deliver(&mut self, id: LinkId, receiver: &mut impl Receiver) -> Delivery {
        let mut inbox = std::mem::take(&mut self.open(id).0.inbox);
        let delivered = inbox.deliver(|frame| {
            if self.slots[id.slot()].as_ref().is_some_and(D::holds_back) {
                return Ok(Handled::Later);
            }
            receiver.frame(id, frame, self)
        });
        let (link, _) = self.open(id);
        link.inbox = inbox;
        let stalled = match (delivered.last, link.ending.take()) {
            (Err(malformed), _) => Err(malformed.into()),
            (Ok(_), Some(cause)) => Err(cause),
            (Ok(last), None) => Ok(last == Handled::Later),
        };
        Delivery { any: delivered.any, stalled }
    }
}

impl<D: Driver> Outbox for LinkTable<D> {
    #[inline]
    fn buffer(&mut self, id: LinkId) -> &mut Vec<u8> {
        let Some(link) = find(&mut self.slots, id) else {
            let scratch = self.driver.scratch();
            scratch.clear();
            return scratch;
        };
        self.driver.mark_dirty(link);
        &mut link.outgoing.bytes
    }

    fn write(&mut self, id: LinkId, parts: &[&[u8]]) {
        let Some(link) = find(&mut self.slots, id) else { return };
        self.driver.mark_dirty(link);
        let waiting = link.outgoing.pending();
        let sent = link.channel.write_through(waiting, parts);
        let mut skipped = sent.saturating_sub(waiting.len());
        if sent > 0 {
            link.outgoing.drop_front(sent - skipped);
        }
        for part in parts {
            link.outgoing.bytes.extend_from_slice(part.get(skipped..).unwrap_or_default());
            skipped = skipped.saturating_sub(part.len());
        }
    }

    #[inline]
    fn backlog_bytes(&self, id: LinkId) -> usize {
        let link = self.slots.get(id.slot()).and_then(Option::as_ref).filter(|link| link.id == id);
        link.map_or(0, Link::backlog_bytes)
    }

    fn close(&mut self, id: LinkId) {
        if let Some((link, driver)) = self.get(id) {
            driver.close(link);
        }
    }
}
