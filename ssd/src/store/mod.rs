//! A *run* of a shard's records, without a hole: a chain of blocks in segment files, and an index
//! beside each. Once it is finished it never changes, until a compaction output takes its place.
//!
//! A block's payload is whole records in log order. A record can be read as soon as it is
//! appended: from memory at first, and from the disk later.
//!
//! A *compaction output* has the live records of several runs, and a higher generation than any of
//! them. Its owner makes the empty file [`FileId::CompactionOutput`] first, and removes that once the
//! output is sealed. That removal is the switch: no flipped bit can undo it or bring it on.

mod catalog;
mod check;
mod disk_jobs;
mod extent;
mod index;
mod live_blocks;
mod map;
mod marks;
mod open_index;
mod options;
mod reach;
mod reads;
mod recover;
mod repair;
mod scan;
mod space;
mod stretch;
mod tally;
mod writer;

use std::ops::Range;

use tailrace_wire::{Malformed, Offset, Position, StreamId, Timestamp};
use tracing::debug;

use self::check::{Check, Context};
use self::disk_jobs::{DiskJobs, Kind};
pub use self::live_blocks::LiveBlocks;
use self::marks::Cover;
pub use self::options::StoreOptions;
use self::reach::Reach;
use self::reads::Reads;
use self::recover::Recovered;
use self::repair::Repairs;
use self::scan::Scanner;
pub use self::scan::{Progress, Scan};
use self::writer::Writer;
use crate::disk::{DiskMachine, Done, FileId, Outcome, Request, RunId, StorageError, Volume};

const WRITES_PENDING_MAX: usize = 4;

pub struct Store {
    writer: Writer,
    disk_jobs: DiskJobs,
    reads: Reads,
    check: Check,
    repairs: Repairs,
    is_razed: bool,
    lacks_segments: bool,
    requests_out: usize,
}

impl Store {
    /// An empty run. It has no files until it has records.
    pub fn new(options: StoreOptions, id: RunId) -> Self {
        Self::assemble(recover::empty(options.shape(id)))
    }

    /// Every run on the volume that counts, in order.
    pub fn open_all(volume: &dyn Volume, options: StoreOptions) -> Result<Vec<Self>, StorageError> {
        let runs = recover::open_all(volume, |id| options.shape(id))?;
        Ok(runs.into_iter().map(Self::assemble).collect())
    }

    /// Removes the files of every run but `runs`, which `open_all` has given.
    pub fn remove_leftovers(volume: &mut dyn Volume, runs: &[Self]) -> Result<(), StorageError> {
        recover::remove_leftovers(volume, &runs.iter().map(Self::id).collect())
    }

    fn assemble(Recovered { writer, repairs, lacks_segments }: Recovered) -> Self {
        let (disk_jobs, reads, check) = Default::default();
        Self {
            writer,
            disk_jobs,
            reads,
            check,
            repairs,
            is_razed: false,
            lacks_segments,
            requests_out: 0,
        }
    }

    #[inline]
    pub fn id(&self) -> RunId {
        self.writer.catalog().run()
    }

    /// The run has no record below this.
    #[inline]
    pub fn start(&self) -> Position {
        self.writer.start()
    }

    /// The run has all of the shard's records from its start to below this.
    #[inline]
    pub fn end(&self) -> Position {
        self.writer.end()
    }

    /// What `end` would be after a power loss.
    pub fn durable_end(&self) -> Position {
        self.writer.durable_end()
    }

    /// The last end of an entry that the run has got to on the disk. It starts at one.
    #[inline]
    pub fn durable_entry_end(&self) -> Position {
        self.writer.durable_entry_end()
    }

    /// No record of the run has a later time.
    pub fn timestamp(&self) -> Timestamp {
        self.writer.catalog().reach().timestamp
    }

    /// No record of the run has a higher one.
    pub fn highest_stream(&self) -> StreamId {
        self.writer.catalog().reach().stream
    }

    /// Takes note that the run has been given all its records below `until`.
    #[inline]
    pub fn cover(&mut self, until: Position, ends_entry: bool) {
        self.writer.cover(until, ends_entry, &mut self.repairs);
    }

    /// Whether anything is on its way to the disk.
    pub fn is_writing(&self) -> bool {
        !self.writer.blocks().is_all_durable() || self.writer.has_mark_due()
    }

    /// False while the disk is behind. The caller then holds its appends back.
    pub fn has_room(&self) -> bool {
        self.writer.blocks().writes_pending() < WRITES_PENDING_MAX
    }

    /// Appends stamped records. Those that the store already has are skipped.
    pub fn append(&mut self, records: &[u8]) -> Result<(), Malformed> {
        self.writer.append(records, &mut self.repairs)
    }

    /// Whether it takes no more records.
    pub fn is_finished(&self) -> bool {
        self.writer.is_finishing()
    }

    /// Whether it is finished, and all of it is on the disk with its last index.
    pub fn is_sealed(&self) -> bool {
        self.writer.catalog().open().is_empty() && !self.disk_jobs.is_running(Kind::Seal)
    }

    /// Whether `flush` would start a write.
    pub fn can_flush(&self) -> bool {
        (self.writer.blocks().filling_bytes() > 0 || self.writer.has_mark_due())
            && self.writer.blocks().writes_pending() == 0
    }

    /// Writes what has gathered, without waiting for a full write's worth.
    pub fn flush(&mut self) {
        self.writer.flush();
    }

    /// Begins a clean stop. Once all records are durable, an empty block is written to say so.
    /// Without that witness, later damage to the last write would pass for a torn tail.
    pub fn stop(&mut self) {
        self.writer.stop();
    }

    /// What a full disk has no space for is given up. The sequencers still hold it.
    pub fn is_stopped(&self) -> bool {
        self.writer.is_stopped(&self.disk_jobs)
    }

    /// Says that no record will follow. The last segment gets its index, so that start-up need not
    /// read it, and the space after it is given back.
    pub fn finish(&mut self) {
        self.writer.finish();
    }

    /// Whether the disk has no space for what comes next. Half a segment is left at first.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.disk_jobs.is_full() || self.writer.space().is_short()
    }

    /// Whether it waits for `retry`.
    pub fn is_starved(&self) -> bool {
        self.disk_jobs.is_starved()
    }

    /// Tries again what a full disk has refused.
    pub fn retry(&mut self) {
        if !self.writer.is_finishing() {
            let head = self.writer.blocks().head();
            self.writer.space_mut().allocate_for_waiting(head, &mut self.disk_jobs);
        }
        self.disk_jobs.retry();
    }

    /// The size of its segments, without the space that lies ahead.
    #[inline]
    pub fn written_bytes(&self) -> u64 {
        self.writer.blocks().head().0
    }

    /// Whether it holds the space of a whole segment that it has not begun.
    #[inline]
    pub fn has_spare_segment(&self) -> bool {
        self.writer.space().allocated().0
            >= self.written_bytes() + self.writer.catalog().shape().lap_bytes
    }

    /// All that it may have made.
    pub fn files(&self) -> impl Iterator<Item = FileId> + use<> {
        let (run, indexes) = (self.id(), self.writer.catalog().sealed_ends().len() as u32);
        let segments =
            (0..self.writer.space().segments()).map(move |segment| FileId::Segment(run, segment));
        // A crash may have left a torn index for each segment that is open again.
        let open = if self.writer.space().segments() > 0 {
            self.writer.catalog().open().len() as u32
        } else {
            0
        };
        segments.chain((0..indexes + open).map(move |segment| FileId::Index(run, segment)))
    }

    /// Without padding, marks and the headers of blocks.
    pub fn record_bytes(&self) -> u64 {
        self.writer.catalog().record_bytes()
    }

    /// An estimate of the part of `record_bytes` that lies below `before(stream)`.
    pub fn trimmed_bytes(&self, before: impl Fn(StreamId) -> Offset) -> u64 {
        self.writer.catalog().trimmed_bytes(before)
    }

    /// Whether every record is below `before(stream)`, and so dead. This is exact.
    pub fn is_dead(&self, before: impl Fn(StreamId) -> Offset) -> bool {
        !self.repairs.any_unindexed() && self.writer.catalog().is_dead(before)
    }

    /// Appends the scan's next records to `sink`. They are whole and checked, even on an error.
    /// After an error the scan can only be released, and the store looks into the damage.
    pub fn read(&mut self, scan: &mut Scan, sink: &mut Vec<u8>) -> Result<Progress, StorageError> {
        if self.is_razed {
            return Ok(Progress::CaughtUp);
        }
        self.scanner().read(scan, sink).inspect_err(|error| self.suspect(error))
    }

    /// Gives up what the scan has read ahead, and says whether there was any. It may go on later.
    pub fn release(&mut self, scan: &mut Scan) -> bool {
        scan.release(&mut self.reads)
    }

    /// Whether scans are short of memory, so that idle ones should be released.
    pub fn is_short_of_read_room(&self) -> bool {
        self.reads.is_short()
    }

    /// Like [`read`](Self::read), but leaves out blocks in which every record is below
    /// `before(stream)`. The others come whole, with their dead records.
    pub fn sift(
        &mut self,
        live_blocks: &mut LiveBlocks,
        before: impl Fn(StreamId) -> Offset,
        sink: &mut Vec<u8>,
    ) -> Result<Progress, StorageError> {
        if let Some(scan) = live_blocks.unsealed_scan() {
            return self.read(scan, sink);
        }
        let progress = live_blocks.read_sealed(&mut self.scanner(), before, sink);
        progress.inspect_err(|error| self.suspect(error))
    }

    pub fn release_live_blocks(&mut self, live_blocks: &mut LiveBlocks) {
        live_blocks.release(&mut self.reads);
    }

    #[inline]
    fn scanner(&mut self) -> Scanner<'_> {
        let Self { writer, disk_jobs, repairs, reads, .. } = self;
        Scanner {
            catalog: writer.catalog(),
            block_writer: writer.blocks(),
            disk_jobs,
            repairs,
            reads,
        }
    }

    /// Has the segment checked, unless known damage explains the error.
    fn suspect(&mut self, error: &StorageError) {
        if let Some(segment) = self.repairs.unexplained(self.writer.catalog().shape(), error) {
            debug!(%error, "a read failed, so its segment will be checked");
            self.check.suspect(segment);
        }
    }

    /// Has every segment checked: at full speed if `hurried`, and else as the allowance permits.
    pub fn check_all(&mut self, hurried: bool) {
        let segments =
            self.writer.catalog().sealed_ends().len() + self.writer.catalog().open().len();
        self.check.enqueue(if self.is_razed { 0 } else { segments as u32 }, hurried);
    }

    pub fn is_checking(&self) -> bool {
        self.check.is_running()
    }

    pub fn checked_bytes(&self) -> u64 {
        self.check.read_bytes()
    }

    /// Does a slice of checking and repairing, and charges its reads to `allowance_bytes`. Returns
    /// whether it did anything.
    pub fn poll_upkeep(&mut self, allowance_bytes: &mut i64) -> bool {
        let Self { writer, disk_jobs, reads, check, repairs, .. } = self;
        let (catalog, block_writer) = (writer.catalog(), writer.blocks());
        let repaired =
            repairs.poll(catalog.shape(), reads, disk_jobs, |segment| check.suspect(segment));
        let mut context = Context { catalog, block_writer, disk_jobs, reads, repairs };
        repaired | check.poll(&mut context, allowance_bytes)
    }

    /// The damaged places that are known, and not yet repaired.
    pub fn damaged(&self) -> u64 {
        (self.repairs.pending() + self.check.hopeless_segments()) as u64
    }

    pub fn is_repairing(&self) -> bool {
        self.repairs.is_writing()
    }

    pub fn repaired(&self) -> u64 {
        self.repairs.repaired() + self.check.indexes_rebuilt()
    }

    /// The positions whose records `repair` should be given next, if any.
    pub fn damage(&self) -> Option<Range<Position>> {
        self.repairs.wanted(self.writer.is_finishing())
    }

    /// Lets other damaged places go first.
    pub fn defer_damage(&mut self) {
        self.repairs.defer();
    }

    /// Takes all the records of the damage at `positions`.
    pub fn repair(&mut self, positions: Range<Position>, records: &[u8]) -> Result<(), Malformed> {
        if self.damage().as_ref() != Some(&positions) {
            return Ok(());
        }
        self.repairs.begin(records, self.writer.mark_for_repair(positions.end))
    }

    /// Whether the next run could begin at its end, which has to be the end of an entry.
    #[inline]
    pub fn can_rotate(&self) -> bool {
        let is_open =
            !self.writer.is_finishing() && !self.writer.is_held() && !self.repairs.any_unindexed();
        is_open && self.end() > self.start() && self.writer.ends_entry()
    }

    /// Finishes the run, and returns the next. That is held: it takes records and serves them, but
    /// writes none until [`release_hold`](Self::release_hold), so a crash leaves no hole.
    ///
    /// It asks for its space at once if `is_busy`, or to see when a full disk has some again.
    pub fn rotate(&mut self, options: StoreOptions, is_busy: bool) -> Self {
        assert!(self.can_rotate());
        let mut next = Self::new(options, RunId::first(self.end()));
        debug!(run = %self.id(), next = %next.id(), is_busy, is_full = self.is_full(), "rotating");
        next.writer.set_held(true);
        if is_busy || self.is_full() {
            next.writer.space_mut().allocate(u64::MAX, &mut next.disk_jobs);
        }
        if self.is_full() {
            next.disk_jobs.expect_full(Kind::Segment);
        }
        self.finish();
        next
    }

    #[inline]
    pub fn is_held(&self) -> bool {
        self.writer.is_held()
    }

    /// Says that the run before is durable to its end.
    pub fn release_hold(&mut self) {
        self.writer.set_held(false);
    }

    /// Whether it can be compacted. On a full disk, compaction has to do without the last index, or
    /// even the last writes, which are then read from memory.
    pub fn can_be_rewritten(&self) -> bool {
        let is_stuck = self.writer.is_finishing() && self.is_full() && !self.writer.is_held();
        self.is_sealed() || is_stuck && !self.repairs.any_unindexed()
    }

    /// An empty compaction output for `sources`, whose live records take about `expected_bytes`.
    pub fn compaction_output(options: StoreOptions, sources: &[Self], expected_bytes: u64) -> Self {
        let generation = sources.iter().map(|source| source.id().generation).max().unwrap_or(0);
        let id = RunId { generation: generation.saturating_add(1), ..sources[0].id() };
        let mut output = Self::new(options, id);
        output.writer.space_mut().expect_bytes(expected_bytes);
        output
    }

    /// A compaction output is fed only while this holds, so that its writes are small and single.
    pub fn is_keeping_up(&self) -> bool {
        self.writer.blocks().writes_pending() == 0
    }

    /// Finishes a compaction output at `end`, which ends an entry. Its last mark keeps what the dead
    /// records of its sources said of time and streams.
    pub fn conclude(&mut self, sources: &[Self], end: Position) {
        let reaches = sources.iter().map(|source| source.writer.catalog().reach());
        let reach = reaches.fold(self.writer.catalog().reach(), Reach::max);
        self.writer.put_mark(Cover { until: end, ends_entry: true }, reach);
        self.finish();
    }

    /// Gives up the segments of a sealed run that is all dead, and returns them for removal. That
    /// makes space before any compaction output has been written. From now on the run reads as empty.
    pub fn raze(&mut self) -> Vec<FileId> {
        assert!(self.is_sealed() && self.is_quiet());
        self.is_razed = true;
        debug!(run = %self.id(), "giving up the segments of a dead run");
        self.check.cancel(&mut self.reads);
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

impl DiskMachine for Store {
    #[inline]
    fn poll_request(&mut self) -> Option<Request> {
        let request = self.writer.poll_request(&mut self.disk_jobs, &self.repairs);
        let request = request.or_else(|| self.reads.poll_request())?;
        self.requests_out += 1;
        Some(request)
    }

    fn handle_done(&mut self, done: Done) -> Result<(), StorageError> {
        self.requests_out -= 1;
        if DiskJobs::owns(&done) {
            match self.disk_jobs.handle_done(done)? {
                Some(Kind::Segment) => self.writer.space_mut().handle_allocated(),
                Some(Kind::Repair) if self.check.handle_repaired() => {}
                Some(Kind::Repair) => self.writer.handle_repaired(&mut self.repairs),
                Some(Kind::Seal) | None => {}
            }
            return Ok(());
        }
        let Done { file, id, outcome } = done;
        match outcome {
            Outcome::Written(result) => {
                result.map_err(|error| StorageError::Write(file, error))?;
                self.writer.handle_written(id);
            }
            Outcome::Read(result) => {
                self.reads.finish(id, result.map_err(|error| StorageError::Read(file, error)));
            }
            Outcome::Removed(Err(error)) => return Err(StorageError::Write(file, error)),
            Outcome::Discarded | Outcome::Removed(Ok(())) => {
                self.writer.space_mut().handle_given_back()
            }
            Outcome::Allocated(_) => {}
        }
        Ok(())
    }
}
