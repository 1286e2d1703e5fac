//! All of a core's links, whatever carries them, driven by its io_uring.
//!
//! A turn of the core's loop calls `complete` for each completion, then `poll`, `deliver` and
//! `flush`. Each works through a list of the links that need it, so idle links cost nothing.

use std::collections::VecDeque;

use slab::Slab;
use tailrace_uring::{Completion, Token, Uring};
use tailrace_wire::limits::MIB;
use tailrace_wire::{LinkId, Outbox};

use crate::buffers::shrink;
use crate::channel::Channel;
use crate::channel::events::{self, Events};
use crate::channel::uring_socket::UringSocket;
use crate::link::{Delivery, Driver, Link, LinkTable};
use crate::{Closed, Connection, Pipe, Receiver};

/// A caller's requests wait while this much of its answers does.
const ANSWER_BACKLOG_BYTES_MAX: usize = 4 * MIB;

/// Which end of the handshake a link is. Only the answering end ever stops reading because its
/// own output is stuck, so two ends cannot wait for each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Calling,
    Answering,
}

struct State {
    side: Side,
    /// Its next frame was not taken, so no more are read.
    stalled: bool,
    /// Whether it has moved anything since the last `trim`.
    active: bool,
    // Whether it is on each of the lists.
    polled: bool,
    readable: bool,
    dirty: bool,
}

impl State {
    fn new(side: Side) -> Self {
        Self { side, stalled: false, active: true, polled: false, readable: false, dirty: false }
    }
}

/// The links that need each step of a turn.
#[derive(Default)]
struct Lists {
    polled: Vec<LinkId>,
    readable: VecDeque<LinkId>,
    dirty: VecDeque<LinkId>,
    /// Empty outside `deliver`.
    unserved: Vec<LinkId>,
    scratch: Vec<u8>,
}

impl Driver for Lists {
    type Socket = UringSocket;
    type State = State;
    type Wake = Events;

    #[inline]
    fn mark_readable(&mut self, link: &mut Link<Self>) {
        link.state.active = true;
        if !std::mem::replace(&mut link.state.readable, true) {
            self.readable.push_back(link.id);
        }
    }

    #[inline]
    fn mark_dirty(&mut self, link: &mut Link<Self>) {
        link.state.active = true;
        if !std::mem::replace(&mut link.state.dirty, true) {
            self.dirty.push_back(link.id);
        }
    }

    #[inline]
    fn holds_back(link: &Link<Self>) -> bool {
        matches!(link.ending, Some(Closed::ByOwner))
            || link.state.side == Side::Answering && link.backlog_bytes() > ANSWER_BACKLOG_BYTES_MAX
    }

    /// Overrides any earlier cause, so that no more of the link's frames are delivered.
    fn close(&mut self, link: &mut Link<Self>) {
        link.ending = Some(Closed::ByOwner);
        self.mark_readable(link);
    }

    #[inline]
    fn scratch(&mut self) -> &mut Vec<u8> {
        &mut self.scratch
    }
}

impl Lists {
    /// Has a link flushed, and polled if its channel needs that.
    #[inline]
    fn wake(&mut self, link: &mut Link<Self>) {
        if !link.state.polled && link.channel.is_polled() {
            link.state.polled = true;
            self.polled.push(link.id);
        }
        self.mark_dirty(link);
    }
}

/// Arms a wake-up. A ring is then not polled again until its doorbell comes.
fn park(link: &mut Link<Lists>) -> bool {
    let quiet = link.arm(!link.state.stalled);
    link.state.polled = !(quiet && matches!(link.channel, Channel::Ring(..)));
    quiet
}

pub struct Nic {
    owner: u32,
    table: LinkTable<Lists>,
    /// The table's slots that are in use.
    slots: Slab<()>,
    links_made: u64,
}

impl Nic {
    /// Completions for these links will carry `owner` in their token.
    pub fn new(owner: u32) -> Self {
        Self { owner, table: LinkTable::default(), slots: Slab::new(), links_made: 0 }
    }

    pub fn adopt(&mut self, connection: Connection, side: Side) -> LinkId {
        self.add(|table, id| table.adopt(id, connection, State::new(side)))
    }

    pub fn adopt_pipe(&mut self, pipe: Pipe, side: Side) -> LinkId {
        self.add_channel(Channel::Pipe(pipe), side)
    }

    /// Two links of this core that lead to each other: the calling end, and the answering end.
    pub fn add_loop(&mut self) -> (LinkId, LinkId) {
        let calling = self.add_channel(Channel::Loop(LinkId(0)), Side::Calling);
        let answering = self.add_channel(Channel::Loop(calling), Side::Answering);
        let (link, _) = self.table.open(calling);
        link.channel = Channel::Loop(answering);
        (calling, answering)
    }

    fn add_channel(&mut self, channel: Channel<UringSocket>, side: Side) -> LinkId {
        self.add(|table, id| _ = table.insert(id, channel, State::new(side)))
    }

    fn add(&mut self, insert: impl FnOnce(&mut LinkTable<Lists>, LinkId)) -> LinkId {
        self.links_made += 1;
        let id = LinkId::new(self.links_made, self.slots.insert(()));
        insert(&mut self.table, id);
        let (link, lists) = self.table.open(id);
        lists.wake(link);
        id
    }

    pub fn complete(&mut self, completion: Completion) {
        if completion.token.kind == events::KIND {
            return events::complete(self.table.rdma(), &completion);
        }
        let Some((link, lists)) = self.table.get(LinkId(completion.token.subject)) else { return };
        let before = link.inbox.bytes.len();
        let received = match link.channel.socket() {
            Some(socket) => socket.complete(completion, &mut link.inbox),
            None => Ok(&[][..]),
        };
        match received.and_then(|bytes| link.channel.handle_received(bytes, &mut link.inbox)) {
            Ok(()) if link.inbox.bytes.len() > before => lists.mark_readable(link),
            Ok(()) => {}
            Err(cause) => {
                link.channel.drain_ring(&mut link.inbox);
                link.end(cause, lists);
            }
        }
        lists.wake(link);
    }

    /// Takes input from completion queues, rings and pipes. Returns whether there was any.
    #[inline]
    pub fn poll(&mut self) -> bool {
        let mut any = self.table.poll_rdma();
        for index in 0..self.table.driver().polled.len() {
            let (link, lists) = self.table.open(self.table.driver().polled[index]);
            if link.state.stalled {
                continue;
            }
            match link.channel.poll(&mut link.inbox) {
                Ok(false) => continue,
                Ok(true) => {
                    lists.mark_readable(link);
                    lists.mark_dirty(link);
                }
                Err(cause) => link.end(cause, lists),
            }
            any = true;
        }
        any
    }

    /// Hands over the frames that have arrived, and offers again those put off. Returns whether
    /// any was taken or a link closed.
    #[inline]
    pub fn deliver(&mut self, receiver: &mut impl Receiver) -> bool {
        let mut any = false;
        for _ in 0..self.table.driver().readable.len() {
            let id =
                self.table.driver_mut().readable.pop_front().expect("this many links are listed");
            let Delivery { any: served, stalled } = self.table.deliver(id, receiver);
            let (link, lists) = self.table.open(id);
            let stalled = match stalled {
                Ok(stalled) => stalled,
                Err(cause) => {
                    lists.polled.retain(|&polled| polled != id);
                    self.slots.remove(id.slot());
                    self.table.remove(id, cause, receiver);
                    any = true;
                    continue;
                }
            };
            if std::mem::replace(&mut link.state.stalled, stalled) != stalled {
                lists.wake(link);
            }
            link.state.readable = stalled;
            if stalled && served {
                lists.readable.push_back(id);
            } else if stalled {
                lists.unserved.push(id);
            }
            any |= served;
        }
        // Links that got nothing stay at the front, so that scarce room goes round.
        let lists = self.table.driver_mut();
        while let Some(id) = lists.unserved.pop() {
            lists.readable.push_front(id);
        }
        any
    }

    /// Sends what the machines have written. Returns whether anything moved.
    #[inline]
    pub fn flush(&mut self, uring: &mut Uring) -> bool {
        let mut any = false;
        for _ in 0..self.table.driver().dirty.len() {
            let id = self.table.driver_mut().dirty.pop_front().expect("this many links are listed");
            let Some((link, _)) = self.table.get(id) else { continue };
            let before = link.outgoing.pending().len();
            if let Channel::Loop(peer) = link.channel {
                self.flush_loop(id, peer);
            }
            let (link, lists) = self.table.open(id);
            let io = &mut (&mut *uring, Token { owner: self.owner, kind: 0, subject: id.0 });
            link.state.dirty = false;
            let inbox = (!link.state.readable).then_some(&mut link.inbox);
            match link.channel.flush(&mut link.outgoing, inbox, !link.state.stalled, io) {
                Ok(_) if link.channel.reports_room() || link.outgoing.pending().is_empty() => {}
                Ok(_) => lists.wake(link),
                Err(cause) => link.end(cause, lists),
            }
            any |= link.outgoing.pending().len() != before || link.ending.is_some();
        }
        any
    }

    #[inline]
    fn flush_loop(&mut self, id: LinkId, peer: LinkId) {
        if let Some(([link, peer], lists)) = self.table.get_both([id, peer])
            && !peer.state.stalled
            && !link.outgoing.bytes.is_empty()
        {
            peer.inbox.absorb(&mut link.outgoing.bytes);
            lists.mark_readable(peer);
        }
    }

    /// Whether `deliver` has anything to offer.
    #[inline]
    pub fn has_input(&self) -> bool {
        !self.table.driver().readable.is_empty()
    }

    /// Arms a wake-up on every completion queue, ring and pipe. Returns false if there is work
    /// after all.
    pub fn arm(&mut self, uring: &mut Uring) -> bool {
        events::arm(self.table.rdma(), uring, self.owner);
        let mut quiet = !self.table.poll_rdma();
        self.retain_polled(|link| quiet &= park(link));
        quiet
    }

    /// Parks and shrinks the links that have been idle since the last call, and ends those that
    /// RDMA can now replace.
    pub fn trim(&mut self, uring: &mut Uring) {
        events::trim(self.table.rdma(), uring);
        for slot in 0..self.table.slots() {
            let Some((link, lists)) = self.table.at(slot) else { continue };
            if link.is_superseded() {
                link.end(Closed::Superseded, lists);
            }
            if let Channel::Rdma(_, pair) = &mut link.channel {
                pair.publish_counts();
            }
            if std::mem::take(&mut link.state.active) {
                continue;
            }
            shrink(&mut link.inbox.bytes);
            shrink(&mut link.outgoing.bytes);
            match &mut link.channel {
                Channel::Tcp(socket, _) => {
                    let has_lent_inbox = socket.shrink();
                    if has_lent_inbox {
                        lists.mark_dirty(link);
                    }
                }
                Channel::Ring(..) if link.state.polled => _ = park(link),
                _ => {}
            }
        }
        self.retain_polled(|_| {});
    }

    /// Visits each polled link, and takes those that are then parked off the list.
    fn retain_polled(&mut self, mut visit: impl FnMut(&mut Link<Lists>)) {
        let mut polled = std::mem::take(&mut self.table.driver_mut().polled);
        polled.retain(|&id| {
            let (link, _) = self.table.open(id);
            visit(link);
            link.state.polled
        });
        self.table.driver_mut().polled = polled;
    }
}

impl Outbox for Nic {
    #[inline]
    fn buffer(&mut self, id: LinkId) -> &mut Vec<u8> {
        self.table.buffer(id)
    }

    fn write(&mut self, id: LinkId, parts: &[&[u8]]) {
        self.table.write(id, parts);
    }

    #[inline]
    fn backlog_bytes(&self, id: LinkId) -> usize {
        self.table.backlog_bytes(id)
    }

    fn close(&mut self, id: LinkId) {
        self.table.close(id);
    }
}
