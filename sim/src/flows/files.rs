//! Writing flow files with drawn settings, and revising them for updates.

use std::fmt::Write;

use super::records::LATENESS_MS;
use crate::random::Random;

/// The table that flows write.
pub(crate) const VIEW: &str = "view";
/// Each one's length and slide, in milliseconds.
pub(super) const WINDOWS: [(i64, i64); 4] =
    [(40, 40), (300, 300), (200, 50), (3_600_000, 3_600_000)];
pub(super) const STANDBYS: [&str; 3] = ["passive", "active", "upstream"];

/// What a stateful operator says of its state. The comments tell [`revise`] what else it may say.
const KEEP_OR_MIGRATE: &str = "state = 'keep'";
const KEEP_ONLY: &str = "state = 'keep' # always";
const KEEP_OR_RESET: &str = "state = 'keep' # or reset";
pub(super) const RESET: &str = "state = 'reset'";
/// How a line ends whose expression is the first item of a list, before a version.
const VERSIONED: &str = "][0]'";
/// What stands before the version in an operator's line.
pub(super) const TAG: &str = "\"version\": ";
const SPREADS: [&str; 4] = ["chain = true", "chain = false", "parallelism = 2", "parallelism = 3"];

/// What a flow's output must be, beside the reference's.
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
    pub(crate) fn writes_table(&self) -> bool {
        writes_table(&self.text)
    }
}

pub(super) fn writes_table(text: &str) -> bool {
    text.contains(&format!("kind = 'sink'\ntable = '{VIEW}'"))
}

/// A setting with an expression, which [`revise`] can change without changing its results.
fn versioned(setting: &str, expression: &str) -> String {
    format!("{setting} = '[{expression}, 1{VERSIONED}")
}

pub(super) struct Writer<'a> {
    pub random: &'a mut Random,
    file: FlowFile,
    /// If all operators are to have the same, as far as they can.
    standby: Option<&'static str>,
    /// The input of the next operator, unless that names its own.
    pub last: &'static str,
    /// Whether the next operator takes a table's rows.
    pub takes_rows: bool,
    /// Whether updates may reset the aggregates over those.
    pub may_reset: bool,
}

impl<'a> Writer<'a> {
    pub fn new(
        name: &str,
        recovery: Recovery,
        standby: Option<&'static str>,
        random: &'a mut Random,
    ) -> Self {
        let usual = standby.unwrap_or(random.pick(&STANDBYS));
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
        let file = FlowFile { name: name.into(), text, recovery };
        Self { random, file, standby, last: "", takes_rows: false, may_reset: false }
    }

    pub fn finish(self) -> FlowFile {
        self.file
    }

    /// Adds to the last operator's settings.
    pub fn line(&mut self, line: &str) -> &mut Self {
        _ = writeln!(self.file.text, "{line}");
        self
    }

    pub fn add(&mut self, name: &'static str, kind: &str, settings: &str) -> &mut Self {
        self.line(&format!("[operators.{name}]\nkind = '{kind}'\n{settings}"));
        if !matches!(kind, "source" | "union" | "join") && !settings.contains("input") {
            self.line(&format!("input = '{}'", self.last));
        }
        let has_state = matches!(kind, "aggregate" | "join" | "top" | "distinct");
        let is_bounded = settings.contains("window =")
            || settings.contains("within =") && !settings.contains("type =");
        let is_for_ever = has_state && (self.takes_rows || !is_bounded);
        let has_own_standby = match self.standby {
            Some(standby) => is_for_ever && standby == "upstream",
            None => is_for_ever || self.random.one_in(5),
        };
        if has_own_standby {
            let standby = self.random.pick(&STANDBYS[..if is_for_ever { 2 } else { 3 }]);
            self.line(&format!("standby = '{standby}'"));
        }
        if has_state {
            self.line(match self.takes_rows {
                true if self.may_reset && matches!(kind, "aggregate" | "top") => KEEP_OR_RESET,
                true => KEEP_ONLY,
                false => KEEP_OR_MIGRATE,
            });
        }
        self.last = name;
        self
    }

    /// Perhaps gives the last operator tasks of its own.
    pub fn spread(&mut self) -> &mut Self {
        let line = if self.random.one_in(4) { SPREADS[0] } else { self.random.pick(&SPREADS) };
        self.line(line)
    }

    /// A stream's source, which follows its records' times or the log's clock.
    pub fn source(&mut self, stream: &'static str) -> &mut Self {
        if self.random.one_in(4) {
            return self.add(stream, "source", &format!("stream = '{stream}'"));
        }
        self.timed_source(stream)
    }

    pub fn timed_source(&mut self, stream: &'static str) -> &mut Self {
        let time = versioned("time", "record.time");
        let settings = format!("stream = '{stream}'\n{time}\nlateness = '{LATENESS_MS}ms'");
        self.add(stream, "source", &settings)
    }

    /// Lets the last source become idle.
    pub fn idle(&mut self) -> &mut Self {
        let silence = self.random.pick(&["1ms", "20ms", "300ms"]);
        self.line(&format!("idle = '{silence}'"))
    }

    pub fn maybe_idle(&mut self) -> &mut Self {
        if self.random.one_in(2) { self.idle() } else { self }
    }

    pub fn table_source(&mut self, table: &'static str) -> &mut Self {
        self.takes_rows = true;
        let time = versioned("time", "record.row.time");
        self.add(table, "source", &format!("table = '{table}'\n{time}"))
    }

    pub fn filter(&mut self, name: &'static str, condition: &str) -> &mut Self {
        self.add(name, "filter", &versioned("where", condition)).spread()
    }

    pub fn map(&mut self, name: &'static str, to: &str) -> &mut Self {
        self.add(name, "map", &versioned("to", to)).spread()
    }

    pub fn flat_map(&mut self, name: &'static str, to: &str) -> &mut Self {
        self.add(name, "flat-map", &versioned("to", to)).spread()
    }

    pub fn union(&mut self, name: &'static str, inputs: [&str; 2]) -> &mut Self {
        self.add(name, "union", &format!("inputs = {inputs:?}")).spread()
    }

    /// Each side is an input with its key.
    pub fn join(&mut self, sides: [(&str, &str); 2], window: &str) -> &mut Self {
        let [(left, left_key), (right, right_key)] = sides;
        let keys = format!("left_key = '{left_key}'\nright_key = '{right_key}'");
        self.add("pairs", "join", &format!("left = '{left}'\nright = '{right}'\n{keys}\n{window}"))
            .spread()
    }

    /// Without a `key` it has one task.
    pub fn aggregate(
        &mut self,
        name: &'static str,
        key: Option<&str>,
        window: &str,
        values: &str,
    ) -> &mut Self {
        self.add(name, "aggregate", &format!("{window}\nvalues = {{ {values} }}"));
        match key {
            Some(key) => self.line(&format!("key = '{key}'")).spread(),
            None => self,
        }
    }

    pub fn window(&mut self) -> String {
        match self.random.pick(&WINDOWS) {
            (size_ms, slide_ms) if size_ms == slide_ms => format!("window = '{size_ms}ms'"),
            (size_ms, slide_ms) => format!("window = '{size_ms}ms'\nslide = '{slide_ms}ms'"),
        }
    }

    pub fn stream_sink(&mut self) -> &mut Self {
        self.add("out", "sink", &format!("stream = '{}.out'", self.file.name))
    }

    /// The next operator has the same input as this one.
    pub fn table_sink(&mut self) -> &mut Self {
        let input = self.last;
        self.add("put", "sink", &format!("table = '{VIEW}'"));
        self.last = input;
        if self.random.one_in(3) { self.line("parallelism = 1") } else { self.spread() }
    }
}

/// The file of the next `version`. But for the tags of [`versions`](super::versions), it gives the same output.
pub(super) fn revise(text: &str, version: u32, reshapes: bool, random: &mut Random) -> String {
    let revised = |line: &str| match line {
        _ if SPREADS.contains(&line) && reshapes => random.pick(&SPREADS).into(),
        _ if line == KEEP_OR_MIGRATE || line.starts_with("migrate") => match random.one_in(2) {
            true => KEEP_OR_MIGRATE.into(),
            false => format!("migrate = '{version} > 0 ? state : null'"),
        },
        KEEP_OR_RESET if random.one_in(3) => RESET.into(),
        RESET => KEEP_OR_RESET.into(),
        _ if random.one_in(2) => line.into(),
        _ => match line.strip_suffix(VERSIONED).and_then(|line| line.rsplit_once(", ")) {
            Some((expression, _)) => format!("{expression}, {version}{VERSIONED}"),
            None => retag(line, version),
        },
    };
    Vec::from_iter(text.lines().map(revised)).join("\n")
}

fn retag(line: &str, version: u32) -> String {
    line.split_once(TAG).map_or(line.into(), |(before, after)| {
        format!(
            "{before}{TAG}{version}{}",
            after.trim_start_matches(|letter: char| letter.is_ascii_digit())
        )
    })
}
