//! The tests of values, expressions, windows and guests.

mod expressions;
mod guests;
mod json;
mod keys;
mod numbers;
mod orders;
mod patterns;
mod times;
mod upgrades;
mod windows;

use tailrace_flow_logic::{Expression, Scope, Value};

const RECORD: &str = r#"{"i": 7, "f": 1.5, "big": 18446744073709551615, "s": " Größe, a b ", "none": null,
    "l": [3, 1, 2], "o": {"z": 1, "a": [true]}, "t": "2015-05-17T10:05:03+02:00", "a-b": 1, "e": "\u00e9\n"}"#;

fn json(value: Value) -> String {
    let mut bytes = Vec::new();
    value.encode(&mut bytes, 1 << 20).unwrap();
    String::from_utf8(bytes).unwrap()
}

fn evaluate_on(record: &str, source: &str) -> Result<String, String> {
    let (expression, scope, mut bytes) =
        (Expression::compile(source, "record")?, Scope::default(), Vec::new());
    let record = Value::parse(record.as_bytes(), &scope)?;
    expression.evaluate(record, &scope)?.encode(&mut bytes, 1 << 20)?;
    Ok(String::from_utf8(bytes).unwrap())
}

fn evaluate(source: &str) -> Result<String, String> {
    evaluate_on(RECORD, source)
}

/// Each case is an expression, and the JSON that it gives for the record.
#[track_caller]
fn check(record: &str, cases: &[(&str, &str)]) {
    for &(source, expected) in cases {
        assert_eq!(evaluate_on(record, source).as_deref(), Ok(expected), "{source}");
    }
}

/// Each case is an expression, and a part of the fault that it gives for the record.
#[track_caller]
fn check_faults(record: &str, cases: &[(&str, &str)]) {
    for &(source, expected) in cases {
        let fault = evaluate_on(record, source).expect_err(source);
        assert!(fault.contains(expected), "{source}: {fault} lacks {expected}");
    }
}
