//! Aligned byte buffers of fixed capacity, recycled through a cache on each thread.

use std::cell::RefCell;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::{fmt, slice};

use crate::cache::{Allocation, CACHED_CAPACITY_BYTES_MAX, Cache};
use crate::pages::{HUGE_PAGE_BYTES, PAGE_BYTES};

const CAPACITY_BYTES_MIN: usize = 512;

thread_local! {
    static CACHE: RefCell<Cache> = RefCell::default();
}

/// Like a `Vec<u8>` that never grows. One of a page or more is aligned to a page.
pub struct Buffer {
    /// Its first `length` bytes are initialised. `None` only while it is being dropped.
    allocation: Option<Allocation>,
    start: NonNull<u8>,
    capacity: usize,
    length: usize,
}

impl Buffer {
    pub fn with_capacity(bytes: usize) -> Self {
        let allocation = if bytes > CACHED_CAPACITY_BYTES_MAX {
            Allocation::new(bytes.next_multiple_of(PAGE_BYTES))
        } else {
            let capacity = bytes.max(CAPACITY_BYTES_MIN).next_power_of_two();
            CACHE
                .with_borrow_mut(|cache| cache.take(capacity))
                .unwrap_or_else(|| Allocation::new(capacity))
        };
        let (start, capacity) = (allocation.start(), allocation.capacity());
        Self { allocation: Some(allocation), start, capacity, length: 0 }
    }

    /// Frees some of this thread's spare buffers that have long been unused. Call it once a second.
    pub fn release_unused() {
        CACHE.with_borrow_mut(Cache::handle_tick);
    }

    /// Keeps huge pages in this thread's cache, each already written to. A page's first write is
    /// slow: the kernel has to zero it, and a hypervisor may have to find it first.
    pub fn prefill(bytes: usize) {
        CACHE.with_borrow_mut(|cache| cache.keep_huge_pages(bytes / HUGE_PAGE_BYTES));
        let pages = (0..bytes / HUGE_PAGE_BYTES).map(|_| Self::with_capacity(HUGE_PAGE_BYTES));
        for mut page in Vec::from_iter(pages) {
            page.pad_to(HUGE_PAGE_BYTES);
        }
    }

    /// A copy of `bytes`, padded with zeros to whole pages.
    pub fn padded(bytes: &[u8]) -> Self {
        let mut buffer = Self::with_capacity(bytes.len().next_multiple_of(PAGE_BYTES));
        buffer.extend(bytes);
        buffer.pad_to(bytes.len().next_multiple_of(PAGE_BYTES));
        buffer
    }

    #[inline]
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    #[inline]
    pub fn room(&self) -> usize {
        self.capacity - self.length
    }

    #[inline]
    pub fn extend(&mut self, bytes: &[u8]) {
        assert!(bytes.len() <= self.room());
        // SAFETY: the assertion keeps the copy inside the allocation, which `&mut self` keeps
        // apart from `bytes`.
        unsafe {
            let end = self.start.as_ptr().add(self.length);
            end.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
        }
        self.length += bytes.len();
    }

    /// Appends zeros until there are `length` bytes.
    pub fn pad_to(&mut self, length: usize) {
        assert!((self.length..=self.capacity).contains(&length));
        // SAFETY: the assertion keeps the write inside the allocation.
        unsafe { self.start.add(self.length).write_bytes(0, length - self.length) };
        self.length = length;
    }

    pub(crate) fn start(&mut self) -> *mut u8 {
        self.start.as_ptr()
    }

    /// # Safety
    /// The first `length` bytes must have been written.
    pub(crate) unsafe fn set_length(&mut self, length: usize) {
        assert!(length <= self.capacity);
        self.length = length;
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: every method that raises `length` has initialised the bytes below it.
        unsafe { slice::from_raw_parts(self.start.as_ptr(), self.length) }
    }
}

impl DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `deref`, and the buffer is the allocation's only owner.
        unsafe { slice::from_raw_parts_mut(self.start.as_ptr(), self.length) }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if let Some(allocation) = self.allocation.take() {
            // The cache is gone while the thread ends. The allocation is then simply freed.
            let _ = CACHE.try_with(|cache| cache.borrow_mut().put(allocation));
        }
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Buffer({} of {} bytes)", self.length, self.capacity)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_resident(buffer: &Buffer) -> bool {
        let mut pages = vec![0; buffer.capacity / PAGE_BYTES];
        // SAFETY: the range is the buffer's own, and `pages` has a byte for each of its pages.
        let result = unsafe {
            libc::mincore(buffer.start.as_ptr().cast(), buffer.capacity, pages.as_mut_ptr())
        };
        assert_eq!(result, 0);
        pages.iter().all(|page| page & 1 == 1)
    }

    #[test]
    fn stocked_buffers_have_their_memory_before_they_are_written() {
        Buffer::prefill(3 * HUGE_PAGE_BYTES);
        let buffers = [HUGE_PAGE_BYTES; 3].map(Buffer::with_capacity);
        assert!(buffers.iter().all(|buffer| buffer.is_empty() && is_resident(buffer)));
    }
}
