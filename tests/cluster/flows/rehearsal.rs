//! `flow test`, and through it what the operators give for plain cases.

use std::fs;
use std::process::Command;

use serde_json::json;

use super::*;

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/web-log");

fn attempt(arguments: &[&str]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_tailrace"))
        .args(["flow", "test"])
        .args(arguments)
        .env("TAILRACE_CLUSTER", "127.0.0.1:1")
        .output()
        .unwrap()
}

/// These fields of each line that is JSON.
fn fields(text: &[u8], pointers: &str) -> Value {
    let records =
        str::from_utf8(text).unwrap().lines().filter_map(|line| line.parse::<Value>().ok());
    records
        .map(|record| {
            Value::from_iter(pointers.split(' ').map(|pointer| record.pointer(pointer).cloned()))
        })
        .collect()
}

/// On records `[time, key, value]`.
fn run(operators: &str, input: Value) -> Output {
    let dir = tempfile::tempdir().unwrap();
    let [file, records] =
        ["flow.toml", "records"].map(|name| dir.path().join(name).display().to_string());
    fs::write(&file, flow("f", ", time = 'record[0]'", operators)).unwrap();
    fs::write(
        &records,
        String::from_iter(input.as_array().unwrap().iter().map(|record| format!("{record}\r\n\n"))),
    )
    .unwrap();
    attempt(&[&file, "--input", &format!("f.in={records}")])
}

#[test]
fn the_web_log_examples_give_their_answers() {
    for (name, pointers, expected) in [
        (
            "visits",
            "/key /hits /exit",
            json!([
                ["bob", 1, "/menu"],
                ["ann", 4, "/order"],
                ["eve", 1, "/admin"],
                ["ann", 1, "/menu"],
                ["bob", 1, "/"]
            ]),
        ),
        (
            "top-paths",
            "/rank /path",
            json!([
                [1, "/menu"],
                [2, "/"],
                [3, "/manu"],
                [1, "/order"],
                [1, "/admin"],
                [2, "/menu"],
                [1, "/"]
            ]),
        ),
        ("hourly-load", "/clients /p95", json!([[2, 2060], [1, 128], [2, 2060], [1, 510]])),
        (
            "dead-ends",
            "/left/path /right/path",
            json!([["/manu", "/"], ["/manu", "/menu"], ["/admin", null]]),
        ),
        (
            "daily-totals",
            "/window_start /hits",
            json!([
                ["2026-02-28T05:00:00Z", 5],
                ["2026-03-01T05:00:00Z", 2],
                ["2026-03-02T05:00:00Z", 1]
            ]),
        ),
        ("new-clients", "/client", json!([["ann"], ["bob"], ["eve"], ["bob"]])),
    ] {
        let output = attempt(&[
            &format!("{EXAMPLES}/{name}.toml"),
            "--input",
            &format!("requests={EXAMPLES}/requests.jsonl"),
        ]);
        assert_eq!(
            (fields(&output.stdout, pointers), fields(&output.stderr, "/reason")),
            (expected, json!([])),
            "{name}"
        );
    }
}

#[test]
fn a_record_behind_the_watermark_bridges_open_sessions_and_is_late_only_for_a_closed_one() {
    let operator = "last = { kind = 'aggregate', input = 'in', key = 'record[1]', gap = '10ms', values = { all = 'collect(record[2])', kinds = 'count_distinct(record[2])' } }";
    let output = run(
        operator,
        json!([
            [100, "a", 7],
            [110, "a", "7"],
            [105, "a", null],
            [121, "a", 1],
            [115, "a", 2],
            [300, "a", 3],
            [295, "a", 4],
            [125, "a", 5]
        ]),
    );
    assert_eq!(
        fields(&output.stdout, "/all /kinds"),
        json!([[[7, "7"], 1], [[1], 1], [[4, 3], 2]])
    );
    assert_eq!(fields(&output.stderr, "/record/0"), json!([[115], [125]]));
}

#[test]
fn a_ranking_after_a_running_count_has_each_key_once() {
    let operators = "counts = { kind = 'aggregate', input = 'in', key = 'record[1]', values = { n = 'count()' } }
        last = { kind = 'top', input = 'counts', by = 'record.n', count = 2 }";
    let output = run(operators, json!([[1, "b"], [2, "b"], [3, "a"], [4, "a"], [5, "a"]]));
    assert_eq!(
        fields(&output.stdout, "/rank /record/key /record/n"),
        json!([[1, "b", 1], [1, "b", 2], [2, "a", 1], [1, "a", 2], [2, "b", 2], [1, "a", 3]])
    );
}

#[test]
fn a_ranking_orders_numbers_text_and_lists_and_skips_nulls() {
    let operator = "last = { kind = 'top', input = 'in', by = 'record[2]', count = 9, window = '1s', order = 'ascending' }";
    let values = json!([[1, 2], "b", 10, null, "9", -1.5, [1], -20, 0, "ab"]);
    let input = values.as_array().unwrap().iter().map(|value| json!([1, 0, value])).collect();
    assert_eq!(
        fields(&run(operator, input).stdout, "/record/2"),
        json!([[-20], [-1.5], [0], ["9"], [10], ["ab"], ["b"], [[1]], [[1, 2]]])
    );
}

#[test]
fn a_placeholder_ranks_behind_all_numbers() {
    let ranks = |by: &str, values: Value| {
        let operator = format!(
            "last = {{ kind = 'top', input = 'in', by = '{by}', count = 9, window = '1s' }}"
        );
        let input = values.as_array().unwrap().iter().map(|value| json!([1, 0, value])).collect();
        fields(&run(&operator, input).stdout, "/record/2")
    };
    assert_eq!(
        ranks("record[2]", json!(["-", -5, true, "10", 9])),
        json!([["10"], [9], [-5], ["-"], [true]])
    );
    assert_eq!(ranks("[record[2], 1]", json!(["", 1, "-", 2])), json!([[2], [1], ["-"], [""]]));
}

#[test]
fn a_wrong_clock_costs_no_later_record_of_its_key() {
    let operator = "last = { kind = 'distinct', input = 'in', key = '1', ttl = '1h' }";
    let times = [1000, 2000, 9_000_000_000_000_i64, 3000, 8_000_000, 8_000_001];
    let passed =
        fields(&run(operator, times.iter().map(|time| json!([time])).collect()).stdout, "/0");
    assert_eq!(passed, json!([[1000], [times[2]], [3000], [8_000_000]]));
}

#[test]
fn state_starts_afresh_once_its_ttl_has_passed() {
    let operator = "last = { kind = 'aggregate', input = 'in', key = 'record[1]', ttl = '100ms', values = { n = 'count()' } }";
    let output = run(
        operator,
        json!([[1000, "a"], [1099, "a"], [1199, "a"], [1150, "b"], [2000, "a"], [1200, "b"]]),
    );
    assert_eq!(
        (fields(&output.stdout, "/n"), fields(&output.stderr, "/record/0")),
        (json!([[1], [2], [1], [1], [1]]), json!([[1200]]))
    );
}

#[test]
fn tables_are_read_from_files_and_printed_as_they_are_in_the_end() {
    let dir = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| {
        fs::write(dir.path().join(name), text)
            .map(|()| dir.path().join(name).display().to_string())
            .unwrap()
    };
    let operators = "menu = { kind = 'source', table = 'menu' }
        last = { kind = 'join', type = 'left', left = 'in', right = 'menu', left_key = 'record', right_key = 'record.key' }
        sums = { kind = 'aggregate', input = 'last', key = 'record.key', values = { paid = 'sum(record.right.row.price)' } }
        put = { kind = 'sink', input = 'sums', table = 'sums' }";
    let file = write("f.toml", &flow("f", "", operators));
    let inputs = [
        format!("f.in={}", write("in", "\"tea\"\n\"pie\"\n\"tea\"")),
        format!("menu={}", write("menu", r#"{"dish": "tea", "price": 2}"#)),
    ];
    let all = [
        &file,
        "--key",
        "menu=dish",
        "--key",
        "sums=key",
        "--input",
        &inputs[0],
        "--input",
        &inputs[1],
    ];
    assert_eq!(
        fields(&attempt(&all).stdout, "/table /value/key /value/paid"),
        json!([
            [null, "tea", null],
            [null, "pie", null],
            [null, "tea", null],
            ["sums", "pie", null],
            ["sums", "tea", 4]
        ])
    );
    for (count, remedy) in [(3, "--key sums=FIELD"), (7, "--input menu=FILE")] {
        assert!(String::from_utf8(attempt(&all[..count]).stderr).unwrap().contains(remedy));
    }
}

#[test]
fn settings_that_could_give_no_right_result_are_refused_with_a_remedy() {
    for (operator, cause) in [
        ("kind = 'join', left = 'in', right = 'in', key = 'record', type = 'left'", "within = "),
        (
            "kind = 'aggregate', input = 'in', gap = '1s', window = '1s', values = { n = 'count()' }",
            "only one of",
        ),
        (
            "kind = 'aggregate', input = 'in', values = { n = 'percentile(record, 95)' }",
            "from 0 to 1",
        ),
        (
            "kind = 'aggregate', input = 'in', gap = '1s', standby = 'upstream', values = { n = 'count()' }",
            "passive",
        ),
        ("kind = 'top', input = 'in', by = 'record', count = 3, parallelism = 2", "needs a `key`"),
        (
            "kind = 'top', input = 'n', by = 'record.n', count = 3, window = '1d' }\nn = { kind = 'aggregate', input = 'in', values = { n = 'count()' }",
            "the same `window`",
        ),
    ] {
        let stderr =
            String::from_utf8(run(&format!("last = {{ {operator} }}"), json!([])).stderr).unwrap();
        assert!(stderr.contains(cause), "{stderr}");
    }
}
