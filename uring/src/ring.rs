//! The ring itself: entering the kernel, and taking completions.

use std::collections::VecDeque;
use std::ffi::CString;
use std::io;
use std::os::fd::{FromRawFd, OwnedFd};
use std::rc::Rc;
use std::time::Duration;

use io_uring::types::{CancelBuilder, Napi, SubmitArgs, Timespec};
use io_uring::{EnterFlags, IoUring, Probe, cqueue, opcode, squeue};
use slab::Slab;

use crate::polled::{Polled, Reaped};
use crate::provided::Provided;
use crate::{Buffer, Options};

/// Small enough that the ring fits a 64 KiB memlock limit. More operations wait in `overflow`.
const SUBMISSION_ENTRIES: u32 = 256;
const COMPLETION_ENTRIES: u32 = 1024;
/// The user data of a cancellation, whose own completion tells nothing.
pub(crate) const UNTRACKED: u64 = u64::MAX;

/// A descriptor that stays open while any operation uses it.
pub type Fd = Rc<OwnedFd>;

/// Chosen by the caller, and returned with each completion.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Token {
    /// Which part of the core started the operation.
    pub owner: u32,
    pub kind: u32,
    pub subject: u64,
}

/// Names an operation until its last completion.
#[derive(Clone, Copy, Debug)]
pub struct OperationId(pub(crate) u64);

/// The memory that the kernel uses for an operation.
pub(crate) enum Held {
    Nothing,
    Sending(Vec<u8>),
    Pinned { _bytes: Rc<Vec<u8>> },
    Filling(Vec<u8>),
    Reading(Buffer),
    Writing { _buffer: Rc<Buffer> },
    Opening { _name: CString },
    Unlinking { _name: CString },
}

struct Operation {
    token: Token,
    held: Held,
    _fd: Fd,
}

#[derive(Debug)]
pub enum Output<'a> {
    Nothing,
    Sent(Vec<u8>),
    /// Valid until the next completion is taken.
    Received(&'a [u8]),
    /// With what was received at its end.
    Filled(Vec<u8>),
    Read(Buffer),
    Opened(OwnedFd),
}

#[derive(Debug)]
pub struct Completion<'a> {
    pub token: Token,
    pub result: io::Result<usize>,
    pub output: Output<'a>,
    /// Whether the operation goes on, and will complete again.
    pub more: bool,
}

/// An io_uring that belongs to the thread that made it.
pub struct Uring {
    ring: IoUring,
    /// Those that the kernel has granted.
    options: Options,
    polled: Option<Polled>,
    provided: Provided,
    /// The provided buffer that the last completion lent out.
    lent: Option<u16>,
    operations: Slab<Operation>,
    overflow: VecDeque<squeue::Entry>,
}

impl Uring {
    /// What to do about an error from [`new`](Self::new).
    pub fn remedy(error: &io::Error) -> &'static str {
        match error.raw_os_error() {
            Some(libc::ENOMEM) => "This kernel counts it as locked memory: raise `ulimit -l`",
            _ => {
                "A node needs Linux 6.1 or later with io_uring allowed: check the sysctl \
                 kernel.io_uring_disabled, and in a container, its seccomp profile"
            }
        }
    }

    /// Needs Linux 6.1. Completions are processed only inside [`enter`](Self::enter), so the
    /// thread is never interrupted for them, and a flag in shared memory says when some are due.
    pub fn new() -> io::Result<Self> {
        Self::with(Options::default())
    }

    /// Like [`new`](Self::new). It does without the options that the kernel lacks.
    pub fn with(mut options: Options) -> io::Result<Self> {
        let ring = IoUring::builder()
            .setup_single_issuer()
            .setup_defer_taskrun()
            .setup_taskrun_flag()
            .setup_submit_all()
            .setup_cqsize(COMPLETION_ENTRIES)
            .build(SUBMISSION_ENTRIES)?;
        // SAFETY: `drop` ends every operation before the fields are freed.
        let provided = unsafe { Provided::register(&ring)? };
        let mut napi = Napi::new().set_busy_poll_timeout(options.busy_poll_us);
        if options.busy_poll_us > 0 && ring.submitter().register_napi(&mut napi).is_err() {
            options.busy_poll_us = 0;
        }
        let mut probe = Probe::new();
        options.zero_copy_send = options.zero_copy_send
            && ring.submitter().register_probe(&mut probe).is_ok()
            && probe.is_supported(opcode::SendZc::CODE);
        let polled = options.polled_io.then(Polled::new).and_then(Result::ok);
        let (lent, operations, overflow) = Default::default();
        Ok(Self { ring, options, polled, provided, lent, operations, overflow })
    }

    /// Those that are in use. Polling ends with the first write that a disk turns down.
    pub fn options(&self) -> Options {
        Options {
            polled_io: self.polled.as_ref().is_some_and(|polled| !polled.is_refused),
            ..self.options
        }
    }

    #[inline]
    pub fn has_zero_copy(&self) -> bool {
        self.options.zero_copy_send
    }

    /// # Safety
    /// As for [`start`](Self::start).
    pub(crate) unsafe fn start_polled(
        &mut self,
        entry: squeue::Entry,
        fd: &Fd,
        held: Held,
        token: Token,
    ) {
        let id = self.operations.insert(Operation { token, held, _fd: fd.clone() });
        let entry = entry.user_data(id as u64);
        // SAFETY: `operations` keeps the memory and the descriptor until the last completion.
        unsafe {
            if !self.polled.as_mut().is_some_and(|polled| polled.push(&entry)) {
                self.push(entry);
            }
        }
    }

    /// Asks the disk, if any write is polled for. Returns whether one is.
    #[inline]
    fn poll_disk(&mut self) -> io::Result<bool> {
        let busy = self.polled.as_mut().filter(|polled| polled.is_busy());
        busy.map_or(Ok(false), |polled| polled.enter().map(|()| true))
    }

    /// # Safety
    /// `entry` may point only into the heap memory that `held` owns, and use only `fd`.
    pub(crate) unsafe fn start(
        &mut self,
        entry: squeue::Entry,
        fd: &Fd,
        held: Held,
        token: Token,
    ) -> OperationId {
        let id = self.operations.insert(Operation { token, held, _fd: fd.clone() }) as u64;
        // SAFETY: `operations` keeps the memory and the descriptor until the last completion.
        unsafe { self.push(entry.user_data(id)) };
        OperationId(id)
    }

    /// # Safety
    /// What `entry` points to must stay valid until it completes.
    pub(crate) unsafe fn push(&mut self, entry: squeue::Entry) {
        // SAFETY: by the caller's word.
        if !self.overflow.is_empty() || unsafe { self.ring.submission().push(&entry) }.is_err() {
            self.overflow.push_back(entry);
        }
    }

    /// Submits what was started and collects what is due, in one system call. Makes none if there
    /// is nothing of either. Returns whether anything is left to do.
    ///
    /// The kernel's flag can stay up with nothing due, so it is no sign of work.
    #[inline]
    pub fn enter(&mut self) -> io::Result<bool> {
        let queue = self.ring.submission();
        let needed = !queue.is_empty() || queue.taskrun() || queue.cq_overflow();
        drop(queue);
        if needed {
            self.enter_kernel(0, None)?;
        }
        Ok(self.poll_disk()?
            || !self.ring.completion().is_empty()
            || !self.ring.submission().is_empty())
    }

    /// Like [`enter`](Self::enter), but sleeps until there is a completion or `timeout` passes.
    pub fn sleep(&mut self, timeout: Option<Duration>) -> io::Result<()> {
        let may_sleep = !self.poll_disk()? && self.overflow.is_empty();
        self.enter_kernel(may_sleep.into(), timeout)
    }

    fn enter_kernel(&mut self, wait_for: u32, timeout: Option<Duration>) -> io::Result<()> {
        self.give_back_lent();
        let timeout = timeout.map(Timespec::from);
        let arguments = match &timeout {
            Some(timeout) => SubmitArgs::new().timespec(timeout),
            None => SubmitArgs::new(),
        };
        let flags = (EnterFlags::GETEVENTS | EnterFlags::EXT_ARG).bits();
        let queued = self.ring.submission().len() as u32;
        // SAFETY: `SubmitArgs` is the layout that `EXT_ARG` asks for, and outlives the call.
        let entered =
            unsafe { self.ring.submitter().enter(queued, wait_for, flags, Some(&arguments)) };

        let mut queue = self.ring.submission();
        // SAFETY: `push` accepted these entries on the same terms.
        while self.overflow.front().is_some_and(|entry| unsafe { queue.push(entry) }.is_ok()) {
            self.overflow.pop_front();
        }
        match entered.as_ref().map_err(io::Error::raw_os_error) {
            Err(Some(libc::ETIME | libc::EINTR | libc::EBUSY | libc::EAGAIN)) => Ok(()),
            _ => entered.map(drop),
        }
    }

    fn give_back_lent(&mut self) {
        if let Some(id) = self.lent.take() {
            self.provided.give_back(id);
        }
    }

    /// The next completion. Makes no system call.
    #[inline]
    pub fn completion(&mut self) -> Option<Completion<'_>> {
        self.give_back_lent();
        while let Some(reaped) = self.polled.as_mut().and_then(Polled::reap) {
            match reaped {
                Reaped::Done(entry) => return Some(self.complete(&entry)),
                // SAFETY: `operations` still has what it points to.
                Reaped::Refused(entry) => unsafe { self.push(entry) },
            }
        }
        loop {
            let entry = self.ring.completion().find(|entry| entry.user_data() != UNTRACKED)?;
            if !cqueue::notif(entry.flags()) {
                return Some(self.complete(&entry));
            }
            // The kernel has let go of a pinned send's bytes.
            self.operations.remove(entry.user_data() as usize);
        }
    }

    fn complete(&mut self, entry: &cqueue::Entry) -> Completion<'_> {
        let result = usize::try_from(entry.result())
            .map_err(|_| io::Error::from_raw_os_error(-entry.result()));
        let bytes = *result.as_ref().unwrap_or(&0);
        let (id, more) = (entry.user_data() as usize, cqueue::more(entry.flags()));
        let token = self.operations[id].token;
        let held = if more { Held::Nothing } else { self.operations.remove(id).held };
        self.lent = cqueue::buffer_select(entry.flags());

        let output = match (held, self.lent) {
            // SAFETY: this completion hands the buffer over, and `lent` delays its return.
            (_, Some(buffer)) => Output::Received(unsafe { self.provided.bytes(buffer, bytes) }),
            (Held::Sending(sent), _) => Output::Sent(sent),
            (Held::Filling(mut filled), _) => {
                // SAFETY: the kernel reports that it wrote this many bytes of the spare capacity.
                unsafe { filled.set_len(filled.len() + bytes) };
                Output::Filled(filled)
            }
            (Held::Reading(mut buffer), _) => {
                // SAFETY: the kernel reports that it wrote this many bytes.
                unsafe { buffer.set_length(bytes) };
                Output::Read(buffer)
            }
            (Held::Opening { .. }, _) if result.is_ok() => {
                // SAFETY: the result of an open is a new descriptor that nobody else owns.
                Output::Opened(unsafe { OwnedFd::from_raw_fd(entry.result()) })
            }
            _ => Output::Nothing,
        };
        Completion { token, result, output, more }
    }
}

impl Drop for Uring {
    fn drop(&mut self) {
        let cancel_all = opcode::AsyncCancel2::new(CancelBuilder::any()).build();
        // SAFETY: a cancellation points to nothing.
        unsafe { self.push(cancel_all.user_data(UNTRACKED)) };
        // The kernel reads a pinned send's bytes for as long as its peer takes, so those are left to it.
        while self.operations.iter().any(|(_, each)| !matches!(each.held, Held::Pinned { .. })) {
            if self.sleep(None).is_err() {
                // The kernel may still write to memory that is about to be freed.
                std::process::abort();
            }
            while self.completion().is_some() {}
        }
        self.operations.drain().for_each(|pinned| std::mem::forget(pinned.held));
    }
}
