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
    /// With the keys of its left and right input.
    Join([Expression; 2], Option<Window>),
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
    /// Only a count may lack an argument.
    pub values: Vec<(String, Fold, Option<Expression>)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fold {
    Count,
    Sum,
    Min,
    Max,
    Mean,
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
                    | Logic::Sink(Sink::Table { key_field: Some(_), .. })
            )
    }

    /// Whether it joins a stream with a table.
    #[inline]
    pub fn looks_up(&self) -> bool {
        self.properties.takes == Contents::Rows && self.properties.gives != Contents::Rows
    }

    /// Whether it has windows that the watermark closes.
    pub fn closes_windows(&self) -> bool {
        self.logic.window().is_some() && self.properties.takes != Contents::Rows
    }

    /// Whether it gives nothing for a change until it has had all that came of that change.
    pub fn awaits_whole_changes(&self) -> bool {
        self.remembers() && !self.closes_windows() && !matches!(self.logic, Logic::Join(..))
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
            Self::Wasm(..) => "wasm",
            Self::Sink(_) => "sink",
        }
    }

    /// What decides which of its tasks gets a record from this input.
    #[inline]
    pub fn key(&self, input: usize) -> Option<&Expression> {
        match self {
            Self::Aggregate(Aggregate { key, .. }) | Self::Wasm(_, key) => key.as_ref(),
            Self::Join(keys, _) => keys.get(input),
            _ => None,
        }
    }

    pub fn has_state(&self) -> bool {
        matches!(self, Self::Aggregate(_) | Self::Join(..) | Self::Wasm(_, Some(_)))
    }

    pub fn window(&self) -> Option<&Window> {
        match self {
            Self::Aggregate(Aggregate { window, .. }) | Self::Join(_, window) => window.as_ref(),
            _ => None,
        }
    }

    /// Whether its records go to its tasks by key.
    pub fn is_keyed(&self) -> bool {
        self.key(0).is_some() || matches!(self, Self::Sink(Sink::Table { key_field: Some(_), .. }))
    }
}
