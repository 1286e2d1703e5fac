//! A load of appends, and what a log must do to take one.

use std::time::Duration;

use anyhow::Result;
use tailrace_load::{Pace, Workload};

use crate::measure::Timing;

pub const IN_FLIGHT: usize = 256;

#[derive(Clone, Copy)]
pub struct Load {
    pub size: usize,
    pub pace: Pace,
    pub duration: Duration,
}

impl Load {
    /// 128 bytes, one at a time.
    pub fn single(duration: Duration) -> Self {
        Self { size: 128, pace: Pace::InFlight(1), duration }
    }

    pub fn sustained(self) -> Self {
        Self { pace: Pace::InFlight(IN_FLIGHT), ..self }
    }

    pub fn value(self) -> Vec<u8> {
        (b'a'..=b'z').cycle().take(self.size).collect()
    }

    pub fn drive(self, workload: impl Workload) -> Result<Timing> {
        Ok(tailrace_load::drive(workload, self.pace, self.duration, u64::MAX)?.into())
    }

    /// Shares its time among some ways, and keeps the best: by rate if it is sustained, or else by p50.
    pub fn best_of<T>(
        self,
        ways: &[T],
        mut run: impl FnMut(Self, &T) -> Result<Timing>,
    ) -> Result<Timing> {
        let share = Self { duration: self.duration / ways.len() as u32, ..self };
        let first = run(share, &ways[0])?;
        ways[1..].iter().try_fold(first, |best, way| {
            let next = run(share, way)?;
            Ok(match self.pace {
                Pace::InFlight(2..) if next.per_second > best.per_second => next,
                Pace::InFlight(2..) => best,
                _ => best.faster(next),
            })
        })
    }
}

pub trait Log {
    fn append(&mut self, load: Load) -> Result<Timing>;
}
