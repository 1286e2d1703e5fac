//! What a ring may use beyond plain operations. Each pays only with a real NIC or SSD.

use std::fs;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Options {
    /// A thread that would sleep first polls its sockets' NICs for this long. It needs Linux 6.9.
    pub busy_poll_us: u32,
    /// Large sends leave from the caller's own pages, which count as locked memory meanwhile.
    pub zero_copy_send: bool,
    /// Urgent writes are polled for, and raise no interrupt. It needs a disk with poll queues.
    pub polled_io: bool,
}

impl Options {
    /// The host's `net.core.busy_poll`. The kernel applies that to `poll` and `epoll`, and not to io_uring.
    pub fn host_busy_poll_us() -> u32 {
        let text = fs::read_to_string("/proc/sys/net/core/busy_poll").unwrap_or_default();
        text.trim().parse().unwrap_or(0)
    }
}
