//! How a source's records move its watermark. One with a wrong time must make no other late.

use tailrace_flow_plan::Timing;

const HOUR_MS: i64 = 3_600_000;
const DAY_MS: i64 = 24 * HOUR_MS;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct EventClock {
    pub watermark: i64,
    /// The first time of all, or one that has leapt ahead. It counts once the next bears it out.
    pub held: Option<i64>,
    /// If so, the next that it sees is not the stream's next, and only a review can bear a time out.
    pub shares_stream: bool,
}

impl EventClock {
    /// Returns by how much the count of records changes whose time is too far ahead to count.
    #[inline]
    pub fn observe(&mut self, timing: &Timing, time: i64, appended: i64) -> i64 {
        if timing.time.is_none() {
            self.watermark = self.watermark.max(appended - timing.lateness_ms);
            return 0;
        }
        if !timing.allows_future && time > appended + HOUR_MS {
            return 1;
        }
        let mut ahead = 0;
        if let Some(held) = self.held.take() {
            let (is_borne_out, was_counted) = (time >= held - DAY_MS, self.watermark != i64::MIN);
            ahead = i64::from(!is_borne_out) - i64::from(was_counted);
            if is_borne_out && !self.shares_stream {
                self.watermark = self.watermark.max(held - timing.lateness_ms);
            }
        }
        let time = if timing.allows_future { time } else { time.min(appended) };
        if time - timing.lateness_ms > self.watermark.saturating_add(DAY_MS) {
            self.held = Some(time);
            return ahead + i64::from(self.watermark != i64::MIN);
        }
        self.watermark = self.watermark.max(time - timing.lateness_ms);
        ahead
    }

    /// Takes a watermark that comes from no record of its own. Returns the same.
    pub fn raise(&mut self, timing: &Timing, watermark: i64) -> i64 {
        let is_counted = |clock: &Self| clock.held.is_some() && clock.watermark != i64::MIN;
        let was_counted = is_counted(self);
        self.watermark = self.watermark.max(watermark);
        self.held.take_if(|held| *held - timing.lateness_ms <= self.watermark);
        i64::from(is_counted(self)) - i64::from(was_counted)
    }
}

#[cfg(test)]
mod tests {
    use tailrace_flow_logic::Expression;

    use super::*;

    /// The watermark after each time, in hours, and how many are ahead. All are appended at hour 1,000.
    fn watermarks(allows_future: bool, hours: &[i64]) -> (Vec<Option<i64>>, i64) {
        let timing = Timing {
            time: Expression::compile("record", "record").ok(),
            unit: None,
            lateness_ms: 2 * HOUR_MS,
            allows_future,
            idle: None,
            advances_when_idle: false,
        };
        let (mut clock, mut ahead) =
            (EventClock { watermark: i64::MIN, held: None, shares_stream: false }, 0);
        let all = hours.iter().map(|hour| {
            ahead += clock.observe(&timing, hour * HOUR_MS, 1000 * HOUR_MS);
            (clock.watermark != i64::MIN).then_some(clock.watermark / HOUR_MS)
        });
        (all.collect(), ahead)
    }

    #[test]
    fn the_first_time_and_a_leap_count_only_once_the_next_bears_them_out() {
        assert_eq!(watermarks(false, &[10, 11, 35]), (vec![None, Some(9), Some(33)], 0));
        assert_eq!(watermarks(false, &[500, 10, 11]), (vec![None, None, Some(9)], 1));
        assert_eq!(
            watermarks(false, &[10, 10, 500, 11]),
            (vec![None, Some(8), Some(8), Some(9)], 1)
        );
        assert_eq!(
            watermarks(false, &[10, 10, 500, 476]),
            (vec![None, Some(8), Some(8), Some(498)], 0)
        );
    }

    #[test]
    fn the_watermark_stays_behind_the_time_of_append_unless_the_future_is_allowed() {
        let hours = [990, 991, 1002, 1003, 1001];
        assert_eq!(
            watermarks(false, &hours),
            (vec![None, Some(989), Some(989), Some(989), Some(998)], 2)
        );
        assert_eq!(
            watermarks(true, &hours),
            (vec![None, Some(989), Some(1000), Some(1001), Some(1001)], 0)
        );
    }
}
