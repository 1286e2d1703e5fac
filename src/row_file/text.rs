//! Splits input into numbered lines of UTF-8 that end in LF, CRLF or CR.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader, ErrorKind, Read};
use std::mem::take;

use anyhow::{Error, Result, anyhow, bail, ensure};
use tailrace_text::decode::Decoded;

use super::{ROW_BYTES_MAX, too_long};

const READ_BYTES: usize = 256 << 10;
/// Leaves room for padding that is no part of the row.
const LINE_BYTES_MAX: usize = 2 * ROW_BYTES_MAX;

#[derive(Clone, Default)]
pub struct Line {
    /// From 1.
    pub number: u64,
    /// How the line before this one ended. Whether a CR has an LF is known only by this line.
    pub break_before: &'static str,
    /// Without its end.
    pub raw: String,
}

impl Line {
    /// Joined files may have a byte-order mark on any line.
    pub fn text(&self) -> &str {
        self.raw.trim_start_matches('\u{feff}')
    }
}

pub struct Text<R> {
    input: BufReader<Decoded<R>>,
    line: Line,
    /// The lines that come again before any more input.
    unread: VecDeque<Line>,
    lines_read: u64,
    after_return: bool,
    ended: bool,
    /// The first line with U+FFFD, which an earlier conversion leaves for what it could not read.
    damaged: Option<u64>,
}

impl<R: Read> Text<R> {
    pub fn new(input: Decoded<R>) -> Self {
        Self {
            input: BufReader::with_capacity(READ_BYTES, input),
            line: Line::default(),
            unread: VecDeque::new(),
            lines_read: 0,
            after_return: false,
            ended: false,
            damaged: None,
        }
    }

    pub fn line(&self) -> &Line {
        &self.line
    }

    /// Has `advance` go through the latest `lines` again.
    pub fn unread(&mut self, lines: Vec<Line>) {
        lines.into_iter().rev().for_each(|line| self.unread.push_front(line));
    }

    /// Whether some of the next line has arrived already.
    pub fn has_more(&self) -> bool {
        let bytes = self.input.buffer();
        let bytes = bytes.strip_prefix(b"\n").filter(|_| self.after_return).unwrap_or(bytes);
        !self.unread.is_empty() || !bytes.is_empty()
    }

    /// Moves to the next line, and says whether there is one.
    pub fn advance(&mut self) -> Result<bool> {
        if let Some(line) = self.unread.pop_front() {
            self.line = line;
            return Ok(true);
        }
        let mut line = take(&mut self.line.raw).into_bytes();
        line.clear();
        self.lines_read += 1;
        let number = self.lines_read;
        let mut break_before = if self.after_return { "\r" } else { "\n" };
        while !self.ended {
            let bytes = match self.input.fill_buf() {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                Err(error) => bail!("cannot read line {number}: {error}"),
                Ok(bytes) => bytes,
            };
            self.ended = bytes.is_empty();
            if take(&mut self.after_return) && bytes.starts_with(b"\n") {
                break_before = "\r\n";
                self.input.consume(1);
                continue;
            }
            let end = memchr::memchr2(b'\n', b'\r', bytes);
            line.extend_from_slice(&bytes[..end.unwrap_or(bytes.len())]);
            self.after_return = end.is_some_and(|end| bytes[end] == b'\r');
            let used = end.map_or(bytes.len(), |end| end + 1);
            self.input.consume(used);
            if line.len() > LINE_BYTES_MAX {
                refuse_array(&line, number)?;
                return Err(too_long(number));
            }
            if end.is_some() {
                break;
            }
        }
        let raw = String::from_utf8(line).map_err(|_| not_utf8(number))?;
        if !raw.is_ascii() && raw.contains(char::REPLACEMENT_CHARACTER) {
            self.damaged.get_or_insert(number);
        }
        self.line = Line { number, break_before, raw };
        Ok(!self.ended || !self.line.raw.is_empty())
    }

    pub fn note(&self) -> Option<String> {
        let line = self.damaged?;
        Some(format!("line {line} is the first with U+FFFD, which stands for a damaged character"))
    }
}

pub fn not_utf8(line: u64) -> Error {
    anyhow!(
        "line {line}: this is not UTF-8 text. Give its --encoding, such as windows-1252 or \
         utf-16le, or save the file as CSV or JSON Lines in UTF-8"
    )
}

/// A title or a column name may be in brackets too, so look at what follows.
pub fn is_array(line: &[u8]) -> bool {
    let inside = line.trim_ascii_start().strip_prefix(b"[").map(<[u8]>::trim_ascii_start);
    matches!(inside, Some([] | [b'{' | b'[' | b']' | b'"', ..]))
}

pub fn refuse_array(line: &[u8], number: u64) -> Result<()> {
    ensure!(
        !is_array(line),
        "line {number}: this is a JSON array. Put one object on each line, as `jq -c '.[]'` does"
    );
    Ok(())
}
