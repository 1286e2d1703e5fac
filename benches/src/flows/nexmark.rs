//! Nexmark's queries, beside Flink. Both read and write the same JSON, and checkpoint every second.

use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{BufWriter, Write};

use anyhow::{Result, ensure};
use nexmark::EventGenerator;
use nexmark::config::NexmarkConfig;
use serde_json::Value;

use super::{flink, run_through};
use crate::Options;
use crate::measure::{median, ranged};
use crate::ratios::Target;

macro_rules! queries {
    ($($name:literal),*) => {
        [$(($name, include_str!(concat!("../../nexmark/", $name, ".toml")), include_str!(concat!("../../nexmark/", $name, ".sql")))),*]
    };
}

const QUERIES: [(&str, &str, &str); 6] = queries!["q1", "q2", "q3", "q5", "q7", "q8"];
const HEAD: &str = include_str!("../../nexmark/head.toml");
const TARGET: Target = Target::AtLeast(2.0);

fn events(count: usize) -> impl Iterator<Item = String> {
    let config = NexmarkConfig { base_time: 1_800_000_000_000, ..NexmarkConfig::default() };
    EventGenerator::new(config).take(count).map(|event| {
        let json = serde_json::to_string(&event).expect("it has no value that JSON lacks");
        format!("{{\"time\":{},{}", event.timestamp(), &json[1..])
    })
}

/// It depends neither on the records' order nor on how their JSON is spelled.
fn digest(records: &[String], hasher: &RandomState) -> Result<(usize, u64)> {
    let add = |sum: u64, text: &String| {
        Ok(sum.wrapping_add(hasher.hash_one(serde_json::from_str::<Value>(text)?)))
    };
    records.iter().try_fold(0, add).map(|sum| (records.len(), sum))
}

pub fn run(options: &Options) -> Result<()> {
    let (fleet, count, hasher) =
        (super::start(options)?, options.events as usize, RandomState::new());
    let dir = fleet.dir.path().join("flink");
    fs::create_dir_all(dir.join("events"))?;
    // Each of Flink's two readers gets every other event, so neither holds the watermark back.
    let create = |name| File::create(dir.join("events").join(name)).map(BufWriter::new);
    let mut files = [create("even")?, create("odd")?];
    events(count).enumerate().try_for_each(|(at, event)| writeln!(files[at % 2], "{event}"))?;
    files.iter_mut().try_for_each(Write::flush)?;
    fleet.append("events", events(count))?;

    let mut rounds = vec![Vec::new(); QUERIES.len()];
    for number in 1..=options.rounds {
        eprintln!("round {number} of {}", options.rounds);
        let peers = flink::run(&options.flink, &dir, &QUERIES.map(|(.., sql)| sql))?;
        for (((name, file, _), (peer, expected)), rounds) in
            QUERIES.iter().zip(peers).zip(&mut rounds)
        {
            let (own, _) = run_through(&fleet, "query", &format!("{HEAD}{file}"))?;
            let (output, expected) =
                (digest(&fleet.read("output")?, &hasher)?, digest(&expected, &hasher)?);
            ensure!(
                output == expected,
                "{name}: the output is {output:?}, and Flink's {expected:?}"
            );
            ensure!(fleet.read("query.errors")?.is_empty(), "{name} has errors");
            fleet.done("flow delete query").and_then(|_| fleet.done("stream delete output"))?;
            rounds.push([
                count as f64 / own.as_secs_f64(),
                count as f64 / peer.as_secs_f64(),
                output.0 as f64,
            ]);
        }
    }
    println!(
        "\n| Query, on {count} events | Outputs | Events a second | Flink's | Ratio | Target | Verdict |"
    );
    println!("|---|--:|--:|--:|--:|--:|---|");
    for ((name, ..), rounds) in QUERIES.iter().zip(rounds) {
        let ([own, peer, outputs], ratio) =
            ([0, 1, 2].map(|at| median(&rounds, |its| its[at])), |its: &[f64; 3]| its[0] / its[1]);
        let verdict = TARGET.verdict(median(&rounds, ratio));
        println!(
            "| {name} | {outputs} | {own:.0} | {peer:.0} | {} | {verdict} |",
            ranged(&rounds, ratio)
        );
    }
    Ok(())
}
