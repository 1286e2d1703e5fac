//! The answering side of the handshake. It runs on a thread of its own, so that a core sees only
//! connections that are ready for frames.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, ErrorKind, IoSlice, Read};
use std::net::{TcpListener, TcpStream};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{Backlog, ControlMessage, MsgFlags, listen, sendmsg};
use tailrace_wire::handshake::{Denial, Hello, Service, Welcome};
use zerocopy::{FromZeros, IntoBytes};

use crate::Connection;
use crate::connection::{at_ring_socket, tune_tcp};
use crate::ring::{Capacity, RingEnd};

/// Connections that have not said hello. Past this many, the oldest is dropped.
const STRANGERS_MAX: usize = 256;
pub(crate) const HELLO_TIMEOUT: Duration = Duration::from_secs(10);
/// The pause after `accept` fails, as it does while the process is out of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(20);

pub struct Entrance {
    tcp: TcpListener,
    local: UnixListener,
    strangers: VecDeque<Stranger>,
}

struct Stranger {
    caller: Caller,
    received: usize,
    since: Instant,
}

/// A connection that has said hello, and awaits its answer.
pub struct Caller {
    pub hello: Hello,
    socket: File,
    wants_ring: bool,
}

impl Entrance {
    pub const DESCRIPTORS_MAX: usize = STRANGERS_MAX + 4;

    /// The caller must have locked `dir`, since a ring socket that is there is replaced.
    pub fn new(tcp: TcpListener, dir: &Path) -> io::Result<Self> {
        let local = at_ring_socket(dir, |path| {
            let _ = std::fs::remove_file(path);
            UnixListener::bind(path)
        })?;
        listen(&tcp, Backlog::MAXCONN)?;
        tcp.set_nonblocking(true)?;
        local.set_nonblocking(true)?;
        Ok(Self { tcp, local, strangers: VecDeque::new() })
    }

    /// Sleeps until something happens, and returns whoever has now said hello. Returns `None`
    /// once `stop` is readable.
    pub fn wait(&mut self, stop: BorrowedFd) -> io::Result<Option<Vec<Caller>>> {
        let strangers = self.strangers.iter().map(|stranger| stranger.caller.socket.as_fd());
        let mut fds: Vec<_> = ([stop, self.tcp.as_fd(), self.local.as_fd()].into_iter())
            .chain(strangers)
            .map(|fd| PollFd::new(fd, PollFlags::POLLIN))
            .collect();
        let timeout = PollTimeout::from((!self.strangers.is_empty()).then_some(1000u16));
        match poll(&mut fds, timeout) {
            Ok(_) | Err(Errno::EINTR) => {}
            Err(errno) => return Err(errno.into()),
        }
        let ready: Vec<bool> = fds.iter().map(|fd| fd.any().unwrap_or(true)).collect();
        if ready[0] {
            return Ok(None);
        }

        let mut callers = Vec::new();
        for (mut stranger, &ready) in
            std::mem::take(&mut self.strangers).into_iter().zip(&ready[3..])
        {
            match if ready { stranger.read() } else { Some(false) } {
                Some(true) => callers.push(stranger.caller),
                Some(false) if stranger.since.elapsed() < HELLO_TIMEOUT => {
                    self.strangers.push_back(stranger);
                }
                _ => {}
            }
        }
        if ready[1] {
            self.greet(self.tcp.accept().map(|(stream, _)| stream.into()), false);
        }
        if ready[2] {
            self.greet(self.local.accept().map(|(stream, _)| stream.into()), true);
        }
        Ok(Some(callers))
    }

    fn greet(&mut self, accepted: io::Result<OwnedFd>, wants_ring: bool) {
        let Ok(socket) = accepted else { return std::thread::sleep(ACCEPT_PAUSE) };
        if self.strangers.len() == STRANGERS_MAX {
            self.strangers.pop_front();
        }
        let caller = Caller { hello: Hello::new_zeroed(), socket: socket.into(), wants_ring };
        self.strangers.push_back(Stranger { caller, received: 0, since: Instant::now() });
    }
}

impl Stranger {
    /// Reads from a socket that is ready. Returns whether the hello is whole, or `None` if there
    /// will be none.
    fn read(&mut self) -> Option<bool> {
        let hello = self.caller.hello.as_mut_bytes();
        let count = self.caller.socket.read(&mut hello[self.received..]).ok()?;
        self.received += count;
        (count > 0 && Hello::may_start_with(&hello[..self.received]))
            .then_some(self.received == hello.len())
    }
}

impl Caller {
    pub fn wants_ring(&self) -> bool {
        self.wants_ring
    }

    /// Hangs up after the answer.
    pub fn answer(self, answer: Result<&str, &Denial>) {
        // A caller that has left, or does not read, has nothing more to be told.
        let _ = self.send(answer, None);
    }

    pub fn accept(self, service: Service) -> io::Result<Connection> {
        if !self.wants_ring {
            tune_tcp(&self.socket)?;
            self.send(Ok(""), None)?;
            return Ok(Connection::Tcp(OwnedFd::from(self.socket).into()));
        }
        let (up_slots, down_slots) = match service {
            Service::Agent => (512, 128),
            Service::Shard(_) => (32, 512),
            Service::Steward(_) => (256, 256),
            _ => (32, 128),
        };
        let (ring, memory) =
            RingEnd::create(Capacity { up_slots, down_slots }).inspect_err(|error| {
                let _ = self.send(
                    Err(&Denial::Limit(format!("the node cannot make a ring: {error}"))),
                    None,
                );
            })?;
        self.send(Ok(""), Some(&memory))?;
        Ok(Connection::Ring(OwnedFd::from(self.socket).into(), ring))
    }

    /// For a handshake that has more steps.
    pub(crate) fn into_stream(self) -> io::Result<TcpStream> {
        let stream = TcpStream::from(OwnedFd::from(self.socket));
        tune_tcp(&stream)?;
        stream.set_read_timeout(Some(HELLO_TIMEOUT))?;
        stream.set_write_timeout(Some(HELLO_TIMEOUT))?;
        Ok(stream)
    }

    fn send(&self, answer: Result<&str, &Denial>, memory: Option<&OwnedFd>) -> io::Result<()> {
        let bytes = Welcome::encode(answer);
        let fds = memory.map(|memory| [memory.as_raw_fd()]);
        let rights = fds.as_ref().map(|fds| ControlMessage::ScmRights(fds));
        let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL;
        let socket = self.socket.as_raw_fd();
        let sent = sendmsg::<()>(socket, &[IoSlice::new(&bytes)], rights.as_slice(), flags, None)?;
        (sent == bytes.len()).then_some(()).ok_or(ErrorKind::WriteZero.into())
    }
}
