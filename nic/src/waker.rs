//! How another thread ends a core's or a client's sleep.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, Ordering, fence};

use nix::sys::eventfd::{EfdFlags, EventFd};

/// The sleeper calls `arm`, looks for work once more, then sleeps on the descriptor. Others
/// publish their work, then call `wake`, which costs a system call only if someone is asleep.
#[derive(Debug)]
#[repr(align(128))]
pub struct Waker {
    armed: AtomicBool,
    event: EventFd,
}

impl Waker {
    pub fn new() -> io::Result<Self> {
        let event = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?;
        Ok(Self { armed: AtomicBool::new(false), event })
    }

    pub fn arm(&self) {
        self.armed.store(true, Ordering::Relaxed);
        fence(Ordering::SeqCst);
    }

    pub fn disarm(&self) {
        self.armed.store(false, Ordering::Relaxed);
    }

    pub fn wake(&self) {
        // Pairs with the fence in `arm`: either the sleeper sees the work, or we see the flag.
        fence(Ordering::SeqCst);
        if self.armed.load(Ordering::Relaxed) && self.armed.swap(false, Ordering::Relaxed) {
            self.event.write(1).expect("an eventfd's counter does not fill by ones");
        }
    }

    /// Makes the descriptor unreadable again, for a sleeper that polls by level.
    pub fn clear(&self) {
        // It fails only when there is nothing to clear.
        let _ = self.event.read();
    }
}

impl AsFd for Waker {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.event.as_fd()
    }
}
