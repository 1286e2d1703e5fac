//! Log, tables and flows at once, with a node killed again and again.
//!
//! A kill also clears whatever its node has leaked. So after the first third, in which each node has its
//! turn, one node is spared. Its figures in the last third are then held against those in the second.

mod work;

use std::fs;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;
use tailrace_harness::{Fleet, Status, memory_mib};

use self::work::Work;
use crate::Options;
use crate::measure::{MIB, allocated_bytes};
use crate::report::{Scale, Sheet, Target};

const SPARED: u32 = 3;
/// Each with the most that its mean may grow by. Disk use swings with every cleaning.
const GAUGES: [(&str, &str, f64); 3] = [
    ("memory", "Resident memory, MiB", 1.02),
    ("disk", "Disk use, MiB", 1.1),
    ("descriptors", "Open descriptors", 1.1),
];

pub fn run(options: &Options) -> Result<Vec<Sheet>> {
    let mut fleet =
        Fleet::start(&options.tailrace, &options.dir, 3, "durability = 'memory'\nshards = 2")?;
    let work = Work::prepare(&fleet)?;
    let mut sheets = thread::scope(|scope| {
        let threads = work.spawn(scope);
        let sheets =
            strike(options, &mut fleet, || threads.iter().any(|thread| thread.is_finished()));
        work.is_over.store(true, Relaxed);
        let results = Vec::from_iter(
            threads.into_iter().map(|thread| thread.join().expect("it does not panic")),
        );
        let mut done = Sheet::new(
            format!("A mixed run with {} kills", options.kills),
            "Checked, and none wrong or missing",
        );
        for result in results {
            let (what, count) = result?;
            done.put(what, "Count", count as f64);
        }
        anyhow::Ok(Vec::from_iter(std::iter::once(done).chain(sheets?)))
    })
    .with_context(|| Vec::from_iter(fleet.log().lines().rev().take(40)).join("\n"))?;
    let status = fleet.await_whole()?;
    ensure!(status.gaps.is_empty(), "the log has gaps: {:?}", status.gaps);
    fleet.done("verify --timeout 60s")?;
    sheets[0].put("Views", "Count", status.view as f64);
    Ok(sheets)
}

/// The spared node's mean until then. Its memory doubles for a moment with each burst, so one look says little.
fn watch_memory(fleet: &Fleet, until: Instant, period: Duration) -> Result<f64> {
    let pid = |status: &Status| status.nodes[SPARED as usize - 1].pid;
    let status = fleet.await_status("the spared node", |status| pid(status).is_some())?;
    let (pid, mut samples) = (pid(&status).expect("it was awaited"), Vec::new());
    while samples.is_empty() || Instant::now() < until {
        samples.push(memory_mib(pid, "VmRSS")?);
        sleep(period.min(until.saturating_duration_since(Instant::now())));
    }
    Ok(samples.iter().sum::<f64>() / samples.len() as f64)
}

/// Kills nodes, and weighs all just before each kill.
fn strike(
    options: &Options,
    fleet: &mut Fleet,
    has_failed: impl Fn() -> bool,
) -> Result<[Sheet; 3]> {
    let mut sheets = GAUGES.map(|(_, title, _)| Sheet::new(title, "Kills so far"));
    let (began, interval, third) = (Instant::now(), 60 * options.duration, options.kills / 3);
    let mut spared = Vec::new();
    for kill in 0..=options.kills {
        let mean_mib = watch_memory(fleet, began + interval * (kill + 1), options.duration)?;
        ensure!(!has_failed(), "a client has stopped");
        for node in fleet.await_whole()?.nodes {
            let pid = node.pid.context("a node is down")?;
            let figures = [
                memory_mib(pid, "VmRSS")?,
                allocated_bytes(&fleet.node_dir(node.id)) as f64 / MIB,
                fs::read_dir(format!("/proc/{pid}/fd"))?.count() as f64,
            ];
            sheets
                .iter_mut()
                .zip(figures)
                .for_each(|(sheet, figure)| sheet.put(kill, format!("Node {}", node.id), figure));
            spared.extend((node.id == SPARED).then_some([mean_mib, figures[1], figures[2]]));
        }
        if kill < options.kills {
            let victim = 1 + kill % if kill < third { SPARED } else { SPARED - 1 };
            eprintln!("  kill {} of {}: node {victim}", kill + 1, options.kills);
            fleet.end(&[victim], Signal::SIGKILL)?;
            sleep(interval / 12);
            fleet.start_nodes(&[victim])?;
        }
    }
    for (at, (sheet, (name, title, growth_max))) in sheets.iter_mut().zip(GAUGES).enumerate() {
        let mut thirds = spared
            .rchunks(third as usize)
            .map(|part| part.iter().map(|items| items[at]).sum::<f64>());
        let growth = thirds.next().unwrap_or_default() / thirds.next().unwrap_or_default();
        sheet.hold(
            format!("The spared node's {name}, last third ÷ second"),
            Target::AtMost(growth_max),
            growth,
        );
        sheet.plot(&format!("soak-{name}"), title, [Scale::Linear; 2], |_| true);
    }
    Ok(sheets)
}
