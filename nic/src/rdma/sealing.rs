//! TLS on an RDMA link. It is the session that set the link up, with its records sent as pieces.

use std::io;

use crate::buffers::Queue;
use crate::tls::Cipher;

/// What is sealed at once. A link's window takes about as much.
const SLICE_BYTES: usize = 64 << 10;

pub(super) struct Sealing {
    cipher: Cipher,
    /// Records that the window has had no room for.
    pub unsent: Queue,
    /// One piece, out of the device's memory.
    pub received: Vec<u8>,
}

impl Sealing {
    pub fn new(cipher: Cipher) -> Self {
        Self { cipher, unsent: Queue::default(), received: Vec::new() }
    }

    /// Seals some of `plain`, unless records still wait. Returns how much.
    #[inline]
    pub fn seal(&mut self, plain: &[u8]) -> io::Result<usize> {
        if plain.is_empty() || !self.unsent.pending().is_empty() {
            return Ok(0);
        }
        let slice = &plain[..plain.len().min(SLICE_BYTES)];
        self.cipher.seal(slice, &mut self.unsent.bytes).map(|()| slice.len())
    }

    #[inline]
    pub fn open(&mut self, plain: &mut Vec<u8>) -> io::Result<()> {
        self.cipher.open(self.received.drain(..).as_slice(), plain)
    }
}
