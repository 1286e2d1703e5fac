//! Watermarks and windows: no pause, wrong clock or drain changes a result.

use serde_json::json;
use tailrace_harness::await_value;

use super::*;

const BY_T: &str = ", time = 'record.t'";
/// 2026-03-01T10:00:00Z
const START_MS: u64 = 1_772_359_200_000;

fn counting(terms: &str) -> String {
    format!("last = {{ kind = 'aggregate', input = 'in', values = {{ n = 'count()' }}, {terms} }}")
}

fn at(times: &[&str]) -> Vec<String> {
    times.iter().map(|time| json!({"t": time}).to_string()).collect()
}

fn await_counts(fleet: &Fleet, stream: &str, expected: Value) {
    await_value("the windows", || (column(fleet, stream, "n") == expected).then_some(())).unwrap();
}

fn await_idle(fleet: &Fleet, flow: &str) {
    fleet.await_flow(flow, "silence", |status| status.tasks.iter().all(|task| task.idle)).unwrap();
}

#[test]
fn a_source_that_wakes_makes_none_of_its_own_records_late_and_closes_windows_at_any_parallelism() {
    let fleet = in_memory();
    let operators = "\
        each = { kind = 'aggregate', input = 'in', key = 'record.u', window = '1m', values = { n = 'count()' } }
        last = { kind = 'aggregate', input = 'each', window = '1m', values = { n = 'sum(record.n)' } }";
    let source = format!("{BY_T}, idle = '20ms', parallelism = 3");
    fleet.start_flow(&flow("a", &source, operators)).unwrap();
    let tick = |second: u64| json!({"t": START_MS + 1000 * second, "u": second % 7}).to_string();
    for seconds in [0..600, 600..1200] {
        await_idle(&fleet, "a");
        fleet.append("a.in", seconds.map(tick)).unwrap();
    }
    // Only one of the source's tasks gets this.
    fleet.append("a.in", [tick(1200)]).unwrap();
    await_counts(&fleet, "a.out", json!(vec![60; 20]));
    assert_eq!(fleet.read("a.errors").unwrap(), [""; 0]);
}

#[test]
fn a_silent_source_holds_windows_open_and_the_status_names_it() {
    let fleet = in_memory();
    let operators = "\
        other = { kind = 'source', stream = 'other', time = 'record.t' }
        last = { kind = 'join', left = 'in', right = 'other', key = '1', window = '1h' }";
    fleet.start_flow(&flow("a", BY_T, operators)).unwrap();
    let morning = at(&["2026-03-01T08:01:00Z", "2026-03-01T09:01:00Z", "2026-03-01T10:01:00Z"]);
    fleet.append("a.in", &morning).unwrap();
    fleet.drain("a").unwrap();
    let status = fleet.flow_status("a").unwrap();
    assert_eq!(status.task("in").watermark.as_deref(), Some("2026-03-01T10:01:00Z"));
    assert_eq!(status.task("last").held_back_by.as_deref(), Some("other"));
    fleet.append("other", &morning).unwrap();
    fleet.drain("a").unwrap();
    assert_eq!((fleet.read("a.out").unwrap().len(), fleet.read("a.errors").unwrap().len()), (3, 0));
}

#[test]
fn windows_close_in_silence_on_the_logs_clock_or_where_a_source_advances() {
    let fleet = in_memory();
    let quiet = "\
        quiet = { kind = 'source', stream = 'quiet' }
        both = { kind = 'union', inputs = ['in', 'quiet'] }
        last = { kind = 'aggregate', input = 'both', window = '200ms', values = { n = 'count()' } }";
    let advancing = format!("{BY_T}, idle = '50ms', when_idle = 'advance'");
    let window = counting("window = '200ms'");
    let blank = quiet.replace("stream = 'quiet'", &format!("stream = 'quiet'{advancing}"));
    for (name, source, operators) in [
        ("a", "", &*window),
        ("b", "", quiet),
        ("c", &advancing, &window),
        ("d", &advancing, &blank),
    ] {
        fleet.start_flow(&flow(name, source, operators)).unwrap();
        fleet.append(&format!("{name}.in"), at(&["2026-03-01T10:00:00Z"])).unwrap();
        await_counts(&fleet, &format!("{name}.out"), json!([1]));
    }
}

#[test]
fn a_wrong_clock_makes_no_other_record_late_and_is_counted() {
    let fleet = in_memory();
    let times = [
        "2025-06-01T10:00:00Z",
        "2024-03-01T10:00:00Z",
        "2024-03-01T10:01:00Z",
        "2962-03-01T10:02:00Z",
        "2024-03-01T10:03:00Z",
        "2025-03-01T10:04:00Z",
        "2024-03-01T10:05:00Z",
        "2024-03-01T11:00:00Z",
    ];
    fleet.start_flow(&flow("a", BY_T, &counting("window = '1h'"))).unwrap();
    fleet.append("a.in", at(&times)).unwrap();
    await_counts(&fleet, "a.out", json!([4]));
    fleet.drain("a").unwrap();
    assert_eq!(column(&fleet, "a.out", "n"), json!([4, 1, 1, 1, 1]));
    let status = fleet.flow_status("a").unwrap();
    assert_eq!((status.task("in").ahead, status.task("in").errors), (3, 0));

    fleet
        .start_flow(&flow("b", &format!("{BY_T}, allow_future = true"), &counting("window = '1h'")))
        .unwrap();
    fleet.append("b.in", at(&["2962-03-01T10:00:00Z", "2962-03-01T11:00:00Z"])).unwrap();
    await_counts(&fleet, "b.out", json!([1]));
}

#[test]
fn a_late_record_is_in_none_of_its_sliding_windows() {
    let fleet = in_memory();
    let input = [r#"{"t": 1000}"#, r#"{"t": 2000}"#, r#"{"t": 1500}"#];
    outputs(&fleet, "a", BY_T, &counting("window = '2s', slide = '1s'"), &input);
    assert_eq!(column(&fleet, "a.out", "n"), json!([1, 2, 1]));
    assert_eq!(column(&fleet, "a.errors", "offset"), json!([2]));
}

#[test]
fn a_drain_keeps_its_windows_and_what_it_gives_is_replaced_downstream() {
    let fleet = in_memory();
    fleet.done("table create latest --key key").unwrap();
    fleet.done("table create few --key window_start").unwrap();
    let operators = "\
        hours = { kind = 'aggregate', input = 'in', key = '0', window = '1h', values = { n = 'count()' }, parallelism = 2 }
        each = { kind = 'sink', input = 'hours', stream = 'hours' }
        latest = { kind = 'sink', input = 'hours', table = 'latest' }
        small = { kind = 'filter', input = 'hours', where = 'record.n < 2' }
        few = { kind = 'sink', input = 'small', table = 'few' }
        last = { kind = 'aggregate', input = 'hours', window = '1d', values = { n = 'sum(record.n)', least = 'min(record.n)' } }";
    fleet.start_flow(&flow("a", &format!("{BY_T}, lateness = '1h'"), operators)).unwrap();
    let hours_in = |table| {
        Vec::from_iter(
            rows(&fleet, table).iter().map(|row| row.split('T').nth(1).unwrap()[..2].to_owned()),
        )
    };
    for (times, few, latest) in [
        (&["2026-03-01T10:00:00Z", "2026-03-01T11:00:00Z"][..], &["10", "11"][..], "11"),
        (&[], &["10", "11"], "11"),
        (&["2026-03-01T10:30:00Z"], &["11"], "11"),
        (&["2026-03-01T11:30:00Z", "2026-03-02T02:00:00Z"], &["02"], "02"),
    ] {
        fleet.append("a.in", at(times)).unwrap();
        fleet.drain("a").unwrap();
        assert!(hours_in("few") == few && hours_in("latest") == [latest], "{times:?}");
    }
    assert_eq!(column(&fleet, "hours", "n"), json!([1, 1, 2, 2, 1]));
    assert_eq!(column(&fleet, "a.out", "n"), json!([2, 3, 4, 1]));
    assert_eq!(column(&fleet, "a.out", "least"), json!([1, 1, 2, 1]));
}

#[test]
fn months_and_local_days_are_the_calendars_and_seconds_need_their_unit() {
    let fleet = in_memory();
    let bounds = |name: &str, source: &str, terms, input: &[String]| {
        outputs(
            &fleet,
            name,
            source,
            &counting(terms),
            &Vec::from_iter(input.iter().map(|text| &**text)),
        );
        let all = json(&fleet, &format!("{name}.out"));
        json!(Vec::from_iter(all.iter().map(|row| [
            &row["window_start"],
            &row["window_end"],
            &row["n"]
        ])))
    };
    let day = at(&["2026-03-29 00:30:00+01", "2026-03-29 23:30:00,5 +0200"]);
    assert_eq!(
        bounds("a", BY_T, "window = '1d', timezone = 'Europe/Berlin'", &day),
        json!([["2026-03-28T23:00:00Z", "2026-03-29T22:00:00Z", 2]])
    );
    let (march, seconds) = (
        json!([["2026-03-01T00:00:00Z", "2026-04-01T00:00:00Z", 1]]),
        [r#"{"t":1772359200}"#.into()],
    );
    assert_eq!(
        bounds("b", &format!("{BY_T}, time_unit = 's'"), "window = '1month'", &seconds),
        march
    );
    assert_eq!(bounds("c", BY_T, "window = '1month'", &seconds), json!([]));
    assert!(fleet.read("c.errors").unwrap()[0].contains("`time_unit`"));
}
