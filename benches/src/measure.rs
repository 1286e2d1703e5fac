//! Timing a closed loop, weighing a directory, and summing up rounds.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use hdrhistogram::Histogram;

#[derive(Clone, Copy, Debug)]
pub struct Timing {
    pub p50_us: f64,
    pub p99_us: f64,
    pub per_second: f64,
}

/// Does `request` again and again for `duration`.
pub fn time(duration: Duration, mut request: impl FnMut() -> Result<()>) -> Result<Timing> {
    request()?;
    let (mut latency_ns, start) = (Histogram::<u64>::new(3)?, Instant::now());
    loop {
        let began = Instant::now();
        request()?;
        let ended = Instant::now();
        latency_ns.record((ended - began).as_nanos() as u64)?;
        if ended - start >= duration {
            let quantile_us = |quantile| latency_ns.value_at_quantile(quantile) as f64 / 1e3;
            let per_second = latency_ns.len() as f64 / (ended - start).as_secs_f64();
            return Ok(Timing { p50_us: quantile_us(0.5), p99_us: quantile_us(0.99), per_second });
        }
    }
}

/// A file may go while it is being counted.
pub fn allocated_bytes(path: &Path) -> u64 {
    let inside = fs::read_dir(path).into_iter().flatten().flatten();
    let own = fs::metadata(path).map_or(0, |its| its.blocks() * 512);
    own + inside.map(|entry| allocated_bytes(&entry.path())).sum::<u64>()
}

/// The least, the median and the greatest. `None` if there are no values.
pub fn spread(values: impl Iterator<Item = f64>) -> Option<[f64; 3]> {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    let (&least, &greatest, count) = (values.first()?, values.last()?, values.len());
    Some([least, (values[(count - 1) / 2] + values[count / 2]) / 2.0, greatest])
}

/// Of a figure that each of the rounds gives. There has to be a round.
pub fn median<T>(rounds: &[T], figure: impl Fn(&T) -> f64) -> f64 {
    spread(rounds.iter().map(figure)).expect("there is a round")[1]
}

/// The median, and the range in brackets.
pub fn ranged<T>(rounds: &[T], ratio: impl Fn(&T) -> f64) -> String {
    let [least, median, greatest] = spread(rounds.iter().map(ratio)).expect("there is a round");
    format!("{median:.2} ({least:.2} to {greatest:.2})")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spread_has_the_median_in_the_middle() {
        assert_eq!(spread([9.0, 1.0, 2.0].into_iter()), Some([1.0, 2.0, 9.0]));
        assert_eq!(spread([9.0, 1.0, 2.0, 4.0].into_iter()), Some([1.0, 3.0, 9.0]));
        assert_eq!(spread([].into_iter()), None);
    }
}
