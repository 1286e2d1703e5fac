//! How fast an index is built, and `rebuild` against `backup`: on a put, and after a kill.
//!
//! Each kill has a new cluster. The nodes' CPU time is all of it, so after a kill it includes the
//! loading of tablets and the repair of the log.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use nix::sys::signal::Signal;
use tailrace_client::{IndexSpec, KeyType, Lookup, Recovery, Transport};
use tailrace_harness::{cpu_time, signal};

use super::{ROWS, UNIQUE_FIELD, bench_on, prepare, settle, start};
use crate::Options;
use crate::measure::{median, ranged};
use crate::ratios::Target;

const METHODS: [(&str, Recovery); 2] =
    [("rebuild", Recovery::Rebuild), ("backup", Recovery::Backup)];
/// Two tablets leave one of three nodes to the indexlet, and six leave none.
const LAYOUTS: [(&str, usize); 2] = [("without tablets", 2), ("with tablets", 6)];
/// The lookup after a kill is for so many rows that it needs every tablet.
const LOOKUP_ROWS: u64 = 100;
/// A killed process may still answer for a moment.
const DYING: Duration = Duration::from_millis(5);
/// In millions of entries for a second of CPU time.
const TARGET: Target = Target::AtLeast(1.0);

#[derive(Clone, Copy)]
struct Cost {
    seconds: f64,
    cpu_seconds: f64,
}

struct Trial {
    build: Cost,
    recovery: Cost,
}

pub fn run(options: &Options) -> Result<()> {
    let cases = LAYOUTS.map(|layout| METHODS.map(|method| (method, layout))).concat();
    let round = |number| {
        eprintln!("round {number} of {}", options.rounds);
        cases.iter().map(|&((_, method), (_, tablets))| trial(options, method, tablets)).collect()
    };
    let rounds: Vec<Vec<Trial>> = (1..=options.rounds).map(round).collect::<Result<_>>()?;

    let rows = options.rows.unwrap_or(ROWS);
    println!(
        "\n| Index of {rows} entries | Seconds | Million entries a second | For a CPU-second | Target \
         | Verdict |\n|---|--:|--:|--:|--:|---|"
    );
    let print = |title: String, method, cost: &dyn Fn(&Vec<Trial>) -> Cost| {
        let millions = f64::from(rows) / 1e6;
        let for_cpu = |round: &Vec<Trial>| millions / cost(round).cpu_seconds;
        let verdict = TARGET.verdict(median(&rounds, for_cpu));
        println!(
            "| {title} | {} | {} | {} | {} |",
            ranged(&rounds, |round| cost(round).seconds),
            ranged(&rounds, |round| millions / cost(round).seconds),
            ranged(&rounds, for_cpu),
            if method == Recovery::Rebuild { &verdict } else { "|" }
        );
    };
    for (at, &((name, method), (_, tablets))) in cases.iter().enumerate() {
        print(format!("`{name}`, made on {tablets} full tablets"), method, &|its| its[at].build);
    }
    for (at, &((name, method), (layout, _))) in cases.iter().enumerate() {
        print(format!("`{name}`, killed on a node {layout}"), method, &|its| its[at].recovery);
    }
    compare_puts(options)
}

fn cost(pids: &[u32], work: impl FnOnce() -> Result<()>) -> Result<Cost> {
    let used = || pids.iter().map(|&pid| cpu_time(pid)).sum::<Result<Duration>>();
    let (before, began) = (used()?, Instant::now());
    work()?;
    let seconds = began.elapsed().as_secs_f64();
    Ok(Cost { seconds, cpu_seconds: used()?.saturating_sub(before).as_secs_f64() })
}

fn trial(options: &Options, method: Recovery, tablets: usize) -> Result<Trial> {
    let (cluster, rows) = (start(options)?, u64::from(options.rows.unwrap_or(ROWS)));
    prepare(&cluster, options, "rows", &format!("put --tablets {tablets}"))?;
    let (table, mut pids) = (cluster.client(Transport::Tcp)?.table("rows")?, cluster.pids()?);
    let spec = IndexSpec::new("index", KeyType::Integer).field(UNIQUE_FIELD).recovery(method);
    let build = cost(&pids, || Ok(table.create_index(&spec).map(drop)?))?;
    settle(options);

    let (index, stats) = (table.index("index")?, table.stats()?);
    let [indexlet] = &stats.indexes[0].parts[..] else {
        bail!("the index has split. Pass fewer --rows")
    };
    let has_tablets = stats.tablets.iter().any(|tablet| tablet.node == indexlet.node);
    ensure!(has_tablets == (tablets >= pids.len()), "the indexlet is not where it was expected");
    let victim = pids.remove(indexlet.node as usize - 1);
    let recovery = cost(&pids, || {
        signal(victim, Signal::SIGKILL)?;
        sleep(DYING);
        let found: Vec<_> =
            index.lookup(Lookup::all().count(LOOKUP_ROWS))?.collect::<Result<_, _>>()?;
        ensure!(found.len() as u64 == LOOKUP_ROWS.min(rows), "a lookup found {} rows", found.len());
        Ok(())
    })?;

    let heirs = table.stats()?.indexes.remove(0).parts;
    let entries: u64 = heirs.iter().map(|heir| heir.items).sum();
    ensure!(heirs.iter().all(|heir| heir.node != indexlet.node), "the killed node has answered");
    ensure!(entries == rows, "the index came back with {entries} entries for {rows} rows");
    Ok(Trial { build, recovery })
}

fn compare_puts(options: &Options) -> Result<()> {
    let cluster = start(options)?;
    let flags = |name| format!("put --transport tcp --indexes 1 --recovery {name}");
    METHODS.iter().try_for_each(|&(name, _)| prepare(&cluster, options, name, &flags(name)))?;
    let put = |&(name, _): &(&'static str, _)| bench_on(&cluster, options, name, &flags(name));
    let round = |_| METHODS.iter().map(put).collect();
    let rounds: Vec<Vec<_>> = (0..options.rounds).map(round).collect::<Result<_>>()?;
    println!(
        "\n| Put with one index, by tcp | p50 µs | p99 µs | p50 ÷ `rebuild`'s |\n|---|--:|--:|--:|"
    );
    for (at, (name, _)) in METHODS.iter().enumerate() {
        println!(
            "| `{name}` | {:.1} | {:.1} | {} |",
            median(&rounds, |its| its[at].p50_us),
            median(&rounds, |its| its[at].p99_us),
            ranged(&rounds, |its| its[at].p50_us / its[0].p50_us)
        );
    }
    Ok(())
}
