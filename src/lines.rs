//! Splits input into lines of bounded length, and can tell whether the next one is there yet.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::fd::AsFd;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

const READ_BYTES: usize = 256 << 10;
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

#[derive(Debug, PartialEq, Eq)]
pub enum Next<'a> {
    /// Its number from 1, and its bytes without the line end. One past the limit may be cut
    /// short, but is still past it; nothing after it may be asked for.
    Line(u64, &'a [u8]),
    /// The input has no whole line just now. The next call waits for one.
    Idle,
    End,
}

pub struct Lines {
    input: File,
    line_bytes_max: usize,
    buffer: Vec<u8>,
    /// `buffer[start..end]` is unread, and has no line end before `searched`.
    start: usize,
    searched: usize,
    end: usize,
    ended: bool,
    said_idle: bool,
    number: u64,
    bytes_read: u64,
}

impl Lines {
    pub fn new(input: File, line_bytes_max: usize) -> Self {
        Self {
            input,
            line_bytes_max,
            buffer: Vec::new(),
            start: 0,
            searched: 0,
            end: 0,
            ended: false,
            said_idle: false,
            number: 0,
            bytes_read: 0,
        }
    }

    pub fn bytes_read(&self) -> u64 {
        self.bytes_read
    }

    pub fn next(&mut self) -> io::Result<Next<'_>> {
        let line_end = loop {
            if let Some(at) = memchr::memchr(b'\n', &self.buffer[self.searched..self.end]) {
                break self.searched + at + 1;
            }
            self.searched = self.end;
            let slack = BYTE_ORDER_MARK.len() + 1;
            if self.ended || self.end - self.start > self.line_bytes_max + slack {
                break self.end;
            }
            if !std::mem::take(&mut self.said_idle) && !self.is_readable()? {
                self.said_idle = true;
                return Ok(Next::Idle);
            }
            self.fill()?;
        };
        if line_end == self.start {
            return Ok(Next::End);
        }
        let mut line = &self.buffer[self.start..line_end];
        (self.start, self.searched, self.number) = (line_end, line_end, self.number + 1);
        if self.number == 1 {
            line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line);
        }
        let bare = line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n"));
        Ok(Next::Line(self.number, bare.unwrap_or(line)))
    }

    fn is_readable(&self) -> io::Result<bool> {
        Ok(poll(&mut [PollFd::new(self.input.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO)? > 0)
    }

    fn fill(&mut self) -> io::Result<()> {
        if self.start > 0 {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.searched, self.end, self.start) =
                (self.searched - self.start, self.end - self.start, 0);
        }
        self.buffer.resize(self.buffer.len().max(self.end + READ_BYTES), 0);
        match self.input.read(&mut self.buffer[self.end..]) {
            Ok(count) => {
                (self.end, self.ended) = (self.end + count, count == 0);
                self.bytes_read += count as u64;
                Ok(())
            }
            Err(error) if error.kind() == ErrorKind::Interrupted => Ok(()),
            Err(error) => Err(error),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::fd::OwnedFd;

    use super::*;

    fn piped(limit: usize) -> (Lines, io::PipeWriter) {
        let (reader, writer) = io::pipe().unwrap();
        (Lines::new(OwnedFd::from(reader).into(), limit), writer)
    }

    #[test]
    fn only_line_ends_and_a_leading_mark_are_dropped() {
        let (mut lines, mut input) = piped(100);
        input.write_all(b"\xef\xbb\xbfa\r\n\r\n \xff\rb\n\xef\xbb\xbfc\r").unwrap();
        drop(input);
        let expected: [&[u8]; 4] = [b"a", b"", b" \xff\rb", b"\xef\xbb\xbfc\r"];
        for (number, line) in (1..).zip(expected) {
            assert_eq!(lines.next().unwrap(), Next::Line(number, line));
        }
        assert_eq!(lines.next().unwrap(), Next::End);
    }

    #[test]
    fn half_a_line_is_idle_and_an_endless_one_is_not_waited_for() {
        let (mut lines, mut input) = piped(10);
        input.write_all(b"one\ntw").unwrap();
        assert_eq!(lines.next().unwrap(), Next::Line(1, b"one"));
        assert_eq!(lines.next().unwrap(), Next::Idle);
        input.write_all(b"o\n0123456789abcdefg").unwrap();
        assert_eq!(lines.next().unwrap(), Next::Line(2, b"two"));
        assert_eq!(lines.next().unwrap(), Next::Line(3, b"0123456789abcdefg"));
    }
}
