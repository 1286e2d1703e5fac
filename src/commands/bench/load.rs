//! Drives one client's workload, in a closed or an open loop, and records its latencies.

use std::collections::VecDeque;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use hdrhistogram::Histogram;
use tailrace_client::Transport;
use tailrace_wire::limits::ENTRIES_IN_FLIGHT_MAX;

/// A sleep may overshoot by about this much, so the rest of a wait is spent awake.
const SLEEP_MARGIN: Duration = Duration::from_micros(300);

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
    pub latency_ns: Histogram<u64>,
    pub bytes: u64,
    pub elapsed: Duration,
    /// At the end. Of several clients', TCP if any has fallen back to it.
    pub transport: Option<Transport>,
}

impl Default for Measured {
    fn default() -> Self {
        let latency_ns = Histogram::new(3).expect("three digits are a valid precision");
        Self { latency_ns, bytes: 0, elapsed: Duration::ZERO, transport: None }
    }
}

impl Measured {
    pub fn plus(mut self, other: &Self) -> Result<Self> {
        self.latency_ns.add(&other.latency_ns)?;
        Ok(Self {
            bytes: self.bytes + other.bytes,
            elapsed: self.elapsed.max(other.elapsed),
            transport: self.transport.filter(|&own| own == Transport::Tcp).or(other.transport),
            ..self
        })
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
        for _ in 0..count {
            // A request counts from the end of the one that made room for it.
            let now = if self.in_flight.len() == window {
                self.finish_one()?
            } else {
                self.start.elapsed()
            };
            if now >= duration {
                break;
            }
            self.begin(now)?;
        }
        Ok(())
    }

    /// Requests that are overdue when the time is up are not sent. The rate then shows it.
    fn open_loop(
        &mut self,
        schedule: impl Iterator<Item = Duration>,
        duration: Duration,
    ) -> Result<()> {
        for due in schedule.take_while(|&due| due < duration) {
            if self.in_flight.len() == ENTRIES_IN_FLIGHT_MAX {
                self.finish_one()?;
            }
            let mut now = self.start.elapsed();
            while now < due {
                if self.in_flight.is_empty() {
                    thread::sleep((due - now).saturating_sub(SLEEP_MARGIN));
                } else if self.workload.is_done() {
                    self.finish_one()?;
                } else {
                    thread::yield_now();
                }
                now = self.start.elapsed();
            }
            if now > duration + SLEEP_MARGIN {
                break;
            }
            self.begin(due)?;
        }
        Ok(())
    }
}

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
            let turns = (index..).step_by(clients).take(count as usize);
            run.open_loop(
                turns.map(|turn| Duration::from_secs_f64(turn as f64 / per_second)),
                duration,
            )?;
        }
    }
    while !run.in_flight.is_empty() {
        run.finish_one()?;
    }
    // The last request of a schedule is due one interval before its end.
    if let Pace::Scheduled { per_second, clients, .. } = pace {
        let planned = run.measured.latency_ns.len() as f64 * clients as f64 / per_second;
        run.measured.elapsed =
            run.measured.elapsed.max(Duration::from_secs_f64(planned).min(duration));
    }
    run.workload.close()?;
    Ok(run.measured)
}
