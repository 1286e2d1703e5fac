//! Reads JSON Lines, or CSV or TSV with a header, as one JSON object for each row.

mod cells;
mod csv;
mod header;
mod json;
#[cfg(test)]
mod tests;
mod text;

use std::io::Read;

use anyhow::{Error, Result, anyhow};

use self::csv::Csv;
use self::text::Text;

const ROW_BYTES_MAX: usize = 1_000_000;

pub struct RowFile<R: Read> {
    text: Text<R>,
    /// `None` for JSON Lines.
    csv: Option<Csv>,
}

pub struct Row<'a> {
    /// Where the row begins, from 1.
    pub line: u64,
    pub json: &'a [u8],
}

impl<R: Read> RowFile<R> {
    /// Tells the format from the content, and reads the header if there is one. A column that is
    /// `key_field` or one of `fields` but for letter case takes that spelling.
    pub fn open(input: R, key_field: &str, fields: &[&str], delimiter: Option<u8>) -> Result<Self> {
        let mut text = Text::new(input);
        while text.advance()? && text.line().trim().is_empty() {}
        text.repeat();
        if text.line().is_empty() || json::begins(text.line()) {
            return Ok(Self { text, csv: None });
        }
        let header = header::find(&mut text, key_field, fields, delimiter)?;
        Ok(Self { text, csv: Some(Csv::new(header)) })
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
