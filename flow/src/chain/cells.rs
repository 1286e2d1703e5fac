//! What an operator keeps for a key or for a record. An aggregate's body is a cell for each value, and
//! for a mean its sum and its count. A join's is a packed record.
//!
//! ```text
//! kept   │ 0x80 │ given: 16 │ 0x81 │ length: 2 │ spelling … │ body … │    both marked parts are optional
//! cell   │ kind: 1 │ what the kind has … │
//!
//! 0 null   1 integer: 8   2 integer: 16   3 float: 8   4 text │ length: 4 │ bytes … │
//! 5 timestamp: 16   6 a number's digits, laid out as text   7 duration: 16
//! ```

use tailrace_flow_logic::{Fault, Value};
use tailrace_wire::{Malformed, take, take_bytes};
use zerocopy::IntoBytes;

use crate::envelope::Id;

const GIVEN: u8 = 0x80;
const SPELLING: u8 = 0x81;

/// In place of a digest. Neither equals any, so the window's next result replaces what was given.
pub(super) const GIVEN_BEFORE_UPDATE: Id = Id::STALE;
pub(super) const GIVEN_BEFORE_RESET: Id = Id::LEAST;

#[derive(Clone, Copy, Default)]
pub(super) struct Kept<'a> {
    /// The digest of the result that a drain has given for an open window. In a join with a table,
    /// that of the rows which such a result has met.
    pub given: Option<Id>,
    /// The key as its records spell it, packed. It is empty where that is the key's own bytes.
    pub spelling: &'a [u8],
    pub body: &'a [u8],
}

#[cold]
fn unsound(malformed: Malformed) -> Fault {
    format!("its state has {malformed}")
}

impl<'a> Kept<'a> {
    #[inline]
    pub fn take(mut body: &'a [u8]) -> Result<Self, Fault> {
        let mut kept = Self::default();
        if let [GIVEN, rest @ ..] = body {
            body = rest;
            kept.given = Some(take(&mut body).map_err(unsound)?);
        }
        if let [SPELLING, rest @ ..] = body {
            body = rest;
            let spelling =
                take::<u16>(&mut body).and_then(|length| take_bytes(&mut body, length.into()));
            kept.spelling = spelling.map_err(unsound)?;
        }
        Ok(Self { body, ..kept })
    }

    #[inline]
    pub fn put(&self, buffer: &mut Vec<u8>) {
        if let Some(given) = self.given {
            buffer.push(GIVEN);
            buffer.extend_from_slice(given.as_bytes());
        }
        if !self.spelling.is_empty() {
            buffer.push(SPELLING);
            buffer.extend_from_slice((self.spelling.len() as u16).as_bytes());
            buffer.extend_from_slice(self.spelling);
        }
        buffer.extend_from_slice(self.body);
    }

    pub fn to_vec(self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.put(&mut bytes);
        bytes
    }
}

/// Which of two spellings of one key is shown. A number wins over its text, whichever came first.
#[inline]
pub(super) fn shown<'a>(one: &'a [u8], other: &'a [u8]) -> &'a [u8] {
    if one.is_empty() || other.is_empty() { &[] } else { one.max(other) }
}

#[inline]
pub(super) fn put_cell(buffer: &mut Vec<u8>, value: Value) {
    let mut put = |kind, bytes: &[u8]| {
        buffer.push(kind);
        buffer.extend_from_slice(bytes);
    };
    let (kind, text) = match value {
        Value::Integer(number) => {
            return match i64::try_from(number) {
                Ok(number) => put(1, number.as_bytes()),
                Err(_) => put(2, number.as_bytes()),
            };
        }
        Value::Float(number) => return put(3, number.as_bytes()),
        Value::Time(ns) => return put(5, ns.as_bytes()),
        Value::Span(ns) => return put(7, ns.as_bytes()),
        Value::Text(text) => (4, text),
        other => match other.digits() {
            Some(digits) => (6, digits),
            None => return put(0, &[]),
        },
    };
    put(kind, (text.len() as u32).as_bytes());
    buffer.extend_from_slice(text.as_bytes());
}

/// Past the end, each is null.
#[inline]
pub(super) fn take_cell<'a>(bytes: &mut &'a [u8]) -> Result<Value<'a>, Fault> {
    let misfit = Malformed("a cell that is not sound");
    let text = |bytes: &mut &'a [u8]| {
        let length = take::<u32>(bytes)? as usize;
        str::from_utf8(take_bytes(bytes, length)?).map_err(|_| misfit)
    };
    let mut cell = || match bytes.split_off_first().unwrap_or(&0) {
        0 => Ok(Value::Null),
        1 => Ok(Value::Integer(take::<i64>(bytes)?.into())),
        2 => Ok(Value::Integer(take(bytes)?)),
        3 => Value::float(take(bytes)?).map_err(|_| misfit),
        4 => text(bytes).map(Value::Text),
        5 => Value::time(take(bytes)?).map_err(|_| misfit),
        6 => Value::number(text(bytes)?).ok_or(misfit),
        7 => Value::span(take(bytes)?).map_err(|_| misfit),
        _ => Err(misfit),
    };
    cell().map_err(unsound)
}

/// Of an [element](super::elements) of `first`, `last` or `collect`.
pub(super) const ORDER_BYTES: usize = 33;
/// Before that of any record.
pub(super) const LEAST_ORDER: &str = "@00000000000000000000000000000000";

pub(super) fn value_in(element: &str) -> &str {
    element.get(ORDER_BYTES..).unwrap_or_default()
}

pub(super) fn order_in(element: &str) -> &str {
    element.get(..ORDER_BYTES).unwrap_or(LEAST_ORDER)
}
