//! Windows of whole days or months, from midnight to midnight.
//!
//! A day begins when the zone's clock first shows it, or a later one. So each time lies in one day,
//! also where the clock skips midnight or goes back over it.

use jiff::SignedDuration;
use jiff::civil::date;

use super::{DAY_MS, Grid};
use crate::time::{EPOCH, Zone};

/// The calendar repeats after 400 years, which lets the library's dates serve for any time.
const CYCLE_DAYS: i64 = 146_097;
const CYCLE_MONTHS: i64 = 400 * 12;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Calendar {
    pub unit: Unit,
    pub grid: Grid,
    /// `None` for UTC.
    pub zone: Option<Zone>,
}

/// Both are numbered from the first of January 1970.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Unit {
    Day,
    Month,
}

impl Calendar {
    pub fn last_end(&self, time: i64) -> i64 {
        self.beginning(self.grid.last_end(self.unit_at(time)))
    }

    pub fn end_before(&self, end: i64) -> i64 {
        self.beginning(self.end_unit(end) - self.grid.slide)
    }

    pub fn start(&self, end: i64) -> i64 {
        self.beginning(self.end_unit(end) - self.grid.size)
    }

    /// Where a zone skips a whole day, two windows would end at once. Only the longer one exists.
    fn end_unit(&self, end: i64) -> i64 {
        self.grid.first_end(self.unit_at(end - 1))
    }

    fn unit_at(&self, time: i64) -> i64 {
        let offset = self.zone.as_ref().map_or(0, |zone| zone.offset_ms(time));
        let day = (time + offset).div_euclid(DAY_MS);
        let shown = match self.unit {
            Unit::Day => day,
            Unit::Month => month_of(day),
        };
        let has_gone_back = self.beginning(shown + 1) <= time;
        shown + i64::from(has_gone_back)
    }

    fn beginning(&self, unit: i64) -> i64 {
        let midnight = DAY_MS
            * match self.unit {
                Unit::Day => unit,
                Unit::Month => first_day(unit),
            };
        let Some(zone) = &self.zone else { return midnight };
        // No zone is a day ahead of UTC.
        let mut from = midnight - DAY_MS;
        loop {
            let reached = from.max(midnight - zone.offset_ms(from));
            match zone.next_change(from) {
                Some(change) if change <= reached => from = change,
                _ => return reached,
            }
        }
    }
}

fn month_of(day: i64) -> i64 {
    let date = EPOCH.date() + SignedDuration::from_hours(24 * day.rem_euclid(CYCLE_DAYS));
    let in_cycle = 12 * (i64::from(date.year()) - 1970) + i64::from(date.month()) - 1;
    day.div_euclid(CYCLE_DAYS) * CYCLE_MONTHS + in_cycle
}

fn first_day(month: i64) -> i64 {
    let in_cycle = month.rem_euclid(CYCLE_MONTHS);
    let first = date(1970 + (in_cycle / 12) as i16, 1 + (in_cycle % 12) as i8, 1);
    month.div_euclid(CYCLE_MONTHS) * CYCLE_DAYS + first.duration_since(EPOCH.date()).as_hours() / 24
}
