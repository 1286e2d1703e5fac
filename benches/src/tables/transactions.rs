//! A commit beside a put, and transfers beside PostgreSQL's.
//!
//! A transfer reads two balances, writes both, and records an event. Each side is run with several numbers of clients, and its best counts.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use futures_util::future::try_join_all;
use tailrace_client::{Client, Draft, Error, Stream, Table, TableSpec, Transport};
use tailrace_harness::{Cluster, Process};

use super::peers::postgres::{Connection, Outcome, Site, int8};
use super::{ROW_BYTES, put_all};
use crate::Options;
use crate::measure::time;
use crate::product::{self, DURABILITIES};
use crate::report::Sheet;
use crate::report::Target::{AtLeast, AtMost};

const CLIENTS: [usize; 4] = [1, 4, 32, 256];
const TRANSPORTS: [Transport; 2] = [Transport::Tcp, Transport::Ring];
const EVENT: [u8; ROW_BYTES] = [b'e'; ROW_BYTES];
const STATEMENTS: &str = "
    SET default_transaction_isolation = serializable;
    PREPARE balances (int8, int8) AS SELECT balance FROM accounts WHERE id IN ($1, $2) ORDER BY id;
    PREPARE set (int8, int8) AS UPDATE accounts SET balance = $2 WHERE id = $1;
    PREPARE shift (int8, int8) AS UPDATE accounts SET balance = balance + $2 WHERE id = $1;
    PREPARE event (bytea) AS INSERT INTO events (body) VALUES ($1);
    PREPARE total AS SELECT sum(balance)::int8 FROM accounts";

pub fn run(options: &Options) -> Result<Vec<Sheet>> {
    let mut commits = Sheet::new("A commit of two rows on two tablets and one record", "Request");
    let mut transfers = Sheet::new("Transfers a second", "System").noting(format!(
        "The best of {CLIENTS:?} transfers at a time. PostgreSQL is serializable, and waits for one replica. In memory mode neither of its servers syncs."
    ));
    for durability in DURABILITIES {
        let cluster = product::start(options, &["--durability", durability])?;
        if durability == "memory" {
            options.each_round(|| time_commits(&cluster, options.duration, &mut commits))?;
        }
        for accounts in [10, options.rows.unwrap_or(100_000).max(11)] {
            let (postgres, column) =
                (Postgres::start(options, durability, accounts)?, format!("{accounts} accounts"));
            let open = |transport| Bank::open(&cluster, transport, accounts);
            let banks = [open(TRANSPORTS[0])?, open(TRANSPORTS[1])?];
            put_all(&banks[0].table, (0..accounts).map(|id| (id.to_string(), "0".into())))?;
            options.each_round(|| {
                let by_steps = best(|clients| postgres.rate(clients, options.duration, by_steps))?;
                let at_once = best(|clients| postgres.rate(clients, options.duration, at_once))?;
                transfers.put(format!("PostgreSQL, {durability}"), &column, by_steps);
                transfers.put(
                    format!("PostgreSQL in one round trip, {durability}"),
                    &column,
                    at_once,
                );
                for (bank, by) in banks.iter().zip(TRANSPORTS) {
                    let rate = best(|clients| bank.rate(clients, options.duration))?;
                    transfers.put(format!("Tailrace by {by}, {durability}"), &column, rate);
                    let name = format!("Transfers by {by} ÷ PostgreSQL's, {durability}, {column}");
                    transfers.hold(name, AtLeast(2.0), rate / by_steps.max(at_once));
                }
                Ok(())
            })?;
            postgres.audit().and_then(|()| banks[0].audit())?;
        }
    }
    Ok(vec![commits, transfers])
}

fn best(rate: impl FnMut(usize) -> Result<f64>) -> Result<f64> {
    CLIENTS.into_iter().map(rate).try_fold(0.0, |best, rate| Ok(rate?.max(best)))
}

/// Two different accounts, the lower first, so that PostgreSQL meets no deadlock.
fn draw(random: &mut Rng, accounts: u32) -> [u32; 2] {
    let one = random.u32(..accounts);
    let other = (one + random.u32(1..accounts)) % accounts;
    [one.min(other), one.max(other)]
}

fn time_commits(cluster: &Cluster, duration: Duration, sheet: &mut Sheet) -> Result<()> {
    for by in TRANSPORTS {
        let client = cluster.client(by)?;
        let table = |name| client.create_table(&TableSpec::new(name).tablets(1));
        let (tables, events, mut random) =
            ([table("one")?, table("other")?], client.create_stream("events")?, Rng::with_seed(1));
        let mut key = || random.u32(..100_000).to_be_bytes();
        let put = time(duration, || Ok(tables[0].put(&key(), &EVENT).map(drop)?))?;
        let commit = time(duration, || {
            let mut transaction = client.transaction();
            tables.iter().for_each(|table| transaction.put(table, &key(), &EVENT));
            transaction.append(Draft::new(&events, &EVENT));
            Ok(transaction.commit()?)
        })?;
        let ratio = sheet.time(format!("Commit by {by}"), &commit)?
            / sheet.time(format!("Put by {by}"), &put)?;
        sheet.hold(format!("Commit p50 ÷ put p50, by {by}"), AtMost(2.5), ratio);
    }
    Ok(())
}

struct Bank {
    client: Client,
    table: Table,
    events: Stream,
    accounts: u32,
}

fn balance(value: &[u8]) -> Result<i64> {
    Ok(str::from_utf8(value)?.parse()?)
}

impl Bank {
    fn open(cluster: &Cluster, transport: Transport, accounts: u32) -> Result<Self> {
        let client = cluster.client(transport)?;
        let table = client.create_table(&TableSpec::new(&format!("accounts-{accounts}")))?;
        Ok(Self { events: client.create_stream("events")?, client, table, accounts })
    }

    /// One thread has all the transfers in flight.
    fn rate(&self, clients: usize, duration: Duration) -> Result<f64> {
        let began = Instant::now();
        let work = async |_| {
            let (mut random, mut done) = (Rng::new(), 0);
            while began.elapsed() < duration {
                let keys = draw(&mut random, self.accounts).map(|id| id.to_string());
                let transfer = self.client.transact_async(async |transaction| {
                    let rows = transaction.get_many_async(&self.table, &keys).await?;
                    for ((key, row), change) in keys.iter().zip(rows).zip([-1, 1]) {
                        let balance = balance(row.context("an account is gone")?.value())? + change;
                        transaction.put(
                            &self.table,
                            key.as_bytes(),
                            balance.to_string().as_bytes(),
                        );
                    }
                    transaction.append(Draft::new(&self.events, &EVENT));
                    anyhow::Ok(())
                });
                transfer.await?;
                done += 1;
            }
            anyhow::Ok(done)
        };
        let done = futures_lite::future::block_on(try_join_all((0..clients).map(work)))?;
        Ok(f64::from(done.iter().sum::<u32>()) / began.elapsed().as_secs_f64())
    }

    fn audit(&self) -> Result<()> {
        let total: Result<i64> =
            self.table.scan().map(|row: Result<_, Error>| balance(row?.value())).sum();
        ensure!(total? == 0, "the transfers have changed the total");
        Ok(())
    }
}

struct Postgres {
    _servers: [Process; 2],
    site: Site,
    accounts: u32,
}

impl Postgres {
    fn start(options: &Options, durability: &str, accounts: u32) -> Result<Self> {
        let site = Site::new(options)?;
        let settings = [
            "--shared_buffers=256MB",
            "--log_min_messages=fatal",
            "--max_connections=300",
            if durability == "disk" { "--fsync=on" } else { "--fsync=off" },
        ];
        let first = site.serve(0, &[&settings[..], &["--synchronous_standby_names=*"]].concat())?;
        site.add_replica()?;
        let (replica, mut connection) = (site.serve(1, &settings)?, site.connect()?);
        connection.query(&format!(
            "CREATE TABLE accounts (id int8 PRIMARY KEY, balance int8) WITH (fillfactor = 70);
             CREATE TABLE events (id bigserial, body bytea);
             INSERT INTO accounts SELECT generate_series(0, {accounts} - 1), 0"
        ))?;
        connection.query("VACUUM (FREEZE, ANALYZE)")?;
        Ok(Self { _servers: [replica, first], site, accounts })
    }

    /// A scan of a small table would have every transfer conflict with every other.
    fn connect(&self) -> Result<Connection> {
        let mut connection = self.site.connect()?;
        connection.query(&format!("SET enable_seqscan = off; {STATEMENTS}"))?;
        connection.prepare("begin", "BEGIN");
        connection.prepare("commit", "COMMIT");
        connection.sync()?;
        Ok(connection)
    }

    fn rate(
        &self,
        clients: usize,
        duration: Duration,
        transfer: fn(&mut Connection, [u32; 2]) -> Result<Outcome>,
    ) -> Result<f64> {
        let connections = (0..clients).map(|_| self.connect()).collect::<Result<Vec<_>>>()?;
        let began = Instant::now();
        let work = |mut connection: Connection| {
            let (mut random, mut done) = (Rng::new(), 0);
            while began.elapsed() < duration {
                let ids = draw(&mut random, self.accounts);
                while transfer(&mut connection, ids)? == Outcome::Conflict {}
                done += 1;
            }
            Ok(done)
        };
        let done: Result<u32> = thread::scope(|scope| {
            let threads =
                Vec::from_iter(connections.into_iter().map(|own| scope.spawn(|| work(own))));
            threads.into_iter().map(|thread| thread.join().expect("it does not panic")).sum()
        });
        Ok(f64::from(done?) / began.elapsed().as_secs_f64())
    }

    fn audit(&self) -> Result<()> {
        let mut connection = self.connect()?;
        connection.add("total", &[]);
        connection.sync()?;
        ensure!(connection.numbers == [0], "PostgreSQL's transfers have changed the total");
        Ok(())
    }
}

/// The program reads the balances and works the new ones out, as with Tailrace. That takes two round trips.
fn by_steps(connection: &mut Connection, ids: [u32; 2]) -> Result<Outcome> {
    let ids = ids.map(int8);
    connection.add("begin", &[]);
    connection.add("balances", &[&ids[0], &ids[1]]);
    let mut outcome = connection.sync()?;
    if outcome != Outcome::Conflict {
        for ((id, balance), change) in ids.iter().zip(connection.numbers.clone()).zip([-1, 1]) {
            connection.add("set", &[id, &(balance + change).to_be_bytes()]);
        }
        connection.add("event", &[&EVENT]);
        connection.add("commit", &[]);
        outcome = connection.sync()?;
    }
    if outcome == Outcome::Conflict {
        connection.query("ROLLBACK")?;
    }
    Ok(outcome)
}

fn at_once(connection: &mut Connection, ids: [u32; 2]) -> Result<Outcome> {
    for (id, change) in ids.into_iter().zip([-1_i64, 1]) {
        connection.add("shift", &[&int8(id), &change.to_be_bytes()]);
    }
    connection.add("event", &[&EVENT]);
    connection.sync()
}
