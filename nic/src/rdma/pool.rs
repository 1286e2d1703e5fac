//! Registered memory and completion queues, shared by the links of one core or one client.
//!
//! A pool has a fixed number of slots. A slot is one link's buffers, and room in the completion
//! queue for every request that the link can have posted, so that the queue cannot overrun.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};

use crossbeam_queue::ArrayQueue;
use tailrace_wire::limits::MIB;

use super::Fault;
use super::device::Device;
use super::verbs::{CompletionQueue, Region};
use super::work::REQUESTS_MAX;

const POOL_BYTES_MAX: usize = 16 * MIB;
/// After an error every request completes, signalled or not.
const SLOT_COMPLETIONS: usize = 2 * REQUESTS_MAX;

/// All of one owner's. Each new pool doubles the slots, so there are few queues to poll.
///
/// The threads that make connections use this, and the owner never does.
#[derive(Debug)]
pub struct Pools {
    all: Mutex<Vec<Weak<Pool>>>,
    slots_min: usize,
}

impl Default for Pools {
    /// The first has room for a client that writes and reads.
    fn default() -> Self {
        Self { all: Mutex::default(), slots_min: 4 }
    }
}

pub(crate) struct Pool {
    /// No other pool of the process has had it.
    pub number: u64,
    pub(super) completions: Arc<CompletionQueue>,
    pub(super) region: Arc<Region>,
    pub(super) device: Arc<Device>,
    slot_bytes: usize,
    free: ArrayQueue<usize>,
    /// Slots whose last link may still have completions in the queue.
    left: ArrayQueue<usize>,
}

pub(super) struct Slot {
    pub pool: Arc<Pool>,
    pub index: usize,
}

impl Pools {
    pub(crate) fn for_one_link() -> Self {
        Self { slots_min: 1, ..Self::default() }
    }

    pub(super) fn slot(&self, device: &Arc<Device>, bytes: usize) -> Result<Slot, Fault> {
        let mut pools = self.all.lock().expect("no holder panics");
        pools.retain(|pool| pool.strong_count() > 0);
        let mut slots = 0;
        for pool in pools.iter().filter_map(Weak::upgrade) {
            if Arc::ptr_eq(&pool.device, device) && pool.slot_bytes == bytes {
                match pool.free.pop() {
                    Some(index) => return Ok(Slot { pool, index }),
                    None => slots += pool.slots(),
                }
            }
        }
        let limits = device.context.limits();
        let most = (POOL_BYTES_MAX.min(limits.region_bytes) / bytes)
            .min(limits.completions as usize / SLOT_COMPLETIONS);
        let mut slots = slots.max(self.slots_min).min(most).max(1);
        // Locked memory may be too short for as many, and still do for some.
        let pool = loop {
            match Pool::new(device, slots, bytes) {
                Err(_) if slots > 1 => slots /= 2,
                made => break Arc::new(made?),
            }
        };
        pools.push(Arc::downgrade(&pool));
        Ok(Slot { index: pool.free.pop().expect("it has a slot"), pool })
    }
}

impl Pool {
    fn new(device: &Arc<Device>, slots: usize, slot_bytes: usize) -> Result<Self, Fault> {
        static MADE: AtomicU64 = AtomicU64::new(0);
        let (number, free) = (MADE.fetch_add(1, Ordering::Relaxed), ArrayQueue::new(slots));
        (0..slots).for_each(|index| _ = free.push(index));
        Ok(Self {
            number,
            region: Arc::new(Region::new(&device.context, slots * slot_bytes)?),
            completions: Arc::new(CompletionQueue::new(
                &device.context,
                slots * SLOT_COMPLETIONS,
                number,
            )?),
            device: device.clone(),
            slot_bytes,
            free,
            left: ArrayQueue::new(slots),
        })
    }

    pub(super) fn slots(&self) -> usize {
        self.free.capacity()
    }

    /// Runs `drain`, which must empty the completion queue, and frees the slots left before that.
    #[inline]
    pub(super) fn draining(&self, drain: impl FnOnce()) {
        let left = self.left.len();
        drain();
        for index in (0..left).filter_map(|_| self.left.pop()) {
            self.free.push(index).expect("there is room for every slot");
        }
    }
}

impl Slot {
    /// Where its buffers begin in the region.
    #[inline]
    pub fn offset(&self) -> usize {
        self.index * self.pool.slot_bytes
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.pool.left.push(self.index).expect("there is room for every slot");
    }
}
