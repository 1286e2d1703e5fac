//! The p99 of appends in an open loop, beside a bare fan-out's and Redis's at the same rate.

use anyhow::Result;
use tailrace_load::Pace;

use crate::Options;
use crate::echo::Wait;
use crate::floors::disk::beside_writes;
use crate::floors::tcp::pipelined_fan_out;
use crate::load::Load;
use crate::peers::Contender;
use crate::report::Sheet;
use crate::report::Target::AtMost;

const RATES: [(&str, f64); 2] = [("10,000", 1e4), ("100,000", 1e5)];
/// With its header.
const RECORD_BYTES: f64 = 168.0;

pub fn run(options: &Options) -> Result<Vec<Sheet>> {
    let mut sheet = Sheet::new("The tail in an open loop", "Log, and appends a second")
        .noting("The floor's servers block or yield, whichever gives the lower p99.");
    options.each_round(|| {
        for (rate, per_second) in RATES {
            let pace = Pace::Scheduled { per_second, clients: 1, index: 0 };
            let load = Load { pace, ..Load::single(2 * options.duration) };
            let fan_out = |wait| pipelined_fan_out(options, load, wait);
            let (blocking, yielding) = (fan_out(Wait::Block)?, fan_out(Wait::Yield)?);
            let (floor, wait) = if blocking.p99_us <= yielding.p99_us {
                (blocking, Wait::Block)
            } else {
                (yielding, Wait::Yield)
            };
            let disturbed =
                beside_writes(&options.dir, per_second * RECORD_BYTES, || fan_out(wait))?;
            let own = Contender::Lazy.start(options)?.append(load)?;
            let redis = Contender::Redis.start(options)?.append(load)?;
            for (log, timing) in [
                ("Floor: pipelined fan-out", &floor),
                ("The same beside the log's writes", &disturbed),
                ("Tailrace", &own),
                ("Redis", &redis),
            ] {
                sheet.time(format!("{log}, {rate}"), timing)?;
            }
            sheet.hold(
                format!("Open loop at {rate}: p99 ÷ the floor's"),
                AtMost(1.5),
                own.p99_us / floor.p99_us,
            );
            sheet.hold(
                format!("Open loop at {rate}: p99 ÷ Redis's"),
                AtMost(1.0),
                own.p99_us / redis.p99_us,
            );
        }
        Ok(())
    })?;
    Ok(vec![sheet])
}
