//! A connection that has finished its handshake, on its way to the thread that will serve it.

use std::fs::File;
use std::io;
use std::net::TcpStream;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::Path;

use tailrace_wire::handshake::RING_SOCKET;

use crate::ring::RingEnd;

pub enum Connection {
    Tcp(TcpStream),
    /// The socket carries only doorbells. Its closing is what frees the ring.
    Ring(UnixStream, RingEnd),
}

/// Calls `with` on a path to the ring socket in `dir` that fits a socket address, however long
/// `dir` itself is.
pub(crate) fn at_ring_socket<T>(
    dir: &Path,
    with: impl FnOnce(&Path) -> io::Result<T>,
) -> io::Result<T> {
    use std::os::unix::fs::OpenOptionsExt;
    let dir = File::options().read(true).custom_flags(libc::O_PATH).open(dir)?;
    with(Path::new(&format!("/proc/self/fd/{}/{RING_SOCKET}", dir.as_raw_fd())))
}
