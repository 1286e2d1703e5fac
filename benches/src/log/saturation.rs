//! Full load beside two busy threads, with quick suspicion and without: overload must cause no storm of view changes.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use anyhow::Result;
use tailrace_harness::Fleet;

use crate::Options;
use crate::product::Product;
use crate::report::Sheet;
use crate::report::Target::AtLeast;

const BUSY_THREADS: usize = 2;
/// The two clusters take turns, so that both meet the same noise. Each has five minutes, unless `--duration` is set.
const TURNS: u32 = 10;
const TURN_DURATIONS: u32 = 30;
/// A small window of large records would fill the disk in that time, so the records are small.
const LOAD: &str = "append --size 16 --clients 8 --in-flight 16 --transport tcp";

pub fn run(options: &Options) -> Result<Vec<Sheet>> {
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        for _ in 0..BUSY_THREADS {
            scope.spawn(|| {
                while !is_over.load(Relaxed) {
                    std::hint::spin_loop()
                }
            });
        }
        let sheet = compare(options);
        is_over.store(true, Relaxed);
        Ok(vec![sheet?])
    })
}

fn compare(options: &Options) -> Result<Sheet> {
    let mut sheet =
        Sheet::new("Five minutes at full load, beside two busy threads", "Quick suspicion");
    let start = |is_on| {
        let settings = format!("durability = 'memory'\nquick_suspicion = {is_on}");
        let fleet = Fleet::start(&options.tailrace, &options.dir, 3, &settings)?;
        fleet.status().map(|status| (fleet, status.view, 0.0))
    };
    let mut sides = [start(true)?, start(false)?];
    for _ in 0..TURNS {
        for (fleet, _, per_second) in &mut sides {
            *per_second +=
                fleet.bench(LOAD, TURN_DURATIONS * options.duration)?.per_second / f64::from(TURNS);
        }
    }
    for (name, (fleet, view, per_second)) in ["On", "Off"].iter().zip(&sides) {
        let changes = (fleet.status()?.view - view) as f64;
        sheet.put_row(name, [("Appends a second", *per_second), ("View changes", changes)]);
    }
    sheet.hold(
        "Throughput at saturation, quick suspicion on ÷ off",
        AtLeast(0.97),
        sides[0].2 / sides[1].2,
    );
    Ok(sheet)
}
