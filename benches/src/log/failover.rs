//! The pause in acknowledgements when a sequencer fails.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, sleep};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, bail};
use nix::sys::signal::Signal;
use tailrace_client::{Client, Draft, Pending, Transport};
use tailrace_harness::{Fleet, Status};

use crate::Options;
use crate::report::{Sheet, Target};

/// Before a fault, and after it.
const WARM_UP: Duration = Duration::from_millis(200);
const SET_UPS_MAX: usize = 10;
const COLUMNS: [&str; 6] = ["Pause", "Detect", "Seal", "Install", "Commit", "Resume"];
const MEMORY: &str = "durability = 'memory'";
const DISK: &str = "durability = 'disk'";
const TLS: &str = "durability = 'memory'\ncredentials = 'certs'";

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    KillLeader,
    KillFollower,
    /// A sequencer that has not yet handed the controller over.
    KillController,
    PauseLeader,
    PauseFollower,
}

/// The last is the target for its pause, in milliseconds.
struct Case(&'static str, Fault, &'static str, Transport, usize, f64);

#[rustfmt::skip]
const CASES: [Case; 9] = [
    Case("Leader killed", Fault::KillLeader, MEMORY, Transport::Tcp, 1, 10.0),
    Case("Follower killed", Fault::KillFollower, MEMORY, Transport::Tcp, 1, 10.0),
    Case("Leader killed, ring client", Fault::KillLeader, MEMORY, Transport::Ring, 1, 15.0),
    Case("Leader killed, disk mode", Fault::KillLeader, DISK, Transport::Tcp, 1, 15.0),
    Case("Leader killed, with TLS", Fault::KillLeader, TLS, Transport::Tcp, 1, 10.0),
    Case("Leader killed, 256 in flight", Fault::KillLeader, MEMORY, Transport::Tcp, 256, 10.0),
    Case("Sequencer killed that also led Raft", Fault::KillController, MEMORY, Transport::Tcp, 1, 15.0),
    Case("Leader silent", Fault::PauseLeader, MEMORY, Transport::Tcp, 1, 50.0),
    Case("Follower silent", Fault::PauseFollower, MEMORY, Transport::Tcp, 1, 50.0),
];

fn start(options: &Options, settings: &str) -> Result<Fleet> {
    Fleet::start(&options.tailrace, &options.dir, 3, settings)
}

pub fn run(options: &Options) -> Result<Vec<Sheet>> {
    let mut sheet = Sheet::new("Failover, ms", "Fault")
        .noting("The pause is the wait between two acknowledgements. A round has three trials.");
    for case @ Case(name, _, settings, .., pause_ms_max) in &CASES {
        let mut fleet = start(options, settings)?;
        for _ in 0..3 * options.rounds {
            let figures = trial(&mut fleet, case)?;
            sheet.put_row(name, COLUMNS.into_iter().zip(figures));
            sheet.hold(format!("{name}: pause, ms"), Target::AtMost(*pause_ms_max), figures[0]);
        }
    }
    Ok(vec![sheet])
}

/// Returns the pause and its five parts, in milliseconds.
fn trial(
    fleet: &mut Fleet,
    &Case(_, fault, _, transport, in_flight, _): &Case,
) -> Result<[f64; 6]> {
    let victim = choose(fleet, fault)?;
    let (client, is_over) = (fleet.client(transport)?, AtomicBool::new(false));
    let is_pause = matches!(fault, Fault::PauseLeader | Fault::PauseFollower);
    let signal = if is_pause { Signal::SIGSTOP } else { Signal::SIGKILL };
    let (struck, acks) = thread::scope(|scope| {
        let appender = scope.spawn(|| append(&client, in_flight, &is_over));
        sleep(WARM_UP);
        let struck = SystemTime::now();
        let sent = fleet.signal(&[victim], signal);
        sleep(WARM_UP * if is_pause { 4 } else { 1 });
        is_over.store(true, Relaxed);
        sent.and(appender.join().expect("it does not panic")).map(|acks| (struck, acks))
    })?;
    let change = fleet.status()?.last_change.context("there was no view change")?;
    let (detected, steps_us) = (
        UNIX_EPOCH + Duration::from_nanos(change.detected),
        [change.seal_us, change.install_us, change.commit_us],
    );
    // No append can complete while the view is being sealed and installed.
    let installed = detected + Duration::from_micros(steps_us[0] + steps_us[1]);
    let &(before, after) =
        acks.iter().find(|(_, after)| *after > installed).context("appends did not go on")?;
    fleet.end(&[victim], Signal::SIGKILL)?;
    fleet.start_nodes(&[victim])?;

    let ms = |later: SystemTime, earlier| {
        later.duration_since(earlier).map(|time| time.as_secs_f64() * 1e3)
    };
    let [seal, install, commit] = steps_us.map(|us| us as f64 / 1e3);
    Ok([
        ms(after, before)?,
        ms(detected, struck)?,
        seal,
        install,
        commit,
        ms(after, installed)? - commit,
    ])
}

fn choose(fleet: &mut Fleet, fault: Fault) -> Result<u32> {
    let is_settled =
        |status: &Status| status.controller.is_some_and(|id| !status.sequencers.contains(&id));
    for _ in 0..SET_UPS_MAX {
        fleet.await_whole()?;
        let Status { sequencers, .. } = fleet.await_status("the handover", is_settled)?;
        if fault != Fault::KillController {
            return Ok(sequencers
                [usize::from(matches!(fault, Fault::KillFollower | Fault::PauseFollower))]);
        }
        // That mostly makes the controller a sequencer, for half a second after the node is back.
        fleet.end(&sequencers[..1], Signal::SIGKILL)?;
        fleet.start_nodes(&sequencers[..1])?;
        let status = fleet.await_whole()?;
        if let Some(victim) = status.controller.filter(|id| status.sequencers.contains(id)) {
            sleep(WARM_UP / 2);
            return Ok(victim);
        }
    }
    bail!("the controller does not become a sequencer")
}

/// Returns the start and the end of each wait of a millisecond or more between acknowledgements.
fn append(
    client: &Client,
    in_flight: usize,
    is_over: &AtomicBool,
) -> Result<Vec<(SystemTime, SystemTime)>> {
    let (stream, mut writer) = (client.create_stream("bench")?, client.writer()?);
    let (mut pending, mut waits, mut last) =
        (VecDeque::<Pending<()>>::new(), Vec::new(), SystemTime::now());
    while !is_over.load(Relaxed) {
        while pending.len() < in_flight {
            pending.push_back(writer.submit(&[Draft::new(&stream, &[0; 128])])?);
        }
        pending.pop_front().expect("one is in flight").wait()?;
        let before = std::mem::replace(&mut last, SystemTime::now());
        if last > before + Duration::from_millis(1) {
            waits.push((before, last));
        }
    }
    Ok(waits)
}
