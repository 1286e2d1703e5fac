//! The rows and indexes of the simulated table.

use std::ops::Bound;

use tailrace_history::tables::{Found, Key};
use tailrace_tables_session::key::{self, KeyRange, KeyType};
use tailrace_tables_session::{IndexSpec, Row, TableSpec};

use crate::random::Random;

pub(crate) const TABLE: &str = "rows";
/// Each index is on one of these. Writers give the keys for the last.
pub(crate) const FIELDS: [&str; 3] = ["number", "inner.text", "given"];
pub(crate) const GIVEN: usize = 2;

pub(crate) fn table_spec(name: &str, tablets: u16) -> TableSpec {
    TableSpec {
        name: name.into(),
        key_field: None,
        tablets: Some(tablets),
        tablet_bytes: 1 << 30,
        ttl_ns: None,
    }
}

pub(crate) fn draw_index(field: usize, name: String, random: &mut Random) -> IndexSpec {
    IndexSpec {
        name,
        field: (field != GIVEN).then(|| FIELDS[field].into()),
        key_type: if field == 0 { KeyType::Integer } else { KeyType::String },
        more: Vec::new(),
        is_unique: false,
        is_local: random.one_in(4),
        is_backed_up: random.one_in(2),
        split_bytes: random.pick(&[500, 1 << 20, 1 << 20]),
    }
}

pub(crate) fn field_of(index: &IndexSpec) -> usize {
    FIELDS.iter().position(|&field| index.field.as_deref() == Some(field)).unwrap_or(GIVEN)
}

pub(crate) fn primary_key(number: usize) -> Vec<u8> {
    vec![[0, 1, b'k', 255][number % 4], number as u8 / 4]
}

/// Few enough for a row to come back to a key that it has had.
pub(crate) fn draw_key(field: usize, random: &mut Random) -> Key {
    match field {
        0 => Key::Integer(random.pick(&[i64::MIN, -5, 2, 2, 10, i64::MAX])),
        GIVEN => Key::Text(random.pick(&[&b"\0"[..], b"\0\x01", b"\x80", b"\xff\xff"]).into()),
        _ => Key::Text(random.pick(&["a", "a", "ab", "b", "é"]).into()),
    }
}

pub(crate) fn encode(key: &Key) -> Vec<u8> {
    let (mut bytes, (key_type, key)) = (
        Vec::new(),
        match key {
            Key::Integer(number) => (KeyType::Integer, key::Key::Integer(*number)),
            Key::Text(text) => (KeyType::String, key::Key::Text(text)),
        },
    );
    key_type.encode(key, &mut bytes).map(|()| bytes).expect("it is of that type")
}

pub(crate) fn range(from: &Bound<Key>, to: &Bound<Key>) -> KeyRange {
    KeyRange::between(from.as_ref().map(encode), to.as_ref().map(encode))
}

/// It starts with its id.
pub(crate) fn value(id: u64, keys: &[Option<Key>], padding: usize) -> Vec<u8> {
    let [number, text] = [0, 1].map(|field| match &keys[field] {
        Some(Key::Integer(number)) => number.to_string(),
        Some(Key::Text(text)) => format!("\"{}\"", String::from_utf8_lossy(text)),
        None => "null".into(),
    });
    format!(r#"{{"id":{id:20},"number":{number},"inner":{{"text":{text}}}{:padding$}}}"#, "").into()
}

/// A row that is not as it was written gets the id of no put.
pub(crate) fn found(row: &Row) -> Found {
    let id = row.value.get(6..26).and_then(|id| str::from_utf8(id).ok()?.trim().parse().ok());
    Found { value: id.unwrap_or(u64::MAX), version: row.version.0 }
}
