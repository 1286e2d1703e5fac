//! A table's source stands for its current rows.

use serde_json::json;
use tailrace_harness::await_value;

use super::*;
use crate::support::assert_fails;

/// With the table `stock`, and `view` for a sink.
fn with_tables() -> Fleet {
    let fleet = in_memory();
    fleet.done("table create stock --key sku --tablets 3").unwrap();
    fleet.done("table create view --key key").unwrap();
    fleet
}

fn file(operators: &str) -> String {
    format!("name = 'a'\n[operators]\nin = {{ kind = 'source', table = 'stock' }}\n{operators}")
}

/// A row is put, and a key deleted. Then the flow is drained.
fn change(fleet: &Fleet, changes: &[Value]) {
    for change in changes {
        match change {
            Value::String(key) => fleet.done(&format!("table delete stock {key}")).unwrap(),
            row => fleet.done(&format!("table put stock {row}")).unwrap(),
        };
    }
    fleet.drain("a").unwrap();
}

fn item(sku: &str, room: &str, units: impl Into<Value>) -> Value {
    json!({"sku": sku, "room": room, "units": units.into()})
}

fn by_room(filter: &str, terms: &str) -> String {
    file(&format!(
        "some = {{ kind = 'filter', input = 'in', where = '{filter}' }}
         rooms = {{ kind = 'aggregate', input = 'some', key = 'record.row.room'{terms}, \
                    values = {{ n = 'count()', sum = 'sum(record.row.units)', max = 'max(record.row.units)' }} }}
         put = {{ kind = 'sink', input = 'rooms', table = 'view' }}
         out = {{ kind = 'sink', input = 'rooms', stream = 'a.out' }}"
    ))
}

fn group(room: &str, n: u32, sum: &str, max: &str) -> String {
    format!(r#"{{"key":"{room}","n":{n},"sum":{sum},"max":{max}}}"#)
}

#[test]
fn an_aggregate_is_over_the_current_rows_and_gives_each_new_result_once() {
    let fleet = with_tables();
    fleet.start_flow(&by_room("true", "")).unwrap();
    let stock = [item("lamp", "hall", 10), item("rug", "hall", 5)];
    for _ in 0..2 {
        change(&fleet, &stock);
        assert_eq!(rows(&fleet, "view"), [group("hall", 2, "15", "10")]);
    }
    change(&fleet, &[item("lamp", "hall", 1e30), item("lamp", "attic", 2)]);
    assert_eq!(rows(&fleet, "view"), [group("attic", 1, "2", "2"), group("hall", 1, "5", "5")]);
    change(&fleet, &[json!("rug")]);
    assert_eq!(rows(&fleet, "view"), [group("attic", 1, "2", "2")]);
    let hall = json(&fleet, "a.out").into_iter().filter(|result| result["key"] == "hall");
    assert_eq!(
        json!(Vec::from_iter(hall.map(|result| json!([result["n"], result["sum"]])))),
        json!([[1, 10], [2, 15], [2, 1e30], [1, 5], [0, null]])
    );
    assert_eq!(fleet.read("a.errors").unwrap(), [""; 0]);
}

#[test]
fn a_row_is_taken_back_by_what_it_has_contributed_and_a_reset_reads_the_table_again() {
    let fleet = with_tables();
    for row in [item("lamp", "hall", 10), item("rug", "hall", 5), item("box", "attic", 1)] {
        fleet.done(&format!("table put stock {row}")).unwrap();
    }
    fleet.start_flow(&by_room("true", "")).unwrap();
    change(&fleet, &[]);
    assert_eq!(fleet.read("a.out").unwrap().len(), 2);
    let large = "record.row.units > 7";
    update(&fleet, &by_room(large, ", state = 'keep'"), "");
    change(&fleet, &[json!("rug")]);
    assert_eq!(rows(&fleet, "view"), [group("attic", 1, "1", "1"), group("hall", 1, "10", "10")]);

    assert_fails(
        &try_update(&fleet, &by_room(large, ", migrate = 'state'"), ""),
        1,
        "cannot be migrated",
    );
    update(&fleet, &by_room(large, ", state = 'reset'"), "");
    change(&fleet, &[item("bed", "hall", 8)]);
    assert_eq!(rows(&fleet, "view"), [group("hall", 2, "18", "10")]);
}

#[test]
fn the_rows_of_one_tablet_give_their_result_without_a_drain_and_a_reset_from_the_end_deletes_none()
{
    let fleet = in_memory();
    fleet.done("table create stock --key sku --tablets 1").unwrap();
    fleet.done("table create view --key key").unwrap();
    fleet.done(&format!("table put stock {}", item("lamp", "hall", 10))).unwrap();
    fleet.start_flow(&by_room("true", "")).unwrap();
    let expected = [group("hall", 1, "10", "10")];
    await_value("the view", || (rows(&fleet, "view") == expected).then_some(())).unwrap();
    fleet.done("flow reset a --from end").unwrap();
    change(&fleet, &[]);
    assert_eq!(rows(&fleet, "view"), expected);
}

#[test]
fn reading_a_table_again_changes_neither_a_backlogs_rows_nor_what_a_drain_has_given() {
    let fleet = with_tables();
    let operators = |more: &str| {
        file(&format!(
            "orders = {{ kind = 'source', stream = 'orders', time = '0' }}
             pairs = {{ kind = 'join', left = 'orders', right = 'in', left_key = 'record', right_key = 'record.key' }}
             out = {{ kind = 'sink', input = 'pairs', stream = 'a.out', key = 'record.right.row.units' }}
             hourly = {{ kind = 'aggregate', input = 'orders', key = 'record', window = '1h', values = {{ n = 'count()' }} }}
             known = {{ kind = 'join', left = 'hourly', right = 'in', key = 'record.key' }}
             all = {{ kind = 'aggregate', input = 'known', key = '0', values = {{ n = 'sum(record.left.n)' }} }}
             put = {{ kind = 'sink', input = 'all', table = 'view' }}\n{more}"
        ))
    };
    let order = || fleet.append("orders", [r#""lamp""#]).unwrap();
    fleet.start_flow(&operators("")).unwrap();
    change(&fleet, &[item("lamp", "hall", 2)]);
    order();
    change(&fleet, &[]);
    fleet.done("flow stop a").unwrap();
    order();
    fleet.done(&format!("table put stock {}", item("lamp", "hall", 3))).unwrap();
    fleet.done("table create copy --key key").unwrap();
    update(
        &fleet,
        &operators("copy = { kind = 'sink', input = 'in', table = 'copy' }"),
        "--method restart",
    );
    fleet.done("flow resume a").unwrap();
    change(&fleet, &[]);
    let pairs = fleet.done("read a.out --key-separator =").unwrap();
    assert_eq!(Vec::from_iter(pairs.lines().map(|pair| &pair[..1])), ["2", "2"]);
    assert_eq!(
        (rows(&fleet, "view"), rows(&fleet, "copy").len()),
        (vec![r#"{"key":0,"n":2}"#.into()], 1)
    );
}

#[test]
fn with_idle_a_tablet_without_changes_holds_no_window_open() {
    let fleet = with_tables();
    let operators = "\
        in = { kind = 'source', table = 'stock', as = 'changes', time = 'record.row.units', idle = '50ms' }
        seconds = { kind = 'aggregate', input = 'in', window = '1s', values = { n = 'count()' } }
        out = { kind = 'sink', input = 'seconds', stream = 'a.out' }";
    fleet.start_flow(&format!("name = 'a'\n[operators]\n{operators}")).unwrap();
    for time in [1000, 1001, 2000] {
        fleet.done(&format!("table put stock {}", item("lamp", "", time))).unwrap();
    }
    await_value("the window", || (column(&fleet, "a.out", "n") == json!([2])).then_some(()))
        .unwrap();
}

#[test]
fn a_sink_gets_only_the_rows_that_a_table_has_at_the_start_or_at_a_reset() {
    let fleet = with_tables();
    let copy = |units| {
        file(&format!(
            r#"rooms = {{ kind = 'map', input = 'in', to = '{{"key": record.row.room, "n": {units}}}' }}
               put = {{ kind = 'sink', input = 'rooms', table = 'view' }}"#
        ))
    };
    for row in [
        item("lamp", "hall", 1),
        item("rug", "hall", 2),
        item("rug", "attic", 3),
        item("box", "shed", "x"),
    ] {
        fleet.done(&format!("table put stock {row}")).unwrap();
    }
    fleet.done("table delete stock box").unwrap();
    fleet.done(r#"table put view {"key":"shed"}"#).unwrap();
    let expected = |attic, hall| {
        [
            json!({"key": "attic", "n": attic}),
            json!({"key": "hall", "n": hall}),
            json!({"key": "shed"}),
        ]
        .map(|row| row.to_string())
    };
    fleet.start_flow(&copy("record.row.units + 0")).unwrap();
    change(&fleet, &[]);
    assert_eq!(rows(&fleet, "view"), expected(3, 1));
    update(&fleet, &copy("record.row.units * 10"), "--state reset");
    change(&fleet, &[]);
    assert_eq!(rows(&fleet, "view"), expected(30, 10));
    assert_eq!(fleet.read("a.errors").unwrap(), [""; 0]);
}

#[test]
fn a_window_that_a_drain_has_given_meets_the_table_again() {
    let fleet = with_tables();
    let operators = "\
        orders = { kind = 'source', stream = 'orders', time = 'record' }
        seconds = { kind = 'aggregate', input = 'orders', key = '\"lamp\"', window = '1s', values = { n = 'count()' } }
        pairs = { kind = 'join', left = 'seconds', right = 'in', key = 'record.key' }
        last = { kind = 'aggregate', input = 'pairs', values = { n = 'sum(record.left.n * record.right.row.units)' } }
        out = { kind = 'sink', input = 'last', stream = 'a.out' }";
    fleet.start_flow(&file(operators)).unwrap();
    fleet.append("orders", ["1", "2"]).unwrap();
    for changes in [&[][..], &[item("lamp", "", 10)], &[], &[item("lamp", "", 20)]] {
        change(&fleet, changes);
    }
    assert_eq!(column(&fleet, "a.out", "n"), json!([20, 40]));
}

#[test]
fn a_copy_loses_a_row_when_the_record_that_wrote_it_last_is_withdrawn() {
    let fleet = with_tables();
    let operators = r#"
        tags = { kind = 'flat-map', input = 'in', to = 'record.row.tags.map(tag, {"key": tag, "sku": record.key})', parallelism = 4 }
        put = { kind = 'sink', input = 'tags', table = 'view' }"#;
    fleet.start_flow(&file(operators)).unwrap();
    let row = |tag, sku| json!({"key": tag, "sku": sku}).to_string();
    change(
        &fleet,
        &[json!({"sku": "lamp", "tags": ["new", "red"]}), json!({"sku": "rug", "tags": ["red"]})],
    );
    change(&fleet, &[json!({"sku": "lamp", "tags": ["old"]})]);
    assert_eq!(rows(&fleet, "view"), [row("old", "lamp"), row("red", "rug")]);
    change(&fleet, &[json!("rug")]);
    assert_eq!(rows(&fleet, "view"), [row("old", "lamp")]);
    // Somebody else has been quicker.
    fleet.done("table delete view old").unwrap();
    change(&fleet, &[json!("lamp"), json!({"sku": "box", "tags": ["big"]})]);
    assert_eq!(rows(&fleet, "view"), [row("big", "box")]);
    assert_eq!(fleet.read("a.errors").unwrap(), [""; 0]);
}

#[test]
fn a_record_meets_the_row_as_it_was_at_its_append_or_at_the_flows_start() {
    let fleet = with_tables();
    let order =
        |id: u32| fleet.append("orders", [json!({"id": id, "sku": 7}).to_string()]).unwrap();
    let put = |price: u32| {
        fleet.done(&format!(r#"table put stock {{"sku":7,"price":{price}}}"#)).unwrap()
    };
    let operators = |terms| {
        file(&format!(
            "orders = {{ kind = 'source', stream = 'orders', parallelism = 2 }}
             pairs = {{ kind = 'join', left = 'orders', right = 'in', left_key = 'record.sku', right_key = 'record.key'{terms} }}
             last = {{ kind = 'map', input = 'pairs', to = '[record.left.id, record.right.row.price]' }}
             out = {{ kind = 'sink', input = 'last', stream = 'a.out' }}"
        ))
    };
    let windowed = fleet.flow_file(&operators(", window = '1h'")).unwrap();
    assert_fails(&fleet.run(&format!("flow start {windowed}")).unwrap(), 1, "`window`");
    put(9);
    order(1);
    put(10);
    fleet.start_flow(&operators("")).unwrap();
    // All of this waits for the flow, which so has to put it in order.
    fleet.done("flow stop a").unwrap();
    order(2);
    put(12);
    order(3);
    fleet.done("table delete stock 7").unwrap();
    order(4);
    put(15);
    fleet.done("flow resume a").unwrap();
    order(5);
    let expected = ["[1,10]", "[2,10]", "[3,12]", "[5,15]"];
    await_value("the pairs", || (sorted(&fleet, "a.out") == expected).then_some(())).unwrap();
    fleet.drain("a").unwrap();
    assert_eq!(fleet.flow_status("a").unwrap().tasks.iter().map(|task| task.keys).sum::<u64>(), 1);
}

#[test]
fn two_tables_join_by_their_current_rows() {
    let fleet = with_tables();
    fleet.done("table create rooms --key name").unwrap();
    let operators = r#"
        rooms = { kind = 'source', table = 'rooms' }
        pairs = { kind = 'join', left = 'in', right = 'rooms', left_key = 'record.row.room', right_key = 'record.key' }
        last = { kind = 'map', input = 'pairs', to = '{"key": record.left.key, "floor": record.right.row.floor}' }
        put = { kind = 'sink', input = 'last', table = 'view' }"#;
    fleet.start_flow(&file(operators)).unwrap();
    let room = |name, floor| {
        fleet.done(&format!(r#"table put rooms {{"name":"{name}","floor":{floor}}}"#)).unwrap()
    };
    room("hall", 0);
    change(&fleet, &[item("lamp", "hall", 1), item("rug", "hall", 1), item("box", "attic", 1)]);
    room("hall", 1);
    room("attic", 2);
    change(&fleet, &[item("rug", "cellar", 1)]);
    assert_eq!(rows(&fleet, "view"), [r#"{"key":"box","floor":2}"#, r#"{"key":"lamp","floor":1}"#]);
    fleet.done("table delete rooms hall").unwrap();
    change(&fleet, &[]);
    assert_eq!(rows(&fleet, "view"), [r#"{"key":"box","floor":2}"#]);
}

#[test]
fn no_row_is_late_and_as_changes_each_is_an_event() {
    let fleet = with_tables();
    let operators = "\
        rows = { kind = 'source', table = 'stock', time = 'record.row.units' }
        seconds = { kind = 'aggregate', input = 'rows', window = '1s', values = { n = 'count()' } }
        out = { kind = 'sink', input = 'seconds', stream = 'a.out' }
        changes = { kind = 'source', table = 'stock', as = 'changes' }
        all = { kind = 'aggregate', input = 'changes', values = { n = 'count()' } }
        counts = { kind = 'sink', input = 'all', stream = 'counts' }";
    fleet.start_flow(&format!("name = 'a'\n[operators]\n{operators}")).unwrap();
    change(&fleet, &[item("lamp", "", 9000), item("lamp", "", 9001), item("rug", "", 9002)]);
    change(&fleet, &[item("lamp", "", 1000), json!("rug")]);
    assert_eq!(column(&fleet, "a.out", "n"), json!([1, 2, 1, 1, 0]));
    assert_eq!(column(&fleet, "counts", "n"), json!([1, 2, 3, 4, 5]));
    assert_eq!(fleet.read("a.errors").unwrap(), [""; 0]);
}
