//! Drives one client's workload, in a closed or an open loop, and records its latencies.
//!
//! This crate is internal. `tailrace bench` and the peers of the suite share it, so that all are
//! measured alike. A [`Workload`] goes into [`drive`].

use std::collections::VecDeque;
use std::thread;
use std::time::{Duration, Instant, UNIX_EPOCH};

use anyhow::Result;
use hdrhistogram::Histogram;
use hdrhistogram::serialization::V2DeflateSerializer;
use hdrhistogram::serialization::interval_log::{IntervalLogWriterBuilder, Tag};
use tailrace_wire::limits::ENTRIES_IN_FLIGHT_MAX;

/// A sleep may overshoot by about this much, so the rest of a wait is spent awake.
const SLEEP_MARGIN: Duration = Duration::from_micros(300);

/// The requests that are overdue at the end are recorded in at most this many groups.
const OVERDUE_GROUPS_MAX: u64 = 4096;

/// The first lines of an HdrHistogram interval log.
pub const LOG_HEAD: &str = "#[Histogram log format version 1.3]\n#Latencies in nanoseconds\n";

/// Requests that complete in the order in which they were started.
pub trait Workload {
    fn start(&mut self) -> Result<()>;
    /// Whether the oldest request has completed. Does not block.
    fn is_done(&mut self) -> bool;
    /// Waits for the oldest request, and returns the bytes of its value.
    fn wait(&mut self) -> Result<usize>;
    fn close(self) -> Result<()>;
}

#[derive(Clone, Copy)]
pub enum Pace {
    InFlight(usize),
    /// This client takes every `clients`-th turn of the schedule, from `index`.
    Scheduled {
        per_second: f64,
        clients: usize,
        index: usize,
    },
}

pub struct Measured {
    /// It has the overdue requests too, with the time that they had waited by the end.
    pub latency_ns: Histogram<u64>,
    /// The requests of a schedule that were due, and not yet sent, when the time was up.
    pub overdue: u64,
    pub bytes: u64,
    pub elapsed: Duration,
}

impl Default for Measured {
    fn default() -> Self {
        let latency_ns = Histogram::new(3).expect("three digits are a valid precision");
        Self { latency_ns, overdue: 0, bytes: 0, elapsed: Duration::ZERO }
    }
}

impl Measured {
    pub fn completed(&self) -> u64 {
        self.latency_ns.len() - self.overdue
    }

    pub fn plus(mut self, other: &Self) -> Result<Self> {
        self.latency_ns.add(&other.latency_ns)?;
        Ok(Self {
            overdue: self.overdue + other.overdue,
            bytes: self.bytes + other.bytes,
            elapsed: self.elapsed.max(other.elapsed),
            ..self
        })
    }

    /// One line of an HdrHistogram interval log, for a run that has just ended.
    pub fn log_line(&self, tag: Option<&str>) -> Result<String> {
        let (mut line, mut serializer) = (Vec::new(), V2DeflateSerializer::new());
        let began = UNIX_EPOCH.elapsed()?.saturating_sub(self.elapsed);
        IntervalLogWriterBuilder::new()
            .with_max_value_divisor(1e6)
            .begin_log_with(&mut line, &mut serializer)?
            .write_histogram(&self.latency_ns, began, self.elapsed, tag.and_then(Tag::new))?;
        Ok(String::from_utf8(line)?)
    }
}

struct Run<W> {
    workload: W,
    start: Instant,
    /// When each request in flight was sent, or was due.
    in_flight: VecDeque<Duration>,
    measured: Measured,
}

impl<W: Workload> Run<W> {
    fn begin(&mut self, at: Duration) -> Result<()> {
        self.in_flight.push_back(at);
        self.workload.start()
    }

    /// Waits for the oldest request, if there is one, and returns the time.
    fn finish_one(&mut self) -> Result<Duration> {
        if let Some(began) = self.in_flight.pop_front() {
            self.measured.bytes += self.workload.wait()? as u64;
            self.measured.elapsed = self.start.elapsed();
            self.measured
                .latency_ns
                .record(self.measured.elapsed.saturating_sub(began).as_nanos() as u64)?;
        }
        Ok(self.measured.elapsed)
    }

    fn closed_loop(&mut self, window: usize, duration: Duration, count: u64) -> Result<()> {
        for sent in 0..count {
            // A request counts from the end of the one that made room for it.
            let now = if self.in_flight.len() == window {
                self.finish_one()?
            } else {
                self.start.elapsed()
            };
            if now >= duration && sent > 0 {
                break;
            }
            self.begin(now)?;
        }
        Ok(())
    }

    /// Sends `count` requests, each when it is `due`. Those that are overdue when the time is up are only counted.
    fn open_loop(
        &mut self,
        due: impl Fn(u64) -> Duration,
        count: u64,
        duration: Duration,
    ) -> Result<()> {
        for sent in 0..count {
            if self.in_flight.len() == ENTRIES_IN_FLIGHT_MAX {
                self.finish_one()?;
            }
            let mut now = self.start.elapsed();
            while now < due(sent) {
                if self.in_flight.is_empty() && due(sent) - now > SLEEP_MARGIN {
                    thread::sleep(due(sent) - now - SLEEP_MARGIN);
                } else if !self.in_flight.is_empty() && self.workload.is_done() {
                    self.finish_one()?;
                } else {
                    thread::yield_now();
                }
                now = self.start.elapsed();
            }
            if now > duration + SLEEP_MARGIN && sent > 0 {
                self.measured.overdue = count - sent;
                let size = self.measured.overdue.div_ceil(OVERDUE_GROUPS_MAX);
                for first in (sent..count).step_by(size as usize) {
                    let waited_ns = now.saturating_sub(due(first)).as_nanos() as u64;
                    self.measured.latency_ns.record_n(waited_ns, size.min(count - first))?;
                }
                break;
            }
            self.begin(due(sent))?;
        }
        Ok(())
    }
}

/// Goes on for `duration`, or for `count` requests if those end sooner.
pub fn drive(
    workload: impl Workload,
    pace: Pace,
    duration: Duration,
    count: u64,
) -> Result<Measured> {
    let mut run = Run {
        workload,
        start: Instant::now(),
        in_flight: VecDeque::new(),
        measured: Measured::default(),
    };
    match pace {
        Pace::InFlight(window) => run.closed_loop(window, duration, count)?,
        Pace::Scheduled { per_second, clients, index } => {
            let due = |sent| {
                Duration::from_secs_f64((index as f64 + sent as f64 * clients as f64) / per_second)
            };
            let planned =
                ((duration.as_secs_f64() * per_second - index as f64) / clients as f64).ceil();
            run.open_loop(due, count.min(planned as u64), duration)?;
        }
    }
    while !run.in_flight.is_empty() {
        run.finish_one()?;
    }
    // The last request of a schedule is due one interval before its end.
    if let Pace::Scheduled { per_second, clients, .. } = pace {
        let planned = run.measured.completed() as f64 * clients as f64 / per_second;
        run.measured.elapsed =
            run.measured.elapsed.max(Duration::from_secs_f64(planned).min(duration));
    }
    run.workload.close()?;
    Ok(run.measured)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Its first request takes longer to start than the whole run.
    struct Stalled(Duration);

    impl Workload for Stalled {
        fn start(&mut self) -> Result<()> {
            thread::sleep(self.0);
            Ok(())
        }

        fn is_done(&mut self) -> bool {
            true
        }

        fn wait(&mut self) -> Result<usize> {
            Ok(0)
        }

        fn close(self) -> Result<()> {
            Ok(())
        }
    }

    #[test]
    fn requests_that_a_stall_has_kept_from_being_sent_count_with_their_wait() {
        let (pace, run) =
            (Pace::Scheduled { per_second: 1e6, clients: 1, index: 0 }, Duration::from_millis(10));
        let measured = drive(Stalled(3 * run), pace, run, u64::MAX).unwrap();
        assert_eq!((measured.completed(), measured.overdue), (1, 9999));
        assert!(measured.latency_ns.min() >= 19_900_000);
    }
}
