//! Sending 128 bytes to some servers on loopback, and waiting until all have echoed them.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use anyhow::Result;

use crate::measure::{Timing, time};

type Message = [u8; 128];

#[derive(Clone, Copy, PartialEq)]
pub enum Wait {
    Block,
    /// Spin, and yield the CPU between looks.
    Yield,
}

fn receive(stream: &mut TcpStream, message: &mut Message) -> io::Result<()> {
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

pub fn fan_out(servers: usize, wait: Wait, duration: Duration) -> Result<Timing> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    thread::scope(|scope| {
        let mut streams = Vec::new();
        for _ in 0..servers {
            let (near, (mut far, _)) =
                (TcpStream::connect(listener.local_addr()?)?, listener.accept()?);
            for stream in [&near, &far] {
                stream.set_nodelay(true)?;
                stream.set_nonblocking(wait == Wait::Yield)?;
            }
            streams.push(near);
            scope.spawn(move || {
                let mut message = [0; _];
                while receive(&mut far, &mut message).and_then(|()| far.write_all(&message)).is_ok()
                {
                }
            });
        }
        let mut message = [7; _];
        time(duration, move || {
            streams.iter_mut().try_for_each(|stream| stream.write_all(&message))?;
            Ok(streams.iter_mut().try_for_each(|stream| receive(stream, &mut message))?)
        })
    })
}
