//! The conversions from one kind of value to another.

use super::arithmetic::too_long;
use crate::Value::{self, Bool, Integer, Span, Text, Time};
use crate::number::Rounding;
use crate::value::quote;
use crate::{Fault, Scope, time};

/// From a number or text. As in CEL, a float must lie inside the range of 64 bits with a sign.
pub(super) fn int(value: Value) -> Result<Value, Fault> {
    match value {
        Text(text) => parse(text, "an integer").map(Integer),
        _ if value.is_whole_number() => Ok(value),
        _ => value
            .round(Rounding::TowardZero)
            .filter(|whole| whole.unsigned_abs() <= i64::MAX as u128)
            .map(Integer)
            .ok_or_else(|| "a float overflows an integer of 64 bits".into()),
    }
}

/// From a number or text.
pub(super) fn uint(value: Value) -> Result<Value, Fault> {
    let whole = match value {
        Text(text) => Some(parse(text, "an integer")?),
        _ if value.compare(Integer(0)).is_some_and(|order| order.is_lt()) => None,
        _ => value.round(Rounding::TowardZero),
    };
    whole
        .filter(|&whole| u64::try_from(whole).is_ok())
        .map(Integer)
        .ok_or_else(|| "a number is negative or overflows 64 bits, so it is no uint".into())
}

/// From a number or text.
pub(super) fn double(value: Value) -> Result<Value, Fault> {
    match value {
        Text(text) => parse(text, "a number").and_then(Value::float),
        number => Value::float(number.as_float().unwrap_or(f64::NAN)),
    }
}

pub(super) fn bool(text: &str) -> Result<Value<'static>, Fault> {
    match text {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Ok(Bool(true)),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Ok(Bool(false)),
        _ => Err(format!("{} is not true or false", quote(text))),
    }
}

pub(super) fn string<'a>(value: Value<'a>, scope: &'a Scope) -> Result<&'a str, Fault> {
    match value {
        Text(text) => Ok(text),
        Time(ns) => scope.text(&time::rfc3339(ns)),
        Span(ns) => scope.text(&time::seconds(ns)),
        other => other.to_text(scope),
    }
}

/// From a number.
pub(super) fn whole(number: Value, rounding: Rounding) -> Result<Value, Fault> {
    match number.is_whole_number() {
        true => Ok(number),
        false => number.round(rounding).ok_or_else(too_long).and_then(Value::integer),
    }
}

fn parse<T: std::str::FromStr>(text: &str, kind: &str) -> Result<T, Fault> {
    text.trim().parse().map_err(|_| format!("{} is not {kind}", quote(text)))
}
