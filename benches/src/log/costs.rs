//! Allocations, copies and system calls for each append, as `tally.c` counts them in the real binary.
//!
//! A figure is the difference between a long run and a short one, which leaves out what it costs to
//! connect. Of a node only the core counts, since no append passes through its other threads.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use zerocopy::FromBytes;

use crate::Options;
use crate::product::{Product, output_of};
use crate::report::{Sheet, Target};
use crate::site::{Bed, Shape};

const SOURCE: &str = include_str!("../../tally.c");
const COLUMNS: [&str; 4] = ["Allocations for 1,000", "Copies", "System calls", "Yields"];
const APART: [&str; 3] = ["leader", "follower", "replica"];
const ON_DISK: &str = "4 KiB, disk mode";

/// In the order of [`COLUMNS`].
type Tally = [f64; 4];

struct Case {
    name: &'static str,
    flags: &'static str,
    size: u32,
    /// The appends of a short run, for each second of `--duration`.
    count: f64,
    /// Of the nodes, by id.
    roles: &'static [&'static str],
}

#[rustfmt::skip]
const CASES: [Case; 8] = [
    Case { name: "tcp", flags: "--transport tcp", size: 128, count: 1e4, roles: &APART },
    Case { name: "ring", flags: "--transport ring", size: 128, count: 1e4, roles: &APART },
    Case { name: "tcp, eager", flags: "--transport tcp --eager", size: 128, count: 1e4, roles: &APART },
    Case { name: "tcp, 256 in flight", flags: "--transport tcp --in-flight 256", size: 128, count: 4e5, roles: &APART },
    Case { name: "4 KiB, 256 in flight", flags: "--transport tcp --in-flight 256", size: 4096, count: 4e4, roles: &APART },
    Case { name: ON_DISK, flags: "--transport tcp --in-flight 256 --placement inline", size: 4096, count: 2e4, roles: &APART },
    Case { name: "4 KiB, split", flags: "--transport tcp --in-flight 256 --placement split", size: 4096, count: 4e4, roles: &APART },
    Case { name: "One busy node", flags: "--transport ring", size: 128, count: 4e5, roles: &["node"] },
];

pub fn run(options: &Options) -> Result<Vec<Sheet>> {
    let dir = tempfile::tempdir_in(&options.dir)?;
    let (source, library) = (dir.path().join("tally.c"), dir.path().join("tally.so"));
    fs::write(&source, SOURCE)?;
    output_of(
        Command::new("cc")
            .args(["-O2", "-shared", "-fPIC", "-fno-builtin", "-o"])
            .args([&library, &source]),
    )?;

    let mut sheet = Sheet::new("The work for each append", "Load, and role").noting(
        "Copies are the bytes that go through memcpy, in values. They include headers, and leave out the \
         kernel's. Yields are system calls too, made while there is nothing to do.",
    );
    options.each_round(|| {
        let mut most_allocations: f64 = 0.0;
        for case in &CASES {
            let tallies = tempfile::tempdir_in(dir.path())?;
            let found = count(options, case, &library, tallies.path())?;
            for (role, [allocations, bytes, calls, yields]) in
                ["client"].iter().chain(case.roles).zip(&found)
            {
                let figures = [1e3 * allocations, bytes / f64::from(case.size), *calls, *yields];
                sheet.put_row(format!("{}: {role}", case.name), COLUMNS.into_iter().zip(figures));
                most_allocations = most_allocations.max(figures[0]);
            }
            if case.name == ON_DISK {
                let bytes = [0, 1, 3].map(|role| found[role][1]).iter().sum::<f64>();
                let name = "Copies of a 4 KiB value: the client's, the leader's and one replica's";
                sheet.hold(name, Target::AtMost(4.0), bytes / f64::from(case.size));
            }
            if case.roles.len() == 1 {
                let calls: f64 = found.iter().map(|[.., calls, yields]| calls + yields).sum();
                sheet.hold(
                    "System calls for 1,000 appends to one busy node",
                    Target::AtMost(10.0),
                    1e3 * calls,
                );
            }
        }
        sheet.hold(
            "Allocations for 1,000 appends, the most of any role",
            Target::AtMost(10.0),
            most_allocations,
        );
        Ok(())
    })?;
    Ok(vec![sheet])
}

/// For each append: the client's, and then each node's.
fn count(options: &Options, case: &Case, library: &Path, tallies: &Path) -> Result<Vec<Tally>> {
    let environment = BTreeMap::from([
        ("LD_PRELOAD".into(), library.into()),
        ("TAILRACE_TALLY".into(), tallies.into()),
    ]);
    let durability = if case.name == ON_DISK { "disk" } else { "memory" };
    let shape = Shape { durability, environment, ..Shape::default() };
    let bed = match case.roles.len() {
        1 => Bed::start(options, Shape { nodes: 1, polling: "busy", ..shape })?,
        _ => Bed::start_apart(options, shape, 1)?,
    };
    let (pids, short) = (bed.pids()?, (case.count * options.duration.as_secs_f64()).ceil());
    let read_all = || {
        let mut all = vec![[0.0; 4]; 1 + pids.len()];
        for file in fs::read_dir(tallies)? {
            let path = file?.path();
            let node = pids.iter().position(|pid| path.ends_with(pid.to_string()));
            for &[thread, ref counts @ ..] in
                &Vec::from_iter(fs::read(&path)?.chunks(64).flat_map(<[u64; 8]>::read_from_bytes))
            {
                if thread != 0 && node.is_none_or(|_| is_a_core(thread)) {
                    let sums = &mut all[node.map_or(0, |at| 1 + at)];
                    sums.iter_mut().zip(counts).for_each(|(sum, &count)| *sum += count as f64);
                }
            }
        }
        anyhow::Ok(all)
    };
    let after = |runs: f64| {
        let flags = format!("append {} --size {} --count {}", case.flags, case.size, runs * short);
        bed.bench(&flags, Duration::from_secs(600)).and_then(|_| read_all())
    };
    let (warm, first, second) = (after(3.0)?, after(1.0)?, after(3.0)?);
    let each = |at: usize| {
        std::array::from_fn(|kind| {
            let [warm, first, second] = [&warm, &first, &second].map(|all| all[at][kind]);
            (((second - first) - (first - warm)) / (2.0 * short)).max(0.0)
        })
    };
    Ok((0..=case.roles.len()).map(each).collect())
}

fn is_a_core(thread: u64) -> bool {
    fs::read_to_string(format!("/proc/{thread}/comm")).is_ok_and(|name| name.starts_with("core-"))
}
