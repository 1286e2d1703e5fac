//! Gets, lookups and puts beside the echo floor, PostgreSQL and Redis. Then the memory they need.

use anyhow::Result;
use tailrace_client::Transport;
use tailrace_harness::{Cluster, memory_mib};

use super::peers::Peers;
use super::{ROW_BYTES, ROWS, bench_on, bytes, prepare, start};
use crate::Options;
use crate::echo::Wait;
use crate::floors::tcp::fan_out;
use crate::report::Sheet;
use crate::report::Target::AtMost;

/// A title, a table and the flags.
const PUTS: [(&str, &str, &str); 3] = [
    ("Put with no index", "put0", "put --indexes 0"),
    ("Put with one index", "put1", "put --indexes 1"),
    ("Put with five indexes", "put5", "put --indexes 5"),
];
const READS: [(&str, &str, &str); 2] = [("Get", "read", "get"), ("Lookup", "read", "lookup")];

pub fn run(options: &Options) -> Result<Vec<Sheet>> {
    let rows = options.rows.unwrap_or(ROWS);
    eprintln!("  loading {rows} rows into each table");
    let cluster = start(options)?;
    let memory = load_and_weigh(&cluster, options, rows.into())?;
    PUTS.iter().try_for_each(|(_, table, flags)| prepare(&cluster, options, table, flags))?;
    let mut peers = Peers::start(options, rows)?;

    let mut sheet = Sheet::new("Tables", "Request").noting(format!(
        "{rows} rows of {ROW_BYTES} bytes. Tailrace answers a put when it is in the memory of two nodes. {}",
        peers.describe()
    ));
    options.each_round(|| {
        sheet.time("Floor: TCP echo with yield", &fan_out(options, 1, Wait::Yield)?)?;
        let echo_us = sheet.time("Floor: TCP echo", &fan_out(options, 1, Wait::Block)?)?;
        let peer_us = peers.read(options.duration, &mut sheet)?;
        for (by, against_peer) in [("tcp", 1.1), ("ring", 1.0)] {
            let [get_us, lookup_us] = measure(&cluster, options, READS, by, &mut sheet)?;
            sheet.hold(format!("Get p50 by {by} ÷ TCP echo"), AtMost(1.3), get_us / echo_us);
            sheet.hold(format!("Lookup p50 ÷ get p50, by {by}"), AtMost(2.3), lookup_us / get_us);
            sheet.hold(
                format!("Lookup p50 by {by} ÷ the faster peer's"),
                AtMost(against_peer),
                lookup_us / peer_us,
            );
        }
        for by in options.transports() {
            let [none_us, one_us, five_us] = measure(&cluster, options, PUTS, by, &mut sheet)?;
            sheet.hold(
                format!("Put p50 with one index ÷ with none, by {by}"),
                AtMost(2.0),
                one_us / none_us,
            );
            sheet.hold(
                format!("Put p50 with five indexes ÷ with one, by {by}"),
                AtMost(1.5),
                five_us / one_us,
            );
        }
        peers.write(options.duration, &mut sheet)
    })?;
    Ok(vec![sheet, memory])
}

/// Returns the p50 of each.
fn measure<const N: usize>(
    cluster: &Cluster,
    options: &Options,
    kinds: [(&str, &str, &str); N],
    by: &str,
    sheet: &mut Sheet,
) -> Result<[f64; N]> {
    let mut all_us = [0.0; N];
    for ((title, table, flags), p50_us) in kinds.into_iter().zip(&mut all_us) {
        let timing = bench_on(cluster, options, table, &format!("{flags} --transport {by}"))?;
        *p50_us = sheet.time(format!("{title} by {by}"), &timing)?;
    }
    Ok(all_us)
}

/// Fills two tables and indexes the second, and returns what each step took. The first also makes the
/// log's buffers resident, which happens only once.
fn load_and_weigh(cluster: &Cluster, options: &Options, rows: f64) -> Result<Sheet> {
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

    let mut sheet = Sheet::new("The memory of a table", "Bytes");
    for (title, counted, resident) in [
        ("A row of the cluster's first table", bytes(&first.tablets), first_resident),
        ("A row of its second", bytes(&second.tablets), second_resident),
        ("An entry with an integer key", in_indexlets + in_tablets, index_resident),
    ] {
        sheet.put_row(
            title,
            [("By `stats`", counted / rows), ("Resident, in all nodes", resident / rows)],
        );
    }
    Ok(sheet)
}
