//! Turns the rows below a header into JSON objects.

use std::io::Read;

use anyhow::{Result, ensure};

use super::header::{Header, same_name};
use super::text::Text;
use super::{Row, counted};

const TOTALS: [&str; 4] = ["total", "totals", "grand total", "sum"];

pub struct Csv {
    header: Header,
    /// `"name":` for each column up to the last with a name, and empty where it has none.
    labels: Vec<Vec<u8>>,
    /// The cells of the header or of the first row, whichever has more. A longer row is refused
    /// even if it ends in empty cells, since a stray delimiter may have pushed them there.
    cells_max: Option<usize>,
    json: Vec<u8>,
    empty_rows: usize,
    repeated_headers: usize,
    trimmed_rows: usize,
    first_multiline_row: Option<u64>,
    /// The latest row, if it begins as a sheet's sum does.
    total_row: Option<u64>,
}

impl Csv {
    pub fn new(header: Header) -> Self {
        let named = header.names.iter().rposition(|name| !name.is_empty()).map_or(0, |at| at + 1);
        let labels = header.names[..named].iter().map(|name| match name.as_str() {
            "" => Vec::new(),
            name => format!("{}:", serde_json::Value::from(name)).into_bytes(),
        });
        Self {
            labels: labels.collect(),
            header,
            cells_max: None,
            json: Vec::new(),
            empty_rows: 0,
            repeated_headers: 0,
            trimmed_rows: 0,
            first_multiline_row: None,
            total_row: None,
        }
    }

    pub fn next<R: Read>(&mut self, text: &mut Text<R>) -> Result<Option<Row<'_>>> {
        while text.advance()? {
            if !self.header.cells.feed(text.line(), text.number())? {
                self.first_multiline_row.get_or_insert(self.header.cells.line);
            } else if self.header.cells.filled().next().is_none() {
                self.empty_rows += 1;
            } else if self.repeats_header()? {
                self.repeated_headers += 1;
            } else {
                return self.row().map(Some);
            }
        }
        self.header.cells.finish()?;
        Ok(None)
    }

    fn repeats_header(&self) -> Result<bool> {
        let Header { line, names, cells, .. } = &self.header;
        let names = names.iter().filter(|name| !name.is_empty());
        let is_name = |cell| names.clone().any(|name| same_name(cell, name));
        // With one column, a header cannot be told from a key.
        if !cells.filled().all(is_name) || cells.filled().count() != names.clone().count().max(2) {
            return Ok(false);
        }
        if cells.filled().zip(names.clone()).all(|(cell, name)| same_name(cell, name)) {
            return Ok(true);
        }
        ensure!(
            !names.clone().all(|name| cells.filled().any(|cell| same_name(cell, name))),
            "line {}: this header orders the columns unlike the one on line {line}. \
             Load each part as a file of its own",
            cells.line
        );
        Ok(false)
    }

    fn row(&mut self) -> Result<Row<'_>> {
        let Header { line: header_line, names, cells, .. } = &self.header;
        let (line, count, named) = (cells.line, cells.count(), self.labels.len());
        let cells_max = *self.cells_max.get_or_insert(count.max(names.len()));
        let spills = || cells.iter().skip(names.len()).any(|cell| !cell.is_empty());
        ensure!(
            (named..=cells_max).contains(&count) && (count == named || !spills()),
            "line {line}: the row has {}, but the header on line {header_line} has {}. {}",
            counted(count, "cell"),
            names.len(),
            if count < named {
                "Add the missing cells, or remove the row"
            } else {
                "Put quotes around a cell that holds the delimiter"
            }
        );
        self.trimmed_rows += usize::from(cells.trimmed);
        let first = cells.filled().next().unwrap_or_default();
        self.total_row = TOTALS.iter().any(|word| first.eq_ignore_ascii_case(word)).then_some(line);
        self.json.clear();
        for (at, cell) in cells.iter().enumerate() {
            let Some(label) = self.labels.get(at).filter(|label| !label.is_empty()) else {
                ensure!(
                    cell.is_empty(),
                    "line {line}: column {} has a value but no name. \
                     Name it on line {header_line}, or remove it",
                    at + 1
                );
                continue;
            };
            self.json.push(if self.json.is_empty() { b'{' } else { b',' });
            self.json.extend_from_slice(label);
            serde_json::to_writer(&mut self.json, cell)?;
        }
        self.json.push(b'}');
        Ok(Row { line, json: &self.json })
    }

    pub fn notes(&self) -> Vec<String> {
        let mut notes = self.header.notes.clone();
        let tallies = [
            ("skipped", self.empty_rows, "empty row"),
            ("skipped", self.repeated_headers, "repeated header"),
            ("dropped spaces around cells in", self.trimmed_rows, "row"),
        ];
        for (deed, count, noun) in tallies {
            notes.extend((count > 0).then(|| format!("{deed} {}", counted(count, noun))));
        }
        // Two stray quotes join rows, and look just like this.
        if let Some(line) = self.first_multiline_row {
            notes.push(format!("line {line} begins the first row with a line break in quotes"));
        }
        if let Some(line) = self.total_row {
            notes.push(format!("line {line} looks like a total, but was read as a row"));
        }
        notes
    }
}
