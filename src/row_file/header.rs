//! Finds the header, which is the first row that names the key field, and with it the delimiter.

use std::collections::HashMap;
use std::io::Read;

use anyhow::{Result, bail};

use super::cells::Cells;
use super::text::{Text, not_utf8};
use super::{counted, json};

const DELIMITERS: &[u8] = b",;\t|";
const TITLE_LINES_MAX: usize = 100;

pub struct Header {
    pub line: u64,
    /// One for each column, and empty where it has none.
    pub names: Vec<String>,
    /// Splits by the header's delimiter.
    pub cells: Cells,
    pub notes: Vec<String>,
}

pub fn find<R: Read>(
    text: &mut Text<R>,
    key_field: &str,
    fields: &[&str],
    delimiter: Option<u8>,
) -> Result<Header> {
    let delimiters = if delimiter.is_some() { delimiter.as_slice() } else { DELIMITERS };
    let mut guesses = Vec::from_iter(delimiters.iter().copied().map(Cells::new));
    let mut titles = Vec::new();
    // The row that looks most like a header: its width, its line and its cells.
    let mut widest = (0, text.number(), String::new());
    while titles.len() <= TITLE_LINES_MAX && text.advance()? {
        let (line, number) = (text.line(), text.number());
        if line.contains('\0') {
            return Err(not_utf8(number));
        }
        if let (Some(&title), true) = (titles.first(), line.starts_with("{\"")) {
            return Err(json::not_an_object(title));
        }
        if let [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', named @ ..128, ..] =
            line.trim_start_matches('"').as_bytes()
        {
            guesses = vec![Cells::new(delimiter.unwrap_or(*named))];
            continue;
        }
        let (mut found, mut blank) = (None, false);
        for (at, cells) in guesses.iter_mut().enumerate() {
            // Quotes that do not pair up are the sign of a title or of a wrong guess.
            if !matches!(cells.feed(line, number), Ok(true)) {
                continue;
            }
            let width = cells.filled().count();
            blank |= width == 0;
            if line.starts_with("# ") {
                continue;
            }
            if cells.filled().any(|name| same_name(name, key_field)) {
                found = found.max(Some((width, cells.count(), at)));
            } else if width > widest.0 {
                let names = cells.filled().take(20).map(|name| format!("\"{name:.40}\""));
                widest = (width, cells.line, Vec::from_iter(names).join(", "));
            }
        }
        if let Some((.., at)) = found {
            let cells = guesses.swap_remove(at);
            titles.retain(|&title| title < cells.line);
            return name_columns(cells, &[&[key_field], fields].concat(), titles.len());
        }
        titles.extend((!blank).then_some(number));
    }
    let (width, line, names) = widest;
    // An open quote may have hidden the header.
    guesses.iter().filter(|cells| width <= 1 || cells.line <= line).try_for_each(Cells::finish)?;
    bail!(
        "line {line}: no header names the key field \"{key_field}\"; found {}. {}",
        if width == 0 { "no columns" } else { &names },
        if width == 1 { "Add it, or give --delimiter" } else { "Add a header, or rename a column" }
    )
}

fn name_columns(cells: Cells, fields: &[&str], titles: usize) -> Result<Header> {
    let line = cells.line;
    let mut names = Vec::from_iter(cells.iter().map(|name| name.trim().to_owned()));
    let mut notes = Vec::new();
    if titles > 0 {
        notes.push(format!("skipped {} above the header", counted(titles, "title line")));
    }
    for &field in fields {
        if names.iter().any(|name| name == field) {
            continue;
        }
        for name in &mut names {
            if same_name(name, field) && !fields.contains(&name.as_str()) {
                notes.push(format!("read the column \"{name}\" as \"{field}\""));
                *name = field.into();
            }
        }
        if !names.iter().any(|name| name == field) {
            notes.push(format!("no column is named \"{field}\", which an index is on"));
        }
    }
    notes.dedup();
    let mut seen = HashMap::new();
    for (column, name) in (1..).zip(&names).filter(|(_, name)| !name.is_empty()) {
        if let Some(first) = seen.insert(name, column) {
            bail!("line {line}: columns {first} and {column} are both \"{name}\". Rename one");
        }
    }
    Ok(Header { line, names, cells, notes })
}

pub fn same_name(one: &str, other: &str) -> bool {
    if one.is_ascii() && other.is_ascii() {
        return one.trim_ascii().eq_ignore_ascii_case(other.trim_ascii());
    }
    let [one, other] = [one, other].map(|name| name.trim().chars().flat_map(char::to_lowercase));
    one.eq(other)
}
