//! A source that reads a prefix.

use nix::sys::signal::Signal::SIGKILL;
use serde_json::json;
use tailrace_harness::{Fleet, await_value};

use super::{column, in_memory, json, update};

fn flow(source: &str, operators: &str) -> String {
    super::flow("all", source, operators).replace("all.in", "orders/*")
}

fn append(fleet: &Fleet, stream: &str, numbers: std::ops::Range<u64>) {
    fleet.append(stream, numbers.map(|number| number.to_string())).unwrap();
}

#[test]
fn it_gives_each_record_once_in_the_logs_order_through_new_streams_failures_and_updates() {
    let mut fleet = in_memory();
    let operators = "last = { kind = 'aggregate', input = 'in', values = { sum = 'sum(record)' } }";
    append(&fleet, "orders/b", 0..10);
    append(&fleet, "orders", 1000..1010);
    append(&fleet, "orders/a", 10..20);
    fleet.start_flow(&flow("", operators)).unwrap();
    for round in 2..8 {
        append(&fleet, &format!("orders/{}", round % 4), 10 * round..10 * round + 10);
        append(&fleet, "others", 0..100);
        match round {
            3 => _ = update(&fleet, &flow(", parallelism = 3", operators), "--method restart"),
            5 | 6 => {
                let node = fleet.flow_status("all").unwrap().tasks[0].node.unwrap();
                fleet.end(&[node], SIGKILL).unwrap();
                fleet.start_nodes(&[node]).unwrap();
                fleet.await_whole().unwrap();
            }
            _ => {}
        }
    }
    fleet.drain("all").unwrap();
    assert_eq!(
        column(&fleet, "all.out", "sum"),
        json!(Vec::from_iter((0..80).map(|last| last * (last + 1) / 2)))
    );
    assert_eq!(json(&fleet, "all.errors").len(), 0);
}

#[test]
fn it_holds_each_stream_until_it_has_read_it_and_no_longer() {
    let fleet = in_memory();
    append(&fleet, "orders/a", 0..5);
    fleet.start_flow(&flow("", "last = { kind = 'map', input = 'in', to = 'record' }")).unwrap();
    fleet.done("flow stop all").unwrap();
    append(&fleet, "orders/a", 5..10);
    fleet.done("trim orders/a --before 10").unwrap();
    fleet.done("flow resume all").unwrap();
    fleet.drain("all").unwrap();
    assert_eq!(json!(json(&fleet, "all.out")), json!(Vec::from_iter(0..10)));
    await_value("the trim", || fleet.read("orders/a").unwrap().is_empty().then_some(())).unwrap();
    fleet.done("flow delete all").unwrap();
    await_value("the cursors to go", || fleet.done("stream delete orders/a").ok()).unwrap();
}

#[test]
fn its_windows_close_by_the_logs_clock_while_other_streams_are_written() {
    let fleet = in_memory();
    fleet.start_flow(&flow("", "last = { kind = 'aggregate', input = 'in', window = '200ms', values = { n = 'count()' } }")).unwrap();
    append(&fleet, "orders/a", 0..1);
    let has_closed = || {
        append(&fleet, "others", 0..1);
        (column(&fleet, "all.out", "n") == json!([1])).then_some(())
    };
    await_value("the window", has_closed).unwrap();
}

#[test]
fn a_flow_cannot_write_to_its_own_prefix() {
    let file = flow("", "last = { kind = 'map', input = 'in', to = 'record' }")
        .replace("all.out", "orders/done");
    assert!(in_memory().start_flow(&file).unwrap_err().to_string().contains("go round for ever"));
}

#[test]
fn a_quiet_prefix_is_restarted_again_and_again_and_holds_nothing_that_it_has_skipped() {
    let fleet = in_memory();
    let file = |tasks| {
        flow(
            &format!(", from = 'end', parallelism = {tasks}"),
            "last = { kind = 'map', input = 'in', to = 'record' }",
        )
    };
    append(&fleet, "orders/a", 0..5);
    fleet.start_flow(&file(2)).unwrap();
    for tasks in [3, 1] {
        update(&fleet, &file(tasks), "--method restart");
    }
    fleet.done("trim orders/a --before 5").unwrap();
    await_value("the trim", || fleet.read("orders/a").unwrap().is_empty().then_some(())).unwrap();
    append(&fleet, "orders/a", 5..6);
    fleet.drain("all").unwrap();
    assert_eq!(json(&fleet, "all.out"), [5]);
}

#[test]
fn tasks_that_share_a_prefix_close_windows_though_its_records_lie_far_apart() {
    let fleet = in_memory();
    let source = ", parallelism = 2, time = 'record', time_unit = 's'";
    fleet.start_flow(&flow(source, "last = { kind = 'aggregate', input = 'in', window = '2s', values = { n = 'count()' } }")).unwrap();
    for second in 1_700_000_000..1_700_000_005 {
        append(&fleet, "orders/a", second..second + 1);
        append(&fleet, "others", 0..1000);
    }
    await_value("two windows", || (column(&fleet, "all.out", "n") == json!([2, 2])).then_some(()))
        .unwrap();
}

#[test]
fn a_stream_that_is_filled_after_another_has_no_late_record() {
    let fleet = in_memory();
    let seconds = 1_700_000_000..1_700_003_000;
    ["orders/0", "orders/1", "orders/2"]
        .iter()
        .for_each(|stream| append(&fleet, stream, seconds.clone()));
    let operators =
        "last = { kind = 'aggregate', input = 'in', window = '100s', values = { n = 'count()' } }";
    fleet
        .start_flow(&flow(", parallelism = 2, time = 'record', time_unit = 's'", operators))
        .unwrap();
    let closed = |count| (column(&fleet, "all.out", "n") == json!(vec![300; count])).then_some(());
    await_value("all windows but the last", || closed(29)).unwrap();
    // Two streams go on, and the third holds the last window open for a record of its own.
    ["orders/0", "orders/1"]
        .iter()
        .for_each(|stream| append(&fleet, stream, seconds.end..seconds.end + 1));
    append(&fleet, "orders/2", seconds.end - 1..seconds.end + 1);
    await_value("the last", || (column(&fleet, "all.out", "n")[29] == 301).then_some(())).unwrap();
    assert_eq!(json(&fleet, "all.errors").len(), 0);
}
