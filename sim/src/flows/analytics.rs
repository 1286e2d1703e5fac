//! The flows that draw sessions, sets, rankings, expiry, and outer and interval joins.

use super::files::Writer;
use super::pieces::{VALUES, copies, group_sinks, rows, sinks, streams, sums, totals, two_streams};

const SETS: &str = "kinds = 'count_distinct(record.v)', middle = 'percentile(record.v, 0.5)', high = 'percentile(record.v, 0.95)', \
    opening = 'first(record.v)', closing = 'last(record.v)'";
/// It tells the results of windows apart.
const RESULT_KEY: &str = "string(record.key) + record.window_start";

/// A record's first field, which so decides between records that tie in all else.
const NAME: &str =
    r#""name": string(record.key) + (has(record.window_start) ? record.window_start : "")"#;

fn span(file: &mut Writer, setting: &str) -> String {
    format!("{setting} = '{}'", file.random.pick(&["8ms", "30ms", "120ms"]))
}

/// A list is left out where a group never ends, since a record has to fit the simulator's segments.
fn values(may_collect: bool) -> String {
    format!(
        "{VALUES}, {SETS}{}",
        if may_collect {
            ", all = 'collect(has(record.id) && record.id % 8 != 0 ? null : record.v)'"
        } else {
            ""
        }
    )
}

/// Events, rows, or the results of windows. Each has a `key` and a `v`, and this returns the field that groups them.
fn input(file: &mut Writer) -> &'static str {
    match file.random.below(4) {
        0 => {
            file.may_reset = file.random.one_in(2);
            rows(file);
            return "record.group";
        }
        1 => {
            streams(file);
            let window = file.window();
            file.aggregate(
                "windows",
                Some("record.key"),
                &window,
                "n = 'count()', v = 'max(record.v)'",
            );
            return "int(record.key) % 3";
        }
        _ => streams(file),
    }
    "record.key"
}

/// A result that comes of others may shrink when those are replaced, which only a table shows plainly.
fn result_sinks(file: &mut Writer, key: &str) {
    match key {
        "record.key" | "record.group" => group_sinks(file),
        _ => _ = file.map("keyed", r#"record + {"key": string(record.key) + (has(record.window_start) ? record.window_start : "")}"#).table_sink(),
    }
}

pub(super) fn sessions(file: &mut Writer) {
    let (key, gap) = (input(file), span(file, "gap"));
    file.aggregate("sums", Some(key), &gap, &values(key != "record.key" || !gap.contains("120")));
    if key == "record.key" && file.random.one_in(3) {
        let has_window = !file.random.one_in(3);
        totals(file, has_window);
        file.map("keyed", r#"record + {"key": string(record.key) + (has(record.window_start) ? record.window_start : "")}"#).table_sink();
    } else {
        result_sinks(file, key);
    }
}

pub(super) fn sets(file: &mut Writer) {
    let key = input(file);
    let window = if file.random.one_in(3) { String::new() } else { file.window() };
    if key == "record.key" && window.is_empty() {
        file.aggregate("sums", Some(key), "", &values(false)).stream_sink();
    } else {
        file.aggregate(
            "sums",
            Some(key),
            &window,
            &values(key != "record.key" || !window.contains("3600000")),
        );
        result_sinks(file, key);
    }
}

pub(super) fn rankings(file: &mut Writer) {
    let mut key = input(file);
    let mut window = if file.random.one_in(2) { String::new() } else { file.window() };
    let is_plain = matches!(key, "record.key" | "record.group");
    if key == "record.key" && file.random.one_in(3) {
        sums(file, key, false);
        file.map("counted", r#"{"key": int(record.key), "v": record.n % 6}"#);
        (key, window) = ("record.key % 2", String::new());
    }
    let (count, order) =
        (file.random.pick(&[1, 3]), file.random.pick(&["ascending", "descending"]));
    file.map(
        "slim",
        &format!(r#"{{{NAME}, "by": record.v, "group": int({key}), "all": [record]}}"#),
    );
    file.add(
        "best",
        "top",
        &format!(
            "key = 'record.group'\nby = 'record.by'\ncount = {count}\norder = '{order}'\n{window}"
        ),
    )
    .spread();
    let row_key = r#"string(record.key) + "/" + string(record.rank) + (has(record.window_start) ? record.window_start : "")"#;
    if is_plain {
        sinks(file, row_key);
    } else {
        file.map("keyed", &format!(r#"record + {{"key": {row_key}}}"#)).table_sink();
    }
}

pub(super) fn expiry(file: &mut Writer) {
    let (key, ttl) = (input(file), span(file, "ttl"));
    let ttl = if key == "record.group" || file.random.one_in(5) { "" } else { &ttl };
    if key == "record.key" && file.random.one_in(2) {
        file.aggregate("sums", Some(key), ttl, &values(false)).stream_sink();
        return;
    }
    if key != "record.key" {
        file.map("named", &format!("{{{NAME}}} + record"));
    }
    file.add("firsts", "distinct", &format!("key = '{key}'\n{ttl}")).spread();
    match key {
        "record.key" => file.stream_sink(),
        "record.group" => file.table_sink(),
        _ => file.map("keyed", &format!(r#"record + {{"key": {RESULT_KEY}}}"#)).table_sink(),
    };
}

pub(super) fn matches(file: &mut Writer) {
    let (kind, choice) = (file.random.pick(&["left", "right", "full"]), file.random.below(6));
    let name = |side: &str, name: &str| {
        format!(
            r#"(record.{side} == null ? "-" : {})"#,
            name.replace("record", &format!("record.{side}"))
        )
    };
    let mut names = ["string(record.id)"; 2];
    match choice {
        0 => {
            streams(file);
            let stream = (file.last, "record.v == 5 ? null : record.key");
            rows(file);
            file.join([stream, (file.last, "record.key")], "type = 'left'").takes_rows = false;
            file.stream_sink();
            return;
        }
        1 => {
            rows(file);
            let left = (file.last, "record.v == 5 ? null : record.group");
            file.table_source("u").join([left, ("u", "record.row.v")], &format!("type = '{kind}'"));
            names = ["string(record.key)"; 2];
        }
        2 => {
            streams(file);
            let (window, within) = (file.window(), span(file, "within"));
            file.aggregate(
                "windows",
                Some("record.key"),
                &window,
                "n = 'count()', v = 'max(record.v)'",
            );
            file.add("sides", "route", "routes = { left = 'int(record.key) < 3', right = true }");
            file.join(
                [("sides.left", "record.v"), ("sides.right", "record.v")],
                &format!("type = '{kind}'\n{within}"),
            );
            names = [RESULT_KEY; 2];
        }
        _ => {
            two_streams(file);
            if choice == 5 {
                copies(file);
            }
            file.add(
                "sides",
                "route",
                "routes = { left = 'record.id % 5 < 2', right = 'record.v > 1' }",
            );
            let (key, bound) = (
                "record.v == 5 ? null : record.id / 10",
                if choice == 3 { file.window() } else { span(file, "within") },
            );
            if choice == 5 {
                file.join([("sides.left", key), ("sides.right", key)], &bound);
                file.map("ids", "[record.left.id, record.right.id, record.right.v]").stream_sink();
                return;
            }
            file.join(
                [("sides.left", key), ("sides.right", key)],
                &format!("type = '{kind}'\n{bound}"),
            );
        }
    }
    let row_key = format!(
        r#"{} + "/" + {} + (has(record.window_start) ? record.window_start : "")"#,
        name("left", names[0]),
        name("right", names[1])
    );
    file.map("keyed", &format!(r#"record + {{"key": {row_key}}}"#)).table_sink();
}
