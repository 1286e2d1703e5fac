//! The calling side of the handshake. These calls block, so a core never makes them.

use std::io::{self, ErrorKind, IoSliceMut, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg};
use tailrace_wire::handshake::{Directory, Hello, Welcome};
use zerocopy::{FromZeros, IntoBytes};

use crate::Connection;
use crate::connection::{at_ring_socket, tune_tcp};
use crate::ring::RingEnd;

/// Asks the node at `address` who it is, and for its map.
pub fn directory(address: &str, timeout: Duration) -> io::Result<Directory> {
    let (_, text) = greet_tcp(address, &Hello::directory(), timeout)?;
    parse_directory(&text)
}

/// The same, of the first node that answers among addresses with commas between them. One that
/// is slow to answer does not keep the next from being asked.
pub fn any_directory(addresses: &str, timeout: Duration) -> io::Result<Directory> {
    const HEAD_START: Duration = Duration::from_millis(100);
    let (answer, answers) = mpsc::channel();
    let mut causes = Vec::new();
    let mut take = |(address, result): (String, io::Result<Directory>)| {
        result.map_err(|error| causes.push(format!("{address}: {error}"))).ok()
    };
    for address in addresses.split(',').map(|address| address.trim().to_owned()) {
        let answer = answer.clone();
        thread::Builder::new()
            .spawn(move || answer.send((address.clone(), directory(&address, timeout))).ok())?;
        if let Some(directory) = answers.recv_timeout(HEAD_START).ok().and_then(&mut take) {
            return Ok(directory);
        }
    }
    drop(answer);
    let directory = answers.into_iter().find_map(take);
    directory.ok_or_else(|| {
        io::Error::other(format!("no Tailrace node answers at {}", causes.join("; nor at ")))
    })
}

/// The same, of the node on this host whose data is in `dir`.
pub fn local_directory(dir: &Path, timeout: Duration) -> io::Result<Directory> {
    let (_, text, _) = greet_local(dir, &Hello::directory(), timeout)?;
    parse_directory(&text)
}

pub fn tcp(address: &str, hello: &Hello, timeout: Duration) -> io::Result<TcpStream> {
    greet_tcp(address, hello, timeout).map(|(stream, _)| stream)
}

/// A ring to the node on this host whose data is in `dir`.
pub fn ring(dir: &Path, hello: &Hello, timeout: Duration) -> io::Result<Connection> {
    let (socket, memory) = ring_memory(dir, hello, timeout)?;
    Ok(Connection::Ring(socket, RingEnd::attach(memory)?))
}

/// Like [`ring`], but leaves the memory unmapped.
pub fn ring_memory(
    dir: &Path,
    hello: &Hello,
    timeout: Duration,
) -> io::Result<(UnixStream, OwnedFd)> {
    let (socket, _, memory) = greet_local(dir, hello, timeout)?;
    Ok((socket, memory.ok_or(io::Error::other("the node's ring did not arrive"))?))
}

fn parse_directory(text: &str) -> io::Result<Directory> {
    let directory: Directory = serde_json::from_str(text)?;
    directory.map.check().map_err(io::Error::other)?;
    Ok(directory)
}

pub(crate) fn connect(address: &str, timeout: Duration) -> io::Result<TcpStream> {
    let mut stream = Err(io::Error::other("the name has no address"));
    for address in address.to_socket_addrs()? {
        stream = stream.or_else(|_| TcpStream::connect_timeout(&address, timeout));
    }
    let stream = stream?;
    tune_tcp(&stream)?;
    stream.set_read_timeout(Some(timeout))?;
    Ok(stream)
}

fn greet_tcp(address: &str, hello: &Hello, timeout: Duration) -> io::Result<(TcpStream, String)> {
    let mut stream = connect(address, timeout)?;
    stream.write_all(hello.as_bytes())?;
    let text = welcome(&mut stream, usize::MAX)?;
    Ok((stream, text))
}

#[allow(unsafe_code)]
fn greet_local(
    dir: &Path,
    hello: &Hello,
    timeout: Duration,
) -> io::Result<(UnixStream, String, Option<OwnedFd>)> {
    let mut socket = at_ring_socket(dir, |path| UnixStream::connect(path))?;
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
        ErrorKind::UnexpectedEof => io::Error::other("it closed the connection without an answer"),
        _ => error,
    }
}
