//! The time of a record, from the value that its source's `time` gives.

use std::ops::Range;

use super::{MILLISECOND, TIMES};
use crate::number::{Decimal, Rounding};
use crate::{Fault, Value};

const TIMES_MS: Range<i128> = TIMES.start / MILLISECOND..TIMES.end / MILLISECOND;
/// The years 2000 to 2099 in seconds. As milliseconds these would be a few weeks of 1970.
const CENTURY_SECONDS: Range<i128> = 946_684_800..4_102_444_800;

/// What a number counts since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeUnit {
    Seconds,
    Milliseconds,
    Microseconds,
    Nanoseconds,
}

impl TimeUnit {
    pub const NAMES: [(&str, Self); 4] = [
        ("s", Self::Seconds),
        ("ms", Self::Milliseconds),
        ("us", Self::Microseconds),
        ("ns", Self::Nanoseconds),
    ];

    #[inline]
    fn integer_ms(self, count: i128) -> i128 {
        match self {
            Self::Seconds => count.saturating_mul(1000),
            Self::Milliseconds => count,
            Self::Microseconds => count.div_euclid(1000),
            Self::Nanoseconds => count.div_euclid(1_000_000),
        }
    }

    fn decimal_ms(self, count: Decimal) -> Option<i128> {
        let places = match self {
            Self::Seconds => 3,
            Self::Milliseconds => 0,
            Self::Microseconds => -3,
            Self::Nanoseconds => -6,
        };
        count.shifted(places).round(Rounding::Floor)
    }
}

impl Value<'_> {
    /// In milliseconds since 1970, from a timestamp, text, or a number of `unit`s.
    ///
    /// Without a unit a number is milliseconds, but an error if it looks like seconds.
    #[inline]
    pub fn event_time(self, unit: Option<TimeUnit>) -> Result<i64, Fault> {
        match self {
            Self::Integer(count) => check(unit.map_or(count, |unit| unit.integer_ms(count)), unit),
            _ => self.other_event_time(unit),
        }
    }

    fn other_event_time(self, unit: Option<TimeUnit>) -> Result<i64, Fault> {
        let in_ms = |count: Decimal| unit.unwrap_or(TimeUnit::Milliseconds).decimal_ms(count);
        let ns = match self {
            Self::Time(ns) => ns,
            Self::Text(text) => {
                let starts_as_date = text.as_bytes().get(4) == Some(&b'-');
                match (!starts_as_date).then(|| Decimal::parse(text)).flatten() {
                    Some(count) => return check(in_ms(count).unwrap_or(i128::MAX), unit),
                    None => super::parse(text)?,
                }
            }
            _ if self.is_number() => {
                return check(self.with_exact(in_ms).unwrap_or(i128::MAX), unit);
            }
            other => {
                let kind = other.kind();
                return Err(format!("the time is {kind}, not RFC 3339 text or milliseconds"));
            }
        };
        Self::time(ns).map(|_| ns.div_euclid(MILLISECOND) as i64)
    }
}

#[inline]
fn check(ms: i128, unit: Option<TimeUnit>) -> Result<i64, Fault> {
    let is_right = TIMES_MS.contains(&ms) && (unit.is_some() || !CENTURY_SECONDS.contains(&ms));
    if is_right { Ok(ms as i64) } else { Err(wrong_unit(ms)) }
}

#[cold]
fn wrong_unit(ms: i128) -> Fault {
    match CENTURY_SECONDS.contains(&ms) {
        true => format!(
            "the time {ms} looks like seconds, and as milliseconds it is in 1970. \
             Set the source's `time_unit` to \"s\" or \"ms\""
        ),
        false => "a time lies outside the years 1 to 9999. Is its unit right? \
                  The source's `time_unit` may be \"s\", \"ms\", \"us\" or \"ns\""
            .into(),
    }
}
