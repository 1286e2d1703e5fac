//! What a thread does while it has nothing to do, and the clock that it decides by.

use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use nix::time::ClockId;
use serde::{Deserialize, Serialize};
use tailrace_wire::{Monotonic, Now, Timestamp};

/// Long enough for an answer from another core's cache, and no more.
const SPIN_NS: u64 = 5_000;
/// After this many answers within `SPIN_NS`, the other end plainly has a CPU of its own, and one
/// slow answer is waited out for `TRUSTED_SPIN_NS`.
const TRUSTED_AFTER: u8 = 16;
const TRUSTED_SPIN_NS: u64 = 200_000;
/// Long enough for an answer that waits on a synced write.
const YIELD_NS: u64 = 400_000;
const SPINS_SKIPPED_MAX: u32 = 1024;
/// Long waits in a row after which yielding is given up.
const LONG_WAITS_MAX: u8 = 3;
/// A yield that takes this long has given a time slice to a thread that never waits. A sleeper would
/// have got the CPU back when it was woken.
const COSTLY_YIELD_NS: u64 = 1_000_000;
/// If costly yields come closer together than this many, there is none for `CROWDED_NS`.
const COSTLY_YIELDS_APART: u8 = 64;
const CROWDED_NS: u64 = 250_000_000;
/// A thread that loses its CPU less often than this in a second has it to itself.
const PREEMPTIONS_MAX: u64 = 100;
const WALL_CLOCK_READ_NS: u64 = 100_000_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Polling {
    /// Stays awake only while waits have lately been short.
    #[default]
    Adaptive,
    /// Never sleeps, and on a CPU of its own makes no system call to wait.
    Busy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rest {
    /// Look again at once, without a system call.
    Spin,
    /// Let any other thread on this CPU run, then look again.
    Yield,
    Sleep,
}

/// A wait goes from spinning to yielding to sleeping, and skips a stage that has not been paying.
/// Spinning is dropped soonest: on a shared CPU it keeps the awaited thread from running.
#[derive(Debug, Default)]
pub struct Idler {
    polling: Polling,
    /// When the current wait began.
    since: Option<Monotonic>,
    /// Whether the current wait has done nothing but spin.
    spinning: bool,
    spins_to_skip: u32,
    backoff: u32,
    quick_waits: u8,
    long_waits: u8,
    /// When the last rest began, if it was a yield.
    yielded: Option<Monotonic>,
    /// Counts down from the last costly yield.
    suspect_yields: u8,
    crowded_until: Monotonic,
    preemptions: u64,
    is_alone: bool,
}

impl Idler {
    pub fn new(polling: Polling) -> Self {
        Self { polling, ..Self::default() }
    }

    /// Takes the thread's count of involuntary context switches, once a second.
    pub fn handle_preemptions(&mut self, count: u64) {
        let lately = count - std::mem::replace(&mut self.preemptions, count);
        self.is_alone = self.polling == Polling::Busy && lately < PREEMPTIONS_MAX;
    }

    /// Ends the current wait, if there is one.
    #[inline]
    pub fn worked(&mut self, now: Monotonic) {
        let Some(since) = self.since.take() else { return };
        self.weigh_yield(now);
        if self.spinning {
            self.backoff /= 2;
        }
        let quick = self.spinning && now.since(since) < SPIN_NS;
        self.quick_waits =
            if quick { self.quick_waits.saturating_add(1) } else { self.quick_waits / 4 };
        let long = now.since(since) > YIELD_NS;
        self.long_waits = if long { self.long_waits.saturating_add(1) } else { 0 };
    }

    #[inline]
    pub fn rest(&mut self, now: Monotonic) -> Rest {
        self.weigh_yield(now);
        if self.is_alone {
            return Rest::Spin;
        }
        let since = *self.since.get_or_insert_with(|| {
            self.spinning = self.spins_to_skip == 0;
            self.spins_to_skip = self.spins_to_skip.saturating_sub(1);
            now
        });
        let waited_ns = now.since(since);
        if self.spinning {
            if waited_ns < if self.quick_waits >= TRUSTED_AFTER { TRUSTED_SPIN_NS } else { SPIN_NS }
            {
                return Rest::Spin;
            }
            self.spinning = false;
            self.spins_to_skip = self.backoff;
            self.backoff = (self.backoff * 2 + 1).min(SPINS_SKIPPED_MAX);
        }
        let pays =
            waited_ns < YIELD_NS && self.long_waits < LONG_WAITS_MAX && now >= self.crowded_until;
        if !pays && self.polling == Polling::Adaptive {
            return Rest::Sleep;
        }
        self.yielded = Some(now);
        Rest::Yield
    }

    #[inline]
    fn weigh_yield(&mut self, now: Monotonic) {
        let Some(began) = self.yielded.take() else { return };
        if now.since(began) < COSTLY_YIELD_NS {
            self.suspect_yields = self.suspect_yields.saturating_sub(1);
        } else if std::mem::replace(&mut self.suspect_yields, COSTLY_YIELDS_APART) > 0 {
            self.crowded_until = now.plus(CROWDED_NS);
        }
    }
}

/// Gives both kinds of time for one read of the system's clock.
#[derive(Debug)]
pub struct Clock {
    start: Duration,
    wall_read: Now,
}

impl Default for Clock {
    fn default() -> Self {
        Self { start: uptime(), wall_read: Now { monotonic: Monotonic(0), wall: wall() } }
    }
}

impl Clock {
    /// All of these in a process tell the same monotonic time, so their threads can pass deadlines.
    pub fn of_node() -> Self {
        static START: LazyLock<Duration> = LazyLock::new(uptime);
        let monotonic = Monotonic(uptime().saturating_sub(*START).as_nanos() as u64);
        Self { start: *START, wall_read: Now { monotonic, wall: wall() } }
    }

    #[inline]
    pub fn now(&mut self) -> Now {
        let monotonic = Monotonic(uptime().saturating_sub(self.start).as_nanos() as u64);
        if monotonic.0.abs_diff(self.wall_read.monotonic.0) > WALL_CLOCK_READ_NS {
            self.wall_read = Now { monotonic, wall: wall() };
        }
        Now { monotonic, wall: self.wall_read.wall.plus(monotonic.since(self.wall_read.monotonic)) }
    }
}

/// Unlike `Instant`, it goes on while the host is suspended, so no lease outlasts that.
#[inline]
pub fn uptime() -> Duration {
    ClockId::CLOCK_BOOTTIME.now().expect("every Linux has this clock").into()
}

fn wall() -> Timestamp {
    Timestamp(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first thing that `idler` does in each of some waits of `wait_ns`.
    fn first_rests(idler: &mut Idler, wait_ns: u64, waits: usize) -> Vec<Rest> {
        let wait = |_| {
            let began = idler.crowded_until;
            let first = idler.rest(began);
            idler.rest(began.plus(wait_ns));
            idler.worked(began.plus(wait_ns));
            first
        };
        (0..waits).map(wait).collect()
    }

    #[test]
    fn each_stage_is_used_while_it_pays_and_tried_again_later() {
        let count = |rests: Vec<Rest>, rest| rests.iter().filter(|&&each| each == rest).count();
        let mut idler = Idler::new(Polling::Adaptive);
        assert_eq!(count(first_rests(&mut idler, 1_000, 100), Rest::Spin), 100);
        assert!(count(first_rests(&mut idler, 30_000, 5000), Rest::Yield) > 4980);
        assert!(count(first_rests(&mut idler, 9_000_000, 100), Rest::Sleep) > 95);
        assert!(count(first_rests(&mut idler, 1_000, 5000), Rest::Spin) > 3900);
    }

    /// Of 10,000 waits that end after 30 µs, those that a yield made last a time slice.
    fn slices_lost(one_yield_in: u64) -> usize {
        let (mut idler, mut now, mut yields) = (Idler::new(Polling::Adaptive), Monotonic(0), 0);
        let is_lost = |_: &u32| {
            let first = idler.rest(now);
            now = now.plus(if first == Rest::Spin { TRUSTED_SPIN_NS } else { 0 });
            let has_yielded =
                (if first == Rest::Spin { idler.rest(now) } else { first }) == Rest::Yield;
            yields += u64::from(has_yielded);
            let is_lost = has_yielded && yields.is_multiple_of(one_yield_in);
            now = now.plus(if is_lost { 3_000_000 } else { 30_000 });
            idler.worked(now);
            is_lost
        };
        (0..10_000).filter(is_lost).count()
    }

    #[test]
    fn a_thread_sleeps_rather_than_yield_to_one_that_never_waits() {
        assert!((2..6).contains(&slices_lost(1)) && (2..6).contains(&slices_lost(4)));
        // One now and then is the host's doing, and yielding goes on.
        assert!(slices_lost(1000) >= 9);
    }

    #[test]
    fn a_busy_poller_yields_only_while_it_shares_its_cpu() {
        let (mut busy, mut adaptive) = (Idler::new(Polling::Busy), Idler::new(Polling::Adaptive));
        [&mut busy, &mut adaptive].into_iter().for_each(|idler| idler.handle_preemptions(20));
        assert_eq!(first_rests(&mut busy, 9_000_000, 100), [Rest::Spin; 100]);
        assert!(first_rests(&mut adaptive, 9_000_000, 100).contains(&Rest::Sleep));
        busy.handle_preemptions(300);
        assert!(first_rests(&mut busy, 9_000_000, 100).contains(&Rest::Yield));
    }

    #[test]
    fn a_busy_poller_never_sleeps() {
        let mut idler = Idler::new(Polling::Busy);
        assert!(!first_rests(&mut idler, 9_000_000_000, 100).contains(&Rest::Sleep));
    }
}
