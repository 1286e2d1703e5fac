//! The watermark of a source that reads several streams by their records' own times.
//!
//! Their writers go at their own pace, as do the partitions of a topic in a backfill. So each stream has its own
//! clock, and the slowest counts. No checkpoint has these clocks: a watermark that they give is a determinant.

use std::collections::BTreeMap;

use tailrace_flow_plan::Timing;
use tailrace_wire::StreamId;

use super::event_clock::EventClock;

/// How long a stream that has never had a record is waited for, unless the source has `idle`.
pub(super) const EMPTY_WAIT_MS: i64 = 10_000;

struct StreamClock {
    clock: EventClock,
    is_empty: bool,
    /// When its last record was appended, or else the first of any stream since it has been known.
    heard_ms: i64,
}

#[derive(Default)]
pub(super) struct StreamClocks {
    streams: BTreeMap<StreamId, StreamClock>,
    /// Those that have been added since the last record.
    added: Vec<(StreamId, bool)>,
    /// When the last record of all was appended.
    now_ms: i64,
}

/// For how long the source as a whole has had no record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Silence {
    Short,
    PastEmptyWait,
    Idle,
}

impl StreamClocks {
    pub fn add(&mut self, stream: StreamId, is_empty: bool) {
        self.added.push((stream, is_empty));
    }

    /// Returns what [`EventClock::observe`] does.
    #[inline]
    pub fn observe(&mut self, stream: StreamId, timing: &Timing, time: i64, appended: i64) -> i64 {
        self.now_ms = appended;
        let new = |is_empty| StreamClock {
            clock: EventClock { watermark: i64::MIN, held: None, shares_stream: false },
            is_empty,
            heard_ms: appended,
        };
        for (stream, is_empty) in self.added.drain(..) {
            self.streams.entry(stream).or_insert_with(|| new(is_empty));
        }
        let own = self.streams.entry(stream).or_insert_with(|| new(false));
        (own.is_empty, own.heard_ms) = (false, appended);
        own.clock.observe(timing, time, appended)
    }

    pub fn watermark(&self, timing: &Timing, silence: Silence) -> i64 {
        let highest =
            self.streams.values().map(|own| own.clock.watermark).max().unwrap_or(i64::MIN);
        if silence == Silence::Idle {
            return highest;
        }
        let counts = |own: &&StreamClock| match timing.idle {
            Some(idle) => self.now_ms - own.heard_ms <= idle.as_millis() as i64,
            None if own.is_empty => {
                silence == Silence::Short && self.now_ms - own.heard_ms <= EMPTY_WAIT_MS
            }
            None => true,
        };
        // A stream's only time needs no other to bear it out, since it can just hold the rest back.
        let of = |own: &StreamClock| match own.clock {
            EventClock { watermark: i64::MIN, held: Some(time), .. } => time - timing.lateness_ms,
            clock => clock.watermark,
        };
        let borne_out = self.streams.values().filter(counts).map(|own| own.clock.watermark).max();
        self.streams.values().filter(counts).map(of).fold(borne_out.unwrap_or(i64::MIN), i64::min)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tailrace_flow_logic::Expression;

    use super::*;

    /// Of the streams 0 and 1, and the empty 2. A record is its stream, its time and the second of its append.
    fn watermark(idle_s: Option<u64>, records: &[(u64, i64, i64)], silence: Silence) -> i64 {
        let timing = Timing {
            time: Expression::compile("record", "record").ok(),
            unit: None,
            lateness_ms: 1,
            allows_future: false,
            idle: idle_s.map(Duration::from_secs),
            advances_when_idle: false,
        };
        let mut clocks = StreamClocks::default();
        (0..3).for_each(|stream| clocks.add(StreamId(stream), stream == 2));
        for &(stream, time, second) in records {
            clocks.observe(StreamId(stream), &timing, time, 1000 * second);
        }
        clocks.watermark(&timing, silence)
    }

    #[test]
    fn the_slowest_stream_counts_and_an_empty_one_only_for_a_while() {
        let records = [(0, 50, 1), (0, 90, 1), (1, 20, 2), (1, 30, 60)];
        assert_eq!(watermark(None, &records[..2], Silence::PastEmptyWait), i64::MIN);
        assert_eq!(watermark(None, &records[..3], Silence::Short), i64::MIN);
        assert_eq!(watermark(None, &records[..3], Silence::PastEmptyWait), 19);
        assert_eq!(watermark(None, &records, Silence::Short), 29);
    }

    #[test]
    fn a_stream_that_is_silent_for_idle_holds_nothing_back() {
        let records = [(1, 20, 1), (0, 50, 1), (0, 60, 4), (0, 70, 5)];
        assert_eq!(watermark(Some(3), &records[..3], Silence::PastEmptyWait), i64::MIN);
        assert_eq!(watermark(Some(3), &records[..3], Silence::Idle), 59);
        assert_eq!(watermark(Some(3), &records, Silence::Short), 69);
    }

    #[test]
    fn a_first_time_alone_moves_nothing() {
        let records = [(0, 50, 1), (0, 60, 1), (1, 9000, 9)];
        assert_eq!(watermark(Some(3), &records, Silence::Short), i64::MIN);
    }
}
