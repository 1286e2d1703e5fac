//! Gets, lookups and puts beside the echo floor, PostgreSQL and Redis. Then the memory they need.

use anyhow::Result;
use tailrace_client::Transport;
use tailrace_harness::{Cluster, memory_mib};

use super::peers::Peers;
use super::{ROW_BYTES, ROWS, bench_on, bytes, prepare, start};
use crate::floors::tcp::{Wait, fan_out};
use crate::round::{Round, TRANSPORTS};
use crate::{Options, ratios};

/// A title, a table and the flags.
const PUTS: [(&str, &str, &str); 3] = [
    ("put with no index", "put0", "put --indexes 0"),
    ("put with one index", "put1", "put --indexes 1"),
    ("put with five indexes", "put5", "put --indexes 5"),
];
const READS: [(&str, &str, &str); 2] = [("get", "read", "get"), ("lookup", "read", "lookup")];

pub fn run(options: &Options) -> Result<()> {
    let rows = options.rows.unwrap_or(ROWS);
    eprintln!("loading {rows} rows into each table");
    let cluster = start(options)?;
    let memory = load_and_weigh(&cluster, options, rows.into())?;
    PUTS.iter().try_for_each(|(_, table, flags)| prepare(&cluster, options, table, flags))?;
    let mut peers = Peers::start(options, rows)?;

    let round = |number| {
        eprintln!("round {number} of {}", options.rounds);
        let mut round = Round::default();
        round.latency("floor: TCP echo with yield", fan_out(1, Wait::Yield, options.duration)?);
        round.latency("floor: TCP echo", fan_out(1, Wait::Block, options.duration)?);
        measure(&cluster, options, &READS, &mut round)?;
        peers.read(options.duration, &mut round)?;
        measure(&cluster, options, &PUTS, &mut round)?;
        peers.write(options.duration, &mut round)?;
        Ok(round)
    };
    let rounds: Vec<_> = (1..=options.rounds).map(round).collect::<Result<_>>()?;
    println!(
        "\n{rows} rows of {ROW_BYTES} bytes. Tailrace answers a put when it is in the memory of two \
         nodes. {}\n",
        peers.describe()
    );
    ratios::print(&rounds);
    println!("\n| Memory, bytes | By `stats` | Resident, in all nodes |\n|---|--:|--:|\n{memory}");
    Ok(())
}

fn measure(
    cluster: &Cluster,
    options: &Options,
    kinds: &[(&str, &str, &str)],
    round: &mut Round,
) -> Result<()> {
    for by in TRANSPORTS {
        for (title, table, flags) in kinds {
            let timing = bench_on(cluster, options, table, &format!("{flags} --transport {by}"))?;
            round.latency(&format!("{title} by {by}"), timing);
        }
    }
    Ok(())
}

/// Fills two tables and indexes the second, and returns what each step took, as rows to print. The
/// first also makes the log's buffers resident, which happens only once.
fn load_and_weigh(cluster: &Cluster, options: &Options, rows: f64) -> Result<String> {
    let (client, pids) = (cluster.client(Transport::Tcp)?, cluster.pids()?);
    let resident = || {
        let mib = pids.iter().map(|&pid| memory_mib(pid, "VmRSS")).sum::<Result<f64>>()?;
        anyhow::Ok(mib * 1024.0 * 1024.0)
    };
    let step = |table, flags| {
        let before = resident()?;
        prepare(cluster, options, table, flags)?;
        anyhow::Ok((resident()? - before, client.table(table)?.stats()?))
    };
    let (first_resident, first) = step("put0", "put")?;
    let (second_resident, second) = step("read", "put")?;
    let (index_resident, indexed) = step("read", "lookup")?;
    let in_tablets = bytes(&indexed.tablets) - bytes(&second.tablets);
    let in_indexlets = bytes(&indexed.indexes[0].parts);

    let line = |title, counted: f64, resident: Option<f64>| {
        let resident = resident.map(|bytes| format!("{:.1}", bytes / rows)).unwrap_or_default();
        format!("| {title} | {:.1} | {resident} |", counted / rows)
    };
    let lines = [
        line("A row of the cluster's first table", bytes(&first.tablets), Some(first_resident)),
        line("A row of its second", bytes(&second.tablets), Some(second_resident)),
        line("An entry with an integer key", in_indexlets + in_tablets, Some(index_resident)),
        line("Of that, in the indexlet", in_indexlets, None),
    ];
    Ok(lines.join("\n"))
}
