//! The memory of a pair of rings: a sealed memfd that both ends map.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::AtomicU64;
pub(crate) use std::sync::atomic::fence;

use memmap2::MmapRaw;

pub(crate) struct Memory(MmapRaw);

impl Memory {
    /// `fd` must be sealed against shrinking.
    pub fn map(fd: &OwnedFd) -> io::Result<Self> {
        MmapRaw::map_raw(fd).map(Self)
    }

    pub fn bytes(&self) -> usize {
        self.0.len()
    }

    #[inline]
    pub fn word(&self, offset: usize) -> &AtomicU64 {
        assert!(offset + 8 <= self.0.len() && offset.is_multiple_of(8));
        // SAFETY: the word is aligned and inside the mapping, which the seals keep from shrinking.
        unsafe { AtomicU64::from_ptr(self.0.as_mut_ptr().add(offset).cast()) }
    }

    #[inline]
    pub fn write(&self, offset: usize, bytes: &[u8]) {
        assert!(offset + bytes.len() <= self.0.len());
        // SAFETY: the range is inside the mapping, and no reference to it exists.
        unsafe {
            self.0.as_mut_ptr().add(offset).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len())
        }
    }

    #[inline]
    pub fn read(&self, offset: usize, count: usize, into: &mut Vec<u8>) {
        copy_out(&self.0, offset, count, into);
    }
}

/// Appends to `into` some bytes of memory that others may write to.
#[inline]
pub(crate) fn copy_out(memory: &MmapRaw, offset: usize, count: usize, into: &mut Vec<u8>) {
    assert!(offset + count <= memory.len());
    into.reserve(count);
    // SAFETY: both ranges are in bounds. A peer that writes meanwhile changes only which bytes are
    // copied, and the copy is what gets checked.
    unsafe {
        let end = into.as_mut_ptr().add(into.len());
        end.copy_from_nonoverlapping(memory.as_ptr().add(offset), count);
        into.set_len(into.len() + count);
    }
}
