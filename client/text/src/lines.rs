//! Splits input into lines of bounded length, and can tell whether the next one is there yet.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::fd::AsFd;

use anyhow::{Result, bail, ensure};
use encoding_rs::Encoding;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use crate::decode::Decoded;

const READ_BYTES: usize = 256 << 10;

#[derive(Debug, PartialEq, Eq)]
pub enum Next<'a> {
    /// Its number from 1, and its bytes without the line end. One past the limit may be cut
    /// short, but is still past it; nothing after it may be asked for.
    Line(u64, &'a [u8]),
    /// The input has no whole line just now. The next call waits for one.
    Idle,
    End,
}

pub trait Source: Read + Copy {
    /// Whether a read would return at once.
    fn is_readable(self) -> io::Result<bool>;
}

impl Source for &File {
    fn is_readable(self) -> io::Result<bool> {
        Ok(poll(&mut [PollFd::new(self.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO)? > 0)
    }
}

impl Source for &[u8] {
    fn is_readable(self) -> io::Result<bool> {
        Ok(true)
    }
}

pub struct Lines<S> {
    source: S,
    input: Decoded<S>,
    line_bytes_max: usize,
    buffer: Vec<u8>,
    /// `buffer[start..end]` is unread, and has no line end before `searched`.
    start: usize,
    searched: usize,
    end: usize,
    ended: bool,
    said_idle: bool,
    number: u64,
}

impl<S: Source> Lines<S> {
    /// Waits for the first line, and refuses input that does not consist of lines.
    pub fn open(
        source: S,
        encoding: Option<&'static Encoding>,
        line_bytes_max: usize,
    ) -> Result<Self> {
        let mut lines = Self {
            source,
            input: Decoded::new(source, encoding)?,
            line_bytes_max,
            buffer: Vec::new(),
            start: 0,
            searched: 0,
            end: 0,
            ended: false,
            said_idle: false,
            number: 0,
        };
        let line_end = loop {
            match lines.find_line_end() {
                Some(line_end) => break line_end,
                None => lines.fill()?,
            }
        };
        // A CR is data in a line that ends in LF, and at the very end of the input.
        if let [text @ .., last] = &lines.buffer[..line_end] {
            ensure!(
                *last == b'\n' || !text.contains(&b'\r'),
                "the input's lines end in CR alone. Pipe it through `tr '\\r' '\\n'`, \
                 or end it with LF if it is one record"
            );
        }
        Ok(lines)
    }

    pub fn read(&mut self) -> Result<Next<'_>> {
        let line_end = loop {
            if let Some(line_end) = self.find_line_end() {
                break line_end;
            }
            if !std::mem::take(&mut self.said_idle) && !self.source.is_readable()? {
                self.said_idle = true;
                return Ok(Next::Idle);
            }
            self.fill()?;
        };
        if line_end == self.start {
            return Ok(Next::End);
        }
        let line = &self.buffer[self.start..line_end];
        (self.start, self.searched, self.number) = (line_end, line_end, self.number + 1);
        let bare = line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n"));
        Ok(Next::Line(self.number, bare.unwrap_or(line)))
    }

    /// Where the next line ends in the buffer, unless more input is needed to tell.
    fn find_line_end(&mut self) -> Option<usize> {
        if let Some(at) = memchr::memchr(b'\n', &self.buffer[self.searched..self.end]) {
            return Some(self.searched + at + 1);
        }
        self.searched = self.end;
        let is_too_long = self.end - self.start > self.line_bytes_max + b"\r".len();
        (self.ended || is_too_long).then_some(self.end)
    }

    fn fill(&mut self) -> Result<()> {
        if self.start > 0 {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.searched, self.end, self.start) =
                (self.searched - self.start, self.end - self.start, 0);
        }
        self.buffer.resize(self.buffer.len().max(self.end + READ_BYTES), 0);
        match self.input.read(&mut self.buffer[self.end..]) {
            Ok(count) => (self.end, self.ended) = (self.end + count, count == 0),
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => bail!("cannot read line {}: {error}", self.number + 1),
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::fd::OwnedFd;

    use super::*;

    fn pipe_with(bytes: &[u8]) -> (File, io::PipeWriter) {
        let (reader, mut writer) = io::pipe().unwrap();
        writer.write_all(bytes).unwrap();
        (OwnedFd::from(reader).into(), writer)
    }

    /// The lines of a whole input, and then any error.
    fn read(input: &[u8], label: Option<&str>) -> Vec<Vec<u8>> {
        let (file, _) = pipe_with(input);
        let encoding = label.map(|label| crate::decode::encoding(label).unwrap());
        let mut said = Vec::new();
        let outcome = Lines::open(&file, encoding, 100).and_then(|mut lines| {
            loop {
                match lines.read()? {
                    Next::Line(_, line) => said.push(line.to_vec()),
                    Next::Idle => {}
                    Next::End => return Ok(()),
                }
            }
        });
        said.extend(outcome.err().map(|error| error.to_string().into_bytes()));
        said
    }

    fn utf16(text: &str, to_bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
        text.encode_utf16().flat_map(to_bytes).collect()
    }

    #[test]
    fn only_line_ends_and_a_leading_mark_are_dropped() {
        let expected: [&[u8]; 4] = [b"a", b"", b" \xff\rb", b"\xef\xbb\xbfc\r"];
        assert_eq!(read(b"\xef\xbb\xbfa\r\n\r\n \xff\rb\n\xef\xbb\xbfc\r", None), expected);
        for line in [&b"a"[..], b"a\r", b"\xff", b"\x1f\x8b", b"a\0b\0"] {
            assert_eq!(read(line, None), [line]);
        }
        assert_eq!(read(b"10%\r20%\nb\rc", None), [&b"10%\r20%"[..], b"b\rc"]);
        assert!(read(b"", None).is_empty() && read(b"\xff\xfe", None).is_empty());
    }

    #[test]
    fn a_mark_or_else_the_option_names_the_encoding() {
        let expected = ["", "crème", "b"].map(str::as_bytes);
        for (input, label) in [
            (utf16("\u{feff}\ncrème\r\nb", u16::to_le_bytes), None),
            (utf16("\u{feff}\ncrème\r\nb\n", u16::to_be_bytes), None),
            (utf16("\u{feff}\ncrème\r\nb", u16::to_be_bytes), Some("utf-16le")),
            (utf16("\ncrème\r\nb", u16::to_le_bytes), Some("utf-16le")),
            (b"\ncr\xe8me\r\nb".into(), Some("windows-1252")),
            ("\u{feff}\ncrème\r\nb".into(), Some("windows-1252")),
        ] {
            assert_eq!(read(&input, label), expected, "{input:?}");
        }
    }

    #[test]
    fn damaged_text_stops_at_its_line() {
        let error = "cannot read line 2: this is not UTF-16LE text. \
                     Mend it, or give the right --encoding";
        for damage in [&b"\0\xdcc\0\n\0"[..], b"c"] {
            let input = [&utf16("\u{feff}a\nb", u16::to_le_bytes), damage].concat();
            assert_eq!(read(&input, None), ["a", error].map(str::as_bytes));
        }
    }

    #[test]
    fn input_that_has_no_lines_is_refused_by_name() {
        for (input, label, cause) in [
            (b"one\rtwo\r".to_vec(), None, "CR alone"),
            (b"one\rtwo".to_vec(), None, "CR alone"),
            (b"one\r".repeat(100), None, "CR alone"),
            (utf16("\u{feff}one\rtwo\r", u16::to_le_bytes), None, "CR alone"),
            (b"\x1f\x8b\x08\0\n".to_vec(), None, "gzip"),
            (b"\x1f\x8b\x08\0\n".to_vec(), Some("latin1"), "gzip"),
            (b"\xff\xfe\0\0a\0\0\0".to_vec(), None, "UTF-32"),
        ] {
            let [error] = &read(&input, label)[..] else { panic!("{input:?}") };
            assert!(str::from_utf8(error).unwrap().contains(cause), "{input:?}");
        }
    }

    #[test]
    fn half_a_line_is_idle_and_an_endless_one_is_not_waited_for() {
        let (file, mut input) = pipe_with(b"one\ntw");
        let mut lines = Lines::open(&file, None, 10).unwrap();
        assert_eq!(lines.read().unwrap(), Next::Line(1, b"one"));
        assert_eq!(lines.read().unwrap(), Next::Idle);
        input.write_all(b"o\n0123456789abcdefg").unwrap();
        assert_eq!(lines.read().unwrap(), Next::Line(2, b"two"));
        assert_eq!(lines.read().unwrap(), Next::Line(3, b"0123456789abcdefg"));
    }

    #[test]
    fn neither_a_short_first_line_nor_half_a_character_is_waited_on() {
        for encoding in [None, Some(encoding_rs::WINDOWS_1252)] {
            let (file, _input) = pipe_with(b"1\n");
            let mut lines = Lines::open(&file, encoding, 10).unwrap();
            assert_eq!(lines.read().unwrap(), Next::Line(1, b"1"));
        }
        let (file, mut input) = pipe_with(b"\xff\xfe1\0\n\0");
        let mut lines = Lines::open(&file, None, 10).unwrap();
        assert_eq!(lines.read().unwrap(), Next::Line(1, b"1"));
        input.write_all(b"2").unwrap();
        assert_eq!(lines.read().unwrap(), Next::Idle);
        input.write_all(b"\0\n\0").unwrap();
        assert_eq!(lines.read().unwrap(), Next::Line(2, b"2"));
    }
}
