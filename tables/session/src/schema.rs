//! Tables and their indexes: what the cluster's state says of them.
//!
//! A table is hashed into [`Tablet`]s, and a global [`Index`] is cut by key into [`Indexlet`]s.
//! Both are *partitions*. A partition lives at an [`Assignment`] for one [`Epoch`], which no other
//! partition ever has.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tailrace_wire::{
    Assignment, ClusterState, Epoch, Objection, Refusal, Section, StateVersion, StreamId,
};

use crate::key::{KeyRange, KeyType};
use crate::limits::{FIELDS_MAX, INDEXES_MAX, PARTITIONS_MAX, TABLETS_MAX};
use crate::{IndexId, TableId, refusal};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tables {
    /// The last number that was given out as a [`TableId`] or an [`Epoch`].
    pub last_number: u64,
    /// The epochs through this are of the cluster that a restored backup was taken from, and so are the writers that their intents name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restored: Option<Epoch>,
    /// By id.
    pub all: Vec<Arc<Table>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableSpec {
    pub name: String,
    /// Where clients find the primary key in a JSON row.
    pub key_field: Option<String>,
    /// `None` leaves it to the controller.
    pub tablets: Option<u16>,
    /// The memory at which a tablet is full.
    pub tablet_bytes: u64,
    /// For how long a row lasts after its last write.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ttl_ns: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Table {
    pub id: TableId,
    pub spec: TableSpec,
    pub tablets: Vec<Tablet>,
    /// By id.
    pub indexes: Vec<Index>,
    pub last_index: IndexId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tablet {
    #[serde(rename = "seat")]
    pub assignment: Assignment,
    pub epoch: Epoch,
    /// Counts its epochs, from 1, in few enough bits for an entry's id.
    pub generation: u32,
    /// Known before it first serves. The stream's name may be lost in a gap, and this is not.
    pub stream: Option<StreamId>,
    /// While a process that has not heard of this version may still hold a lease on it.
    pub doubt: Option<StateVersion>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IndexSpec {
    pub name: String,
    /// `None` if writers give the keys.
    pub field: Option<String>,
    pub key_type: KeyType,
    /// The fields after the first, of a composite index.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub more: Vec<IndexField>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_unique: bool,
    pub is_local: bool,
    pub is_backed_up: bool,
    /// The memory at which an indexlet splits.
    pub split_bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IndexField {
    pub path: String,
    pub key_type: KeyType,
}

impl IndexSpec {
    /// A local index has them only to keep its keys unique.
    #[inline]
    pub fn has_indexlets(&self) -> bool {
        !self.is_local || self.is_unique
    }
}

/// Why an index no longer serves.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    /// It is forgotten once its indexlets have left.
    Dropped,
    /// A row does not fit it, as this says.
    Failed(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Index {
    pub id: IndexId,
    pub spec: IndexSpec,
    #[serde(rename = "demise")]
    pub ending: Option<Ending>,
    /// By epoch. Their ranges overlap while one takes over from another. A write goes to all whose
    /// range has its entry, whatever their stage.
    pub indexlets: Vec<Indexlet>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stage {
    Building,
    Serving,
    /// It may go on serving until it hears of this version, or its lease ends.
    Leaving(StateVersion),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Indexlet {
    #[serde(rename = "seat")]
    pub assignment: Assignment,
    pub epoch: Epoch,
    pub range: KeyRange,
    pub stage: Stage,
    /// Names its stream, if its index is backed up. An earlier epoch than its own says that the
    /// stream has all its entries.
    pub backup: Epoch,
}

/// Says which tablet has a row, and where. It is part of the stored format.
#[inline]
pub fn hash(key: &[u8]) -> u64 {
    xxhash_rust::xxh3::xxh3_64(key)
}

/// Has a record for each transaction that is committed. A tablet holds it by a cursor with the name of its own stream.
pub const DECISIONS_STREAM: &str = "_decisions";

pub fn tablet_stream(table: TableId, number: usize) -> String {
    format!("_tablet-{table}-{number}")
}

pub fn backup_stream(backup: Epoch) -> String {
    format!("_indexlet-{backup}")
}

impl Tables {
    #[inline]
    pub fn of(state: &ClusterState) -> &Self {
        state.sections.get()
    }

    #[inline]
    pub fn get(&self, id: TableId) -> Result<&Arc<Table>, Refusal> {
        let found = self.all.binary_search_by_key(&id, |table| table.id);
        found.map(|at| &self.all[at]).map_err(|_| refusal::NO_SUCH_TABLE)
    }

    pub fn named(&self, name: &str) -> Option<&Arc<Table>> {
        self.all.iter().find(|table| table.spec.name == name)
    }

    pub fn partitions(&self) -> impl Iterator<Item = (Assignment, Epoch)> {
        self.all.iter().flat_map(|table| table.partitions())
    }

    /// Whether the stream was a partition's, and no later state can need it.
    pub fn has_outlived(&self, stream: &str) -> bool {
        let number = |prefix| {
            let digits = stream.strip_prefix(prefix)?.split('-').next()?;
            digits.parse().ok().filter(|&number| number <= self.last_number)
        };
        let mut indexlets = self.all.iter().flat_map(|table| table.indexlets());
        number("_tablet-").is_some_and(|id| self.get(TableId(id)).is_err())
            || number("_indexlet-")
                .is_some_and(|id| indexlets.all(|(_, items)| items.backup.0 != id))
    }
}

impl Section for Tables {
    const NAME: &'static str = "tables";
    const EMPTY: &'static Self = &Self { last_number: 0, restored: None, all: Vec::new() };

    fn is_sound(&self) -> bool {
        let is_sound = |table: &Arc<Table>| {
            (1..=TABLETS_MAX).contains(&table.tablets.len())
                && table.indexes.len() <= INDEXES_MAX
                && table.indexes.is_sorted_by(|earlier, later| earlier.id < later.id)
                && table.indexes.iter().all(|index| index.spec.more.len() < FIELDS_MAX)
                && table.last_index < IndexId::MAX
        };
        // A failure may leave an indexlet that is leaving beside each new one, and then again.
        self.partitions().count() <= 8 * PARTITIONS_MAX
            && self.all.iter().all(is_sound)
            && self.all.is_sorted_by(|earlier, later| earlier.id < later.id)
            && self.last_number < u64::MAX / 2
    }
}

impl Table {
    /// The number of the tablet that has the rows of this [`hash`].
    #[inline]
    pub fn tablet_of(&self, hash: u64) -> usize {
        (((hash & u64::from(u32::MAX)) * self.tablets.len() as u64) >> 32) as usize
    }

    /// An index that serves, or will.
    #[inline]
    pub fn index(&self, id: IndexId) -> Result<&Index, Objection> {
        let index = self.indexes.iter().find(|index| index.id == id);
        match index.map(|index| (index, &index.ending)) {
            Some((index, None)) => Ok(index),
            Some((_, Some(Ending::Failed(why)))) => Err(Objection(refusal::MISFIT, why.clone())),
            _ => Err(refusal::NO_SUCH_INDEX.into()),
        }
    }

    /// The indexes that have not been dropped.
    pub fn listed(&self) -> impl Iterator<Item = &Index> {
        self.indexes.iter().filter(|index| index.ending != Some(Ending::Dropped))
    }

    pub fn named(&self, name: &str) -> Option<&Index> {
        self.listed().find(|index| index.spec.name == name)
    }

    pub fn indexlets(&self) -> impl Iterator<Item = (&Index, &Indexlet)> {
        self.indexes
            .iter()
            .flat_map(|index| index.indexlets.iter().map(move |indexlet| (index, indexlet)))
    }

    pub fn partitions(&self) -> impl Iterator<Item = (Assignment, Epoch)> {
        let tablets = self.tablets.iter().map(|tablet| (tablet.assignment, tablet.epoch));
        tablets.chain(self.indexlets().map(|(_, indexlet)| (indexlet.assignment, indexlet.epoch)))
    }
}

impl Index {
    /// Whom to ask for the entries from `at` on: the newest that serves them, or else will.
    #[inline]
    pub fn indexlet_at(&self, at: &[u8]) -> Option<&Indexlet> {
        self.indexlet_with(|range| range.contains(at))
    }

    /// The same, for those just below the end of a range.
    pub fn indexlet_below(&self, until: &[u8]) -> Option<&Indexlet> {
        self.indexlet_with(|range| range.leads_up_to(until))
    }

    #[inline]
    fn indexlet_with(&self, fits: impl Fn(&KeyRange) -> bool) -> Option<&Indexlet> {
        let able = self
            .indexlets
            .iter()
            .filter(|indexlet| !indexlet.is_leaving() && fits(&indexlet.range));
        able.max_by_key(|indexlet| indexlet.stage == Stage::Serving)
    }

    /// Whether no indexlet is taking over from another.
    pub fn is_quiet(&self) -> bool {
        self.indexlets.iter().all(|indexlet| indexlet.stage == Stage::Serving)
    }

    /// Whether the indexlets that `counts` picks have all of `range` between them.
    pub fn covers(&self, range: &KeyRange, counts: impl Fn(&Indexlet) -> bool) -> bool {
        let mut at = &range.from;
        while let Some(next) =
            self.indexlets.iter().find(|indexlet| counts(indexlet) && indexlet.range.contains(at))
        {
            at = &next.range.until;
            if at.is_empty() || !range.contains(at) {
                return true;
            }
        }
        false
    }

    pub fn is_served(&self) -> bool {
        self.covers(&KeyRange::default(), |indexlet| indexlet.stage == Stage::Serving)
    }
}

impl Indexlet {
    #[inline]
    pub fn is_leaving(&self) -> bool {
        matches!(self.stage, Stage::Leaving(_))
    }
}
