//! A record as `read --json` prints it and `append --json` takes it.

use std::borrow::Cow;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use chrono::{DateTime, SecondsFormat, Utc};
use serde::{Deserialize, Deserializer, Serialize};
use tailrace_client::{Draft, Extras, Record, Stream};

#[derive(Serialize)]
pub struct Printed<'a> {
    position: u64,
    stream: &'a str,
    offset: u64,
    timestamp: String,
    #[serde(flatten)]
    key: Key<'a>,
    #[serde(flatten)]
    value: Value<'a>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    headers: Vec<PrintedHeader<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    writer_timestamp: Option<String>,
}

impl Printed<'_> {
    pub fn headers_as_json(&self) -> serde_json::Result<Vec<u8>> {
        serde_json::to_vec(&self.headers)
    }
}

#[derive(Serialize)]
struct PrintedHeader<'a> {
    name: &'a str,
    #[serde(flatten)]
    value: Value<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Key<'a> {
    Key(Option<&'a str>),
    KeyBase64(String),
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Value<'a> {
    Value(Option<&'a str>),
    ValueBase64(String),
}

impl<'a> Value<'a> {
    fn of(bytes: Option<&'a [u8]>) -> Self {
        bytes.map(text_or_base64).transpose().map_or_else(Self::ValueBase64, Self::Value)
    }
}

fn text_or_base64(bytes: &[u8]) -> Result<&str, String> {
    str::from_utf8(bytes).map_err(|_| BASE64_STANDARD.encode(bytes))
}

impl<'a> From<Record<'a>> for Printed<'a> {
    fn from(record: Record<'a>) -> Self {
        Self {
            position: record.position(),
            stream: record.stream().name(),
            offset: record.offset(),
            timestamp: humantime::format_rfc3339_nanos(record.timestamp()).to_string(),
            key: record.key().map(text_or_base64).transpose().map_or_else(Key::KeyBase64, Key::Key),
            value: Value::of((!record.is_null()).then(|| record.value())),
            headers: record
                .headers()
                .map(|(name, value)| PrintedHeader { name, value: Value::of(value) })
                .collect(),
            writer_timestamp: record.writer_timestamp().map(|time| {
                DateTime::<Utc>::from(time).to_rfc3339_opts(SecondsFormat::Nanos, true)
            }),
        }
    }
}

/// What the user gives of a record. The log decides the rest.
pub struct Content<'a> {
    pub key: Option<Cow<'a, [u8]>>,
    /// `None` is null.
    pub value: Option<Cow<'a, [u8]>>,
    pub extras: Cow<'a, Extras>,
}

impl Content<'_> {
    #[inline]
    pub fn draft(&self, stream: &Stream) -> Draft<'_> {
        let draft =
            self.value.as_ref().map_or(Draft::null(stream), |value| Draft::new(stream, value));
        self.key.as_deref().into_iter().fold(draft.extras(&self.extras), Draft::key)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Given {
    key: Option<String>,
    key_base64: Option<String>,
    #[serde(default, deserialize_with = "present")]
    value: Option<Option<String>>,
    value_base64: Option<String>,
    headers: Option<Vec<GivenHeader>>,
    writer_timestamp: Option<String>,
    #[serde(default, rename = "position")]
    _position: serde::de::IgnoredAny,
    #[serde(default, rename = "stream")]
    _stream: serde::de::IgnoredAny,
    #[serde(default, rename = "offset")]
    _offset: serde::de::IgnoredAny,
    #[serde(default, rename = "timestamp")]
    _timestamp: serde::de::IgnoredAny,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a header as an object with `name` and `value`")]
struct GivenHeader {
    name: String,
    #[serde(default, deserialize_with = "present")]
    value: Option<Option<String>>,
    value_base64: Option<String>,
}

/// Tells a field that is null from one that is left out.
fn present<'de, D: Deserializer<'de>>(field: D) -> Result<Option<Option<String>>, D::Error> {
    Option::deserialize(field).map(Some)
}

fn value(
    text: Option<Option<String>>,
    base64: Option<String>,
) -> Result<Option<Cow<'static, [u8]>>> {
    ensure!(
        text.is_some() || base64.is_some(),
        "the object has neither `value` nor `value_base64`"
    );
    bytes("value", text.flatten(), base64)
}

pub fn parse(line: &[u8]) -> Result<Content<'static>> {
    let given: Given = serde_json::from_slice(line).map_err(|error| {
        let cause = cause_of(error);
        anyhow!("{cause}. --json takes what `read --json` prints; leave it out to append lines as they are")
    })?;
    content_of(given)
}

/// Of JSON that is one line of many.
pub fn cause_of(error: serde_json::Error) -> anyhow::Error {
    anyhow!(error.to_string().replace(" at line 1 column", " at column"))
}

pub fn content_of(given: Given) -> Result<Content<'static>> {
    let key = bytes("key", given.key, given.key_base64)?;
    let mut extras = Extras::new();
    for header in given.headers.into_iter().flatten() {
        let value = value(header.value, header.value_base64);
        let value = value.with_context(|| format!("in the header {:?}", header.name))?;
        extras.add_header(&header.name, value.as_deref())?;
    }
    if let Some(text) = given.writer_timestamp {
        let time = DateTime::parse_from_rfc3339(&text);
        extras.set_timestamp(
            time.ok().context("`writer_timestamp` needs a date, a time and a zone, as in 2026-01-31T12:00:00Z")?.into(),
        )?;
    }
    Ok(Content { key, value: value(given.value, given.value_base64)?, extras: Cow::Owned(extras) })
}

fn bytes(
    name: &str,
    text: Option<String>,
    base64: Option<String>,
) -> Result<Option<Cow<'static, [u8]>>> {
    Ok(match (text, base64) {
        (Some(_), Some(_)) => bail!("the object has both `{name}` and `{name}_base64`"),
        (None, Some(base64)) => Some(
            BASE64_STANDARD
                .decode(base64)
                .with_context(|| format!("`{name}_base64` is not Base64"))?
                .into(),
        ),
        (text, None) => text.map(|text| text.into_bytes().into()),
    })
}
