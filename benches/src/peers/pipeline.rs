//! A connection to a peer with many requests in flight.

use std::io::Write;
use std::net::TcpStream;
use std::os::fd::AsRawFd;
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use nix::errno::Errno;
use nix::sys::socket::{MsgFlags, recv};
use tailrace_harness::PATIENCE;
use tailrace_load::{Pace, Workload};

use crate::echo::Wait;
use crate::load::Load;
use crate::measure::Timing;

const INPUT_BYTES: usize = 1 << 20;

pub trait Protocol {
    /// Writes as many of the requests that are due as may go now, and returns their number.
    fn send(&mut self, due: usize, output: &mut Vec<u8>) -> usize;

    /// Takes the first message of `input`, if all of it is there. Returns its length, and how many
    /// requests it completes. An answer that is no success is an error.
    fn receive(&mut self, input: &[u8], output: &mut Vec<u8>) -> Result<Option<(usize, usize)>>;
}

/// The first line with its end.
pub fn line(input: &[u8]) -> Option<&[u8]> {
    input.iter().position(|&byte| byte == b'\n').map(|end| &input[..=end])
}

/// Runs a load on a new connection, which begins with `greeting`. Tailrace's client spins before it
/// sleeps, so with one request in flight a peer's gets the better of both ways to wait.
pub fn run<P: Protocol>(
    address: &str,
    greeting: &[u8],
    load: Load,
    protocol: impl Fn() -> P,
) -> Result<Timing> {
    let waits = if matches!(load.pace, Pace::InFlight(1)) { 2 } else { 1 };
    load.best_of(&[Wait::Block, Wait::Yield][..waits], |load, &wait| {
        let stream = TcpStream::connect(address)?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        let (input, output) = (vec![0; INPUT_BYTES], greeting.into());
        let mut pipeline = Pipeline {
            stream,
            protocol: protocol(),
            wait,
            input,
            filled: 0,
            output,
            due: 1,
            done: 0,
            failure: None,
        };
        pipeline.wait()?;
        // Redis may answer its first request before its replica is fed, and the next then takes up to a second.
        pipeline.start()?;
        pipeline.wait()?;
        load.drive(pipeline)
    })
}

struct Pipeline<P> {
    stream: TcpStream,
    protocol: P,
    wait: Wait,
    input: Vec<u8>,
    filled: usize,
    output: Vec<u8>,
    /// Requests that have been started and not sent.
    due: usize,
    /// Those that are complete and have not been waited for.
    done: usize,
    failure: Option<anyhow::Error>,
}

impl<P: Protocol> Pipeline<P> {
    fn exchange(&mut self, wait: Wait) -> Result<()> {
        self.due -= self.protocol.send(self.due, &mut self.output);
        self.stream.write_all(&self.output)?;
        self.output.clear();
        let flags = if wait == Wait::Block { MsgFlags::empty() } else { MsgFlags::MSG_DONTWAIT };
        self.filled += match recv(self.stream.as_raw_fd(), &mut self.input[self.filled..], flags) {
            Ok(0) => bail!("the peer has hung up"),
            Err(Errno::EAGAIN | Errno::EINTR) => return Ok(()),
            received => received.context("cannot receive from the peer")?,
        };
        let mut taken = 0;
        while let Some((bytes, done)) =
            self.protocol.receive(&self.input[taken..self.filled], &mut self.output)?
        {
            taken += bytes;
            self.done += done;
        }
        self.input.copy_within(taken..self.filled, 0);
        self.filled -= taken;
        Ok(())
    }
}

impl<P: Protocol> Workload for Pipeline<P> {
    fn start(&mut self) -> Result<()> {
        self.due += 1;
        Ok(())
    }

    fn is_done(&mut self) -> bool {
        if self.done == 0 && self.failure.is_none() {
            self.failure = self.exchange(Wait::Yield).err();
        }
        self.done > 0 || self.failure.is_some()
    }

    fn wait(&mut self) -> Result<usize> {
        self.failure.take().map_or(Ok(()), Err)?;
        let mut began = None;
        while self.done == 0 {
            self.exchange(self.wait)?;
            if self.done == 0 {
                let waited = began.get_or_insert_with(Instant::now).elapsed();
                ensure!(waited < PATIENCE, "the peer does not answer");
                if self.wait == Wait::Yield {
                    thread::yield_now();
                }
            }
        }
        self.done -= 1;
        Ok(0)
    }

    fn close(self) -> Result<()> {
        Ok(())
    }
}
