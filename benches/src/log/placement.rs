//! Split against inline placement, with the shards on nodes that are no sequencers.

use anyhow::Result;

use crate::Options;
use crate::measure::Timing;
use crate::product::{DURABILITIES, Product};
use crate::report::{Scale, Sheet};
use crate::site::{Bed, Shape};

/// A writer sends its payloads to few shards, so it takes some to use all.
const LOAD: &str = "--clients 4 --in-flight 64";

pub fn by_shards(options: &Options) -> Result<Vec<Sheet>> {
    let mut sheet = Sheet::new("Appends of 4 KiB a second, as shards grow", "Shards").noting(
        "Four clients have 64 appends in flight each. Shards add throughput only if they add hosts or disks.",
    );
    for shards in [1, 2, 4, 8] {
        let bed = Bed::start_apart(options, Shape::default(), shards)?;
        options.each_round(|| {
            let [inline, split] = compare(options, &bed, &format!("{LOAD} --size 4096"))?
                .map(|timing| timing.per_second);
            sheet.put_row(
                shards,
                [("Inline", inline), ("Split", split), ("Split ÷ inline", split / inline)],
            );
            Ok(())
        })?;
    }
    sheet.plot("shards", "Appends a second", [Scale::Linear; 2], |column| !column.contains('÷'));
    Ok(vec![sheet])
}

pub fn by_size(options: &Options) -> Result<Vec<Sheet>> {
    let mut sheet = Sheet::new("Split ÷ inline, with one shard", "Bytes");
    for durability in DURABILITIES {
        for size in [128, 512, 1024, 2048, 4096, 16_384, 65_536] {
            let bed = Bed::start_apart(options, Shape { durability, ..Shape::default() }, 1)?;
            options.each_round(|| {
                let [inline, split] = compare(options, &bed, &format!("{LOAD} --size {size}"))?;
                sheet.put(
                    size,
                    format!("Throughput, {durability}"),
                    split.per_second / inline.per_second,
                );
                let [inline, split] = compare(options, &bed, &format!("--size {size}"))?;
                sheet.put(size, format!("p50, {durability}"), split.p50_us / inline.p50_us);
                Ok(())
            })?;
        }
    }
    Ok(vec![sheet])
}

/// Inline's timing, and then split's.
fn compare(options: &Options, bed: &Bed, flags: &str) -> Result<[Timing; 2]> {
    let time = |placement| {
        let flags =
            format!("append --transport {} --placement {placement} {flags}", options.transport);
        bed.bench(&flags, options.duration / 2)
    };
    Ok([time("inline")?, time("split")?])
}
