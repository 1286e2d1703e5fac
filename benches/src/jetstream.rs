//! Appends over JetStream shards, beside a direct publish to the same servers.
//!
//! The publish goes straight to its stream's leader, from a client that does nothing else. The
//! stream has three copies on files, as the shards' have.

mod measure;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Parser;
use tailrace_harness::{Cluster, Nats};

use crate::measure::{Timing, spread, time};

const VALUE_BYTES: usize = 128;
const DURABILITIES: [&str; 2] = ["memory", "disk"];
const TRANSPORTS: [&str; 2] = ["tcp", "ring"];

/// Measures appends over two JetStream shards beside a direct publish, with one in flight
#[derive(Parser)]
struct Options {
    /// A figure is the median of this many rounds
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// The length of each measurement
    #[arg(long, default_value = "1s", value_parser = humantime::parse_duration)]
    duration: Duration,
    /// Where the servers and the nodes keep their files
    #[arg(long, default_value = "/var/tmp")]
    dir: PathBuf,
    /// The binary to measure, built with the `jetstream` feature
    #[arg(long, default_value = "target/release/tailrace")]
    tailrace: PathBuf,
}

fn main() -> Result<()> {
    let options = Options::parse();
    let nats = Nats::start(&options.dir)?;
    println!(
        "| Append | p50 µs | p99 µs | A second | Publish p50 µs | p99 µs | Times faster at p50 |\n\
         |---|--:|--:|--:|--:|--:|--:|"
    );
    for durability in DURABILITIES {
        let cluster =
            Cluster::start(&options.tailrace, &options.dir, &["--durability", durability])?;
        for _ in 0..2 {
            cluster.run(&["cluster", "add-shard", "--jetstream", &nats.urls()])?;
        }
        cluster.run(&["cluster", "retire-shard", "0"])?;
        for transport in TRANSPORTS {
            let round = |_| Ok([append(&cluster, transport, &options)?, publish(&nats, &options)?]);
            let rounds: Vec<_> = (0..options.rounds).map(round).collect::<Result<_>>()?;
            print(&format!("`{durability}`, {transport}"), &rounds);
        }
        // All that was acknowledged has to be in the streams.
        cluster.run(&["verify"])?;
    }
    Ok(())
}

fn publish(nats: &Nats, options: &Options) -> Result<Timing> {
    let mut client = nats.connect(nats.leader_of(Nats::DIRECT)?)?;
    time(options.duration, || client.request(Nats::DIRECT, &[b'x'; VALUE_BYTES]).map(drop))
}

fn append(cluster: &Cluster, transport: &str, options: &Options) -> Result<Timing> {
    let line = format!(
        "bench append --in-flight 1 --size {VALUE_BYTES} --transport {transport} --json --duration {}us",
        options.duration.as_micros()
    );
    let report: serde_json::Value =
        serde_json::from_slice(&cluster.run(&Vec::from_iter(line.split(' ')))?)?;
    let figure =
        |name: &str| report[name].as_f64().with_context(|| format!("the report has no {name}"));
    let (p50_us, p99_us) = (figure("p50_us")?, figure("p99_us")?);
    Ok(Timing { p50_us, p99_us, per_second: figure("per_second")? })
}

/// Each round has an append's timing, and then a publish's.
fn print(name: &str, rounds: &[[Timing; 2]]) {
    let of = |figure: fn(&[Timing; 2]) -> f64| {
        spread(rounds.iter().map(figure)).expect("there is a round")
    };
    let [least, ratio, greatest] = of(|[append, publish]| publish.p50_us / append.p50_us);
    println!(
        "| {name} | {:.1} | {:.1} | {:.0} | {:.1} | {:.1} | {ratio:.1} ({least:.1} to {greatest:.1}) |",
        of(|round| round[0].p50_us)[1],
        of(|round| round[0].p99_us)[1],
        of(|round| round[0].per_second)[1],
        of(|round| round[1].p50_us)[1],
        of(|round| round[1].p99_us)[1],
    );
}
