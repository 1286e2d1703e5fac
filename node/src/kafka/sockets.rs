//! A broker's listener and its clients' sockets, under one epoll.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use mio::net::TcpListener;
use mio::{Events, Interest, Poll, Token, Waker};
use nix::sys::resource::{Resource, getrlimit};
use tailrace_kafka::limits::CONNECTIONS_MAX;
use tailrace_kafka::{Broker, ConnectionId, Output};
use tailrace_nic::Clock;
use tailrace_nic::tls::Credentials;
use tailrace_wire::access::Pass;
use tailrace_wire::limits::KIB;
use tailrace_wire::meter::Meters;
use tailrace_wire::{ClusterState, Monotonic};

use super::socket::{Buffers, Received, Socket};

/// Any other token is a connection's id.
const LISTENER: Token = Token(0);
const WAKER: Token = Token(usize::MAX);
const RECEIVE_BYTES: usize = 256 * KIB;
const EVENTS_MAX: usize = 1024;

pub(super) struct Sockets {
    poll: Poll,
    events: Events,
    listener: TcpListener,
    credentials: Credentials,
    all: BTreeMap<ConnectionId, Socket>,
    count_max: usize,
    /// Events come once, so these remember them.
    may_accept: bool,
    readable: BTreeSet<ConnectionId>,
    to_flush: BTreeSet<ConnectionId>,
    buffers: Buffers,
    meters: Meters,
    clock: Clock,
    /// Those that are readable and past their token's rate, with when that ends by `clock`.
    slowed: BTreeSet<(Monotonic, ConnectionId)>,
}

impl Sockets {
    /// The waker makes `poll_events` return true.
    pub fn new(
        listener: std::net::TcpListener,
        credentials: Credentials,
        meters: Meters,
    ) -> io::Result<(Self, Waker)> {
        listener.set_nonblocking(true)?;
        nix::sys::socket::listen(&listener, nix::sys::socket::Backlog::MAXCONN)?;
        let (poll, mut listener) = (Poll::new()?, TcpListener::from_std(listener));
        poll.registry().register(&mut listener, LISTENER, Interest::READABLE)?;
        let (waker, mut buffers) = (Waker::new(poll.registry(), WAKER)?, Buffers::default());
        buffers.raw.resize(RECEIVE_BYTES, 0);
        let sockets = Self {
            poll,
            events: Events::with_capacity(EVENTS_MAX),
            listener,
            credentials,
            all: BTreeMap::new(),
            // The rest are for the node's own links and files.
            count_max: CONNECTIONS_MAX.min(getrlimit(Resource::RLIMIT_NOFILE)?.1 as usize / 4),
            may_accept: true,
            readable: BTreeSet::new(),
            to_flush: BTreeSet::new(),
            buffers,
            meters,
            clock: Clock::of_node(),
            slowed: BTreeSet::new(),
        };
        Ok((sockets, waker))
    }

    /// It is readable while there are events.
    pub fn readiness(&self) -> io::Result<OwnedFd> {
        self.poll.registry().as_fd().try_clone_to_owned()
    }

    /// Does not wait. Returns whether the waker has been used.
    pub fn poll_events(&mut self) -> bool {
        let mut is_woken = false;
        // After a signal there are no events, and the next turn has them.
        _ = self.poll.poll(&mut self.events, Some(Duration::ZERO));
        for event in &self.events {
            let id = ConnectionId(event.token().0 as u64);
            match (event.token(), self.all.get_mut(&id)) {
                (WAKER, _) => is_woken = true,
                (LISTENER, _) => self.may_accept = true,
                (_, Some(socket)) => {
                    socket.has_hung_up |= event.is_read_closed() || event.is_error();
                    self.readable.extend((event.is_readable() || socket.has_hung_up).then_some(id));
                    self.to_flush.extend(socket.has_unsent().then_some(id));
                }
                (_, None) => {}
            }
        }
        is_woken
    }

    pub fn has_input(&self, broker: &Broker) -> bool {
        self.readable.iter().any(|&id| broker.wants_bytes(id))
    }

    /// Reads once from each socket that has something. Returns whether any had.
    pub fn receive(&mut self, broker: &mut Broker, state: &ClusterState, now: Monotonic) -> bool {
        let (mut any, node_now) =
            (self.may_accept && self.accept(broker, now), self.clock.now().monotonic);
        self.readable.extend(
            self.slowed
                .extract_if(..=(node_now, ConnectionId(u64::MAX)), |_| true)
                .map(|(_, id)| id),
        );
        self.readable.retain(|&id| {
            let Some(socket) = self.all.get_mut(&id) else { return false };
            if socket.due > node_now {
                self.slowed.insert((socket.due, id));
                return false;
            }
            if !broker.wants_bytes(id) {
                return true;
            }
            if let (None, Some(pass)) = (&socket.meter, broker.pass(id)) {
                let token =
                    if let Pass::Token(digest, _) = pass { state.token(digest) } else { None };
                let address =
                    socket.stream.peer_addr().map(|peer| peer.ip().to_canonical().to_string());
                socket.meter =
                    Some(self.meters.open(token, address.unwrap_or_default(), "kafka", node_now));
            }
            any = true;
            let received = socket.receive(&mut self.buffers);
            self.to_flush.extend(socket.has_unsent().then_some(id));
            match received {
                Received::Bytes(bytes, _) => {
                    if let Some(meter) = &socket.meter {
                        meter.count(bytes.len(), node_now);
                        socket.due = meter.reserve(bytes.len(), 0, node_now);
                    }
                    broker.handle_bytes(id, bytes)
                }
                Received::End => broker.handle_end(id),
            }
            matches!(received, Received::Bytes(_, true))
        });
        any
    }

    /// Until a slowed connection may be read again.
    pub fn wait_ns(&mut self) -> Option<u64> {
        self.slowed.first().map(|(due, _)| due.since(self.clock.now().monotonic))
    }

    /// Takes one connection. After an error, such as too many open files, a later turn tries again.
    fn accept(&mut self, broker: &mut Broker, now: Monotonic) -> bool {
        let accepted = self.listener.accept();
        self.may_accept =
            !accepted.as_ref().is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
        let Ok((mut stream, address)) = accepted else { return false };
        let cipher = self.credentials.answer();
        if self.all.len() >= self.count_max || cipher.is_some() != self.credentials.has_tls() {
            tracing::debug!(%address, "a Kafka connection is turned away: there are too many");
            return true;
        }
        let id = broker.handle_open(address.ip().to_canonical().to_string(), now);
        let interests = Interest::READABLE | Interest::WRITABLE;
        let registered =
            self.poll.registry().register(&mut stream, Token(id.0 as usize), interests);
        if registered.and_then(|()| stream.set_nodelay(true)).is_err() {
            broker.handle_end(id);
        }
        self.all.insert(id, Socket::new(stream, cipher));
        true
    }

    /// Carries out the broker's outputs. Returns whether anything has left or been closed.
    pub fn send(&mut self, broker: &mut Broker, now: Monotonic) -> bool {
        let mut any = false;
        while let Some(output) = broker.poll_output() {
            match output {
                Output::Send(id, frame) => {
                    self.all
                        .get_mut(&id)
                        .expect("it is open until the broker says otherwise")
                        .queue(frame);
                    self.to_flush.insert(id);
                }
                Output::Close(id) => {
                    let mut socket = self.all.remove(&id).expect("it is closed once");
                    socket.flush();
                    _ = self.poll.registry().deregister(&mut socket.stream);
                    any = true;
                }
            }
        }
        for id in std::mem::take(&mut self.to_flush) {
            let bytes = self.all.get_mut(&id).map_or(0, Socket::flush);
            if bytes > 0 {
                broker.handle_sent(id, bytes, now);
                any = true;
            }
        }
        any
    }
}
