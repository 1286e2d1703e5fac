//! Timestamps and durations as values.

mod duration;
mod event;
mod spelling;
mod zone;

use jiff::SignedDuration;
use jiff::civil::{DateTime, date};
use jiff::fmt::temporal::DateTimePrinter;

pub use self::duration::parse_duration;
pub(crate) use self::duration::{parse_span, parts, seconds};
pub use self::event::TimeUnit;
pub(crate) use self::spelling::parse;
pub(crate) use self::zone::Zone;
use crate::{Fault, Value};

pub(crate) const MILLISECOND: i128 = 1_000_000;
pub(crate) const SECOND: i128 = 1000 * MILLISECOND;
pub(crate) const EPOCH: DateTime = date(1970, 1, 1).at(0, 0, 0, 0);
/// The years 1 to 9999.
const TIMES: std::ops::Range<i128> = -62_135_596_800 * SECOND..253_402_300_800 * SECOND;

impl Value<'_> {
    #[inline]
    pub fn time(ns: i128) -> Result<Self, Fault> {
        match TIMES.contains(&ns) {
            true => Ok(Self::Time(ns)),
            false => Err("a time lies outside the years 1 to 9999. Is its unit right?".into()),
        }
    }

    /// As in CEL, a duration has 64 bits.
    pub fn span(ns: i128) -> Result<Self, Fault> {
        match i64::try_from(ns) {
            Ok(_) => Ok(Self::Span(ns)),
            Err(_) => Err("a duration overflows the limit of 292 years".into()),
        }
    }

    pub fn rfc3339(ms: i64) -> Result<String, Fault> {
        let ns = i128::from(ms) * MILLISECOND;
        Self::time(ns).map(|_| rfc3339(ns))
    }
}

/// The date and the time of day in UTC. `None` after the year 9999.
pub(crate) fn calendar(ns: i128) -> Option<DateTime> {
    // The processor divides 64 bits, and a library call the rest.
    let since = i64::try_from(ns).ok().map(SignedDuration::from_nanos);
    EPOCH.checked_add(since.or_else(|| SignedDuration::try_from_nanos_i128(ns))?).ok()
}

/// Its seconds have 0, 3, 6 or 9 decimals.
pub(crate) fn rfc3339(ns: i128) -> String {
    let time = calendar(ns).expect("a time is checked where it is made");
    let decimals = match time.subsec_nanosecond() {
        0 => 0,
        ns if ns % 1_000_000 == 0 => 3,
        ns if ns % 1000 == 0 => 6,
        _ => 9,
    };
    let mut text = String::with_capacity(32);
    let printer = DateTimePrinter::new().precision(Some(decimals));
    printer.print_datetime(&time, &mut text).expect("a string takes any text");
    text + "Z"
}
