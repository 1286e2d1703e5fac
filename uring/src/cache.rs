//! The memory of buffers, and the cache that keeps it between uses.
//!
//! A cache that only grew would come to hold the largest burst that each size has ever had. So what has
//! not been used for a while is freed.

use std::alloc::{self, Layout};
use std::collections::VecDeque;
use std::ptr::NonNull;

use memmap2::MmapRaw;

use crate::pages::{self, HUGE_PAGE_BYTES, PAGE_BYTES};

/// Larger buffers are rare, and are freed at once.
pub(crate) const CACHED_CAPACITY_BYTES_MAX: usize = 8 << 20;
const CACHE_BYTES_MAX: usize = 96 << 20;
const CLASSES: usize = CACHED_CAPACITY_BYTES_MAX.ilog2() as usize + 1;
const UNUSED_TICKS_MAX: u64 = 15;
/// Freeing takes time from the loop, so a tick stops after this much.
const FREED_BYTES_PER_TICK: usize = 8 << 20;

pub(crate) struct Allocation {
    start: NonNull<u8>,
    layout: Layout,
    /// Owns the memory, if that is not the allocator's.
    mapping: Option<MmapRaw>,
}

impl Allocation {
    /// Huge pages get a mapping of their own. Freed inside the allocator's heap, they would stay resident.
    pub fn new(capacity: usize) -> Self {
        assert!(capacity > 0);
        let layout = Layout::from_size_align(capacity, capacity.min(PAGE_BYTES));
        let layout = layout.expect("it is a power of two, or whole pages");
        let is_pooled = capacity <= CACHED_CAPACITY_BYTES_MAX;
        let (start, mapping) = if capacity < HUGE_PAGE_BYTES {
            // SAFETY: the layout is not of zero bytes.
            (Some(unsafe { alloc::alloc(layout) }), None)
        } else {
            let reserved = is_pooled.then(|| pages::reserved(capacity, |_| {})).flatten();
            // A kernel need not align a mapping to its huge pages, so there is one to spare.
            let mapping = reserved.or_else(|| pages::transparent(capacity + HUGE_PAGE_BYTES).ok());
            let start = mapping.as_ref().map(MmapRaw::as_mut_ptr);
            (start.map(|at| at.map_addr(|at| at.next_multiple_of(HUGE_PAGE_BYTES))), mapping)
        };
        let start =
            start.and_then(NonNull::new).unwrap_or_else(|| alloc::handle_alloc_error(layout));
        Self { start, layout, mapping }
    }

    #[inline]
    pub fn start(&self) -> NonNull<u8> {
        self.start
    }

    #[inline]
    pub fn capacity(&self) -> usize {
        self.layout.size()
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if self.mapping.is_none() {
            // SAFETY: `new` allocated `start` with this layout, and nothing else frees it.
            unsafe { alloc::dealloc(self.start.as_ptr(), self.layout) }
        }
    }
}

#[derive(Default)]
pub(crate) struct Cache {
    /// By the logarithm of their size, each with the tick of its last use. The oldest are in front.
    classes: [VecDeque<(Allocation, u64)>; CLASSES],
    bytes: usize,
    ticks: u64,
    kept_huge_pages: usize,
}

impl Cache {
    /// So many are never freed for being unused.
    pub fn keep_huge_pages(&mut self, count: usize) {
        self.kept_huge_pages = count;
    }

    /// `capacity` is a power of two, and no more than is cached.
    #[inline]
    pub fn take(&mut self, capacity: usize) -> Option<Allocation> {
        let (allocation, _) = self.classes[capacity.ilog2() as usize].pop_back()?;
        self.bytes -= capacity;
        Some(allocation)
    }

    #[inline]
    pub fn put(&mut self, allocation: Allocation) {
        let capacity = allocation.capacity();
        if capacity <= CACHED_CAPACITY_BYTES_MAX && self.bytes + capacity <= CACHE_BYTES_MAX {
            self.bytes += capacity;
            self.classes[capacity.ilog2() as usize].push_back((allocation, self.ticks));
        }
    }

    pub fn handle_tick(&mut self) {
        self.ticks += 1;
        let floor_bytes = self.bytes.saturating_sub(FREED_BYTES_PER_TICK);
        for (class, spare) in self.classes.iter_mut().enumerate().rev() {
            let kept = if 1 << class == HUGE_PAGE_BYTES { self.kept_huge_pages } else { 0 };
            while spare.len() > kept
                && self.bytes > floor_bytes
                && spare.pop_front_if(|(_, used)| self.ticks - *used > UNUSED_TICKS_MAX).is_some()
            {
                self.bytes -= 1 << class;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_burst_needed_is_freed_and_what_is_in_use_or_stocked_stays() {
        const SMALL: usize = 64 << 10;
        let mut cache = Cache::default();
        cache.keep_huge_pages(2);
        (0..100).for_each(|_| cache.put(Allocation::new(SMALL)));
        (0..20).for_each(|_| cache.put(Allocation::new(HUGE_PAGE_BYTES)));
        for _ in 0..30 {
            let before_bytes = cache.bytes;
            let in_use = [SMALL; 3].map(|capacity| cache.take(capacity).unwrap());
            in_use.into_iter().for_each(|allocation| cache.put(allocation));
            cache.handle_tick();
            assert!(before_bytes - cache.bytes <= FREED_BYTES_PER_TICK);
        }
        assert_eq!(cache.bytes, 3 * SMALL + 2 * HUGE_PAGE_BYTES);
    }
}
