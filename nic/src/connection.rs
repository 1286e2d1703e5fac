//! A connection that has finished its handshake, on its way to the thread that will serve it.

use std::fs::File;
use std::io;
use std::net::TcpStream;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;
use std::path;
use std::sync::Arc;

use nix::sys::socket::{setsockopt, sockopt};
use tailrace_wire::LinkId;
use tailrace_wire::handshake::RING_SOCKET;

use crate::network::Path;
use crate::rdma::{Pair, Poller};
use crate::ring::RingEnd;
use crate::tls::Stream;

pub enum Connection {
    Tcp(Stream),
    /// The socket carries only doorbells. Its closing is what frees the ring.
    Ring(UnixStream, RingEnd),
    /// The socket carries only signs. Its closing is what ends the link.
    Rdma(TcpStream, Box<Pair>),
    /// TCP, until the path is superseded by one on which RDMA works.
    Fallback(Stream, Arc<Path>),
}

impl Connection {
    /// For its new owner, which will know it as `link`. Returns the path whose end is also its own.
    pub(crate) fn settle<W: Default>(
        &self,
        link: LinkId,
        poller: &mut Poller<W>,
    ) -> Option<Arc<Path>> {
        match self {
            Self::Fallback(_, path) => return Some(path.clone()),
            Self::Rdma(stream, pair) => {
                poller.add(link, pair);
                pair.start(stream.as_fd());
            }
            Self::Tcp(_) | Self::Ring(..) => {}
        }
        None
    }
}

/// No delay, and an end 10 s after the host at the other end has gone. Probes find that out on an idle
/// connection, but are not sent while data is unacknowledged, so that needs a limit of its own.
pub(crate) fn tune_tcp(socket: &impl AsFd) -> io::Result<()> {
    setsockopt(socket, sockopt::TcpNoDelay, &true)?;
    setsockopt(socket, sockopt::KeepAlive, &true)?;
    setsockopt(socket, sockopt::TcpKeepIdle, &6)?;
    setsockopt(socket, sockopt::TcpKeepInterval, &1)?;
    Ok(setsockopt(socket, sockopt::TcpUserTimeout, &10_000)?)
}

/// Calls `with` on a path to the ring socket in `dir` that fits a socket address, however long
/// `dir` itself is.
pub(crate) fn at_ring_socket<T>(
    dir: &path::Path,
    with: impl FnOnce(&path::Path) -> io::Result<T>,
) -> io::Result<T> {
    use std::os::unix::fs::OpenOptionsExt;
    let dir = File::options().read(true).custom_flags(libc::O_PATH).open(dir)?;
    with(path::Path::new(&format!("/proc/self/fd/{}/{RING_SOCKET}", dir.as_raw_fd())))
}
