//! The memory of a pair of rings: a sealed memfd that both ends map.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::AtomicU64;
pub(crate) use std::sync::atomic::fence;

use memmap2::MmapRaw;
use nix::fcntl::{FcntlArg, SealFlag, fcntl, posix_fallocate};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::resource::{Resource, getrlimit};

use crate::ring::{Capacity, RingEnd};

impl RingEnd {
    /// The node's end, and the memory to hand to the client. All of it is allocated now, so that
    /// a shortage is an error here and never a SIGBUS later.
    pub fn create(capacity: Capacity) -> io::Result<(Self, OwnedFd)> {
        let bytes = capacity.bytes().expect("the node picks a valid capacity");
        // The limit on a file's size holds for a memfd too, and passing it raises SIGXFSZ.
        if bytes as u64 > getrlimit(Resource::RLIMIT_FSIZE)?.0 {
            let cause = "it is larger than the limit on a file's size. Raise `ulimit -f`";
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, cause));
        }
        let fd =
            memfd_create("tailrace-ring", MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING)?;
        posix_fallocate(&fd, 0, bytes as i64)?;
        let seals = SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_GROW | SealFlag::F_SEAL_SEAL;
        fcntl(&fd, FcntlArg::F_ADD_SEALS(seals))?;
        Ok((Self::for_node(Memory(MmapRaw::map_raw(&fd)?), capacity), fd))
    }

    /// The client's end.
    pub fn attach(fd: OwnedFd) -> io::Result<Self> {
        let unknown = || io::Error::other("the node offered a ring of an unknown layout");
        let seals = SealFlag::from_bits_truncate(fcntl(&fd, FcntlArg::F_GET_SEALS)?);
        if !seals.contains(SealFlag::F_SEAL_SHRINK) {
            return Err(unknown());
        }
        Self::for_client(Memory(MmapRaw::map_raw(&fd)?)).ok_or_else(unknown)
    }
}

pub(crate) struct Memory(MmapRaw);

impl Memory {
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
