//! Records that cannot be processed reach the error stream, and the flow goes on.

use std::fs;

use serde_json::json;

use super::*;

/// Loops on a record of one byte, traps on two, grows without end on three, and passes any other on.
const GUEST: &str = r#"(module
  (import "tailrace" "input" (func $input (param i32 i32) (result i32)))
  (import "tailrace" "emit" (func $emit (param i32 i32)))
  (memory (export "memory") 1)
  (func (export "process") (local $length i32)
    (local.set $length (call $input (i32.const 0) (i32.const 1000)))
    (call $emit (i32.const 0) (local.get $length))
    (if (i32.eq (local.get $length) (i32.const 1)) (then (loop (br 0))))
    (if (i32.eq (local.get $length) (i32.const 2)) (then unreachable))
    (if (i32.eq (local.get $length) (i32.const 3))
      (then (loop (br_if 0 (i32.ne (memory.grow (i32.const 1)) (i32.const -1))))
            (drop (i32.load (i32.const -4)))))))"#;

fn assert_errors(fleet: &Fleet, flow: &str, expected: &[(&str, &str)]) -> Vec<Value> {
    let errors = json(fleet, &format!("{flow}.errors"));
    assert_eq!(errors.len(), expected.len(), "{errors:?}");
    for (error, (operator, reason)) in errors.iter().zip(expected) {
        assert!(
            error["operator"] == *operator && error["reason"].as_str().unwrap().contains(reason),
            "{error}"
        );
    }
    assert!(
        !fleet.log().contains("starts again") && fleet.status().unwrap().view == 1,
        "{}",
        fleet.log()
    );
    errors
}

#[test]
fn bad_json_a_missing_field_a_division_by_zero_and_endless_work_are_errors() {
    let fleet = in_memory();
    let operators = "\
        some = { kind = 'filter', input = 'in', where = '!has(record.l) || record.l.all(a, record.l.all(b, a == b))' }
        last = { kind = 'map', input = 'some', to = '12 / record.n' }";
    fleet.append("a.in", [&b"\xff\xfe"[..], &vec![1; 1 << 20]]).unwrap();
    let long = json!({"l": vec![0; 10_000]}).to_string();
    let input = ["{\"n\": 4}", "{n}", "{}", "{\"n\": 0}", "{\"n\": \"4\"}", &long, "{\"n\": 8.0}"];
    assert_eq!(outputs(&fleet, "a", "", operators, &input), ["1.5", "3"]);
    let errors = assert_errors(
        &fleet,
        "a",
        &[
            ("in", "it is not JSON"),
            ("in", "it is not JSON"),
            ("in", "it is not JSON"),
            ("last", "the field \"n\" is missing"),
            ("last", "division by zero"),
            ("last", "`/` does not take an integer and text"),
            ("some", "more than the limit of 16 million steps"),
        ],
    );
    assert!(
        errors[0]["base64"] == "//4="
            && errors[1]["start"].is_string()
            && errors[2]["text"] == "{n}"
    );
    assert_eq!((&errors[4]["record"], &errors[4]["offset"]), (&json!({"n": 0}), &json!(5)));
}

#[test]
fn a_guest_that_loops_traps_or_grows_is_stopped_and_what_it_has_emitted_is_dropped() {
    let fleet = in_memory();
    fs::write(fleet.dir.path().join("guest.wat"), GUEST).unwrap();
    let operator = "last = { kind = 'wasm', input = 'in', module = 'guest.wat', fuel = 500000, memory = '1MiB' }";
    assert_eq!(
        outputs(&fleet, "a", "", operator, &["1000", "1", "10", "100", "2000"]),
        ["1000", "2000"]
    );
    let expected =
        [("last", "used up its fuel"), ("last", "unreachable"), ("last", "out of bounds")];
    assert_errors(&fleet, "a", &expected);
}

#[test]
fn a_full_state_refuses_new_keys_and_a_table_refuses_rows_that_do_not_fit() {
    let fleet = in_memory();
    let count =
        "last = { kind = 'aggregate', input = 'in', key = 'record', values = { n = 'count()' } }";
    fleet.start_flow(&format!("state_limit = '100B'\n{}", flow("a", "", count))).unwrap();
    fleet.append("a.in", ["1", "2", "3", "1"]).unwrap();
    fleet.drain("a").unwrap();
    assert_eq!(json(&fleet, "a.out").last(), Some(&json!({"key": 1, "n": 2})));
    assert_errors(&fleet, "a", &[("last", "`state_limit` of 100 bytes")]);

    fleet.done("table create t --key id").unwrap();
    fleet.done("index create t n --field n --type integer").unwrap();
    let file = "name = 'b'\n[operators]\nin = { kind = 'source', stream = 'rows' }
                put = { kind = 'sink', input = 'in', table = 't' }";
    fleet.start_flow(file).unwrap();
    fleet
        .append("rows", [r#"{"n":1}"#, r#"{"id":1,"n":"one"}"#, "7", r#"{"id":2,"n":2}"#])
        .unwrap();
    fleet.drain("b").unwrap();
    assert_eq!(fleet.done("table scan t").unwrap(), "{\"id\":2,\"n\":2}\n");
    assert_errors(
        &fleet,
        "b",
        &[("put", "no key"), ("put", "needs a whole number"), ("put", "not a JSON object")],
    );
}
