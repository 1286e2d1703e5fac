//! Appends by offered load and by size, for the product, the Corfu baseline and the peers.

use anyhow::Result;
use tailrace_load::Pace;

use crate::Options;
use crate::load::{IN_FLIGHT, Load};
use crate::peers::Contender;
use crate::report::Scale::Logarithmic;
use crate::report::Sheet;

const RATES: [u32; 11] = [
    2_000, 5_000, 10_000, 20_000, 50_000, 100_000, 200_000, 500_000, 1_000_000, 2_000_000,
    5_000_000,
];
/// The share of its load that a log has to take, to count as keeping up.
const KEEPING_UP: f64 = 0.9;
const SIZES: [usize; 5] = [100, 512, 1024, 4096, 8192];

pub fn by_load(options: &Options) -> Result<Vec<Sheet>> {
    let [mut p50, mut p99] = ["p50", "p99"].map(|quantile| {
        Sheet::new(format!("Append {quantile} against offered load, µs"), "Appends a second").noting(
            "The loop is open: latency counts from when an append was due. A curve ends where its log, in \
             most rounds, has taken under 90% of the load.",
        )
    });
    options.each_round(|| {
        for contender in Contender::all(options) {
            let mut log = contender.start(options)?;
            for rate in RATES {
                let pace = Pace::Scheduled { per_second: rate.into(), clients: 1, index: 0 };
                let timing = log.append(Load { pace, ..Load::single(options.duration / 2) })?;
                if timing.per_second < KEEPING_UP * f64::from(rate) {
                    break;
                }
                p50.put(rate, contender, timing.p50_us);
                p99.put(rate, contender, timing.p99_us);
                p50.log(format!("{contender} at {rate}"), &timing)?;
            }
        }
        Ok(())
    })?;
    for (sheet, quantile) in [(&mut p50, "p50"), (&mut p99, "p99")] {
        sheet.keep_majorities(options.rounds);
        sheet.plot(
            &format!("load-{quantile}"),
            &format!("Append {quantile}, µs"),
            [Logarithmic; 2],
            |_| true,
        );
    }
    Ok(vec![p50, p99])
}

pub fn by_size(options: &Options) -> Result<Vec<Sheet>> {
    let mut latency = Sheet::new("Append p50 by size, µs", "Bytes");
    let mut rates = Sheet::new(format!("Appends a second by size, {IN_FLIGHT} in flight"), "Bytes");
    options.each_round(|| {
        for contender in Contender::all(options) {
            let mut log = contender.start(options)?;
            let loads = SIZES.map(|size| Load { size, ..Load::single(options.duration / 2) });
            for load in loads {
                let timing = log.append(load)?;
                latency.put(load.size, contender, timing.p50_us);
                latency.log(format!("{contender} with {}", load.size), &timing)?;
            }
            for load in loads {
                rates.put(load.size, contender, log.append(load.sustained())?.per_second);
            }
        }
        Ok(())
    })?;
    latency.plot("size-latency", "Append p50, µs", [Logarithmic; 2], |_| true);
    rates.plot("size-rate", "Appends a second", [Logarithmic; 2], |_| true);
    Ok(vec![latency, rates])
}
