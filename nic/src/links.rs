//! A client's links. They use only `send`, `recv`, `poll` and verbs, so they work where io_uring is
//! forbidden, and from any thread.

#![allow(unsafe_code)]

use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use tailrace_wire::limits::KIB;
use tailrace_wire::{LinkId, Outbox};

use crate::channel::Channel;
use crate::channel::poll_socket::PollSocket;
use crate::link::{Driver, Link, LinkTable};
use crate::rdma::Pool;
use crate::{Closed, Connection, Receiver, Waker};

const RECEIVE_BYTES: usize = 256 * KIB;
/// For a socket that carries only doorbells or signs.
const SIGNAL_BYTES: usize = 64;

/// A client has few links, so it visits them all and keeps no lists.
#[derive(Default)]
struct PollDriver {
    /// Takes what a socket brings that is not plain frames.
    scratch: Vec<u8>,
}

impl Driver for PollDriver {
    type Socket = PollSocket;
    type State = ();
    type Wake = ();

    #[inline]
    fn scratch(&mut self) -> &mut Vec<u8> {
        &mut self.scratch
    }
}

impl PollDriver {
    /// Returns whether any bytes left.
    #[inline]
    fn flush(&mut self, link: &mut Link<Self>) -> bool {
        let flushed = link.channel.flush(&mut link.outgoing, None, true, &mut ());
        link.or_end(flushed, self).unwrap_or(false)
    }

    fn read_socket(&mut self, link: &mut Link<Self>) -> Result<(), Closed> {
        let (socket, room_bytes) = match &link.channel {
            Channel::Tcp(socket, None) => {
                return socket.receive(&mut link.inbox.bytes, RECEIVE_BYTES).map(drop);
            }
            Channel::Tcp(socket, Some(_)) => (socket, RECEIVE_BYTES),
            Channel::Ring(socket, _) | Channel::Rdma(socket, _) => (socket, SIGNAL_BYTES),
            Channel::Pipe(_) | Channel::Loop(_) => return Ok(()),
        };
        self.scratch.clear();
        if socket.receive(&mut self.scratch, room_bytes)? {
            link.channel.handle_received(&self.scratch, &mut link.inbox)?;
        }
        Ok(())
    }
}

/// The sockets to wait on. It stands apart from [`Links`] so that no lock is held in the wait.
#[derive(Default)]
pub struct Watch {
    fds: Vec<libc::pollfd>,
    /// These keep the descriptors open, in their order.
    sockets: Vec<(LinkId, Arc<OwnedFd>)>,
    pools: Vec<Arc<Pool>>,
    /// A wait also ends while this is readable.
    pub other: Option<OwnedFd>,
}

impl Watch {
    /// Waits until a socket is ready, `waker` is woken or `timeout` has passed.
    pub fn wait(&mut self, waker: Option<&Waker>, timeout: Duration) {
        for fd in [self.other.as_ref().map(AsFd::as_fd), waker.map(AsFd::as_fd)] {
            let fd = fd.map_or(-1, |fd| fd.as_raw_fd());
            self.fds.push(libc::pollfd { fd, events: libc::POLLIN, revents: 0 });
        }
        let timeout_ms = timeout.as_micros().div_ceil(1000).min(i32::MAX as u128) as i32;
        // SAFETY: the pointer and the count are those of `fds`. After an error, such as a signal,
        // nothing is marked ready, and the caller simply comes again.
        unsafe { libc::poll(self.fds.as_mut_ptr(), self.fds.len() as _, timeout_ms) };
        if self.fds.pop().is_some_and(|event| event.revents != 0) {
            waker.into_iter().for_each(Waker::clear);
        }
        self.fds.pop();
    }
}

/// Links under ids that their owner chooses, with small slots. A link takes the place of any
/// earlier one in its slot.
#[derive(Default)]
pub struct Links {
    table: LinkTable<PollDriver>,
    /// Whether completions have been taken since the last `deliver`.
    has_completions: bool,
}

impl Links {
    pub fn install(&mut self, id: LinkId, connection: Connection) {
        self.table.adopt(id, connection, ());
    }

    #[inline]
    fn poll_rdma(&mut self) {
        self.has_completions |= self.table.poll_rdma();
    }

    /// Sends what it can without blocking. Returns whether any bytes left.
    #[inline]
    pub fn flush(&mut self) -> bool {
        let mut any = false;
        for slot in 0..self.table.slots() {
            let Some((link, driver)) = self.table.at(slot) else { continue };
            any |= driver.flush(link);
            // A program that only sends must still get its credits back.
            if matches!(link.channel, Channel::Rdma(..)) && link.backlog_bytes() > 0 {
                self.poll_rdma();
                let (link, driver) = self.table.at(slot).expect("polling removes no link");
                any |= driver.flush(link);
            }
        }
        any
    }

    /// Ends the links that RDMA can now replace, and frees what is not in use.
    pub fn trim(&mut self, receiver: &mut impl Receiver) {
        self.table.rdma().trim().for_each(drop);
        for slot in 0..self.table.slots() {
            if let Some((link, _)) = self.table.at(slot)
                && link.is_superseded()
            {
                let id = link.id;
                self.table.remove(id, Closed::Superseded, receiver);
            }
        }
    }

    /// Whether any bytes or any news of a broken link still wait.
    pub fn has_backlog(&self) -> bool {
        self.table.iter().any(|link| link.backlog_bytes() > 0 || link.ending.is_some())
    }

    /// Whether any link needs its socket read to make progress.
    #[inline]
    pub fn needs_sockets(&self) -> bool {
        self.table.iter().any(|link| match &link.channel {
            Channel::Tcp(..) => true,
            Channel::Rdma(_, pair) => !pair.is_ready(),
            Channel::Ring(..) | Channel::Pipe(_) | Channel::Loop(_) => false,
        })
    }

    /// Asks every completion queue and ring for a wake-up. Returns false if one has work instead.
    pub fn arm(&mut self) -> bool {
        self.table.rdma().arm();
        self.poll_rdma();
        !self.has_completions
            && self.table.iter_mut().all(|link| link.ending.is_none() && link.arm(true))
    }

    pub fn disarm(&mut self) {
        for link in self.table.iter_mut() {
            if let Channel::Ring(_, ring) = &mut link.channel {
                ring.disarm();
            }
        }
    }

    pub fn watch(&mut self, watch: &mut Watch) {
        watch.fds.clear();
        watch.sockets.clear();
        watch.pools.clear();
        for link in self.table.iter_mut() {
            let blocked = matches!(link.channel, Channel::Tcp(..)) && link.backlog_bytes() > 0;
            let Some(socket) = link.channel.socket() else { continue };
            let events = libc::POLLIN | if blocked { libc::POLLOUT } else { 0 };
            watch.fds.push(libc::pollfd { fd: socket.as_fd().as_raw_fd(), events, revents: 0 });
            watch.sockets.push((link.id, socket.share()));
        }
        for (pool, ()) in self.table.rdma().watches() {
            watch.fds.push(libc::pollfd {
                fd: pool.events().as_raw_fd(),
                events: libc::POLLIN,
                revents: 0,
            });
            watch.pools.push(pool.clone());
        }
    }

    /// Reads the sockets that a wait found ready. Returns whether there were any.
    pub fn read_sockets(&mut self, watch: &mut Watch) -> bool {
        let mut any = false;
        let mut events = watch.fds.drain(..);
        for ((id, _), event) in watch.sockets.drain(..).zip(&mut events) {
            if let Some((link, driver)) =
                self.table.get(id).filter(|_| event.revents & !libc::POLLOUT != 0)
            {
                let read = driver.read_socket(link);
                link.or_end(read, driver);
                any = true;
            }
        }
        for (pool, _) in watch.pools.drain(..).zip(events).filter(|(_, event)| event.revents != 0) {
            self.table.rdma().handle_events(pool.number);
        }
        any
    }

    /// Reads the completion queues and rings, and hands over every whole frame. A client takes each
    /// at once. Returns whether anything arrived or closed.
    #[inline]
    pub fn deliver(&mut self, receiver: &mut impl Receiver) -> bool {
        self.poll_rdma();
        let mut any = std::mem::take(&mut self.has_completions);
        for slot in 0..self.table.slots() {
            let Some((link, driver)) = self.table.at(slot) else { continue };
            let received = link.channel.poll(&mut link.inbox);
            any |= link.or_end(received, driver).unwrap_or(false);
            if link.inbox.pending().is_empty() && link.ending.is_none() {
                continue;
            }
            let id = link.id;
            let delivery = self.table.deliver(id, receiver);
            any |= delivery.any;
            if let Err(cause) = delivery.stalled {
                self.table.remove(id, cause, receiver);
                any = true;
            }
        }
        any
    }
}

impl Outbox for Links {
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
