//! Windows: which of them hold a time, and where each starts. All times are milliseconds since 1970.

mod calendar;
mod clock;
mod settings;

use self::calendar::Calendar;
use self::clock::Clock;

const DAY_MS: i64 = 24 * 3600 * 1000;

/// A series of windows. Each holds its start and not its end, and no two have the same end.
///
/// Settings that give the same windows, such as `60m` and `1h`, are equal and print alike.
#[derive(Clone, Debug, PartialEq)]
pub struct Window(Shape);

#[derive(Clone, Debug, PartialEq)]
enum Shape {
    /// Milliseconds, which also serve for UTC's days and weeks.
    Fixed(Grid),
    /// Months, or a zone's days.
    Calendar(Calendar),
    /// Parts of a zone's day.
    Clock(Clock),
}

/// Windows over numbered units. One starts at `origin`, and at every `slide` before and after.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Grid {
    size: i64,
    slide: i64,
    /// It is less than the slide.
    origin: i64,
}

impl Grid {
    /// Of the last window that holds this unit.
    #[inline]
    fn last_end(self, unit: i64) -> i64 {
        unit - (unit - self.origin).rem_euclid(self.slide) + self.size
    }

    /// Of the first window that holds this unit.
    fn first_end(self, unit: i64) -> i64 {
        unit + self.slide - (unit - self.origin - self.size).rem_euclid(self.slide)
    }
}

impl Window {
    /// The ends of the windows that hold this time, the latest first.
    #[inline]
    pub fn ends(&self, time_ms: i64) -> impl Iterator<Item = i64> {
        // A fixed window's loop needs nothing but these two numbers.
        let (mut next, slide_ms) = match &self.0 {
            Shape::Fixed(grid) => (grid.last_end(time_ms), Some(grid.slide)),
            Shape::Calendar(calendar) => (calendar.last_end(time_ms), None),
            Shape::Clock(clock) => (clock.last_end(time_ms), None),
        };
        std::iter::from_fn(move || {
            let end = Some(next).filter(|&end| end > time_ms)?;
            next = slide_ms.map_or_else(|| self.end_before(end), |slide_ms| end - slide_ms);
            Some(end)
        })
    }

    #[inline(never)]
    fn end_before(&self, end_ms: i64) -> i64 {
        match &self.0 {
            Shape::Fixed(grid) => end_ms - grid.slide,
            Shape::Calendar(calendar) => calendar.end_before(end_ms),
            Shape::Clock(clock) => clock.end_before(end_ms),
        }
    }

    /// The start of the window that has this end.
    #[inline]
    pub fn start(&self, end_ms: i64) -> i64 {
        match &self.0 {
            Shape::Fixed(grid) => end_ms.saturating_sub(grid.size),
            Shape::Calendar(calendar) => calendar.start(within_reach(end_ms)),
            Shape::Clock(clock) => clock.start(within_reach(end_ms)),
        }
    }

    /// Whether its windows overlap.
    #[inline]
    pub fn is_sliding(&self) -> bool {
        match &self.0 {
            Shape::Fixed(grid) | Shape::Calendar(Calendar { grid, .. }) => grid.slide < grid.size,
            Shape::Clock(clock) => clock.steps > 1,
        }
    }
}

/// No window ends beyond this, and sums of times within it do not overflow.
fn within_reach(end_ms: i64) -> i64 {
    end_ms.clamp(-1 << 61, 1 << 61)
}
