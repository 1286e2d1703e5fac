//! The kinds of flow that are drawn. The specification leaves the order of one record's descendants open
//! where they take several ways, so none of these depends on it.

use super::files::{FlowFile, Recovery, STANDBYS, VIEW, Writer};
use super::pieces::{VALUES, copies, group_sinks, rows, sinks, streams, sums, totals, two_streams};
use super::{analytics, versions};
use crate::random::Random;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// One or two levels of windows.
    Windows,
    /// A join of two streams.
    Joins,
    /// A running aggregate, each of whose results is written to a table exactly once.
    Counts,
    Rollback,
    Amnesia,
    /// A random graph, whose operators tag each record with their version.
    Versions,
    /// Windows that are often drained, and what has to replace their earlier results.
    Drains,
    /// Running aggregates and table sinks, after parallel tasks and several sources.
    Order,
    /// What comes of one table's rows.
    Views,
    /// A join of a stream with a table.
    Lookups,
    /// A join of two tables.
    Pairs,
    Sessions,
    /// The functions of aggregates that keep sets, or go by time.
    Sets,
    Rankings,
    /// De-duplication, and state with a `ttl`.
    Expiry,
    /// Outer and interval joins.
    Matches,
}

impl Kind {
    /// Those with many shapes are there twice.
    pub const DRAWN: [Self; 14] = {
        use Kind::*;
        [
            Windows, Joins, Counts, Rollback, Amnesia, Versions, Drains, Order, Views, Lookups,
            Pairs, Windows, Drains, Views,
        ]
    };
    pub const ANALYTICS: [Self; 5] =
        [Self::Sessions, Self::Sets, Self::Rankings, Self::Expiry, Self::Matches];
}

/// The flows of a run.
#[derive(Clone)]
pub(crate) struct Drawn {
    pub flow: FlowFile,
    /// One that copies the changes of the first one's table, to show that each write is made once.
    pub follower: Option<FlowFile>,
    /// Whether the sources have records and rows before the flow starts.
    pub starts_late: bool,
}

/// With `standby`, every operator has that.
pub(crate) fn draw(kind: Kind, standby: Option<&'static str>, random: &mut Random) -> Drawn {
    let recovery = match kind {
        Kind::Rollback => Recovery::Rollback,
        Kind::Amnesia => Recovery::Gap,
        Kind::Versions if standby.is_none() && random.one_in(4) => Recovery::Gap,
        _ => Recovery::Precise,
    };
    let (name, starts_late) = (format!("{kind:?}").to_lowercase(), random.one_in(3));
    let mut file = Writer::new(&name, recovery, standby, random);
    let mut is_followed = kind == Kind::Counts;
    match kind {
        Kind::Windows => windows(&mut file),
        Kind::Joins => joins(&mut file),
        Kind::Counts => {
            copies(file.source("a").spread());
            file.aggregate("counts", Some("record.key"), "", "n = 'count()'");
            file.table_sink().stream_sink();
        }
        // What repeats before state would be counted twice, so the source shares its task with that.
        Kind::Rollback => {
            let window = file.source("a").maybe_idle().window();
            let settings = format!("key = 'record.key'\n{window}\nvalues = {{ {VALUES} }}");
            file.add("sums", "aggregate", &settings).filter("same", "true").stream_sink();
        }
        Kind::Amnesia => {
            copies(file.source("a").spread()).filter("some", "int(record.key) > 0").stream_sink();
        }
        Kind::Versions => versions::draw(&mut file),
        Kind::Drains => drains(&mut file),
        Kind::Order => is_followed = order(&mut file),
        Kind::Views => views(&mut file, starts_late),
        Kind::Lookups => lookups(&mut file),
        Kind::Pairs => pairs(&mut file),
        Kind::Sessions => analytics::sessions(&mut file),
        Kind::Sets => analytics::sets(&mut file),
        Kind::Rankings => analytics::rankings(&mut file),
        Kind::Expiry => analytics::expiry(&mut file),
        Kind::Matches => analytics::matches(&mut file),
    }
    let flow = file.finish();
    let follower = is_followed.then(|| changes("changes", "record.row", random));
    Drawn { flow, follower, starts_late }
}

/// Writes `to` for each change of the table that flows write.
pub(crate) fn changes(name: &str, to: &str, random: &mut Random) -> FlowFile {
    let standby = random.pick(&STANDBYS);
    let text = format!(
        "name = '{name}'\nstandby = '{standby}'\ncheckpoint = '20ms'\n[operators]\n\
         in = {{ kind = 'source', table = '{VIEW}' }}\n\
         rows = {{ kind = 'map', input = 'in', to = '{to}' }}\n\
         out = {{ kind = 'sink', input = 'rows', stream = '{name}.out' }}"
    );
    FlowFile { name: name.into(), text, recovery: Recovery::Precise }
}

fn windows(file: &mut Writer) {
    streams(file);
    sums(copies(file), "record.key", true);
    if file.random.one_in(2) {
        totals(file, true);
    }
    file.stream_sink();
}

fn joins(file: &mut Writer) {
    two_streams(file);
    file.add("sides", "route", "routes = { left = 'record.id % 5 < 2', right = 'record.v > 1' }");
    let (key, window) = match file.random.one_in(3) {
        true => ("record.id / 3", String::new()),
        false => ("record.id / 10", file.window()),
    };
    file.join([("sides.left", key), ("sides.right", key)], &window);
    file.map("ids", "[record.left.id, record.right.id, record.right.v]").stream_sink();
}

fn drains(file: &mut Writer) {
    streams(file);
    let (input, window) = (file.last, file.window());
    file.aggregate("sums", Some("record.key"), &window, VALUES);
    match file.random.below(5) {
        0 => {}
        1 => totals(file, true),
        2 => totals(file, false),
        // All windows of a key write one row.
        3 => return sinks(file, "record.key"),
        _ => {
            file.last = input;
            file.filter("large", "record.v > 2");
            file.aggregate("others", Some("record.key"), &window, "n = 'count()'");
            let key = "[record.key, record.window_start]";
            file.join([("sums", key), ("others", key)], "");
            return sinks(file, "string(record.key[0]) + record.key[1]");
        }
    }
    group_sinks(file);
}

/// Returns whether it writes a table.
fn order(file: &mut Writer) -> bool {
    streams(file);
    file.filter("whole", "has(record.key)");
    match file.random.below(3) {
        0 => _ = copies(file),
        1 => {
            file.add("ways", "route", "routes = { short = 'record.id % 3 == 0', long = true }");
            file.last = "ways.long";
            file.map("doubled", r#"record + {"v": 2 * record.v}"#);
            file.union("again", ["ways.short", "doubled"]);
        }
        _ => _ = file.map("same", "record"),
    }
    let choice = file.random.below(3);
    if choice != 0 {
        sums(file, "record.key", false);
    }
    if choice != 1 {
        file.table_sink();
    }
    file.stream_sink();
    choice != 1
}

fn views(file: &mut Writer, starts_late: bool) {
    file.may_reset = file.random.one_in(2);
    rows(file);
    match file.random.below(6) {
        // Several rows write one. A snapshot does not tell which was the last.
        0 if !starts_late && matches!(file.last, "rows" | "some" | "again") => {
            sinks(file, "record.group")
        }
        0 | 1 => sinks(file, "record.key"),
        choice => {
            let has_window = file.random.one_in(2);
            sums(file, "record.group", has_window);
            if choice > 3 {
                let has_second_window = has_window && file.random.one_in(2);
                totals(file, has_second_window);
            }
            group_sinks(file);
        }
    }
}

fn lookups(file: &mut Writer) {
    streams(file);
    let stream = (file.last, "record.v == 5 ? null : record.key");
    rows(file);
    let key = match file.random.below(3) {
        0 => "record.group",
        1 => "record.key",
        _ => {
            sums(file, "record.group", false);
            "record.key"
        }
    };
    let (table, is_swapped) = ((file.last, key), file.random.one_in(3));
    file.join(if is_swapped { [table, stream] } else { [stream, table] }, "");
    file.takes_rows = false;
    if file.random.one_in(3) {
        let row = if is_swapped { "record.left" } else { "record.right" };
        file.map("found", &format!(r#"{{"key": record.key, "v": {row}.v, "pair": record}}"#));
        let window = file.window();
        file.aggregate("met", Some("record.key"), &window, VALUES);
    }
    file.stream_sink();
}

fn pairs(file: &mut Writer) {
    rows(file);
    let left = (file.last, "record.group");
    let right = ("u", file.random.pick(&["record.key", "record.row.v"]));
    file.table_source("u").join([left, right], "");
    if file.random.one_in(2) {
        return sinks(file, r#"string(record.left.key) + "/" + record.right.key"#);
    }
    file.may_reset = file.random.one_in(2);
    file.map("found", r#"{"key": record.key, "v": record.right.row.v}"#);
    sums(file, "record.key", false);
    group_sinks(file);
}
