//! A second ring, for disk operations whose end is polled for. The kernel allows no others in such a ring.

use std::io;

use io_uring::{EnterFlags, IoUring, cqueue, squeue};

const ENTRIES: u32 = 8;

pub(crate) struct Polled {
    ring: IoUring,
    /// Those in flight, in case the disk turns them down.
    entries: Vec<squeue::Entry>,
    /// It has, so no more are tried.
    pub is_refused: bool,
}

/// How an operation has ended.
pub(crate) enum Reaped {
    Done(cqueue::Entry),
    /// It has had no effect, and has to be started in the ordinary way.
    Refused(squeue::Entry),
}

impl Polled {
    pub fn new() -> io::Result<Self> {
        let ring = IoUring::builder().setup_single_issuer().setup_iopoll().build(ENTRIES)?;
        Ok(Self { ring, entries: Vec::new(), is_refused: false })
    }

    #[inline]
    pub fn is_busy(&self) -> bool {
        !self.entries.is_empty()
    }

    /// Returns whether it has taken the entry.
    ///
    /// # Safety
    /// What `entry` points to must stay valid until it is reaped.
    pub unsafe fn push(&mut self, entry: &squeue::Entry) -> bool {
        let has_room = !self.is_refused && self.entries.len() < ENTRIES as usize;
        // SAFETY: by the caller's word.
        let is_taken = has_room && unsafe { self.ring.submission().push(entry) }.is_ok();
        self.entries.extend(is_taken.then(|| entry.clone()));
        is_taken
    }

    /// Submits what was pushed, and asks the disk once.
    pub fn enter(&mut self) -> io::Result<()> {
        let (queued, flags) = (self.ring.submission().len() as u32, EnterFlags::GETEVENTS.bits());
        // SAFETY: the call has no argument that points to anything.
        let entered = unsafe { self.ring.submitter().enter::<()>(queued, 0, flags, None) };
        match entered.as_ref().map_err(io::Error::raw_os_error) {
            Err(Some(libc::EINTR | libc::EBUSY | libc::EAGAIN)) => Ok(()),
            _ => entered.map(drop),
        }
    }

    pub fn reap(&mut self) -> Option<Reaped> {
        let done = self.ring.completion().next()?;
        let at = self.entries.iter().position(|entry| entry.get_user_data() == done.user_data());
        let entry = self.entries.swap_remove(at.expect("only what was pushed completes"));
        // A disk or a file that cannot be polled says the first, and a write that would block the second.
        self.is_refused |= done.result() == -libc::EOPNOTSUPP;
        Some(match -done.result() {
            libc::EOPNOTSUPP | libc::EAGAIN => Reaped::Refused(entry),
            _ => Reaped::Done(done),
        })
    }
}
