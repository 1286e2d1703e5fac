//! What each operator gives.

use serde_json::json;
use tailrace_harness::await_value;

use super::*;

const BY_T: &str = ", time = 'record.t'";

#[test]
fn records_are_filtered_routed_split_and_merged_and_those_untouched_keep_their_bytes() {
    let operators = "\
        some = { kind = 'filter', input = 'in', where = 'record.n != 0' }
        ways = { kind = 'route', input = 'some', routes = { large = 'record.n > 2.5', small = 'record.n > 0' } }
        each = { kind = 'flat-map', input = 'ways.large', to = '[record.n, record.n + 0.5]', parallelism = 3 }
        last = { kind = 'union', inputs = ['each', 'ways.small'] }";
    let input = [r#"{"n": 0}"#, r#"{ "n": 1.50 }"#, r#"{"n": 3}"#, r#"{"n": -1}"#];
    assert_eq!(outputs(&in_memory(), "a", "", operators, &input), ["3", "3.5", r#"{ "n": 1.50 }"#]);
}

#[test]
fn aggregates_skip_nulls_mix_integers_and_floats_and_slide() {
    let fleet = in_memory();
    let values = "values = { n = 'count()', some = 'count(record.v)', sum = 'sum(record.v)', \
                  min = 'min(record.v)', max = 'max(record.v)', mean = 'mean(record.v)' }";
    let input = [
        r#"{"t": 1000, "k": 1, "v": 2}"#,
        r#"{"t": 1999, "k": 1.0, "v": 0.5}"#,
        r#"{"t": 1500, "k": null, "v": null}"#,
        r#"{"t": 2000, "k": 1, "v": 7}"#,
    ];
    let operator =
        |terms| format!("last = {{ kind = 'aggregate', input = 'in', {terms}, {values} }}");
    outputs(
        &fleet,
        "a",
        BY_T,
        &operator("key = 'record.k', window = '1s', parallelism = 2"),
        &input,
    );
    let (first, second, third) =
        ("1970-01-01T00:00:01Z", "1970-01-01T00:00:02Z", "1970-01-01T00:00:03Z");
    let mut rows = json(&fleet, "a.out");
    rows.sort_by_key(|row| (row["n"].as_u64(), row["some"].as_u64()));
    assert_eq!(
        json!(rows),
        json!([
            {"key": null, "window_start": first, "window_end": second, "n": 1, "some": 0, "sum": null, "min": null, "max": null, "mean": null},
            {"key": 1, "window_start": second, "window_end": third, "n": 1, "some": 1, "sum": 7, "min": 7, "max": 7, "mean": 7.0},
            {"key": 1, "window_start": first, "window_end": second, "n": 2, "some": 2, "sum": 2.5, "min": 0.5, "max": 2, "mean": 1.25},
        ])
    );
    let sums =
        |name| json!(Vec::from_iter(json(&fleet, name).iter().map(|row| row["sum"].clone())));
    outputs(&fleet, "b", BY_T, &operator("window = '2s', slide = '1s'"), &input);
    assert_eq!(sums("b.out"), json!([2.5, 9.5, 7]));
    outputs(&fleet, "c", "", &operator("key = 'record.k'"), &input);
    assert_eq!(sums("c.out"), json!([2, 2.5, null, 9.5]));
}

#[test]
fn a_join_pairs_all_of_a_key_or_only_those_of_one_window_and_null_with_nothing() {
    let fleet = in_memory();
    let operators = |window| {
        format!(
            "sides = {{ kind = 'route', input = 'in', routes = {{ l = 'has(record.l)', r = true }} }}
             pairs = {{ kind = 'join', left = 'sides.l', right = 'sides.r', left_key = 'record.l', right_key = 'record.r'{window} }}
             last = {{ kind = 'map', input = 'pairs', to = '[record.key, record.left.t, record.right.t]' }}"
        )
    };
    let input = [
        (1, "l", "1"),
        (2, "r", "1"),
        (3, "r", "2"),
        (4, "l", "null"),
        (5, "r", "null"),
        (12, "r", "1.0"),
    ];
    let input = input.map(|(time, side, key)| format!(r#"{{"t": {time}, "{side}": {key}}}"#));
    let input = input.each_ref().map(String::as_str);
    assert_eq!(
        outputs(&fleet, "a", BY_T, &operators(", parallelism = 2"), &input),
        ["[1,1,12]", "[1,1,2]"]
    );
    assert_eq!(outputs(&fleet, "b", BY_T, &operators(", window = '10ms'"), &input), ["[1,1,2]"]);
}

#[test]
fn a_window_fires_when_the_watermark_passes_it_and_a_silent_source_holds_none_back() {
    let fleet = in_memory();
    let operators = "\
        other = { kind = 'source', stream = 'silent', idle = '200ms' }
        both = { kind = 'union', inputs = ['in', 'other'] }
        last = { kind = 'aggregate', input = 'both', window = '1s', values = { n = 'count()' } }";
    fleet.start_flow(&flow("a", ", time = 'record', lateness = '500ms'", operators)).unwrap();
    fleet.append("a.in", ["100", "1499", "900", "1500"]).unwrap();
    let fired = await_value("a window", || json(&fleet, "a.out").pop()).unwrap();
    assert_eq!((&fired["window_end"], &fired["n"]), (&json!("1970-01-01T00:00:01Z"), &json!(2)));

    fleet.append("a.in", ["999"]).unwrap();
    fleet.drain("a").unwrap();
    let [late] = &json(&fleet, "a.errors")[..] else { panic!("one is late") };
    assert!(
        late["reason"].as_str().unwrap().starts_with("it is late") && late["record"] == 999,
        "{late}"
    );
    // A drain has given the second early, and its next result is the whole total.
    fleet.append("a.in", ["1600"]).unwrap();
    fleet.drain("a").unwrap();
    assert_eq!(
        Vec::from_iter(json(&fleet, "a.out").iter().map(|row| row["n"].as_u64().unwrap())),
        [2, 2, 3]
    );
}

#[test]
fn a_table_source_starts_from_the_rows_and_goes_on_with_their_changes() {
    let fleet = in_memory();
    let put = |row: &str| fleet.done(&format!("table put t {row}")).unwrap();
    fleet.done("table create t --key id --tablets 3").unwrap();
    put(r#"{"id":"a","n":1}"#);
    let file = |name, from| {
        format!(
            "name = '{name}'\n[operators]\nin = {{ kind = 'source', table = 't', from = '{from}' }}
             out = {{ kind = 'sink', input = 'in', stream = '{name}', key = 'record.key' }}"
        )
    };
    fleet.start_flow(&file("all", "beginning")).unwrap();
    fleet.start_flow(&file("new", "end")).unwrap();
    put(r#"{"id":"a","n":2}"#);
    fleet.done("table delete t a").unwrap();
    let rows = |name| {
        fleet.drain(name).unwrap();
        json!(Vec::from_iter(json(&fleet, name).iter().map(|change| change["row"]["n"].clone())))
    };
    assert_eq!((rows("all"), rows("new")), (json!([1, 2, null]), json!([2, null])));
    assert!(
        fleet
            .done("read new --key-separator =")
            .unwrap()
            .starts_with(r#"a={"key":"a","version":2,"#)
    );
}
