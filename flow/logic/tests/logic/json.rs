//! Reading and writing JSON, and the packed form.

use proptest::prelude::*;
use tailrace_flow_logic::{Scope, Value};

use crate::{RECORD, evaluate_on, json};

/// What is left of some bytes after they are parsed, if they are JSON.
fn parsed(json: &[u8]) -> Option<serde_json::Value> {
    let (scope, mut back) = (Scope::default(), Vec::new());
    let value = Value::parse(json, &scope).inspect_err(|why| assert!(!why.contains('\n'), "{why}"));
    value.ok()?.encode(&mut back, 1 << 20).unwrap();
    Some(serde_json::from_slice(&back).unwrap())
}

#[test]
fn a_record_is_read_as_serde_json_reads_it() {
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    let mut all = Vec::from([127, 128, 100_000].map(nested));
    all.extend(
        r#"-0 -0.0 01 1. .5 1e400 1e-400 18446744073709551616 -9223372036854775809 2.2250738585072011e-308
        "\ud800" "\ud83d\ude00" "\udc00\ud800" "\u0000" {"\n":1} {"a":1,} [1,] {} {}{} nul"#
            .split_whitespace()
            .map(String::from),
    );
    for json in all {
        assert_eq!(parsed(json.as_bytes()), serde_json::from_str(&json).ok(), "{json}");
    }
    assert!(parsed(nested(127).as_bytes()).is_some() && parsed(nested(128).as_bytes()).is_none());
}

proptest! {
    #[test]
    fn a_damaged_record_is_read_as_serde_json_reads_it(
        edits in prop::collection::vec((0..RECORD.len(), prop::sample::select(&b"\"\\u,:{}[]-+.e09 \n\0\x1f\xc3\xff"[..])), 1..3),
        length in 0..4 * RECORD.len(),
    ) {
        let mut json = RECORD.as_bytes().to_vec();
        edits.into_iter().for_each(|(at, byte)| json[at] = byte);
        json.truncate(length);
        prop_assert_eq!(parsed(&json), serde_json::from_slice(&json).ok());
    }

    #[test]
    fn numbers_and_text_come_back_as_they_were(integer: i64, float in -1e300..1e300, text: String) {
        let (json, scope, mut back) = (serde_json::json!([integer, float, text]).to_string(), Scope::default(), Vec::new());
        Value::parse(json.as_bytes(), &scope).unwrap().encode(&mut back, 1 << 20).unwrap();
        prop_assert_eq!(back, json.into_bytes());
    }
}

fn packed(value: Value) -> Vec<u8> {
    let mut bytes = b"before".to_vec();
    value.pack(&mut bytes, 1 << 20).unwrap();
    bytes.strip_prefix(b"before").unwrap().to_vec()
}

#[test]
fn a_packed_value_keeps_its_times() {
    let scope = Scope::default();
    let items = [Value::Span(-20), Value::Text("T1"), Value::Text("1970-01-01T00:00:00Z")];
    let fields = [("at", Value::Time(1_500_000_000)), ("more", Value::List(&items))];
    let bytes = packed(Value::Map(&fields));
    assert_eq!(bytes, b"\xff{\"at\":T1500000000,\"more\":[D-20,\"T1\",\"1970-01-01T00:00:00Z\"]}");
    assert!(!Value::is_json(&bytes) && Value::parse(&bytes, &scope).is_err());
    let back = Value::unpack(&bytes, &scope).unwrap();
    assert_eq!(back.equals(Value::Map(&fields), &scope), Ok(true));
    assert!(json(back).starts_with(r#"{"at":"1970-01-01T00:00:01.500Z","more":["-0.00000002s","#));
}

#[test]
fn a_value_without_times_is_packed_as_its_json() {
    let scope = Scope::default();
    let record = Value::parse(RECORD.as_bytes(), &scope).unwrap();
    assert_eq!(packed(record), json(record).into_bytes());
    assert!(Value::is_json(&packed(record)));
    for bad in [&b"T1"[..], b"\xff", b"\xffT", b"\xffT1.5", b"\xffT999999999999999999999999"] {
        assert!(Value::unpack(bad, &scope).is_err(), "{bad:?}");
    }
}

#[test]
fn the_limit_of_bytes_is_exact() {
    for value in [Value::Text("a\n"), Value::List(&[Value::Null, Value::Time(0)])] {
        let (length, mut buffer) = (packed(value).len(), vec![7]);
        assert!(value.pack(&mut buffer, length - 1).unwrap_err().contains("larger than"));
        assert_eq!(buffer, [7]);
        assert_eq!(value.pack(&mut buffer, length), Ok(()));
    }
}

#[test]
fn a_flaw_is_named_with_its_place() {
    let fault = evaluate_on(r#"{"a": 1 "b": 2}"#, "record").unwrap_err();
    assert_eq!(fault, "it is not JSON: expected `,` or `}` at byte 9");
}

proptest! {
    #[test]
    fn any_tokens_are_read_as_serde_json_reads_them(
        text in r#"([\[\]{},: \t\x0b]|"[ab]?"|"a":|"([a-z é]{0,20}|\\u[dD][89c]0[0g]|\\u00e9|\\[nx"/]|\x01){0,3}"?|-?[0-9]{0,3}(\.[0-9]?)?([eE][-+]?[0-9]{0,3})?|null|true|fals){0,7}"#,
    ) {
        prop_assert_eq!(parsed(text.as_bytes()), serde_json::from_str(&text).ok());
    }

    #[test]
    fn text_is_escaped_wherever_it_needs_to_be(text in r#"[a-zé]{0,40}["\\\x00\x1f \x7f]?[a-z]{0,20}"#) {
        let (written, scope) = (json(Value::Text(&text)), Scope::default());
        prop_assert_eq!(&written, &serde_json::to_string(&text).unwrap());
        prop_assert_eq!(Value::parse(written.as_bytes(), &scope).unwrap().equals(Value::Text(&text), &scope), Ok(true));
    }

    #[test]
    fn whatever_is_unpacked_can_be_encoded(text in r#"([\[\],]|[TD]-?[0-9]{0,42}|"é"){0,5}"#) {
        let (bytes, scope) = ([b"\xff", text.as_bytes()].concat(), Scope::default());
        if let Ok(value) = Value::unpack(&bytes, &scope) {
            prop_assert!(parsed(json(value).as_bytes()).is_some());
        }
    }
}

#[test]
fn a_flaw_after_a_tag_is_named_with_its_place() {
    let fault = Value::unpack(b"\xff[T1,D2 3]", &Scope::default()).unwrap_err();
    assert_eq!(fault, "it is not JSON: expected `,` or `]` at byte 8");
}

proptest! {
    #[test]
    fn a_float_is_written_as_serde_json_writes_it(
        any in prop::num::f64::NORMAL | prop::num::f64::SUBNORMAL | prop::num::f64::ZERO,
        digits in -99_999..99_999,
        exponent in -14..20,
    ) {
        for float in [any, -any, format!("{digits}e{exponent}").parse().unwrap()] {
            prop_assert_eq!(json(Value::Float(float)), serde_json::to_string(&float).unwrap());
        }
    }

    #[test]
    fn long_text_is_appended_whole(part in r#"[aé"\x01]{1,9}"#, count in 0..2000usize, before in 0..2000usize) {
        let (text, mut buffer) = (part.repeat(count), vec![7; before]);
        let expected = serde_json::to_vec(&text).unwrap();
        Value::Text(&text).encode(&mut buffer, expected.len()).unwrap();
        prop_assert_eq!(buffer, [vec![7; before], expected].concat());
    }
}

#[test]
fn a_number_is_kept_up_to_the_range_of_a_float() {
    let nines = |count| "9".repeat(count);
    let kept = "-0 0.0 0e999999999 1e-999999999 1.7976931348623157e308 -9223372036854775809";
    for number in kept.split(' ').map(String::from).chain([18, 19, 20, 39, 308].map(nines)) {
        assert_eq!(evaluate_on(&format!("[{number},1]"), "record"), Ok(format!("[{number},1]")));
    }
    let refused = "0e1000000000 1e-1000000000 1e-99999999999999999999 1.8e308 -1e99999999999";
    for number in refused.split(' ').map(String::from).chain([309, 5000].map(nines)) {
        assert!(evaluate_on(&number, "record").unwrap_err().contains("range"), "{number}");
    }
}
