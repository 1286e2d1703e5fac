//! Sending 128 bytes to some servers, and waiting until all have echoed them.

use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::thread;

use anyhow::Result;

use crate::Options;
use crate::echo::{Wait, echo, prepare, receive};
use crate::measure::{Timing, time};
use crate::site::{Job, Server};

/// On loopback the servers are threads, which spares the floor the switches between address spaces.
pub fn fan_out(options: &Options, servers: usize, wait: Wait) -> Result<Timing> {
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
        let mut message = [7; _];
        time(options.duration, move || {
            streams.iter_mut().try_for_each(|stream| stream.write_all(&message))?;
            Ok(streams.iter_mut().try_for_each(|stream| receive(stream, &mut message))?)
        })
    })
}
