//! YCSB's workloads A, B and E (Cooper et al., SoCC 2010), by TCP.
//!
//! An update changes one field of ten. A put replaces a whole row, so here an update is a get and a
//! conditional put, and starts again if another client came between them.

use std::iter::repeat_with;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use hdrhistogram::Histogram;
use tailrace_client::{
    ErrorKind, Index, IndexSpec, KeyType, Lookup, Table, TableSpec, Transport, Write,
};
use tailrace_harness::Cluster;

use super::{put_all, settle, start, zipfian};
use crate::Options;
use crate::report::Sheet;

const ROWS: u32 = 100_000;
const FIELDS: usize = 10;
const FIELD_BYTES: usize = 100;
const SCAN_ROWS_MAX: u64 = 100;
const CLIENTS: [usize; 2] = [1, 8];

#[derive(Clone, Copy, Debug)]
enum Operation {
    Read,
    Update,
    Scan,
    Insert,
}

/// Two operations, and the share of the second.
type Mix = ([Operation; 2], f64);

const WORKLOADS: [(&str, Mix); 3] = [
    ("A", ([Operation::Read, Operation::Update], 0.5)),
    ("B", ([Operation::Read, Operation::Update], 0.05)),
    ("E", ([Operation::Scan, Operation::Insert], 0.05)),
];

fn key(row: u64) -> String {
    format!("user{}", zipfian::hash(row))
}

fn field(random: &mut Rng) -> String {
    repeat_with(|| random.alphanumeric()).take(FIELD_BYTES).collect()
}

fn new_row(row: u64, random: &mut Rng) -> (String, String) {
    let fields = (0..FIELDS).map(|number| format!(r#""field{number}":"{}","#, field(random)));
    let key = key(row);
    let value = format!(r#"{{{}"key":"{key}"}}"#, Vec::from_iter(fields).concat());
    (key, value)
}

/// Where the text of a field starts in a row.
fn field_start(number: usize) -> usize {
    r#"{"field0":""#.len() + number * (r#""field0":"","#.len() + FIELD_BYTES)
}

struct User<'a> {
    table: Table,
    index: Index,
    /// Rows are picked from those that were loaded.
    rows: u64,
    next_row: &'a AtomicU64,
    random: Rng,
}

impl User<'_> {
    fn perform(&mut self, operation: Operation) -> Result<()> {
        let picked = key(zipfian::pick(&mut self.random, self.rows));
        let read = || self.table.get(picked.as_bytes())?.context("a row is missing");
        match operation {
            Operation::Read => read().map(drop),
            Operation::Update => {
                let (start, text) =
                    (field_start(self.random.usize(..FIELDS)), field(&mut self.random));
                loop {
                    let row = read()?;
                    let mut value = row.value().to_vec();
                    value[start..start + FIELD_BYTES].copy_from_slice(text.as_bytes());
                    match self.table.write(&Write::put(row.key(), &value).if_version(row.version()))
                    {
                        Err(error) if error.kind() == ErrorKind::ConditionFailed => {}
                        written => return Ok(written.map(drop)?),
                    }
                }
            }
            Operation::Scan => {
                let count = self.random.u64(1..=SCAN_ROWS_MAX);
                let mut rows =
                    self.index.lookup(Lookup::all().from(picked.as_str()).count(count))?;
                let first = rows.next().context("a scan found nothing")??;
                ensure!(first.key() == picked.as_bytes(), "a scan missed its first row");
                Ok(rows.try_for_each(|row| row.map(drop))?)
            }
            Operation::Insert => {
                let (key, value) = new_row(self.next_row.fetch_add(1, Relaxed), &mut self.random);
                Ok(self.table.put(key.as_bytes(), value.as_bytes()).map(drop)?)
            }
        }
    }

    /// Returns the latencies of each of the two operations, in nanoseconds.
    fn work(
        &mut self,
        (operations, share): Mix,
        duration: Duration,
    ) -> Result<[Histogram<u64>; 2]> {
        let (mut latencies, start) = ([Histogram::new(3)?, Histogram::new(3)?], Instant::now());
        while start.elapsed() < duration {
            let (at, began) = (usize::from(self.random.f64() < share), Instant::now());
            self.perform(operations[at])?;
            latencies[at].record(began.elapsed().as_nanos() as u64)?;
        }
        Ok(latencies)
    }
}

struct Outcome {
    per_second: f64,
    latencies: [Histogram<u64>; 2],
}

fn work_together(users: &mut [User], mix: Mix, duration: Duration) -> Result<Outcome> {
    let (mut latencies, start) = ([Histogram::new(3)?, Histogram::new(3)?], Instant::now());
    thread::scope(|scope| {
        let spawned = users.iter_mut().map(|user| scope.spawn(move || user.work(mix, duration)));
        for thread in Vec::from_iter(spawned) {
            let own = thread.join().expect("it does not panic")?;
            latencies.iter_mut().zip(own).try_for_each(|(sum, own)| sum.add(own))?;
        }
        anyhow::Ok(())
    })?;
    let count: u64 = latencies.iter().map(Histogram::len).sum();
    Ok(Outcome { per_second: count as f64 / start.elapsed().as_secs_f64(), latencies })
}

fn load(cluster: &Cluster, rows: u64) -> Result<()> {
    let table = cluster.client(Transport::Tcp)?.create_table(&TableSpec::new("usertable"))?;
    let mut random = Rng::with_seed(0);
    put_all(&table, (0..rows).map(|row| new_row(row, &mut random)))?;
    Ok(table.create_index(&IndexSpec::new("key", KeyType::String).field("key")).map(drop)?)
}

pub fn run(options: &Options) -> Result<Vec<Sheet>> {
    let (cluster, rows) = (start(options)?, u64::from(options.rows.unwrap_or(ROWS)));
    load(&cluster, rows)?;
    settle(options);
    let next_row = &AtomicU64::new(rows);
    let user = |seed| {
        let table = cluster.client(Transport::Tcp)?.table("usertable")?;
        let index = table.stats()?.indexes.remove(0).index;
        Ok(User { table, index, rows, next_row, random: Rng::with_seed(seed) })
    };
    let mut users: Vec<_> = (1..).take(CLIENTS[1]).map(user).collect::<Result<_>>()?;

    let mut sheet = Sheet::new(format!("YCSB on {rows} rows"), "Workload, and clients");
    options.each_round(|| {
        for ((name, mix), clients) in
            WORKLOADS.map(|entry| CLIENTS.map(|clients| (entry, clients))).concat()
        {
            let (row, outcome) = (
                format!("{name}, {clients}"),
                work_together(&mut users[..clients], mix, options.duration)?,
            );
            sheet.put(&row, "A second", outcome.per_second);
            for (operation, latency_ns) in mix.0.iter().zip(&outcome.latencies) {
                sheet.put(
                    &row,
                    format!("{operation:?} p50 µs"),
                    latency_ns.value_at_quantile(0.5) as f64 / 1e3,
                );
            }
        }
        Ok(())
    })?;
    Ok(vec![sheet])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_field_is_where_an_update_looks_for_it() {
        let (_, value) = new_row(7, &mut Rng::with_seed(0));
        let row: serde_json::Value = serde_json::from_str(&value).unwrap();
        for number in 0..FIELDS {
            assert_eq!(row[format!("field{number}")], value[field_start(number)..][..FIELD_BYTES]);
        }
    }
}
