//! The log's time. It follows the clocks of a majority of the nodes, and never one node's alone.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Monotonic, Now, Position, Timestamp};

/// A clock that is this close to the majority's counts as right.
pub const SKEW_NS_MAX: u64 = 500_000_000;

/// The time that a majority's clocks have reached, as a monitor tells it to its cores.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AgreedTime {
    pub time: Timestamp,
    /// When that was, and for how long it may be counted on from there.
    pub at: Monotonic,
    pub valid_ns: u64,
    /// Whether a majority's clocks are within a minute of it. Otherwise it is a guess between them.
    pub is_sure: bool,
    /// It follows `time`, but at twice the speed of a stopwatch at most.
    pub steady: Timestamp,
    /// For how long `time` has gone without a leap.
    pub even_ns: u64,
}

impl AgreedTime {
    #[inline]
    pub fn is_valid(&self, now: Now) -> bool {
        now.monotonic.0.abs_diff(self.at.0) <= self.valid_ns
    }

    /// For a record. The node's own clock is more precise, so it is used while it is right.
    #[inline]
    pub fn timestamp(&self, now: Now) -> Timestamp {
        let agreed = self.time.plus(now.monotonic.since(self.at));
        if agreed.0.abs_diff(now.wall.0) <= SKEW_NS_MAX { now.wall } else { agreed }
    }

    /// The time by which a record is found to be older than `age_ns`. A leap of all clocks may be a
    /// mistake, so it counts only once that age has really passed.
    pub fn for_retention(&self, age_ns: u64) -> Timestamp {
        if self.even_ns >= age_ns { self.time } else { self.steady }
    }
}

/// An operator has set the log's time back. No record below `position` counts as later than
/// `timestamp`, whatever is stored with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TimeReset {
    pub position: Position,
    pub timestamp: Timestamp,
}

/// The time of the record at `position`, which is stored with `timestamp`.
#[inline]
pub fn corrected(resets: &[TimeReset], position: Position, timestamp: Timestamp) -> Timestamp {
    let later = resets.iter().filter(|reset| position < reset.position);
    later.map(|reset| reset.timestamp).fold(timestamp, Ord::min)
}

/// What to say of a clock that is so far ahead of the majority's, unless it counts as right.
pub fn describe_skew(skew_ms: i64) -> Option<String> {
    let (skew, way) = (
        Duration::from_millis(skew_ms.unsigned_abs()),
        if skew_ms < 0 { "behind" } else { "ahead of" },
    );
    (skew > Duration::from_nanos(SKEW_NS_MAX)).then(|| {
        format!("its clock has a skew of {:.1} s: it is {way} the majority's, and is ignored. Set it right", skew.as_secs_f64())
    })
}
