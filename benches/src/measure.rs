//! Timing a closed loop, and weighing a directory.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use tailrace_load::Measured;

pub const MIB: f64 = 1024.0 * 1024.0;

pub struct Timing {
    pub p50_us: f64,
    pub p99_us: f64,
    pub per_second: f64,
    pub measured: Measured,
}

impl From<Measured> for Timing {
    fn from(measured: Measured) -> Self {
        let quantile_us = |quantile| measured.latency_ns.value_at_quantile(quantile) as f64 / 1e3;
        let per_second = measured.completed() as f64 / measured.elapsed.as_secs_f64();
        Self { p50_us: quantile_us(0.5), p99_us: quantile_us(0.99), per_second, measured }
    }
}

impl Timing {
    pub fn faster(self, other: Self) -> Self {
        if self.p50_us <= other.p50_us { self } else { other }
    }
}

/// Does `request` again and again for `duration`.
pub fn time(duration: Duration, mut request: impl FnMut() -> Result<()>) -> Result<Timing> {
    request()?;
    let (mut measured, start) = (Measured::default(), Instant::now());
    loop {
        let began = Instant::now();
        request()?;
        let ended = Instant::now();
        measured.latency_ns.record((ended - began).as_nanos() as u64)?;
        if ended - start >= duration {
            return Ok(Measured { elapsed: ended - start, ..measured }.into());
        }
    }
}

/// A file may go while it is being counted.
pub fn allocated_bytes(path: &Path) -> u64 {
    let inside = fs::read_dir(path).into_iter().flatten().flatten();
    let own = fs::metadata(path).map_or(0, |metadata| metadata.blocks() * 512);
    own + inside.map(|entry| allocated_bytes(&entry.path())).sum::<u64>()
}
