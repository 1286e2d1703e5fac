//! A replica's records, as runs in order of position.
//!
//! The last run takes what the leader sends. A new one starts wherever the leader has freed
//! records that this replica never got, behind each gap, and when the last has grown large. A run
//! that ends short of the next has a *hole* after it, which `copy` fills by appending to that run.
//! Every run starts at the end of an entry.
//!
//! ```text
//! │ run ──────────── │ hole │ run ───────────┊─ overridden │ gap │ run ──────►
//! ```

mod turnover;

use std::ops::Range;

use tailrace_ssd::{
    DiskMachine, Done, Progress, Request, RunId, Scan, StorageError, Store, StoreOptions, Volume,
};
use tailrace_wire::{ClusterState, Gap, Offset, Position, StreamId};
use tracing::debug;

pub(super) use self::turnover::Upkeep;

/// A reader's place among the runs. Hand it to [`Runs::release`] before it is dropped.
pub(super) struct Cursor {
    run: RunId,
    scan: Scan,
    read_ahead_bytes: usize,
}

impl Cursor {
    pub fn new(stream: StreamId, offsets: Range<Offset>, read_ahead_bytes: usize) -> Self {
        let scan = Scan::new(stream, offsets.start, offsets.end).reading_ahead(read_ahead_bytes);
        Self { run: RunId::default(), scan, read_ahead_bytes }
    }

    pub fn stream(&self) -> StreamId {
        self.scan.stream()
    }

    /// The offsets that are left.
    pub fn offsets(&self) -> Range<Offset> {
        self.scan.offsets()
    }

    /// A cursor for what is left of this one from `offset` on.
    pub fn skipping_to(&self, offset: Offset) -> Self {
        Self::new(self.stream(), offset..self.offsets().end, self.read_ahead_bytes)
    }

    pub fn of_log(positions: Range<Position>) -> Self {
        Self::new(StreamId::LOG, Offset(positions.start.0)..Offset(positions.end.0), usize::MAX)
    }
}

pub(super) enum Read {
    Moved,
    /// For the disk.
    Waiting,
    /// It has had all that the replica has so far.
    AtEnd,
    /// It has had every position that it wanted of this shard.
    Done,
    /// It has passed a gap.
    Lost(Gap),
    /// The replica lacks what may come next.
    Hole,
}

pub(super) struct Runs {
    options: StoreOptions,
    /// The shard has no records outside these.
    positions: Range<Position>,
    gaps: Vec<Gap>,
    /// Never empty: the first starts at 0.
    stores: Vec<Store>,
    /// Of the runs that are gone.
    past: Upkeep,
}

impl Runs {
    /// Opens the runs that count, and removes what a crash has left of others.
    pub fn open(volume: &mut dyn Volume, options: StoreOptions) -> Result<Self, StorageError> {
        let stores = Store::open_all(volume, options)?;
        Store::remove_leftovers(volume, &stores)?;
        let mut runs = Self {
            options,
            positions: Position(0)..Position::MAX,
            gaps: Vec::new(),
            stores: Vec::new(),
            past: Upkeep::default(),
        };
        // A run may have been finished while the next was still only in memory.
        let ends = Vec::from_iter(stores.iter().filter(|run| run.is_finished()).map(Store::end));
        stores.into_iter().for_each(|run| runs.insert(run));
        ends.into_iter().chain([Position(0)]).for_each(|start| runs.start_run(start));
        Ok(runs)
    }

    pub fn handle_state(&mut self, cluster: &ClusterState) {
        for gap in cluster.gaps.iter().skip(self.gaps.len()) {
            let overrides = |run: &Store| run.start() < gap.until && run.end() > gap.from;
            if self.stores.iter().any(overrides) {
                debug!(name: "GapOverrodeRecords", "a gap overrides stored records");
            }
            self.start_run(gap.until);
        }
        self.gaps.clone_from(&cluster.gaps);
        self.positions = cluster.layout.shard(self.options.shard).positions.clone();
        self.start_run(self.positions.start);
    }

    pub fn start_run(&mut self, start: Position) {
        self.insert(Store::new(self.options, RunId::first(start)));
    }

    /// Does nothing if a run starts there already.
    fn insert(&mut self, mut run: Store) {
        if let Err(index) = self.stores.binary_search_by_key(&run.start(), Store::start) {
            self.stores.first().inspect(|first| run.share_read_room(first));
            self.stores.insert(index, run);
        }
    }

    pub fn all(&self) -> &[Store] {
        &self.stores
    }

    #[inline]
    pub fn all_mut(&mut self) -> &mut [Store] {
        &mut self.stores
    }

    #[inline]
    pub fn last(&self) -> &Store {
        self.stores.last().expect("there is always a run")
    }

    #[inline]
    pub fn last_mut(&mut self) -> &mut Store {
        self.stores.last_mut().expect("there is always a run")
    }

    #[inline]
    pub fn index_of(&self, start: Position) -> usize {
        self.stores.partition_point(|run| run.start() <= start) - 1
    }

    #[inline]
    pub fn run_mut(&mut self, start: Position) -> &mut Store {
        let index = self.index_of(start);

        &mut self.stores[index]
    }

    /// From here on a gap overrides the records of the run that starts at `start`.
    #[inline]
    pub fn cap(&self, start: Position) -> Position {
        let gap = self.gaps.iter().find(|gap| gap.until > start);
        gap.map_or(Position::MAX, |gap| gap.from.max(start))
    }

    /// How far a run should reach, unless it is the last run.
    fn wanted_end(&self, index: usize) -> Option<Position> {
        let (start, next) = (self.stores[index].start(), self.stores.get(index + 1)?.start());
        let end = next.min(self.cap(start)).min(self.positions.end);
        Some(if end <= self.positions.start { start } else { end })
    }

    /// Each run that has a hole after it, and the hole.
    pub fn holes(&self) -> impl Iterator<Item = (Position, Range<Position>)> {
        let hole =
            |(index, run): (usize, &Store)| Some((run.start(), run.end()..self.wanted_end(index)?));
        self.stores.iter().enumerate().filter_map(hole).filter(|(_, hole)| !hole.is_empty())
    }

    /// Whether there would be a hole after a power loss.
    pub fn has_holes_on_disk(&self) -> bool {
        self.stores.windows(2).enumerate().any(|(index, neighbours)| {
            !neighbours[1].is_held() && self.wanted_end(index) > Some(neighbours[0].durable_end())
        })
    }

    /// Finishes the runs that will get no more records.
    pub fn finish_whole(&mut self) {
        for index in 0..self.stores.len() {
            if self.wanted_end(index).is_some_and(|end| end <= self.stores[index].end()) {
                self.stores[index].finish();
            }
        }
    }

    /// How far the leader has brought the replica. [`Position::MAX`] once no more can come.
    #[inline]
    pub fn progress(&self) -> Position {
        Some(self.last().end()).filter(|&end| end < self.positions.end).unwrap_or(Position::MAX)
    }

    /// The last end of an entry that the replica has got to on its disk.
    #[inline]
    pub fn stored(&self) -> Position {
        self.last_written().durable_entry_end()
    }

    /// The run that the disk has got to.
    #[inline]
    fn last_written(&self) -> &Store {
        self.stores.iter().rfind(|run| !run.is_held()).expect("the first run is never held")
    }

    /// Whether the leader's records are on their way to the disk.
    pub fn is_writing(&self) -> bool {
        self.last_written().is_writing() && !self.last_written().is_full()
    }

    /// Whether the disk has no space for what the leader sends next.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.last().is_full() || self.last_written().is_full()
    }

    /// The run that takes the records of a hole which reaches to `until`.
    pub fn run_below(&mut self, until: Position) -> &mut Store {
        self.run_mut(Position(until.since(Position(1))))
    }

    /// Takes note that a hole has been given all its records below `until`.
    pub fn cover(&mut self, until: Position) {
        let index = self.index_of(Position(until.since(Position(1))));
        let ends_entry = self.wanted_end(index) == Some(until);
        self.stores[index].cover(until, ends_entry);
    }

    /// Appends the cursor's next records to `sink`.
    #[inline]
    pub fn read(&mut self, cursor: &mut Cursor, sink: &mut Vec<u8>) -> Result<Read, StorageError> {
        let (index, cap) = (self.locate(cursor), self.cap(cursor.run.start));
        cursor.scan.cap(cap);
        match self.stores[index].read(&mut cursor.scan, sink)? {
            Progress::Moved => return Ok(Read::Moved),
            Progress::Waiting => return Ok(Read::Waiting),
            Progress::CaughtUp => {}
        }
        let (stream, left) = (cursor.scan.stream(), cursor.scan.offsets());
        let counts_positions = cursor.scan.counts_positions();
        let positions = counts_positions.then_some(Position(left.start.0)..Position(left.end.0));
        let end = self.stores[index].end().min(cap);
        if positions.as_ref().is_some_and(|left| left.end <= end) {
            return Ok(Read::Done);
        }
        let Some(wanted_end) = self.wanted_end(index) else { return Ok(Read::AtEnd) };
        if self.stores[index].end() < wanted_end
            && positions.is_none_or(|left| left.start < wanted_end)
        {
            debug!(name: "ReadMetHole", "a read has met a hole");
            return Ok(Read::Hole);
        }
        self.release(cursor);
        let run = self.stores[index + 1].id();
        *cursor = Cursor { run, ..cursor.skipping_to(left.start) };
        let is_passed = |gap: &&Gap| {
            let was_there = counts_positions || stream <= gap.streams;
            gap.until == run.start && was_there && left.start.0 < run.start.0
        };
        Ok(self.gaps.iter().find(is_passed).map_or(Read::Moved, |&gap| Read::Lost(gap)))
    }

    /// How far a cursor has got that has had all of its run.
    pub fn reach(&self, cursor: &Cursor) -> Position {
        let run = &self.stores[self.index_of(cursor.run.start)];
        run.end().min(self.cap(run.start()))
    }

    /// Gives up what the cursor has read ahead, and says whether there was any.
    pub fn release(&mut self, cursor: &mut Cursor) -> bool {
        let index = self.locate(cursor);
        self.stores[index].release(&mut cursor.scan)
    }

    /// The cursor's run. If that has been replaced, the cursor's reads have gone with it, and it
    /// finds its offset again in the new one.
    #[inline]
    fn locate(&self, cursor: &mut Cursor) -> usize {
        let index = self.index_of(cursor.run.start);
        if self.stores[index].id() != cursor.run {
            let run = self.stores[index].id();
            *cursor = Cursor { run, ..cursor.skipping_to(cursor.offsets().start) };
        }
        index
    }

    pub fn is_short_of_read_room(&self, cursor: &Cursor) -> bool {
        self.stores[self.index_of(cursor.run.start)].is_short_of_read_room()
    }

    /// Tries again what a full disk has refused.
    pub fn retry(&mut self) {
        self.stores.iter_mut().for_each(Store::retry);
    }

    pub fn stop(&mut self) {
        self.stores.iter_mut().for_each(Store::stop);
    }

    /// A run that is still held waits for one that a full disk has stopped.
    pub fn is_stopped(&self) -> bool {
        self.stores.iter().all(|run| run.is_stopped() || run.is_held())
    }

    #[inline]
    pub fn poll_request(&mut self) -> Option<Request> {
        self.stores.iter_mut().rev().find_map(Store::poll_request)
    }

    pub fn handle_done(&mut self, done: Done) -> Result<(), StorageError> {
        let run = done.file.run().expect("it is for a run");
        self.run_mut(run.start).handle_done(done)?;
        self.release_holds();
        Ok(())
    }
}
