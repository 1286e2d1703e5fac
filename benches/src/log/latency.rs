//! One request in flight. Within a round, each figure of the product is close in time to its baselines.

use anyhow::Result;

use crate::Options;
use crate::echo::Wait;
use crate::floors::tcp::fan_out;
use crate::floors::{disk, memory};
use crate::load::Load;
use crate::peers::Contender;
use crate::product::Product;
use crate::report::Sheet;
use crate::report::Target::{AtLeast, AtMost};
use crate::site::{Bed, Shape};

pub fn run(options: &Options) -> Result<Vec<Sheet>> {
    let mut in_memory = Sheet::new("Latency into two memories", "Request").noting(
        "Redis has one replica and waits for it. JetStream and etcd have three copies, and wait for two. \
         None of them syncs.",
    );
    let mut on_disk = Sheet::new("Latency onto two disks", "Request");
    options.each_round(|| {
        let fan_out_us = into_memory(options, &mut in_memory)?;
        if options.is_on_loopback() {
            to_a_busy_node(options, &mut in_memory)?;
        }
        onto_disk(options, fan_out_us, &mut on_disk)
    })?;
    Ok(vec![in_memory, on_disk])
}

/// Returns its p50.
fn time(options: &Options, contender: Contender, sheet: &mut Sheet) -> Result<f64> {
    sheet.time(contender, &contender.start(options)?.append(Load::single(options.duration))?)
}

/// Returns the p50 of the fan-out.
fn into_memory(options: &Options, sheet: &mut Sheet) -> Result<f64> {
    sheet.time("Floor: TCP echo", &fan_out(options, 1, Wait::Block)?)?;
    sheet.time("Floor: TCP fan-out with yield", &fan_out(options, 2, Wait::Yield)?)?;
    let floor = fan_out(options, 2, Wait::Block)?;
    sheet.time("Floor: TCP fan-out", &floor)?;

    let (bed, mut own, mut eager) =
        (Bed::start(options, Shape::default())?, Vec::new(), Vec::new());
    for by in options.transports() {
        let bench = |flags| bed.bench(&format!("{flags} --transport {by}"), options.duration);
        let append = bench("append")?;
        own.push((by, sheet.time(format!("Append by {by}"), &append)?));
        eager.push((by, sheet.time(format!("Eager append by {by}"), &bench("append --eager")?)?));
        sheet.time(format!("Send to tail reader by {by}"), &bench("tail")?)?;
        sheet.hold(
            format!("Append p50 by {by} ÷ fan-out"),
            AtMost(1.25),
            append.p50_us / floor.p50_us,
        );
        sheet.hold(
            format!("Append p99 by {by} ÷ fan-out's p99"),
            AtMost(2.0),
            append.p99_us / floor.p99_us,
        );
    }
    drop(bed);

    time(options, Contender::Corfu, sheet)?;
    if options.is_on_loopback() {
        for (peer, times) in [(Contender::Redis, 2.0), (Contender::Jetstream, 8.0)] {
            let peer_us = time(options, peer, sheet)?;
            for (by, own_us) in &own {
                sheet.hold(
                    format!("{peer}'s p50 ÷ append p50 by {by}"),
                    AtLeast(times),
                    peer_us / own_us,
                );
            }
            for (by, eager_us) in eager.iter().filter(|_| peer == Contender::Redis) {
                sheet.hold(
                    format!("{peer}'s p50 ÷ eager append p50 by {by}"),
                    AtLeast(1.5),
                    peer_us / eager_us,
                );
            }
        }
        time(options, Contender::Etcd, sheet)?;
    }
    Ok(floor.p50_us)
}

fn to_a_busy_node(options: &Options, sheet: &mut Sheet) -> Result<()> {
    let floor_us = sheet.time("Floor: shared memory", &memory::round_trip(options.duration)?)?;
    let bed = Bed::start(options, Shape { nodes: 1, polling: "busy", ..Shape::default() })?;
    let own_us = sheet.time(
        "Append to one busy node",
        &bed.bench("append --transport ring", options.duration)?,
    )?;
    sheet.hold("Append p50 to one busy node ÷ shared memory", AtMost(8.0), own_us / floor_us);
    Ok(())
}

fn onto_disk(options: &Options, fan_out_us: f64, sheet: &mut Sheet) -> Result<()> {
    let (bed, mut own) =
        (Bed::start(options, Shape { durability: "disk", ..Shape::default() })?, Vec::new());
    for by in options.transports() {
        let append = bed.bench(&format!("append --transport {by}"), options.duration)?;
        own.push((by, sheet.time(format!("Disk append by {by}"), &append)?));
        let eager = bed.bench(&format!("append --eager --transport {by}"), options.duration)?;
        sheet.time(format!("Eager disk append by {by}"), &eager)?;
    }
    drop(bed);
    if !options.is_on_loopback() {
        return Ok(());
    }
    let writes = |files| disk::synced_writes(&options.dir, files, options.duration);
    let floor_us = fan_out_us + sheet.time("Floor: two synced writes", &writes(2)?)?;
    sheet.time("Floor: one synced write", &writes(1)?)?;
    for peer in Contender::SYNCING_PEERS {
        time(options, peer, sheet)?;
    }
    for (by, own_us) in own {
        let name = format!("Disk append p50 by {by} ÷ (fan-out + two synced writes)");
        sheet.hold(name, AtMost(1.15), own_us / floor_us);
    }
    Ok(())
}

/// For a network that is slow enough to be all that counts.
pub fn in_round_trips(options: &Options) -> Result<Sheet> {
    const REQUESTS: [(&str, &str, f64); 3] = [
        ("Append", "append", 1.15),
        ("Eager append", "append --eager", 1.6),
        ("Send to tail reader", "tail", 2.15),
    ];
    let mut sheet =
        Sheet::new("Latency", "Request").noting("A round trip is the p50 of the TCP echo.");
    options.each_round(|| {
        let echo_us = sheet.time("Floor: TCP echo", &fan_out(options, 1, Wait::Block)?)?;
        let (bed, mut own_us) = (Bed::start(options, Shape::default())?, Vec::new());
        for (name, flags, most) in REQUESTS {
            let p50_us = sheet
                .time(name, &bed.bench(&format!("{flags} --transport tcp"), options.duration)?)?;
            sheet.put(name, "Round trips", p50_us / echo_us);
            sheet.hold(format!("{name}, in round trips"), AtMost(most), p50_us / echo_us);
            own_us.push(p50_us);
        }
        drop(bed);
        for other in std::iter::once(Contender::Corfu).chain(Contender::PEERS) {
            let p50_us = time(options, other, &mut sheet)?;
            sheet.put(other, "Round trips", p50_us / echo_us);
            if other == Contender::Corfu {
                sheet.hold(
                    "The Corfu baseline's p50 ÷ append p50, with delay",
                    AtLeast(2.5),
                    p50_us / own_us[0],
                );
            }
        }
        Ok(())
    })?;
    Ok(sheet)
}
