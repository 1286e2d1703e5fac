//! `meta`: what an expression can read of a record's envelope.

use std::collections::BTreeMap;

use tailrace_flow_logic::{Fault, Scope, Value};
use tailrace_flow_plan::{Logic, Plan};

use crate::envelope::Envelope;

const NS_PER_MS: i128 = 1_000_000;

pub(super) fn of<'a>(
    envelope: &Envelope<'a>,
    plan: &'a Plan,
    scope: &'a Scope,
) -> Result<Value<'a>, Fault> {
    let Envelope { descent, extras, .. } = *envelope;
    let source = descent.and_then(|descent| plan.operators.get(usize::from(descent.operator)));
    let stream = match source.map(|source| &source.logic) {
        Some(Logic::Source(source)) => Value::Text(source.origin.name()),
        _ => Value::Null,
    };
    scope.spend_bytes(extras.encoded.len())?;
    // The last header of each name counts.
    let headers = BTreeMap::from_iter(extras.headers()).into_iter();
    let headers = headers.filter_map(|(name, value)| Some(Ok((name, text(value)?))));
    let fields = [
        ("offset", descent.map_or(Value::Null, |descent| Value::Integer(descent.offset.0.into()))),
        ("stream", stream),
        ("time", Value::time(i128::from(envelope.time) * NS_PER_MS)?),
        ("headers", Value::Map(scope.collect(headers)?)),
        (
            "writer_timestamp",
            extras.timestamp_ns().and_then(|ns| Value::time(ns).ok()).unwrap_or(Value::Null),
        ),
    ];
    let key = text(envelope.key).map(|key| ("key", key));
    scope.collect(key.into_iter().chain(fields).map(Ok)).map(Value::Map)
}

/// Bytes that are not text make the field absent.
fn text(bytes: Option<&[u8]>) -> Option<Value<'_>> {
    bytes.map_or(Some(Value::Null), |bytes| str::from_utf8(bytes).ok().map(Value::Text))
}
