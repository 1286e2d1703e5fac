//! Sends what has been submitted, and sees it through, while no caller does.
//!
//! A request with nothing ahead of it leaves at once. Others gather, and most leave with their caller's next
//! wait. For the rest a thread looks in, and takes the client's lock only if nothing has been sent since its
//! last look. It also receives then, so a failover is got over though nobody waits.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

use super::{Driver, State};

/// Between looks while something is queued. Two of these, and the timer's slack, are under a millisecond.
const BRISK: Duration = Duration::from_micros(350);
/// How long the thread outlives the last request.
const LINGER: Duration = Duration::from_secs(10);
const TURNS_MAX: usize = 1024;

/// What the thread can see without the lock. Only a holder of the lock writes the first two.
#[derive(Default)]
pub(super) struct Signs {
    sends: AtomicU64,
    is_queued: AtomicBool,
    is_brisk: AtomicBool,
}

impl Driver {
    /// A request has been queued in the session. It `is_alone` if all before it have been answered.
    #[inline]
    pub fn dispatch(self: &Arc<Self>, state: &mut State, is_alone: bool) {
        if is_alone {
            self.send(state);
        } else {
            self.note_queued(state);
        }
        if state.sender.is_none() {
            let driver = Arc::downgrade(self);
            let spawned = thread::Builder::new()
                .name("tailrace-sender".into())
                .spawn(move || look_in(&driver));
            state.sender = spawned
                .map(|thread| thread.thread().clone())
                .inspect_err(|_| _ = self.send(state))
                .ok();
        }
    }

    #[inline]
    pub(super) fn note_sent(&self, state: &State) {
        self.signs.sends.store(self.signs.sends.load(Relaxed).wrapping_add(1), Relaxed);
        match state.links.has_backlog() || state.session.extension.holds_a_write_back() {
            true => self.note_queued(state),
            false => self.signs.is_queued.store(false, Relaxed),
        }
    }

    #[inline]
    fn note_queued(&self, state: &State) {
        if !self.signs.is_queued.load(Relaxed) {
            self.signs.is_queued.store(true, SeqCst);
            state
                .sender
                .iter()
                .filter(|_| !self.signs.is_brisk.load(SeqCst))
                .for_each(|thread| thread.unpark());
        }
    }
}

/// Ends with the client, or when that has long had nothing in flight.
fn look_in(driver: &Weak<Driver>) {
    let (mut seen, mut busy_at) = (None, Instant::now());
    while let Some(driver) = driver.upgrade() {
        let Signs { sends, is_queued, is_brisk } = &driver.signs;
        if seen == Some(sends.load(Relaxed)) {
            let mut state = driver.lock();
            if state.session.has_appends_in_flight() || !state.session.extension.is_empty() {
                busy_at = Instant::now();
                driver.send(&mut state);
                drop(state);
                driver.receive_turns(TURNS_MAX);
            } else if busy_at.elapsed() > LINGER {
                return state.sender = None;
            } else {
                is_queued.store(false, Relaxed);
            }
        }
        seen = Some(sends.load(Relaxed));
        is_brisk.store(false, SeqCst);
        let is_queued = is_queued.load(SeqCst);
        is_brisk.store(is_queued, SeqCst);
        let pause = if is_queued { BRISK } else { driver.tick };
        drop(driver);
        thread::park_timeout(pause);
    }
}
