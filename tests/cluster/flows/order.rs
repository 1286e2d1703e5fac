//! What depends on the order of records follows the log's, at any parallelism.

use serde_json::json;

use super::*;

#[test]
fn a_table_sink_leaves_the_last_write_of_each_row() {
    let fleet = in_memory();
    for (name, source, map, sink) in [("a", 1, 2, 1), ("b", 3, 2, 2), ("c", 2, 2, 4)] {
        fleet.done(&format!("table create {name} --key id")).unwrap();
        let file = format!(
            "name = '{name}'\n[operators]
             in = {{ kind = 'source', stream = 'writes', parallelism = {source} }}
             same = {{ kind = 'map', input = 'in', to = 'record', parallelism = {map} }}
             put = {{ kind = 'sink', input = 'same', table = '{name}', parallelism = {sink} }}"
        );
        fleet.start_flow(&file).unwrap();
    }
    let writes = (0..1500).map(|turn| json!({"id": turn / 5, "v": turn % 5}).to_string());
    fleet.append("writes", writes).unwrap();
    for name in ["a", "b", "c"] {
        fleet.drain(name).unwrap();
        let rows = rows(&fleet, name);
        assert_eq!(rows.iter().filter(|row| row.ends_with(r#""v":4}"#)).count(), 300, "{name}");
    }
}

#[test]
fn a_running_sum_takes_two_streams_in_the_order_of_the_log() {
    let fleet = in_memory();
    for (stream, numbers) in [("a.in", 1..40), ("other", 40..80), ("a.in", 80..120)] {
        fleet.append(stream, numbers.map(|number| number.to_string())).unwrap();
    }
    let operators = "\
        other = { kind = 'source', stream = 'other' }
        both = { kind = 'union', inputs = ['in', 'other'] }
        last = { kind = 'aggregate', input = 'both', values = { sum = 'sum(record)' } }";
    outputs(&fleet, "a", ", parallelism = 3", operators, &[]);
    let sums = (1..120).map(|last| last * (last + 1) / 2);
    assert_eq!(column(&fleet, "a.out", "sum"), json!(Vec::from_iter(sums)));
}

#[test]
fn a_record_keeps_its_key_and_its_meta_through_other_tasks() {
    let fleet = in_memory();
    let operators = "\
        some = { kind = 'filter', input = 'in', where = 'record.t > 0', parallelism = 2 }
        last = { kind = 'map', input = 'some', to = '[meta.key, meta.stream, meta.offset, meta.time.millis()]', parallelism = 3 }";
    fleet.start_flow(&flow("a", ", time = 'record.t'", operators)).unwrap();
    let input = fleet.flow_file("ann={\"t\":0}\nbob={\"t\":20}\n").unwrap();
    fleet.done(&format!("append a.in {input} --key-separator =")).unwrap();
    fleet.drain("a").unwrap();
    assert_eq!(
        fleet.done("read a.out --key-separator =").unwrap(),
        "bob=[\"bob\",\"a.in\",1,20]\n"
    );
}
