//! `tailrace flow update`, `rollback` and `history`.

use std::thread;

use nix::sys::signal::Signal::SIGKILL;
use serde_json::json;

use super::*;
use crate::support::assert_fails;

/// It takes some hundred steps for each record, so that a backlog forms.
const SLOW: &str =
    "[1,2,3,4,5,6,7,8].all(i, [1,2,3,4,5,6,7,8].all(j, [1,2,3,4].all(k, i + j > 0)))";

/// Each version has another name for the field between `pack` and `last`.
fn schema(name: &str, first: &str, version: u64) -> String {
    let operators = format!(
        "first = {{ input = 'in', {first} }}
         pack = {{ kind = 'map', input = 'first', to = '{{\"f{version}\": record}}', parallelism = 2 }}
         slow = {{ kind = 'filter', input = 'pack', where = '{SLOW}', parallelism = 3 }}
         last = {{ kind = 'map', input = 'slow', to = 'record.f{version} + [{version}]', parallelism = 2 }}"
    );
    flow(name, "", &operators)
}

const ONE: &str = "kind = 'map', to = '[record, 0]'";
const TWO: &str = "kind = 'flat-map', to = '[[record, 0], [record, 1]]'";

/// Each id has come once as each copy, and its copies have met one version.
fn assert_consistent(fleet: &Fleet, name: &str, ids: u64, copies: usize) {
    fleet.drain(name).unwrap();
    assert_eq!(fleet.read(&format!("{name}.errors")).unwrap(), [""; 0]);
    let parse = |value| serde_json::from_value::<[u64; 3]>(value).unwrap();
    let mut output = Vec::from_iter(json(fleet, &format!("{name}.out")).into_iter().map(parse));
    output.sort();
    let expected = (0..ids).flat_map(|id| (0..copies as u64).map(move |copy| [id, copy]));
    assert!(output.iter().map(|items| [items[0], items[1]]).eq(expected), "{name}");
    assert!(
        output.chunks(copies).all(|items| items.iter().all(|copy| copy[2] == items[0][2])),
        "{name}"
    );
}

#[test]
#[ignore = "slow"]
fn a_schema_changes_a_hundred_times_under_load() {
    let fleet = in_memory();
    for (name, first, copies) in [("one", ONE, 1), ("two", TWO, 2)] {
        fleet.start_flow(&schema(name, first, 1)).unwrap();
        for turn in 0..100 {
            fleet
                .append(
                    &format!("{name}.in"),
                    (turn * 200..turn * 200 + 200).map(|id| id.to_string()),
                )
                .unwrap();
            update(&fleet, &schema(name, first, turn + 2), "");
        }
        assert_consistent(&fleet, name, 20_000, copies);
    }
}

#[test]
fn an_update_outlives_a_node_and_the_output_is_precise() {
    let mut fleet = in_memory();
    let modes = ["upstream", "passive", "active"];
    let file = |mode, version| format!("standby = '{mode}'\n{}", schema(mode, TWO, version));
    modes.iter().for_each(|mode| fleet.start_flow(&file(mode, 1)).unwrap());
    for (turn, method) in (0..).zip(["fries", "epoch", "restart"]) {
        let victim = turn as u32 + 1;
        thread::scope(|scope| {
            for mode in &modes {
                let fleet = &fleet;
                fleet
                    .append(
                        &format!("{mode}.in"),
                        (turn * 3000..turn * 3000 + 3000).map(|id| id.to_string()),
                    )
                    .unwrap();
                scope.spawn(move || {
                    update(fleet, &file(mode, turn + 2), &format!("--method {method}"))
                });
            }
            let recorded = format!("\"version\":{}", turn + 2);
            let is_recorded = || {
                (fleet.done("flow list --json").unwrap().matches(&recorded).count() == 3)
                    .then_some(())
            };
            tailrace_harness::await_value("the updates", is_recorded).unwrap();
            fleet.signal(&[victim], SIGKILL).unwrap();
        });
        fleet.end(&[victim], SIGKILL).and_then(|()| fleet.start_nodes(&[victim])).unwrap();
        fleet.await_whole().unwrap();
    }
    modes.iter().for_each(|mode| assert_consistent(&fleet, mode, 9000, 2));
}

fn sums(factor: u32, terms: &str) -> String {
    let operators = format!(
        "scale = {{ kind = 'map', input = 'in', to = '[record, {factor}]' }}
         last = {{ kind = 'aggregate', input = 'scale', key = 'record[0]', values = {{ n = 'sum(record[1])' }}{terms} }}"
    );
    flow("a", "", &operators)
}

/// Of the keys 1 to 4, which must agree.
fn next_sum(fleet: &Fleet) -> Value {
    fleet.append("a.in", ["1", "2", "3", "4"]).unwrap();
    fleet.drain("a").unwrap();
    let last =
        Vec::from_iter(json(fleet, "a.out").iter().rev().take(4).map(|value| value["n"].clone()));
    assert!(last.iter().all(|value| *value == last[0]), "{last:?}");
    last[0].clone()
}

#[test]
fn state_is_kept_migrated_reset_and_divided_anew_and_versions_are_rolled_back() {
    let fleet = in_memory();
    fleet.start_flow(&sums(1, "")).unwrap();
    assert_eq!(next_sum(&fleet), 1);
    for (factor, terms, flags, expected) in [
        (10, ", state = 'keep'", "", 11),
        (10, ", migrate = '{\"n\": state.n * 2}'", "", 32),
        (10, ", parallelism = 3", "--method restart", 42),
        (5, ", parallelism = 3, state = 'reset'", "--method epoch", 5),
        (7, ", parallelism = 3, state = 'keep'", "", 12),
    ] {
        update(&fleet, &sums(factor, terms), flags);
        assert_eq!(next_sum(&fleet), expected, "{terms}");
    }
    fleet.done("flow rollback a").unwrap();
    assert_eq!(next_sum(&fleet), 17);
    assert_fails(&fleet.run("flow rollback a --to 1").unwrap(), 1, "Pass --state");
    assert_fails(&fleet.run("flow rollback a --to 9").unwrap(), 1, "there is no version 9");
    fleet.done("flow rollback a --to 1 --state keep").unwrap();
    assert_eq!(next_sum(&fleet), 18);

    let history = fleet.done("flow history a --json").unwrap();
    let history = history.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let (methods, restored): (Vec<_>, Vec<_>) =
        history.map(|value| (value["method"].clone(), value["restores"].clone())).unzip();
    assert_eq!(
        methods,
        ["start", "fries", "fries", "restart", "epoch", "fries", "fries", "restart"]
    );
    assert_eq!(restored[5..], [json!(null), json!(5), json!(1)]);
    assert_eq!(fleet.done("flow history a --show 1").unwrap(), sums(1, ""));
    assert_eq!(fleet.read("a.errors").unwrap(), [""; 0]);
}

#[test]
fn a_plan_and_a_refused_update_leave_the_flow_as_it_was() {
    let fleet = in_memory();
    fleet.start_flow(&sums(1, "")).unwrap();
    assert_eq!(next_sum(&fleet), 1);
    for (file, expected) in [
        (
            sums(2, "").replace("[record,", "[recrd,"),
            "line 4, operator \"scale\": `to`: there is no variable `recrd`",
        ),
        (sums(2, ""), "line 5, operator \"last\": it has state, and \"scale\" before it changes"),
        (sums(1, ", parallelism = 2"), "its parallelism is another. Only --method restart"),
        (sums(1, ", state = 'keep'").replace("sum(", "max("), "`n` has another function"),
        (sums(1, "").replace("name = 'a'", "name = 'b'"), "there is no flow named \"b\""),
    ] {
        assert_fails(&try_update(&fleet, &file, ""), 1, expected);
    }
    let renamed = try_update(&fleet, &sums(1, "").replace("last", "other"), "--method restart");
    assert_fails(&renamed, 1, "the state of \"last\" is dropped");
    assert_eq!(
        update(&fleet, &sums(2, ", state = 'reset'"), "--plan"),
        "Version 2 of a, by fries, changes scale, last\nComponent: scale, last. Heads: scale\nState of last: reset\n"
    );
    update(&fleet, &sums(1, ""), "");
    assert_eq!(
        (next_sum(&fleet), fleet.done("flow history a --json").unwrap().lines().count()),
        (json!(2), 1)
    );
}

#[test]
fn a_second_update_is_refused_while_one_runs() {
    let fleet = in_memory();
    let file = |n: u32| {
        format!(
            "name = 'a'\n[operators]\nin = {{ kind = 'source', stream = 'rows' }}
             row = {{ kind = 'map', input = 'in', to = '{{\"id\": record, \"n\": {n}}}' }}
             put = {{ kind = 'sink', input = 'row', table = 't' }}"
        )
    };
    fleet.done("table create t --key id").unwrap();
    fleet.start_flow(&file(1)).unwrap();
    // It runs until the flow is resumed.
    fleet.done("flow stop a").unwrap();
    update(&fleet, &file(2), "");
    assert_fails(&try_update(&fleet, &file(3), ""), 1, "the update to version 2 has not ended");
    fleet.done("flow resume a").unwrap();
    fleet.await_flow("a", "the switch", |flow_status| flow_status.state == "running").unwrap();
    fleet.append("rows", ["2"]).unwrap();
    fleet.drain("a").unwrap();
    assert_eq!(fleet.done("table get t 2").unwrap().trim(), r#"{"id":2,"n":2}"#);
    assert!(fleet.done("flow graph a").unwrap().contains("head"));
}

#[test]
fn a_wasm_guest_is_replaced() {
    let fleet = in_memory();
    let module = fleet.dir.path().join("guest.wat");
    let file =
        flow("a", "", &format!("last = {{ kind = 'wasm', input = 'in', module = {module:?} }}"));
    for digit in [1, 2] {
        let guest = format!(
            r#"(module (import "tailrace" "emit" (func $emit (param i32 i32))) (memory (export "memory") 1)
               (data (i32.const 0) "{digit}") (func (export "process") (call $emit (i32.const 0) (i32.const 1))))"#
        );
        std::fs::write(&module, guest).unwrap();
        if digit == 1 {
            fleet.start_flow(&file).unwrap()
        } else {
            drop(update(&fleet, &file, ""))
        }
        fleet.append("a.in", ["0"]).unwrap();
        fleet.drain("a").unwrap();
    }
    assert_eq!(fleet.read("a.out").unwrap(), ["1", "2"]);
}

#[test]
fn the_tasks_of_a_source_share_its_stream_whatever_their_number() {
    let fleet = in_memory();
    let file = |tasks| {
        flow(
            "a",
            &format!(", parallelism = {tasks}"),
            &format!("last = {{ kind = 'filter', input = 'in', where = '{SLOW}' }}"),
        )
    };
    fleet.start_flow(&file(2)).unwrap();
    for (turn, tasks) in [3, 1, 2].into_iter().enumerate() {
        fleet.append("a.in", (turn * 9000..turn * 9000 + 9000).map(|id| id.to_string())).unwrap();
        update(&fleet, &file(tasks), "--method restart");
    }
    fleet.drain("a").unwrap();
    let mut ids = Vec::from_iter(json(&fleet, "a.out").iter().map(|id| id.as_u64().unwrap()));
    ids.sort();
    assert!(ids.into_iter().eq(0..27_000));
}

#[test]
fn a_table_sink_with_several_senders_loses_no_row_behind_a_marker() {
    let fleet = in_memory();
    let file = |n: u32| {
        format!(
            "name = 'a'\n[operators]\nin = {{ kind = 'source', stream = 'rows' }}
             sides = {{ kind = 'route', input = 'in', routes = {{ odd = 'record % 2 == 1', even = true }} }}
             slow = {{ kind = 'filter', input = 'sides.odd', where = '{SLOW}', chain = false }}
             both = {{ kind = 'union', inputs = ['slow', 'sides.even'] }}
             row = {{ kind = 'map', input = 'both', to = '{{\"id\": record, \"n\": {n}}}', parallelism = 3 }}
             put = {{ kind = 'sink', input = 'row', table = 't', parallelism = 1 }}"
        )
    };
    fleet.done("table create t --key id").unwrap();
    fleet.start_flow(&file(0)).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| (1..=5).for_each(|n| drop(update(&fleet, &file(n), "--method epoch"))));
        for turn in 0..20 {
            fleet
                .append("rows", (turn * 1000..turn * 1000 + 1000).map(|id| id.to_string()))
                .unwrap();
        }
    });
    fleet.drain("a").unwrap();
    assert_eq!(fleet.done("table scan t").unwrap().lines().count(), 20_000);
}

#[test]
fn a_reset_window_takes_the_earlier_times_of_another_stream() {
    let fleet = in_memory();
    let count =
        "last = { kind = 'aggregate', input = 'in', window = '1s', values = { n = 'count()' } }";
    assert_eq!(outputs(&fleet, "a", ", time = 'record'", count, &["900000", "900001"]).len(), 1);
    fleet.append("older", ["5", "6", "7"]).unwrap();
    update(
        &fleet,
        &flow("a", ", time = 'record'", count).replace("a.in", "older"),
        "--method restart --state reset",
    );
    fleet.drain("a").unwrap();
    assert_eq!(json(&fleet, "a.out").last().unwrap()["n"], 3);
}

#[test]
fn a_migration_keeps_to_the_limit_of_state() {
    let fleet = in_memory();
    let file = |terms: &str| {
        let most = format!(
            "last = {{ kind = 'aggregate', input = 'in', key = 'record', values = {{ s = 'max(\"\")' }}{terms} }}"
        );
        format!("state_limit = '20 KiB'\n{}", flow("a", "", &most))
    };
    fleet.start_flow(&file("")).unwrap();
    fleet.append("a.in", (0..50).map(|key| key.to_string())).unwrap();
    fleet.drain("a").unwrap();
    update(&fleet, &file(&format!(", migrate = '{{\"s\": \"{:1000}\"}}'", "")), "");
    fleet.drain("a").unwrap();
    let errors = fleet.read("a.errors").unwrap();
    assert!((20..40).contains(&errors.len()) && errors[0].contains("state_limit"), "{errors:?}");
}

#[test]
fn a_migration_acts_once_and_the_next_update_has_to_say_what_it_wants() {
    let fleet = in_memory();
    let migrate = ", migrate = '{\"n\": state.n * 100}'";
    fleet.start_flow(&sums(5, "")).unwrap();
    assert_eq!(next_sum(&fleet), 5);
    update(&fleet, &sums(1, migrate), "");
    assert_eq!(next_sum(&fleet), 501);
    assert_fails(&try_update(&fleet, &sums(2, migrate), ""), 1, "acts only once");
    update(&fleet, &sums(2, migrate), "--state keep");
    assert_eq!(next_sum(&fleet), 503);
    // Taken out and put in again, it is a new one.
    update(&fleet, &sums(2, ""), "");
    assert_fails(
        &try_update(&fleet, &sums(2, migrate), "--state keep"),
        1,
        "--state says otherwise",
    );
    update(&fleet, &sums(2, migrate), "");
    assert_eq!(next_sum(&fleet), 50_302);
}

#[test]
fn only_a_reset_changes_where_a_flow_reads_from_and_the_counts_outlast_a_restart() {
    let fleet = in_memory();
    let file = |source: &str, terms: &str| {
        let sum = format!(
            "last = {{ kind = 'aggregate', input = 'in', window = '1s', key = '0', values = {{ n = 'count()' }}{terms} }}"
        );
        flow("a", &format!(", time = 'record'{source}"), &sum)
    };
    fleet.start_flow(&file("", "")).unwrap();
    fleet.append("a.in", ["1000", "1001", "5000", "1002"]).unwrap();
    fleet.drain("a").unwrap();
    for method in ["fries", "restart"] {
        let refusal =
            try_update(&fleet, &file(", from = 'end'", ""), &format!("--method {method}"));
        assert_fails(&refusal, 1, "tailrace flow reset a --from");
    }
    update(&fleet, &file(", parallelism = 2", ", parallelism = 3"), "--method restart");
    let status = fleet.flow_status("a").unwrap();
    let counts = status.tasks.iter().map(|task| (task.records_in, task.errors));
    assert_eq!(counts.reduce(|sum, own| (sum.0 + own.0, sum.1 + own.1)), Some((4, 1)));

    assert_fails(&fleet.run("flow reset a --from 5").unwrap(), 1, "from 0 to 4");
    fleet.done("flow reset a --from 3").unwrap();
    fleet.drain("a").unwrap();
    assert_eq!(column(&fleet, "a.out", "n"), json!([2, 1, 1]));
    assert_eq!(fleet.read("a.errors").unwrap().len(), 1);
    assert!(fleet.done("flow history a --json").unwrap().contains(r#""method":"reset""#));
}

#[test]
fn what_a_drain_has_given_is_replaced_after_an_update_behind_its_window_or_a_reset_of_it() {
    let fleet = in_memory();
    let file = |factor: u32, terms: &str| {
        let operators = format!(
            "seconds = {{ kind = 'aggregate', input = 'in', window = '1s', values = {{ n = 'count()' }}{terms} }}
             scaled = {{ kind = 'map', input = 'seconds', to = 'record.n * {factor}', chain = false }}
             last = {{ kind = 'aggregate', input = 'scaled', window = '1h', values = {{ n = 'sum(record)' }}, state = 'keep' }}"
        );
        flow("a", ", time = 'record'", &operators)
    };
    fleet.start_flow(&file(1, "")).unwrap();
    fleet.append("a.in", ["1", "2"]).unwrap();
    fleet.drain("a").unwrap();
    for (factor, method) in [(10, "fries"), (100, "restart")] {
        update(&fleet, &file(factor, ""), &format!("--method {method}"));
        fleet.drain("a").unwrap();
    }
    update(&fleet, &file(100, ", state = 'reset'"), "");
    fleet.append("a.in", ["3"]).unwrap();
    fleet.drain("a").unwrap();
    assert_eq!(column(&fleet, "a.out", "n"), json!([2, 20, 200, 100]));
}
