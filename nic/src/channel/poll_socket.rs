//! A stream socket on plain `send` and `recv`, whose owner waits in `poll`.

#![allow(unsafe_code)]

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use nix::errno::Errno;
use nix::sys::socket::{MsgFlags, send};

use super::Socket;
use crate::Closed;
use crate::buffers::Queue;
use crate::tls::Cipher;

pub(crate) struct PollSocket {
    fd: Arc<OwnedFd>,
    /// TLS records that are yet to be sent.
    sealed: Queue,
}

impl PollSocket {
    /// A share that keeps the descriptor open during a wait.
    pub fn share(&self) -> Arc<OwnedFd> {
        self.fd.clone()
    }

    fn send_now(&self, bytes: &[u8]) -> io::Result<usize> {
        match send(self.fd.as_raw_fd(), bytes, MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL) {
            Err(Errno::EAGAIN | Errno::EINTR) => Ok(0),
            result => Ok(result?),
        }
    }

    /// Appends what has arrived to `bytes`, which gets at least `room_bytes` of room first.
    /// Returns whether there was any.
    pub fn receive(&self, bytes: &mut Vec<u8>, room_bytes: usize) -> Result<bool, Closed> {
        bytes.reserve(room_bytes);
        let (socket, spare) = (self.fd.as_raw_fd(), bytes.spare_capacity_mut());
        // SAFETY: the kernel writes only within the spare capacity that it is given.
        let count = unsafe {
            libc::recv(socket, spare.as_mut_ptr().cast(), spare.len(), libc::MSG_DONTWAIT)
        };
        match usize::try_from(count).map_err(|_| io::Error::last_os_error()) {
            Ok(0) => Err(Closed::ByPeer),
            Ok(count) => {
                // SAFETY: the kernel has written this many bytes of the spare capacity.
                unsafe { bytes.set_len(bytes.len() + count) };
                Ok(true)
            }
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
            {
                Ok(false)
            }
            Err(error) => Err(error.into()),
        }
    }
}

impl Socket for PollSocket {
    type Io<'a> = ();

    fn new(fd: OwnedFd) -> Self {
        Self { fd: Arc::new(fd), sealed: Queue::default() }
    }

    #[inline]
    fn send(
        &mut self,
        outgoing: &mut Queue,
        cipher: Option<&mut Cipher>,
        (): &mut (),
    ) -> Result<bool, Closed> {
        let pending = outgoing.pending();
        if pending.is_empty() && self.sealed.pending().is_empty() {
            return Ok(false);
        }
        let Some(cipher) = cipher else {
            let sent = self.send_now(pending)?;
            outgoing.advance(sent);
            return Ok(sent > 0);
        };
        if self.sealed.pending().is_empty() {
            cipher.seal(pending, &mut self.sealed.bytes)?;
            outgoing.advance(pending.len());
        }
        let sent = self.send_now(self.sealed.pending())?;
        self.sealed.advance(sent);
        Ok(sent > 0)
    }

    /// None is ever owed: a socket that has no room holds doorbells already.
    #[inline]
    fn send_doorbell(&mut self, is_due: bool, (): &mut ()) -> Result<(), Closed> {
        if is_due {
            self.send_now(&[0])?;
        }
        Ok(())
    }

    /// It receives only when its owner calls `receive`.
    #[inline]
    fn listen(&mut self, _: bool, _: Option<&mut Queue>, (): &mut ()) {}

    #[inline]
    fn unsent_bytes(&self) -> usize {
        self.sealed.pending().len()
    }
}

impl AsFd for PollSocket {
    #[inline]
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}
