//! Wall clocks that jump. libfaketime lies to each node, and this machine's clock stays as it is.

use std::fs;
use std::time::{Duration, SystemTime};

use nix::sys::signal::Signal::SIGTERM;
use tailrace_harness::{Fleet, await_value};

use crate::support::*;

const YEAR_AHEAD: &str = "+365d";

/// Three nodes, and a stream `s` with 1,000 records that are kept for 30 days.
fn with_false_clocks() -> Fleet {
    let mut fleet = fleet(3, "durability = 'memory'");
    fleet.end(&fleet.ids(), SIGTERM).unwrap();
    set_clocks(&fleet, &fleet.ids(), "+0");
    fleet.ids().into_iter().for_each(|id| start_with_false_clock(&mut fleet, id));
    fleet.await_whole().unwrap();
    fleet.done("stream create s --max-age 30d").unwrap();
    fed(&fleet, "append s", numbers(0..1000));
    fleet
}

fn start_with_false_clock(fleet: &mut Fleet, id: u32) {
    let file = format!("FAKETIME_TIMESTAMP_FILE={}/clock-{id}", fleet.dir.path().display());
    let library = "LD_PRELOAD=/usr/$LIB/faketime/libfaketimeMT.so.1";
    let variables = [library, &file, "FAKETIME_NO_CACHE=1", "DONT_FAKE_MONOTONIC=1"];
    fleet.start_node_by(id, &variables).unwrap();
}

fn set_clocks(fleet: &Fleet, ids: &[u32], offset: &str) {
    let draft = fleet.dir.path().join("clock");
    for id in ids {
        fs::write(&draft, format!("{offset}\n")).unwrap();
        fs::rename(&draft, fleet.dir.path().join(format!("clock-{id}"))).unwrap();
    }
}

/// Whether a record that is appended now is stamped over a day ahead.
fn is_log_ahead(fleet: &Fleet) -> bool {
    fed(fleet, "append probe", "x\n");
    let records = json_lines(fleet.done("read probe --json").unwrap().as_bytes());
    let time = humantime::parse_rfc3339(records.last().unwrap()["timestamp"].as_str().unwrap());
    time.unwrap() > SystemTime::now() + Duration::from_secs(86_400)
}

/// A stream that is over its size is trimmed in the same round as one that is over its age.
fn await_retention(fleet: &Fleet, name: &str) {
    fleet.done(&format!("stream create {name} --max-bytes 1KiB")).unwrap();
    let is_trimmed = || {
        fed(fleet, &format!("append {name}"), numbers(0..1000));
        (!fleet.run(&format!("read {name} --from 0 --count 1")).unwrap().status.success())
            .then_some(())
    };
    await_value("a round of retention", is_trimmed).unwrap();
}

#[test]
fn a_leader_whose_clock_is_a_year_ahead_moves_no_timestamp_and_deletes_no_record() {
    let fleet = with_false_clocks();
    let leader = fleet.status().unwrap().leader;
    set_clocks(&fleet, &[leader], YEAR_AHEAD);
    await_retention(&fleet, "first");
    await_retention(&fleet, "second");
    assert!(fleet.done("read s").unwrap() == numbers(0..1000) && !is_log_ahead(&fleet));
    let skew_ms = fleet.status().unwrap().nodes[leader as usize - 1].clock_skew_ms.unwrap();
    assert_eq!((skew_ms as f64 / 86_400e3).round(), 365.0);
    assert!(
        fleet.done("status").unwrap().contains(&format!("node {leader}: its clock has a skew"))
    );
    fleet.await_log("its clock has a skew").unwrap();
}

#[test]
fn a_jump_of_all_clocks_deletes_nothing_and_a_reset_takes_the_log_and_its_flows_back() {
    let fleet = with_false_clocks();
    let flow = "name = 'f'\n[operators]
        in = { kind = 'source', stream = 'events' }
        count = { kind = 'aggregate', input = 'in', window = '200ms', values = { n = 'count()' } }
        out = { kind = 'sink', input = 'count', stream = 'counts' }";
    fleet.start_flow(flow).unwrap();
    set_clocks(&fleet, &fleet.ids(), YEAR_AHEAD);
    await_value("the jump", || is_log_ahead(&fleet).then_some(())).unwrap();
    await_retention(&fleet, "first");
    await_retention(&fleet, "second");
    assert!(fleet.done("read s").unwrap() == numbers(0..1000));
    fleet.await_status("the warning", |status| status.warns("leapt ahead")).unwrap();
    let await_count = |total: u64| {
        let counted = || {
            let counts = json_lines(fleet.done("read counts").unwrap().as_bytes());
            counts.iter().map(|value| value["n"].as_u64().unwrap()).sum::<u64>()
        };
        await_value("the windows", || (counted() == total).then_some(())).unwrap();
    };
    fed(&fleet, "append events", numbers(0..3));
    await_count(3);

    set_clocks(&fleet, &fleet.ids(), "+0");
    fleet.await_status("the warning", |status| status.warns("stands still")).unwrap();
    assert!(is_log_ahead(&fleet));
    fleet.done("cluster reset-time --timeout 60s").unwrap();
    assert!(!is_log_ahead(&fleet));
    fleet.await_status("no warning", |status| status.warnings.is_empty()).unwrap();
    fed(&fleet, "append events", numbers(0..4));
    await_count(7);
    assert_eq!(fleet.done("read f.errors").unwrap(), "");
    assert!(fleet.done("read s").unwrap() == numbers(0..1000));
}

#[test]
fn a_clock_that_is_behind_does_not_decide_after_a_restart_with_a_node_down() {
    let mut fleet = with_false_clocks();
    fleet.end(&fleet.ids(), SIGTERM).unwrap();
    set_clocks(&fleet, &[2], "-365d");
    [1, 2].into_iter().for_each(|id| start_with_false_clock(&mut fleet, id));
    let status = fleet
        .await_status("the warning", |status| status.warns("no majority of the nodes' clocks"))
        .unwrap();
    assert!(status.nodes[0].clock_skew_ms.unwrap().abs() < 86_400_000);
    await_value("a view", || fleet.done("check-tail").ok()).unwrap();
    assert_fails(&fleet.run("cluster reset-time").unwrap(), 1, "no majority");
}
