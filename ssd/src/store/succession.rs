//! How one run follows another, and how a *compaction output* takes the place of several.
//!
//! A compaction output has the live records of its sources, and a higher generation than any of them. Its
//! owner makes the empty file [`FileId::CompactionOutput`](crate::FileId::CompactionOutput) first, and removes that once
//! the compaction output is sealed. That removal is the switch: no flipped bit can undo it or bring it on.

use tailrace_wire::Position;

use super::disk_jobs::Kind;
use super::index::Reach;
use super::{Store, StoreOptions};
use crate::disk::{FileId, RunId};

impl Store {
    /// Whether the next run could begin at its end, which has to be the end of an entry.
    #[inline]
    pub fn can_rotate(&self) -> bool {
        let is_open = !self.finishing && !self.is_held && !self.damaged_places.any_unindexed();
        is_open && self.end() > self.start() && self.ends_entry()
    }

    /// Finishes the run, and returns the next. That is held: it takes records and serves them, but
    /// writes none until [`release_hold`](Self::release_hold), so a crash leaves no hole.
    ///
    /// It asks for its space at once if `is_busy`, or to see when a full disk has some again.
    pub fn rotate(&mut self, options: StoreOptions, is_busy: bool) -> Self {
        assert!(self.can_rotate());
        let mut next = Self::new(options, RunId::first(self.end()));
        next.is_held = true;
        if is_busy || self.is_full() {
            next.allocate(u64::MAX);
        }
        if self.is_full() {
            next.disk_jobs.expect_full(Kind::Segment);
        }
        self.finish();
        next
    }

    #[inline]
    pub fn is_held(&self) -> bool {
        self.is_held
    }

    /// Says that the run before is durable to its end.
    pub fn release_hold(&mut self) {
        self.is_held = false;
    }

    /// Whether a compaction output could be made of it. On a full disk that has to do without the last index,
    /// or even the last writes, which are then read from memory.
    pub fn can_be_rewritten(&self) -> bool {
        let is_stuck = self.finishing && self.is_full() && !self.is_held;
        self.is_sealed() || is_stuck && !self.damaged_places.any_unindexed()
    }

    /// An empty compaction output of neighbouring runs, whose live records take about `expected_bytes`.
    pub fn compaction_output(options: StoreOptions, sources: &[Self], expected_bytes: u64) -> Self {
        let generation = sources.iter().map(|source| source.id.generation).max().unwrap_or(0);
        let id = RunId { generation: generation.saturating_add(1), ..sources[0].id };
        let mut compaction_output = Self::new(options, id);
        compaction_output.space.expected_bytes = Some(expected_bytes);
        compaction_output
    }

    /// A compaction output is fed only while this holds, so that its writes stay small and come one at a time.
    pub fn is_keeping_up(&self) -> bool {
        self.block_writer.writes_pending() == 0
    }

    /// Finishes a compaction output at `end`, which ends an entry. Its last mark keeps what the dead records
    /// of its sources said of time and streams.
    pub fn conclude(&mut self, sources: &[Self], end: Position) {
        let reaches = sources.iter().map(|source| source.catalog.reach());
        let reach = reaches.fold(self.catalog.reach(), Reach::max);
        self.put_mark(end, true, reach);
        self.finish();
    }

    /// Gives up the segments of a sealed run that is all dead, and returns them for removal. That
    /// makes space before any compaction output has been written. From now on the run reads as empty.
    pub fn raze(&mut self) -> Vec<FileId> {
        assert!(self.is_sealed() && self.is_quiet());
        self.is_razed = true;
        self.cancel_checks();
        self.files().filter(|file| matches!(file, FileId::Segment(..))).collect()
    }

    pub fn is_razed(&self) -> bool {
        self.is_razed
    }

    /// Whether an earlier process may have razed it. If any of it is live, that is damage instead.
    pub fn may_have_been_razed(&self) -> bool {
        self.lacks_segments && !self.is_razed
    }

    /// Whether none of its requests is out, so that its files can be removed for good.
    pub fn is_quiet(&self) -> bool {
        self.requests_out == 0
    }

    /// Has this run's scans take their memory from the same room as the other's.
    pub fn share_read_room(&mut self, other: &Self) {
        self.reads.share_room(&other.reads);
    }
}
