//! Names the columns after the header's cells and the table's fields.

use std::collections::HashMap;

use anyhow::{Result, bail};

use super::Fields;
use super::cells::Cells;

/// One name for each column, and an empty one where it has none. What is changed goes to `notes`.
pub fn names(header: &Cells, fields: &Fields, notes: &mut Vec<String>) -> Result<Vec<String>> {
    let line = header.line;
    let mut names = Vec::from_iter(header.iter().map(|name| name.trim().to_owned()));
    let fields = [&[fields.key], &fields.indexed[..]].concat();
    for &field in &fields {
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
    Ok(names)
}

pub fn same_name(one: &str, other: &str) -> bool {
    if one.is_ascii() && other.is_ascii() {
        return one.trim_ascii().eq_ignore_ascii_case(other.trim_ascii());
    }
    let [one, other] = [one, other].map(|name| name.trim().chars().flat_map(char::to_lowercase));
    one.eq(other)
}
