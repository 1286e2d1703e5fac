//! A server that echoes messages of 128 bytes, and the ways to wait for a socket.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::thread;

use serde::{Deserialize, Serialize};

pub const MESSAGE_BYTES: usize = 128;

type Message = [u8; MESSAGE_BYTES];

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Wait {
    Block,
    /// Spin, and yield the CPU between looks.
    Yield,
}

pub fn receive(stream: &mut TcpStream, message: &mut Message) -> io::Result<()> {
    let mut received = 0;
    while received < message.len() {
        match stream.read(&mut message[received..]) {
            Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
            Ok(count) => received += count,
            Err(error) if error.kind() == ErrorKind::WouldBlock => thread::yield_now(),
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

pub fn prepare(stream: &TcpStream, wait: Wait) -> io::Result<()> {
    stream.set_nodelay(true).and_then(|()| stream.set_nonblocking(wait == Wait::Yield))
}

/// Until the other end hangs up. It answers all that has come with one send.
pub fn echo(mut stream: TcpStream, wait: Wait) -> io::Result<()> {
    prepare(&stream, wait)?;
    let (mut bytes, mut unsent) = (vec![0; 64 << 10], 0..0);
    loop {
        let moved = match unsent.is_empty() {
            true => stream.read(&mut bytes).inspect(|&count| unsent = 0..count),
            false => stream.write(&bytes[unsent.clone()]).inspect(|count| unsent.start += count),
        };
        match moved {
            Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
            Err(error) if error.kind() == ErrorKind::WouldBlock => thread::yield_now(),
            moved => _ = moved?,
        }
    }
}
