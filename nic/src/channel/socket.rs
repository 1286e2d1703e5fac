//! A stream socket on io_uring: one multishot receive, and one send at a time that takes all that
//! has gathered.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::rc::Rc;

use nix::sys::socket::{Shutdown, shutdown};
use tailrace_uring::{Completion, Fd, OperationId, Output, Token, Uring};

use crate::Closed;
use crate::buffers::shrink;
use crate::tls::Cipher;

const RECEIVE: u32 = 0;
const SEND: u32 = 1;

enum Receiving {
    No,
    Yes(OperationId),
    Cancelling,
}

pub(crate) struct Socket {
    fd: Fd,
    receiving: Receiving,
    /// `None` while the kernel has it. Otherwise empty, or what a short send left over.
    buffer: Option<Vec<u8>>,
    buffer_bytes: usize,
    sent_bytes: usize,
    owes_byte: bool,
}

impl Socket {
    pub fn new(fd: OwnedFd) -> Self {
        Self {
            fd: Rc::new(fd),
            receiving: Receiving::No,
            buffer: Some(Vec::new()),
            buffer_bytes: 0,
            sent_bytes: 0,
            owes_byte: false,
        }
    }

    pub fn unsent_bytes(&self) -> usize {
        self.buffer_bytes - self.sent_bytes
    }

    /// Takes all of `bytes`, unless an earlier send is unfinished.
    #[inline]
    pub fn send(
        &mut self,
        bytes: &mut Vec<u8>,
        cipher: Option<&mut Cipher>,
        uring: &mut Uring,
        token: Token,
    ) -> Result<(), Closed> {
        let Some(mut buffer) = self.buffer.take_if(|left| !left.is_empty() || !bytes.is_empty())
        else {
            return Ok(());
        };
        if buffer.is_empty() {
            match cipher {
                None => std::mem::swap(&mut buffer, bytes),
                Some(cipher) => cipher.seal(bytes.drain(..).as_slice(), &mut buffer)?,
            }
            (self.buffer_bytes, self.sent_bytes) = (buffer.len(), 0);
        }
        uring.send(&self.fd, buffer, self.sent_bytes, Token { kind: SEND, ..token });
        Ok(())
    }

    /// Notes that the peer is owed a doorbell.
    pub fn owe_byte(&mut self) {
        self.owes_byte = true;
    }

    #[inline]
    pub fn send_owed(&mut self, uring: &mut Uring, token: Token) {
        if let Some(mut buffer) = self.buffer.take_if(|_| self.owes_byte) {
            buffer.push(0);
            (self.buffer_bytes, self.sent_bytes, self.owes_byte) = (buffer.len(), 0, false);
            uring.send(&self.fd, buffer, 0, Token { kind: SEND, ..token });
        }
    }

    /// Starts or stops receiving. While it is stopped, TCP's own window slows the sender.
    #[inline]
    pub fn listen(&mut self, wanted: bool, uring: &mut Uring, token: Token) {
        match self.receiving {
            Receiving::No if wanted => {
                let operation = uring.receive(&self.fd, Token { kind: RECEIVE, ..token });
                self.receiving = Receiving::Yes(operation);
            }
            Receiving::Yes(operation) if !wanted => {
                uring.cancel(operation);
                self.receiving = Receiving::Cancelling;
            }
            _ => {}
        }
    }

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

impl AsFd for Socket {
    #[inline]
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl Drop for Socket {
    /// Ends the operations in flight, which keep the descriptor open.
    fn drop(&mut self) {
        // It fails only if the connection has already gone.
        let _ = shutdown(self.fd.as_raw_fd(), Shutdown::Both);
    }
}
