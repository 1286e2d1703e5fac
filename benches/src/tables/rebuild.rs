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
use crate::report::{Sheet, Target};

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

pub fn run(options: &Options) -> Result<Vec<Sheet>> {
    let rows = options.rows.unwrap_or(ROWS);
    let mut sheet = Sheet::new(format!("An index of {rows} entries"), "Index")
        .noting("CPU time is that of all nodes, their polling included.");
    options.each_round(|| {
        for ((layout, tablets), (name, method)) in
            LAYOUTS.map(|pair| METHODS.map(|method| (pair, method))).concat()
        {
            let Trial { build, recovery } = trial(options, method, tablets)?;
            let titles = [
                format!("Made, on {tablets} tablets"),
                format!("Back after a kill of a node {layout}"),
            ];
            for (title, Cost { seconds, cpu_seconds }) in titles.into_iter().zip([build, recovery])
            {
                let rate = f64::from(rows) / 1e6 / cpu_seconds;
                sheet.put(&title, format!("{name}, s"), seconds);
                sheet.put(&title, format!("{name}, million for a CPU-second"), rate);
                if method == Recovery::Rebuild && title.ends_with(LAYOUTS[0].0) {
                    sheet.hold("Index rebuild, million entries for a CPU-second", TARGET, rate);
                }
            }
        }
        Ok(())
    })?;
    Ok(vec![sheet, compare_puts(options)?])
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

fn compare_puts(options: &Options) -> Result<Sheet> {
    let cluster = start(options)?;
    let flags = |name| format!("put --transport tcp --indexes 1 --recovery {name}");
    METHODS.iter().try_for_each(|&(name, _)| prepare(&cluster, options, name, &flags(name)))?;
    let mut sheet = Sheet::new("A put with one index, by tcp", "Recovery");
    options.each_round(|| {
        METHODS.iter().try_for_each(|&(name, _)| {
            sheet.time(name, &bench_on(&cluster, options, name, &flags(name))?).map(drop)
        })
    })?;
    Ok(sheet)
}
