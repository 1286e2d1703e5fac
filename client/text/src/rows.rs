//! Rows as JSON Lines. The library takes any bytes for a key or a value, so each has a fallback.

use std::borrow::Cow;
use std::io::{self, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::IgnoredAny;
use tailrace_client::{Change, Row};

/// Valid JSON has line breaks only between its tokens, where they mean nothing.
pub fn one_line(json: &str) -> Cow<'_, str> {
    match memchr::memchr2(b'\n', b'\r', json.as_bytes()) {
        None => json.trim_ascii().into(),
        Some(_) => json.split(['\n', '\r']).map(str::trim_ascii).collect(),
    }
}

pub fn as_object(value: &[u8]) -> Option<Cow<'_, str>> {
    let json =
        str::from_utf8(value).ok().filter(|text| text.trim_ascii_start().starts_with('{'))?;
    serde_json::from_str::<IgnoredAny>(json).ok().map(|_| one_line(json))
}

/// The row as it is stored, if that is a JSON object and no more is asked for.
pub fn row(out: &mut impl Write, row: &Row, is_versioned: bool) -> io::Result<()> {
    match (!is_versioned).then(|| as_object(row.value())).flatten() {
        Some(object) => writeln!(out, "{object}"),
        None => versioned(out, row.key(), row.version(), Some(row.value()))
            .and_then(|()| out.write_all(b"}\n")),
    }
}

pub fn change(out: &mut impl Write, change: &Change, position: Option<String>) -> io::Result<()> {
    versioned(out, change.key(), change.version(), change.value())?;
    position.into_iter().try_for_each(|position| write!(out, r#","position":"{position}""#))?;
    out.write_all(b"}\n")
}

/// `{"key", "version", "row"`. A deleted row is null, and one that is no JSON object is a `value`.
fn versioned(
    out: &mut impl Write,
    key: &[u8],
    version: u64,
    value: Option<&[u8]>,
) -> io::Result<()> {
    begin(out, key, version)?;
    match value.map(|value| as_object(value).ok_or(value)) {
        None => out.write_all(br#","row":null"#)?,
        Some(Ok(object)) => write!(out, r#","row":{object}"#)?,
        Some(Err(opaque)) => bytes(out, ",\"value", opaque)?,
    }
    Ok(())
}

/// `{"key", "version"}`
pub fn written(out: &mut impl Write, key: &[u8], version: u64) -> io::Result<()> {
    begin(out, key, version)?;
    out.write_all(b"}\n")
}

fn begin(out: &mut impl Write, key: &[u8], version: u64) -> io::Result<()> {
    bytes(out, "{\"key", key)?;
    write!(out, r#","version":{version}"#)
}

/// `start` ends in the field's name, which gains `_base64` unless the bytes are UTF-8.
fn bytes(out: &mut impl Write, start: &str, bytes: &[u8]) -> io::Result<()> {
    let Ok(text) = str::from_utf8(bytes) else {
        return write!(out, r#"{start}_base64":"{}""#, BASE64_STANDARD.encode(bytes));
    };
    write!(out, "{start}\":")?;
    Ok(serde_json::to_writer(out, text)?)
}
