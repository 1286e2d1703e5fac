//! Sending 128 bytes to some servers, and waiting until all have echoed them.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;

use anyhow::{Result, ensure};
use tailrace_load::Workload;

use crate::Options;
use crate::echo::{MESSAGE_BYTES, Wait, echo, prepare, receive};
use crate::load::Load;
use crate::measure::{Timing, time};
use crate::site::{Job, Server};

/// One message at a time.
pub fn fan_out(options: &Options, servers: usize, wait: Wait) -> Result<Timing> {
    with_servers(options, servers, wait, |mut streams| {
        let mut message = [7; _];
        time(options.duration, move || {
            streams.iter_mut().try_for_each(|stream| stream.write_all(&message))?;
            Ok(streams.iter_mut().try_for_each(|stream| receive(stream, &mut message))?)
        })
    })
}

/// To two servers, at the pace of `load`. All messages that are due leave with one send.
pub fn pipelined_fan_out(options: &Options, load: Load, wait: Wait) -> Result<Timing> {
    with_servers(options, 2, wait, |streams| {
        streams.iter().try_for_each(|stream| stream.set_nonblocking(true))?;
        let links = streams.into_iter().map(|stream| (stream, 0, 0)).collect();
        load.drive(Pipelined {
            links,
            started: 0,
            waited: 0,
            bytes: vec![7; 64 << 10],
            failure: None,
        })
    })
}

/// On loopback the servers are threads, which spares the floor the switches between address spaces.
fn with_servers(
    options: &Options,
    servers: usize,
    wait: Wait,
    run: impl FnOnce(Vec<TcpStream>) -> Result<Timing>,
) -> Result<Timing> {
    let (listener, mut remote) = (TcpListener::bind("127.0.0.1:0")?, Vec::new());
    thread::scope(|scope| {
        let mut streams = Vec::new();
        for index in 0..servers {
            if options.is_on_loopback() {
                streams.push(TcpStream::connect(listener.local_addr()?)?);
                let (far, _) = listener.accept()?;
                scope.spawn(move || echo(far, wait));
            } else {
                remote.push(Server::start(options, index, Job::Echo(wait))?);
                streams.push(TcpStream::connect(&remote[index].greeting)?);
            }
            prepare(&streams[index], wait)?;
        }
        run(streams)
    })
}

struct Pipelined {
    /// Each with the bytes that it has sent, and received.
    links: Vec<(TcpStream, usize, usize)>,
    /// In bytes too.
    started: usize,
    waited: usize,
    bytes: Vec<u8>,
    failure: Option<anyhow::Error>,
}

impl Pipelined {
    fn has_echo(&self) -> bool {
        self.links.iter().all(|&(.., received)| received >= self.waited + MESSAGE_BYTES)
    }

    fn exchange(&mut self) -> Result<()> {
        let count = |moved: io::Result<usize>| match moved {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(0),
            moved => {
                ensure!(!matches!(moved, Ok(0)), "the echo server has hung up");
                Ok(moved?)
            }
        };
        for (stream, sent, _) in self.links.iter_mut().filter(|(_, sent, _)| *sent < self.started) {
            *sent +=
                count(stream.write(&self.bytes[..self.bytes.len().min(self.started - *sent)]))?;
        }
        for (stream, _, received) in
            self.links.iter_mut().filter(|(_, sent, received)| received < sent)
        {
            *received += count(stream.read(&mut self.bytes))?;
        }
        Ok(())
    }
}

impl Workload for Pipelined {
    fn start(&mut self) -> Result<()> {
        self.started += MESSAGE_BYTES;
        Ok(())
    }

    fn is_done(&mut self) -> bool {
        if !self.has_echo() && self.failure.is_none() {
            self.failure = self.exchange().err();
        }
        self.has_echo() || self.failure.is_some()
    }

    fn wait(&mut self) -> Result<usize> {
        while !self.is_done() {
            thread::yield_now();
        }
        self.waited += MESSAGE_BYTES;
        self.failure.take().map_or(Ok(MESSAGE_BYTES), Err)
    }

    fn close(self) -> Result<()> {
        Ok(())
    }
}
