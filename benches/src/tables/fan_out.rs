//! How many parts a lookup of one row asks as a table gets more tablets, and how long it takes.

use anyhow::{Context, Result, ensure};
use tailrace_client::{IndexPlacement, Lookup, PartStats, Table, Transport};

use super::{UNIQUE_FIELD, bench_on, prepare, start};
use crate::Options;
use crate::measure::median;

const PLACEMENTS: [(&str, IndexPlacement); 2] =
    [("global", IndexPlacement::Global), ("local", IndexPlacement::Local)];
const LOOKUPS: usize = 50;

pub fn run(options: &Options) -> Result<()> {
    println!(
        "\n| Tablets | Index | Indexlets asked | Tablets asked | Requests | p50 µs, by tcp |\n\
         |--:|---|--:|--:|--:|--:|"
    );
    for tablets in [2, 4, 8, 16] {
        let cluster = start(options)?;
        let flags = PLACEMENTS.map(|(name, _)| {
            format!("lookup --transport tcp --tablets {tablets} --index-placement {name}")
        });
        flags.iter().try_for_each(|flags| prepare(&cluster, options, "rows", flags))?;
        let round =
            |_| flags.iter().map(|flags| bench_on(&cluster, options, "rows", flags)).collect();
        let rounds: Vec<Vec<_>> = (0..options.rounds).map(round).collect::<Result<_>>()?;
        let table = cluster.client(Transport::Tcp)?.table("rows")?;
        for (at, (name, placement)) in PLACEMENTS.into_iter().enumerate() {
            let [indexlets, asked, requests] = count_asked(&table, placement)?;
            let p50_us = median(&rounds, |its| its[at].p50_us);
            println!(
                "| {tablets} | {name} | {indexlets:.1} | {asked:.1} | {requests:.1} | {p50_us:.1} |"
            );
        }
    }
    Ok(())
}

/// The indexlets and the tablets that a lookup asks, and its requests to both, each on average.
fn count_asked(table: &Table, placement: IndexPlacement) -> Result<[f64; 3]> {
    let rows: Vec<_> = table.scan().take(LOOKUPS).collect::<Result<_, _>>()?;
    let mut before = table.stats()?;
    let at = before.indexes.iter().position(|its| its.index.placement() == placement);
    let at = at.context("the index is missing")?;
    let index = before.indexes[at].index.clone();

    let mut sums = [0; 3];
    for row in &rows {
        let value: serde_json::Value = serde_json::from_slice(row.value())?;
        let key = value[UNIQUE_FIELD].as_i64().context("a row has no key")?;
        let found: Vec<_> = index.lookup(Lookup::equal(key))?.collect::<Result<_, _>>()?;
        ensure!(found == std::slice::from_ref(row), "a lookup of {key} found {found:?}");
        let after = table.stats()?;
        let parts = [
            (&before.indexes[at].parts, &after.indexes[at].parts),
            (&before.tablets, &after.tablets),
        ];
        for (kind, (before, after)) in parts.into_iter().enumerate() {
            sums[kind] += new_reads(before, after).filter(|&reads| reads > 0).count() as u64;
            sums[2] += new_reads(before, after).sum::<u64>();
        }
        before = after;
    }
    Ok(sums.map(|sum| sum as f64 / rows.len() as f64))
}

fn new_reads(before: &[PartStats], after: &[PartStats]) -> impl Iterator<Item = u64> {
    before.iter().zip(after).map(|(before, after)| after.reads.saturating_sub(before.reads))
}
