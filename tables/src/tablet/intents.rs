//! The transactions that are under way in a tablet, and their locks.
//!
//! A lock goes by a row's hash. Any number of transactions share one to read, and one that writes has it alone.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use tailrace_tables_session::note::{Body, IntentHead};
use tailrace_tables_session::step::Effect;
use tailrace_tables_session::{EntryId, RowVersion, TransactionId};
use tailrace_wire::Monotonic;

use super::callers::Caller;
use super::keys::NewEntries;
use super::rows::Row;

/// A record's header and an intent's head, or a row and its lock in memory.
const ROW_OVERHEAD_BYTES: usize = 128;

pub(super) struct IntentRow {
    pub hash: u64,
    pub key: Box<[u8]>,
    /// A put has a [`Body`] that has been checked.
    pub effect: Effect<Vec<u8>>,
}

pub(super) enum Stage {
    /// It has its locks, and waits for its index entries. Neither the log nor its client knows of it.
    Inserting { caller: Caller, frame: Box<[u8]>, unanswered: usize },
    /// `is_inherited` if a predecessor has appended it, and `is_sought` once the decisions have been searched for it.
    Prepared { is_inherited: bool, is_sought: bool },
    /// Its outcome waits for room in the log.
    Decided { commits: bool },
}

pub(super) struct Intent {
    pub head: IntentHead,
    /// By key.
    pub rows: Vec<IntentRow>,
    pub stage: Stage,
    pub since: Monotonic,
}

#[derive(Default)]
struct Lock {
    holders: u32,
    writer: Option<EntryId>,
    /// Somebody has been kept from writing, so no more may share it.
    is_wanted: bool,
}

#[derive(Default)]
pub(super) struct Intents {
    all: BTreeMap<EntryId, Intent>,
    ids: FxHashMap<TransactionId, EntryId>,
    locks: FxHashMap<u64, Lock>,
    bytes: usize,
}

impl IntentRow {
    pub fn bytes(&self) -> usize {
        self.key.len() + self.effect.as_slice().put().map_or(0, <[u8]>::len) + ROW_OVERHEAD_BYTES
    }

    /// What it is to become, without a version.
    pub fn row(&self) -> Option<Row<'_>> {
        let body = self.effect.as_slice().put()?;
        Some(Row { hash: self.hash, version: RowVersion(0), key: &self.key, body })
    }
}

impl Intent {
    pub fn is_in_log(&self) -> bool {
        !matches!(self.stage, Stage::Inserting { .. })
    }

    pub fn entries(&self) -> impl Iterator<Item = NewEntries<'_>> {
        self.rows.iter().filter_map(IntentRow::row).map(|row| {
            let Body { keys, .. } = row.body();
            NewEntries { hash: row.hash, key: row.key, keys, id: self.head.id }
        })
    }

    pub fn row(&self, key: &[u8]) -> Option<&IntentRow> {
        self.rows.binary_search_by(|row| (*row.key).cmp(key)).ok().map(|at| &self.rows[at])
    }
}

impl Intents {
    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn iter(&self) -> impl Iterator<Item = &Intent> {
        self.all.values()
    }

    pub fn get(&self, id: EntryId) -> Option<&Intent> {
        self.all.get(&id)
    }

    pub fn stage_mut(&mut self, id: EntryId) -> Option<&mut Stage> {
        self.all.get_mut(&id).map(|intent| &mut intent.stage)
    }

    pub fn id_of(&self, transaction: TransactionId) -> Option<EntryId> {
        self.ids.get(&transaction).copied()
    }

    #[inline]
    pub fn is_locked(&self, hash: u64) -> bool {
        self.locks.contains_key(&hash)
    }

    /// Whether a lock is in the way of somebody new.
    #[inline]
    pub fn bars(&mut self, hash: u64, writes: bool) -> bool {
        !self.all.is_empty()
            && self.locks.get_mut(&hash).is_some_and(|lock| {
                lock.is_wanted |= writes;
                lock.is_wanted || lock.writer.is_some()
            })
    }

    #[inline]
    pub fn writer_of(&self, hash: u64) -> Option<&Intent> {
        self.get(self.locks.get(&hash)?.writer?)
    }

    /// Whether any below `bound` may have been committed, and would change a row.
    #[inline]
    pub fn has_writer_below(&self, bound: EntryId) -> bool {
        let mut below = self.all.range(..bound).map(|(_, intent)| intent);
        below.any(|intent| intent.is_in_log() && intent.rows.iter().any(|row| row.effect.writes()))
    }

    pub fn add(&mut self, mut intent: Intent) {
        let (head, rows) = (intent.head, std::mem::take(&mut intent.rows));
        self.ids.insert(head.transaction, head.id);
        self.all.insert(head.id, intent);
        rows.into_iter().for_each(|row| self.add_row(head.id, row));
    }

    /// One that is not past the last is a checkpoint's copy, and changes nothing.
    pub fn add_row(&mut self, id: EntryId, row: IntentRow) {
        let rows = &mut self.all.get_mut(&id).expect("it has been added").rows;
        if rows.last().is_none_or(|last| last.key < row.key) {
            let lock = self.locks.entry(row.hash).or_default();
            lock.holders += 1;
            lock.writer = lock.writer.or(row.effect.writes().then_some(id));
            self.bytes += row.bytes();
            rows.push(row);
        }
    }

    pub fn remove(&mut self, id: EntryId) -> Option<Intent> {
        let intent = self.all.remove(&id)?;
        self.ids.remove(&intent.head.transaction);
        for row in &intent.rows {
            let lock = self.locks.get_mut(&row.hash).expect("each row has one");
            lock.holders -= 1;
            if lock.holders == 0 {
                self.locks.remove(&row.hash);
            }
            self.bytes -= row.bytes();
        }
        assert!(
            !self.all.is_empty() || self.locks.is_empty() && self.bytes == 0,
            "a lock has an intent"
        );
        Some(intent)
    }
}
