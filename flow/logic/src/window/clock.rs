//! Windows that are shorter than a day, on a zone's clock.
//!
//! A step begins whenever the clock shows a multiple of the slide, or jumps forward over one. So an
//! hour that is repeated is two steps of an hour. A window is a fixed number of steps in a row.

use crate::time::Zone;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Clock {
    /// It divides a day.
    pub slide_ms: i64,
    pub steps: i64,
    pub zone: Zone,
}

impl Clock {
    pub fn last_end(&self, time: i64) -> i64 {
        (0..self.steps).fold(time, |time, _| self.step_end(time))
    }

    pub fn end_before(&self, end: i64) -> i64 {
        self.step_start(end - 1)
    }

    pub fn start(&self, end: i64) -> i64 {
        (0..self.steps).fold(end, |end, _| self.end_before(end))
    }

    fn step_start(&self, mut time: i64) -> i64 {
        loop {
            let start = time - self.past_multiple_ms(time);
            match self.zone.last_change(time).filter(|&change| change > start) {
                None => return start,
                Some(change) if self.begins_step(change) => return change,
                Some(change) => time = change - 1,
            }
        }
    }

    fn step_end(&self, mut time: i64) -> i64 {
        loop {
            let end = time - self.past_multiple_ms(time) + self.slide_ms;
            match self.zone.next_change(time).filter(|&change| change <= end) {
                None => return end,
                Some(change) if self.begins_step(change) => return change,
                Some(change) => time = change,
            }
        }
    }

    /// How far the clock is past a multiple of the slide.
    fn past_multiple_ms(&self, time: i64) -> i64 {
        (time + self.zone.offset_ms(time)).rem_euclid(self.slide_ms)
    }

    /// Whether a step begins at this change of the zone's offset.
    fn begins_step(&self, change: i64) -> bool {
        let jump_ms = self.zone.offset_ms(change) - self.zone.offset_ms(change - 1);
        self.past_multiple_ms(change) <= jump_ms.max(0)
    }
}
