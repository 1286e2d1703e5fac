//! Flows whose nodes are killed, paused and restarted while input comes.

use std::collections::BTreeSet;
use std::ops::Range;
use std::thread;

use nix::sys::signal::Signal::{SIGCONT, SIGKILL, SIGSTOP, SIGTERM};

use super::*;
use crate::support::fleet;

const BATCH: u64 = 6000;
const MODES: [&str; 3] = ["upstream", "passive", "active"];

const SUMS: &str = "\
    work = { kind = 'aggregate', input = 'a', key = 'record.id % 50', window = '3s', parallelism = 2, \
             values = { n = 'count()', sum = 'sum(record.id)' } }
    last = { kind = 'filter', input = 'work', where = true }";
const PAIRS: &str = "\
    b = { kind = 'source', stream = 'b', time = 'record.time', lateness = '60ms', idle = 'never' }
    both = { kind = 'union', inputs = ['a', 'b'] }
    work = { kind = 'join', left = 'both', right = 'b', key = 'record.id / 3', window = '1s', parallelism = 2 }
    last = { kind = 'map', input = 'work', to = '[record.left.id, record.right.id]' }";
const COPY: &str = "last = { kind = 'map', input = 'a', to = 'record.id' }";

fn start(fleet: &Fleet, name: &str, terms: &str, operators: &str) {
    let file = format!(
        "name = '{name}'\n{terms}\n[operators]
         a = {{ kind = 'source', stream = 'a', time = 'record.time', lateness = '60ms', idle = 'never' }}
         {operators}\nout = {{ kind = 'sink', input = 'last', stream = '{name}' }}"
    );
    fleet.start_flow(&file).unwrap();
}

fn feed(fleet: &Fleet, ids: Range<u64>) {
    let record = |id| format!(r#"{{"id":{id},"time":{}}}"#, id + id * 31 % 60);
    for (stream, rest) in [("a", 0), ("b", 1)] {
        fleet.append(stream, ids.clone().filter(|id| id % 2 == rest).map(record)).unwrap();
    }
}

/// Kills each node in turn and pauses one, each time under load. Returns the ids that it has fed.
fn suffer(fleet: &mut Fleet, watched: &str) -> u64 {
    for (turn, (victim, signal)) in
        (0..).zip([(1, SIGKILL), (2, SIGKILL), (3, SIGKILL), (1, SIGSTOP)])
    {
        feed(fleet, turn * BATCH..turn * BATCH + BATCH / 2);
        let has_moved = |flow_status: &tailrace_harness::FlowStatus| {
            flow_status.tasks.iter().all(|task| task.node != Some(victim))
        };
        thread::scope(|scope| {
            scope.spawn(|| feed(fleet, turn * BATCH + BATCH / 2..(turn + 1) * BATCH));
            fleet.signal(&[victim], signal).unwrap();
        });
        if signal == SIGSTOP {
            fleet.await_flow(watched, "a takeover", has_moved).unwrap();
            fleet.signal(&[victim], SIGCONT).unwrap();
        } else {
            fleet.end(&[victim], SIGKILL).and_then(|()| fleet.start_nodes(&[victim])).unwrap();
        }
        fleet.await_whole().unwrap();
    }
    4 * BATCH
}

fn drained(fleet: &Fleet, name: &str) -> Vec<String> {
    fleet.drain(name).unwrap();
    sorted(fleet, name)
}

fn is_precise(durability: &str, ending: nix::sys::signal::Signal) {
    let mut fleet = fleet(3, &format!("durability = \"{durability}\""));
    let flows = [("sums", SUMS), ("pairs", PAIRS)];
    for (mode, (name, operators)) in MODES.iter().flat_map(|mode| flows.map(|flow| (mode, flow))) {
        start(&fleet, &format!("{name}-{mode}"), &format!("standby = '{mode}'"), operators);
    }
    let fed = suffer(&mut fleet, "pairs-active");
    feed(&fleet, fed..fed + BATCH);
    fleet.end(&[1, 2, 3], ending).and_then(|()| fleet.start_nodes(&[1, 2, 3])).unwrap();
    fleet.await_whole().unwrap();
    feed(&fleet, fed + BATCH..fed + 2 * BATCH);
    for (name, operators) in flows {
        start(&fleet, name, "", operators);
        let expected = drained(&fleet, name);
        assert!(expected.len() >= 300, "{}", expected.len());
        for name in MODES.map(|mode| format!("{name}-{mode}")) {
            assert!(drained(&fleet, &name) == expected, "{name}");
            assert_eq!(fleet.read(&format!("{name}.errors")).unwrap(), [""; 0]);
        }
    }
    assert!(fleet.log().contains("takes over task"));
}

#[test]
fn in_memory_mode_the_output_is_that_of_a_run_without_failures() {
    is_precise("memory", SIGTERM);
}

#[test]
fn in_disk_mode_the_output_is_that_of_a_run_without_failures_though_all_nodes_are_killed() {
    is_precise("disk", SIGKILL);
}

#[test]
fn rollback_loses_nothing_and_amnesia_lacks_only_what_it_reports() {
    let mut fleet = in_memory();
    start(&fleet, "rollback", "recovery = 'rollback'", COPY);
    start(&fleet, "amnesia", "standby = 'amnesia'", COPY);
    let count = "last = { kind = 'aggregate', input = 'a', values = { n = 'count()' } }";
    start(&fleet, "forgetful", "standby = 'amnesia'", count);
    fleet.drain("forgetful").unwrap();
    let all = BTreeSet::from_iter((0..suffer(&mut fleet, "amnesia")).step_by(2));
    let ids =
        |name| Vec::from_iter(drained(&fleet, name).iter().map(|id| id.parse::<u64>().unwrap()));
    assert!(BTreeSet::from_iter(ids("rollback")) == all);

    let mut accounted = ids("amnesia");
    for error in json(&fleet, "amnesia.errors") {
        let [from, until] = ["from", "until"].map(|end| error["gap"][end].as_u64().unwrap());
        accounted.extend((from..until).map(|offset| 2 * offset));
    }
    accounted.sort();
    assert!(accounted == Vec::from_iter(all));
    fleet.drain("forgetful").unwrap();
    assert!(fleet.read("forgetful.errors").unwrap()[0].contains("without its state"));
}
