//! Flows, on real nodes.

mod analytics;
mod bounds;
mod commands;
mod errors;
mod examples;
mod faults;
mod operators;
mod order;
mod prefix;
mod rehearsal;
mod tables;
mod time;
mod updates;
mod values;

use std::process::Output;

use serde_json::Value;
use tailrace_harness::Fleet;

fn in_memory() -> Fleet {
    crate::support::fleet(3, "durability = \"memory\"")
}

fn json(fleet: &Fleet, stream: &str) -> Vec<Value> {
    fleet.read(stream).unwrap().iter().map(|text| serde_json::from_str(text).unwrap()).collect()
}

fn sorted(fleet: &Fleet, stream: &str) -> Vec<String> {
    let mut records = fleet.read(stream).unwrap();
    records.sort();
    records
}

fn rows(fleet: &Fleet, table: &str) -> Vec<String> {
    let mut rows = Vec::from_iter(
        fleet.done(&format!("table scan {table}")).unwrap().lines().map(String::from),
    );
    rows.sort();
    rows
}

/// One field of each record.
fn column(fleet: &Fleet, stream: &str, field: &str) -> Value {
    json(fleet, stream).iter().map(|record| record[field].clone()).collect()
}

fn try_update(fleet: &Fleet, file: &str, flags: &str) -> Output {
    fleet.run(format!("flow update {} {flags}", fleet.flow_file(file).unwrap()).trim_end()).unwrap()
}

fn update(fleet: &Fleet, file: &str, flags: &str) -> String {
    let output = try_update(fleet, file, flags);
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// A flow from the stream `NAME.in` to `NAME.out`. The last of `operators` is named `last`.
fn flow(name: &str, source: &str, operators: &str) -> String {
    format!(
        "name = '{name}'\n[operators]\nin = {{ kind = 'source', stream = '{name}.in'{source} }}\n{operators}\n\
         out = {{ kind = 'sink', input = 'last', stream = '{name}.out' }}"
    )
}

/// Returns its output in the order of its text.
fn outputs(
    fleet: &Fleet,
    name: &str,
    source: &str,
    operators: &str,
    input: &[&str],
) -> Vec<String> {
    fleet.start_flow(&flow(name, source, operators)).unwrap();
    fleet.append(&format!("{name}.in"), input).unwrap();
    fleet.drain(name).unwrap();
    sorted(fleet, &format!("{name}.out"))
}
