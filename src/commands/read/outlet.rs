//! Standard output, and how much of what was printed has reached whoever reads it.

use std::fs::{self, File, Metadata};
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::os::unix::process::parent_id;
use std::sync::atomic::{AtomicU64, Ordering};

use nix::libc;
use nix::poll::{PollFd, PollFlags, poll};

pub struct Outlet {
    file: File,
    metadata: Metadata,
    /// The most that one write takes.
    piece_bytes: usize,
    written_bytes: AtomicU64,
    taken_bytes: AtomicU64,
}

impl Outlet {
    /// A write to a full pipe counts only when it returns. So where that `is_watched`, each is small enough to be
    /// atomic.
    pub fn open(is_watched: bool) -> io::Result<Self> {
        let file = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        let metadata = file.metadata()?;
        let piece_bytes =
            if is_watched && !metadata.is_file() { libc::PIPE_BUF } else { usize::MAX };
        Ok(Self { file, metadata, piece_bytes, written_bytes: 0.into(), taken_bytes: 0.into() })
    }

    pub fn written_bytes(&self) -> u64 {
        self.written_bytes.load(Ordering::Acquire)
    }

    /// What is written, less what still lies in the pipe or the socket. It may be too low, and is never too high.
    pub fn taken_bytes(&self) -> io::Result<u64> {
        let (written_bytes, kind) = (self.written_bytes(), self.metadata.file_type());
        let unread_bytes = if kind.is_fifo() {
            rustix::io::ioctl_fionread(&self.file)?
        } else if kind.is_socket() {
            // A socket's queue is thrown away when its reader closes it.
            Some(self.queued_bytes()?).filter(|_| !self.await_close(0)).unwrap_or(u64::MAX)
        } else {
            0
        };
        let taken_bytes = written_bytes.saturating_sub(unread_bytes);
        Ok(self.taken_bytes.fetch_max(taken_bytes, Ordering::Relaxed).max(taken_bytes))
    }

    /// Of a socket, with the kernel's overhead.
    #[allow(unsafe_code)]
    fn queued_bytes(&self) -> io::Result<u64> {
        let mut bytes: libc::c_int = 0;
        // SAFETY: this request writes one `int`, and `bytes` is one.
        nix::errno::Errno::result(unsafe {
            libc::ioctl(self.file.as_raw_fd(), libc::TIOCOUTQ, &mut bytes)
        })?;
        Ok(bytes as u64)
    }

    /// Waits this long at most for the reader to close its end, and returns whether it has.
    pub fn await_close(&self, timeout_ms: u16) -> bool {
        poll(&mut [PollFd::new(self.file.as_fd(), PollFlags::empty())], timeout_ms)
            .is_ok_and(|ready| ready > 0)
    }

    /// A shell gives the pipe's other end to the next command, and keeps none. Who has a socket's is not known.
    pub fn may_be_read_by_an_ancestor(&self) -> bool {
        let parent = |pid: &u32| {
            let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
            status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok()
        };
        let is_reading_end = |entry: fs::DirEntry| {
            let is_this = |metadata: Metadata| {
                (metadata.dev(), metadata.ino()) == (self.metadata.dev(), self.metadata.ino())
            };
            fs::metadata(entry.path()).is_ok_and(is_this)
                && entry.metadata().is_ok_and(|link| link.mode() & libc::S_IRUSR != 0)
        };
        let ancestors = std::iter::successors(Some(parent_id()), parent);
        let descriptors =
            ancestors.flat_map(|pid| fs::read_dir(format!("/proc/{pid}/fd"))).flatten();
        self.metadata.file_type().is_socket() || descriptors.flatten().any(is_reading_end)
    }
}

impl Write for &Outlet {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let piece = &bytes[..bytes.len().min(self.piece_bytes)];
        let lines = memchr::memrchr(b'\n', piece).map_or(piece, |last| &piece[..=last]);
        let count = (&self.file).write(lines)?;
        self.written_bytes.fetch_add(count as u64, Ordering::Release);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
