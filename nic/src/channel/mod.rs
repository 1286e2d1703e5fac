//! What carries a link. A new transport is a new variant of [`Channel`].

pub(crate) mod events;
pub(crate) mod pipe;
pub(crate) mod poll_socket;
pub(crate) mod uring_socket;

use std::io::IoSlice;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use nix::sys::socket::{MsgFlags, sendmsg};
use tailrace_wire::LinkId;
use tailrace_wire::limits::KIB;

use self::pipe::Pipe;
use crate::buffers::Queue;
use crate::rdma::Pair;
use crate::ring::RingEnd;
use crate::tls::Cipher;
use crate::{Closed, Connection};

/// The parts that one system call takes.
const PARTS_MAX: usize = 128;
/// A link with more than this waiting has no room anyway.
const WAITING_BYTES_MAX: usize = 64 * KIB;

/// A stream socket that never blocks: on io_uring for a core, or on plain calls for a client.
pub(crate) trait Socket: AsFd {
    /// What starting an operation takes.
    type Io<'a>;

    fn new(fd: OwnedFd) -> Self;

    /// Sends what it can of `outgoing`, sealed if there is a cipher. Returns whether any bytes left.
    fn send(
        &mut self,
        outgoing: &mut Queue,
        cipher: Option<&mut Cipher>,
        io: &mut Self::Io<'_>,
    ) -> Result<bool, Closed>;

    /// Sends one byte if `is_due`, or if one is still owed from an earlier call.
    fn send_doorbell(&mut self, is_due: bool, io: &mut Self::Io<'_>) -> Result<(), Closed>;

    /// Starts or stops receiving. While it is stopped, TCP's own window slows the sender. It may keep an
    /// `inbox` that it is given, to receive straight into that.
    fn listen(&mut self, wanted: bool, inbox: Option<&mut Queue>, io: &mut Self::Io<'_>);

    /// Bytes that it has taken and not yet sent.
    fn unsent_bytes(&self) -> usize;
}

pub(crate) enum Channel<S> {
    Tcp(S, Option<Cipher>),
    Ring(S, RingEnd),
    /// Its input comes from the table's poller.
    Rdma(S, Box<Pair>),
    /// To another core of this node.
    Pipe(Pipe),
    /// To another link of this core. The `Nic` itself moves the bytes.
    Loop(LinkId),
}

impl<S: Socket> From<Connection> for Channel<S> {
    fn from(connection: Connection) -> Self {
        match connection {
            Connection::Tcp(stream) | Connection::Fallback(stream, _) => {
                Self::Tcp(S::new(stream.socket.into()), stream.cipher)
            }
            Connection::Rdma(stream, pair) => Self::Rdma(S::new(stream.into()), pair),
            Connection::Ring(socket, ring) => Self::Ring(S::new(socket.into()), ring),
        }
    }
}

impl<S: Socket> Channel<S> {
    #[inline]
    pub fn socket(&mut self) -> Option<&mut S> {
        match self {
            Self::Tcp(socket, _) | Self::Ring(socket, _) | Self::Rdma(socket, _) => Some(socket),
            Self::Pipe(_) | Self::Loop(_) => None,
        }
    }

    /// Whether its input has to be looked for. The rest comes as completions.
    pub fn is_polled(&self) -> bool {
        matches!(self, Self::Ring(..) | Self::Pipe(_))
    }

    /// Takes input from shared memory. Returns whether there was any.
    #[inline]
    pub fn poll(&mut self, inbox: &mut Queue) -> Result<bool, Closed> {
        match self {
            Self::Ring(_, ring) => Ok(ring.receive(&mut inbox.bytes)?),
            Self::Pipe(pipe) => pipe.receive(inbox),
            Self::Tcp(..) | Self::Rdma(..) | Self::Loop(_) => Ok(false),
        }
    }

    /// Takes bytes that have come from its socket.
    #[inline]
    pub fn handle_received(&mut self, bytes: &[u8], inbox: &mut Queue) -> Result<(), Closed> {
        match self {
            Self::Tcp(_, None) => inbox.bytes.extend_from_slice(bytes),
            Self::Tcp(_, Some(cipher)) => cipher.open(bytes, &mut inbox.bytes)?,
            Self::Rdma(_, pair) => pair.handle_signs(bytes)?,
            // A doorbell has done its work by waking the thread.
            Self::Ring(..) | Self::Pipe(_) | Self::Loop(_) => {}
        }
        Ok(())
    }

    /// Takes what the other end wrote to a ring before it hung up.
    pub fn drain_ring(&mut self, inbox: &mut Queue) {
        let Self::Ring(_, ring) = self else { return };
        for _ in 0..ring.incoming_slots() {
            let _ = ring.receive(&mut inbox.bytes);
        }
    }

    /// Sends what it can at once of the bytes that are `waiting`, and then of `parts`, from where they lie.
    /// Returns how many bytes that was. An error is left for `flush` to meet.
    pub fn write_through(&mut self, waiting: &[u8], parts: &[&[u8]]) -> usize {
        let all = std::iter::once(&waiting).chain(parts);
        match self {
            _ if waiting.len() > WAITING_BYTES_MAX => 0,
            Self::Tcp(socket, None) if socket.unsent_bytes() == 0 => {
                let mut slices = [IoSlice::new(&[]); PARTS_MAX];
                let count = slices
                    .iter_mut()
                    .zip(all)
                    .map(|(slice, part)| *slice = IoSlice::new(part))
                    .count();
                let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL;
                sendmsg::<()>(socket.as_fd().as_raw_fd(), &slices[..count], &[], flags, None)
                    .unwrap_or(0)
            }
            Self::Ring(_, ring) if parts.len() == 1 => {
                let mut sent = 0;
                for part in all {
                    let count = ring.send(part).unwrap_or(0);
                    sent += count;
                    if count < part.len() {
                        break;
                    }
                }
                sent
            }
            _ => 0,
        }
    }

    /// Sends what it can of `outgoing`, and starts or stops taking input. Returns whether any
    /// bytes left. `inbox` has no whole frame.
    #[inline]
    pub fn flush(
        &mut self,
        outgoing: &mut Queue,
        inbox: Option<&mut Queue>,
        wants_input: bool,
        io: &mut S::Io<'_>,
    ) -> Result<bool, Closed> {
        match self {
            Self::Tcp(socket, cipher) => {
                let any = socket.send(outgoing, cipher.as_mut(), io)?;
                socket.listen(wants_input, inbox.filter(|_| cipher.is_none()), io);
                Ok(any)
            }
            Self::Rdma(socket, pair) => {
                let sent = pair.flush(outgoing.pending(), wants_input, socket.as_fd())?;
                outgoing.advance(sent);
                socket.listen(true, None, io);
                Ok(sent > 0)
            }
            Self::Ring(socket, ring) => {
                let sent = ring.send(outgoing.pending())?;
                outgoing.advance(sent);
                socket.send_doorbell(ring.take_doorbell(), io)?;
                socket.listen(true, None, io);
                Ok(sent > 0)
            }
            Self::Pipe(pipe) => Ok(pipe.send(&mut outgoing.bytes)),
            Self::Loop(_) => Ok(false),
        }
    }

    /// Whether a completion says when it has room again. Any other channel has to be tried again.
    #[inline]
    pub fn reports_room(&self) -> bool {
        matches!(self, Self::Tcp(..) | Self::Rdma(..))
    }

    /// Asks to be woken for input, for room to send, or both. Returns false if either is there.
    pub fn arm(&mut self, input: bool, room: bool) -> bool {
        match self {
            Self::Ring(_, ring) => ring.arm(input, room),
            Self::Pipe(pipe) => pipe.arm(input, room),
            Self::Tcp(..) | Self::Rdma(..) | Self::Loop(_) => true,
        }
    }

    /// Bytes that have left the link's queue but not this host's process.
    #[inline]
    pub fn unsent_bytes(&self) -> usize {
        match self {
            Self::Tcp(socket, _) => socket.unsent_bytes(),
            Self::Rdma(_, pair) => pair.unsent_bytes(),
            Self::Ring(..) | Self::Pipe(_) | Self::Loop(_) => 0,
        }
    }
}
