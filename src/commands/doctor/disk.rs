//! What the data directory's disk does with a journal's writes.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use indicatif::HumanBytes;
use nix::fcntl::OFlag;
use nix::sys::statfs::{TMPFS_MAGIC, statfs};
use tailrace_uring::{Buffer, PAGE_BYTES};

use super::Finding;

const WRITES: usize = 200;
const WRITING_MAX: Duration = Duration::from_secs(2);
/// A disk with a protected cache takes a tenth of this.
const SYNC_MAX: Duration = Duration::from_millis(1);
const FREE_BYTES_MIN: u64 = 1 << 30;

/// The directory, or the nearest above it that exists.
pub fn nearest(dir: &Path) -> io::Result<PathBuf> {
    let dir = std::path::absolute(dir)?;
    Ok(dir.ancestors().find(|path| path.exists()).unwrap_or(&dir).into())
}

pub fn examine(dir: &Path) -> Vec<Finding> {
    try_writes(dir).unwrap_or_else(|error| {
        let remedy = "give the node's user a `dir` that it can write to, with free space";
        vec![Finding::fail(
            "directory",
            format!("cannot write in {}: {error}", dir.display()),
            remedy,
        )]
    })
}

fn try_writes(dir: &Path) -> io::Result<Vec<Finding>> {
    // It has no name, so no node finds it in its directory.
    let mut file = tempfile::tempfile_in(dir)?;
    file.write_all(&vec![0; WRITES * PAGE_BYTES]).and_then(|()| file.sync_all())?;
    let open = |flags: OFlag| {
        let path = format!("/proc/self/fd/{}", file.as_raw_fd());
        File::options().write(true).custom_flags((flags | OFlag::O_DSYNC).bits()).open(path)
    };
    let (file, is_direct) = match open(OFlag::O_DIRECT) {
        Err(error) if error.kind() == ErrorKind::InvalidInput => (open(OFlag::empty())?, false),
        direct => (direct?, true),
    };
    let (page, start, mut times) = (Buffer::padded(&[1]), Instant::now(), Vec::new());
    while times.len() < WRITES && start.elapsed() < WRITING_MAX {
        let began = Instant::now();
        file.write_all_at(&page, (times.len() * PAGE_BYTES) as u64)?;
        times.push(began.elapsed());
    }
    times.sort_unstable();
    let [p50, p99] = [50, 99].map(|percent| times[times.len() * percent / 100]);

    let system = statfs(dir)?;
    let free = system.blocks_available().saturating_mul(system.block_size() as u64);
    let is_disk = system.filesystem_type() != TMPFS_MAGIC;
    let place = format!(
        "{} has {} free{}",
        dir.display(),
        HumanBytes(free),
        if is_disk { "" } else { ", in memory" }
    );
    let direct =
        if is_direct { "it works" } else { "it is refused, so writes go through the page cache" };
    let synced = format!(
        "a synced 4 KiB write takes {} µs, and {} µs at p99",
        p50.as_micros(),
        p99.as_micros()
    );
    Ok(vec![
        Finding::ok("directory", place).unless(is_disk && free >= FREE_BYTES_MIN, "choose a `dir` on a disk with 1 GiB or more free"),
        Finding::ok("O_DIRECT", direct).unless(is_direct, "choose a `dir` on ext4 or XFS"),
        Finding::ok("sync latency", synced).unless(
            p50 <= SYNC_MAX,
            "every append in `disk` mode waits for that. Use a local SSD with power-loss protection, or `durability = \"memory\"`",
        ),
    ])
}
