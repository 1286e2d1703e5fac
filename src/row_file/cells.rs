//! Splits lines into cells with `csv-core`, one cell at a time. Around it, this drops the spaces
//! outside quotes and refuses quotes that do not pair up, both of which that parser lets pass.

use std::mem::replace;

use anyhow::{Error, Result, anyhow, bail};
use csv_core::{ReadFieldResult, Reader, ReaderBuilder};

use super::ROW_BYTES_MAX;
use super::text::Line;

pub struct Cells {
    pub delimiter: u8,
    parser: Reader,
    /// What the parser writes to.
    output: Vec<u8>,
    /// The cells back to back, and where each one ends.
    text: String,
    ends: Vec<usize>,
    /// Where the row begins.
    pub line: u64,
    /// The quoted cell that is being read.
    quoted: Option<Quoted>,
    /// Whether a cell of this row lost spaces around it.
    pub trimmed: bool,
}

#[derive(Clone, Copy)]
struct Quoted {
    line: u64,
    /// How many quotes the file has had in it so far.
    quotes: usize,
}

impl Cells {
    pub fn new(delimiter: u8) -> Self {
        let mut parser = ReaderBuilder::new().delimiter(delimiter).build();
        // A first read would drop a byte-order mark from within a cell.
        parser.read_field(&[delimiter], &mut [0]);
        Self {
            delimiter,
            parser,
            output: Vec::new(),
            text: String::new(),
            ends: Vec::new(),
            line: 0,
            quoted: None,
            trimmed: false,
        }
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

    pub fn is_in_quotes(&self) -> bool {
        self.quoted.is_some()
    }

    /// Takes a line, and says whether it ends a row. If not, a quote is open.
    pub fn feed(&mut self, line: &Line) -> Result<bool> {
        let mut rest = match self.quoted {
            Some(Quoted { line, .. }) if self.text.len() + self.count() > ROW_BYTES_MAX => {
                *self = Self::new(self.delimiter);
                bail!(
                    "line {line}: a quote opens here and is not closed within 1,000,000 bytes. \
                     Close it, or shorten the cell"
                )
            }
            Some(_) => {
                self.text.push_str(line.break_before);
                &line.raw
            }
            None => {
                self.text.clear();
                self.ends.clear();
                (self.line, self.trimmed) = (line.number, false);
                line.text()
            }
        };
        loop {
            let after = self.read_cell(rest, line.number)?;
            if self.is_in_quotes() {
                return Ok(false);
            }
            self.ends.push(self.text.len());
            let Some(after) = after else { return Ok(true) };
            rest = after;
        }
    }

    /// Checks that the input may end here.
    pub fn finish(&self) -> Result<()> {
        self.quoted.map_or(Ok(()), |quoted| Err(unpaired(quoted.line)))
    }

    /// Adds to `text` a cell, or as much of it as this line has. Returns what follows its delimiter.
    fn read_cell<'a>(&mut self, padded: &'a str, line: u64) -> Result<Option<&'a str>> {
        let delimiter = char::from(self.delimiter);
        let is_padding = |letter: char| letter.is_ascii_whitespace() && letter != delimiter;
        let input =
            if self.is_in_quotes() { padded } else { padded.trim_start_matches(is_padding) };
        let opened = input.starts_with('"').then_some(Quoted { line, quotes: 0 });
        let quoted = self.quoted.take().or(opened);
        let (start, parsed) = (self.ends.last().copied().unwrap_or(0), self.parse(input)?);
        let bare = parsed.spelled.trim_ascii_end();
        let padding_bytes = parsed.spelled.len() - bare.len();
        let Some(mut quoted) = quoted else {
            self.text.truncate(self.text.len() - padding_bytes);
            self.trimmed |= padding_bytes > 0 || input.len() < padded.len();
            return Ok(parsed.after);
        };
        quoted.quotes += bare.matches('"').count();
        if parsed.is_in_quotes {
            self.quoted = Some(quoted);
            return Ok(None);
        }
        // A quote stands at each end, and two stand for each one that the cell holds.
        if bare.ends_with('"') && quoted.quotes == 2 + 2 * self.text[start..].matches('"').count() {
            self.text.truncate(self.text.len() - padding_bytes);
            return Ok(parsed.after);
        }
        if delimiter != '\t' || quoted.line != line {
            return Err(unpaired(quoted.line));
        }
        // Plain TSV quotes nothing, so a cell may begin with a quoted word.
        let (cell, after) = input.split_once('\t').unzip();
        self.text.replace_range(start.., cell.unwrap_or(input).trim_ascii_end());
        Ok(after)
    }

    /// Has the parser add to `text` until the cell or the line ends.
    fn parse<'a>(&mut self, input: &'a str) -> Result<Parsed<'a>> {
        self.output.resize(self.output.len().max(input.len() + 1), 0);
        // Empty input would tell the parser that the file has ended.
        if !input.is_empty() {
            let (result, read, written) =
                self.parser.read_field(input.as_bytes(), &mut self.output);
            self.text.push_str(str::from_utf8(&self.output[..written])?);
            if result != ReadFieldResult::InputEmpty {
                let (spelled, after) = (&input[..read - 1], Some(&input[read..]));
                return Ok(Parsed { spelled, after, is_in_quotes: false });
            }
        }
        // The line's end ends a cell just where a delimiter would.
        let (result, ..) = self.parser.read_field(&[self.delimiter], &mut self.output);
        let is_in_quotes = result == ReadFieldResult::InputEmpty;
        Ok(Parsed { spelled: input, after: None, is_in_quotes })
    }
}

struct Parsed<'a> {
    /// The cell as the line has it, with any quotes.
    spelled: &'a str,
    after: Option<&'a str>,
    is_in_quotes: bool,
}

fn unpaired(line: u64) -> Error {
    anyhow!(
        "line {line}: a quote opens a cell here, but none closes it at the cell's end. \
         Put the whole cell in quotes, and double each quote inside it"
    )
}
