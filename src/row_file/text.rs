//! Splits input into numbered lines of UTF-8 that end in LF, CRLF or CR.

use std::io::{BufRead, BufReader, ErrorKind, Read};
use std::mem::take;

use anyhow::{Error, Result, anyhow, bail};
use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};

use super::{ROW_BYTES_MAX, json, too_long};

const READ_BYTES: usize = 256 << 10;
/// Leaves room for padding that is no part of the row.
const LINE_BYTES_MAX: usize = 2 * ROW_BYTES_MAX;

pub struct Text<R> {
    input: BufReader<DecodeReaderBytes<R, Vec<u8>>>,
    line: String,
    number: u64,
    after_return: bool,
    ended: bool,
    repeat: bool,
    /// The first line with U+FFFD, which is also what broken UTF-16 is decoded to.
    damaged: Option<u64>,
}

impl<R: Read> Text<R> {
    pub fn new(input: R) -> Self {
        let decoded =
            DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
        Self {
            input: BufReader::with_capacity(READ_BYTES, decoded),
            line: String::new(),
            number: 0,
            after_return: false,
            ended: false,
            repeat: false,
            damaged: None,
        }
    }

    /// The current line, without its end. Joined files may have a byte-order mark on any line.
    pub fn line(&self) -> &str {
        self.line.trim_start_matches('\u{feff}')
    }

    pub fn number(&self) -> u64 {
        self.number
    }

    /// Makes the next `advance` stay on this line.
    pub fn repeat(&mut self) {
        self.repeat = !self.line.is_empty();
    }

    /// Moves to the next line, and says whether there is one.
    pub fn advance(&mut self) -> Result<bool> {
        if take(&mut self.repeat) {
            return Ok(true);
        }
        let mut line = take(&mut self.line).into_bytes();
        line.clear();
        self.number += 1;
        while !self.ended {
            let bytes = match self.input.fill_buf() {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                Err(error) => bail!("line {}: cannot read it: {error}", self.number),
                Ok(bytes) => bytes,
            };
            self.ended = bytes.is_empty();
            let start = usize::from(take(&mut self.after_return) && bytes.starts_with(b"\n"));
            let end = memchr::memchr2(b'\n', b'\r', &bytes[start..]).map(|at| start + at);
            line.extend_from_slice(&bytes[start..end.unwrap_or(bytes.len())]);
            self.after_return = end.is_some_and(|end| bytes[end] == b'\r');
            let used = end.map_or(bytes.len(), |end| end + 1);
            self.input.consume(used);
            if line.len() > LINE_BYTES_MAX {
                json::refuse_array(&line, self.number)?;
                return Err(too_long(self.number));
            }
            if end.is_some() {
                break;
            }
        }
        self.line = String::from_utf8(line).map_err(|_| not_utf8(self.number))?;
        if !self.line.is_ascii() && self.line.contains(char::REPLACEMENT_CHARACTER) {
            self.damaged.get_or_insert(self.number);
        }
        Ok(!self.ended || !self.line.is_empty())
    }

    pub fn note(&self) -> Option<String> {
        let line = self.damaged?;
        Some(format!("line {line} is the first with U+FFFD, which stands for a damaged character"))
    }
}

pub fn not_utf8(line: u64) -> Error {
    anyhow!("line {line}: this is not UTF-8 text. Save the file as CSV or JSON Lines in UTF-8")
}
