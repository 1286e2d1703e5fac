//! What carries one of a core's links. A new transport is a new variant of [`Channel`].

pub(crate) mod events;
pub(crate) mod pipe;
pub(crate) mod socket;

use std::os::fd::AsFd;

use tailrace_uring::{Completion, Token, Uring};
use tailrace_wire::LinkId;

use self::pipe::Pipe;
use self::socket::Socket;
use crate::buffers::Queue;
use crate::rdma::Pair;
use crate::ring::RingEnd;
use crate::tls::Cipher;
use crate::{Closed, Connection};

pub(crate) enum Channel {
    Tcp(Socket, Option<Cipher>),
    Ring(Socket, RingEnd),
    /// Its input comes from the `Nic`'s poller.
    Rdma(Socket, Box<Pair>),
    /// To another core of this node.
    Pipe(Pipe),
    /// To another link of this core. The `Nic` itself moves the bytes.
    Loop(LinkId),
}

impl From<Connection> for Channel {
    fn from(connection: Connection) -> Self {
        match connection {
            Connection::Tcp(stream) | Connection::Fallback(stream, _) => {
                Self::Tcp(Socket::new(stream.socket.into()), stream.cipher)
            }
            Connection::Rdma(stream, pair) => Self::Rdma(Socket::new(stream.into()), pair),
            Connection::Ring(socket, ring) => Self::Ring(Socket::new(socket.into()), ring),
        }
    }
}

impl Channel {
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

    pub fn complete(&mut self, completion: Completion, inbox: &mut Queue) -> Result<(), Closed> {
        match self {
            Self::Tcp(socket, None) => {
                socket.complete(completion).map(|bytes| inbox.bytes.extend_from_slice(bytes))
            }
            Self::Tcp(socket, Some(cipher)) => {
                Ok(cipher.open(socket.complete(completion)?, &mut inbox.bytes)?)
            }
            // What a client wrote before it hung up still counts.
            Self::Ring(socket, ring) => socket.complete(completion).map(drop).inspect_err(|_| {
                for _ in 0..ring.incoming_slots() {
                    let _ = ring.receive(&mut inbox.bytes);
                }
            }),
            Self::Rdma(socket, pair) => pair.handle_signs(socket.complete(completion)?),
            Self::Pipe(_) | Self::Loop(_) => Ok(()),
        }
    }

    /// Sends what it can of `outgoing`, and starts or stops taking input. Returns whether it
    /// must be called again even if nothing completes.
    #[inline]
    pub fn flush(
        &mut self,
        outgoing: &mut Queue,
        wants_input: bool,
        uring: &mut Uring,
        token: Token,
    ) -> Result<bool, Closed> {
        match self {
            Self::Tcp(socket, cipher) => {
                socket.send(&mut outgoing.bytes, cipher.as_mut(), uring, token)?;
                socket.listen(wants_input, uring, token);
                return Ok(false);
            }
            Self::Rdma(socket, pair) => {
                outgoing.advance(pair.flush(outgoing.pending(), wants_input, socket.as_fd())?);
                socket.listen(true, uring, token);
                return Ok(false);
            }
            Self::Ring(socket, ring) => {
                outgoing.advance(ring.send(outgoing.pending())?);
                if ring.take_doorbell() {
                    socket.owe_byte();
                }
                socket.send_owed(uring, token);
                socket.listen(true, uring, token);
            }
            Self::Pipe(pipe) => pipe.send(&mut outgoing.bytes),
            Self::Loop(_) => {}
        }
        Ok(!outgoing.pending().is_empty())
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
