//! The calling side of the handshake. These calls block, so a core never makes them.

use std::io::{self, ErrorKind, IoSliceMut, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::socket::{ControlMessageOwned, MsgFlags, getsockopt, recvmsg, sockopt};
use nix::unistd::geteuid;
use tailrace_wire::NodeStatus;
use tailrace_wire::handshake::{Denial, Hello, Welcome};
use zerocopy::{FromZeros, IntoBytes};

use crate::Connection;
use crate::connection::{at_ring_socket, tune_tcp};
use crate::entrance::GRACE;
use crate::ring::RingEnd;
use crate::tls::{Credentials, Stream};

/// Asks the node at `address` who it is, and for its map.
pub fn status(
    address: &str,
    credentials: &Credentials,
    timeout: Duration,
) -> io::Result<NodeStatus> {
    parse_status(&ask(address, &Hello::status(), credentials, timeout)?)
}

/// The answer of a service that has only one. A node that is crowded may hang up on a caller that is
/// slow, so that tries again.
pub fn ask(
    address: &str,
    hello: &Hello,
    credentials: &Credentials,
    timeout: Duration,
) -> io::Result<String> {
    let hung_up = [ErrorKind::ConnectionAborted, ErrorKind::ConnectionReset, ErrorKind::BrokenPipe];
    let start = Instant::now();
    loop {
        let began = Instant::now();
        match greet_tcp(address, hello, credentials, timeout) {
            Err(error)
                if hung_up.contains(&error.kind())
                    && began.elapsed() > GRACE
                    && start.elapsed() < timeout => {}
            result => return result.map(|(_, text)| text),
        }
    }
}

/// The status of the first node that answers, among addresses with commas between them. One that
/// is slow to answer does not keep the next from being asked.
pub fn any_status(
    addresses: &str,
    credentials: &Credentials,
    timeout: Duration,
) -> Result<NodeStatus, Denial> {
    const HEAD_START: Duration = Duration::from_millis(100);
    let (answer, answers) = mpsc::channel();
    let (mut causes, mut forbidden) = (Vec::new(), None);
    let mut take = |(address, result): (String, io::Result<NodeStatus>)| {
        let note = |error: io::Error| match error.into() {
            Denial::Forbidden(why) => _ = forbidden.get_or_insert(format!("{address}: {why}")),
            denial => causes.push(format!("{address}: {denial}")),
        };
        result.map_err(note).ok()
    };
    for address in addresses.split(',').map(|address| address.trim().to_owned()) {
        let (answer, credentials) = (answer.clone(), credentials.clone());
        let ask =
            move || answer.send((address.clone(), status(&address, &credentials, timeout))).ok();
        thread::Builder::new().spawn(ask)?;
        if let Some(node_status) = answers.recv_timeout(HEAD_START).ok().and_then(&mut take) {
            return Ok(node_status);
        }
    }
    drop(answer);
    let node_status = answers.into_iter().find_map(take);
    node_status.ok_or_else(|| match forbidden {
        Some(why) => Denial::Forbidden(format!("no access to the node at {why}")),
        None => Denial::Absent(format!("no Tailrace node answers at {}", causes.join("; nor at "))),
    })
}

/// That of the node on this host whose data is in `dir`. It sends no token, since the node may be
/// another cluster's.
pub fn local_status(dir: &Path, timeout: Duration) -> io::Result<NodeStatus> {
    let (_, text, _) = greet_local(dir, &Hello::status(), timeout)?;
    parse_status(&text)
}

pub fn tcp(
    address: &str,
    hello: &Hello,
    credentials: &Credentials,
    timeout: Duration,
) -> io::Result<Stream> {
    greet_tcp(address, hello, credentials, timeout).map(|(stream, _)| stream)
}

/// A ring to the node on this host whose data is in `dir`.
pub fn ring(
    dir: &Path,
    hello: &Hello,
    credentials: &Credentials,
    timeout: Duration,
) -> io::Result<Connection> {
    let (socket, memory) = ring_memory(dir, &credentials.sign(*hello), timeout)?;
    Ok(Connection::Ring(socket, RingEnd::attach(memory)?))
}

/// Like [`ring()`], but leaves the memory unmapped.
pub fn ring_memory(
    dir: &Path,
    hello: &Hello,
    timeout: Duration,
) -> io::Result<(UnixStream, OwnedFd)> {
    let (socket, _, memory) = greet_local(dir, hello, timeout)?;
    Ok((socket, memory.ok_or(io::Error::other("the node's ring did not arrive"))?))
}

fn parse_status(text: &str) -> io::Result<NodeStatus> {
    let node_status: NodeStatus = serde_json::from_str(text)?;
    node_status.map.check().map_err(io::Error::other)?;
    Ok(node_status)
}

/// A connection that is ready for `hello`.
pub(crate) fn connect(
    address: &str,
    hello: &Hello,
    credentials: &Credentials,
    timeout: Duration,
) -> io::Result<Stream> {
    let mut socket = Err(io::Error::other("the name has no address"));
    for address in address.to_socket_addrs()? {
        socket = socket.or_else(|_| TcpStream::connect_timeout(&address, timeout));
    }
    let socket = socket?;
    tune_tcp(&socket)?;
    socket.set_read_timeout(Some(timeout))?;
    let mut stream = Stream::new(socket, credentials.call(hello).map_err(io::Error::other)?);
    stream.shake().map_err(explain).map(|()| stream)
}

fn greet_tcp(
    address: &str,
    hello: &Hello,
    credentials: &Credentials,
    timeout: Duration,
) -> io::Result<(Stream, String)> {
    let mut stream = connect(address, hello, credentials, timeout)?;
    // A node that has turned our certificate down has said so before it hung up.
    let sent = stream.write_all(credentials.sign(*hello).as_bytes());
    let text = welcome(&mut stream, usize::MAX)?;
    sent.map(|()| (stream, text))
}

#[allow(unsafe_code)]
fn greet_local(
    dir: &Path,
    hello: &Hello,
    timeout: Duration,
) -> io::Result<(UnixStream, String, Option<OwnedFd>)> {
    let mut socket = at_ring_socket(dir, |path| UnixStream::connect(path))?;
    if !hello.token.is_none() && may_be_planted(&socket, dir)? {
        let why =
            "no token is sent there: another user listens, below a directory that all may write to";
        return Err(io::Error::new(ErrorKind::PermissionDenied, why));
    }
    socket.set_read_timeout(Some(timeout))?;
    socket.write_all(hello.as_bytes())?;

    // The memory comes with the first byte.
    let (mut first, mut space) = ([0], nix::cmsg_space!(RawFd));
    let mut into = [IoSliceMut::new(&mut first)];
    let flags = MsgFlags::MSG_CMSG_CLOEXEC;
    let message = recvmsg::<()>(socket.as_raw_fd(), &mut into, Some(&mut space), flags)
        .map_err(|errno| explain(errno.into()))?;
    let mut memory = None;
    for control in message.cmsgs()? {
        if let ControlMessageOwned::ScmRights(fds) = control {
            for fd in fds {
                // SAFETY: the kernel has just made this descriptor for us.
                memory = Some(unsafe { OwnedFd::from_raw_fd(fd) });
            }
        }
    }
    let text = welcome(&mut first.chain(&socket), usize::MAX)?;
    Ok((socket, text, memory))
}

/// A ring socket shows no certificate, so its place has to vouch for it.
fn may_be_planted(socket: &UnixStream, dir: &Path) -> io::Result<bool> {
    let user = getsockopt(socket, sockopt::PeerCredentials)?.uid();
    Ok(user != 0 && user != geteuid().as_raw() && is_open_to_all(dir))
}

fn is_open_to_all(dir: &Path) -> bool {
    dir.ancestors().any(|path| path.metadata().is_ok_and(|metadata| metadata.mode() & 0o002 != 0))
}

pub(crate) fn welcome(stream: &mut impl Read, text_bytes_max: usize) -> io::Result<String> {
    let mut head = Welcome::new_zeroed();
    stream.read_exact(head.as_mut_bytes()).map_err(explain)?;
    let text_bytes = head.text_bytes().map_err(io::Error::other)?;
    if text_bytes > text_bytes_max {
        return Err(io::Error::other("its answer is too long"));
    }
    let mut text = vec![0; text_bytes];
    stream.read_exact(&mut text).map_err(explain)?;
    let text = String::from_utf8_lossy(&text).into_owned();
    head.decode(text).map_err(io::Error::other)
}

fn explain(error: io::Error) -> io::Error {
    match error.kind() {
        ErrorKind::WouldBlock => io::Error::new(ErrorKind::TimedOut, "it did not answer in time"),
        ErrorKind::UnexpectedEof => io::Error::new(
            ErrorKind::ConnectionAborted,
            "it closed the connection without an answer",
        ),
        _ => error,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn anyone_could_have_made_a_directory_below_tmp() {
        assert!(is_open_to_all(Path::new("/tmp/cluster/node-1")));
        assert!(!is_open_to_all(Path::new("/var/lib/tailrace")));
    }
}
