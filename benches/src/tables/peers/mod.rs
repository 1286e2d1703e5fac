//! PostgreSQL and Redis, each with rows that have a primary key and one ordered secondary index.
//!
//! Each keeps two sets of rows, so that what the writes leave behind cannot slow the reads.

pub mod postgres;
mod redis;
mod socket;

use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;

use self::postgres::Postgres;
use self::redis::Redis;
use self::socket::Socket;
use crate::Options;
use crate::echo::Wait;
use crate::measure::{Timing, time};
use crate::report::Sheet;

/// It is odd, so that every row has a key of its own.
const KEY_FACTOR: u32 = 0x9e37_79b1;

fn key(row: u32) -> u32 {
    row.wrapping_mul(KEY_FACTOR)
}

trait Peer {
    fn socket(&mut self) -> &mut Socket;

    /// Tailrace's client spins before it sleeps, so a peer's gets the better of both ways to wait.
    fn time(
        &mut self,
        duration: Duration,
        mut request: impl FnMut(&mut Self) -> Result<()>,
    ) -> Result<Timing> {
        let mut waiting = |wait| {
            self.socket().set_wait(wait)?;
            time(duration / 2, || request(self))
        };
        Ok(waiting(Wait::Yield)?.faster(waiting(Wait::Block)?))
    }
}

pub struct Peers {
    postgres: Postgres,
    redis: Redis,
    rows: u32,
    /// The highest row that either has been given.
    last_row: u32,
    random: Rng,
}

impl Peers {
    pub fn start(options: &Options, rows: u32) -> Result<Self> {
        let (postgres, redis) = (Postgres::start(options, rows)?, Redis::start(options, rows)?);
        Ok(Self { postgres, redis, rows, last_row: rows - 1, random: Rng::with_seed(1) })
    }

    pub fn describe(&self) -> String {
        format!(
            "PostgreSQL {} has one copy, and answers after a sync, or before it where a figure says \
             unsynced. Redis {} has one copy, in memory only.",
            self.postgres.version, self.redis.version
        )
    }

    /// Returns the p50 of the fastest lookup.
    pub fn read(&mut self, duration: Duration, sheet: &mut Sheet) -> Result<f64> {
        let Self { postgres, redis, rows, random, .. } = self;
        let mut pick = || random.u32(..*rows);
        let by_postgres = postgres.time(duration, |postgres| postgres.lookup(key(pick())))?;
        let by_script = redis.time(duration, |redis| redis.lookup_by_script(key(pick())))?;
        let by_steps = redis.time(duration, |redis| redis.lookup_in_two_steps(key(pick())))?;
        sheet.time("PostgreSQL: lookup", &by_postgres)?;
        sheet.time("Redis: lookup by a script", &by_script)?;
        sheet.time("Redis: lookup in two round trips", &by_steps)?;
        sheet
            .time("PostgreSQL: get", &postgres.time(duration, |postgres| postgres.get(pick()))?)?;
        sheet.time("Redis: get", &redis.time(duration, |redis| redis.get(pick()))?)?;
        Ok(by_postgres.faster(by_script).faster(by_steps).p50_us)
    }

    pub fn write(&mut self, duration: Duration, sheet: &mut Sheet) -> Result<()> {
        let Self { postgres, redis, rows, last_row, random } = self;
        let mut change = || (random.u32(..*rows), random.u32(..));
        let mut fresh = || {
            *last_row += 1;
            (*last_row, key(*last_row))
        };
        sheet.time("Redis: indexed update", &redis.time(duration, |redis| redis.put(change()))?)?;
        sheet.time("Redis: indexed insert", &redis.time(duration, |redis| redis.put(fresh()))?)?;
        // The synced writes come last, so that no log is left to be written behind the next figure.
        for (how, is_synced) in [("unsynced", false), ("synced", true)] {
            postgres.set_synced(is_synced)?;
            let update = postgres.time(duration, |postgres| postgres.update(change()))?;
            let insert = postgres.time(duration, |postgres| postgres.insert(fresh()))?;
            sheet.time(format!("PostgreSQL: indexed update, {how}"), &update)?;
            sheet.time(format!("PostgreSQL: indexed insert, {how}"), &insert)?;
        }
        Ok(())
    }
}
