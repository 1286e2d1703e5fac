//! Registered memory. Only the local device may use it: no peer can read or write it.

use std::ptr::NonNull;
use std::sync::Arc;

use memmap2::{Advice, MmapRaw};
use rdma_sys::*;
use tailrace_uring::pages;

use super::{Context, fault, made};
use crate::rdma::Fault;

/// No reference to its bytes is ever made, since the device writes them.
pub struct Region {
    raw: NonNull<ibv_mr>,
    memory: MmapRaw,
    _context: Arc<Context>,
}

// SAFETY: verbs may be called from any thread, and each slot's bytes have one user.
unsafe impl Send for Region {}
// SAFETY: as above.
unsafe impl Sync for Region {}

impl Region {
    /// On the device's NUMA node, whichever thread calls.
    pub fn new(context: &Arc<Context>, bytes: usize) -> Result<Self, Fault> {
        let place = |memory: &MmapRaw| {
            context.numa_node().into_iter().for_each(|node| prefer_node(memory, node))
        };
        let memory = pages::map(bytes, place).map_err(|error| fault("map RDMA buffers", error))?;
        // Before Linux 5.12, a fork would leave the device with pages that are no longer ours.
        memory.advise(Advice::DontFork).map_err(|error| fault("map RDMA buffers", error))?;

        let access = ibv_access_flags::IBV_ACCESS_LOCAL_WRITE.0 as i32;
        // SAFETY: the memory is mapped until the registration has ended.
        let raw = unsafe { ibv_reg_mr(context.domain, memory.as_mut_ptr().cast(), bytes, access) };
        Ok(Self { raw: made("register RDMA buffers", raw)?, memory, _context: context.clone() })
    }

    #[inline]
    pub(super) fn span(&self, offset: usize, count: usize) -> ibv_sge {
        assert!(offset + count <= self.memory.len());
        // SAFETY: the registration lives, and its key does not change.
        let lkey = unsafe { self.raw.as_ref().lkey };
        ibv_sge { addr: self.memory.as_ptr() as u64 + offset as u64, length: count as u32, lkey }
    }

    #[inline]
    pub(super) fn write(&self, offset: usize, bytes: &[u8]) -> ibv_sge {
        let span = self.span(offset, bytes.len());
        // SAFETY: `span` has checked the range.
        unsafe {
            self.memory
                .as_mut_ptr()
                .add(offset)
                .copy_from_nonoverlapping(bytes.as_ptr(), bytes.len())
        };
        span
    }

    #[inline]
    pub fn read(&self, offset: usize, count: usize, into: &mut Vec<u8>) {
        crate::shared::copy_out(&self.memory, offset, count, into);
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: every queue pair that used it held a share of it. If this fails the pages stay
        // pinned, so the device cannot reach whatever is mapped here next.
        unsafe { ibv_dereg_mr(self.raw.as_ptr()) };
    }
}

/// Has the pages come from `node` while it has any. They must not have been touched yet.
fn prefer_node(memory: &MmapRaw, node: usize) {
    let mut mask = vec![0u64; node / 64 + 1];
    mask[node / 64] = 1 << (node % 64);
    let (start, bytes, bits) = (memory.as_ptr(), memory.len(), 64 * mask.len() + 1);
    // SAFETY: the range is ours, and the kernel reads one bit less of the mask than it is told.
    unsafe {
        libc::syscall(libc::SYS_mbind, start, bytes, libc::MPOL_PREFERRED, mask.as_ptr(), bits, 0)
    };
}
