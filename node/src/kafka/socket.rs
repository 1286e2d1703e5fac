//! The socket of one Kafka client, with or without TLS.

use std::collections::VecDeque;
use std::io::{ErrorKind, IoSlice, Read, Write};
use std::sync::Arc;

use bytes::{Buf, Bytes};
use mio::net::TcpStream;
use tailrace_nic::tls::Cipher;
use tailrace_wire::Monotonic;
use tailrace_wire::meter::Meter;

const SLICES_MAX: usize = 64;
/// The broker bounds its own frames far below this, so only TLS's answers to a client that does not read can get here.
const FRAMES_MAX: usize = 1 << 18;

pub(super) enum Received<'a> {
    /// With whether there may be more.
    Bytes(&'a [u8], bool),
    End,
}

#[derive(Default)]
pub(super) struct Buffers {
    pub raw: Vec<u8>,
    plain: Vec<u8>,
}

pub(super) struct Socket {
    pub stream: TcpStream,
    cipher: Option<Cipher>,
    /// Each with how many of the broker's bytes it stands for.
    unsent: VecDeque<(Bytes, usize)>,
    /// The kernel says that only once, and it may be before all that came ahead of it has been read.
    pub has_hung_up: bool,
    /// Once it has been let in. It is not read again before it is `due`.
    pub meter: Option<Arc<Meter>>,
    pub due: Monotonic,
}

impl Socket {
    pub fn new(stream: TcpStream, cipher: Option<Cipher>) -> Self {
        Self {
            stream,
            cipher,
            unsent: VecDeque::new(),
            has_hung_up: false,
            meter: None,
            due: Monotonic(0),
        }
    }

    pub fn has_unsent(&self) -> bool {
        !self.unsent.is_empty()
    }

    pub fn receive<'a>(&mut self, Buffers { raw, plain }: &'a mut Buffers) -> Received<'a> {
        let count = match self.stream.read(raw) {
            Ok(count @ 1..) if self.unsent.len() < FRAMES_MAX => count,
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                return Received::Bytes(&[], false);
            }
            Err(error) if error.kind() == ErrorKind::Interrupted => {
                return Received::Bytes(&[], true);
            }
            _ => return Received::End,
        };
        let has_more = count == raw.len() || self.has_hung_up;
        let Some(cipher) = &mut self.cipher else {
            return Received::Bytes(&raw[..count], has_more);
        };
        plain.clear();
        let opened = cipher.open(&raw[..count], plain);
        // That is the handshake's next step, or the alert that tells the client what is wrong.
        self.queue(Bytes::new());
        match opened.inspect_err(|why| tracing::debug!("a Kafka connection: {why}")) {
            Err(_) if plain.is_empty() => Received::End,
            _ => Received::Bytes(plain, has_more),
        }
    }

    pub fn queue(&mut self, frame: Bytes) {
        let plain_bytes = frame.len();
        let frame = self.cipher.as_mut().map_or(frame.clone(), |cipher| {
            let mut sealed = Vec::new();
            _ = cipher.seal(&frame, &mut sealed);
            sealed.into()
        });
        self.unsent.extend((plain_bytes + frame.len() > 0).then_some((frame, plain_bytes)));
    }

    /// Returns how many of the broker's bytes have left. If the client has gone, they all count as that.
    pub fn flush(&mut self) -> usize {
        let mut plain_bytes = 0;
        while self.has_unsent() {
            let slices = Vec::from_iter(
                self.unsent.iter().take(SLICES_MAX).map(|(frame, _)| IoSlice::new(frame)),
            );
            let mut count = match self.stream.write_vectored(&slices) {
                Ok(count) => count,
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                Err(_) => usize::MAX,
            };
            while let Some((frame, bytes)) =
                self.unsent.pop_front_if(|(frame, _)| frame.len() <= count)
            {
                (count, plain_bytes) = (count - frame.len(), plain_bytes + bytes);
            }
            self.unsent.front_mut().into_iter().for_each(|(frame, _)| frame.advance(count));
        }
        plain_bytes
    }
}
