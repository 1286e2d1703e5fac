//! The runs of operators that several kinds of flow have.

use super::files::Writer;

/// Values over records, and over the results of an aggregate that has those.
pub(super) const VALUES: &str = "n = 'count()', v = 'sum(record.v)', least = 'min(record.v)', \
    most = 'max(record.v)', known = 'count(record.v)', mean = 'mean(record.v)'";
const VALUES_OF_RESULTS: &str = "n = 'count()', records = 'sum(record.n)', v = 'sum(record.v)', \
    least = 'min(record.n)', most = 'max(record.most)', mean = 'mean(record.n)'";

/// Up to three records for each, and an error for some.
pub(super) fn copies<'a, 'b>(file: &'a mut Writer<'b>) -> &'a mut Writer<'b> {
    let copy = r#"record + {"copy": i, "v": 12 / record.v}"#;
    file.flat_map("copies", &format!("[0, 1, 2].filter(i, i < record.id % 4).map(i, {copy})"))
}

/// The union of two streams, of which the second may stop holding the first back.
pub(super) fn two_streams(file: &mut Writer) {
    file.source("a").spread().source("b").spread();
    if file.random.one_in(4) {
        file.idle();
    }
    file.union("both", ["a", "b"]);
}

pub(super) fn streams(file: &mut Writer) {
    match file.random.below(8) {
        0 | 1 => two_streams(file),
        2 => _ = file.timed_source("a").spread().idle().line("when_idle = 'advance'"),
        _ => _ = file.source("a").spread().maybe_idle(),
    }
}

pub(super) fn sums(file: &mut Writer, key: &str, has_window: bool) {
    let window = if has_window { file.window() } else { String::new() };
    file.aggregate("sums", Some(key), &window, VALUES);
}

/// A second level of aggregate, with two groups or one.
pub(super) fn totals(file: &mut Writer, has_window: bool) {
    let window = if has_window { file.window() } else { String::new() };
    if file.random.one_in(2) {
        file.map("merged", "record");
    }
    let key = (!file.random.one_in(4)).then_some("int(record.key) % 2");
    file.aggregate("totals", key, &window, VALUES_OF_RESULTS);
}

/// A stream sink, a table sink or both. Each record's row has the key `row_key`.
pub(super) fn sinks(file: &mut Writer, row_key: &str) {
    let (input, choice) = (file.last, file.random.below(3));
    if choice != 0 {
        file.map("keyed", &format!(r#"record + {{"key": {row_key}}}"#)).table_sink();
    }
    if choice != 1 {
        file.last = input;
        file.stream_sink();
    }
}

/// The same after an aggregate, with a row for each group.
pub(super) fn group_sinks(file: &mut Writer) {
    let key = r#"(record.key == null ? "all" : string(record.key))"#;
    sinks(file, &format!(r#"{key} + (has(record.window_start) ? record.window_start : "")"#));
}

/// The rows of the table `t`, through operators without state. No two that it gives have one `key`.
pub(super) fn rows(file: &mut Writer) {
    file.table_source("t").map("rows", "record.row");
    match file.random.below(5) {
        0 => {}
        1 => _ = file.filter("some", "record.v > 1"),
        2 => {
            let copy = r#"record + {"key": int(record.key) + 100 * i, "v": 12 / record.v}"#;
            file.flat_map(
                "copies",
                &format!("[0, 1, 2].filter(i, i < record.id % 4).map(i, {copy})"),
            );
        }
        3 => {
            file.add("ways", "route", "routes = { short = 'record.v < 2', long = 'record.v < 5' }");
            file.last = "ways.long";
            file.map("doubled", r#"record + {"v": 2 * record.v}"#);
            file.union("again", ["ways.short", "doubled"]);
        }
        _ => {
            file.map("twin", r#"record + {"key": int(record.key) + 100, "group": record.id % 4}"#);
            file.union("twice", ["rows", "twin"]);
        }
    }
}
