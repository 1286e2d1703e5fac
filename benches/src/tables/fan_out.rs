//! How many parts a lookup of one row asks as a table gets more tablets, and how long it takes.

use anyhow::{Context, Result, ensure};
use tailrace_client::{IndexPlacement, Lookup, PartStats, Table, Transport};

use super::{UNIQUE_FIELD, bench_on, prepare, start};
use crate::Options;
use crate::report::Sheet;

const PLACEMENTS: [(&str, IndexPlacement); 2] =
    [("global", IndexPlacement::Global), ("local", IndexPlacement::Local)];
const LOOKUPS: usize = 50;

pub fn run(options: &Options) -> Result<Vec<Sheet>> {
    let mut sheet = Sheet::new("What a lookup of one row asks", "Tablets, and index");
    for tablets in [2, 4, 8, 16] {
        let cluster = start(options)?;
        let flags = PLACEMENTS.map(|(name, _)| {
            format!("lookup --transport tcp --tablets {tablets} --index-placement {name}")
        });
        flags.iter().try_for_each(|flags| prepare(&cluster, options, "rows", flags))?;
        let table = cluster.client(Transport::Tcp)?.table("rows")?;
        options.each_round(|| {
            for ((name, placement), flags) in PLACEMENTS.into_iter().zip(&flags) {
                let row = format!("{tablets}, {name}");
                sheet.put_row(
                    &row,
                    ["Indexlets", "Tablets", "Requests"]
                        .into_iter()
                        .zip(count_asked(&table, placement)?),
                );
                sheet.time(row, &bench_on(&cluster, options, "rows", flags)?)?;
            }
            Ok(())
        })?;
    }
    Ok(vec![sheet])
}

/// The indexlets and the tablets that a lookup asks, and its requests to both, each on average.
fn count_asked(table: &Table, placement: IndexPlacement) -> Result<[f64; 3]> {
    let rows: Vec<_> = table.scan().take(LOOKUPS).collect::<Result<_, _>>()?;
    let mut before = table.stats()?;
    let at = before.indexes.iter().position(|index| index.index.placement() == placement);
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
