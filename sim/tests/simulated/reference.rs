//! The checker of flows, on inputs whose results are worked out here: it takes those, and no others.

use serde_json::{Value, json};
use tailrace_sim::flows::{Appended, Change, FlowFile, Input, Recovery, Written, check};

const TIMED: &str = "a = { kind = 'source', stream = 'a', time = 'record', lateness = '10ms' }";
const WINDOW: &str = "kind = 'aggregate', window = '40ms', values = { n = 'count()' }";
const TABLE: &str = "t = { kind = 'source', table = 't' }";
const STREAM_SINK: &str = "out = { kind = 'sink', input = 'last', stream = 'f.out' }";
const DAY_MS: i64 = 86_400_000;

fn flow(operators: &[&str]) -> FlowFile {
    let text = format!("name = 'f'\n[operators]\n{}", operators.join("\n"));
    FlowFile { name: "f".into(), text, recovery: Recovery::Precise }
}

/// The stream `a` has the odd positions, and is appended on day 10. The table `t` has the even ones from 2.
fn input(records: &[i64], changes: &[(&str, Option<Value>)]) -> Input {
    let records = (1..).step_by(2).zip(records).map(|(position, record)| Appended {
        position,
        appended_ms: 10 * DAY_MS,
        text: record.to_string(),
    });
    let changes = (2..).step_by(2).zip(changes).map(|(position, (key, row))| Change {
        position,
        key: (*key).into(),
        version: position,
        row: row.as_ref().map(Value::to_string),
    });
    Input {
        streams: [("a".into(), records.collect())].into(),
        tables: [("t".into(), changes.collect())].into(),
        start: 0,
    }
}

fn written(output: &[Value], errors: &[Value]) -> Written {
    let texts = |all: &[Value]| all.iter().map(Value::to_string).collect();
    Written { output: texts(output), errors: texts(errors), drains: 1, ..Written::default() }
}

/// The result of the window that starts at this millisecond.
fn window(start: u32, count: u32) -> Value {
    let time = |ms| format!("1970-01-01T00:00:00.{ms:03}Z");
    json!({ "key": null, "window_start": time(start), "window_end": time(start + 40), "n": count })
}

fn late(time: i64) -> Value {
    json!({ "operator": "last", "reason": "it is late", "record": time })
}

fn windows() -> FlowFile {
    flow(&[TIMED, &format!("last = {{ input = 'a', {WINDOW} }}"), STREAM_SINK])
}

#[test]
fn each_kind_of_recovery_is_allowed_only_its_own_faults() {
    let copy = flow(&["last = { kind = 'source', stream = 'a' }", STREAM_SINK]);
    let amnesia = json!({ "operator": "last", "reason": "amnesia" });
    for (output, error, verdicts) in [
        (&[2, 1][..], None, [true, true, true]),
        (&[1, 2, 2], None, [false, true, false]),
        (&[1], None, [false, false, false]),
        (&[1], Some(amnesia), [false, false, true]),
        (&[1, 2, 3], None, [false, false, false]),
        (&[1, 2], Some(late(1)), [false, false, false]),
    ] {
        let own =
            written(&Vec::from_iter(output.iter().map(|number| json!(number))), error.as_slice());
        let passes = |recovery| {
            check(&FlowFile { recovery, ..copy.clone() }, &input(&[1, 2], &[]), &own).is_ok()
        };
        let kinds = [Recovery::Precise, Recovery::Rollback, Recovery::Gap];
        assert_eq!(kinds.map(passes), verdicts, "{own:?}");
    }
}

#[test]
fn a_late_record_is_counted_or_an_error_and_no_other_is_late() {
    for (counts, errors, is_right) in [
        ([3, 1], vec![], true),
        ([2, 1], vec![late(43)], true),
        ([3, 1], vec![late(43)], false),
        ([2, 1], vec![], false),
        ([2, 1], vec![late(42)], false),
    ] {
        let own = written(&[window(40, counts[0]), window(120, counts[1])], &errors);
        let verdict = check(&windows(), &input(&[41, 42, 130, 43], &[]), &own);
        assert_eq!(verdict.is_ok(), is_right, "{own:?}: {verdict:?}");
    }
}

#[test]
fn a_wrong_clock_excuses_no_late_record() {
    for (days, date) in [(5, "1970-01-06"), (365, "1971-01-01")] {
        let [start, end] = [40, 80].map(|ms| format!("{date}T00:00:00.0{ms}Z"));
        let ahead = json!({ "key": null, "window_start": start, "window_end": end, "n": 1 });
        let input = input(&[41, 42, days * DAY_MS + 50, 43], &[]);
        let right = written(&[window(40, 3), ahead.clone()], &[]);
        assert_eq!(check(&windows(), &input, &right), Ok(()));
        assert!(check(&windows(), &input, &written(&[window(40, 2), ahead], &[late(43)])).is_err());
    }
}

#[test]
fn the_results_of_drains_have_to_lead_up_to_the_total() {
    for (counts, mistake) in [
        (&[1, 2, 4][..], None),
        (&[1, 3], Some("not the total")),
        (&[4, 4], Some("given twice")),
        (&[2, 1, 4], Some("goes down")),
        (&[1, 2, 3, 4], Some("more results than drains")),
    ] {
        let output = Vec::from_iter(counts.iter().map(|&count| window(40, count)));
        let own = Written { drains: 3, ..written(&output, &[]) };
        match (check(&windows(), &input(&[41, 42, 43, 44], &[]), &own), mistake) {
            (Err(why), Some(mistake)) => assert!(why.contains(mistake), "{why}"),
            (verdict, _) => assert_eq!(verdict.is_ok(), mistake.is_none(), "{counts:?}"),
        }
    }
}

#[test]
fn an_aggregate_over_a_table_has_to_follow_each_change() {
    let aggregate = "last = { kind = 'aggregate', input = 't', key = 'record.row[0]', \
                     values = { n = 'count()', most = 'max(record.row[1])' } }";
    let view = flow(&[
        TABLE,
        aggregate,
        STREAM_SINK,
        "put = { kind = 'sink', input = 'last', table = 'v' }",
    ]);
    let (number, text, moved) = (json!([7, 5]), json!(["7", 1]), json!([8, 5]));
    let input =
        input(&[], &[("x", Some(number)), ("y", Some(text)), ("x", Some(moved)), ("y", None)]);
    let results = [
        json!({ "key": 7, "n": 1, "most": 5 }),
        json!({ "key": 7, "n": 2, "most": 5 }),
        json!({ "key": "7", "n": 1, "most": 1 }),
        json!({ "key": 8, "n": 1, "most": 5 }),
        json!({ "key": "7", "n": 0, "most": null }),
    ];
    let rows = [("8".into(), results[3].to_string())].into();
    let right = Written { rows, ..written(&results, &[]) };
    assert_eq!(check(&view, &input, &right), Ok(()));
    for skipped in 0..results.len() {
        let mut wrong = right.clone();
        wrong.output.remove(skipped);
        assert!(check(&view, &input, &wrong).is_err(), "{wrong:?}");
    }
    let mut undeleted = right;
    undeleted.rows.insert("7".into(), results[2].to_string());
    assert!(check(&view, &input, &undeleted).is_err());
}

#[test]
fn a_record_has_to_meet_the_row_of_its_position_or_of_the_flows_start() {
    let join = "pairs = { kind = 'join', left = 'a', right = 't', left_key = '7', right_key = 'record.key' }";
    let map = "last = { kind = 'map', input = 'pairs', to = '[record.left, record.right.row]' }";
    let lookup = flow(&[TIMED, TABLE, join, map, STREAM_SINK]);
    let changes = [("7", Some(json!("old"))), ("7", Some(json!("new"))), ("7", None)];
    let from_empty = written(&[json!([3, "old"]), json!([5, "new"])], &[]);
    let from_late = written(&[json!([1, "new"]), json!([3, "new"]), json!([5, "new"])], &[]);
    for (start, right, wrong) in [(0, &from_empty, &from_late), (5, &from_late, &from_empty)] {
        let input = Input { start, ..input(&[1, 3, 5, 7], &changes) };
        assert_eq!(check(&lookup, &input, right), Ok(()));
        assert!(check(&lookup, &input, wrong).is_err());
    }
}
