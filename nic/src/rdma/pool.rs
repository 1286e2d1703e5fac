//! Registered memory and completion queues, shared by the links of one core or one client.
//!
//! A pool has a fixed number of seats. A seat is one link's buffers, and room in the completion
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
const SEAT_COMPLETIONS: usize = 2 * REQUESTS_MAX;

/// All of one owner's. Each new pool doubles the seats, so there are few queues to poll.
///
/// The threads that make connections use this, and the owner never does.
#[derive(Debug)]
pub struct Pools {
    all: Mutex<Vec<Weak<Pool>>>,
    seats_min: usize,
}

impl Default for Pools {
    /// The first has room for a client that writes and reads.
    fn default() -> Self {
        Self { all: Mutex::default(), seats_min: 4 }
    }
}

pub(crate) struct Pool {
    /// No other pool of the process has had it.
    pub number: u64,
    pub(super) completions: Arc<CompletionQueue>,
    pub(super) region: Arc<Region>,
    pub(super) device: Arc<Device>,
    seat_bytes: usize,
    free: ArrayQueue<usize>,
    /// Seats whose last link may still have completions in the queue.
    left: ArrayQueue<usize>,
}

pub(super) struct Seat {
    pub pool: Arc<Pool>,
    pub index: usize,
}

impl Pools {
    pub(crate) fn for_one_link() -> Self {
        Self { seats_min: 1, ..Self::default() }
    }

    pub(super) fn seat(&self, device: &Arc<Device>, bytes: usize) -> Result<Seat, Fault> {
        let mut pools = self.all.lock().expect("no holder panics");
        pools.retain(|pool| pool.strong_count() > 0);
        let mut seats = 0;
        for pool in pools.iter().filter_map(Weak::upgrade) {
            if Arc::ptr_eq(&pool.device, device) && pool.seat_bytes == bytes {
                match pool.free.pop() {
                    Some(index) => return Ok(Seat { pool, index }),
                    None => seats += pool.seats(),
                }
            }
        }
        let limits = device.context.limits();
        let most = (POOL_BYTES_MAX.min(limits.region_bytes) / bytes)
            .min(limits.completions as usize / SEAT_COMPLETIONS);
        let mut seats = seats.max(self.seats_min).min(most).max(1);
        // Locked memory may be too short for as many, and still do for some.
        let pool = loop {
            match Pool::new(device, seats, bytes) {
                Err(_) if seats > 1 => seats /= 2,
                made => break Arc::new(made?),
            }
        };
        pools.push(Arc::downgrade(&pool));
        Ok(Seat { index: pool.free.pop().expect("it has a seat"), pool })
    }
}

impl Pool {
    fn new(device: &Arc<Device>, seats: usize, seat_bytes: usize) -> Result<Self, Fault> {
        static MADE: AtomicU64 = AtomicU64::new(0);
        let (number, free) = (MADE.fetch_add(1, Ordering::Relaxed), ArrayQueue::new(seats));
        (0..seats).for_each(|index| _ = free.push(index));
        Ok(Self {
            number,
            region: Arc::new(Region::new(&device.context, seats * seat_bytes)?),
            completions: Arc::new(CompletionQueue::new(
                &device.context,
                seats * SEAT_COMPLETIONS,
                number,
            )?),
            device: device.clone(),
            seat_bytes,
            free,
            left: ArrayQueue::new(seats),
        })
    }

    pub(super) fn seats(&self) -> usize {
        self.free.capacity()
    }

    /// Runs `drain`, which must empty the completion queue, and frees the seats left before that.
    #[inline]
    pub(super) fn draining(&self, drain: impl FnOnce()) {
        let left = self.left.len();
        drain();
        for index in (0..left).filter_map(|_| self.left.pop()) {
            self.free.push(index).expect("there is room for every seat");
        }
    }
}

impl Seat {
    /// Where its buffers begin in the region.
    #[inline]
    pub fn offset(&self) -> usize {
        self.index * self.pool.seat_bytes
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.pool.left.push(self.index).expect("there is room for every seat");
    }
}
