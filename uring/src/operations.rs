//! The operations that a core can start. Each reaches the kernel at the next `enter`.

use std::ffi::CString;
use std::os::fd::AsRawFd;
use std::rc::Rc;

use io_uring::{opcode, types};

use crate::ring::{Held, UNTRACKED};
use crate::{Buffer, Fd, OperationId, Token, Uring, provided};

fn raw(fd: &Fd) -> types::Fd {
    types::Fd(fd.as_raw_fd())
}

impl Uring {
    /// Sends `bytes[from..]`, or a part of them. The completion returns `bytes`.
    pub fn send(&mut self, socket: &Fd, bytes: Vec<u8>, from: usize, token: Token) {
        let unsent = &bytes[from..];
        let entry = opcode::Send::new(raw(socket), unsent.as_ptr(), unsent.len() as u32)
            .flags(libc::MSG_NOSIGNAL)
            .build();
        // SAFETY: the entry points into `bytes`.
        unsafe { self.start(entry, socket, Held::Sending(bytes), token) };
    }

    /// Receives again and again, until the socket ends, the buffers run out or it is cancelled.
    pub fn receive(&mut self, socket: &Fd, token: Token) -> OperationId {
        let entry = opcode::RecvMulti::new(raw(socket), provided::GROUP).build();
        // SAFETY: the entry points to nothing.
        unsafe { self.start(entry, socket, Held::Nothing, token) }
    }

    /// Completes each time that `fd` becomes readable.
    pub fn watch(&mut self, fd: &Fd, token: Token) -> OperationId {
        let entry = opcode::PollAdd::new(raw(fd), libc::POLLIN as u32).multi(true).build();
        // SAFETY: the entry points to nothing.
        unsafe { self.start(entry, fd, Held::Nothing, token) }
    }

    /// Ends an operation early. It still has its last completion.
    pub fn cancel(&mut self, operation: OperationId) {
        let entry = opcode::AsyncCancel::new(operation.0).build();
        // SAFETY: the entry points to nothing.
        unsafe { self.push(entry.user_data(UNTRACKED)) };
    }

    pub fn read(&mut self, file: &Fd, offset: u64, bytes: usize, token: Token) {
        let mut buffer = Buffer::with_capacity(bytes);
        let entry =
            opcode::Read::new(raw(file), buffer.start(), bytes as u32).offset(offset).build();
        // SAFETY: the entry points into `buffer`, which has room for `bytes`.
        unsafe { self.start(entry, file, Held::Reading(buffer), token) };
    }

    /// Completes once `buffer` would survive a power loss.
    pub fn write_synced(&mut self, file: &Fd, offset: u64, buffer: Rc<Buffer>, token: Token) {
        let entry = opcode::Write::new(raw(file), buffer.as_ptr(), buffer.len() as u32)
            .offset(offset)
            .rw_flags(libc::RWF_DSYNC)
            .build();
        // SAFETY: the entry points into `buffer`, which nobody can change while it is shared.
        unsafe { self.start(entry, file, Held::Writing { _buffer: buffer }, token) };
    }

    pub fn open(&mut self, directory: &Fd, name: CString, flags: i32, token: Token) {
        let entry = opcode::OpenAt::new(raw(directory), name.as_ptr())
            .flags(flags | libc::O_CLOEXEC)
            .mode(0o666)
            .build();
        // SAFETY: the entry points into `name`.
        unsafe { self.start(entry, directory, Held::Opening { _name: name }, token) };
    }

    pub fn unlink(&mut self, directory: &Fd, name: CString, token: Token) {
        let entry = opcode::UnlinkAt::new(raw(directory), name.as_ptr()).build();
        // SAFETY: the entry points into `name`.
        unsafe { self.start(entry, directory, Held::Unlinking { _name: name }, token) };
    }

    /// Reserves the file's first `bytes` on the disk, without writing them.
    pub fn allocate(&mut self, file: &Fd, bytes: u64, token: Token) {
        let entry = opcode::Fallocate::new(raw(file), bytes).build();
        // SAFETY: the entry points to nothing.
        unsafe { self.start(entry, file, Held::Nothing, token) };
    }

    /// Gives a range's space back to the file system. It then reads as zeros.
    pub fn discard(&mut self, file: &Fd, offset: u64, bytes: u64, token: Token) {
        let mode = libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE;
        let entry = opcode::Fallocate::new(raw(file), bytes).offset(offset).mode(mode).build();
        // SAFETY: the entry points to nothing.
        unsafe { self.start(entry, file, Held::Nothing, token) };
    }

    pub fn sync(&mut self, file: &Fd, token: Token) {
        // SAFETY: the entry points to nothing.
        unsafe { self.start(opcode::Fsync::new(raw(file)).build(), file, Held::Nothing, token) };
    }
}
