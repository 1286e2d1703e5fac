//! One round: every measurement once, each product figure next to its baselines in time.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::Instant;

use anyhow::Result;
use tailrace_client::Transport;
use tailrace_harness::{Process, cpu_time};

use crate::floors::tcp::{Wait, fan_out};
use crate::floors::{disk, memory};
use crate::measure::Timing;
use crate::product::{bench, start};
use crate::redis::Redis;
use crate::{Options, Part};

pub const TRANSPORTS: [&str; 2] = ["tcp", "ring"];
const IN_FLIGHT: usize = 256;
pub const MEMORY_MODE: [&str; 2] = ["--durability", "memory"];

/// Figures by name. A name ends with the unit.
#[derive(Default)]
pub struct Round(pub BTreeMap<String, f64>);

impl Round {
    pub fn latency(&mut self, name: &str, timing: Timing) {
        self.0.insert(format!("{name}, p50 µs"), timing.p50_us);
        self.0.insert(format!("{name}, p99 µs"), timing.p99_us);
    }
}

pub fn run(options: &Options) -> Result<Round> {
    let mut round = Round::default();
    for part in &options.parts {
        match part {
            Part::Latency => latency(options, &mut round)?,
            Part::Sustained => sustained(options, &mut round)?,
            Part::Idle => idle(options, &mut round)?,
            _ => {}
        }
    }
    Ok(round)
}

fn latency(options: &Options, round: &mut Round) -> Result<()> {
    let duration = options.duration;
    round.latency("floor: TCP echo", fan_out(1, Wait::Block, duration)?);
    round.latency("floor: TCP fan-out with yield", fan_out(2, Wait::Yield, duration)?);
    round.latency("floor: TCP fan-out", fan_out(2, Wait::Block, duration)?);
    let cluster = start(options, &MEMORY_MODE)?;
    for by in TRANSPORTS {
        for (name, flags) in [
            ("append", "append"),
            ("eager append", "append --eager"),
            ("send to tail reader", "tail"),
        ] {
            round.latency(
                &format!("{name} by {by}"),
                bench(&cluster, &format!("{flags} --transport {by}"), duration)?,
            );
        }
    }
    drop(cluster);
    round.latency("Redis: append", Redis::start(options, false)?.append(1, duration)?);

    round.latency("floor: shared memory", memory::round_trip(duration)?);
    let cluster =
        start(options, &[&MEMORY_MODE[..], &["--nodes", "1", "--polling", "busy"]].concat())?;
    round.latency("append to one busy node", bench(&cluster, "append --transport ring", duration)?);
    drop(cluster);

    round.latency("floor: one synced write", disk::synced_writes(&options.dir, 1, duration)?);
    round.latency("floor: two synced writes", disk::synced_writes(&options.dir, 2, duration)?);
    let cluster = start(options, &["--durability", "disk"])?;
    for by in TRANSPORTS {
        round.latency(
            &format!("disk append by {by}"),
            bench(&cluster, &format!("append --transport {by}"), duration)?,
        );
    }
    drop(cluster);
    round.latency("Redis: synced append", Redis::start(options, true)?.append(1, duration)?);
    Ok(())
}

fn sustained(options: &Options, Round(figures): &mut Round) -> Result<()> {
    let duration = 2 * options.duration;
    let redis = Redis::start(options, false)?.append(IN_FLIGHT, duration)?;
    figures.insert("Redis: sustained, per second".into(), redis.per_second);
    let floor = disk::bandwidth(&options.dir, duration)?;
    figures.insert("floor: disk writes, MiB/s".into(), floor.write_mib_per_second);
    figures.insert("floor: disk reads, MiB/s".into(), floor.read_mib_per_second);

    let mut peak_mib: f64 = 0.0;
    for by in TRANSPORTS {
        let mut cluster = start(options, &MEMORY_MODE)?;
        let appends = format!("append --transport {by} --in-flight {IN_FLIGHT}");
        let large = bench(&cluster, &format!("{appends} --size 4096"), duration)?;
        figures.insert(
            format!("4 KiB appends by {by}, both copies, MiB/s"),
            2.0 * large.per_second / 256.0,
        );
        figures.insert(
            format!("sustained by {by}, per second"),
            bench(&cluster, &appends, duration)?.per_second,
        );
        peak_mib = peak_mib.max(cluster.memory_mib("VmHWM")?);

        cluster.stop()?;
        cluster.resume(&[])?;
        // Once through the stream, so that nothing is read a second time.
        let records = (large.per_second * duration.as_secs_f64()) as u64;
        let reads = bench(
            &cluster,
            &format!("read --transport {by} --size 4096 --count {records}"),
            duration,
        )?;
        figures.insert(format!("cold reads by {by}, MiB/s"), reads.per_second / 256.0);
    }
    figures.insert("peak memory of a node, MiB".into(), peak_mib);
    Ok(())
}

fn idle(options: &Options, Round(figures): &mut Round) -> Result<()> {
    let cluster = start(options, &MEMORY_MODE)?;
    let client = cluster.client(Transport::Auto)?;
    client.writer()?.append(&client.create_stream("quiet")?, b"the only record")?;
    let mut subscriber =
        Process::spawn(cluster.command(&["read", "quiet", "--follow"]).stdout(Stdio::piped()))?;
    BufReader::new(subscriber.0.stdout.as_mut().expect("it is piped"))
        .read_line(&mut String::new())?;

    let pids = cluster.pids()?;
    let used = || pids.iter().map(|&pid| cpu_time(pid)).collect::<Result<Vec<_>>>();
    let (before, start) = (used()?, Instant::now());
    std::thread::sleep(2 * options.duration);
    let busiest =
        used()?.into_iter().zip(before).map(|(after, before)| after.saturating_sub(before)).max();
    let share = busiest.unwrap_or_default().div_duration_f64(start.elapsed());
    figures.insert("idle node, % of a core".into(), 100.0 * share);
    Ok(())
}
