//! What a million keys cost in memory, and what their checkpoints cost as more of them change.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result};
use tailrace_harness::memory_mib;

use crate::Options;

const KEYS: u64 = 1_000_000;
const FILE: &str = "name = 'f'\n[operators]
    in = { kind = 'source', stream = 'in' }
    n = { kind = 'aggregate', input = 'in', key = 'record.key', values = { n = 'count()', sum = 'sum(record.n)' } }
    none = { kind = 'filter', input = 'n', where = false }
    out = { kind = 'sink', input = 'none', stream = 'out' }";

pub fn run(options: &Options) -> Result<()> {
    let fleet = super::start(options)?;
    let record =
        |number: u64| format!(r#"{{"key":"user-{:07}","n":{number}}}"#, number * 7919 % KEYS);
    let settle = || {
        fleet.drain("f")?;
        sleep(Duration::from_secs(1));
        fleet.flow_status("f").map(|mut status| status.tasks.remove(0))
    };
    fleet.append("in", (0..KEYS).map(record))?;
    let pids = super::pids(&fleet)?;
    let resident = || pids.iter().map(|&pid| memory_mib(pid, "VmRSS")).collect::<Result<Vec<_>>>();
    let before = resident()?;
    fleet.start_flow(FILE)?;
    let (mut last, after) = (settle()?, resident()?);
    let growth = |node: Option<u32>| {
        node.map(|id| after[id as usize - 1] - before[id as usize - 1]).context("it has none")
    };
    println!(
        "\n{} keys take {:.0} MiB by `flow status`. The primary's node has grown by {:.0} MiB, and the standby's by {:.0}.",
        last.keys,
        last.state_bytes as f64 / 1048576.0,
        growth(last.node)?,
        growth(last.standby)?
    );
    println!("\n| Keys changed | Checkpoint bytes | For each key |\n|--:|--:|--:|");
    for changed in [100, 10_000, KEYS, KEYS, KEYS, KEYS, KEYS, KEYS] {
        fleet.append("in", (0..changed).map(record))?;
        let earlier = std::mem::replace(&mut last, settle()?);
        let bytes = last.checkpoint_bytes - earlier.checkpoint_bytes;
        println!("| {changed} | {bytes} | {:.1} |", bytes as f64 / changed as f64);
    }
    Ok(())
}
