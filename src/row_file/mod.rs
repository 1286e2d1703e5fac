//! Reads JSON Lines, or CSV or TSV with a header, as one JSON object for each row.

mod cells;
mod columns;
mod csv;
mod header;
mod json;
mod numbers;
#[cfg(test)]
mod tests;
mod text;
mod titles;

use std::io::Read;

use anyhow::{Error, Result, anyhow, ensure};
use encoding_rs::Encoding;
use tailrace_text::decode::Decoded;

use self::csv::Csv;
pub use self::numbers::DecimalMark;
use self::text::Text;

const ROW_BYTES_MAX: usize = 1_000_000;

pub struct RowFile<R: Read> {
    text: Text<R>,
    /// `None` for JSON Lines.
    csv: Option<Csv>,
}

/// What the user has said about the file.
#[derive(Clone, Copy, Default)]
pub struct Format {
    pub encoding: Option<&'static Encoding>,
    pub delimiter: Option<u8>,
    pub decimal_mark: Option<DecimalMark>,
    pub skip_lines: Option<u64>,
}

/// The fields that the table reads. A column that is one but for letter case takes its spelling.
pub struct Fields<'a> {
    pub key: &'a str,
    pub indexed: Vec<&'a str>,
    /// Those of `indexed` that must hold numbers.
    pub numeric: Vec<&'a str>,
}

pub struct Row<'a> {
    /// Where the row begins, from 1.
    pub line: u64,
    pub json: &'a [u8],
}

impl<R: Read> RowFile<R> {
    /// Tells JSON Lines from CSV by the content, and reads the header if there is one.
    pub fn open(input: R, fields: &Fields, format: Format) -> Result<Self> {
        let mut text = Text::new(Decoded::new(input, format.encoding)?);
        for skipped in 0..format.skip_lines.unwrap_or(0) {
            let lines = || counted(skipped as usize, "line");
            ensure!(text.advance()?, "the file has only {}. Give a lower --skip", lines());
        }
        while text.advance()? && text.line().text().trim().is_empty() {}
        let first = text.line().text();
        if first.is_empty() {
            return Ok(Self { text, csv: None });
        }
        let is_json = json::begins(first);
        text.unread(vec![text.line().clone()]);
        if is_json {
            ensure!(
                format.decimal_mark.is_none(),
                "this is JSON Lines, whose rows are stored as they are. \
                 Leave out --decimal-comma and --decimal-point"
            );
            return Ok(Self { text, csv: None });
        }
        let header = header::find(&mut text, fields.key, format)?;
        Ok(Self { text, csv: Some(Csv::new(header, fields, format.decimal_mark)?) })
    }

    /// Nothing may be asked for after an error.
    pub fn next(&mut self) -> Result<Option<Row<'_>>> {
        let row = match &mut self.csv {
            Some(csv) => csv.next(&mut self.text)?,
            None => json::next(&mut self.text)?,
        };
        match row {
            Some(row) if row.json.len() > ROW_BYTES_MAX => Err(too_long(row.line)),
            row => Ok(row),
        }
    }

    /// What the user should hear about the input so far.
    pub fn notes(&self) -> Vec<String> {
        self.csv.iter().flat_map(Csv::notes).chain(self.text.note()).collect()
    }
}

/// Parses `--delimiter`.
pub fn delimiter(text: &str) -> Result<u8, String> {
    match text.as_bytes() {
        b"tab" | br"\t" => Ok(b'\t'),
        b"\"" | b"\r" | b"\n" => Err("a quote or a line break cannot separate cells".into()),
        &[byte] => Ok(byte),
        _ => Err("give one ASCII character, such as ';', or `tab`".into()),
    }
}

fn too_long(line: u64) -> Error {
    anyhow!("line {line}: the row is over 1,000,000 bytes as JSON. Shorten or remove it")
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
