//! Checks what the clients of one table saw. The table starts empty.
//!
//! An operation is before another only if it ended strictly before the other began. There is no
//! search: versions give the order of each key's writes, and what is left is to bound their times.
//! A correct history is never blamed. Where the checks are lenient, `rows.rs` says so.

macro_rules! require {
    ($condition:expr, $($text:tt)*) => {
        if !$condition {
            return Err(format!($($text)*));
        }
    };
}

mod lookups;
mod rows;

use std::fmt;
use std::ops::Bound;

type Checked = Result<(), String>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct History {
    pub operations: Vec<Operation>,
    pub lookups: Vec<Lookup>,
    pub rollbacks: Vec<Rollback>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Operation {
    pub key: Vec<u8>,
    pub began: u64,
    pub ended: u64,
    pub action: Action,
}

/// A condition is the version that the row must have, or 0 if it must be absent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    Get(Option<Found>),
    Put {
        /// Unique in the history.
        value: u64,
        /// The secondary key for each field, if the row has an entry there.
        keys: Vec<Option<Key>>,
        condition: Option<u64>,
        outcome: Outcome,
    },
    Delete {
        condition: Option<u64>,
        outcome: Outcome,
    },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Found {
    pub value: u64,
    pub version: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Applied, with this version. A key's versions rise from 1, even across rollbacks.
    Done(u64),
    /// Changed nothing, and read this version. A delete of an absent row ends as `Unmet(0)`.
    Unmet(u64),
    /// Never takes effect.
    NotWritten,
    /// May take effect once, at any time after it began.
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    Integer(i64),
    Text(Vec<u8>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lookup {
    pub field: usize,
    pub from: Bound<Key>,
    pub to: Bound<Key>,
    pub began: u64,
    pub ended: u64,
    /// With their primary keys, in the order returned.
    pub rows: Vec<(Vec<u8>, Found)>,
    /// If not, it answers for the range only up to its last row.
    pub is_complete: bool,
}

/// A gap in the log, in which each key may lose its last writes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rollback {
    /// No write that ended earlier is lost.
    pub safe: u64,
    /// No write that began later is lost.
    pub recorded: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Promise {
    Linearizable,
    Found,
    Held,
    Ordered,
    Once,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    pub promise: Promise,
    pub text: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:?} is broken: {}", self.promise, self.text)
    }
}

impl History {
    /// The first broken instance of each promise.
    pub fn violations(&self) -> Vec<Violation> {
        let (answers, returned) = lookups::resolve(self);
        let rows = rows::gather(self, &returned);
        let results = [
            (Promise::Linearizable, rows::linearizable(&rows)),
            (Promise::Found, lookups::found(&answers, &rows)),
            (Promise::Held, lookups::held(&answers, &rows)),
            (Promise::Ordered, lookups::ordered(&answers)),
            (Promise::Once, lookups::once(&answers)),
        ];
        let broken =
            |(promise, result): (_, Checked)| Some(Violation { promise, text: result.err()? });
        results.into_iter().filter_map(broken).collect()
    }
}

impl Operation {
    fn is_delete(&self) -> bool {
        matches!(self.action, Action::Delete { .. })
    }

    fn value(&self) -> Option<u64> {
        match self.action {
            Action::Put { value, .. } => Some(value),
            Action::Get(_) | Action::Delete { .. } => None,
        }
    }

    fn secondary_key(&self, field: usize) -> Option<&Key> {
        match &self.action {
            Action::Put { keys, .. } => keys.get(field)?.as_ref(),
            Action::Get(_) | Action::Delete { .. } => None,
        }
    }

    fn condition(&self) -> Option<u64> {
        match self.action {
            Action::Put { condition, .. } | Action::Delete { condition, .. } => condition,
            Action::Get(_) => None,
        }
    }

    fn outcome(&self) -> Option<Outcome> {
        match self.action {
            Action::Put { outcome, .. } | Action::Delete { outcome, .. } => Some(outcome),
            Action::Get(_) => None,
        }
    }
}
