//! What a flow file says of one operator.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tailrace_flow_logic::{Expression, Guest, Window};

use crate::{Contents, Properties, Source};

pub struct Operator {
    pub name: String,
    pub line: usize,
    pub logic: Logic,
    pub inputs: Vec<Output>,
    pub standby: Standby,
    pub checkpoint: Duration,
    /// 0 until it is settled, unless the file names it.
    pub parallelism: usize,
    pub may_chain: bool,
    pub stage: usize,
    pub properties: Properties,
    /// For how much event time a key's state lasts. A join has that as its `within_ms`.
    pub ttl_ms: Option<i64>,
    /// What an update is to do to its state, and with `Migrate` how.
    pub carry: Option<Carry>,
    pub migration: Option<Expression>,
}

/// Only a route has more than one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Output {
    pub operator: usize,
    pub route: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standby {
    Amnesia,
    Upstream,
    Passive,
    Active,
}

pub enum Logic {
    Source(Source),
    Filter(Expression),
    Map(Expression),
    FlatMap(Expression),
    /// A record takes the first whose condition it meets.
    Route(Vec<(String, Expression)>),
    Union,
    Aggregate(Aggregate),
    Join(Join),
    Top(Top),
    /// With its key.
    Distinct(Expression),
    /// With the key of its state, if it has any.
    Wasm(Box<Guest>, Option<Expression>),
    Sink(Sink),
}

pub enum Sink {
    /// With the records' key.
    Stream(String, Option<Expression>),
    /// Its tasks divide the rows by their key field. Without one, each takes those of its own senders.
    Table { name: String, key_field: Option<String> },
}

pub struct Aggregate {
    pub key: Option<Expression>,
    pub window: Option<Window>,
    /// In place of a window: the longest pause within a session.
    pub gap_ms: Option<i64>,
    /// Only a count may lack an argument.
    pub values: Vec<(String, Fold, Option<Expression>)>,
}

/// Its arrays are for the left input and the right.
pub struct Join {
    pub keys: [Expression; 2],
    pub window: Option<Window>,
    /// In place of a window: how far apart the times of a pair may be.
    pub within_ms: Option<i64>,
    /// Whether a record without a match is given too.
    pub is_outer: [bool; 2],
}

pub struct Top {
    pub key: Option<Expression>,
    pub window: Option<Window>,
    pub by: Expression,
    pub count: usize,
    pub is_ascending: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fold {
    Count,
    Sum,
    Min,
    Max,
    Mean,
    First,
    Last,
    CountDistinct,
    Percentile { billionths: u32 },
    Collect,
}

impl Fold {
    /// Whether it keeps a set of elements for each group, and not a cell.
    #[inline]
    pub fn has_set(self) -> bool {
        matches!(self, Self::CountDistinct | Self::Percentile { .. } | Self::Collect)
    }

    /// Whether it can go on from the other's state.
    pub fn is_like(self, other: Self) -> bool {
        std::mem::discriminant(&self) == std::mem::discriminant(&other)
    }
}

impl Aggregate {
    #[inline]
    pub fn has_sets(&self) -> bool {
        self.values.iter().any(|(_, fold, _)| fold.has_set())
    }
}

/// What becomes of an operator's state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Carry {
    Keep,
    Reset,
    Migrate,
}

impl Carry {
    pub const NAMES: [(&str, Self); 3] =
        [("keep", Self::Keep), ("reset", Self::Reset), ("migrate", Self::Migrate)];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize].0
    }
}

impl Operator {
    pub fn is_table_sink(&self) -> bool {
        matches!(self.logic, Logic::Sink(Sink::Table { .. }))
    }

    /// Whether it keeps what each record has contributed, to undo that when the record is withdrawn.
    pub fn remembers(&self) -> bool {
        self.properties.takes != Contents::Events
            && matches!(
                self.logic,
                Logic::Aggregate(_)
                    | Logic::Join(..)
                    | Logic::Top(_)
                    | Logic::Distinct(_)
                    | Logic::Sink(Sink::Table { key_field: Some(_), .. })
            )
    }

    /// Whether it joins a stream with a table.
    #[inline]
    pub fn looks_up(&self) -> bool {
        self.properties.takes == Contents::Rows && self.properties.gives != Contents::Rows
    }

    /// Whether it has windows that the watermark closes. A session is one, and so is a record's wait for its match. A distinct
    /// waits in the same way to take results in the order of their times.
    #[inline]
    pub fn closes_windows(&self) -> bool {
        match (&self.logic, self.properties.takes) {
            (_, Contents::Rows) => false,
            (Logic::Distinct(_), takes) => takes == Contents::Results,
            (logic, _) => logic.window().is_some() || logic.span_ms().is_some(),
        }
    }

    /// Whether the watermark acts on its keys one by one, and not on a window's all at once.
    #[inline]
    pub fn has_timers(&self) -> bool {
        self.ttl_ms.is_some() || self.logic.window().is_none() && self.closes_windows()
    }

    /// Whether it gives nothing for a change until it has had all that came of that change.
    pub fn awaits_whole_changes(&self) -> bool {
        match &self.logic {
            Logic::Join(join) => {
                join.is_outer.contains(&true) && self.properties.gives == Contents::Rows
            }
            Logic::Aggregate(_) | Logic::Top(_) if self.properties.gives == Contents::Rows => true,
            _ => self.remembers() && !self.closes_windows(),
        }
    }

    /// Whether a drain has it give results that it may have to replace.
    pub fn gives_early(&self) -> bool {
        self.closes_windows()
            && !matches!(self.logic, Logic::Join(Join { is_outer: [false, false], .. }))
    }

    /// Whether it needs `Level::ANALYTICS`.
    pub fn has_analytics(&self) -> bool {
        use Fold::{Count, Max, Mean, Min, Sum};
        let is_new = match &self.logic {
            Logic::Aggregate(own) => {
                own.values.iter().any(|(_, fold, _)| ![Count, Sum, Min, Max, Mean].contains(fold))
            }
            Logic::Join(own) => own.is_outer.contains(&true),
            other => matches!(other, Logic::Top(_) | Logic::Distinct(_)),
        };
        is_new || self.logic.span_ms().or(self.ttl_ms).is_some()
    }

    /// Whether its checkpoints have its state. What a table sink remembers never expires, so a replay
    /// could not bring it back.
    pub fn saves_state(&self) -> bool {
        self.standby.saves_state() || self.standby == Standby::Upstream && self.is_table_sink()
    }
}

impl Standby {
    pub const NAMES: [(&str, Self); 4] = [
        ("amnesia", Self::Amnesia),
        ("upstream", Self::Upstream),
        ("passive", Self::Passive),
        ("active", Self::Active),
    ];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize].0
    }

    /// Whether state is written to the log, and another node keeps a copy.
    pub fn saves_state(self) -> bool {
        matches!(self, Self::Passive | Self::Active)
    }
}

impl Logic {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Source(_) => "source",
            Self::Filter(_) => "filter",
            Self::Map(_) => "map",
            Self::FlatMap(_) => "flat-map",
            Self::Route(_) => "route",
            Self::Union => "union",
            Self::Aggregate(_) => "aggregate",
            Self::Join(..) => "join",
            Self::Top(_) => "top",
            Self::Distinct(_) => "distinct",
            Self::Wasm(..) => "wasm",
            Self::Sink(_) => "sink",
        }
    }

    /// What decides which of its tasks gets a record from this input.
    #[inline]
    pub fn key(&self, input: usize) -> Option<&Expression> {
        match self {
            Self::Aggregate(Aggregate { key, .. })
            | Self::Top(Top { key, .. })
            | Self::Wasm(_, key) => key.as_ref(),
            Self::Join(join) => join.keys.get(input),
            Self::Distinct(key) => Some(key),
            _ => None,
        }
    }

    pub fn has_state(&self) -> bool {
        matches!(
            self,
            Self::Aggregate(_)
                | Self::Join(..)
                | Self::Top(_)
                | Self::Distinct(_)
                | Self::Wasm(_, Some(_))
        )
    }

    #[inline]
    pub fn window(&self) -> Option<&Window> {
        match self {
            Self::Aggregate(Aggregate { window, .. })
            | Self::Join(Join { window, .. })
            | Self::Top(Top { window, .. }) => window.as_ref(),
            _ => None,
        }
    }

    /// Its `gap` or its `within`.
    #[inline]
    pub fn span_ms(&self) -> Option<i64> {
        match *self {
            Self::Aggregate(Aggregate { gap_ms: span_ms, .. })
            | Self::Join(Join { within_ms: span_ms, .. }) => span_ms,
            _ => None,
        }
    }

    /// Whether its records go to its tasks by key.
    pub fn is_keyed(&self) -> bool {
        self.key(0).is_some() || matches!(self, Self::Sink(Sink::Table { key_field: Some(_), .. }))
    }
}
