//! Index keys and entries, spelled so that their bytes sort as they do.
//!
//! ```text
//! entry     │ index key │ primary key, as text │ id: 8 │
//! integer   │ 8 bytes, big-endian, with the sign bit flipped │
//! float     │ 8 bytes, big-endian: a positive one with the sign bit flipped, a negative one with all │
//! text      │ its bytes, with 1 1 for each 0 and 1 2 for each 1 │ 0 │
//! ```
//!
//! No key is the start of another. An entry without its id is a *place* in the index.

use std::fmt;
use std::ops::Bound;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use tailrace_wire::Malformed;
use tailrace_wire::limits::KEY_BYTES_MAX;

use crate::EntryId;

const SIGN: u64 = 1 << 63;
const ID_BYTES: usize = size_of::<EntryId>();
/// Also the limit of a composite key.
pub(crate) const TEXT_BYTES_MAX: usize = 2 * KEY_BYTES_MAX + 1;
/// Every integer up to this is a float of its own.
const EXACT_MAX: f64 = (1u64 << 53) as f64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum KeyType {
    String,
    Integer,
    Float,
}

impl fmt::Display for KeyType {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::String => "string",
            Self::Integer => "integer",
            Self::Float => "float",
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Key<'a> {
    Text(&'a [u8]),
    Integer(i64),
    Float(f64),
}

impl KeyType {
    /// Appends `key` to `buffer`, or says what an index of this type takes instead.
    #[inline]
    pub fn encode(self, key: Key, buffer: &mut Vec<u8>) -> Result<(), &'static str> {
        let bits = match (self, key) {
            (Self::String, Key::Text(text)) if text.len() <= KEY_BYTES_MAX => {
                put_text(buffer, text);
                return Ok(());
            }
            (Self::String, Key::Text(_)) => return Err("text within the limit of 1 KiB"),
            (Self::String, _) => return Err("text"),
            (_, Key::Text(text)) => {
                let text = str::from_utf8(text).unwrap_or_default().trim();
                let float = |_| Key::Float(text.parse().unwrap_or(f64::NAN));
                return self.encode(text.parse().map_or_else(float, Key::Integer), buffer);
            }
            (Self::Integer, Key::Integer(number)) => number as u64 ^ SIGN,
            (Self::Integer, Key::Float(number))
                if number.fract() == 0.0 && number.abs() < EXACT_MAX =>
            {
                number as i64 as u64 ^ SIGN
            }
            (Self::Integer, Key::Float(_)) => return Err("a whole number of 64 bits, such as -12"),
            (Self::Float, Key::Integer(number)) => float_bits(number as f64),
            (Self::Float, Key::Float(number)) if number.is_finite() => float_bits(number),
            (Self::Float, Key::Float(_)) => return Err("a number, such as -1234.5"),
        };
        buffer.extend_from_slice(&bits.to_be_bytes());
        Ok(())
    }

    /// The key that `bytes` start with, and the rest.
    #[inline]
    pub fn split(self, bytes: &[u8]) -> Result<(&[u8], &[u8]), Malformed> {
        let length = match self {
            Self::String => {
                bytes.iter().take(TEXT_BYTES_MAX).position(|&byte| byte == 0).map(|end| end + 1)
            }
            Self::Integer | Self::Float => Some(8),
        };
        length.and_then(|at| bytes.split_at_checked(at)).ok_or(Malformed("an index key is cut"))
    }

    /// Where an indexlet's range ends, for people. That may be only the start of a key.
    pub fn describe(self, bound: &[u8]) -> String {
        let mut word = [0; 8];
        word.iter_mut().zip(bound).for_each(|(byte, &other)| *byte = other);
        match (self, u64::from_be_bytes(word)) {
            (Self::Integer, bits) => ((bits ^ SIGN) as i64).to_string(),
            (Self::Float, bits) if bits & SIGN == 0 => f64::from_bits(!bits).to_string(),
            (Self::Float, bits) => f64::from_bits(bits ^ SIGN).to_string(),
            (Self::String, _) => {
                let mut text = Vec::new();
                take_text(bound, &mut text);
                String::from_utf8_lossy(&text).into()
            }
        }
    }
}

#[inline]
fn float_bits(number: f64) -> u64 {
    // Adding zero makes -0 into 0.
    let bits = (number + 0.0).to_bits();
    if bits & SIGN == 0 { bits ^ SIGN } else { !bits }
}

#[inline]
fn put_text(buffer: &mut Vec<u8>, mut text: &[u8]) {
    while let Some(at) = text.iter().position(|&byte| byte < 2) {
        buffer.extend_from_slice(&text[..at]);
        buffer.extend_from_slice(&[1, text[at] + 1]);
        text = &text[at + 1..];
    }
    buffer.extend_from_slice(text);
    buffer.push(0);
}

#[inline]
pub(crate) fn take_text(bytes: &[u8], text: &mut Vec<u8>) {
    text.clear();
    let mut bytes = bytes.iter().copied().take_while(|&byte| byte != 0);
    while let Some(byte) = bytes.next() {
        text.push(if byte == 1 { bytes.next().unwrap_or(1) - 1 } else { byte });
    }
}

/// Appends a place to `buffer`, or with an id an entry.
#[inline]
pub fn put_entry(buffer: &mut Vec<u8>, index_key: &[u8], primary_key: &[u8], id: Option<EntryId>) {
    buffer.extend_from_slice(index_key);
    put_text(buffer, primary_key);
    buffer.extend(id.into_iter().flat_map(|id| id.0.to_be_bytes()));
}

/// An entry's place and id.
#[inline]
pub fn split_entry(entry: &[u8]) -> Result<(&[u8], EntryId), Malformed> {
    let parts = entry.split_last_chunk::<ID_BYTES>();
    let parts = parts.filter(|(place, _)| place.len() <= 2 * TEXT_BYTES_MAX);
    let (place, id) = parts.ok_or(Malformed("not an index entry"))?;
    Ok((place, EntryId(u64::from_be_bytes(*id))))
}

/// The least bytes that are above all which start with `prefix`. Empty if there are none.
pub fn after(prefix: &[u8]) -> Vec<u8> {
    let mut end =
        prefix[..prefix.iter().rposition(|&byte| byte < 255).map_or(0, |at| at + 1)].to_vec();
    end.last_mut().into_iter().for_each(|byte| *byte += 1);
    end
}

/// The entries from `from` to below `until`, or to the end if that is empty. The default is all.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyRange {
    #[serde(serialize_with = "to_base64", deserialize_with = "from_base64")]
    pub from: Vec<u8>,
    #[serde(serialize_with = "to_base64", deserialize_with = "from_base64")]
    pub until: Vec<u8>,
}

impl KeyRange {
    /// The entries whose encoded keys lie between these.
    pub fn between(from: Bound<Vec<u8>>, to: Bound<Vec<u8>>) -> Self {
        let from = match from {
            Bound::Included(key) => key,
            Bound::Excluded(key) if after(&key).is_empty() => return Self::nothing(),
            Bound::Excluded(key) => after(&key),
            Bound::Unbounded => Vec::new(),
        };
        let until = match to {
            Bound::Included(key) => after(&key),
            Bound::Excluded(key) => key,
            Bound::Unbounded => Vec::new(),
        };
        Self { from, until }
    }

    pub fn nothing() -> Self {
        Self { from: vec![0], until: vec![0] }
    }

    #[inline]
    pub fn contains(&self, entry: &[u8]) -> bool {
        *self.from <= *entry && is_below(entry, &self.until)
    }

    /// Whether it has what lies just below the end of another range.
    pub fn leads_up_to(&self, until: &[u8]) -> bool {
        is_below(&self.from, until) && (self.until.is_empty() || !is_below(&self.until, until))
    }
}

/// Whether `entry` lies before the end of a range.
#[inline]
pub fn is_below(entry: &[u8], until: &[u8]) -> bool {
    until.is_empty() || entry < until
}

fn to_base64<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&BASE64_STANDARD.encode(bytes))
}

fn from_base64<'a, D: Deserializer<'a>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    BASE64_STANDARD.decode(String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
}
