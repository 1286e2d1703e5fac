//! A stream socket on io_uring: one multishot receive, and one send at a time that takes all that
//! has gathered.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::rc::Rc;

use nix::sys::socket::{Shutdown, shutdown};
use tailrace_uring::{Completion, Fd, OperationId, Output, Token, Uring};

use super::Socket;
use crate::Closed;
use crate::buffers::{Queue, shrink};
use crate::tls::Cipher;

const RECEIVE: u32 = 0;
const SEND: u32 = 1;

enum Receiving {
    No,
    Yes(OperationId),
    Cancelling,
}

pub(crate) struct UringSocket {
    fd: Fd,
    receiving: Receiving,
    /// `None` while the kernel has it. Otherwise empty, or what a short send left over.
    buffer: Option<Vec<u8>>,
    buffer_bytes: usize,
    sent_bytes: usize,
    owes_byte: bool,
}

impl Socket for UringSocket {
    type Io<'a> = (&'a mut Uring, Token);

    fn new(fd: OwnedFd) -> Self {
        Self {
            fd: Rc::new(fd),
            receiving: Receiving::No,
            buffer: Some(Vec::new()),
            buffer_bytes: 0,
            sent_bytes: 0,
            owes_byte: false,
        }
    }

    /// Takes all of `outgoing`, unless an earlier send is unfinished.
    #[inline]
    fn send(
        &mut self,
        outgoing: &mut Queue,
        cipher: Option<&mut Cipher>,
        (uring, token): &mut Self::Io<'_>,
    ) -> Result<bool, Closed> {
        let bytes = &mut outgoing.bytes;
        let Some(mut buffer) = self.buffer.take_if(|left| !left.is_empty() || !bytes.is_empty())
        else {
            return Ok(false);
        };
        if buffer.is_empty() {
            match cipher {
                None => std::mem::swap(&mut buffer, bytes),
                Some(cipher) => cipher.seal(bytes.drain(..).as_slice(), &mut buffer)?,
            }
            (self.buffer_bytes, self.sent_bytes) = (buffer.len(), 0);
        }
        uring.send(&self.fd, buffer, self.sent_bytes, Token { kind: SEND, ..*token });
        Ok(true)
    }

    #[inline]
    fn send_doorbell(
        &mut self,
        is_due: bool,
        (uring, token): &mut Self::Io<'_>,
    ) -> Result<(), Closed> {
        self.owes_byte |= is_due;
        if let Some(mut buffer) = self.buffer.take_if(|_| self.owes_byte) {
            buffer.push(0);
            (self.buffer_bytes, self.sent_bytes, self.owes_byte) = (buffer.len(), 0, false);
            uring.send(&self.fd, buffer, 0, Token { kind: SEND, ..*token });
        }
        Ok(())
    }

    #[inline]
    fn listen(&mut self, wanted: bool, (uring, token): &mut Self::Io<'_>) {
        match self.receiving {
            Receiving::No if wanted => {
                let operation = uring.receive(&self.fd, Token { kind: RECEIVE, ..*token });
                self.receiving = Receiving::Yes(operation);
            }
            Receiving::Yes(operation) if !wanted => {
                uring.cancel(operation);
                self.receiving = Receiving::Cancelling;
            }
            _ => {}
        }
    }

    #[inline]
    fn unsent_bytes(&self) -> usize {
        self.buffer_bytes - self.sent_bytes
    }
}

impl UringSocket {
    /// Returns the bytes that the completion brings, if any.
    pub fn complete<'a>(&mut self, completion: Completion<'a>) -> Result<&'a [u8], Closed> {
        let Completion { token, result, output, more } = completion;
        if token.kind == RECEIVE && !more {
            self.receiving = Receiving::No;
        }
        match (result, output) {
            (Ok(count), Output::Sent(mut buffer)) => {
                self.sent_bytes += count;
                if self.sent_bytes == buffer.len() {
                    buffer.clear();
                }
                self.buffer = Some(buffer);
                Ok(&[])
            }
            (Ok(1..), Output::Received(bytes)) => Ok(bytes),
            (Ok(_), _) => Err(Closed::ByPeer),
            (Err(error), _) => match (token.kind, error.raw_os_error()) {
                (RECEIVE, Some(libc::ENOBUFS | libc::ECANCELED)) => Ok(&[]),
                _ => Err(error.into()),
            },
        }
    }

    pub fn shrink(&mut self) {
        self.buffer.iter_mut().for_each(shrink);
    }
}

impl AsFd for UringSocket {
    #[inline]
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl Drop for UringSocket {
    /// Ends the operations in flight, which keep the descriptor open.
    fn drop(&mut self) {
        // It fails only if the connection has already gone.
        let _ = shutdown(self.fd.as_raw_fd(), Shutdown::Both);
    }
}
