//! How a line becomes a record.

use std::borrow::Cow;

use anyhow::{Context, Result, anyhow, ensure};
use tailrace_client::Extras;
use tailrace_wire::Refusal;
use tailrace_wire::limits::{
    ENTRY_BYTES_MAX, ENTRY_RECORDS_MAX, KEY_BYTES_MAX, KIB, VALUE_BYTES_MAX,
};

use crate::json_record::{self, Content};

/// JSON may spell each byte with six.
const JSON_LINE_BYTES_MAX: usize = 6 * (VALUE_BYTES_MAX + KEY_BYTES_MAX) + 4 * KIB;

pub enum Shape {
    /// A line is a value. All have this key.
    Value(Option<String>),
    /// A line is a key, this separator, and a value.
    Keyed(String),
    /// A line is what `read --json` prints.
    Json,
}

pub struct Format {
    shape: Shape,
    /// The headers that every record gets.
    extras: Extras,
    headers: Vec<(String, String)>,
}

/// Parses `NAME=VALUE`.
pub fn header(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("it must be NAME=VALUE")?;
    Ok((name.into(), value.into()))
}

fn add_headers(headers: &[(String, String)], extras: &mut Extras) -> Result<()> {
    Ok(headers
        .iter()
        .try_for_each(|(name, value)| extras.add_header(name, Some(value.as_bytes())).map(drop))?)
}

impl Format {
    pub fn new(shape: Shape, headers: Vec<(String, String)>) -> Result<Self> {
        let mut extras = Extras::new();
        add_headers(&headers, &mut extras).map(|()| Self { shape, extras, headers })
    }

    pub fn line_bytes_max(&self) -> usize {
        match &self.shape {
            Shape::Value(_) => VALUE_BYTES_MAX,
            Shape::Keyed(separator) => KEY_BYTES_MAX + separator.len() + VALUE_BYTES_MAX,
            Shape::Json => JSON_LINE_BYTES_MAX,
        }
    }

    /// `None` for a blank line.
    pub fn parse<'a>(&'a self, line: &'a [u8]) -> Result<Option<Content<'a>>> {
        ensure!(line.len() <= self.line_bytes_max(), Refusal::ValueTooLarge);
        let (key, value) = match &self.shape {
            _ if line.is_empty() => return Ok(None),
            Shape::Json if line.trim_ascii().is_empty() => return Ok(None),
            Shape::Json => return self.parse_json(line).map(Some),
            Shape::Value(key) => (key.as_ref().map(String::as_bytes), line),
            Shape::Keyed(separator) => {
                let at = memchr::memmem::find(line, separator.as_bytes())
                    .with_context(|| format!("it has no {separator:?} to end its key"))?;
                (Some(&line[..at]), &line[at + separator.len()..])
            }
        };
        Ok(Some(Content {
            key: key.map(Cow::from),
            value: Some(value.into()),
            extras: Cow::Borrowed(&self.extras),
        }))
    }

    fn parse_json(&self, line: &[u8]) -> Result<Content<'static>> {
        let mut content = json_record::parse(line).map_err(|error| match str::from_utf8(line) {
            Ok(_) if !line.contains(&0) => error,
            _ => anyhow!("this is not UTF-8 text. Give its --encoding, such as windows-1252"),
        })?;
        add_headers(&self.headers, content.extras.to_mut()).map(|()| content)
    }
}

/// Lines that are to be one entry. It is refused as soon as it passes the limit.
#[derive(Default)]
pub struct Atomic {
    pub contents: Vec<Content<'static>>,
    pub lines: Vec<u64>,
    bytes: usize,
}

impl Atomic {
    pub fn add(&mut self, line: u64, Content { key, value, extras }: Content) -> Result<()> {
        self.bytes +=
            key.iter().chain(&value).map(|bytes| bytes.len()).sum::<usize>() + extras.bytes();
        ensure!(
            self.bytes <= ENTRY_BYTES_MAX && self.lines.len() < ENTRY_RECORDS_MAX,
            Refusal::EntryTooLarge
        );
        self.contents.push(Content {
            key: key.map(|key| key.into_owned().into()),
            value: value.map(|value| value.into_owned().into()),
            extras: Cow::Owned(extras.into_owned()),
        });
        self.lines.push(line);
        Ok(())
    }
}
