//! Gives freed memory back to the kernel.
//!
//! A view change, or a replica that catches up, needs tens of MiB for a moment. By itself glibc returns
//! only the end of a heap, so a node would grow with each such burst that does not fit the holes of the last.

use std::time::Duration;

use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};

/// Each heap is locked while it is searched, so this is rare.
pub const RELEASE_INTERVAL: Duration = Duration::from_secs(30);

#[allow(unsafe_code)]
pub fn release() {
    #[cfg(target_env = "gnu")]
    // SAFETY: It takes no pointer, and touches only memory that is free.
    unsafe {
        nix::libc::malloc_trim(0);
    }
}

/// glibc reserves 64 MiB of addresses for each thread's heap, which would use up a limit on those. Call it
/// before any thread starts.
#[allow(unsafe_code)]
pub fn share_heap_if_addresses_are_limited() {
    #[cfg(target_env = "gnu")]
    if getrlimit(Resource::RLIMIT_AS).is_ok_and(|(limit, _)| limit != RLIM_INFINITY) {
        // SAFETY: It takes no pointer, and only sets a number that later allocations read.
        unsafe { nix::libc::mallopt(nix::libc::M_ARENA_MAX, 1) };
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn holes_in_the_heap_go_back_to_the_kernel() {
        let resident_mib = || {
            let statm = std::fs::read_to_string("/proc/self/statm").unwrap();
            statm.split(' ').nth(1).unwrap().parse::<f64>().unwrap() / 256.0
        };
        let blocks = Vec::from_iter((0..4096).map(|_| vec![1u8; 64 << 10]));
        let kept = Vec::from_iter(blocks.into_iter().step_by(64));
        let before_mib = resident_mib();
        super::release();
        assert!(before_mib - resident_mib() > 128.0);
        assert!(kept.iter().all(|block| block.ends_with(&[1])));
    }
}
