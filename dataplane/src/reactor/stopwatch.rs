//! Times the turns of a core's loop, and reports one that has stalled.

use std::time::Duration;

use nix::time::ClockId;
use tailrace_dataplane_machines::metrics::CoreMetrics;
use tailrace_wire::Monotonic;

/// A thousand times what a turn should take, and more than another thread's time slice.
const STALL_NS: u64 = 100_000_000;
const REPORT_PAUSE_NS: u64 = 1_000_000_000;

pub(super) struct Stopwatch {
    core: usize,
    pub metrics: CoreMetrics,
    /// The thread's CPU time at some moment before the present turn.
    mark: (Monotonic, Duration),
    next_report: Monotonic,
}

fn cpu_time() -> Duration {
    ClockId::CLOCK_THREAD_CPUTIME_ID.now().map(Duration::from).unwrap_or_default()
}

impl Stopwatch {
    pub fn new(core: usize) -> Self {
        let (metrics, next_report) = Default::default();
        Self { core, metrics, mark: (Monotonic(0), cpu_time()), next_report }
    }

    /// It costs a system call, so it is done only now and then.
    pub fn mark(&mut self, now: Monotonic) {
        self.mark = (now, cpu_time());
    }

    /// Takes a turn that has not slept.
    #[inline]
    pub fn record(&mut self, began: Monotonic, ended: Monotonic, had_work: bool) {
        if had_work {
            self.metrics.turns.record(ended.since(began));
        }
        if ended.since(began) >= STALL_NS {
            self.report(began, ended);
        }
    }

    #[cold]
    fn report(&mut self, began: Monotonic, ended: Monotonic) {
        self.metrics.stalls += 1;
        if ended < self.next_report {
            return;
        }
        self.next_report = ended.plus(REPORT_PAUSE_NS);
        let (core, stalled_ms) = (self.core, ended.since(began) / 1_000_000);
        let off_cpu =
            Duration::from_nanos(ended.since(self.mark.0)).saturating_sub(cpu_time() - self.mark.1);
        let cause = match off_cpu.as_nanos() as u64 >= ended.since(began) / 2 {
            true => "it may have been kept from its CPU, or have waited for memory",
            false => "it was computing",
        };
        tracing::warn!(core, stalled_ms, "a core's loop has stalled: {cause}");
    }
}
