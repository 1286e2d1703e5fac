//! Values. They borrow from a record's bytes, an expression's text and a scope's arena.

use std::collections::BTreeSet;

use crate::{Fault, Scope};

/// The same as `serde_json`'s, so that most programs can read what a flow writes.
pub(crate) const DEPTH_MAX: u32 = 127;

/// Its tag is a whole word, so that no copy of one is unaligned.
#[derive(Clone, Copy, Debug)]
#[repr(u64)]
pub enum Value<'a> {
    Null,
    Bool(bool),
    Integer(i128),
    /// It is finite.
    Float(f64),
    /// A JSON number as it was written: one with a fraction or an exponent, `-0`, or an integer that
    /// is too long for `Integer`. It lies in the range of a float. [`Value::number`] makes one.
    Decimal(&'a str),
    Text(&'a str),
    List(&'a [Value<'a>]),
    /// In the order in which it was written. No two fields have one name.
    Map(&'a [(&'a str, Value<'a>)]),
    /// Nanoseconds since 1970.
    Time(i128),
    /// Nanoseconds.
    Span(i128),
}

impl<'a> Value<'a> {
    pub fn kind(self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Bool(_) => "a boolean",
            Self::Integer(_) => "an integer",
            Self::Decimal(_) if self.is_whole_number() => "an integer of over 128 bits",
            Self::Float(_) | Self::Decimal(_) => "a float",
            Self::Text(_) => "text",
            Self::List(_) => "a list",
            Self::Map(_) => "an object",
            Self::Time(_) => "a timestamp",
            Self::Span(_) => "a duration",
        }
    }

    #[inline]
    pub fn as_bool(self) -> Result<bool, Fault> {
        match self {
            Self::Bool(is_so) => Ok(is_so),
            other => Err(format!("a condition is {}, and must be true or false", other.kind())),
        }
    }

    /// `None` if it has no such field, or is no object.
    #[inline]
    pub fn field(self, name: &str, scope: &Scope) -> Result<Option<Self>, Fault> {
        self.find(name, scope).map(Option::<&Self>::copied)
    }

    #[inline]
    pub(crate) fn find(&self, name: &str, scope: &Scope) -> Result<Option<&'a Self>, Fault> {
        let Self::Map(fields) = *self else { return Ok(None) };
        scope.spend(fields.len() as u64 / 4)?;
        Ok(fields.iter().rfind(|(field, _)| is_same(field, name)).map(|(_, value)| value))
    }
}

/// Names are short, and a call to compare them would cost more than the comparison.
#[inline(always)]
fn is_same(one: &str, other: &str) -> bool {
    fn ends<const N: usize>(bytes: &[u8]) -> (Option<&[u8; N]>, Option<&[u8; N]>) {
        (bytes.first_chunk(), bytes.last_chunk())
    }
    let (one, other) = (one.as_bytes(), other.as_bytes());
    one.len() == other.len()
        && match one.len() {
            2..4 => ends::<2>(one) == ends(other),
            4..8 => ends::<4>(one) == ends(other),
            8..=16 => ends::<8>(one) == ends(other),
            _ => one == other,
        }
}

/// Of the fields that have one name, keeps the last.
#[cold]
pub(crate) fn without_repeats<'a>(
    fields: &[(&'a str, Value<'a>)],
    scope: &'a Scope,
) -> &'a [(&'a str, Value<'a>)] {
    let mut names = BTreeSet::new();
    let kept = Vec::from_iter(fields.iter().rev().filter(|(name, _)| names.insert(*name)));
    scope.arena.alloc_slice_fill_iter(kept.into_iter().rev().copied())
}

pub(crate) fn too_deep() -> Fault {
    format!("a value is nested deeper than the limit of {DEPTH_MAX}")
}

/// The start of a user's text, in quotes, for a message.
pub(crate) fn quote(text: &str) -> String {
    match text.char_indices().nth(60) {
        Some((end, _)) => format!("{:?}…", &text[..end]),
        None => format!("{text:?}"),
    }
}
