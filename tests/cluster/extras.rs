//! Headers, null values and writers' timestamps, on every way that a record can take.

use std::time::{Duration, UNIX_EPOCH};

use nix::sys::signal::Signal::SIGKILL;
use serde_json::{Value, json};
use tailrace_client::{Draft, ErrorKind, Extras, Read, Transport};
use tailrace_harness::Fleet;

use crate::support::*;

/// As `read --json` prints them, without what the log adds.
fn records() -> Vec<Value> {
    let headers = json!([
        {"name": "trace", "value": "1"}, {"name": "trace", "value": "2"}, {"name": "", "value": ""},
        {"name": "none", "value": null}, {"name": "bytes", "value_base64": "/wA="},
    ]);
    vec![
        json!({"key": null, "value": "1"}),
        json!({"key": "a", "value": "2", "headers": headers}),
        json!({"key": "a", "value": null}),
        json!({"key": null, "value": "null"}),
        json!({"key": "b", "value": null, "headers": headers, "writer_timestamp": "1969-12-31T23:59:59.999999999Z"}),
        json!({"key": "c", "value": "{}", "writer_timestamp": "2026-01-31T12:00:00.000000001Z"}),
        json!({"key": "d", "value": "3", "headers": [{"name": "long", "value": "x".repeat(500_000)}]}),
    ]
}

pub fn append_records(fleet: &Fleet, line: &str) {
    fed(
        fleet,
        &format!("append --json --timeout 60s {line}"),
        String::from_iter(records().iter().map(|record| format!("{record}\n"))),
    );
}

fn content_of(fleet: &Fleet, stream: &str) -> Vec<Value> {
    let mut read =
        json_lines(fleet.done(&format!("read {stream} --json --timeout 60s")).unwrap().as_bytes());
    for record in &mut read {
        record
            .as_object_mut()
            .unwrap()
            .retain(|name, _| !["position", "stream", "offset", "timestamp"].contains(&&**name));
    }
    read
}

#[track_caller]
pub fn assert_has_records(fleet: &Fleet, stream: &str) {
    assert!(content_of(fleet, stream) == records(), "{stream}");
}

#[test]
fn they_survive_both_placements_a_kill_and_a_backup() {
    let mut old = fleet(3, "durability = 'disk'\nshards = 2");
    let streams = ["inline", "split"];
    streams.iter().for_each(|name| append_records(&old, &format!("{name} --placement {name}")));
    old.end(&old.ids(), SIGKILL).and_then(|()| old.start_nodes(&old.ids())).unwrap();
    old.await_whole().unwrap();
    streams.iter().for_each(|stream| assert_has_records(&old, stream));

    let backup = old.dir.path().join("backup").display().to_string();
    old.done(&format!("backup {backup} --timeout 60s")).unwrap();
    let earlier = fleet(1, "durability = 'disk'\nlevel_max = 2");
    assert_fails(
        &earlier.run(&format!("restore {backup}")).unwrap(),
        1,
        "tailrace cluster upgrade",
    );
    assert!(!earlier.status().unwrap().restoring);
    let new = fleet(1, "durability = 'disk'");
    new.done(&format!("restore {backup} --timeout 60s")).unwrap();
    streams.iter().for_each(|stream| assert_has_records(&new, stream));
}

#[test]
fn a_flow_passes_them_on_between_its_tasks_and_can_read_them() {
    let fleet = fleet(3, "durability = \"memory\"");
    append_records(&fleet, "in");
    fleet.start_flow(
        r#"name = "f"
        [operators]
        in = { kind = "source", stream = "in" }
        same = { kind = "map", input = "in", to = "record", chain = false }
        copy = { kind = "sink", input = "same", stream = "copy", chain = false }
        some = { kind = "filter", input = "in", where = "has(meta.headers.trace)" }
        facts = { kind = "map", input = "some", to = "[record, meta.headers, meta.writer_timestamp]" }
        out = { kind = "sink", input = "facts", stream = "facts" }"#,
    ).unwrap();
    fleet.drain("f").unwrap();
    assert_eq!(fleet.read("f.errors").unwrap(), [""; 0]);
    assert_has_records(&fleet, "copy");
    let headers = json!({"": "", "none": null, "trace": "2"});
    assert_eq!(
        json_lines(fleet.read("facts").unwrap().join("\n").as_bytes()),
        [json!([2, headers, null]), json!([null, headers, "1969-12-31T23:59:59.999999999Z"])]
    );
}

#[test]
fn the_library_tells_null_from_empty_and_refuses_what_is_past_a_limit() {
    let fleet = fleet(1, "durability = \"memory\"");
    let client = fleet.client(Transport::Ring).unwrap();
    let (stream, mut writer) = (client.create_stream("s").unwrap(), client.writer().unwrap());
    let (time, mut extras) = (UNIX_EPOCH + Duration::new(7, 9), Extras::new());
    extras.add_header("a", None).unwrap().set_timestamp(time).unwrap();
    let entry = [Draft::null(&stream).extras(&extras), Draft::new(&stream, b"")];
    writer.submit(&entry).unwrap().wait().unwrap();

    let largest = vec![0; 1 << 20];
    let error = writer.submit(&[Draft::new(&stream, &largest).extras(&extras)]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Limit, "{error}");
    assert!(extras.add_header(&"n".repeat(1 << 16), None).is_err());
    assert!(extras.set_timestamp(UNIX_EPOCH + Duration::from_secs(1 << 40)).is_err());

    let mut reader = client.read(Read::stream(&stream)).unwrap();
    let record = reader.receive().unwrap().unwrap();
    assert!(
        record.is_null()
            && record.headers().eq([("a", None)])
            && record.writer_timestamp() == Some(time)
    );
    let record = reader.receive().unwrap().unwrap();
    assert!(
        !record.is_null() && record.headers().count() == 0 && record.writer_timestamp().is_none()
    );
    assert!(reader.receive().unwrap().is_none());
}
