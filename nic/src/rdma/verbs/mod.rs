//! The verbs, each object an owner that destroys it.
//!
//! An object shares those that it needs, which fixes the order of teardown: queue pair, then
//! completion queue and region, then protection domain and context. `libibverbs` is thread-safe.
//! `absent.rs` has the same calls, for a build without the library.

#![allow(unsafe_code)]

mod completions;
mod context;
mod queue_pair;
mod region;

use std::io;
use std::os::fd::BorrowedFd;
use std::ptr::NonNull;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};

pub(super) use self::completions::CompletionQueue;
pub(super) use self::context::Context;
pub(super) use self::queue_pair::QueuePair;
pub(super) use self::region::Region;
use super::Fault;

/// Queues take locked memory as regions do, so any call may meet that limit.
#[cold]
fn fault(action: &str, error: io::Error) -> Fault {
    let is_shortage = matches!(error.raw_os_error(), Some(libc::ENOMEM | libc::EPERM));
    Fault(match getrlimit(Resource::RLIMIT_MEMLOCK) {
        Ok((limit, _)) if is_shortage && limit != RLIM_INFINITY => format!(
            "cannot {action}: this process may lock only {} KiB of memory. Raise `ulimit -l`, or \
             under systemd set LimitMEMLOCK=infinity",
            limit / 1024
        ),
        _ => format!("cannot {action}: {error}"),
    })
}

/// For calls that return an object, or null and set `errno`.
fn made<T>(action: &str, object: *mut T) -> Result<NonNull<T>, Fault> {
    NonNull::new(object).ok_or_else(|| fault(action, io::Error::last_os_error()))
}

/// For calls that return zero or an error's number. Some drivers return -1 and set `errno`.
#[inline]
fn done(action: &str, result: i32) -> Result<(), Fault> {
    match result {
        0 => Ok(()),
        1.. => Err(fault(action, io::Error::from_raw_os_error(result))),
        _ => Err(fault(action, io::Error::last_os_error())),
    }
}

fn set_nonblocking(events: BorrowedFd) -> Result<(), Fault> {
    (fcntl(events, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).map(drop))
        .map_err(|errno| fault("set up RDMA events", errno.into()))
}

/// # Safety
/// `T` must be a C struct of integers and pointers.
#[inline]
unsafe fn blank<T>() -> T {
    // SAFETY: zero is a valid integer and a valid raw pointer.
    unsafe { std::mem::zeroed() }
}
