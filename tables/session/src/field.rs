//! Keys from the fields of JSON rows.
//!
//! A path names a field of the row, or with dots one inside others. A number in it also names an
//! array's element, and a field whose own name has dots is found as well.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use crate::key::{Key, KeyType};
use crate::limits::INDEXES_MAX;

/// How much of a user's text a message repeats.
const QUOTE_CHARACTERS: usize = 60;

pub type Paths<'a> = [Option<&'a str>; INDEXES_MAX];
/// For each path, its value as the row spells it.
pub type Fields<'a> = [Option<&'a str>; INDEXES_MAX];

/// Finds all `paths` in one pass. An error says why the row is no JSON object.
#[inline]
pub fn find<'a>(row: &'a [u8], paths: &[Option<&str>]) -> Result<Fields<'a>, String> {
    let complain = |cause: &dyn fmt::Display| format!("the row is not a JSON object: {cause}");
    let (text, mut found) =
        (str::from_utf8(row).map_err(|utf8_error| complain(&utf8_error))?, Fields::default());
    // The parser's own message would repeat all of a row that is one string.
    if !text.trim_ascii_start().starts_with('{') {
        return Err(complain(&"it does not start with `{`"));
    }
    let mut parser = serde_json::Deserializer::from_str(text);
    let parsed = parser.deserialize_map(Finder { paths, found: &mut found });
    parsed.and_then(|()| parser.end()).map_err(|error| complain(&error))?;
    Ok(found)
}

struct Finder<'a, 'row> {
    paths: &'a [Option<&'a str>],
    found: &'a mut Fields<'row>,
}

#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'row> Finder<'_, 'row> {
    #[inline]
    fn wants(&self, name: &str) -> bool {
        let mut rests = self.paths.iter().flatten().filter_map(|path| path.strip_prefix(name));
        rests.any(|rest| rest.is_empty() || rest.starts_with('.'))
    }

    fn take(&mut self, name: &str, value: &'row RawValue) {
        let mut inner = Paths::default();
        for ((path, found), inner) in self.paths.iter().zip(&mut *self.found).zip(&mut inner) {
            match path.and_then(|path| path.strip_prefix(name)) {
                Some("") => *found = Some(value.get()),
                rest => *inner = rest.and_then(|rest| rest.strip_prefix('.')),
            }
        }
        let inner = &inner[..self.paths.len()];
        if value.get().starts_with(['{', '[']) && inner.iter().any(Option::is_some) {
            // Only a name that is no Unicode can fail here, and no path has one.
            let _ = value.deserialize_any(Finder { paths: inner, found: self.found });
        }
    }
}

impl<'row> Visitor<'row> for Finder<'_, 'row> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    #[inline]
    fn visit_map<A: MapAccess<'row>>(mut self, mut fields: A) -> Result<(), A::Error> {
        while let Some(Text(name)) = fields.next_key()? {
            match self.wants(&name) {
                true => self.take(&name, fields.next_value()?),
                false => _ = fields.next_value::<IgnoredAny>()?,
            }
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'row>>(mut self, mut elements: A) -> Result<(), A::Error> {
        let mut number = 0;
        while let Some(element) = elements.next_element()? {
            self.take(&number.to_string(), element);
            number += 1;
        }
        Ok(())
    }
}

/// A field's text, or how it spells its number.
#[inline]
fn scalar(field: &str) -> Option<Cow<'_, str>> {
    match field.as_bytes().first()? {
        b'"' if !field.contains('\\') => Some(field[1..field.len() - 1].into()),
        b'"' => serde_json::from_str::<String>(field).ok().map(Cow::Owned),
        b'-' | b'0'..=b'9' => Some(field.into()),
        _ => None,
    }
}

/// The start of a user's text, for a message.
pub fn quote(text: &str) -> String {
    let shown = text.chars().take(QUOTE_CHARACTERS);
    let shown =
        String::from_iter(shown.map(|letter| if letter.is_control() { ' ' } else { letter }));
    if text.chars().nth(QUOTE_CHARACTERS).is_some() { shown + "…" } else { shown }
}

/// The primary key of a JSON row: the field's text, or its number as that is spelled.
pub fn primary_key<'a>(row: &'a [u8], path: &str) -> Result<Cow<'a, str>, String> {
    let field = find(row, &[Some(path)])?[0].filter(|&field| field != "null");
    let field = field.ok_or_else(|| format!("the row has no key: it lacks the field {path:?}"))?;
    match scalar(field) {
        Some(key) if key.is_empty() => Err(format!("the row has no key: {path:?} is empty")),
        Some(key) => Ok(key),
        None => Err(format!("the key {path:?} is {}, and must be text or a number", quote(field))),
    }
}

/// Appends the key of a field that [`find`] has found, unless it has no value. An error says what it should be.
#[inline]
pub(crate) fn encode(
    key_type: KeyType,
    field: Option<&str>,
    buffer: &mut Vec<u8>,
) -> Result<(), &'static str> {
    let Some(field) = field.filter(|&field| field != "null") else { return Ok(()) };
    let is_numeric = key_type != KeyType::String;
    match scalar(field).filter(|_| is_numeric || field.starts_with('"')) {
        Some(text) if text.is_empty() || is_numeric && text.trim().is_empty() => Ok(()),
        Some(text) => key_type.encode(Key::Text(text.as_bytes()), buffer),
        None => key_type.encode(Key::Float(f64::NAN), buffer),
    }
}
