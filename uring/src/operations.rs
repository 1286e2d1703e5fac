//! The operations that a core can start. Each reaches the kernel at the next `enter`.

use std::ffi::CString;
use std::os::fd::AsRawFd;
use std::rc::Rc;

use io_uring::{opcode, squeue, types};

use crate::ring::{Held, UNTRACKED};
use crate::{Buffer, Fd, OperationId, Token, Uring, provided};

fn raw(fd: &Fd) -> types::Fd {
    types::Fd(fd.as_raw_fd())
}

fn synced_write(file: &Fd, offset: u64, buffer: &Buffer) -> squeue::Entry {
    let write = opcode::Write::new(raw(file), buffer.as_ptr(), buffer.len() as u32);
    write.offset(offset).rw_flags(libc::RWF_DSYNC).build()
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

    /// Sends all of `bytes` without a copy, unless it fails. The ring keeps its share until the kernel is done
    /// with them, which is later than the completion.
    pub fn send_pinned(&mut self, socket: &Fd, bytes: Rc<Vec<u8>>, token: Token) {
        let entry = opcode::SendZc::new(raw(socket), bytes.as_ptr(), bytes.len() as u32)
            .flags(libc::MSG_NOSIGNAL | libc::MSG_WAITALL)
            .build();
        // SAFETY: the entry points into `bytes`, which nobody can change while they are shared.
        unsafe { self.start(entry, socket, Held::Pinned { _bytes: bytes }, token) };
    }

    /// Receives once, up to `room_bytes` behind `bytes`. The completion returns those.
    pub fn receive_into(
        &mut self,
        socket: &Fd,
        mut bytes: Vec<u8>,
        room_bytes: usize,
        token: Token,
    ) -> OperationId {
        bytes.reserve(room_bytes);
        let room = bytes.spare_capacity_mut().as_mut_ptr().cast();
        let entry = opcode::Recv::new(raw(socket), room, room_bytes as u32).build();
        // SAFETY: the entry points into the spare capacity of `bytes`.
        unsafe { self.start(entry, socket, Held::Filling(bytes), token) }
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
        let entry = synced_write(file, offset, &buffer);
        // SAFETY: the entry points into `buffer`, which nobody can change while it is shared.
        unsafe { self.start(entry, file, Held::Writing { _buffer: buffer }, token) };
    }

    /// The same, for a write that a client waits for. It is [polled for](crate::Options::polled_io) if it can be.
    pub fn write_urgent(&mut self, file: &Fd, offset: u64, buffer: Rc<Buffer>, token: Token) {
        let entry = synced_write(file, offset, &buffer);
        // SAFETY: as for `write_synced`.
        unsafe { self.start_polled(entry, file, Held::Writing { _buffer: buffer }, token) };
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
