//! What an aggregate keeps for a key: a cell for each value, and for a mean its sum and its count.
//!
//! ```text
//! cell   │ kind: 1 │ what the kind has … │
//!
//! 0 null   1 integer: 8   2 integer: 16   3 float: 8   4 text │ length: 4 │ bytes … │   5 timestamp: 16
//! ```

use tailrace_flow_logic::Value;
use tailrace_wire::{Malformed, take, take_bytes};
use zerocopy::IntoBytes;

#[inline]
pub(super) fn put_cell(buffer: &mut Vec<u8>, value: Value) {
    let mut put = |kind, bytes: &[u8]| {
        buffer.push(kind);
        buffer.extend_from_slice(bytes);
    };
    match value {
        Value::Integer(number) => match i64::try_from(number) {
            Ok(number) => put(1, number.as_bytes()),
            Err(_) => put(2, number.as_bytes()),
        },
        Value::Float(number) => put(3, number.as_bytes()),
        Value::Text(text) => {
            put(4, (text.len() as u32).as_bytes());
            buffer.extend_from_slice(text.as_bytes());
        }
        Value::Time(ns) => put(5, ns.as_bytes()),
        _ => put(0, &[]),
    }
}

/// Past the end, each is null.
#[inline]
pub(super) fn take_cell<'a>(bytes: &mut &'a [u8]) -> Result<Value<'a>, String> {
    let misfit = Malformed("a cell that is not sound");
    let mut cell = || match bytes.split_off_first().unwrap_or(&0) {
        0 => Ok(Value::Null),
        1 => Ok(Value::Integer(take::<i64>(bytes)?.into())),
        2 => Ok(Value::Integer(take(bytes)?)),
        3 => Value::float(take(bytes)?).map_err(|_| misfit),
        4 => {
            let length = take::<u32>(bytes)? as usize;
            str::from_utf8(take_bytes(bytes, length)?).map(Value::Text).map_err(|_| misfit)
        }
        5 => Value::time(take(bytes)?).map_err(|_| misfit),
        _ => Err(misfit),
    };
    cell().map_err(|malformed| format!("its state has {malformed}"))
}
