//! Appends over two JetStream shards, beside a direct publish to the same servers.
//!
//! The publish goes straight to its stream's leader, from a client that does nothing else. The
//! stream has three copies on files, as the shards' have.

use anyhow::Result;
use tailrace_harness::Nats;

use crate::Options;
use crate::measure::{Timing, median, ranged, time};
use crate::product::{DURABILITIES, bench, start};
use crate::round::TRANSPORTS;

const VALUE_BYTES: usize = 128;

pub fn run(options: &Options) -> Result<()> {
    let nats = Nats::start(&options.dir)?;
    println!(
        "\n| Append | p50 µs | p99 µs | Publish p50 µs | p99 µs | Times faster at p50 |\n\
         |---|--:|--:|--:|--:|--:|"
    );
    for durability in DURABILITIES {
        let cluster = start(options, &["--durability", durability])?;
        for _ in 0..2 {
            cluster.run(&["cluster", "add-shard", "--jetstream", &nats.urls()])?;
        }
        cluster.run(&["cluster", "retire-shard", "0"])?;
        for by in TRANSPORTS {
            let flags = format!("append --size {VALUE_BYTES} --transport {by}");
            let round = |_| {
                let append = bench(&cluster, &flags, options.duration)?;
                // Once this is through, the streams have all, and the servers are idle again.
                cluster.run(&["verify"])?;
                Ok((append, publish(&nats, options)?))
            };
            let rounds: Vec<_> = (0..options.rounds).map(round).collect::<Result<_>>()?;
            println!(
                "| `{durability}`, by {by} | {:.1} | {:.1} | {:.1} | {:.1} | {} |",
                median(&rounds, |(append, _)| append.p50_us),
                median(&rounds, |(append, _)| append.p99_us),
                median(&rounds, |(_, publish)| publish.p50_us),
                median(&rounds, |(_, publish)| publish.p99_us),
                ranged(&rounds, |(append, publish)| publish.p50_us / append.p50_us),
            );
        }
    }
    Ok(())
}

fn publish(nats: &Nats, options: &Options) -> Result<Timing> {
    let mut client = nats.connect(nats.leader_of(Nats::DIRECT)?)?;
    time(options.duration, || client.request(Nats::DIRECT, &[b'x'; VALUE_BYTES]).map(drop))
}
