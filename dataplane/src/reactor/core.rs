//! A core's loop.

use std::os::fd::AsFd;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use nix::sys::resource::{UsageWho, getrusage};
use tailrace_nic::{Clock, Idler, Nic, Rest, Waker};
use tailrace_uring::{Buffer, Fd, Options, Token, Uring};
use tailrace_wire::{MemoryOutbox, Monotonic};

use super::roles::Roles;
use super::shared::Shared;
use super::{DataplaneError, cpus, system};

/// Owners of operations, beside the roles' disks.
const NIC: u32 = u32::MAX;
const WAKER: u32 = u32::MAX - 1;
/// Enough for a ring's append to reach the sequencer of this core, and its answer to come back.
const DELIVERY_PASSES_MAX: usize = 3;
const TRIM_INTERVAL_NS: u64 = 1_000_000_000;

pub(super) struct Core {
    shared: Arc<Shared>,
    waker: Arc<Waker>,
    waker_fd: Fd,
    uring: Uring,
    /// Those that it has asked for, and is not known to lack.
    options: Options,
    nic: Nic,
    roles: Roles,
    clock: Clock,
    idler: Idler,
    next_trim: Monotonic,
}

impl Core {
    /// Pins the calling thread, and reads its roles' files.
    pub fn open(shared: Arc<Shared>, index: usize) -> Result<Self, DataplaneError> {
        let cpu = shared.settings.cpus[index];
        cpus::pin(cpu).map_err(|error| DataplaneError::Pin(cpu, error))?;
        let waker = shared.mailboxes[index].waker.clone();
        Ok(Self {
            waker_fd: Rc::new(
                waker.as_fd().try_clone_to_owned().map_err(system("copy an eventfd"))?,
            ),
            waker,
            uring: Uring::with(shared.settings.uring).map_err(DataplaneError::Uring)?,
            options: shared.settings.uring,
            nic: Nic::new(NIC),
            roles: Roles::open(shared.clone(), index)?,
            clock: Clock::of_node(),
            idler: Idler::new(shared.settings.polling),
            next_trim: Monotonic(0),
            shared,
        })
    }

    pub fn run(mut self) -> Result<(), DataplaneError> {
        self.watch_waker();

        // When the last turn began and whether it had work, unless it has slept.
        let mut last = None;
        while !self.shared.is_stopping() {
            self.roles.now = self.clock.now();
            let now = self.roles.now.monotonic;
            if let Some((began, had_work)) = last {
                self.roles.stopwatch.record(began, now, had_work);
            }
            if now >= self.next_trim {
                self.nic.trim(&mut self.uring);
                Buffer::release_unused();
                self.check_options();
                if let Ok(usage) = getrusage(UsageWho::RUSAGE_THREAD) {
                    self.idler.handle_preemptions(usage.involuntary_context_switches() as u64);
                }
                self.roles.stopwatch.mark(now);
                self.next_trim = now.plus(TRIM_INTERVAL_NS);
            }
            if self.turn()? {
                self.idler.worked(now);
                last = Some((now, true));
            } else {
                last = (self.rest(now)? != Rest::Sleep).then_some((now, false));
            }
        }
        self.stop()
    }

    fn check_options(&mut self) {
        let granted = self.uring.options();
        let wanted = std::mem::replace(&mut self.options, granted);
        for (setting, is_lost) in [
            ("zero_copy_send", wanted.zero_copy_send && !granted.zero_copy_send),
            ("polled_io", wanted.polled_io && !granted.polled_io),
        ] {
            if is_lost {
                tracing::warn!("`{setting}` is set, and this host lacks it. See `tailrace doctor`");
            }
        }
    }

    fn watch_waker(&mut self) {
        self.uring.watch(&self.waker_fd, Token { owner: WAKER, kind: 0, subject: 0 });
    }

    /// Takes all that has arrived, answers it with one system call at most, and only then does
    /// background work. Returns whether anything happened.
    #[inline]
    fn turn(&mut self) -> Result<bool, DataplaneError> {
        let mut worked = self.take_completions()?;
        worked |= self.roles.take_mail(&mut self.nic);
        worked |= self.nic.poll();
        // A lease is checked against a time that is later than the request's arrival.
        if self.nic.has_input() {
            self.roles.now = self.clock.now();
        }
        for _ in 0..DELIVERY_PASSES_MAX {
            let delivered = self.nic.deliver(&mut self.roles);
            worked |= delivered | self.nic.flush(&mut self.uring);
            if !delivered || !self.nic.has_input() {
                break;
            }
        }
        self.roles.start_disk_requests(&mut self.uring);
        worked |= self.uring.enter().map_err(system("enter io_uring"))?;
        // The roles time their answers by this.
        if worked {
            self.roles.now = self.clock.now();
        }
        Ok(worked | self.roles.poll(&mut self.nic))
    }

    #[inline]
    fn take_completions(&mut self) -> Result<bool, DataplaneError> {
        let mut any = false;
        while let Some(completion) = self.uring.completion() {
            any = true;
            match completion.token.owner {
                NIC => self.nic.complete(completion),
                WAKER if completion.more => {}
                WAKER => self.watch_waker(),
                _ => self.roles.complete(completion, &mut self.nic)?,
            }
        }
        Ok(any)
    }

    #[inline]
    fn rest(&mut self, now: Monotonic) -> Result<Rest, DataplaneError> {
        let rest = self.idler.rest(now);
        match rest {
            Rest::Spin => std::hint::spin_loop(),
            Rest::Yield => std::thread::yield_now(),
            Rest::Sleep => {
                self.waker.arm();
                let stirred = self.shared.is_stopping() || self.roles.take_mail(&mut self.nic);
                if !stirred && self.nic.arm(&mut self.uring) {
                    // A poll that found nothing to send may still have asked for a disk read.
                    self.roles.start_disk_requests(&mut self.uring);
                    let timeout = self
                        .roles
                        .host
                        .deadline()
                        .map(|time| Duration::from_nanos(time.since(now)));
                    self.uring.sleep(timeout).map_err(system("enter io_uring"))?;
                }
                self.waker.disarm();
            }
        }
        Ok(rest)
    }

    fn stop(self) -> Result<(), DataplaneError> {
        let Self { mut uring, nic, mut roles, .. } = self;
        drop(nic);
        roles.host.stop();
        loop {
            roles.start_disk_requests(&mut uring);
            if roles.host.is_stopped() {
                return Ok(());
            }
            uring.sleep(None).map_err(system("enter io_uring"))?;
            while let Some(completion) = uring.completion() {
                if !matches!(completion.token.owner, NIC | WAKER) {
                    roles.complete(completion, &mut MemoryOutbox::default())?;
                }
            }
        }
    }
}
