//! A stream socket on io_uring, with one send at a time that takes all that has gathered.
//!
//! It receives into the core's shared buffers, so an idle link has none of its own. A link that brings *bulk* data
//! lends the kernel its inbox instead, which saves a copy.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::rc::Rc;

use nix::sys::socket::{Shutdown, shutdown};
use tailrace_uring::{Completion, Fd, OperationId, Output, Token, Uring};
use tailrace_wire::limits::KIB;

use super::Socket;
use crate::Closed;
use crate::buffers::{Queue, shrink};
use crate::tls::Cipher;

const RECEIVE: u32 = 0;
const SEND: u32 = 1;

/// A link brings bulk data from when it receives this much at once, until it has not `BULK_RECEIVES` times in a row.
const BULK_BYTES: usize = 16 * KIB;
const BULK_RECEIVES: u8 = 32;
const BULK_ROOM_BYTES: usize = 512 * KIB;
/// Below this, to pin the pages costs more than to copy them.
const ZERO_COPY_BYTES_MIN: usize = 64 * KIB;

enum Receiving {
    No,
    Shared(OperationId),
    IntoInbox(OperationId),
    Cancelling,
}

pub(crate) struct UringSocket {
    fd: Fd,
    receiving: Receiving,
    bulk_receives: u8,
    /// The inbox, without its bytes, while the kernel has those.
    lent: Queue,
    /// `None` while the kernel has it. Otherwise empty, or what a short send left over.
    buffer: Option<Vec<u8>>,
    buffer_bytes: usize,
    sent_bytes: usize,
    /// That of the last send without a copy. The kernel shares it until the other end has all of it.
    pinned: Option<Rc<Vec<u8>>>,
    /// Such a send has failed, as for want of locked memory.
    must_copy: bool,
    owes_byte: bool,
}

impl Socket for UringSocket {
    type Io<'a> = (&'a mut Uring, Token);

    fn new(fd: OwnedFd) -> Self {
        Self {
            fd: Rc::new(fd),
            receiving: Receiving::No,
            bulk_receives: 0,
            lent: Queue::default(),
            buffer: Some(Vec::new()),
            buffer_bytes: 0,
            sent_bytes: 0,
            pinned: None,
            must_copy: false,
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
        let (bytes, token) = (&mut outgoing.bytes, Token { kind: SEND, ..*token });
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
            if buffer.len() >= ZERO_COPY_BYTES_MIN && uring.has_zero_copy() && !self.must_copy {
                let earlier = self.pinned.replace(Rc::new(buffer));
                uring.send_pinned(&self.fd, self.pinned.clone().expect("it was just set"), token);
                if let Some(spare) =
                    earlier.and_then(Rc::into_inner).filter(|_| bytes.capacity() == 0)
                {
                    *bytes = spare;
                    bytes.clear();
                }
                return Ok(true);
            }
        }
        uring.send(&self.fd, buffer, self.sent_bytes, token);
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
    fn listen(
        &mut self,
        wanted: bool,
        inbox: Option<&mut Queue>,
        (uring, token): &mut Self::Io<'_>,
    ) {
        let (inbox, token) =
            (inbox.filter(|_| self.bulk_receives > 0), Token { kind: RECEIVE, ..*token });
        self.receiving = match (&self.receiving, inbox) {
            (Receiving::No, None) if wanted => Receiving::Shared(uring.receive(&self.fd, token)),
            (Receiving::No, Some(inbox)) if wanted => {
                self.lent = std::mem::take(inbox);
                let bytes = std::mem::take(&mut self.lent.bytes);
                Receiving::IntoInbox(uring.receive_into(&self.fd, bytes, BULK_ROOM_BYTES, token))
            }
            (&Receiving::Shared(operation), inbox) if !wanted || inbox.is_some() => {
                uring.cancel(operation);
                Receiving::Cancelling
            }
            (&Receiving::IntoInbox(operation), None) if self.bulk_receives == 0 => {
                uring.cancel(operation);
                Receiving::Cancelling
            }
            _ => return,
        };
    }

    #[inline]
    fn unsent_bytes(&self) -> usize {
        self.buffer_bytes - self.sent_bytes
    }
}

impl UringSocket {
    /// Returns the bytes that the completion brings, unless those are in the inbox already.
    pub fn complete<'a>(
        &mut self,
        Completion { token, result, output, more }: Completion<'a>,
        inbox: &mut Queue,
    ) -> Result<&'a [u8], Closed> {
        if token.kind == SEND {
            return self.handle_sent(result, output).map(|()| &[][..]);
        }
        if !more {
            self.receiving = Receiving::No;
        }
        let received = match output {
            Output::Received(bytes) => bytes,
            Output::Filled(bytes) => {
                assert!(inbox.bytes.is_empty(), "nothing else fills an inbox that is lent");
                *inbox = std::mem::take(&mut self.lent);
                inbox.bytes = bytes;
                &[]
            }
            _ => &[],
        };
        match result {
            Ok(0) => return Err(Closed::ByPeer),
            Ok(BULK_BYTES..) => self.bulk_receives = BULK_RECEIVES,
            Ok(_) => self.bulk_receives = self.bulk_receives.saturating_sub(1),
            Err(error) if matches!(error.raw_os_error(), Some(libc::ENOBUFS | libc::ECANCELED)) => {
            }
            Err(error) => return Err(error.into()),
        }
        Ok(received)
    }

    fn handle_sent(
        &mut self,
        result: std::io::Result<usize>,
        output: Output,
    ) -> Result<(), Closed> {
        let Output::Sent(mut buffer) = output else {
            // What a send without a copy has left over goes the usual way, and meets any error again.
            self.sent_bytes = result.unwrap_or(0);
            self.must_copy = self.sent_bytes < self.buffer_bytes;
            let left = self.pinned.as_deref().filter(|_| self.must_copy);
            self.buffer = Some(left.cloned().unwrap_or_default());
            return Ok(());
        };
        self.sent_bytes += result?;
        if self.sent_bytes == buffer.len() {
            buffer.clear();
        }
        self.buffer = Some(buffer);
        Ok(())
    }

    /// Gives back the memory of an idle link. Returns whether it has to be flushed for that.
    pub fn shrink(&mut self) -> bool {
        self.buffer.iter_mut().for_each(shrink);
        self.pinned.take_if(|_| self.buffer.is_some());
        std::mem::take(&mut self.bulk_receives) > 0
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
