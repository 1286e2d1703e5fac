//! A record as `read --json` prints it and `append --json` takes it.

use std::borrow::Cow;

use anyhow::{Context, Result, anyhow, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use tailrace_client::Record;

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
    Value(&'a str),
    ValueBase64(String),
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
            value: text_or_base64(record.value()).map_or_else(Value::ValueBase64, Value::Value),
        }
    }
}

/// What the user gives of a record. The log decides the rest.
pub struct Content<'a> {
    pub key: Option<Cow<'a, [u8]>>,
    pub value: Cow<'a, [u8]>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Given {
    key: Option<String>,
    key_base64: Option<String>,
    value: Option<String>,
    value_base64: Option<String>,
    #[serde(default, rename = "position")]
    _position: serde::de::IgnoredAny,
    #[serde(default, rename = "stream")]
    _stream: serde::de::IgnoredAny,
    #[serde(default, rename = "offset")]
    _offset: serde::de::IgnoredAny,
    #[serde(default, rename = "timestamp")]
    _timestamp: serde::de::IgnoredAny,
}

pub fn parse(line: &[u8]) -> Result<Content<'static>> {
    let given: Given = serde_json::from_slice(line).map_err(|error| {
        let cause = error.to_string().replace(" at line 1 column", " at column");
        anyhow!("{cause}. --json takes what `read --json` prints; leave it out to append lines as they are")
    })?;
    let key = bytes("key", given.key, given.key_base64)?;
    let value = bytes("value", given.value, given.value_base64)?;
    Ok(Content { key, value: value.context("the object has neither `value` nor `value_base64`")? })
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
