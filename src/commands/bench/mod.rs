//! `tailrace bench`

mod rows;
mod table;
mod table_workloads;
mod workloads;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::builder::RangedU64ValueParser;
use serde::Serialize;
use tailrace_client::{Client, Placement, Transport};
use tailrace_load::{LOG_HEAD, Measured, Pace, Workload};
use tailrace_nic::rdma;
use tailrace_tables_session::limits::INDEXES_MAX;
use tailrace_wire::limits::{ENTRIES_IN_FLIGHT_MAX, VALUE_BYTES_MAX};

use self::table::TableOptions;
use self::table_workloads::{Gets, Lookups, Puts};
use self::workloads::{Appends, Reads, Tail};
use crate::connection::{Connection, stream_name};
use crate::output::{json_line, progress, stdout};
use crate::values::{duration, placements};

const CLIENTS_MAX: u64 = 1024;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Time from sending a record to its acknowledgement
    Append {
        /// Wait for each record's position
        #[arg(long)]
        eager: bool,
        /// Send records through the sequencers, straight to a shard, or each by its size
        #[arg(long, default_value = "inline", value_parser = placements())]
        placement: Placement,
        #[command(flatten)]
        options: StreamOptions,
    },
    /// Read a stream from its start, again and again. An empty one is filled first
    Read(StreamOptions),
    /// Time from sending a record to its arrival at a reader that follows the stream
    Tail(StreamOptions),
    /// Get rows of a table by their primary keys
    Get(TableOptions),
    /// Overwrite rows of a table
    Put {
        /// The table's indexes. Each put changes every indexed field
        #[arg(long, value_name = "N", default_value_t = 0, value_parser = up_to(0, INDEXES_MAX as u64))]
        indexes: usize,
        #[command(flatten)]
        options: TableOptions,
    },
    /// Look up one row at a time by a unique secondary key
    Lookup(TableOptions),
}

impl Command {
    fn options(&self) -> &Options {
        match self {
            Self::Append { options, .. } | Self::Read(options) | Self::Tail(options) => {
                &options.options
            }
            Self::Get(options) | Self::Put { options, .. } | Self::Lookup(options) => {
                &options.options
            }
        }
    }
}

#[derive(clap::Args)]
pub struct StreamOptions {
    /// The stream to use. Its records stay in the log [default: bench-SIZE]
    #[arg(long, value_parser = stream_name)]
    stream: Option<String>,
    #[command(flatten)]
    options: Options,
}

impl StreamOptions {
    fn name(&self) -> String {
        self.stream.clone().unwrap_or_else(|| format!("bench-{}", self.options.size))
    }
}

#[derive(clap::Args)]
pub struct Options {
    /// The size of each value
    #[arg(long, value_name = "BYTES", default_value_t = 128, value_parser = up_to(0, VALUE_BYTES_MAX as u64))]
    size: usize,
    /// Requests that each client keeps in flight
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = up_to(1, ENTRIES_IN_FLIGHT_MAX as u64))]
    in_flight: usize,
    /// Send on a schedule, over all clients, and count latency from when a request was due
    #[arg(long, value_name = "PER_SECOND", conflicts_with = "in_flight", value_parser = up_to(1, 1_000_000_000))]
    rate: Option<usize>,
    /// Threads, each with its own connections
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = up_to(1, CLIENTS_MAX))]
    clients: usize,
    /// How long to go on
    #[arg(long, value_name = "D", default_value = "5s", value_parser = duration)]
    duration: Duration,
    /// Stop sooner, after this many requests from each client
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Write all latencies to this file, as an HdrHistogram log
    #[arg(long, value_name = "FILE")]
    histogram: Option<PathBuf>,
    #[command(flatten)]
    connection: Connection,
}

fn up_to(min: u64, max: u64) -> RangedU64ValueParser<usize> {
    (min..=max).into()
}

#[derive(Serialize)]
struct Report {
    p50_us: f64,
    p99_us: f64,
    p999_us: f64,
    per_second: f64,
    mib_per_second: f64,
    records: u64,
    /// Due and not sent when the time was up. They count in the latencies, and not in the rates.
    overdue: u64,
    transport: String,
    durability: String,
    /// This process's work for each request.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    rdma_counts: BTreeMap<String, f64>,
}

pub fn run(command: &Command) -> Result<()> {
    let options = command.options();
    let client = options.connection.connect()?;
    let create = |path| File::create(path).with_context(|| format!("cannot write {path:?}"));
    let log = options.histogram.as_ref().map(create).transpose()?;
    let (measured, transport) = prepare_and_measure(command, &client)?;
    if let Some(mut log) = log {
        write!(log, "{LOG_HEAD}{}", measured.log_line(None)?)?;
    }

    let (seconds, records) = (measured.elapsed.as_secs_f64(), measured.completed());
    let quantile_us = |quantile| measured.latency_ns.value_at_quantile(quantile) as f64 / 1e3;
    let report = Report {
        p50_us: quantile_us(0.5),
        p99_us: quantile_us(0.99),
        p999_us: quantile_us(0.999),
        per_second: (records as f64 / seconds * 10.0).round() / 10.0,
        mib_per_second: (measured.bytes as f64 / seconds / 1024.0 / 1024.0 * 1e3).round() / 1e3,
        records,
        overdue: measured.overdue,
        transport: transport.to_string(),
        durability: client.durability().to_string(),
        rdma_counts: (rdma::counts().into_iter())
            .filter(|_| transport == Transport::Rdma)
            .map(|(name, count)| (name, (count as f64 / records as f64 * 1e3).round() / 1e3))
            .collect(),
    };
    let mut out = stdout();
    if options.json {
        json_line(&mut out, &report)?;
    } else {
        let Report {
            p50_us,
            p99_us,
            p999_us,
            per_second,
            mib_per_second,
            transport,
            durability,
            ..
        } = report;
        writeln!(out, "p50 {p50_us:.1} µs, p99 {p99_us:.1} µs, p99.9 {p999_us:.1} µs")?;
        writeln!(
            out,
            "{per_second:.0} records a second, {mib_per_second:.1} MiB/s, by {transport}, with {durability} durability"
        )?;
        if measured.overdue > 0 {
            writeln!(
                out,
                "{} more were overdue at the end, and count with their wait so far",
                measured.overdue
            )?;
        }
    }
    Ok(out.flush()?)
}

fn prepare_and_measure(command: &Command, client: &Client) -> Result<(Measured, Transport)> {
    let options = command.options();
    let value: Vec<u8> = (b'a'..=b'z').cycle().take(options.size).collect();
    match command {
        Command::Append { eager, placement, options: stream } => measure(options, |client, _| {
            Appends::open(client, &stream.name(), &value, *eager, *placement)
        }),
        Command::Tail(stream) => measure(options, |client, index| {
            Tail::open(client, &format!("{}-tail-{index}", stream.name()), &value)
        }),
        Command::Read(stream) => {
            let stream = Reads::prepare(client, &stream.name(), &value)?;
            measure(options, |client, _| Reads::open(client, &stream))
        }
        Command::Get(table) => {
            let (name, _) = table.prepare_reads(client)?;
            measure(options, |client, _| Gets::open(client, &name, table.maker(0)?))
        }
        Command::Put { indexes, options: table } => {
            let name = table.prepare_puts(client, *indexes)?;
            measure(options, |client, _| Puts::open(client, &name, table.maker(*indexes)?))
        }
        Command::Lookup(table) => {
            let (name, index) = table.prepare_reads(client)?;
            measure(options, |client, _| Lookups::open(client, &name, &index, table.maker(0)?))
        }
    }
}

/// Opens a workload on each client's thread, starts them together, and adds up what they saw.
/// The transport is TCP if any has fallen back to it.
fn measure<W: Workload>(
    options: &Options,
    open: impl Fn(Client, usize) -> Result<W> + Sync,
) -> Result<(Measured, Transport)> {
    let barrier = Barrier::new(options.clients);
    let drive = |index: usize| {
        let opened = options
            .connection
            .connect_quietly()
            .and_then(|client| Ok((open(client.clone(), index)?, client)));
        barrier.wait();
        let pace = match options.rate {
            Some(rate) => {
                Pace::Scheduled { per_second: rate as f64, clients: options.clients, index }
            }
            None => Pace::InFlight(options.in_flight),
        };
        let (workload, client) = opened?;
        let count = options.count.unwrap_or(u64::MAX);
        let measured = tailrace_load::drive(workload, pace, options.duration, count)?;
        anyhow::Ok((measured, client.transport()))
    };
    thread::scope(|scope| {
        let threads: Vec<_> =
            (0..options.clients).map(|index| scope.spawn(move || drive(index))).collect();
        let (bar, start) =
            (progress(options.duration.as_millis() as u64, "{elapsed}"), Instant::now());
        while !bar.is_hidden() && !threads.iter().all(|thread| thread.is_finished()) {
            bar.set_position(start.elapsed().as_millis() as u64);
            thread::sleep(Duration::from_millis(200));
        }
        let mut results =
            threads.into_iter().map(|thread| thread.join().expect("it does not panic"));
        results.try_fold((Measured::default(), Transport::Auto), |(sum, so_far), each| {
            let (measured, transport) = each?;
            Ok((sum.plus(&measured)?, if so_far == Transport::Tcp { so_far } else { transport }))
        })
    })
}
