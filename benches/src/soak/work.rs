//! The clients of the mixed run. Each checks as it goes, in constant memory, and any error fails the run.
//!
//! A writer appends numbered events. A flow counts them by key, and a table's rows are overwritten.

use std::sync::atomic::{
    AtomicBool, AtomicU64,
    Ordering::{Relaxed, SeqCst},
};
use std::thread::{Scope, ScopedJoinHandle, sleep};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use serde::Deserialize;
use tailrace_client::{
    Client, Draft, IndexSpec, KeyType, Lookup, Placement, Read, Row, TableSpec, Transport, Write,
};
use tailrace_harness::{Fleet, PATIENCE};

const KEYS: u64 = 1000;
const ROWS: usize = 10_000;
const EVENTS_AT_ONCE: u64 = 50;
const PUTS_AT_ONCE: usize = 10;
const PACE: Duration = Duration::from_millis(10);
const FLOW: &str = "name = 'tally'\nstandby = 'passive'\n[operators]
    in = { kind = 'source', stream = 'events' }
    n = { kind = 'aggregate', input = 'in', key = 'record.key', parallelism = 2, values = { n = 'count()', last = 'max(record.number)' } }
    out = { kind = 'sink', input = 'n', stream = 'counts' }";

/// What it has checked, and how many of those.
pub type Checked = Result<(&'static str, u64)>;

#[derive(Deserialize)]
struct Count {
    key: u64,
    n: u64,
    last: u64,
}

pub struct Work {
    clients: [Client; 4],
    pub is_over: AtomicBool,
    /// The events that were acknowledged, once the writer has stopped.
    events: AtomicU64,
}

fn event(number: u64) -> String {
    format!(r#"{{"number":{number},"key":{},"pad":"{:100}"}}"#, number % KEYS, "")
}

/// Its secondary key is that of no other row or write.
fn row(write: u64) -> String {
    format!(r#"{{"write":{write},"pad":"{:100}"}}"#, "")
}

impl Work {
    pub fn prepare(fleet: &Fleet) -> Result<Self> {
        fleet.done("stream create events --max-bytes 64MiB")?;
        fleet.done("stream create counts --max-bytes 32MiB")?;
        fleet.start_flow(FLOW)?;
        let [a, b, c, d] = [Transport::Tcp, Transport::Auto, Transport::Tcp, Transport::Auto]
            .map(|by| fleet.client(by));
        Ok(Self { clients: [a?, b?, c?, d?], is_over: false.into(), events: u64::MAX.into() })
    }

    pub fn spawn<'scope>(
        &'scope self,
        scope: &'scope Scope<'scope, '_>,
    ) -> Vec<ScopedJoinHandle<'scope, Checked>> {
        let jobs = [Self::append, Self::read_events, Self::read_counts, Self::change_rows];
        jobs.into_iter()
            .zip(&self.clients)
            .map(|(job, client)| scope.spawn(move || job(self, client)))
            .collect()
    }

    fn append(&self, client: &Client) -> Checked {
        let mut acknowledged = 0;
        let mut append = || {
            let (stream, mut writer) = (client.stream("events")?, client.writer()?);
            for placement in [Placement::Inline, Placement::Split]
                .into_iter()
                .cycle()
                .take_while(|_| !self.is_over.load(Relaxed))
            {
                writer.set_placement(placement);
                for number in acknowledged..acknowledged + EVENTS_AT_ONCE {
                    writer.submit(&[Draft::new(&stream, event(number).as_bytes())])?;
                }
                writer.flush()?;
                acknowledged += EVENTS_AT_ONCE;
                sleep(PACE);
            }
            anyhow::Ok(())
        };
        let result = append();
        self.events.store(acknowledged, SeqCst);
        result.map(|()| ("Appends", acknowledged))
    }

    /// Hands `check` each record with its number, until there has been one for each event and no more.
    fn follow(
        &self,
        client: &Client,
        name: &str,
        mut check: impl FnMut(u64, &[u8]) -> Result<()>,
    ) -> Result<u64> {
        let stream = client.stream(name)?;
        let (mut reader, mut count, mut last) =
            (client.read(Read::stream(&stream).follow())?, 0, Instant::now());
        while count < self.events.load(SeqCst) {
            if reader.is_ready() {
                check(count, reader.receive()?.context("the read has ended")?.value())?;
                (count, last) = (count + 1, Instant::now());
            } else {
                ensure!(last.elapsed() < PATIENCE, "`{name}` has stopped at {count}");
                sleep(PACE);
            }
        }
        ensure!(
            client.check_tail(Some(&stream))? == self.events.load(SeqCst),
            "`{name}` has too many records"
        );
        Ok(count)
    }

    fn read_events(&self, client: &Client) -> Checked {
        let count = self.follow(client, "events", |number, value| {
            ensure!(value == event(number).as_bytes(), "event {number} is wrong");
            Ok(())
        })?;
        Ok(("Records read", count))
    }

    fn read_counts(&self, client: &Client) -> Checked {
        let mut counts = vec![0; KEYS as usize];
        let count = self.follow(client, "counts", |number, value| {
            let Count { key, n, last } = serde_json::from_slice(value)?;
            let so_far = counts.get_mut(key as usize).context("a count has a strange key")?;
            ensure!(
                (n, last) == (*so_far + 1, *so_far * KEYS + key),
                "output {number} counts {n} for {key}, after {so_far}"
            );
            *so_far = n;
            Ok(())
        })?;
        Ok(("Outputs of the flow", count))
    }

    fn change_rows(&self, client: &Client) -> Checked {
        let table = client.create_table(&TableSpec::new("rows"))?;
        let index =
            table.create_index(&IndexSpec::new("write", KeyType::Integer).field("write"))?;
        // Of each row, its last write and its version.
        let (mut model, mut writes, mut random) = (vec![None; ROWS], 0, Rng::with_seed(1));
        let check = |at: usize, last: Option<(u64, u64)>| {
            let found = table.get(at.to_string().as_bytes())?;
            let seen = found.as_ref().map(|row| (row.value().to_vec(), row.version()));
            ensure!(
                seen == last.map(|(write, version)| (row(write).into(), version)),
                "row {at} is {found:?}"
            );
            let Some((write, _)) = last else { return Ok(()) };
            let by_index: Vec<Row> =
                index.lookup(Lookup::equal(write as i64))?.collect::<Result<_, _>>()?;
            ensure!(by_index == found.as_slice(), "the index has {by_index:?} for row {at}");
            Ok(())
        };
        while !self.is_over.load(Relaxed) {
            let (first, mut replies) = (random.usize(..=ROWS - PUTS_AT_ONCE), Vec::new());
            for (at, last) in (first..).zip(&model[first..][..PUTS_AT_ONCE]) {
                writes += 1;
                let (key, value) = (at.to_string(), row(writes));
                let put = Write::put(key.as_bytes(), value.as_bytes());
                replies.push((
                    at,
                    writes,
                    table.submit(&put.if_version(last.map_or(0, |(_, version)| version)))?,
                ));
            }
            for (at, write, reply) in replies {
                model[at] = Some((write, reply.wait()?));
            }
            let at = random.usize(..ROWS);
            check(at, model[at])?;
            sleep(PACE);
        }
        model.iter().enumerate().try_for_each(|(at, &last)| check(at, last))?;
        let indexed = index.lookup(Lookup::all())?.collect::<Result<Vec<_>, _>>()?.len();
        ensure!(indexed == model.iter().flatten().count(), "the index has {indexed} rows");
        Ok(("Conditional puts", writes))
    }
}
