//! The functions of text. Places in it are counted in characters, and a negative limit is none.

use crate::Value::{self, Integer, List, Text};
use crate::value::quote;
use crate::{Fault, Scope};

/// The place of a byte, or -1.
pub(super) fn place(text: &str, byte: Option<usize>) -> Value<'static> {
    Integer(byte.map_or(-1, |byte| text[..byte].chars().count() as i128))
}

/// The byte at a place, which may be the end.
fn byte_at(text: &str, place: i128) -> Result<usize, Fault> {
    let mut bounds = text.char_indices().map(|(at, _)| at).chain([text.len()]);
    let byte = usize::try_from(place).ok().and_then(|place| bounds.nth(place));
    byte.ok_or_else(|| format!("{} has no character {place}", quote(text)))
}

pub(super) fn char_at(text: &str, place: i128) -> Result<Value<'_>, Fault> {
    let rest = &text[byte_at(text, place)?..];
    Ok(Text(&rest[..rest.ceil_char_boundary(1)]))
}

pub(super) fn index_from(text: &str, part: &str, from: i128) -> Result<Value<'static>, Fault> {
    let from = byte_at(text, from)?;
    Ok(place(text, text[from..].find(part).map(|found| from + found)))
}

/// Of the last that starts at `from` or before.
pub(super) fn last_index_from(text: &str, part: &str, from: i128) -> Result<Value<'static>, Fault> {
    let end = text.floor_char_boundary(byte_at(text, from)? + part.len());
    Ok(place(text, text[..end].rfind(part)))
}

pub(super) fn substring(text: &str, from: i128, until: i128) -> Result<Value<'_>, Fault> {
    let bytes = byte_at(text, from).ok().zip(byte_at(text, until).ok());
    let part = bytes.and_then(|(from, until)| text.get(from..until));
    part.map(Text).ok_or_else(|| format!("{} has no characters {from} to {until}", quote(text)))
}

pub(super) fn replace<'a>(
    text: &str,
    old: &str,
    new: &str,
    limit: i128,
    scope: &'a Scope,
) -> Result<Value<'a>, Fault> {
    let limit = limit.try_into().unwrap_or(usize::MAX);
    scope.spend_bytes(text.matches(old).take(limit).count() * new.len())?;
    scope.text(&text.replacen(old, new, limit)).map(Text)
}

/// The last of `limit` parts is all the rest. An empty separator gives the characters.
pub(super) fn split<'a>(
    text: &'a str,
    separator: &str,
    limit: i128,
    scope: &'a Scope,
) -> Result<Value<'a>, Fault> {
    let limit = limit.try_into().unwrap_or(usize::MAX);
    if !separator.is_empty() {
        return list(text.splitn(limit, separator), scope);
    }
    let characters = text.char_indices().zip(1..=limit).map(|((at, character), count)| {
        if count == limit { &text[at..] } else { &text[at..at + character.len_utf8()] }
    });
    list(characters, scope)
}

pub(super) fn list<'a>(
    parts: impl Iterator<Item = &'a str>,
    scope: &'a Scope,
) -> Result<Value<'a>, Fault> {
    scope.collect(parts.map(|part| Ok(Text(part)))).map(List)
}

pub(super) fn join<'a>(
    items: &[Value<'a>],
    separator: &str,
    scope: &'a Scope,
) -> Result<Value<'a>, Fault> {
    let part = |item: &Value<'a>| match *item {
        Text(text) => scope.spend_bytes(8 + text.len() + separator.len()).map(|()| text),
        other => Err(format!("`join` takes a list of text, and this has {}", other.kind())),
    };
    scope.text(&items.iter().map(part).collect::<Result<Vec<_>, _>>()?.join(separator)).map(Text)
}

/// As a literal of CEL.
pub(super) fn quoted<'a>(text: &str, scope: &'a Scope) -> Result<Value<'a>, Fault> {
    let mut literal = String::from('"');
    for character in text.chars() {
        match character {
            '\x07' => literal.push_str(r"\a"),
            '\x08' => literal.push_str(r"\b"),
            '\x0b' => literal.push_str(r"\v"),
            '\x0c' => literal.push_str(r"\f"),
            '\n' | '\r' | '\t' | '\\' | '"' => literal.extend(character.escape_default()),
            _ => literal.push(character),
        }
    }
    scope.text(&(literal + "\"")).map(Text)
}
