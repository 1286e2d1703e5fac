//! From an operator's `window`, `slide` and `timezone` to its windows.

use std::time::Duration;

use super::calendar::{Calendar, Unit};
use super::clock::Clock;
use super::{DAY_MS, Grid, Shape, Window};
use crate::time::{self, Zone, parse_duration};

const LENGTH_MAX: Duration = Duration::from_secs(3660 * 24 * 3600);
const OVERLAP_MAX: i64 = 1000;
/// The Monday before the first of January 1970.
const MONDAY_MS: i64 = -3 * DAY_MS;

/// The setting that is wrong, and the cause.
type Mistake = (&'static str, String);

/// A `window` or a `slide`.
#[derive(Clone, Copy)]
enum Length {
    Fixed { ms: i64, is_weeks: bool },
    Months(i64),
}

impl Window {
    /// An error has the name of the setting that is wrong, and the cause.
    pub fn new(size: &str, slide: Option<&str>, timezone: Option<&str>) -> Result<Self, Mistake> {
        let size = Length::parse(size).map_err(|cause| ("window", cause))?;
        let slide = slide.map_or(Ok(size), Length::parse).map_err(|cause| ("slide", cause))?;
        let zone = timezone.map(Zone::named).transpose().map_err(|cause| ("timezone", cause))?;
        let zone = zone.filter(|zone| !zone.is_utc());
        let shape = match (size, slide) {
            (Length::Months(size), Length::Months(slide)) => {
                Shape::Calendar(Calendar { unit: Unit::Month, grid: grid(size, slide, 0)?, zone })
            }
            (Length::Fixed { ms: size, is_weeks }, Length::Fixed { ms, is_weeks: by_weeks }) => {
                let grid = grid(size, ms, if is_weeks || by_weeks { MONDAY_MS } else { 0 })?;
                zone.map_or(Ok(Shape::Fixed(grid)), |zone| local(grid, zone))?
            }
            _ => {
                let cause = "months differ in length, so `window` and `slide` must both be \
                             months or years, or neither. Write a number of days, such as \"30d\"";
                return Err(("slide", cause.into()));
            }
        };
        Ok(Self(shape))
    }
}

fn grid(size: i64, slide: i64, origin: i64) -> Result<Grid, Mistake> {
    if slide > size || size > slide * OVERLAP_MAX {
        let cause = format!("it needs a `window` that is 1 to {OVERLAP_MAX} times as long");
        return Err(("slide", cause));
    }
    Ok(Grid { size, slide, origin: origin.rem_euclid(slide) })
}

/// Puts a grid of milliseconds on a zone's clock.
fn local(Grid { size, slide, origin }: Grid, zone: Zone) -> Result<Shape, Mistake> {
    let refuse = |setting, rule| Err((setting, format!("with a `timezone`, {rule}")));
    let is_long = size >= DAY_MS;
    if is_long && size % DAY_MS != 0 || size == slide && !is_long && DAY_MS % size != 0 {
        refuse("window", "it must be whole days, or divide a day, as \"15m\" and \"6h\" do")
    } else if is_long && slide % DAY_MS != 0 {
        refuse("slide", "a window of days runs from midnight, so it must slide by whole days")
    } else if is_long {
        let grid = Grid { size: size / DAY_MS, slide: slide / DAY_MS, origin: origin / DAY_MS };
        Ok(Shape::Calendar(Calendar { unit: Unit::Day, grid, zone: Some(zone) }))
    } else if DAY_MS % slide != 0 || size % slide != 0 {
        refuse("slide", "it must divide both the `window` and a day")
    } else {
        Ok(Shape::Clock(Clock { slide_ms: slide, steps: size / slide, zone }))
    }
}

impl Length {
    fn parse(text: &str) -> Result<Self, String> {
        if text.trim_end().ends_with('M') {
            return Err("M may mean minutes or months. Write min, or a number of days".into());
        }
        let text = text.to_lowercase();
        let duration =
            parse_duration(&text).ok_or("it must be a duration, such as \"500ms\" or \"1h\"")?;
        if duration.is_zero() || duration > LENGTH_MAX || duration.subsec_nanos() % 1_000_000 != 0 {
            return Err("it must be whole milliseconds, from 1 ms to ten years".into());
        }

        let (mut months, mut has_weeks, mut has_others) = (0, false, false);
        for (number, unit) in time::parts(&text) {
            let count = || {
                let cause = "weeks, months and years are the calendar's, so they must be whole. \
                             Write a number of days for a fixed length";
                number.parse::<i64>().map_err(|_| cause)
            };
            match unit {
                "y" | "yr" | "yrs" | "year" | "years" => months += 12 * count()?,
                "month" | "months" => months += count()?,
                "w" | "wk" | "wks" | "week" | "weeks" => has_weeks |= count()? > 0,
                _ => has_others = true,
            }
        }
        match (months, has_weeks, has_others) {
            (0, true, false) | (0, false, _) => {
                Ok(Self::Fixed { ms: duration.as_millis() as i64, is_weeks: has_weeks })
            }
            (_, false, false) => Ok(Self::Months(months)),
            _ => {
                Err("weeks, months and years are the calendar's, so no shorter unit can be added \
                      to them. Write a number of days for a fixed length"
                    .into())
            }
        }
    }
}
