//! Nexmark's queries, beside Flink. Both read and write the same JSON, and checkpoint every second.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use nexmark::EventGenerator;
use nexmark::config::NexmarkConfig;
use serde_json::{Value, json};
use tailrace_harness::Fleet;

use super::flink::{self, Sink};
use super::run_through;
use crate::Options;
use crate::report::Sheet;
use crate::report::Target::AtLeast;

/// What of a query's output is compared.
#[derive(Clone, Copy)]
enum Output {
    All,
    /// Its results are updated. The last for each value of these fields counts.
    Latest(&'static [&'static str]),
    /// Its windows go by a clock, and Flink drops the last. Each bidder's sum over them is compared with this query's count.
    Totals(&'static str),
}

struct Query {
    name: &'static str,
    file: &'static str,
    sql: &'static str,
    output: Output,
}

macro_rules! text {
    ($name:ident, $ending:literal) => {
        include_str!(concat!("../../nexmark/", stringify!($name), $ending))
    };
}

macro_rules! queries {
    ($($name:ident: $output:expr),* $(,)?) => {
        [$(Query { name: stringify!($name), file: text!($name, ".toml"), sql: text!($name, ".sql"), output: $output }),*]
    };
}

/// Flink cannot run q6, and q10 writes to files.
const QUERIES: [Query; 21] = {
    use Output::{All, Latest, Totals};
    queries![
        q0: All, q1: All, q2: All, q3: All, q4: Latest(&["category"]), q5: All, q7: All, q8: All, q9: Latest(&["id"]), q11: All,
        q12: Totals(text!(q12, "-totals.sql")), q13: All, q14: All, q15: All, q16: All, q17: All, q18: Latest(&["bidder", "auction"]),
        q19: Latest(&["auction", "place"]), q20: All, q21: All, q22: All,
    ]
};
const SIDE_ROWS: usize = 10_000;

fn events(count: usize) -> impl Iterator<Item = String> {
    let config = NexmarkConfig { base_time: 1_700_000_000_000, ..NexmarkConfig::default() };
    EventGenerator::new(config).take(count).map(|event| {
        let json = serde_json::to_string(&event).expect("it has no value that JSON lacks");
        format!("{{\"time\":{},{}", event.timestamp(), &json[1..])
    })
}

/// A count and a sum of hashes. It depends neither on the records' order nor on how their JSON is spelled.
#[derive(Debug, Default, PartialEq)]
struct Digest(i64, u64);

impl Digest {
    fn add(&mut self, hasher: &RandomState, record: &Value, times: i64) {
        *self = Self(
            self.0 + times,
            self.1.wrapping_add(hasher.hash_one(record).wrapping_mul(times as u64)),
        );
    }
}

impl Query {
    fn timed(&self) -> (&str, Sink) {
        (self.sql, if let Output::Latest(_) = self.output { Sink::Nowhere } else { Sink::Records })
    }

    /// What Flink runs once more to give its output, if the timed run does not.
    fn checked(&self) -> Option<(&str, Sink)> {
        match self.output {
            Output::All => None,
            Output::Latest(_) => Some((self.sql, Sink::Changes)),
            Output::Totals(sql) => Some((sql, Sink::Records)),
        }
    }

    /// Returns how many results there are.
    fn compare(&self, fleet: &Fleet, peer_dir: &Path) -> Result<i64> {
        let (hasher, mut latest, [mut own, mut expected]) =
            (RandomState::new(), BTreeMap::new(), <[Digest; 2]>::default());
        for text in fleet.read("output")? {
            let record: Value = text.parse()?;
            match self.output {
                Output::All => own.add(&hasher, &record, 1),
                Output::Latest(key) => {
                    _ = latest.insert(
                        Value::from_iter(key.iter().map(|name| record[name].clone())).to_string(),
                        record,
                    )
                }
                Output::Totals(_) => {
                    let total = latest
                        .entry(record["bidder"].to_string())
                        .or_insert(json!({"bidder": record["bidder"]}));
                    total["bid_count"] = [&*total, &record]
                        .iter()
                        .filter_map(|own| own["bid_count"].as_i64())
                        .sum::<i64>()
                        .into();
                }
            }
        }
        latest.values().for_each(|record| own.add(&hasher, record, 1));
        flink::read_output(peer_dir, |text| {
            let record: Value = text.parse()?;
            match self.output {
                Output::Latest(_) if record["op"] == "d" => {
                    expected.add(&hasher, &record["before"], -1)
                }
                Output::Latest(_) => expected.add(&hasher, &record["after"], 1),
                _ => expected.add(&hasher, &record, 1),
            }
            Ok(())
        })?;
        ensure!(own == expected && own.0 > 0, "the output is {own:?}, and Flink's {expected:?}");
        Ok(own.0)
    }
}

fn prepare(fleet: &Fleet, dir: &Path, count: usize) -> Result<()> {
    fs::create_dir_all(dir.join("events"))?;
    // Each of Flink's two readers gets every other event, so neither holds the watermark back.
    let create = |name| File::create(dir.join("events").join(name)).map(BufWriter::new);
    let mut files = [create("even")?, create("odd")?];
    events(count).enumerate().try_for_each(|(at, event)| writeln!(files[at % 2], "{event}"))?;
    files.iter_mut().try_for_each(Write::flush)?;
    fleet.append("events", events(count))?;
    let rows = (0..SIDE_ROWS)
        .map(|number| format!("{}\n", json!({"number": number, "label": number.to_string()})));
    fs::write(dir.join("side"), String::from_iter(rows))?;
    fleet.done("table create side --key number --tablets 1")?;
    fleet.done(&format!("table load side {}", dir.join("side").display())).map(drop)
}

pub fn run(options: &Options) -> Result<Vec<Sheet>> {
    let (fleet, count) = (super::start(options)?, options.events as usize);
    let (dir, mut is_first) = (fleet.dir.path().join("flink"), true);
    prepare(&fleet, &dir, count)?;
    let mut sheet = Sheet::new(format!("Nexmark on {count} events"), "Query")
        .noting("It fails unless the first round's outputs of both are equal.");
    options.each_round(|| {
        let compares = std::mem::take(&mut is_first);
        let jobs = QUERIES
            .iter()
            .map(Query::timed)
            .chain(QUERIES.iter().filter_map(Query::checked).filter(|_| compares));
        let (peers, mut ratios) =
            (flink::run(&options.flink, &dir, &Vec::from_iter(jobs))?, Vec::new());
        let mut checks = peers[QUERIES.len()..].iter();
        for (query @ Query { name, .. }, timed) in QUERIES.iter().zip(&peers) {
            let (own, _) =
                run_through(&fleet, "query", &format!("{}{}", text!(head, ".toml"), query.file))?;
            ensure!(fleet.read("query.errors")?.is_empty(), "{name} has errors");
            if compares {
                let (_, peer_dir) = query.checked().and_then(|_| checks.next()).unwrap_or(timed);
                sheet.put(name, "Results", query.compare(&fleet, peer_dir).context(*name)? as f64);
            }
            fleet.done("flow delete query").and_then(|_| fleet.done("stream delete output"))?;
            let [own, peer] = [own, timed.0].map(|time| count as f64 / time.as_secs_f64());
            sheet.put_row(name, [("Events a second", own), ("Flink's", peer)]);
            sheet.hold(
                format!("Nexmark {name} ÷ Flink"),
                AtLeast(2.0),
                *ratios.push_mut(own / peer),
            );
        }
        let mean = ratios.iter().product::<f64>().powf(1.0 / ratios.len() as f64);
        sheet.hold("Nexmark ÷ Flink, the geometric mean", AtLeast(4.0), mean);
        Ok(())
    })?;
    Ok(vec![sheet])
}
