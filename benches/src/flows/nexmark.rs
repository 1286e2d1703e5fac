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
use crate::report::{Sheet, Target};

macro_rules! queries {
    ($($name:literal),*) => {
        [$(($name, include_str!(concat!("../../nexmark/", $name, ".toml")), include_str!(concat!("../../nexmark/", $name, ".sql")))),*]
    };
}

const QUERIES: [(&str, &str, &str); 6] = queries!["q1", "q2", "q3", "q5", "q7", "q8"];
const HEAD: &str = include_str!("../../nexmark/head.toml");
const TARGET: Target = Target::AtLeast(2.0);

fn events(count: usize) -> impl Iterator<Item = String> {
    let config = NexmarkConfig { base_time: 1_700_000_000_000, ..NexmarkConfig::default() };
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

pub fn run(options: &Options) -> Result<Vec<Sheet>> {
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

    let mut sheet = Sheet::new(format!("Nexmark on {count} events"), "Query")
        .noting("A round fails unless the outputs of both are equal.");
    options.each_round(|| {
        let peers = flink::run(&options.flink, &dir, &QUERIES.map(|(.., sql)| sql))?;
        for ((name, file, _), (peer, expected)) in QUERIES.iter().zip(peers) {
            let (own, _) = run_through(&fleet, "query", &format!("{HEAD}{file}"))?;
            let (output, expected) =
                (digest(&fleet.read("output")?, &hasher)?, digest(&expected, &hasher)?);
            ensure!(
                output == expected,
                "{name}: the output is {output:?}, and Flink's {expected:?}"
            );
            ensure!(fleet.read("query.errors")?.is_empty(), "{name} has errors");
            fleet.done("flow delete query").and_then(|_| fleet.done("stream delete output"))?;
            let [own, peer] = [own, peer].map(|time| count as f64 / time.as_secs_f64());
            sheet.put_row(
                name,
                [("Outputs", output.0 as f64), ("Events a second", own), ("Flink's", peer)],
            );
            sheet.hold(format!("Nexmark {name} ÷ Flink"), TARGET, own / peer);
        }
        Ok(())
    })?;
    Ok(vec![sheet])
}
