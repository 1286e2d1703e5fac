//! Splits lines into cells. Unlike the `csv` crate, this allows spaces before an opening quote,
//! and refuses quotes that do not pair up.

use std::mem::replace;

use anyhow::{Error, Result, anyhow, bail};

use super::ROW_BYTES_MAX;

#[derive(Default)]
pub struct Cells {
    delimiter: u8,
    /// The cells back to back, and where each one ends.
    text: String,
    ends: Vec<usize>,
    /// Where the row begins.
    pub line: u64,
    /// Where the quote that is still open is.
    quote_line: Option<u64>,
    /// Whether a cell of this row lost spaces around it.
    pub trimmed: bool,
}

impl Cells {
    pub fn new(delimiter: u8) -> Self {
        Self { delimiter, ..Self::default() }
    }

    pub fn count(&self) -> usize {
        self.ends.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.ends.iter().scan(0, |start, &end| Some(&self.text[replace(start, end)..end]))
    }

    pub fn filled(&self) -> impl Iterator<Item = &str> {
        self.iter().map(str::trim).filter(|cell| !cell.is_empty())
    }

    /// Takes a line, and says whether it ends a row. If not, a quote is open.
    pub fn feed(&mut self, mut rest: &str, number: u64) -> Result<bool> {
        let mut open = self.quote_line.take();
        match open {
            Some(line) if self.text.len() + self.count() > ROW_BYTES_MAX => bail!(
                "line {line}: a quote opens here and is not closed within 1,000,000 bytes. \
                 Close it, or shorten the cell"
            ),
            Some(_) => self.text.push('\n'),
            None => {
                self.text.clear();
                self.ends.clear();
                (self.line, self.trimmed) = (number, false);
            }
        }
        loop {
            let (cell, mut after) = self.cut(rest);
            let (bare, start) = (cell.trim_ascii(), self.text.len());
            if open.is_some() || bare.starts_with('"') {
                let line = open.unwrap_or(number);
                let inside =
                    if open.take().is_some() { rest } else { &rest.trim_ascii_start()[1..] };
                let Some(tail) = self.unquote(inside) else {
                    self.quote_line = Some(line);
                    return Ok(false);
                };
                match self.cut(tail) {
                    (extra, next) if extra.trim_ascii().is_empty() => after = next,
                    // Plain TSV quotes nothing, so a cell may begin with a quoted word.
                    _ if self.delimiter == b'\t' && line == number => {
                        self.text.replace_range(start.., bare);
                    }
                    _ => return Err(unpaired(line)),
                }
            } else {
                self.text.push_str(bare);
                self.trimmed |= bare.len() < cell.len();
            }
            self.ends.push(self.text.len());
            let Some(after) = after else { return Ok(true) };
            rest = after;
        }
    }

    /// Checks that the input may end here.
    pub fn finish(&self) -> Result<()> {
        self.quote_line.map_or(Ok(()), |line| Err(unpaired(line)))
    }

    /// What is before the next delimiter, and what is after it if there is one.
    fn cut<'a>(&self, text: &'a str) -> (&'a str, Option<&'a str>) {
        match text.bytes().position(|byte| byte == self.delimiter) {
            Some(at) => (&text[..at], Some(&text[at + 1..])),
            None => (text, None),
        }
    }

    /// Keeps the text up to the closing quote, and returns what follows that if there is one.
    fn unquote<'a>(&mut self, mut rest: &'a str) -> Option<&'a str> {
        while let Some((part, tail)) = rest.split_once('"') {
            self.text.push_str(part);
            let Some(more) = tail.strip_prefix('"') else { return Some(tail) };
            self.text.push('"');
            rest = more;
        }
        self.text.push_str(rest);
        None
    }
}

fn unpaired(line: u64) -> Error {
    anyhow!(
        "line {line}: a quote opens a cell here, but none closes it at the cell's end. \
         Put the whole cell in quotes, and double each quote inside it"
    )
}
