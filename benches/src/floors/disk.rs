//! The disk, by direct I/O.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use tailrace_uring::{Buffer, Fd, PAGE_BYTES, Token, Uring};

use crate::measure::{Timing, time};

const MIB: u64 = 1 << 20;
const JOURNAL_MIB: u64 = 64;
const BULK_MIB_MAX: u64 = 8192;
/// Transfers in flight, and the size of each. Buffers of this size are on huge pages.
const DEPTH: usize = 4;
const TRANSFER_MIB: u64 = 4;

/// A new file that has no name, and so leaves nothing behind.
fn scratch(dir: &Path, flags: i32) -> io::Result<File> {
    File::options()
        .read(true)
        .write(true)
        .custom_flags(libc::O_TMPFILE | libc::O_DIRECT | flags)
        .open(dir)
}

fn filled(bytes: u64) -> Buffer {
    Buffer::padded(&b"0123456789abcdef".repeat(bytes as usize / 16))
}

/// One synced page to each of some pre-written files at once, until all are done.
pub fn synced_writes(dir: &Path, files: usize, duration: Duration) -> Result<Timing> {
    let prewrite = |_| -> io::Result<Fd> {
        let (file, chunk) = (scratch(dir, 0)?, filled(MIB));
        (0..JOURNAL_MIB).try_for_each(|index| file.write_all_at(&chunk, index * MIB))?;
        file.sync_all().map(|()| Rc::new(file.into()))
    };
    let files = (0..files).map(prewrite).collect::<io::Result<Vec<_>>>()?;
    let (mut uring, page, mut offset) = (Uring::new()?, Rc::new(filled(PAGE_BYTES as u64)), 0);
    time(duration, || {
        for file in &files {
            uring.write_synced(file, offset, page.clone(), Token { owner: 0, kind: 0, subject: 0 });
        }
        offset = (offset + PAGE_BYTES as u64) % (JOURNAL_MIB * MIB);
        for _ in &files {
            while uring.completion().map(|done| done.result).transpose()?.is_none() {
                uring.sleep(None)?;
            }
        }
        Ok(())
    })
}

/// Calls `run` while two files each get `bytes_per_second`, synced as often as a replica syncs.
pub fn beside_writes<T>(
    dir: &Path,
    bytes_per_second: f64,
    run: impl FnOnce() -> Result<T>,
) -> Result<T> {
    const PERIOD: Duration = Duration::from_millis(10);
    let is_over = AtomicBool::new(false);
    let write = || {
        let (file, chunk) = (
            scratch(dir, libc::O_DSYNC)?,
            filled((bytes_per_second * PERIOD.as_secs_f64()) as u64),
        );
        nix::fcntl::posix_fallocate(&file, 0, (JOURNAL_MIB * MIB) as i64)?;
        let offsets = (0..JOURNAL_MIB * MIB).step_by(chunk.len()).cycle();
        for offset in offsets.take_while(|_| !is_over.load(Ordering::Relaxed)) {
            file.write_all_at(&chunk, offset)?;
            thread::sleep(PERIOD);
        }
        io::Result::Ok(())
    };
    thread::scope(|scope| {
        let (writers, result) = ([scope.spawn(write), scope.spawn(write)], run());
        is_over.store(true, Ordering::Relaxed);
        writers.into_iter().try_for_each(|writer| writer.join().expect("it does not panic"))?;
        result
    })
}

pub struct Bandwidth {
    pub write_mib_per_second: f64,
    pub read_mib_per_second: f64,
}

/// Durable sequential writes to fresh space, by the faster of a sync with each write and one at
/// the end; and reading them back.
pub fn bandwidth(dir: &Path, duration: Duration) -> Result<Bandwidth> {
    let mut best = Bandwidth { write_mib_per_second: 0.0, read_mib_per_second: 0.0 };
    for flags in [libc::O_DSYNC, 0] {
        let file = scratch(dir, flags)?;
        nix::fcntl::posix_fallocate(&file, 0, (BULK_MIB_MAX * MIB) as i64)?;
        let start = Instant::now();
        let written =
            transfer(BULK_MIB_MAX, duration, |chunk, offset| file.write_all_at(chunk, offset))?;
        file.sync_data()?;
        let rate = written as f64 / start.elapsed().as_secs_f64();
        best.write_mib_per_second = best.write_mib_per_second.max(rate);

        let start = Instant::now();
        let read = transfer(written, duration, |chunk, offset| file.read_exact_at(chunk, offset))?;
        let rate = read as f64 / start.elapsed().as_secs_f64();
        best.read_mib_per_second = best.read_mib_per_second.max(rate);
    }
    Ok(best)
}

/// Goes through a file from its start, and returns the MiB that were moved.
fn transfer(
    mib_max: u64,
    duration: Duration,
    each: impl Fn(&mut [u8], u64) -> io::Result<()> + Sync,
) -> io::Result<u64> {
    let (next, start) = (AtomicU64::new(0), Instant::now());
    let work = || {
        let mut chunk = filled(TRANSFER_MIB * MIB);
        while start.elapsed() < duration {
            match next.fetch_add(TRANSFER_MIB, Ordering::Relaxed) {
                index if index < mib_max => each(&mut chunk, index * MIB)?,
                _ => break,
            }
        }
        io::Result::Ok(())
    };
    thread::scope(|scope| {
        let threads: Vec<_> = (0..DEPTH).map(|_| scope.spawn(work)).collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("it does not panic"))
    })?;
    Ok(next.into_inner().min(mib_max))
}
