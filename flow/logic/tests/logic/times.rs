//! Timestamps, durations and the times of records.

use proptest::prelude::*;
use tailrace_flow_logic::TimeUnit::{Microseconds, Milliseconds, Nanoseconds, Seconds};
use tailrace_flow_logic::{Expression, Scope, Value};

use crate::{check, check_faults, json};

/// 2026-03-01T10:00:00Z
const TEN_MS: i64 = 1_772_359_200_000;

#[test]
fn a_time_is_read_as_other_programs_write_it() {
    for (text, after_ten_ms) in [
        ("2026-03-01 10:00:00", 0),
        ("2026-03-01t10:00:01z", 1000),
        ("2026-03-01T12:00:03+02:00", 3000),
        ("2026-03-01T10:00:04.123456789123Z", 4123),
        ("2026-03-01 10:00:06+00", 6000),
        ("2026-03-01 15:30:06.5+05:30", 6500),
        ("2026-03-01 10:53:28+00:53:28", 0),
        ("2026-03-01T05:00:07-0500", 7000),
        ("2026-03-01 10:00:08,123", 8123),
        ("2026-03-01 10:00:09 UTC", 9000),
        ("2026-03-01 11:00:09 +0100 CET", 9000),
        ("2026-03-01T11:00+01:00[Europe/Berlin]", 0),
        ("2026-03-01T10:01Z", 60_000),
        ("2026-03-01T09:59:60Z", 0),
        ("2026/03/01 10:00:00", 0),
        (" 2026-03-01\n", -36_000_000),
        ("2026-03-01 ", -36_000_000),
        ("20260301T100002Z", 2000),
        ("01/Mar/2026:11:00:02 +0100", 2000),
        ("[01/Mar/2026:10:00:02 +0000]", 2000),
        ("Sun, 01 Mar 2026 10:00:02 GMT", 2000),
        ("Sun, 1 Mar 2026 05:00:02 -0500", 2000),
        ("Sun Mar  1 10:00:02 2026", 2000),
        ("Sun Mar 01 10:00:02.25 2026 UTC", 2250),
        ("Sun Mar  1 10:00:02 UTC 2026", 2000),
    ] {
        let ms = TEN_MS + after_ten_ms;
        assert_eq!(Value::Text(text).event_time(None), Ok(ms), "{text}");
        check(&json(Value::Text(text)), &[("millis(timestamp(record))", &ms.to_string())]);
    }
}

#[test]
fn a_time_that_is_ambiguous_or_wrong_is_an_error() {
    for (text, cause) in [
        ("01/02/2024", "ambiguous"),
        ("1.2.2024 10:00", "ambiguous"),
        ("01-02-24", "ambiguous"),
        ("2026-03-01 10:00:00 IST", "ambiguous"),
        ("Sun, 01 Mar 2026 10:00:02 CET", "ambiguous"),
        ("2026-02-30", "not an RFC 3339 time"),
        ("2026-03-01 24:00:00", "not an RFC 3339 time"),
        ("2026-03-01 10:00:00 PM", "not an RFC 3339 time"),
        ("2026-03-01 10:00:00 GMT+2", "not an RFC 3339 time"),
        ("01 Mar 26 10:00:00", "not an RFC 3339 time"),
        ("Sun Mar  1 10:00:02 26", "not an RFC 3339 time"),
        ("0000-12-31", "outside the years"),
    ] {
        let fault = Value::Text(text).event_time(None).expect_err(text);
        assert!(fault.contains(cause), "{fault}");
    }
}

#[test]
fn a_number_counts_its_unit() {
    for (number, unit, ms) in [
        ("1772359200000", None, TEN_MS),
        ("1772359200000.5", None, TEN_MS),
        ("946684799", None, 946_684_799),
        ("-0.5", None, -1),
        ("1772359200", Some(Milliseconds), 1_772_359_200),
        ("1772359200", Some(Seconds), TEN_MS),
        ("1772359200.001", Some(Seconds), TEN_MS + 1),
        ("1772359200001999", Some(Microseconds), TEN_MS + 1),
        ("1772359200001999999", Some(Nanoseconds), TEN_MS + 1),
        ("-1", Some(Nanoseconds), -1),
    ] {
        assert_eq!(Value::number(number).unwrap().event_time(unit), Ok(ms), "{number}");
        assert_eq!(Value::Text(number).event_time(unit), Ok(ms), "{number}");
    }
    assert_eq!(Value::Float(1_772_359_200.001).event_time(Some(Seconds)), Ok(TEN_MS + 1));
    for number in
        ["1772359200", "1772359200.5", "1772359280000000", "1e300", &i128::MIN.to_string()]
    {
        for value in [Value::number(number).unwrap(), Value::Text(number)] {
            assert!(value.event_time(None).unwrap_err().contains("`time_unit`"), "{number}");
        }
    }
}

#[test]
fn the_parts_of_a_time_are_those_of_its_zone() {
    let parts =
        "FullYear Month Date DayOfMonth DayOfYear DayOfWeek Hours Minutes Seconds Milliseconds";
    let record = r#""2025-12-31T23:30:05.250Z""#;
    for (zone, expected) in [
        ("", "[2025,11,31,30,364,3,23,30,5,250]"),
        ("'Europe/Berlin'", "[2026,0,1,0,0,4,0,30,5,250]"),
        ("'+05:45'", "[2026,0,1,0,0,4,5,15,5,250]"),
        ("'-00:45'", "[2025,11,31,30,364,3,22,45,5,250]"),
    ] {
        let calls = Vec::from_iter(
            parts.split(' ').map(|part| format!("timestamp(record).get{part}({zone})")),
        );
        check(record, &[(&format!("[{}]", calls.join(",")), expected)]);
    }
    let day = r#"["2026-03-29T00:30:00+01:00", "2026-03-29T23:30:00+02:00"]"#;
    check(day, &[("record.map(t, timestamp(t).getDate('Europe/Berlin'))", "[29,29]")]);
    assert!(
        Expression::compile("record.getDate('Berlin')", "record").unwrap_err().contains("IANA")
    );
    check_faults(record, &[("timestamp(record).getDate('+2' + '5:00')", "not an offset")]);
}

#[test]
fn a_duration_is_read_as_cel_and_the_settings_write_it() {
    check(
        "null",
        &[(
            "['1h30m', '-1.5h', '+.5s', '0', '2 days 1min', '1µs', '12345678901ns'].map(text, duration(text))",
            r#"["5400s","-5400s","0.5s","0s","172860s","0.000001s","12.345678901s"]"#,
        )],
    );
    check_faults(
        "null",
        &[
            ("duration('')", "not a duration"),
            ("duration('5')", "not a duration"),
            ("duration('1h-5m')", "not a duration"),
            ("duration('300years')", "292 years"),
        ],
    );
}

proptest! {
    #[test]
    fn a_printed_time_or_duration_is_read_back_exactly(
        seconds in -62_135_596_800i128..253_402_300_800, ns in 0i128..1_000_000_000, span: i64, shift in 0u32..64,
    ) {
        let scope = Scope::default();
        for (value, source) in [
            (Value::Time(seconds * 1_000_000_000 + ns), "timestamp(string(record)) == record"),
            (Value::Span((span >> shift).into()), "duration(string(record)) == record"),
        ] {
            let expression = Expression::compile(source, "record").unwrap();
            prop_assert_eq!(expression.evaluate(value, &scope).and_then(Value::as_bool), Ok(true));
        }
    }

    #[test]
    fn any_text_is_a_time_in_range_or_a_fault(text in r"(2026-03-01|10:00|[0-9]{1,12}|[-+:/., TZé\[\]]|Mar|Sun|UTC){0,10}") {
        if let Ok(ms) = Value::Text(&text).event_time(None) {
            prop_assert!(Value::rfc3339(ms).is_ok());
        }
    }
}
