//! Replicated logs that take the same loads: the product, the Corfu baseline and the peers.
//!
//! A peer's client writes requests that were made beforehand straight to its leader's socket, which no
//! client library can better. Where it has a choice of ways, it is run in each and keeps the best.

mod etcd;
mod jetstream;
mod pipeline;
pub mod redis;

use std::fmt;

use anyhow::Result;
use tailrace_load::Pace;

use crate::Options;
use crate::corfu::Corfu;
use crate::load::{Load, Log};
use crate::measure::Timing;
use crate::product::Product;
use crate::site::{Bed, Shape};

#[derive(Clone, Copy, PartialEq)]
pub enum Contender {
    Lazy,
    Eager,
    Corfu,
    Redis,
    Jetstream,
    Etcd,
    SyncingRedis,
    SyncingEtcd,
}

impl Contender {
    /// Like `memory` mode, they answer when two servers have a record, and wait for no disk.
    pub const PEERS: [Self; 3] = [Self::Redis, Self::Jetstream, Self::Etcd];
    /// Like `disk` mode. NATS cannot sync before it answers until 2.10, and Debian 12 has 2.9.
    pub const SYNCING_PEERS: [Self; 2] = [Self::SyncingRedis, Self::SyncingEtcd];

    /// Peers run only on loopback, so a testbed has none.
    pub fn all(options: &Options) -> impl Iterator<Item = Self> {
        let peers = Self::PEERS.into_iter().filter(|_| options.is_on_loopback());
        [Self::Lazy, Self::Eager, Self::Corfu].into_iter().chain(peers)
    }

    /// Each is measured while it runs alone.
    pub fn start(self, options: &Options) -> Result<Box<dyn Log>> {
        let product = |flag| {
            let flags = format!("append{flag} --transport {}", options.transport);
            anyhow::Ok(Box::new(Appends(Bed::start(options, Shape::default())?, flags)))
        };
        Ok(match self {
            Self::Lazy => product("")?,
            Self::Eager => product(" --eager")?,
            Self::Corfu => Box::new(Corfu::start(options)?),
            Self::Redis => Box::new(redis::Redis::start(options, false)?),
            Self::SyncingRedis => Box::new(redis::Redis::start(options, true)?),
            Self::Jetstream => Box::new(jetstream::Jetstream::start(options)?),
            Self::Etcd => Box::new(etcd::Etcd::start(options, false)?),
            Self::SyncingEtcd => Box::new(etcd::Etcd::start(options, true)?),
        })
    }
}

impl fmt::Display for Contender {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::Lazy => "Tailrace",
            Self::Eager => "Tailrace, eager",
            Self::Corfu => "Corfu baseline",
            Self::Redis => "Redis",
            Self::Jetstream => "JetStream",
            Self::Etcd => "etcd",
            Self::SyncingRedis => "Redis, syncing",
            Self::SyncingEtcd => "etcd, syncing",
        })
    }
}

/// The product, and the flags of `tailrace bench`.
struct Appends(Bed, String);

impl Log for Appends {
    fn append(&mut self, Load { size, pace, duration }: Load) -> Result<Timing> {
        let pace = match pace {
            Pace::InFlight(count) => format!("--in-flight {count}"),
            Pace::Scheduled { per_second, .. } => format!("--rate {per_second}"),
        };
        self.0.bench(&format!("{} --size {size} {pace}", self.1), duration)
    }
}
