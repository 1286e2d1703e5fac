//! A client's links. They use only `send`, `recv`, `poll` and verbs, so they work where io_uring is
//! forbidden, and from any thread.

#![allow(unsafe_code)]

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::socket::{MsgFlags, send};
use tailrace_wire::limits::KIB;
use tailrace_wire::{LinkId, Outbox};

use crate::buffers::Queue;
use crate::network::Path;
use crate::rdma::{Pair, Poller, Pool};
use crate::ring::RingEnd;
use crate::tls::{Cipher, Stream};
use crate::{Closed, Connection, Receiver, Waker};

const RECEIVE_BYTES: usize = 256 * KIB;

/// What a link's frames go by.
enum Medium {
    Socket,
    /// With the records that are yet to be sent.
    Tls(Cipher, Queue),
    Ring(RingEnd),
    Rdma(Box<Pair>),
}

struct Link {
    id: LinkId,
    socket: Arc<OwnedFd>,
    medium: Medium,
    /// Of a link that is by TCP only until RDMA works.
    fallback: Option<Arc<Path>>,
    inbox: Queue,
    outgoing: Queue,
    ending: Option<Closed>,
}

impl Link {
    fn send(socket: &OwnedFd, bytes: &[u8]) -> io::Result<usize> {
        match send(socket.as_raw_fd(), bytes, MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL) {
            Err(Errno::EAGAIN | Errno::EINTR) => Ok(0),
            other => Ok(other?),
        }
    }

    /// Returns whether any bytes left.
    #[inline]
    fn flush(&mut self) -> Result<bool, Closed> {
        let pending = self.outgoing.pending();
        let sent = match &mut self.medium {
            Medium::Socket if pending.is_empty() => 0,
            Medium::Socket => Self::send(&self.socket, pending)?,
            Medium::Tls(_, sealed) if pending.is_empty() && sealed.pending().is_empty() => 0,
            Medium::Tls(cipher, sealed) => {
                if sealed.pending().is_empty() {
                    cipher.seal(pending, &mut sealed.bytes)?;
                    self.outgoing.advance(pending.len());
                }
                let sent = Self::send(&self.socket, sealed.pending())?;
                sealed.advance(sent);
                return Ok(sent > 0);
            }
            Medium::Rdma(pair) => pair.flush(pending, true, self.socket.as_fd())?,
            Medium::Ring(ring) => {
                let sent = ring.send(pending)?;
                if ring.take_doorbell() {
                    Self::send(&self.socket, &[0])?;
                }
                sent
            }
        };
        self.outgoing.advance(sent);
        Ok(sent > 0)
    }

    fn is_tcp(&self) -> bool {
        matches!(self.medium, Medium::Socket | Medium::Tls(..))
    }

    #[inline]
    fn unsent_bytes(&self) -> usize {
        let sealed_bytes = match &self.medium {
            Medium::Tls(_, sealed) => sealed.pending().len(),
            Medium::Rdma(pair) => pair.unsent_bytes(),
            Medium::Socket | Medium::Ring(_) => 0,
        };
        self.outgoing.pending().len() + sealed_bytes
    }

    /// `scratch` takes what is not frames.
    fn read_socket(&mut self, scratch: &mut Vec<u8>) -> Result<(), Closed> {
        scratch.clear();
        let room_bytes = if self.is_tcp() { RECEIVE_BYTES } else { 64 };
        let bytes =
            if let Medium::Socket = self.medium { &mut self.inbox.bytes } else { &mut *scratch };
        bytes.reserve(room_bytes);
        let (socket, spare) = (self.socket.as_raw_fd(), bytes.spare_capacity_mut());
        // SAFETY: the kernel writes only within the spare capacity that it is given.
        let count = unsafe {
            libc::recv(socket, spare.as_mut_ptr().cast(), spare.len(), libc::MSG_DONTWAIT)
        };
        match usize::try_from(count).map_err(|_| io::Error::last_os_error()) {
            Ok(0) => Err(Closed::ByPeer),
            Ok(count) => {
                // SAFETY: the kernel has written this many bytes of the spare capacity.
                unsafe { bytes.set_len(bytes.len() + count) };
                match &mut self.medium {
                    // A doorbell means nothing more than that the thread is awake.
                    Medium::Socket | Medium::Ring(_) => {}
                    Medium::Tls(cipher, _) => cipher.open(scratch, &mut self.inbox.bytes)?,
                    Medium::Rdma(pair) => pair.handle_signs(scratch)?,
                }
                Ok(())
            }
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
            {
                Ok(())
            }
            Err(error) => Err(error.into()),
        }
    }

    #[inline]
    fn ring(&mut self) -> Option<&mut RingEnd> {
        if let Medium::Ring(ring) = &mut self.medium { Some(ring) } else { None }
    }

    #[inline]
    fn note<T: Default>(&mut self, result: Result<T, Closed>) -> T {
        result.unwrap_or_else(|cause| {
            self.ending.get_or_insert(cause);
            T::default()
        })
    }
}

/// The sockets to wait on. It stands apart from [`Links`] so that no lock is held in the wait.
#[derive(Default)]
pub struct Watch {
    fds: Vec<libc::pollfd>,
    /// These keep the descriptors open, in their order.
    sockets: Vec<(LinkId, Arc<OwnedFd>)>,
    pools: Vec<Arc<Pool>>,
}

impl Watch {
    /// Waits until a socket is ready, `waker` is woken or `timeout` has passed.
    pub fn wait(&mut self, waker: Option<&Waker>, timeout: Duration) {
        let fd = waker.map_or(-1, |waker| waker.as_fd().as_raw_fd());
        self.fds.push(libc::pollfd { fd, events: libc::POLLIN, revents: 0 });
        let timeout_ms = timeout.as_micros().div_ceil(1000).min(i32::MAX as u128) as i32;
        // SAFETY: the pointer and the count are those of `fds`. After an error, such as a signal,
        // nothing is marked ready, and the caller simply comes again.
        unsafe { libc::poll(self.fds.as_mut_ptr(), self.fds.len() as _, timeout_ms) };
        if self.fds.pop().is_some_and(|event| event.revents != 0) {
            waker.into_iter().for_each(Waker::clear);
        }
    }
}

/// Links under ids that their owner chooses, with small slots. A link takes the place of any
/// earlier one in its slot.
#[derive(Default)]
pub struct Links {
    links: Vec<Option<Link>>,
    rdma: Poller<()>,
    /// Whether completions have been taken since the last `deliver`.
    is_stirred: bool,
    scratch: Vec<u8>,
}

#[inline]
fn find(links: &mut [Option<Link>], id: LinkId) -> Option<&mut Link> {
    links.get_mut(id.slot())?.as_mut().filter(|link| link.id == id)
}

impl Links {
    pub fn install(&mut self, id: LinkId, connection: Connection) {
        let fallback = connection.settle(id, &mut self.rdma);
        let (socket, medium) = match connection {
            Connection::Tcp(Stream { socket, cipher, .. })
            | Connection::Fallback(Stream { socket, cipher, .. }, _) => {
                let sealing = |cipher| Medium::Tls(cipher, Queue::default());
                (socket.into(), cipher.map_or(Medium::Socket, sealing))
            }
            Connection::Ring(socket, ring) => (socket.into(), Medium::Ring(ring)),
            Connection::Rdma(stream, pair) => (stream.into(), Medium::Rdma(pair)),
        };
        let (socket, inbox, outgoing) = (Arc::new(socket), Queue::default(), Queue::default());
        self.links.resize_with(self.links.len().max(id.slot() + 1), || None);
        self.links[id.slot()] =
            Some(Link { id, socket, medium, fallback, inbox, outgoing, ending: None });
    }

    #[inline]
    fn get_mut(&mut self, id: LinkId) -> Option<&mut Link> {
        find(&mut self.links, id)
    }

    #[inline]
    fn poll_rdma(&mut self) {
        self.is_stirred |= self.rdma.poll(|id, completed| {
            if let Some(link) = find(&mut self.links, id)
                && let Medium::Rdma(pair) = &mut link.medium
                // Sends to a peer that has gone fail through no fault of RDMA's.
                && (link.ending.is_none() || completed.result.is_ok())
            {
                let result = pair.complete(completed, &mut link.inbox, link.socket.as_fd());
                link.note(result);
            }
        });
    }

    /// Sends what it can without blocking. Returns whether any bytes left.
    #[inline]
    pub fn flush(&mut self) -> bool {
        let mut any = false;
        for index in 0..self.links.len() {
            let Some(link) = &mut self.links[index] else { continue };
            let flushed = link.flush();
            any |= link.note(flushed);
            // A program that only sends must still get its credits back.
            if matches!(link.medium, Medium::Rdma(_)) && link.unsent_bytes() > 0 {
                self.poll_rdma();
                let link = self.links[index].as_mut().expect("polling removes no link");
                let flushed = link.flush();
                any |= link.note(flushed);
            }
        }
        any
    }

    /// Ends the links that RDMA can now replace, and frees what is not in use.
    pub fn trim(&mut self, receiver: &mut impl Receiver) {
        self.rdma.trim().for_each(drop);
        for index in 0..self.links.len() {
            let is_superseded =
                |link: &mut Link| link.fallback.as_ref().is_some_and(|path| path.is_superseded());
            if let Some(Link { id, .. }) = self.links[index].take_if(is_superseded) {
                receiver.closed(id, Closed::Superseded, self);
            }
        }
    }

    /// Whether any bytes or any news of a broken link still wait.
    pub fn has_backlog(&self) -> bool {
        let waits = |link: &Link| link.unsent_bytes() > 0 || link.ending.is_some();
        self.links.iter().flatten().any(waits)
    }

    /// Whether any link needs its socket read to make progress.
    #[inline]
    pub fn needs_sockets(&self) -> bool {
        self.links.iter().flatten().any(|link| match &link.medium {
            Medium::Socket | Medium::Tls(..) => true,
            Medium::Ring(_) => false,
            Medium::Rdma(pair) => !pair.is_ready(),
        })
    }

    /// Asks every completion queue and ring for a wake-up. Returns false if one has work instead.
    pub fn arm(&mut self) -> bool {
        self.rdma.arm();
        self.poll_rdma();
        !self.is_stirred
            && self.links.iter_mut().flatten().all(|link| {
                let room = !link.outgoing.pending().is_empty();
                link.ending.is_none() && link.ring().is_none_or(|ring| ring.arm(true, room))
            })
    }

    pub fn disarm(&mut self) {
        self.links.iter_mut().flatten().flat_map(Link::ring).for_each(RingEnd::disarm);
    }

    pub fn watch(&mut self, watch: &mut Watch) {
        watch.fds.clear();
        watch.sockets.clear();
        watch.pools.clear();
        for link in self.links.iter().flatten() {
            let blocked = link.is_tcp() && link.unsent_bytes() > 0;
            let events = libc::POLLIN | if blocked { libc::POLLOUT } else { 0 };
            watch.fds.push(libc::pollfd { fd: link.socket.as_raw_fd(), events, revents: 0 });
            watch.sockets.push((link.id, link.socket.clone()));
        }
        for (pool, ()) in self.rdma.watches() {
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
            if let Some(link) =
                find(&mut self.links, id).filter(|_| event.revents & !libc::POLLOUT != 0)
            {
                let read = link.read_socket(&mut self.scratch);
                link.note(read);
                any = true;
            }
        }
        for (pool, _) in watch.pools.drain(..).zip(events).filter(|(_, event)| event.revents != 0) {
            self.rdma.handle_events(pool.number);
        }
        any
    }

    /// Reads the completion queues and rings, and hands over every whole frame. A client takes each
    /// at once. Returns whether anything arrived or closed.
    #[inline]
    pub fn deliver(&mut self, receiver: &mut impl Receiver) -> bool {
        self.poll_rdma();
        let mut any = std::mem::take(&mut self.is_stirred);
        for index in 0..self.links.len() {
            let Some(link) = &mut self.links[index] else { continue };
            let id = link.id;
            if let Medium::Ring(ring) = &mut link.medium {
                let received = ring.receive(&mut link.inbox.bytes).map_err(Closed::from);
                any |= link.note(received);
            }
            if link.inbox.pending().is_empty() && link.ending.is_none() {
                continue;
            }
            let mut inbox = std::mem::take(&mut link.inbox);
            let delivered = inbox.deliver(|frame| receiver.frame(id, frame, self));
            let link = self.links[index].as_mut().expect("only this loop removes a link");
            link.inbox = inbox;
            any |= delivered.any;
            if let Some(cause) = delivered.last.err().map(Closed::from).or(link.ending.take()) {
                self.links[index] = None;
                receiver.closed(id, cause, self);
                any = true;
            }
        }
        any
    }
}

impl Outbox for Links {
    #[inline]
    fn buffer(&mut self, id: LinkId) -> &mut Vec<u8> {
        self.scratch.clear();
        find(&mut self.links, id).map_or(&mut self.scratch, |link| &mut link.outgoing.bytes)
    }

    #[inline]
    fn backlog_bytes(&self, id: LinkId) -> usize {
        let link = self.links.get(id.slot()).and_then(Option::as_ref).filter(|link| link.id == id);
        link.map_or(0, Link::unsent_bytes)
    }

    fn close(&mut self, id: LinkId) {
        if let Some(link) = self.get_mut(id) {
            link.ending.get_or_insert(Closed::ByOwner);
        }
    }
}
