//! The functions of timestamps.

use jiff::civil::DateTime;

use crate::time::{self, MILLISECOND, Zone};
use crate::{Fault, Value};

/// Whether this function's second argument is a time zone.
pub(super) fn takes_zone(name: &str) -> bool {
    name.starts_with("get")
}

/// A part of the date or the time of day, in the zone if one is given, or else in UTC.
pub(super) fn part<T: Into<i128>>(
    ns: i128,
    zone: &[Value],
    pick: impl Fn(DateTime) -> T,
) -> Result<Value<'static>, Fault> {
    let offset_ms = match *zone {
        [] => 0,
        [Value::Text(zone)] => Zone::parse(zone)?.offset_ms(ns.div_euclid(MILLISECOND) as i64),
        [other, ..] => return Err(format!("a time zone is {}, and must be text", other.kind())),
    };
    let local = time::calendar(ns + i128::from(offset_ms) * MILLISECOND);
    let local = local.ok_or("a local time lies after the year 9999")?;
    Ok(Value::Integer(pick(local).into()))
}

/// To the nearest microsecond, which is as fine as a float of today's seconds is.
pub(super) fn from_seconds(seconds: Value) -> Result<Value<'static>, Fault> {
    let microseconds = seconds.as_float().map_or(i128::MAX, |float| (float * 1e6).round() as i128);
    Value::time(microseconds.saturating_mul(1000))
}
