//! Turns the rows below a header into JSON objects.

use std::io::Read;

use anyhow::{Result, anyhow, ensure};

use super::cells::Cells;
use super::columns::{self, same_name};
use super::header::Header;
use super::numbers::{DecimalMark, Numbers};
use super::text::Text;
use super::{Fields, Row, counted};

pub struct Csv {
    cells: Cells,
    header_line: u64,
    /// One for each of the header's cells, and empty where that is.
    names: Vec<String>,
    /// Up to the last with a name.
    columns: Vec<Option<Column>>,
    /// The cells of the header or of the first row, whichever has more. A longer row is refused
    /// even if it ends in empty cells, since a stray delimiter may have pushed them there.
    cells_max: Option<usize>,
    json: Vec<u8>,
    empty_rows: usize,
    repeated_headers: usize,
    trimmed_rows: usize,
    first_multiline_row: Option<u64>,
    /// The line and the text of the first indexed number such as `1.250`.
    first_ambiguous_number: Option<(u64, String)>,
    header_notes: Vec<String>,
}

struct Column {
    /// `"name":`
    label: String,
    /// `None` for the key, which stays as it is spelled.
    numbers: Option<Numbers>,
}

impl Csv {
    pub fn new(header: Header, fields: &Fields, decimal_mark: Option<DecimalMark>) -> Result<Self> {
        let Header { cells, title_lines } = header;
        let titles = format!("skipped {} above the header", counted(title_lines, "title line"));
        let mut header_notes = Vec::from_iter((title_lines > 0).then_some(titles));
        let names = columns::names(&cells, fields, &mut header_notes)?;
        let named = names.iter().rposition(|name| !name.is_empty()).map_or(0, |at| at + 1);
        let columns = names[..named].iter().map(String::as_str).map(|name| {
            (!name.is_empty()).then(|| Column {
                label: format!("{}:", serde_json::Value::from(name)),
                numbers: (name != fields.key)
                    .then(|| Numbers::new(decimal_mark, fields.numeric.contains(&name))),
            })
        });
        Ok(Self {
            header_line: cells.line,
            cells,
            columns: columns.collect(),
            names,
            cells_max: None,
            json: Vec::new(),
            empty_rows: 0,
            repeated_headers: 0,
            trimmed_rows: 0,
            first_multiline_row: None,
            first_ambiguous_number: None,
            header_notes,
        })
    }

    pub fn next<R: Read>(&mut self, text: &mut Text<R>) -> Result<Option<Row<'_>>> {
        while text.advance()? {
            if !self.cells.feed(text.line())? {
                self.first_multiline_row.get_or_insert(self.cells.line);
            } else if self.cells.filled().next().is_none() {
                self.empty_rows += 1;
            } else if self.repeats_header()? {
                self.repeated_headers += 1;
            } else {
                return self.row().map(Some);
            }
        }
        self.cells.finish()?;
        Ok(None)
    }

    fn repeats_header(&self) -> Result<bool> {
        let Self { header_line: line, names, cells, .. } = self;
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
        let Self { header_line, names, cells, .. } = self;
        let (line, count, named) = (cells.line, cells.count(), self.columns.len());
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
        self.json.clear();
        for (at, cell) in cells.iter().enumerate() {
            let Some(Some(column)) = self.columns.get_mut(at) else {
                ensure!(
                    cell.is_empty(),
                    "line {line}: column {} has a value but no name. \
                     Name it on line {header_line}, or remove it",
                    at + 1
                );
                continue;
            };
            let mut number = None;
            if let Some(numbers) = &mut column.numbers {
                number = numbers.respell(cell).map_err(|remedy| {
                    anyhow!("line {line}: \"{}\" is \"{cell:.60}\"; {remedy}", names[at])
                })?;
                // Where commas are decimal marks, something else separates the cells.
                if cells.delimiter != b',' && numbers.assumes_point(cell) {
                    self.first_ambiguous_number.get_or_insert_with(|| (line, cell.into()));
                }
            }
            self.json.push(if self.json.is_empty() { b'{' } else { b',' });
            self.json.extend_from_slice(column.label.as_bytes());
            serde_json::to_writer(&mut self.json, number.as_deref().unwrap_or(cell))?;
        }
        self.json.push(b'}');
        Ok(Row { line, json: &self.json })
    }

    pub fn notes(&self) -> Vec<String> {
        let mut notes = self.header_notes.clone();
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
        for (name, column) in self.names.iter().zip(&self.columns) {
            let numbers = column.as_ref().and_then(|column| column.numbers.as_ref());
            if numbers.is_some_and(|numbers| numbers.has_respelled) {
                notes.push(format!("rewrote numbers in the column \"{name}\" in the form 1234.5"));
            }
        }
        if let Some((line, cell)) = &self.first_ambiguous_number {
            notes.push(format!(
                "line {line}: took the point in {cell} as a decimal point. \
                 If it separates thousands, load the file again with --decimal-comma"
            ));
        }
        notes
    }
}
