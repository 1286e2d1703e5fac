//! A TCP connection with or without TLS, for threads that may block.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;

use tailrace_wire::handshake::{Denial, Hello};

use super::Cipher;
use crate::buffers::Queue;

const HEAD_BYTES: usize = 5;

/// It reads no further than the record that it needs. So whoever takes the socket over, with the cipher
/// or without, finds there all that follows the last message.
pub struct Stream {
    pub socket: TcpStream,
    pub cipher: Option<Cipher>,
    plain: Queue,
}

impl Stream {
    pub fn new(socket: TcpStream, cipher: Option<Cipher>) -> Self {
        Self { socket, cipher, plain: Queue::default() }
    }

    /// The calling side's part of the handshake.
    pub(crate) fn shake(&mut self) -> io::Result<()> {
        while self.cipher.as_ref().is_some_and(Cipher::is_handshaking) {
            self.flush()?;
            self.read_record()?;
        }
        self.flush()
    }

    fn read_record(&mut self) -> io::Result<()> {
        let mut record = vec![0; HEAD_BYTES];
        self.socket.read_exact(&mut record)?;
        if Hello::may_start_with(&record) {
            let text = "it has no credentials, and so no TLS. Give every node `credentials`, or call \
                it without an authority and a token";
            return Err(io::Error::other(Denial::Forbidden(text.into())));
        }
        record.resize(HEAD_BYTES + usize::from(u16::from_be_bytes([record[3], record[4]])), 0);
        self.socket.read_exact(&mut record[HEAD_BYTES..])?;
        self.cipher.as_mut().ok_or(ErrorKind::InvalidInput)?.open(&record, &mut self.plain.bytes)
    }

    fn send_sealed(&mut self, plain: &[u8]) -> io::Result<()> {
        let mut sealed = Vec::new();
        self.cipher.iter_mut().try_for_each(|cipher| cipher.seal(plain, &mut sealed))?;
        self.socket.write_all(&sealed)
    }
}

impl Read for Stream {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if self.cipher.is_none() {
            return self.socket.read(into);
        }
        while self.plain.pending().is_empty() {
            match self.read_record() {
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(0),
                other => other?,
            }
        }
        self.plain.pending().read(into).inspect(|&count| self.plain.advance(count))
    }
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self.cipher {
            None => self.socket.write(bytes),
            Some(_) => self.send_sealed(bytes).map(|()| bytes.len()),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.send_sealed(&[])
    }
}
