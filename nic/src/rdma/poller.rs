//! The pools that a core or a client polls, and which link has each slot.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use tailrace_wire::LinkId;

use super::device::SlowToDrop;
use super::pair::slot_of;
use super::work::Completed;
use super::{Fault, Pair, Pool};

/// `W` is what the owner keeps for each pool, to be woken by it.
pub(crate) struct Poller<W>(Vec<Polled<W>>);

struct Polled<W> {
    pool: SlowToDrop<Arc<Pool>>,
    /// By slot. One that has closed stays until its slot is taken, and its owner ignores it.
    links: Vec<Option<LinkId>>,
    /// Whether an event was asked for, and has not been taken.
    is_armed: bool,
    watch: W,
}

impl<W> Default for Poller<W> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl Pool {
    /// Readable when an armed pool has had a completion.
    pub fn events(&self) -> BorrowedFd<'_> {
        self.completions.as_fd()
    }

    /// Ends every link of its device.
    pub fn fail(&self, cause: String) {
        self.device.context.fail(cause);
    }
}

impl<W: Default> Poller<W> {
    pub fn add(&mut self, link: LinkId, pair: &Pair) {
        let slot = pair.slot();
        let known = self.0.iter().position(|polled| Arc::ptr_eq(&polled.pool, &slot.pool));
        let index = known.unwrap_or_else(|| {
            let pool = slot.pool.device.slow_to_drop(slot.pool.clone());
            let links = vec![None; pool.slots()];
            self.0.push(Polled { pool, links, is_armed: false, watch: W::default() });
            self.0.len() - 1
        });
        self.0[index].links[slot.index] = Some(link);
    }

    /// Hands over every completion, without a system call. Returns whether there was any.
    #[inline]
    pub fn poll(&mut self, mut handle: impl FnMut(LinkId, Completed)) -> bool {
        let mut any = false;
        for Polled { pool, links, .. } in &mut self.0 {
            if let Some(cause) = pool.device.context.failure() {
                for link in links.iter_mut().filter_map(Option::take) {
                    any = true;
                    handle(link, Completed { id: 0, result: Err(Fault(cause.into())) });
                }
                continue;
            }
            pool.draining(|| {
                pool.completions.drain(|completed| {
                    any = true;
                    if let Some(&Some(link)) = links.get(slot_of(completed.id)) {
                        handle(link, completed);
                    }
                });
            });
        }
        any
    }

    /// Asks for an event at the next completion. One that came before brings none, so the owner
    /// polls once more before it sleeps.
    pub fn arm(&mut self) {
        for polled in self.0.iter_mut().filter(|polled| !polled.is_armed) {
            polled.pool.completions.arm();
            polled.is_armed = true;
        }
    }

    /// The pools whose events are worth waiting for.
    pub fn watches(&mut self) -> impl Iterator<Item = (&Arc<Pool>, &mut W)> {
        let sound =
            self.0.iter_mut().filter(|polled| polled.pool.device.context.failure().is_none());
        sound.map(|polled| (&*polled.pool, &mut polled.watch))
    }

    /// Takes the event of the pool of this number.
    pub fn handle_events(&mut self, number: u64) -> Option<&mut W> {
        let polled = self.0.iter_mut().find(|polled| polled.pool.number == number)?;
        polled.is_armed &= !polled.pool.completions.take_events();
        Some(&mut polled.watch)
    }

    /// Gives up the pools that have no link, and returns their watches.
    pub fn trim(&mut self) -> impl Iterator<Item = W> {
        self.0
            .extract_if(.., |polled| Arc::strong_count(&polled.pool) == 1)
            .map(|polled| polled.watch)
    }
}
