//! Time zones. They come from the database in the binary, so that all nodes agree.

use std::fmt;
use std::sync::LazyLock;

use jiff::Timestamp;
use jiff::tz::{Offset, TimeZone, TimeZoneDatabase};

use crate::Fault;
use crate::value::quote;

static DATABASE: LazyLock<TimeZoneDatabase> = LazyLock::new(TimeZoneDatabase::bundled);

/// Its times are milliseconds since 1970. Beyond the years ±9999 its offset no longer changes.
#[derive(Clone)]
pub(crate) struct Zone(TimeZone);

impl Zone {
    /// From an IANA name.
    pub fn named(name: &str) -> Result<Self, Fault> {
        let zone = DATABASE.get(name).ok().filter(|zone| !zone.is_unknown());
        zone.map(Self).ok_or_else(|| {
            format!("{} is not the IANA name of a time zone, such as Europe/Berlin", quote(name))
        })
    }

    /// From an IANA name, or an offset such as `+02:00`, whose `+` may be left out.
    pub fn parse(text: &str) -> Result<Self, Fault> {
        let Some((hours, minutes)) = text.split_once(':') else { return Self::named(text) };
        let number = |digits: &str, limit| {
            let is_plain = digits.len() <= 2 && !digits.starts_with(['+', '-']);
            digits.parse().ok().filter(|&number: &i32| is_plain && number < limit)
        };
        let sign = if hours.starts_with('-') { -1 } else { 1 };
        number(hours.strip_prefix(['+', '-']).unwrap_or(hours), 24)
            .zip(number(minutes, 60))
            .and_then(|(hours, minutes)| {
                Offset::from_seconds(sign * (3600 * hours + 60 * minutes)).ok()
            })
            .map(|offset| Self(TimeZone::fixed(offset)))
            .ok_or_else(|| format!("{} is not an offset from UTC, such as +02:00", quote(text)))
    }

    pub fn is_utc(&self) -> bool {
        self.offset_ms(0) == 0 && self.next_change(i64::MIN).is_none()
    }

    /// How far its clock is ahead of UTC.
    pub fn offset_ms(&self, time: i64) -> i64 {
        1000 * i64::from(self.0.to_offset(clamped(time.div_euclid(1000))).seconds())
    }

    /// The first change of its offset after this time.
    pub fn next_change(&self, time: i64) -> Option<i64> {
        let change = self.0.following(clamped(time.div_euclid(1000))).next()?;
        Some(change.timestamp().as_millisecond()).filter(|&change| change > time)
    }

    /// The last change of its offset at this time or before.
    pub fn last_change(&self, time: i64) -> Option<i64> {
        let change = self.0.preceding(clamped(time.div_euclid(1000) + 1)).next()?;
        Some(change.timestamp().as_millisecond()).filter(|&change| change <= time)
    }

    /// The same for all names of one zone.
    fn name(&self) -> Option<&str> {
        self.0.primary_iana_name()
    }
}

fn clamped(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap_or(if second < 0 {
        Timestamp::MIN
    } else {
        Timestamp::MAX
    })
}

impl PartialEq for Zone {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name() && self.offset_ms(0) == other.offset_ms(0)
    }
}

impl fmt::Debug for Zone {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self.name() {
            Some(name) => name.fmt(formatter),
            None => write!(formatter, "{} ms", self.offset_ms(0)),
        }
    }
}
