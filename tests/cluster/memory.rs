//! Tables and flows that outgrow their nodes' memory.

use std::fs;

use nix::sys::signal::Signal::{SIGKILL, SIGTERM};
use tailrace_harness::Fleet;

use crate::support::*;

const ROWS: u64 = 24_000;

/// Of about 1 KiB each.
fn rows(keys: std::ops::Range<u64>) -> String {
    keys.map(|key| format!("{{\"k\":\"{key}\",\"v\":\"{key:01000}\"}}\n")).collect()
}

fn count_rows(fleet: &Fleet) -> u64 {
    fleet.done("table scan t --timeout 60s").unwrap().lines().count() as u64
}

#[test]
fn a_table_that_fits_three_nodes_and_not_two_waits_with_its_reason_and_the_log_goes_on() {
    let mut fleet = fleet(3, "durability = 'memory'\nmemory = '12MiB'");
    fleet.done("table create t --key k --tablets 3").unwrap();
    assert!(fleet.status().unwrap().warnings.is_empty());
    fed(&fleet, "table load t", rows(0..ROWS));
    fleet.await_status("the warning", |status| status.warns("could not be absorbed")).unwrap();

    fleet.end(&[3], SIGKILL).unwrap();
    let is_unfit =
        |status: &tailrace_harness::Status| status.warns("of the table \"t\" is unavailable");
    fleet.await_status("the reason", is_unfit).unwrap();
    assert_fails(&fleet.run("table scan t").unwrap(), 1, "memory budget");
    fed(&fleet, "append s", "one\n");
    fleet.start_nodes(&[3]).unwrap();
    fleet.await_status("room", |status| !is_unfit(status)).unwrap();
    assert_eq!(count_rows(&fleet), ROWS);

    fleet.end(&fleet.ids(), SIGTERM).and_then(|()| fleet.start_nodes(&[1, 2])).unwrap();
    fleet.await_status("the reason", is_unfit).unwrap();
    fleet.done("table drop t --timeout 60s").unwrap();
    fleet.await_status("no warning", |status| status.warnings.is_empty()).unwrap();
    assert_eq!(fleet.done("read s").unwrap(), "one\n");
}

#[test]
fn a_node_at_its_budget_refuses_rows_and_takes_deletes() {
    let fleet = fleet(1, "durability = 'memory'\nmemory = '4MiB'");
    fleet.done("table create t --key k").unwrap();
    assert_fails(&feed(&fleet, "table load t", rows(0..ROWS)), 1, "memory budget");
    fleet.await_status("the warning", |status| status.warns("takes no more data")).unwrap();
    assert!((2000..4000).contains(&count_rows(&fleet)));
    fleet.done("table delete t 0").unwrap();
}

#[test]
fn a_flow_that_outgrows_the_budget_waits_and_goes_on_exactly_when_there_is_more() {
    let mut fleet = fleet(1, "durability = 'memory'\nmemory = '2MiB'");
    let flow = "name = 'f'\n[operators]
        in = { kind = 'source', stream = 's' }
        count = { kind = 'aggregate', input = 'in', key = 'record.v', window = '1000d', values = { n = 'count()' } }
        n = { kind = 'map', input = 'count', to = 'record.n' }
        out = { kind = 'sink', input = 'n', stream = 'counts' }";
    fleet.start_flow(flow).unwrap();
    fed(&fleet, "append s", rows(0..8000));
    fleet
        .await_status("the reason", |status| status.warns("of the flow \"f\" is unavailable"))
        .unwrap();

    let config = fs::read_to_string(fleet.config()).unwrap().replace("2MiB", "64MiB");
    fs::write(fleet.config(), config).unwrap();
    fleet.end(&[1], SIGTERM).and_then(|()| fleet.start_nodes(&[1])).unwrap();
    fleet.await_whole().and_then(|_| fleet.drain("f")).unwrap();
    assert!(fleet.done("read counts").unwrap() == "1\n".repeat(8000));
}

#[test]
fn the_default_budget_follows_a_limit_of_the_process() {
    let mut fleet = fleet(1, "durability = 'memory'");
    fleet.end(&[1], SIGTERM).unwrap();
    fleet.start_node_by(1, &["prlimit", &format!("--as={}", 1 << 30)]).unwrap();
    assert_eq!(fleet.await_whole().unwrap().nodes[0].memory_budget_bytes, Some(480 << 20));
}
