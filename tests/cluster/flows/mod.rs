//! Flows, on real nodes.

mod commands;
mod errors;
mod examples;
mod faults;
mod operators;
mod updates;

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
