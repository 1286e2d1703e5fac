//! Tells the header from a title above it, or a row below it, that also has the key field's name.

use anyhow::{Result, bail};

use super::cells::Cells;
use super::columns::same_name;

/// A row near the top of the file.
pub struct Candidate {
    pub line: u64,
    pub delimiter: u8,
    cells: Vec<String>,
}

impl From<&Cells> for Candidate {
    fn from(cells: &Cells) -> Self {
        let trimmed = cells.iter().map(|cell| cell.trim().to_owned());
        Self { line: cells.line, delimiter: cells.delimiter, cells: trimmed.collect() }
    }
}

impl Candidate {
    pub fn filled(&self) -> impl Iterator<Item = &String> {
        self.cells.iter().filter(|cell| !cell.is_empty())
    }

    pub fn width(&self) -> usize {
        self.filled().count()
    }

    pub fn key_column(&self, key_field: &str) -> Option<usize> {
        self.cells.iter().position(|cell| same_name(cell, key_field))
    }

    fn has_number(&self) -> bool {
        let is_number =
            |cell: &String| cell.contains(char::is_numeric) && !cell.contains(char::is_alphabetic);
        self.cells.iter().any(is_number)
    }

    fn has_same_names(&self, other: &Self) -> bool {
        let sorted = |row: &Self| {
            let mut names = Vec::from_iter(row.filled().map(|name| name.to_lowercase()));
            names.sort_unstable();
            names
        };
        sorted(self) == sorted(other)
    }
}

/// The first of `rows` names the key field, and is the header unless a later one clearly is.
pub fn header_among<'a>(rows: &'a [Candidate], key_field: &str) -> Result<&'a Candidate> {
    let (mut chosen, mut rival) = (0, None);
    for (at, row) in rows.iter().enumerate().skip(1) {
        let header = &rows[chosen];
        if row.key_column(key_field).is_none() || row.has_same_names(header) {
            continue;
        }
        let has_rows_between = rows[chosen + 1..at].iter().any(|row| row.width() > 0);
        match signs_of_header(&rows[chosen..], at - chosen, key_field) {
            // One name cannot be the header of a wider row.
            _ if header.width() == 1 && row.width() > 1 => (chosen, rival) = (at, None),
            0 => {}
            1 => rival = rival.or(Some(row.line)),
            2 if has_rows_between => rival = rival.or(Some(row.line)),
            _ => (chosen, rival) = (at, None),
        }
    }
    let (header, line) = (&rows[chosen], rows[chosen].line);
    let Some(rival) = rival else { return Ok(header) };
    bail!(
        "lines {line} and {rival} both name the key field \"{key_field}\", and either may be the \
         header. Give --skip {} for line {line}, or --skip {} for line {rival}",
        line - 1,
        rival - 1
    )
}

/// How many more signs say that `rows[at]` is the header than that `rows[0]` is.
fn signs_of_header(rows: &[Candidate], at: usize, key_field: &str) -> usize {
    let (upper, lower) = (&rows[0], &rows[at]);
    let spells_key = |row: &Candidate| row.cells.iter().any(|cell| cell == key_field);
    let moves_key = lower.key_column(key_field) != upper.key_column(key_field);
    let numbers_begin_below = rows.iter().position(Candidate::has_number) == Some(at + 1);
    let for_lower = [
        lower.width() > upper.width(),
        rows[at - 1].width() == 0,
        spells_key(lower) && !spells_key(upper),
        moves_key && numbers_begin_below,
    ];
    let for_upper = [spells_key(upper) && !spells_key(lower), lower.has_number()];
    let count = |signs: &[bool]| signs.iter().filter(|&&sign| sign).count();
    count(&for_lower).saturating_sub(count(&for_upper))
}
