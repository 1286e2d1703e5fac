//! The records of a flow's error stream.

use std::ops::Range;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use tailrace_flow_logic::Value;
use tailrace_wire::Offset;
use tailrace_wire::limits::KIB;

use super::{Chain, Record};
use crate::envelope::{Envelope, Role};

/// The rest of a record is for the reason and the operator's name.
const WHOLE_BYTES_MAX: usize = 1000 * KIB;
const START_BYTES: usize = 4 * KIB;
const WORDS_BYTES_MAX: usize = KIB;

/// What could not be processed.
#[derive(Clone, Copy)]
pub(crate) enum Culprit<'a> {
    Json(&'a [u8]),
    Value(Value<'a>),
    Bytes(&'a [u8]),
}

impl<'a> From<Record<'a>> for Culprit<'a> {
    fn from(record: Record<'a>) -> Self {
        let json = record.packed.filter(|packed| Value::is_json(packed));
        json.map_or(Self::Value(record.value), Self::Json)
    }
}

/// All of an object but its end.
fn begin(operator: &str, reason: &str, more: &[(&str, Value)]) -> Vec<u8> {
    let [operator, reason] =
        [operator, reason].map(|text| &text[..text.floor_char_boundary(WORDS_BYTES_MAX)]);
    let fields =
        [&[("operator", Value::Text(operator)), ("reason", Value::Text(reason))], more].concat();
    let mut json = Vec::new();
    Value::Map(&fields).encode(&mut json, WHOLE_BYTES_MAX).expect("its parts are short");
    json.pop();
    json
}

/// With the offset of the source's record that it comes from, where that is known.
pub(crate) fn rejection(
    operator: &str,
    reason: &str,
    offset: Option<Offset>,
    culprit: Culprit,
) -> Vec<u8> {
    let offset = offset.map(|offset| ("offset", Value::Integer(offset.0.into())));
    let (mut json, mut whole) = (begin(operator, reason, offset.as_slice()), Vec::new());
    let mut encode =
        |name, value: Value| value.encode(&mut whole, WHOLE_BYTES_MAX).ok().map(|()| name);
    let name = match culprit {
        Culprit::Json(bytes) => {
            (bytes.len() <= WHOLE_BYTES_MAX).then(|| whole.extend(bytes)).map(|()| "record")
        }
        Culprit::Value(value) => encode("record", value),
        Culprit::Bytes(bytes) => match str::from_utf8(bytes) {
            Ok(text) => encode("text", Value::Text(text)),
            Err(_) => encode("base64", Value::Text(&BASE64_STANDARD.encode(bytes))),
        },
    };
    let name = name.or_else(|| {
        let (Culprit::Json(bytes) | Culprit::Bytes(bytes)) = culprit else { return None };
        let start = String::from_utf8_lossy(&bytes[..bytes.len().min(START_BYTES)]);
        Value::Text(&start).encode(&mut whole, WHOLE_BYTES_MAX).ok().map(|()| "start")
    });
    name.inspect(|name| json.extend([b",\"", name.as_bytes(), b"\":", &whole].concat()));
    json.push(b'}');
    json
}

/// Says that these offsets of a task's input were never processed.
pub(crate) fn gap(operator: &str, reason: &str, offsets: Range<Offset>) -> Vec<u8> {
    let ends = [("from", offsets.start), ("until", offsets.end)];
    let ends = ends.map(|(name, offset)| (name, Value::Integer(offset.0.into())));
    [begin(operator, reason, &[("gap", Value::Map(&ends))]), b"}".into()].concat()
}

impl Chain<'_> {
    #[cold]
    pub fn reject(&mut self, at: usize, culprit: Culprit, envelope: &Envelope, reason: &str) {
        if matches!(envelope.role, Role::Tombstone | Role::Repeat(_)) {
            return;
        }
        let offset = envelope.descent.map(|descent| descent.offset);
        let json = rejection(&self.plan.operators[at].name, reason, offset, culprit);
        // A value is written out as far as the limit, before it is found to be too large.
        let is_left_out = matches!(culprit, Culprit::Value(_))
            && memchr::memmem::find(&json, b",\"record\":").is_none();
        _ = self.scope.spend_bytes(if is_left_out { WHOLE_BYTES_MAX } else { json.len() });
        self.output.error(self.wiring.errors, &json);
    }
}
