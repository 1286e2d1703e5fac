//! `tailrace top`

use std::io::{self, IsTerminal, Write};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;
use tailrace_client::admin::Survey;
use tailrace_node::{Histogram, Metrics};
use tailrace_wire::NodeId;

use crate::connection::Connection;
use crate::output::{json_line, stdout, table};
use crate::readings::{ClientRates, Reading, client_rates, read};
use crate::values::duration;

/// To the top left, and erase from there.
const CLEAR: &str = "\x1b[H\x1b[J";
/// `client list` has them all.
const SENDERS_MAX: usize = 10;

#[derive(clap::Args)]
pub struct Arguments {
    /// Between two readings
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = duration)]
    interval: Duration,
    /// Stop after this many [default: at Ctrl-C]
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// Print one JSON object for each node and reading
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Serialize)]
struct Row<'a> {
    node: NodeId,
    role: &'static str,
    /// `None` unless it has answered twice in a row.
    #[serde(flatten)]
    rates: Option<Rates>,
    /// Those of the cluster's busiest clients that send to it.
    senders: Vec<&'a ClientRates<'a>>,
}

/// A latency is the bound of its bucket, so it may be up to twice too high.
#[derive(Serialize)]
struct Rates {
    appends_per_second: f64,
    append_mib_per_second: f64,
    ack_p50_us: Option<u64>,
    ack_p99_us: Option<u64>,
    ordering_p99_us: Option<u64>,
    pending_records: u64,
    disk_mib_per_second: f64,
    disk_p99_us: Option<u64>,
    table_requests_per_second: f64,
    clients: u64,
    /// Of the core that has worked the most.
    busy_percent: f64,
}

impl Rates {
    fn between(earlier: &Reading, later: &Reading) -> Self {
        let (was, now, seconds) =
            (&earlier.metrics.log, &later.metrics.log, (later.time - earlier.time).as_secs_f64());
        let rate =
            |count: fn(&Metrics) -> u64| count(now).saturating_sub(count(was)) as f64 / seconds;
        let us = |of: fn(&Metrics) -> &Histogram, share| {
            of(now).quantile_ns(of(was), share).map(|ns| ns / 1000)
        };
        let cores = now
            .cores
            .iter()
            .zip(&was.cores)
            .filter_map(|(now, was)| now.as_ref().zip(was.as_ref()));
        let busy_ns = cores.map(|(now, was)| now.turns.sum_ns.wrapping_sub(was.turns.sum_ns)).max();
        let requests = |Reading { metrics, .. }: &Reading| {
            metrics.tables.reads.saturating_add(metrics.tables.writes)
        };
        let mib = f64::from(1 << 20);
        Self {
            appends_per_second: rate(|metrics| metrics.sequencer.records),
            append_mib_per_second: rate(|metrics| metrics.sequencer.bytes) / mib,
            ack_p50_us: us(|metrics| &metrics.sequencer.ack, 0.5),
            ack_p99_us: us(|metrics| &metrics.sequencer.ack, 0.99),
            ordering_p99_us: us(|metrics| &metrics.sequencer.ordering, 0.99),
            pending_records: now.sequencer.pending,
            disk_mib_per_second: rate(|metrics| metrics.disk.written_bytes) / mib,
            disk_p99_us: us(|metrics| &metrics.disk.writes, 0.99),
            table_requests_per_second: requests(later).saturating_sub(requests(earlier)) as f64
                / seconds,
            clients: now.clients,
            busy_percent: (busy_ns.unwrap_or_default() as f64 / 1e7 / seconds).min(100.0),
        }
    }

    fn cells(&self) -> [String; 11] {
        let time = |us: Option<u64>| match us {
            None => "-".into(),
            Some(us @ ..1000) => format!("{us} µs"),
            Some(us) => format!("{} ms", us / 1000),
        };
        [
            format!("{:.0}", self.appends_per_second),
            format!("{:.1}", self.append_mib_per_second),
            time(self.ack_p50_us),
            time(self.ack_p99_us),
            time(self.ordering_p99_us),
            self.pending_records.to_string(),
            format!("{:.1}", self.disk_mib_per_second),
            time(self.disk_p99_us),
            format!("{:.0}", self.table_requests_per_second),
            self.clients.to_string(),
            format!("{:.0}%", self.busy_percent),
        ]
    }
}

pub fn run(Arguments { interval, count, json, connection }: &Arguments) -> Result<()> {
    let mut admin = connection.admin()?;
    let (mut earlier, mut out) = (read(&admin), stdout());
    for _ in 0..count.unwrap_or(u64::MAX) {
        thread::sleep(*interval);
        let survey = admin.survey_again().clone();
        let (later, view) = (read(&admin), &survey.map.state.view);
        let mut senders = client_rates(&earlier, &later);
        senders.retain(|sender| sender.bytes_per_second > 0);
        senders.truncate(SENDERS_MAX);
        let rows = Vec::from_iter(survey.map.state.members.keys().map(|&node| {
            let process = survey.answer(node).map(|status| (node, status.boot));
            let role = match view.sequencers.iter().position(|&other| other == node) {
                _ if process.is_none() => "down",
                Some(0) => "leader",
                Some(_) => "follower",
                None => "spare",
            };
            let rates = process
                .and_then(|pair| Some(Rates::between(earlier.get(&pair)?, later.get(&pair)?)));
            Row {
                node,
                role,
                rates,
                senders: senders.iter().filter(|sender| sender.node == node).collect(),
            }
        }));
        match json {
            true => rows.iter().try_for_each(|row| json_line(&mut out, row))?,
            false => print(&mut out, &survey, &rows, &senders)?,
        }
        out.flush()?;
        earlier = later;
    }
    Ok(())
}

fn print(
    out: &mut impl Write,
    Survey { map, control_status, .. }: &Survey,
    rows: &[Row],
    senders: &[ClientRates],
) -> io::Result<()> {
    let start = if io::stdout().is_terminal() { CLEAR } else { "\n" };
    let trouble = control_status
        .trouble
        .as_ref()
        .map(|text| format!(". Trouble: {text}"))
        .unwrap_or_default();
    writeln!(out, "{start}cluster {}: view {}{trouble}\n", map.cluster, map.state.view.number)?;
    let row = |Row { node, role, rates, .. }: &Row| {
        let mut cells = [node.to_string(), (*role).into()]
            .into_iter()
            .chain(rates.iter().flat_map(Rates::cells));
        std::array::from_fn(|_| cells.next().unwrap_or("-".into()))
    };
    let heads = [
        "NODE",
        "ROLE",
        "APPENDS/S",
        "MIB/S",
        "ACK P50",
        "P99",
        "ORDER P99",
        "PENDING",
        "DISK MIB/S",
        "P99",
        "TABLE/S",
        "CLIENTS",
        "BUSY",
    ];
    table(out, heads, &Vec::from_iter(rows.iter().map(row)))?;
    if senders.is_empty() {
        return Ok(());
    }
    writeln!(out)?;
    table(out, ClientRates::HEADS, &Vec::from_iter(senders.iter().map(ClientRates::cells)))
}
