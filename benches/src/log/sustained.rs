//! Many appends in flight, beside the peers and the disk's bandwidth; and reading them back.

use anyhow::Result;

use crate::Options;
use crate::floors::disk;
use crate::load::{IN_FLIGHT, Load};
use crate::peers::Contender;
use crate::product::{MEMORY_MODE, Product, start};
use crate::report::Sheet;
use crate::report::Target::{AtLeast, AtMost};

const LARGE_BYTES: usize = 4096;
const LARGE_PER_MIB: f64 = 256.0;

pub fn run(options: &Options) -> Result<Vec<Sheet>> {
    let duration = 2 * options.duration;
    let mut small = Sheet::new(format!("Sustained appends, {IN_FLIGHT} in flight"), "Log");
    let mut large = Sheet::new("Bandwidth with 4 KiB records", "MiB/s")
        .noting("Writes count both copies. A cold read follows a restart, and uses O_DIRECT.");
    options.each_round(|| {
        let mut best_peer: f64 = 0.0;
        for peer in Contender::PEERS {
            let timing = peer.start(options)?.append(Load::single(duration).sustained())?;
            small.put(peer, "A second", timing.per_second);
            small.time(peer, &timing)?;
            best_peer = best_peer.max(timing.per_second);
        }
        let floor = disk::bandwidth(&options.dir, duration)?;
        large.put_row(
            "Floor",
            [("Writes", floor.write_mib_per_second), ("Cold reads", floor.read_mib_per_second)],
        );

        let mut peak_mib: f64 = 0.0;
        for by in options.transports() {
            let (mut cluster, row) = (start(options, &MEMORY_MODE)?, format!("Tailrace by {by}"));
            let appends = format!("append --transport {by} --in-flight {IN_FLIGHT}");
            let written = cluster.bench(&format!("{appends} --size {LARGE_BYTES}"), duration)?;
            let timing = cluster.bench(&appends, duration)?;
            small.put(&row, "A second", timing.per_second);
            small.time(&row, &timing)?;
            let name = format!("Sustained appends by {by} ÷ the best peer's");
            small.hold(name, AtLeast(8.0), timing.per_second / best_peer);
            let on_disk = start(options, &[])?.bench(&appends, duration)?;
            small.put(format!("{row}, disk mode"), "A second", on_disk.per_second);
            small.time(format!("{row}, disk mode"), &on_disk)?;
            let name = format!("Sustained appends by {by}, disk mode ÷ memory mode");
            small.hold(name, AtLeast(0.7), on_disk.per_second / timing.per_second);
            peak_mib = peak_mib.max(cluster.memory_mib("VmHWM")?);

            cluster.stop()?;
            cluster.resume(&[])?;
            // Once through the stream, so that nothing is read a second time.
            let records = written.measured.latency_ns.len();
            let read = cluster.bench(
                &format!("read --transport {by} --size {LARGE_BYTES} --count {records}"),
                duration,
            )?;
            let [writes, reads] =
                [2.0 * written.per_second, read.per_second].map(|rate| rate / LARGE_PER_MIB);
            large.put_row(row, [("Writes", writes), ("Cold reads", reads)]);
            large.hold(
                format!("4 KiB appends by {by} ÷ disk writes"),
                AtLeast(0.8),
                writes / floor.write_mib_per_second,
            );
            large.hold(
                format!("Cold reads by {by} ÷ disk reads"),
                AtLeast(0.7),
                reads / floor.read_mib_per_second,
            );
        }
        large.hold("Peak memory of a node at full load, MiB", AtMost(512.0), peak_mib);
        Ok(())
    })?;
    Ok(vec![small, large])
}
