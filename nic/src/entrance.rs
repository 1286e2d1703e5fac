//! The answering side of the handshake, as far as the hello. It runs on a thread of its own, so that a
//! core sees only connections that are ready for frames.
//!
//! One port takes hellos and HTTP requests, either of them with TLS or without. A *stranger* has sent
//! neither yet. Strangers are bounded in number, in time and in bytes.

use std::collections::BTreeMap;
use std::fs::{File, Permissions};
use std::io;
use std::net::{IpAddr, TcpListener};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{Backlog, MsgFlags, listen, recv};
use tailrace_wire::handshake::{Denial, Hello, Welcome};
use tailrace_wire::limits::{KIB, STRANGERS_MAX};
use zerocopy::FromBytes;

use crate::caller::{Caller, HELLO_TIMEOUT, Line, Visitor, WebCall};
use crate::connection::at_ring_socket;
use crate::tls::Credentials;

/// No stranger is dropped sooner to make room. Meanwhile new ones wait in the kernel's queue.
pub(crate) const GRACE: Duration = Duration::from_millis(250);
/// With a TLS handshake, certificates included.
const STRANGER_BYTES_MAX: usize = 16 * KIB;
/// The pause after `accept` fails, as it does while the process is out of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(20);
const TLS_FIRST_BYTE: u8 = 22;

pub struct Entrance {
    tcp: TcpListener,
    local: UnixListener,
    credentials: Credentials,
    /// Oldest first.
    strangers: Vec<Stranger>,
}

struct Stranger {
    line: Line,
    source: Option<IpAddr>,
    since: Instant,
    received_bytes: usize,
    said: Vec<u8>,
}

impl Entrance {
    pub const DESCRIPTORS_MAX: usize = STRANGERS_MAX + 4;

    /// The caller must have locked `dir`, since a ring socket that is there is replaced.
    pub fn new(tcp: TcpListener, dir: &Path, credentials: Credentials) -> io::Result<Self> {
        let local = at_ring_socket(dir, |path| {
            let _ = std::fs::remove_file(path);
            let local = UnixListener::bind(path)?;
            std::fs::set_permissions(path, Permissions::from_mode(0o660)).map(|()| local)
        })?;
        listen(&tcp, Backlog::MAXCONN)?;
        tcp.set_nonblocking(true)?;
        local.set_nonblocking(true)?;
        Ok(Self { tcp, local, credentials, strangers: Vec::new() })
    }

    /// Sleeps until something happens, and returns whoever has now said what it wants. Returns `None`
    /// once `stop` is readable.
    pub fn wait(&mut self, stop: BorrowedFd) -> io::Result<Option<Vec<Visitor>>> {
        let has_room = self.strangers.len() < STRANGERS_MAX || self.victim().is_some();
        let accepts = if has_room { PollFlags::POLLIN } else { PollFlags::empty() };
        let strangers = self.strangers.iter().map(|stranger| stranger.line.socket.as_fd());
        let mut fds = vec![PollFd::new(stop, PollFlags::POLLIN)];
        fds.extend([self.tcp.as_fd(), self.local.as_fd()].map(|fd| PollFd::new(fd, accepts)));
        fds.extend(strangers.map(|fd| PollFd::new(fd, PollFlags::POLLIN)));
        let timeout_ms: u16 = if has_room { 1000 } else { 10 };
        match poll(&mut fds, PollTimeout::from((!self.strangers.is_empty()).then_some(timeout_ms)))
        {
            Ok(_) | Err(Errno::EINTR) => {}
            Err(errno) => return Err(errno.into()),
        }
        let ready: Vec<bool> = fds.iter().map(|fd| fd.any().unwrap_or(true)).collect();
        if ready[0] {
            return Ok(None);
        }

        let mut visitors = Vec::new();
        for (mut stranger, &ready) in
            std::mem::take(&mut self.strangers).into_iter().zip(&ready[3..])
        {
            if ready && stranger.read(&self.credentials).is_none() {
                continue;
            }
            match if ready { stranger.introduce() } else { Err(Some(stranger)) } {
                Ok(visitor) => visitors.push(visitor),
                Err(left) => self
                    .strangers
                    .extend(left.filter(|stranger| stranger.since.elapsed() < HELLO_TIMEOUT)),
            }
        }
        if ready[1] && self.make_room() {
            self.greet(self.tcp.accept().map(|(stream, from)| (stream.into(), Some(from.ip()))));
        }
        if ready[2] && self.make_room() {
            self.greet(self.local.accept().map(|(stream, _)| (stream.into(), None)));
        }
        Ok(Some(visitors))
    }

    /// The oldest from the address that has the most, so that one host cannot push out the others.
    fn victim(&self) -> Option<usize> {
        let mut crowds = BTreeMap::<_, usize>::new();
        self.strangers.iter().for_each(|stranger| *crowds.entry(stranger.source).or_default() += 1);
        let (source, _) = crowds.into_iter().max_by_key(|&(_, count)| count)?;
        self.strangers
            .iter()
            .position(|stranger| stranger.source == source && stranger.since.elapsed() > GRACE)
    }

    fn make_room(&mut self) -> bool {
        self.strangers.len() < STRANGERS_MAX
            || self.victim().map(|at| self.strangers.remove(at)).is_some()
    }

    fn greet(&mut self, accepted: io::Result<(OwnedFd, Option<IpAddr>)>) {
        let Ok((socket, source)) = accepted else { return std::thread::sleep(ACCEPT_PAUSE) };
        let line = Line { socket: File::from(socket), cipher: None, is_local: source.is_none() };
        let (since, received_bytes, said) = (Instant::now(), 0, Vec::new());
        self.strangers.push(Stranger { line, source, since, received_bytes, said });
    }
}

impl Stranger {
    /// Reads from a socket that is ready. Returns `None` if it is to be hung up on.
    fn read(&mut self, credentials: &Credentials) -> Option<()> {
        let (line, mut bytes) = (&mut self.line, [0; 4 * KIB]);
        // What follows a plain hello is for the core.
        let is_hello = line.cipher.is_none() && Hello::may_start_with(&self.said);
        let room = if is_hello { size_of::<Hello>() - self.said.len() } else { bytes.len() };
        // A socket that was ready may yet have nothing, as after an out-of-band byte.
        let read = recv(line.socket.as_raw_fd(), &mut bytes[..room], MsgFlags::MSG_DONTWAIT);
        let count = read.ok().filter(|&count| count > 0)?;
        if self.received_bytes == 0 && bytes[0] == TLS_FIRST_BYTE && !line.is_local {
            line.cipher = credentials.answer();
            if line.cipher.is_none() {
                let denial = Denial::Forbidden("the node has no credentials, and so no TLS".into());
                return line.send_now(&Welcome::encode(Err(&denial)), None).ok().and(None);
            }
        }
        self.received_bytes += count;
        let Some(cipher) = &mut line.cipher else {
            self.said.extend_from_slice(&bytes[..count]);
            return (self.received_bytes <= STRANGER_BYTES_MAX).then_some(());
        };
        let opened = cipher.open(&bytes[..count], &mut self.said);
        // After a failure this is the alert that says why.
        line.send_now(&[], None)
            .and(opened)
            .ok()
            .filter(|()| self.received_bytes <= STRANGER_BYTES_MAX)
    }

    /// Gives itself back if it has more to say.
    fn introduce(self) -> Result<Visitor, Option<Self>> {
        if Hello::may_start_with(&self.said) {
            return match Hello::read_from_bytes(&self.said) {
                Ok(hello) => Ok(Visitor::Caller(Caller::new(hello, self.line))),
                Err(_) => Err((self.said.len() < size_of::<Hello>()).then_some(self)),
            };
        }
        let mut headers = [httparse::EMPTY_HEADER; 64];
        match httparse::Request::new(&mut headers).parse(&self.said) {
            _ if self.line.is_local => Err(None),
            Ok(status) if status.is_partial() => Err(Some(self)),
            Ok(_) => WebCall::new(self.line, self.said).map(Visitor::Web).or(Err(None)),
            Err(_) => Err(None),
        }
    }
}
