//! Finds the header, which names the key field, and with it the delimiter.

use std::io::Read;

use anyhow::{Result, bail};

use super::Format;
use super::cells::Cells;
use super::columns::same_name;
use super::text::{Line, Text, not_utf8};
use super::titles::{Candidate, header_among};

const DELIMITERS: &[u8] = b",;\t|";
const TITLE_LINES_MAX: usize = 100;

pub struct Header {
    /// Holds the header, and splits by its delimiter.
    pub cells: Cells,
    pub title_lines: usize,
}

/// Leaves `text` at the header's last line.
pub fn find<R: Read>(text: &mut Text<R>, key_field: &str, format: Format) -> Result<Header> {
    let mut search = Search::new(key_field, format);
    while search.wants_more(text) && text.advance()? {
        search.take(text.line())?;
    }
    if search.rows.is_empty() {
        return search.fail();
    }
    let Search { rows, mut lines, filled_lines, .. } = search;
    let header = header_among(&rows, key_field)?;
    lines.retain(|line| line.number >= header.line);
    text.unread(lines);
    let mut cells = Cells::new(header.delimiter);
    while text.advance()? && !cells.feed(text.line())? {}
    Ok(Header { cells, title_lines: filled_lines.partition_point(|&line| line < header.line) })
}

struct Search<'a> {
    key_field: &'a str,
    format: Format,
    /// One for each delimiter that the file may have.
    guesses: Vec<Cells>,
    /// The first row that names the key field, and those below it.
    rows: Vec<Candidate>,
    /// The lines that may have to be read again, as the header or as rows.
    lines: Vec<Line>,
    /// The number of each line that is not an empty row.
    filled_lines: Vec<u64>,
    /// The row that looks most like a header, while none names the key field.
    widest: Option<Candidate>,
}

impl<'a> Search<'a> {
    fn new(key_field: &'a str, format: Format) -> Self {
        let delimiters = format.delimiter.as_ref().map_or(DELIMITERS, std::slice::from_ref);
        Self {
            key_field,
            format,
            guesses: Vec::from_iter(delimiters.iter().copied().map(Cells::new)),
            rows: Vec::new(),
            lines: Vec::new(),
            filled_lines: Vec::new(),
            widest: None,
        }
    }

    /// A title may name the key field too, so the rows below the first match count as well. Only
    /// one of them is waited for, so that no row of a slow pipe is held up.
    fn wants_more<R: Read>(&self, text: &Text<R>) -> bool {
        let [_, below @ ..] = &self.rows[..] else {
            return self.filled_lines.len() <= TITLE_LINES_MAX;
        };
        self.format.skip_lines.is_none()
            && self.lines.len() <= TITLE_LINES_MAX
            && (text.has_more() || below.iter().all(|row| row.width() == 0))
    }

    fn take(&mut self, line: &Line) -> Result<()> {
        if self.rows.is_empty() {
            self.check_above_header(line)?;
            if !self.guesses.iter().any(Cells::is_in_quotes) {
                self.lines.clear();
            }
            if let [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', named @ ..128, ..] =
                line.text().trim_start_matches('"').as_bytes()
            {
                self.guesses = vec![Cells::new(self.format.delimiter.unwrap_or(*named))];
                return Ok(());
            }
        }
        self.lines.push(line.clone());
        let row = self.split(line);
        if row.as_ref().is_none_or(|row| row.width() > 0) {
            self.filled_lines.push(line.number);
        }
        let Some(row) = row.filter(|_| !line.text().starts_with("# ")) else { return Ok(()) };
        if !self.rows.is_empty() || row.key_column(self.key_field).is_some() {
            self.rows.push(row);
        } else if row.width() > self.widest.as_ref().map_or(0, Candidate::width) {
            self.widest = Some(row);
        }
        Ok(())
    }

    fn check_above_header(&self, line: &Line) -> Result<()> {
        if line.raw.contains('\0') {
            return Err(not_utf8(line.number));
        }
        if let (Some(title), true) = (self.filled_lines.first(), line.text().starts_with("{\"")) {
            bail!(
                "line {title}: this is not a JSON object, as other lines are. \
                 Fix or remove it, or give --skip {}",
                line.number - 1
            );
        }
        Ok(())
    }

    /// The row that ends on this line, by the delimiter that suits it best.
    fn split(&mut self, line: &Line) -> Option<Candidate> {
        let header_delimiter = self.rows.first().map(|row| row.delimiter);
        let (mut ended, mut is_quoted) = (Vec::new(), false);
        for cells in &mut self.guesses {
            let was_in_quotes = cells.is_in_quotes();
            // Quotes that do not pair up are the sign of a title or of a wrong guess.
            let ends_row = matches!(cells.feed(line), Ok(true));
            if Some(cells.delimiter) == header_delimiter {
                is_quoted = was_in_quotes || cells.is_in_quotes();
            }
            ended.extend(ends_row.then_some(&*cells));
        }
        // What lies within a quoted cell is no row, however other delimiters split it.
        ended.retain(|cells| !is_quoted || Some(cells.delimiter) == header_delimiter);
        let best = ended.into_iter().max_by_key(|cells| {
            let names_key = cells.filled().any(|name| same_name(name, self.key_field));
            let width = cells.filled().count();
            (width == 0, names_key, width, cells.count())
        });
        best.map(Candidate::from)
    }

    fn fail(&self) -> Result<Header> {
        let (line, width, found) = match &self.widest {
            Some(row) => {
                let names = row.filled().take(20).map(|name| format!("\"{name:.40}\""));
                (row.line, row.width(), Vec::from_iter(names).join(", "))
            }
            None => (self.filled_lines.first().copied().unwrap_or(1), 0, "no columns".into()),
        };
        // An open quote may have hidden the header.
        for cells in self.guesses.iter().filter(|cells| width <= 1 || cells.line <= line) {
            if let Err(error) = cells.finish() {
                bail!("{error}. If it is in a title, give --skip {}", cells.line);
            }
        }
        let remedy = match width {
            1 => "Add it, or give --delimiter",
            _ => "Add a header, or rename a column",
        };
        let long_title = match self.filled_lines.len() > TITLE_LINES_MAX {
            true => ". For a title of over 100 lines, give --skip",
            false => "",
        };
        bail!(
            "line {line}: no header names the key field \"{}\"; found {found}. {remedy}{long_title}",
            self.key_field
        )
    }
}
