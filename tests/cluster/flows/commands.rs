//! `tailrace flow`.

use tailrace_harness::{FlowStatus, await_value, text};

use super::*;
use crate::support::assert_fails;

const COUNT: &str =
    "last = { kind = 'aggregate', input = 'in', values = { n = 'count()' }, chain = false }";

#[test]
fn a_flow_is_stopped_resumed_and_deleted_and_holds_its_input_until_then() {
    let fleet = in_memory();
    assert_eq!(outputs(&fleet, "a", "", COUNT, &["1"]), [r#"{"key":null,"n":1}"#]);
    fleet.start_flow(&flow("a", "", COUNT)).unwrap();
    let other = fleet.flow_file(&flow("a", ", from = 'end'", COUNT)).unwrap();
    assert_fails(
        &fleet.run(&format!("flow start {other}")).unwrap(),
        1,
        "another flow named \"a\"",
    );
    let status = fleet.flow_status("a").unwrap();
    assert!(
        status.tasks.iter().all(|task| task.node != task.standby && task.standby.is_some()),
        "{status:?}"
    );
    assert_eq!(status.task("last").operators, ["last"]);
    assert!(fleet.done("flow graph a").unwrap().contains("o0 --> o1"));

    fleet.done("flow stop a").unwrap();
    fleet.append("a.in", ["2", "3"]).unwrap();
    fleet.done("trim a.in --before 3").unwrap();
    let status = fleet.flow_status("a").unwrap();
    assert_eq!(
        (&*status.state, status.task("in").node, status.task("in").backlog),
        ("stopped", None, 2)
    );
    assert_fails(&fleet.run("flow drain a").unwrap(), 1, "Resume it first");
    assert_fails(&fleet.run("stream delete a.in").unwrap(), 1, "cursor");
    fleet.done("flow resume a").unwrap();
    fleet.drain("a").unwrap();
    assert_eq!(json(&fleet, "a.out").last().unwrap()["n"], 3);
    await_value("the trim", || fleet.read("a.in").unwrap().is_empty().then_some(())).unwrap();

    assert_eq!(
        fleet.done("flow list --json").unwrap(),
        "{\"name\":\"a\",\"state\":\"running\",\"version\":1,\"tasks\":3}\n"
    );
    fleet.done("flow delete a").unwrap();
    fleet.done("stream delete a.in").unwrap();
    assert_fails(&fleet.run("flow status a").unwrap(), 1, "there is no flow named \"a\"");
    assert_eq!(fleet.read("a.out").unwrap().len(), 3);
}

#[test]
fn a_mistake_in_a_file_is_reported_with_its_line_and_operator_and_nothing_is_started() {
    let fleet = in_memory();
    for (source, operator, expected) in [
        (
            "",
            "last = { kind = 'map', input = 'in', to = 'n + 1' }",
            "line 4, operator \"last\": `to`: there is no variable `n`",
        ),
        (
            "",
            "last = { kind = 'wasm', input = 'in', module = 'none.wasm' }",
            "line 4, operator \"last\": `module`: cannot read",
        ),
        ("", "last = { kind = 'source', table = 'none' }", "there is no table named \"none\""),
        (", from = 9", COUNT, "line 3, operator \"in\": `from` must be from 0 to 0"),
    ] {
        let path = fleet.flow_file(&flow("a", source, operator)).unwrap();
        assert_fails(&fleet.run(&format!("flow start {path}")).unwrap(), 1, expected);
    }
    assert_eq!(fleet.done("flow list --json").unwrap(), "");
}

#[test]
fn a_task_that_waits_for_its_table_says_so_holds_its_senders_back_and_loses_nothing() {
    let fleet = in_memory();
    fleet.done("table create t --key id").unwrap();
    let file = "name = 'a'\n[operators]\nin = { kind = 'source', stream = 'rows' }
                put = { kind = 'sink', input = 'in', table = 't' }";
    fleet.start_flow(file).unwrap();
    fleet.done("table drop t").unwrap();
    fleet
        .append("rows", (0..2000).map(|id| format!(r#"{{"id":{id},"pad":"{:5000}"}}"#, "")))
        .unwrap();
    let is_full =
        |status: &FlowStatus| status.task("put").backlog > 700 && status.state == "blocked";
    let status = fleet.await_flow("a", "a full channel", is_full).unwrap();
    assert!(status.task("put").trouble.as_ref().unwrap().contains("has been dropped"));
    assert!(status.task("in").backlog > 900, "{status:?}");
    assert!(fleet.done("flow list --json").unwrap().contains(r#""state":"blocked""#));
    assert_fails(
        &fleet.run("flow drain a --timeout 200ms").unwrap(),
        1,
        "Task 1: it waits for the table",
    );
    fleet.done("table create t --key id").unwrap();
    fleet.drain("a").unwrap();
    assert_eq!(fleet.done("table scan t").unwrap().lines().count(), 2000);
    assert_eq!(fleet.flow_status("a").unwrap().task("put").trouble, None);
}

#[test]
fn a_start_says_when_it_makes_a_stream_to_read() {
    let fleet = in_memory();
    fleet.append("b.in", ["1"]).unwrap();
    let says_so = |name| {
        let path = fleet.flow_file(&flow(name, "", COUNT)).unwrap();
        let said = text(&fleet.run(&format!("flow start {path}")).unwrap().stderr);
        said.contains(&format!("there was no stream \"{name}.in\""))
    };
    assert_eq!(["a", "b"].map(says_so), [true, false]);
}

#[test]
fn a_sink_that_is_deleted_is_made_again() {
    let fleet = in_memory();
    assert_eq!(outputs(&fleet, "a", "", COUNT, &["1"]).len(), 1);
    fleet.done("stream delete a.out").unwrap();
    fleet.append("a.in", ["2"]).unwrap();
    fleet.drain("a").unwrap();
    assert_eq!(sorted(&fleet, "a.out"), [r#"{"key":null,"n":2}"#]);
}
