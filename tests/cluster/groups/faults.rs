//! Three worker processes take 100,000 jobs while they and the nodes are killed and paused.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, thread};

use nix::sys::signal::Signal::{SIGCONT, SIGKILL, SIGSTOP};
use nix::time::{ClockId, clock_gettime};
use tailrace_client::{Builder, Client, Consume, Draft, Job, Read, Transport, Verdict};
use tailrace_harness::{Fleet, Process, await_value, signal};
use tailrace_history::groups::{Ack, Delivery, History};

use crate::support::*;

const JOBS: u64 = 100_000;
const KEYS: u64 = 500;
const ATTEMPTS_MAX: u32 = 4;
/// The test is its own worker when this names the file for what that sees.
const JOURNAL: &str = "TAILRACE_TEST_JOURNAL";
/// A worker slows down past the offset in this file, so that no fault comes too late.
const GATE: &str = "gate";

fn now_ns() -> u64 {
    Duration::from(clock_gettime(ClockId::CLOCK_MONOTONIC).unwrap()).as_nanos() as u64
}

fn is_poison(offset: u64) -> bool {
    offset % 5000 == 77
}

/// Never returns. Each line of its journal is a word, an offset, an attempt and two times.
fn work(journal: &Path) {
    let mut file = OpenOptions::new().create(true).append(true).open(journal).unwrap();
    let mut tell = |word: &str, jobs: &[Job], times: [u64; 2]| {
        let line = |job: &Job| {
            format!("{word} {} {} {} {} .\n", job.offset(), job.attempt(), times[0], times[1])
        };
        file.write_all(format!("\n{}", String::from_iter(jobs.iter().map(line))).as_bytes())
            .unwrap();
    };
    let transport = env::var("TRANSPORT").unwrap();
    let join = || {
        let client = Builder::from_env(&[("transport", &transport)]).ok()?.connect().ok()?;
        let consume = Consume::new(&client.stream("jobs").ok()?, "g").ordered_by_key().follow();
        client
            .consume(
                consume
                    .ack_wait(Duration::from_secs(2))
                    .backoff(Duration::from_millis(1))
                    .max_attempts(ATTEMPTS_MAX),
            )
            .ok()
    };
    let consumer = await_value("a group", join).unwrap();
    let gate = || fs::read_to_string(journal.with_file_name(GATE)).ok()?.trim().parse::<u64>().ok();
    let mut seen = 0;
    loop {
        // Past the gate it crawls, and so nearly always has jobs when a fault comes.
        let is_slow = gate().is_some_and(|gate| seen > gate);
        let asked = now_ns();
        let Ok(jobs) = consumer.receive_many(if is_slow { 4 } else { 64 }) else { continue };
        tell("given", &jobs, [asked, now_ns()]);
        seen = jobs.iter().map(|job| job.offset()).fold(seen, u64::max);
        thread::sleep(Duration::from_millis(if is_slow { 40 } else { 0 }));
        let fails = |job: &Job| {
            is_poison(job.offset()) || job.offset().is_multiple_of(997) && job.attempt() == 1
        };
        let (failed, done): (Vec<_>, Vec<_>) = jobs.into_iter().partition(fails);
        drop(consumer.settle(&failed, Verdict::Refuse { delay: None, reason: None }));
        let sent = now_ns();
        tell("sent", &done, [sent, 0]);
        if consumer.settle(&done, Verdict::Ack).wait().is_ok() {
            tell("confirmed", &done, [sent, now_ns()]);
        }
    }
}

fn start_worker(fleet: &Fleet, number: usize) -> Process {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", thread::current().name().unwrap()]).stdout(Stdio::null());
    command.env(JOURNAL, fleet.dir.path().join(format!("journal-{number}")));
    command.env("TRANSPORT", ["tcp", "ring", "auto"][number]);
    let addresses = Vec::from_iter(fleet.ids().into_iter().map(|id| fleet.address(id)));
    Process::spawn(command.env("TAILRACE_CLUSTER", addresses.join(","))).unwrap()
}

fn lag(client: &Client) -> Option<u64> {
    Some(client.groups().ok()?.pop()?.lag)
}

fn history(fleet: &Fleet, client: &Client) -> History {
    let mut history = History { attempts_max: ATTEMPTS_MAX, ..History::default() };
    let journals = (0..3).map(|number| {
        fs::read_to_string(fleet.dir.path().join(format!("journal-{number}"))).unwrap()
    });
    for line in String::from_iter(journals).lines() {
        // A worker that is killed may leave half a line.
        let [word, offset, attempt, first, second, "."] = words(line)[..] else { continue };
        let [offset, attempt, first, second] =
            [offset, attempt, first, second].map(|number| number.parse::<u64>().unwrap());
        let attempt = attempt as u32;
        match word {
            "given" => {
                history.deliveries.push(Delivery { offset, attempt, asked: first, got: second })
            }
            _ => history.acks.push(Ack {
                offset,
                attempt,
                sent: first,
                confirmed: (second > 0).then_some(second),
            }),
        }
    }
    history.records =
        (0..JOBS).map(|offset| (offset, Some((offset % KEYS).to_le_bytes().into()))).collect();
    let dead = values(client, Read::stream(&client.stream("jobs.g.dead").unwrap()));
    history.dead = dead.iter().map(|value| text(value).parse().unwrap()).collect();
    history
}

#[test]
fn every_job_ends_once_and_in_its_keys_order_through_every_fault() {
    if let Some(journal) = env::var_os(JOURNAL) {
        return work(journal.as_ref());
    }
    let mut fleet = fleet(3, "durability = \"disk\"");
    let client = fleet.client(Transport::Tcp).unwrap();
    let (jobs, mut writer) = (client.create_stream("jobs").unwrap(), client.writer().unwrap());
    for offset in 0..JOBS {
        let (key, value) = ((offset % KEYS).to_le_bytes(), offset.to_string());
        drop(writer.submit(&[Draft::new(&jobs, value.as_bytes()).key(&key)]).unwrap());
    }
    writer.close().unwrap();

    let gate = fleet.dir.path().join(GATE);
    fs::write(&gate, "0").unwrap();
    let mut workers = [0, 1, 2].map(|number| start_worker(&fleet, number));
    let await_lag =
        |most: u64| await_value("progress", || lag(&client).filter(|&lag| lag <= most)).unwrap();
    for round in 0..8 {
        let done = (round as u64 + 1) * JOBS / 10;
        fs::write(&gate, done.to_string()).unwrap();
        let (worker, node, left) = (round % 3, [round as u32 % 3 + 1], await_lag(JOBS - done));
        match round {
            0 | 5 => {
                signal(workers[worker].0.id(), SIGKILL).unwrap();
                workers[worker] = start_worker(&fleet, worker);
            }
            1 | 6 => {
                signal(workers[worker].0.id(), SIGSTOP).unwrap();
                // At their crawl, the others take longer for so many than its lease lasts.
                await_lag(left - 600);
                signal(workers[worker].0.id(), SIGCONT).unwrap();
            }
            2 | 7 => {
                fleet.end(&node, SIGKILL).unwrap();
                await_lag(left - 50);
                fleet.start_nodes(&node).unwrap();
            }
            3 => {
                fleet.signal(&node, SIGSTOP).unwrap();
                await_lag(left - 200);
                fleet.signal(&node, SIGCONT).unwrap();
            }
            _ => {
                fleet.end(&[1, 2, 3], SIGKILL).unwrap();
                fleet.start_nodes(&[1, 2, 3]).unwrap();
            }
        }
        fleet.await_whole().unwrap();
    }
    fs::write(&gate, JOBS.to_string()).unwrap();
    await_lag(0);
    drop(workers);

    let history = history(&fleet, &client);
    assert_eq!(history.violations(), []);
    assert!(
        (0..JOBS).filter(|&offset| is_poison(offset)).all(|offset| history.dead.contains(&offset))
    );
    let again = history.deliveries.iter().filter(|delivery| delivery.attempt > 1).count();
    println!(
        "{} deliveries, {again} of them later attempts, and {} dead letters",
        history.deliveries.len(),
        history.dead.len()
    );
}
