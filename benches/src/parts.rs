//! What can be measured, and what is measured unless the caller chooses.

use std::fmt;

use anyhow::{Result, ensure};
use clap::ValueEnum;

use crate::report::Sheet;
use crate::{Options, bindings, delay, flows, groups, kafka, log, soak, tables};

/// Their order matters: each kind of run takes the parts up to some point.
#[derive(Clone, Copy, PartialEq, PartialOrd, ValueEnum)]
pub enum Part {
    /// One request in flight, beside floors and peers
    Latency,
    /// Append latency against offered load, in an open loop
    Load,
    /// Records from 100 B to 8 KiB
    Sizes,
    /// Reads that follow the appends, with and without lag
    Reads,
    /// Inline against split placement, as shards grow
    Shards,
    /// A timeline through the kill of a sequencer
    Crash,
    /// A key-value store, log aggregation and a word count, with lazy and with eager appends
    Apps,
    /// Round trips, the peers and the applications, with network delay added
    Delay,
    /// Many in flight, and the disk's bandwidth
    Sustained,
    /// The p99 in an open loop, beside a pipelined fan-out and Redis
    Tail,
    /// A cluster with nothing to do
    Idle,
    /// Allocations, copies and system calls for each append
    Costs,
    /// Gets, lookups and puts beside PostgreSQL and Redis, and the memory of a row and an entry
    Tables,
    /// The pause in acknowledgements when a sequencer is killed or paused
    Failover,
    /// Memory, restart and a sparse read, on a large log
    LargeLog,
    /// Building an index, and `rebuild` against `backup`
    Rebuild,
    /// Nexmark's queries, beside Flink
    Nexmark,
    /// What each kind of standby costs a flow, against how soon it is back
    Standby,
    /// How long an update of a flow takes behind a backlog, by each method
    Updates,
    /// The cost of a record to each role, and the limits that follow for larger hardware
    Model,
    /// Latency and throughput with TLS, beside those without
    Tls,
    /// What scopes and quotas cost, and an append beside a client that floods
    Teams,
    /// Five minutes at full load beside two busy threads, with quick suspicion and without
    Saturation,
    /// Split against inline placement, by size
    Placement,
    /// Appends over JetStream shards, beside a direct publish
    Jetstream,
    /// Disk use and append latency while retention trims a stream
    Retention,
    /// The parts that a lookup asks, by the number of tablets
    FanOut,
    /// Disk use and restarts, while a few rows are overwritten again and again
    Overwrite,
    /// YCSB's workloads A, B and E
    Ycsb,
    /// The memory and the checkpoints of a flow with a million keys
    FlowState,
    /// Records a second through a worker group, beside Redis's consumer groups
    Groups,
    /// A commit beside a put, and transfers a second beside PostgreSQL
    Transactions,
    /// Appends from Python and from C, beside those from Rust
    Bindings,
    /// Kafka's clients beside Tailrace's own, and beside Kafka if KAFKA_HOME names one
    Kafka,
    /// Half an hour of log, tables and flows, with a node killed every minute
    Soak,
}

impl Part {
    const LAST_ON_A_TESTBED: Self = Self::Apps;

    pub fn chosen(options: &Options) -> Result<Vec<Self>> {
        if let Some(part) = options.parts.iter().find(|&&part| part > Self::LAST_ON_A_TESTBED) {
            ensure!(options.is_on_loopback(), "`{part}` runs on one host only. Use scripts/bench");
        }
        let last = match (options.is_on_loopback(), options.quick) {
            (false, _) => Self::LAST_ON_A_TESTBED,
            (true, true) => Self::Tables,
            (true, false) => Self::Updates,
        };
        Ok(match &options.parts[..] {
            [] => Self::value_variants().iter().copied().filter(|&part| part <= last).collect(),
            parts => parts.into(),
        })
    }

    pub fn run(self, options: &Options) -> Result<Vec<Sheet>> {
        match self {
            Self::Latency => log::latency::run(options),
            Self::Load => log::curves::by_load(options),
            Self::Sizes => log::curves::by_size(options),
            Self::Reads => log::reads::run(options),
            Self::Shards => log::placement::by_shards(options),
            Self::Crash => log::crash::run(options),
            Self::Apps => log::apps::run(options),
            Self::Delay => delay::run(),
            Self::Sustained => log::sustained::run(options),
            Self::Tail => log::tail::run(options),
            Self::Idle => log::idle::run(options),
            Self::Costs => log::costs::run(options),
            Self::Tables => tables::latency::run(options),
            Self::Failover => log::failover::run(options),
            Self::LargeLog => log::large_log::run(options),
            Self::Rebuild => tables::rebuild::run(options),
            Self::Nexmark => flows::nexmark::run(options),
            Self::Standby => flows::standby::run(options),
            Self::Updates => flows::updates::run(options),
            Self::Model => log::model::run(options),
            Self::Tls => log::tls::run(options),
            Self::Teams => log::teams::run(options),
            Self::Saturation => log::saturation::run(options),
            Self::Placement => log::placement::by_size(options),
            Self::Jetstream => log::jetstream::run(options),
            Self::Retention => log::retention::run(options),
            Self::FanOut => tables::fan_out::run(options),
            Self::Overwrite => tables::overwrite::run(options),
            Self::Ycsb => tables::ycsb::run(options),
            Self::FlowState => flows::state::run(options),
            Self::Groups => groups::run(options),
            Self::Transactions => tables::transactions::run(options),
            Self::Bindings => bindings::run(options),
            Self::Kafka => kafka::run(options),
            Self::Soak => soak::run(options),
        }
    }
}

impl fmt::Display for Part {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(self.to_possible_value().expect("none is skipped").get_name())
    }
}
