//! How runs come and go: a large one is finished, and a cleaned one replaces its sources.

use std::ops::Range;

use tailrace_ssd::{FileId, RunId, Store};
use tailrace_wire::Position;

use super::Runs;

/// What has been done to a replica's files since it was opened.
#[derive(Clone, Copy, Default)]
pub(in crate::shard) struct Upkeep {
    pub checked_bytes: u64,
    pub repaired: u64,
    pub replaced: u64,
}

impl Upkeep {
    fn plus(self, run: &Store) -> Self {
        let checked_bytes = self.checked_bytes + run.checked_bytes();
        Self { checked_bytes, repaired: self.repaired + run.repaired(), ..self }
    }
}

impl Runs {
    pub fn upkeep(&self) -> Upkeep {
        self.stores.iter().fold(self.past, Upkeep::plus)
    }

    pub fn written_bytes(&self) -> u64 {
        self.stores.iter().map(Store::written_bytes).sum()
    }

    /// The size for a run. As a share of all, it keeps their number to a logarithm.
    pub fn run_bytes(&self) -> u64 {
        self.options.segment_bytes.max(self.written_bytes() / 8)
    }

    pub fn can_rotate(&self, index: usize) -> bool {
        let run = &self.stores[index];
        run.can_rotate() && self.wanted_end(index).is_none_or(|end| run.end() < end)
    }

    /// Finishes the run that has just taken the records below `until`, if it is large enough.
    ///
    /// That waits until the run has got the space for a further segment, which then goes to the
    /// next run. So a full disk is still noticed early.
    #[inline]
    pub fn rotate_if_large(&mut self, until: Position) {
        let index = self.index_of(Position(until.since(Position(1))));
        let run = &self.stores[index];
        if run.has_spare_segment()
            && run.written_bytes() >= self.run_bytes()
            && self.can_rotate(index)
        {
            self.rotate(run.start(), true);
        }
    }

    pub fn rotate(&mut self, start: Position, is_busy: bool) {
        let options = self.options;
        let next = self.run_mut(start).rotate(options, is_busy);
        self.insert(next);
        self.release_holds();
    }

    pub(super) fn release_holds(&mut self) {
        for index in 1..self.stores.len() {
            if self.stores[index].is_held() && !self.stores[index - 1].is_writing() {
                self.stores[index].release_hold();
            }
        }
    }

    /// The positions whose records count in a finished run.
    fn positions_of(&self, index: usize) -> Range<Position> {
        let run = &self.stores[index];
        run.start()..run.end().min(self.cap(run.start()))
    }

    pub fn can_rewrite(&self, index: usize) -> bool {
        let next = self.stores.get(index + 1).map(Store::start);
        let positions = self.positions_of(index);
        self.stores[index].can_be_rewritten()
            && !positions.is_empty()
            && next.is_some_and(|next| positions.end <= next)
    }

    /// Whether a run and the next could be one.
    pub fn can_join(&self, index: usize) -> bool {
        let joint = self.stores[index + 1].start();
        self.positions_of(index).end == joint
            && self.cap(self.stores[index].start()) > joint
            && joint != self.positions.start
    }

    /// An empty compaction output of these runs, and the positions that it is to cover.
    pub fn compaction_output(
        &self,
        runs: Range<usize>,
        expected_bytes: u64,
    ) -> (Store, Range<Position>) {
        let positions = self.stores[runs.start].start()..self.positions_of(runs.end - 1).end;
        (Store::compaction_output(self.options, &self.stores[runs], expected_bytes), positions)
    }

    fn indexes(&self, positions: &Range<Position>) -> Range<usize> {
        self.index_of(positions.start)
            ..self.stores.partition_point(|run| run.start() < positions.end)
    }

    pub fn sources(&self, positions: &Range<Position>) -> &[Store] {
        &self.stores[self.indexes(positions)]
    }

    /// Puts `run` in the place of those that start in `positions`, and returns them.
    pub fn replace(&mut self, positions: &Range<Position>, mut run: Store) -> Vec<Store> {
        run.share_read_room(&self.stores[0]);
        let indexes = self.indexes(positions);
        let sources: Vec<_> = self.stores.splice(indexes, [run]).collect();
        self.past = sources.iter().fold(self.past, Upkeep::plus);
        self.past.replaced += 1;
        self.release_holds();
        sources
    }

    /// See [`Store::raze`].
    pub fn raze(&mut self, start: Position) -> Vec<FileId> {
        self.past.replaced += 1;
        self.run_mut(start).raze()
    }

    /// Empties the runs that lie wholly inside a gap, and returns them as they were.
    pub fn take_overridden(&mut self) -> Vec<Store> {
        let is_overridden = |run: &&Store| self.cap(run.start()) == run.start();
        let runs = self.stores.iter().filter(is_overridden).filter(|run| run.written_bytes() > 0);
        let ids = Vec::from_iter(runs.filter(|run| !run.is_held()).map(Store::id));
        let empty = |RunId { start, generation }| {
            let run = RunId { start, generation: generation.saturating_add(1) };
            self.replace(&(start..start.next()), Store::new(self.options, run))
        };
        ids.into_iter().flat_map(empty).collect()
    }
}
