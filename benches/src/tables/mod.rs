//! The benchmarks of tables and their indexes, and what they share.
//!
//! All run on three nodes in `memory` mode.

pub mod fan_out;
pub mod latency;
pub mod overwrite;
mod peers;
pub mod rebuild;
pub mod transactions;
pub mod ycsb;
mod zipfian;

use std::collections::VecDeque;
use std::time::Duration;

use anyhow::Result;
use tailrace_client::{PartStats, Table, Write};
use tailrace_harness::Cluster;

use crate::Options;
use crate::measure::Timing;
use crate::product::{self, MEMORY_MODE, Product};

const ROWS: u32 = 1_000_000;
const ROW_BYTES: usize = 128;
/// The field that is unique in the rows which `tailrace bench` makes.
const UNIQUE_FIELD: &str = "key";
const IN_FLIGHT: usize = 1024;

fn start(options: &Options) -> Result<Cluster> {
    product::start(options, &MEMORY_MODE)
}

/// Runs `tailrace bench` on a table, which the first such run makes and fills.
fn bench_on(cluster: &Cluster, options: &Options, table: &str, flags: &str) -> Result<Timing> {
    let rows = options.rows.unwrap_or(ROWS);
    let flags = format!("{flags} --table {table} --rows {rows} --size {ROW_BYTES} --timeout 60s");
    cluster.bench(&flags, options.duration)
}

/// Has `tailrace bench` make the table that it needs for these flags, and lets the cluster calm down.
fn prepare(cluster: &Cluster, options: &Options, table: &str, flags: &str) -> Result<()> {
    bench_on(cluster, options, table, &format!("{flags} --count 1"))?;
    settle(options);
    Ok(())
}

fn settle(options: &Options) {
    std::thread::sleep(options.duration.min(Duration::from_secs(1)));
}

/// Puts pairs of a key and a value, with many in flight.
fn put_all(table: &Table, rows: impl Iterator<Item = (String, String)>) -> Result<()> {
    let mut replies = VecDeque::new();
    for (key, value) in rows {
        replies.push_back(table.submit(&Write::put(key.as_bytes(), value.as_bytes()))?);
        if replies.len() == IN_FLIGHT {
            replies.drain(..IN_FLIGHT / 2).try_for_each(|reply| reply.wait().map(drop))?;
        }
    }
    Ok(replies.into_iter().try_for_each(|reply| reply.wait().map(drop))?)
}

fn bytes(parts: &[PartStats]) -> f64 {
    parts.iter().map(|part| part.bytes as f64).sum()
}
