//! What a record costs each role, and from that a model of the limits on hardware that we lack.

use std::process::Command;

use anyhow::Result;
use tailrace_client::{Draft, Placement};
use tailrace_harness::cpu_time;

use crate::Options;
use crate::product::output_of;
use crate::report::Sheet;
use crate::report::Target::AtMost;
use crate::site::{Bed, Shape};

/// 25 Gb/s, less 6% for the headers of packets.
const LINK_BYTES_PER_SECOND: f64 = 25e9 / 8.0 * 0.94;
const SSD_BYTES_PER_SECOND: f64 = 2e9;
/// A name, the size, the placement, and the records for each second of `--duration`.
const LOADS: [(&str, usize, Placement, f64); 3] = [
    ("128 B inline", 128, Placement::Inline, 2e6),
    ("4 KiB inline", 4096, Placement::Inline, 1e5),
    ("4 KiB split", 4096, Placement::Split, 1e5),
];

/// Of a node, for each record.
#[derive(Clone, Copy)]
struct Cost {
    cpu_ns: f64,
    bytes_in: f64,
    bytes_out: f64,
}

impl Cost {
    fn by_cpu(self) -> f64 {
        1e9 / self.cpu_ns
    }

    fn by_link(self) -> f64 {
        LINK_BYTES_PER_SECOND / self.bytes_in.max(self.bytes_out)
    }
}

pub fn run(options: &Options) -> Result<Vec<Sheet>> {
    let mut costs = Sheet::new("The measured cost of a record", "Load").noting(
        "Two nodes are the sequencers, and two hold every shard. CPU time is the whole node's, with its \
         kernel work and its polling. Bytes are what the kernel counts on its sockets.",
    );
    let mut limits = Sheet::new("A model: the most records a second on 25 Gb hardware", "Load, and its limit by")
        .noting(
            "These are not measurements. Each divides what a host has by the cost above: one such CPU for a \
             role, a link of 25 Gb/s each way, and an SSD that writes 2 GB/s. Each replica has its own host.",
        );
    let start = |shards| Bed::start_apart(options, Shape::default(), shards);
    let beds = [(start(1)?, 1, "one shard"), (start(100)?, 100, "100 shards")];
    options.each_round(|| {
        let mut leader_ns = Vec::new();
        for &(ref bed, shards, layout) in &beds {
            for (name, size, placement, count) in LOADS {
                let records = (count * options.duration.as_secs_f64()).ceil() as usize;
                let ([leader, follower, replica], row) =
                    (measure(bed, size, placement, records)?, format!("{name}, {layout}"));
                leader_ns.push(leader.cpu_ns);
                costs.put_row(
                    &row,
                    [
                        ("Leader, ns", leader.cpu_ns),
                        ("Follower, ns", follower.cpu_ns),
                        ("Replica, ns", replica.cpu_ns),
                        ("Leader, B in", leader.bytes_in),
                        ("Leader, B out", leader.bytes_out),
                        ("Follower, B in", follower.bytes_in),
                        ("Replica, B in", replica.bytes_in),
                    ],
                );
                let by_shard = replica
                    .by_cpu()
                    .min(replica.by_link())
                    .min(SSD_BYTES_PER_SECOND / replica.bytes_in);
                let all = [
                    ("Sequencers' CPU", leader.by_cpu().min(follower.by_cpu())),
                    ("Sequencers' link", leader.by_link().min(follower.by_link())),
                    ("Shards", shards as f64 * by_shard),
                ];
                let least = ("All", all.iter().map(|pair| pair.1).fold(f64::INFINITY, f64::min));
                limits.put_row(row, all.into_iter().chain([least]));
            }
        }
        let [small, _, split, _, _, split_widely] = leader_ns[..] else {
            unreachable!("each bed takes three loads")
        };
        costs.hold(
            "The leader's CPU for a split record: 100 shards ÷ one",
            AtMost(1.3),
            split_widely / split,
        );
        costs.hold(
            "The leader's CPU for a split record ÷ for a small inline one",
            AtMost(2.0),
            split / small,
        );
        Ok(())
    })?;
    Ok(vec![costs, limits])
}

/// The leader's, the follower's and a replica's, until the records are ordered.
fn measure(bed: &Bed, size: usize, placement: Placement, records: usize) -> Result<[Cost; 3]> {
    let (client, pids, value) = (bed.client()?, bed.pids()?, vec![b'x'; size]);
    let (stream, mut writer) = (client.create_stream("model")?, client.writer()?);
    writer.set_placement(placement);
    let totals = || Ok::<_, anyhow::Error>([total(pids[0])?, total(pids[1])?, total(pids[2])?]);
    let before = totals()?;
    for _ in 0..records {
        writer.submit(&[Draft::new(&stream, &value)])?;
    }
    writer.flush()?;
    client.check_tail(None)?;
    let after = totals()?;
    Ok(std::array::from_fn(|node| {
        let [cpu_ns, bytes_in, bytes_out] =
            std::array::from_fn(|at| (after[node][at] - before[node][at]) / records as f64);
        Cost { cpu_ns, bytes_in, bytes_out }
    }))
}

/// So far, in the order of [`Cost`]. The bytes are those of the TCP connections that are open.
fn total(pid: u32) -> Result<[f64; 3]> {
    let (table, owner) = (output_of(Command::new("ss").arg("-tinpHO"))?, format!("pid={pid},"));
    let fields = table.lines().filter(|line| line.contains(&owner)).flat_map(str::split_whitespace);
    let sum = |name| {
        fields.clone().filter_map(|field| field.strip_prefix(name)?.parse::<f64>().ok()).sum()
    };
    Ok([cpu_time(pid)?.as_nanos() as f64, sum("bytes_received:"), sum("bytes_sent:")])
}
