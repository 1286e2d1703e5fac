//! A connection that has said what it wants, and the ways to answer it.

use std::fs::File;
use std::io::{self, ErrorKind, IoSlice, Write};
use std::net::TcpStream;
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Duration;

use nix::sys::socket::{ControlMessage, MsgFlags, getsockopt, sendmsg, sockopt};
use nix::unistd::geteuid;
use tailrace_wire::handshake::{Denial, Hello, Welcome};
use tailrace_wire::{ClusterId, NodeId, Service};

use crate::Connection;
use crate::connection::tune_tcp;
use crate::ring::{Capacity, RingEnd};
use crate::tls::{Cipher, Stream};

pub(crate) const HELLO_TIMEOUT: Duration = Duration::from_secs(10);

pub enum Visitor {
    Caller(Caller),
    Web(WebCall),
}

/// What a connection itself shows of its other end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Proof {
    /// Plain TCP shows nothing.
    None,
    /// TLS, without a certificate.
    Sealed,
    Certified(NodeId, ClusterId),
    /// The ring socket has let it in. It may run as the node's own user.
    Local {
        is_own_user: bool,
    },
}

pub(crate) struct Line {
    pub socket: File,
    pub cipher: Option<Cipher>,
    pub is_local: bool,
}

impl Line {
    fn proof(&self) -> Proof {
        if self.is_local {
            let user = getsockopt(&self.socket, sockopt::PeerCredentials)
                .map(|unix_credentials| unix_credentials.uid());
            return Proof::Local { is_own_user: user == Ok(geteuid().as_raw()) };
        }
        match self.cipher.as_ref().map(Cipher::certified) {
            None => Proof::None,
            Some(None) => Proof::Sealed,
            Some(Some((node, cluster))) => Proof::Certified(node, cluster),
        }
    }

    /// For what fits the socket's buffer.
    pub fn send_now(&mut self, plain: &[u8], memory: Option<&OwnedFd>) -> io::Result<()> {
        let mut sealed = Vec::new();
        self.cipher.iter_mut().try_for_each(|cipher| cipher.seal(plain, &mut sealed))?;
        let bytes = if self.cipher.is_some() { &sealed } else { plain };
        let fds = memory.map(|memory| [memory.as_raw_fd()]);
        let rights = fds.as_ref().map(|fds| ControlMessage::ScmRights(fds));
        let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL;
        let socket = self.socket.as_raw_fd();
        let sent = sendmsg::<()>(socket, &[IoSlice::new(bytes)], rights.as_slice(), flags, None)?;
        (sent == bytes.len()).then_some(()).ok_or(ErrorKind::WriteZero.into())
    }

    /// No call on it blocks for long. A Unix socket takes the same calls.
    fn into_stream(self) -> io::Result<Stream> {
        let socket = TcpStream::from(OwnedFd::from(self.socket));
        if !self.is_local {
            tune_tcp(&socket)?;
        }
        socket.set_read_timeout(Some(HELLO_TIMEOUT))?;
        socket.set_write_timeout(Some(HELLO_TIMEOUT))?;
        Ok(Stream::new(socket, self.cipher))
    }

    /// Sends its last bytes, and blocks only if they are more than [`Caller::BRIEF_BYTES`]. A caller
    /// that has left, or does not read, has nothing more to be told.
    fn finish(mut self, bytes: &[u8]) {
        if bytes.len() <= Caller::BRIEF_BYTES {
            _ = self.send_now(bytes, None);
            self.cipher.iter_mut().for_each(Cipher::close);
            _ = self.send_now(&[], None);
        } else if let Ok(mut stream) = self.into_stream() {
            _ = stream.write_all(bytes);
            stream.cipher.iter_mut().for_each(Cipher::close);
            _ = stream.flush();
        }
    }
}

/// A connection that has said hello.
pub struct Caller {
    pub hello: Hello,
    line: Line,
}

impl Caller {
    /// An answer of this size fits any new socket's buffer.
    pub const BRIEF_BYTES: usize = 12 << 10;

    pub(crate) fn new(hello: Hello, line: Line) -> Self {
        Self { hello, line }
    }

    pub fn wants_ring(&self) -> bool {
        self.line.is_local
    }

    pub fn proof(&self) -> Proof {
        self.line.proof()
    }

    /// Its host, or on the ring socket its program and process.
    pub fn address(&self) -> String {
        let socket = &self.line.socket;
        if self.line.is_local {
            let pid = getsockopt(socket, sockopt::PeerCredentials).map_or(0, |peer| peer.pid());
            let program = std::fs::read_to_string(format!("/proc/{pid}/comm")).unwrap_or_default();
            return format!("{}[{pid}]", program.trim_end().escape_debug());
        }
        let peer =
            socket.try_clone().and_then(|copy| TcpStream::from(OwnedFd::from(copy)).peer_addr());
        peer.map(|peer| peer.ip().to_canonical().to_string()).unwrap_or_default()
    }

    /// Hangs up after the answer. It blocks only for a long one.
    pub fn answer(self, answer: Result<&str, &Denial>) {
        self.line.finish(&Welcome::encode(answer));
    }

    pub fn accept(self, service: Service) -> io::Result<Connection> {
        let mut line = self.line;
        if !line.is_local {
            tune_tcp(&line.socket)?;
            line.send_now(&Welcome::encode(Ok("")), None)?;
            return Ok(Connection::Tcp(Stream::new(
                OwnedFd::from(line.socket).into(),
                line.cipher,
            )));
        }
        let (up_slots, down_slots) = match service {
            Service::Agent => (512, 128),
            Service::Shard(_) => (32, 512),
            Service::Core(_) => (256, 256),
            _ => (32, 128),
        };
        let (ring, memory) =
            RingEnd::create(Capacity { up_slots, down_slots }).inspect_err(|error| {
                let denial = Denial::Limit(format!("the node cannot make a ring: {error}"));
                _ = line.send_now(&Welcome::encode(Err(&denial)), None);
            })?;
        line.send_now(&Welcome::encode(Ok("")), Some(&memory))?;
        Ok(Connection::Ring(OwnedFd::from(line.socket).into(), ring))
    }

    /// For a handshake that has more steps.
    pub(crate) fn into_stream(self) -> io::Result<Stream> {
        self.line.into_stream()
    }
}

/// A connection that has sent the head of an HTTP request.
pub struct WebCall {
    pub proof: Proof,
    pub socket: TcpStream,
    pub cipher: Option<Cipher>,
    /// All that has come, decrypted.
    pub received: Vec<u8>,
}

impl WebCall {
    pub(crate) fn new(line: Line, received: Vec<u8>) -> io::Result<Self> {
        tune_tcp(&line.socket)?;
        Ok(Self {
            proof: line.proof(),
            socket: OwnedFd::from(line.socket).into(),
            cipher: line.cipher,
            received,
        })
    }
}
