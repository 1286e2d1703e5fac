//! A connection to a peer, which waits for answers asleep or awake.

use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::thread;

use crate::echo::Wait;

pub struct Patient(TcpStream);

impl Read for Patient {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.0.read(buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => thread::yield_now(),
                result => return result,
            }
        }
    }
}

pub struct Socket {
    pub input: BufReader<Patient>,
    /// What the next [`send`](Self::send) writes.
    pub output: Vec<u8>,
}

impl Socket {
    pub fn connect(address: &str) -> io::Result<Self> {
        let stream = TcpStream::connect(address)?;
        stream.set_nodelay(true)?;
        Ok(Self { input: BufReader::new(Patient(stream)), output: Vec::new() })
    }

    /// With [`Wait::Yield`], a request has to fit the kernel's buffer.
    pub fn set_wait(&mut self, wait: Wait) -> io::Result<()> {
        self.input.get_ref().0.set_nonblocking(wait == Wait::Yield)
    }

    pub fn send(&mut self) -> io::Result<()> {
        self.input.get_mut().0.write_all(&self.output)?;
        self.output.clear();
        Ok(())
    }
}
