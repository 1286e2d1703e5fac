//! Split against inline placement: what passes through the sequencers, and where split pays.

use std::process::Command;

use anyhow::{Result, ensure};
use tailrace_client::{Draft, Placement, Transport};
use tailrace_harness::{Cluster, text};

use crate::Options;
use crate::measure::{Timing, median, ranged};
use crate::product::{DURABILITIES, bench, start};

const VALUE_BYTES: usize = 4096;
const TRAFFIC_RECORDS: usize = 50_000;
/// A writer sends its payloads to one shard, so it takes this many to use all.
const LOAD: &str = "--clients 4 --in-flight 64";

pub fn run(options: &Options) -> Result<()> {
    println!(
        "\n| Shards | Sequencer bytes a record, inline | Split | Times fewer \
         | Records a second, inline | Split | Split ÷ inline |\n|--:|--:|--:|--:|--:|--:|--:|"
    );
    for shards in [1, 2, 4] {
        let cluster = start_apart(options, "memory", shards)?;
        let inline = traffic(&cluster, Placement::Inline)?;
        let split = traffic(&cluster, Placement::Split)?;
        let rounds = compare(options, &cluster, &format!("{LOAD} --size {VALUE_BYTES}"))?;
        println!(
            "| {shards} | {inline:.0} | {split:.0} | {:.1} | {} |",
            inline / split,
            cells(&rounds, |its| its.per_second)
        );
    }
    for durability in DURABILITIES {
        println!(
            "\n| Bytes, `{durability}` | Records a second, inline | Split | Split ÷ inline \
             | p50 µs, inline | Split | Split ÷ inline |\n|--:|--:|--:|--:|--:|--:|--:|"
        );
        for size in [128, 512, 1024, 2048, 4096, 16_384, 65_536] {
            let cluster = start_apart(options, durability, 1)?;
            let loaded = compare(options, &cluster, &format!("{LOAD} --size {size}"))?;
            let single = compare(options, &cluster, &format!("--size {size}"))?;
            println!(
                "| {size} | {} | {} |",
                cells(&loaded, |its| its.per_second),
                cells(&single, |its| its.p50_us)
            );
        }
    }
    Ok(())
}

/// Nodes 1 and 2 are the sequencers, and nodes 3 and 4 hold every shard that takes records.
fn start_apart(options: &Options, durability: &str, shards: usize) -> Result<Cluster> {
    let cluster = start(options, &["--nodes", "4", "--durability", durability])?;
    for _ in 0..shards {
        cluster.run(&["cluster", "add-shard", "--nodes", "3,4"])?;
    }
    cluster.run(&["cluster", "retire-shard", "0"])?;
    Ok(cluster)
}

/// Each round has inline's timing, and then split's.
fn compare(options: &Options, cluster: &Cluster, flags: &str) -> Result<Vec<[Timing; 2]>> {
    let time = |placement| {
        let flags = format!("append --transport tcp --placement {placement} {flags}");
        bench(cluster, &flags, options.duration)
    };
    (0..options.rounds).map(|_| Ok([time("inline")?, time("split")?])).collect()
}

fn cells(rounds: &[[Timing; 2]], figure: fn(&Timing) -> f64) -> String {
    format!(
        "{:.0} | {:.0} | {}",
        median(rounds, |[inline, _]| figure(inline)),
        median(rounds, |[_, split]| figure(split)),
        ranged(rounds, |[inline, split]| figure(split) / figure(inline))
    )
}

/// The bytes that both sequencers' nodes send and receive for each record, until it is stored.
fn traffic(cluster: &Cluster, placement: Placement) -> Result<f64> {
    let client = cluster.client(Transport::Tcp)?;
    let (stream, mut writer) = (client.create_stream("traffic")?, client.writer()?);
    let (draft, sequencers) = (Draft::new(&stream, &[b'x'; VALUE_BYTES]), &cluster.pids()?[..2]);
    writer.set_placement(placement);
    let before = socket_bytes(sequencers)?;
    for _ in 0..TRAFFIC_RECORDS {
        writer.submit(&[draft])?;
    }
    writer.flush()?;
    cluster.run(&["verify"])?;
    Ok((socket_bytes(sequencers)? - before) / TRAFFIC_RECORDS as f64)
}

/// What the kernel has counted on the open TCP connections of these processes, both ways.
fn socket_bytes(pids: &[u32]) -> Result<f64> {
    let output = Command::new("ss").arg("-tinpHO").output()?;
    ensure!(output.status.success(), "ss failed: {}", text(&output.stderr));
    let table = text(&output.stdout);
    let is_theirs = |line: &&str| pids.iter().any(|pid| line.contains(&format!("pid={pid},")));
    let count = |field: &str| {
        let (name, count) = field.split_once(':')?;
        count.parse::<f64>().ok().filter(|_| ["bytes_sent", "bytes_received"].contains(&name))
    };
    Ok(table.lines().filter(is_theirs).flat_map(str::split_whitespace).filter_map(count).sum())
}
