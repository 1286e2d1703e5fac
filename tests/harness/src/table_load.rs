//! Clients that keep changing and looking up a table's indexed fields, and record a history.

use std::ops::Bound;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Instant;

use anyhow::{Result, ensure};
use fastrand::Rng;
use serde::{Deserialize, Serialize};
use tailrace_client::{
    Client, Error, ErrorKind, Fate, IndexSpec, KeyType, Lookup, Row, Table, TableSpec, Write,
};
use tailrace_history::tables::{self, Action, Found, History, Key, Operation, Outcome};

use crate::await_value;
use crate::load::{LIFETIME, PACE};

const TABLE: &str = "loaded";
/// Half of all draws are among this many rows or keys, so that clients meet.
const HOT: u32 = 8;

#[derive(Serialize, Deserialize)]
struct Value {
    id: u64,
    number: Option<i64>,
}

struct Shared {
    began: Instant,
    rows: u32,
    is_ending: AtomicBool,
    last_id: AtomicU64,
    /// By thread.
    rounds: Vec<AtomicU64>,
    history: Mutex<History>,
    errors: Mutex<Vec<Error>>,
}

pub struct TableLoad {
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
    pub table: Table,
}

impl TableLoad {
    /// Fills a new table. Each client then gets a thread that writes, and one that looks up in
    /// whichever indexes there are.
    pub fn start(clients: &[Client], rows: u32) -> Result<Self> {
        let table = clients[0].create_table(&TableSpec::new(TABLE))?;
        let (is_ending, last_id, history, errors) = Default::default();
        let rounds = (0..2 * clients.len()).map(|_| AtomicU64::new(0)).collect();
        let began = Instant::now();
        let shared = Arc::new(Shared { began, rows, is_ending, last_id, rounds, history, errors });
        shared.write(&table, (0..rows).map(|row| (row, None, false)), &mut Rng::with_seed(0));
        let mut threads = Vec::new();
        for number in 0..2 * clients.len() {
            let (shared, table) = (shared.clone(), clients[number / 2].table(TABLE)?);
            threads.push(thread::spawn(move || shared.work(&table, number)));
        }
        Ok(Self { shared, threads, table })
    }

    /// An index on the field that the writers change. Its keys lie around zero.
    pub fn index(name: &str) -> IndexSpec {
        IndexSpec::new(name, KeyType::Integer).field("number")
    }

    /// Until every thread has ended some rounds that began after this call.
    pub fn await_progress(&self) -> Result<()> {
        let counts = || self.shared.rounds.iter().map(|count| count.load(SeqCst));
        let goals: Vec<_> = counts().map(|count| count + 10).collect();
        await_value("writes and lookups", || {
            counts().zip(&goals).all(|(count, &goal)| count >= goal).then_some(())
        })
    }

    /// Ends the load and runs the checkers. Every index then has to equal a scan, and to lose all
    /// stale entries. Returns the errors that the clients saw.
    pub fn judge(mut self) -> Result<Vec<Error>> {
        self.shared.is_ending.store(true, SeqCst);
        for thread in self.threads.drain(..) {
            ensure!(thread.join().is_ok(), "a client panicked");
        }
        let (shared, table) = (&self.shared, &self.table);
        shared.get(table, &Vec::from_iter(0..shared.rows))?;
        let history = shared.record(std::mem::take);
        let violations = history.violations();
        ensure!(violations.is_empty(), "{violations:#?}");
        let found: usize = history.lookups.iter().map(|lookup| lookup.rows.len()).sum();
        ensure!(found >= 100, "the lookups found next to nothing");

        let mut scanned: Vec<Row> = table.scan().collect::<Result<_, _>>()?;
        scanned.retain(|row| parse(row).number.is_some());
        scanned.sort_by_cached_key(|row| (parse(row).number, row.key().to_vec()));
        for index in table.indexes()? {
            let rows: Vec<Row> = index.lookup(Lookup::all())?.collect::<Result<_, _>>()?;
            ensure!(rows == scanned, "{index:?} differs from a scan");
        }
        await_value("stale entries to go", || {
            let indexes = table.stats().ok()?.indexes;
            let mut counts =
                indexes.iter().map(|index| index.parts.iter().map(|part| part.items).sum());
            counts.all(|entries: u64| entries == scanned.len() as u64).then_some(())
        })?;
        Ok(shared.errors.lock().expect("no thread has panicked").clone())
    }
}

impl Drop for TableLoad {
    fn drop(&mut self) {
        self.shared.is_ending.store(true, SeqCst);
    }
}

fn parse(row: &Row) -> Value {
    serde_json::from_slice(row.value()).expect("a row is as it was written")
}

fn found(row: &Row) -> Found {
    Found { value: parse(row).id, version: row.version() }
}

fn key_of(row: u32) -> Vec<u8> {
    row.to_string().into()
}

impl Shared {
    fn now(&self) -> u64 {
        self.began.elapsed().as_nanos() as u64
    }

    fn record<T>(&self, change: impl FnOnce(&mut History) -> T) -> T {
        change(&mut self.history.lock().expect("no thread has panicked"))
    }

    fn note(&self, error: Error) {
        self.errors.lock().expect("no thread has panicked").push(error);
    }

    fn draw(&self, random: &mut Rng) -> u32 {
        let bound = if random.bool() { HOT } else { self.rows };
        random.u32(..bound)
    }

    fn draw_key(&self, random: &mut Rng) -> i64 {
        let size = i64::from(self.draw(random));
        if random.bool() { size } else { -size }
    }

    fn work(&self, table: &Table, number: usize) {
        let mut random = Rng::with_seed(1 + number as u64);
        while !self.is_ending.load(SeqCst) && self.began.elapsed() < LIFETIME {
            let round = [Self::change, Self::look_up][number % 2];
            match round(self, table, &mut random) {
                Ok(()) => _ = self.rounds[number].fetch_add(1, SeqCst),
                Err(error) => self.note(error),
            }
            thread::sleep(2 * PACE);
        }
    }

    /// Reads some rows and then writes them, a few on the condition that they are as they were.
    fn change(&self, table: &Table, random: &mut Rng) -> Result<(), Error> {
        let rows = Vec::from_iter((0..4).map(|_| self.draw(random)));
        let writes = rows.iter().zip(self.get(table, &rows)?).map(|(&row, version)| {
            (row, (random.u8(..4) == 0).then_some(version), random.u8(..10) == 0)
        });
        self.write(table, Vec::from_iter(writes).into_iter(), random);
        Ok(())
    }

    /// Returns their versions.
    fn get(&self, table: &Table, rows: &[u32]) -> Result<Vec<u64>, Error> {
        let (keys, began) = (Vec::from_iter(rows.iter().copied().map(key_of)), self.now());
        let (rows, ended) = (table.get_many(&keys)?, self.now());
        let reads = keys.into_iter().zip(&rows).map(|(key, row)| {
            let action = Action::Get(row.as_ref().map(found));
            Operation { key, began, ended, action }
        });
        self.record(|history| history.operations.extend(reads));
        Ok(rows.iter().map(|row| row.as_ref().map_or(0, Row::version)).collect())
    }

    /// Each is a row, any condition, and whether it deletes. All are in flight together.
    fn write(
        &self,
        table: &Table,
        writes: impl Iterator<Item = (u32, Option<u64>, bool)>,
        random: &mut Rng,
    ) {
        let submit = |(row, condition, deletes): (u32, Option<u64>, bool)| {
            let number = (random.u8(..10) != 0).then(|| self.draw_key(random));
            let (key, value) =
                (key_of(row), Value { id: self.last_id.fetch_add(1, SeqCst), number });
            let json = serde_json::to_vec(&value).expect("it is plain");
            let write = if deletes { Write::delete(&key) } else { Write::put(&key, &json) };
            let write = condition.into_iter().fold(write, Write::if_version);
            let (began, reply) = (self.now(), table.submit(&write));
            (key, (!deletes).then_some(value), condition, began, reply)
        };
        for (key, value, condition, began, reply) in Vec::from_iter(writes.map(submit)) {
            let outcome = match reply.and_then(|reply| reply.wait()) {
                Ok(version) => Outcome::Done(version),
                Err(error) if error.kind() == ErrorKind::ConditionFailed => {
                    Outcome::Unmet(error.version().expect("it says what it met"))
                }
                Err(error) => {
                    let is_known = error.fate() == Some(Fate::NotWritten);
                    self.note(error);
                    if is_known { Outcome::NotWritten } else { Outcome::Unknown }
                }
            };
            let action = match value {
                Some(Value { id, number }) => {
                    let keys = vec![number.map(Key::Integer)];
                    Action::Put { value: id, keys, condition, outcome }
                }
                None => Action::Delete { condition, outcome },
            };
            let operation = Operation { key, began, ended: self.now(), action };
            self.record(|history| history.operations.push(operation));
        }
    }

    fn look_up(&self, table: &Table, random: &mut Rng) -> Result<(), Error> {
        for index in table.indexes()? {
            let (from, began) = (self.draw_key(random), self.now());
            let to = from + random.i64(0..HOT.into());
            let rows = index.lookup(Lookup::all().from(from).to(to))?;
            let rows = rows.map(|row| row.map(|row| (row.key().into(), found(&row))));
            let (rows, ended) = (rows.collect::<Result<_, _>>()?, self.now());
            let [from, to] = [from, to].map(|key| Bound::Included(Key::Integer(key)));
            let lookup =
                tables::Lookup { field: 0, from, to, began, ended, rows, is_complete: true };
            self.record(|history| history.lookups.push(lookup));
        }
        Ok(())
    }
}
