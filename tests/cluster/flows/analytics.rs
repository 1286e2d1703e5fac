//! Sessions, sets, rankings and outer joins through drains and updates.

use serde_json::json;

use super::*;

const BY_TIME: &str = ", time = 'record[0]', lateness = '1s'";

fn feed(fleet: &Fleet, records: Value) {
    fleet.append("f.in", records.as_array().unwrap().iter().map(Value::to_string)).unwrap();
    fleet.drain("f").unwrap();
}

#[test]
fn sessions_that_a_drain_has_given_are_replaced_when_they_grow_together() {
    let fleet = in_memory();
    fleet.done("table create visits --key window_start").unwrap();
    let operators = "last = { kind = 'aggregate', input = 'in', key = '1', gap = '10ms', values = { n = 'count()' } }
        put = { kind = 'sink', input = 'last', table = 'visits' }";
    fleet.start_flow(&flow("f", BY_TIME, operators)).unwrap();
    feed(&fleet, json!([[100], [120]]));
    assert_eq!(rows(&fleet, "visits").len(), 2);
    feed(&fleet, json!([[110], [5000]]));
    assert_eq!(
        (column(&fleet, "f.out", "n"), rows(&fleet, "visits").len()),
        (json!([1, 1, 0, 3, 1]), 2)
    );
}

#[test]
fn sets_are_kept_migrated_divided_and_reset() {
    let fleet = in_memory();
    let file = |values, more| {
        flow(
            "f",
            BY_TIME,
            &format!(
                "last = {{ kind = 'aggregate', input = 'in', key = '1', values = {{ {values} }}, {more} }}"
            ),
        )
    };
    let last = || json(&fleet, "f.out").pop().unwrap();
    fleet.start_flow(&file("a = 'count_distinct(record[1])', p = 'percentile(record[1], 0)', f = 'first(record[1])'", "chain = true")).unwrap();
    feed(&fleet, json!([[10, 3], [11, 4], [12, 3]]));
    update(
        &fleet,
        &file(
            "c = 'collect(record[1])', f = 'first(record[1])', p = 'percentile(record[1], 1)', a = 'count_distinct(record[1])'",
            "state = 'keep'",
        ),
        "",
    );
    feed(&fleet, json!([[13, 1]]));
    assert_eq!(last(), json!({"key": 1, "c": [1], "f": 3, "p": 4, "a": 3}));
    let values = "b = 'count_distinct(record[1])', f = 'first(record[1])'";
    update(
        &fleet,
        &file(values, r#"migrate = '{"b": state.a, "f": state.f * 10}', parallelism = 3"#),
        "--method restart",
    );
    feed(&fleet, json!([[14, 4], [15, 9]]));
    assert_eq!(last(), json!({"key": 1, "b": 4, "f": 30}));
    update(&fleet, &file(values, "state = 'reset', parallelism = 3"), "");
    feed(&fleet, json!([[16, 4]]));
    assert_eq!((last(), sorted(&fleet, "f.errors")), (json!({"key": 1, "b": 1, "f": 4}), vec![]));
}

#[test]
fn an_update_gives_state_a_ttl_and_a_ranking_another_count() {
    let fleet = in_memory();
    let file = |more| {
        flow(
            "f",
            BY_TIME,
            &format!(
                "last = {{ kind = 'top', input = 'in', key = 'record[1]', by = 'record[0]', {more} }}"
            ),
        )
    };
    fleet.start_flow(&file("count = 2")).unwrap();
    feed(&fleet, json!([[2000, "a"], [1999, "a"]]));
    let refusal = try_update(&fleet, &file("count = 3, state = 'keep'"), "").stderr;
    assert!(String::from_utf8(refusal).unwrap().contains("can only be reset"));
    update(&fleet, &file("count = 1, ttl = '1min', state = 'keep'"), "");
    feed(&fleet, json!([[2001, "a"], [900_000, "b"]]));
    let ranks = Value::from_iter(
        json(&fleet, "f.out").iter().map(|own| json!([own["key"], own["rank"], own["record"][0]])),
    );
    assert_eq!(
        ranks,
        json!([
            ["a", 1, 2000],
            ["a", 2, 1999],
            ["a", 1, 2001],
            ["a", 2, null],
            ["a", 1, null],
            ["b", 1, 900_000]
        ])
    );
}

#[test]
fn a_record_that_a_drain_has_given_without_a_match_is_taken_back_when_one_comes() {
    let fleet = in_memory();
    fleet.done("table create all --key key").unwrap();
    let operators = "sides = { kind = 'route', input = 'in', routes = { left = 'record[1] < 0', right = true } }
        pairs = { kind = 'join', type = 'full', left = 'sides.left', right = 'sides.right', key = 'abs(record[1])', within = '10ms' }
        last = { kind = 'aggregate', input = 'pairs', values = { n = 'count()', left = 'count(record.left)', right = 'count(record.right)' } }";
    fleet.start_flow(&flow("f", BY_TIME, operators)).unwrap();
    feed(&fleet, json!([[100, -1], [100, -2]]));
    feed(&fleet, json!([[110, 1], [111, 2]]));
    assert_eq!(
        json(&fleet, "f.out").pop().unwrap(),
        json!({"key": null, "n": 3, "left": 2, "right": 2})
    );
}
