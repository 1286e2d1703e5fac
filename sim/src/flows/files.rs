//! The flows of a run. Each gives one multiset of outputs, however its tasks' work interleaves.

use std::fmt::Write;

use super::versions;
use crate::random::Random;

pub(super) const SOURCES: [&str; 2] = ["a", "b"];
pub(super) const TABLE: &str = "counts";
/// No input is further out of order.
pub(super) const LATENESS_MS: usize = 50;

const KEEP: &str = "state = 'keep'";
const SPREADS: [&str; 4] = ["chain = true", "chain = false", "parallelism = 2", "parallelism = 3"];

/// What a flow's output must be, beside that of a run without failures.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recovery {
    Precise,
    /// It may repeat records.
    Rollback,
    /// It may lack some, if it says so.
    Gap,
}

#[derive(Clone, Debug)]
pub struct FlowFile {
    pub name: String,
    pub text: String,
    pub recovery: Recovery,
}

impl FlowFile {
    pub fn output(&self) -> String {
        format!("{}.out", self.name)
    }
}

pub(super) struct Writer<'a> {
    pub random: &'a mut Random,
    text: String,
    /// If all operators are to have the same.
    standby: Option<&'static str>,
    last: &'static str,
}

impl Writer<'_> {
    pub fn add(&mut self, name: &'static str, kind: &str, settings: &str) -> &mut Self {
        let is_for_ever = matches!(kind, "aggregate" | "join") && !settings.contains("window");
        let modes = &["passive", "active", "upstream"][..if is_for_ever { 2 } else { 3 }];
        _ = writeln!(self.text, "[operators.{name}]\nkind = '{kind}'\n{settings}");
        if !matches!(kind, "source" | "union" | "join") && !settings.contains("input") {
            _ = writeln!(self.text, "input = '{}'", self.last);
        }
        if self.standby.is_none() && (is_for_ever || self.random.one_in(5)) {
            _ = writeln!(self.text, "standby = '{}'", self.random.pick(modes));
        }
        if matches!(kind, "aggregate" | "join") {
            _ = writeln!(self.text, "{KEEP}");
        }
        self.last = name;
        self
    }

    /// Perhaps gives the last operator tasks of its own.
    pub fn spread(&mut self) -> &mut Self {
        let line = if self.random.one_in(4) { SPREADS[0] } else { self.random.pick(&SPREADS) };
        _ = writeln!(self.text, "{line}");
        self
    }

    pub fn source(&mut self, stream: &'static str) -> &mut Self {
        let terms =
            format!("time = 'record.time + 0 * 1'\nlateness = '{LATENESS_MS}ms'\nidle = 'never'");
        self.add(stream, "source", &format!("stream = '{stream}'\n{terms}"))
    }

    fn window(&mut self) -> &'static str {
        self.random.pick(&[
            "window = '40ms'",
            "window = '300ms'",
            "window = '200ms'\nslide = '50ms'",
            "window = '1h'",
        ])
    }

    fn sums(&mut self, name: &'static str) -> &mut Self {
        let values = "values = { n = 'count()', v = 'sum(record.v)', most = 'max(record.v)' }";
        let settings = format!("key = 'record.key'\n{}\n{values}", self.window());
        self.add(name, "aggregate", &settings)
    }

    fn copies(&mut self) -> &mut Self {
        let to = "[0, 1, 2].filter(i, i < record.id % 4).map(i, record + {\"copy\": i, \"v\": 12 / record.v})";
        self.add("copies", "flat-map", &format!("to = '{to}'"))
    }
}

/// With `standby`, every operator has that.
pub fn draw(kind: usize, standby: Option<&'static str>, random: &mut Random) -> Vec<FlowFile> {
    let name = ["windows", "joins", "rows", "rollback", "amnesia", versions::NAME][kind];
    let recovery = [Recovery::Rollback, Recovery::Gap]
        .get(kind.wrapping_sub(3))
        .copied()
        .unwrap_or(Recovery::Precise);
    let is_forgetful = name == versions::NAME && standby.is_none() && random.one_in(4);
    let recovery = if is_forgetful { Recovery::Gap } else { recovery };
    let usual = standby.unwrap_or(random.pick(&["passive", "active", "upstream"]));
    let standby = match recovery {
        Recovery::Precise => standby,
        Recovery::Rollback => Some(usual),
        Recovery::Gap => Some("amnesia"),
    };
    let text = format!(
        "name = '{name}'\nstandby = '{}'\nrecovery = '{}'\ncheckpoint = '{}'\n",
        standby.unwrap_or(usual),
        if recovery == Recovery::Rollback { "rollback" } else { "precise" },
        random.pick(&["2ms", "50ms", "700ms", "1h"]),
    );
    let file = &mut Writer { random, text, standby, last: "" };
    file.source("a");
    match name {
        "windows" => {
            file.copies().spread().sums("sums").spread();
            if file.random.one_in(2) {
                file.add("merged", "map", "to = 'record + {\"key\": record.key % 2}'")
                    .sums("totals")
                    .spread();
            }
        }
        "joins" => {
            file.source("b").add("both", "union", "inputs = ['a', 'b']").spread();
            file.add(
                "sides",
                "route",
                "routes = { left = 'record.id % 5 < 2', right = 'record.v > 1' }",
            );
            let is_running = standby != Some("upstream") && file.random.one_in(3);
            let (key, window) =
                if is_running { ("record.id / 3", "") } else { ("record.id / 10", file.window()) };
            file.add(
                "pairs",
                "join",
                &format!("left = 'sides.left'\nright = 'sides.right'\nkey = '{key}'\n{window}"),
            );
            file.spread().add(
                "ids",
                "map",
                "to = '[record.left.id, record.right.id, record.right.v]'",
            );
        }
        "rows" => {
            file.copies()
                .spread()
                .add("counts", "aggregate", "key = 'record.key'\nvalues = { n = 'count()' }")
                .spread();
            let tasks = file.random.pick(&["", "parallelism = 1"]);
            file.add("put", "sink", &format!("table = '{TABLE}'\n{tasks}"));
            file.last = "counts";
        }
        versions::NAME => versions::draw(file),
        // What repeats before state would be counted twice.
        "rollback" => _ = file.sums("sums").add("same", "filter", "where = true").spread(),
        _ => _ = file.copies().spread().add("some", "filter", "where = 'record.key > 0'").spread(),
    }
    file.add("out", "sink", &format!("stream = '{name}.out'"));
    let own = FlowFile { name: name.into(), text: std::mem::take(&mut file.text), recovery };
    [own].into_iter().chain((name == "rows").then(|| changes("changes", file.random))).collect()
}

/// The file of the next `version`. But for the tags of [`versions`], it gives the same output.
pub(super) fn revise(text: &str, version: u32, reshapes: bool, random: &mut Random) -> String {
    let revised = |line: &str| match line {
        _ if SPREADS.contains(&line) && reshapes => random.pick(&SPREADS).into(),
        _ if line == KEEP || line.starts_with("migrate") => {
            if random.one_in(2) {
                KEEP.into()
            } else {
                format!("migrate = '{version} > 0 ? state : null'")
            }
        }
        _ if random.one_in(2) => line.into(),
        _ if line.starts_with("time") => format!("time = 'record.time + 0 * {version}'"),
        _ => versions::retag(line, version),
    };
    Vec::from_iter(text.lines().map(revised)).join("\n")
}

/// Copies the table's changes, so each write has to have been made exactly once.
pub(super) fn changes(name: &str, random: &mut Random) -> FlowFile {
    let standby = random.pick(&["passive", "active", "upstream"]);
    let text = format!(
        "name = '{name}'\nstandby = '{standby}'\ncheckpoint = '20ms'\n[operators]\n\
         in = {{ kind = 'source', table = '{TABLE}' }}\n\
         rows = {{ kind = 'map', input = 'in', to = 'record.row' }}\n\
         out = {{ kind = 'sink', input = 'rows', stream = '{name}.out' }}"
    );
    FlowFile { name: name.into(), text, recovery: Recovery::Precise }
}
