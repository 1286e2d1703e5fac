//! How a source's watermark moves while it takes no record, once a window waits for it.

use std::rc::Rc;

use tailrace_flow_logic::Scope;
use tailrace_flow_plan::{Logic, Timing};
use tailrace_wire::{Monotonic, Offset, Position, Timestamp};

use super::event_clock::EventClock;
use super::runner::Runner;
use super::source::{envelope_of, read};
use crate::{Program, Script};

const NS_PER_MS: u64 = 1_000_000;
/// A longer wait is taken in halves, as the log's clock may be set meanwhile.
const WHOLE_WAIT_MS_MAX: u64 = 60_000;
const BACKOFF_MS_MAX: u64 = 10_000;
/// How far back a task looks for the times of its siblings' records.
const REVIEWED_RECORDS_MIN: u64 = 256;

/// Follows the log's clock. A reading is the timestamp of one of the task's own commits, so every record
/// that is ordered after it has a later one.
#[derive(Default)]
pub(super) struct LogClock {
    /// In milliseconds, with when it was read.
    reading: Option<(i64, Monotonic)>,
    pub wants_reading: bool,
    /// The least pause between two readings. It grows while the clock stands still.
    backoff_ms: u64,
    /// How far an idle source's watermark stays behind it.
    lag_ms: Option<i64>,
}

impl LogClock {
    pub fn handle_reading(&mut self, timestamp: Timestamp, now: Monotonic) {
        let ms = (timestamp.0 / NS_PER_MS) as i64;
        let stands_still = self.reading.is_some_and(|(last, _)| last >= ms);
        self.backoff_ms =
            if stands_still { (2 * self.backoff_ms + 1).min(BACKOFF_MS_MAX) } else { 0 };
        (self.reading, self.wants_reading) = (Some((ms, now)), false);
    }

    /// The watermark that the last reading allows, once that is the `wanted` one or later. If it is not,
    /// it gives the time at which to read again.
    pub fn poll_watermark(
        &mut self,
        timing: &Timing,
        (clock, is_idle): (EventClock, bool),
        wanted: i64,
    ) -> Result<i64, Option<Monotonic>> {
        let first = clock.held.filter(|_| clock.watermark == i64::MIN);
        let watermark = first.map_or(clock.watermark, |time| time - timing.lateness_ms);
        let advances = timing.advances_when_idle && is_idle && watermark != i64::MIN;
        if timing.time.is_some() && !advances {
            *self = Self::default();
            return Err(None);
        }
        if wanted == i64::MAX {
            return Err(None);
        }
        let (log_ms, read_at) = self.reading.ok_or(Some(Monotonic(0)))?;
        let lag_ms = match timing.time {
            Some(_) => *self
                .lag_ms
                .insert(log_ms.saturating_sub(watermark).min(self.lag_ms.unwrap_or(i64::MAX))),
            None => timing.lateness_ms,
        };
        let allowed = log_ms.saturating_sub(lag_ms);
        let wait_ms = match wanted.abs_diff(allowed) {
            _ if allowed >= wanted => return Ok(allowed),
            left_ms @ ..=WHOLE_WAIT_MS_MAX => left_ms,
            left_ms => left_ms / 2,
        };
        Err(Some(read_at.plus(wait_ms.max(self.backoff_ms).saturating_mul(NS_PER_MS))))
    }
}

/// A task that shares its stream has seen only the times of its own records. This reads the last of all
/// from `from` up to its input position, and gives the watermark that a single task would have.
pub(super) fn review(runner: &Runner, from: Offset) -> Script<i64> {
    let (program, at): (Rc<Program>, _) = (runner.program.clone(), runner.head);
    let (streams, until) = (program.tasks[runner.number], runner.input_position().offset);
    let from = from.max(streams.start).min(until);
    let clock =
        EventClock { watermark: runner.output.signal.watermark, held: None, shares_stream: false };
    Script::new(async move |log| {
        let (tail, mut offsets) = (log.tail(streams.input).await?.0, REVIEWED_RECORDS_MIN);
        loop {
            let (program, mut scope) = (program.clone(), Scope::default());
            let start = from.max(Offset(until.0.saturating_sub(offsets)));
            let observed = log.fold(
                streams.input,
                start..until,
                tail,
                (clock, 0),
                move |(clock, count), stored| {
                    let Logic::Source(source) = &program.plan.operators[at].logic else { return };
                    scope.reset();
                    *count += 1;
                    let mut envelope = envelope_of(&program.plan, at, stored, Position(0));
                    let appended = envelope.time;
                    if read((&program.plan, source), stored, None, &mut envelope, &scope).is_ok() {
                        clock.observe(&source.timing, envelope.time, appended);
                    }
                },
            );
            match observed.await? {
                // The offsets of a gap have no records.
                (_, ..REVIEWED_RECORDS_MIN) if start > from => offsets = offsets.saturating_mul(2),
                (clock, _) => return Ok(clock.watermark),
            }
        }
    })
}
