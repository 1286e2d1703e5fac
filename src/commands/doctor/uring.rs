//! What this kernel's io_uring offers a core.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::rc::Rc;

use nix::fcntl::OFlag;
use tailrace_uring::{Buffer, Options, PAGE_BYTES, Token, Uring};

use super::Finding;

/// It sets a ring up as a core would. `wanted` are the node's options, and `dir` is on its disk.
pub fn examine(wanted: Options, dir: &Path) -> Vec<Finding> {
    let all =
        Options { busy_poll_us: wanted.busy_poll_us.max(1), zero_copy_send: true, polled_io: true };
    let mut uring = match Uring::with(all) {
        Ok(uring) => uring,
        Err(error) => {
            return vec![Finding::fail(
                "io_uring",
                format!("it cannot be set up: {error}"),
                Uring::remedy(&error),
            )];
        }
    };
    let can_poll_disk = try_polled_write(&mut uring, dir).is_ok() && uring.options().polled_io;
    let granted = uring.options();
    vec![
        Finding::ok(
            "io_uring",
            "it has a single issuer, deferred task work and provided buffer rings",
        ),
        option(
            ("NIC polling", "net.core.busy_poll"),
            (wanted.busy_poll_us > 0, granted.busy_poll_us > 0),
            "it needs Linux 6.9, built with busy polling",
        ),
        option(
            ("zero copy", "zero_copy_send"),
            (wanted.zero_copy_send, granted.zero_copy_send),
            "it needs a kernel that allows zero-copy sends",
        ),
        option(
            ("polled I/O", "polled_io"),
            (wanted.polled_io, can_poll_disk),
            "it needs direct I/O to a disk with poll queues, as by `nvme.poll_queues=2` on the kernel's command line",
        ),
    ]
}

fn option(
    (check, setting): (&'static str, &str),
    (is_wanted, works): (bool, bool),
    need: &str,
) -> Finding {
    let found = match (is_wanted, works) {
        (true, true) => format!("in use, by `{setting}`. Its gain is unmeasured"),
        (false, true) => format!("off, and `{setting}` would turn it on. Its gain is unmeasured"),
        (true, false) => format!("`{setting}` is set, and the cores do without"),
        (false, false) => "not available here".into(),
    };
    Finding::ok(check, found).unless(works || !is_wanted, need)
}

fn try_polled_write(uring: &mut Uring, dir: &Path) -> io::Result<()> {
    let unnamed = tempfile::tempfile_in(dir)?;
    let path = format!("/proc/self/fd/{}", unnamed.as_raw_fd());
    let file = Rc::new(
        File::options().write(true).custom_flags(OFlag::O_DIRECT.bits()).open(path)?.into(),
    );
    // Like a commit, the second write is to space that has been written before.
    for _ in 0..2 {
        let page = Rc::new(Buffer::padded(&[0; PAGE_BYTES]));
        uring.write_urgent(&file, 0, page, Token { owner: 0, kind: 0, subject: 0 });
        while uring.completion().map(|completion| completion.result).transpose()?.is_none() {
            uring.sleep(None)?;
        }
    }
    Ok(())
}
