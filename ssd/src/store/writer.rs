//! The writing side of a run: it puts records and marks into blocks, indexes them, gets the space
//! for them, and seals each segment once it is durable.

use tailrace_wire::limits::{KIB, MIB};
use tailrace_wire::record::Header;
use tailrace_wire::{Malformed, Position, StreamId};
use tracing::{debug, trace};
use zerocopy::IntoBytes;

use super::catalog::Catalog;
use super::disk_jobs::{DiskJobs, Kind};
use super::marks::{Cover, Marks};
use super::reach::Reach;
use super::repair::Repairs;
use super::space::Space;
use super::stretch::Stretch;
use crate::block::{Location, Mark};
use crate::block_writer::BlockWriter;
use crate::disk::Request;

/// The most that is read and checked to get at one small record.
const BLOCK_BYTES: usize = 32 * KIB;
/// Durable writes kept in memory, for readers just behind the tail.
const WRITES_CACHED: usize = 2;
/// A write starts unasked at this size, unless `WRITES_BUSY` are pending. It then grows, which
/// saves syncs just when the disk is the limit.
const WRITE_BYTES: usize = MIB;
const WRITES_BUSY: usize = 2;

pub(super) struct Writer {
    blocks: BlockWriter,
    catalog: Catalog,
    marks: Marks,
    space: Space,
    durable_end: Position,
    is_stopping: bool,
    is_finishing: bool,
    /// Nothing is written until the run before is durable.
    is_held: bool,
}

impl Writer {
    /// Continues at `next`. All that `catalog` has is on the disk.
    pub fn new(catalog: Catalog, next: Mark, space: Space) -> Self {
        Self {
            blocks: BlockWriter::new(catalog.shape(), next, WRITES_CACHED),
            marks: Marks::new(catalog.reach().entry_end),
            space,
            durable_end: catalog.end(),
            is_stopping: false,
            is_finishing: catalog.open().is_empty(),
            is_held: false,
            catalog,
        }
    }

    #[inline]
    pub fn blocks(&self) -> &BlockWriter {
        &self.blocks
    }

    #[inline]
    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    #[inline]
    pub fn space(&self) -> &Space {
        &self.space
    }

    pub fn space_mut(&mut self) -> &mut Space {
        &mut self.space
    }

    #[inline]
    pub fn start(&self) -> Position {
        self.catalog.run().start
    }

    #[inline]
    pub fn end(&self) -> Position {
        self.marks.due().map_or(self.catalog.end(), |cover| cover.until)
    }

    pub fn durable_end(&self) -> Position {
        self.durable_end
    }

    #[inline]
    pub fn durable_entry_end(&self) -> Position {
        self.marks.durable_entry_end().max(self.start())
    }

    /// The last end of an entry that a mark in a block names.
    #[inline]
    fn named_end(&self) -> Position {
        self.marks.writing_entry_end().unwrap_or(self.durable_entry_end())
    }

    /// Whether the run's end is known to be that of an entry.
    #[inline]
    pub fn ends_entry(&self) -> bool {
        self.marks.due().map_or(self.named_end() == self.end(), |cover| cover.ends_entry)
    }

    pub fn has_mark_due(&self) -> bool {
        self.marks.due().is_some()
    }

    #[inline]
    pub fn is_finishing(&self) -> bool {
        self.is_finishing
    }

    #[inline]
    pub fn is_held(&self) -> bool {
        self.is_held
    }

    pub fn set_held(&mut self, is_held: bool) {
        assert!(
            !(self.is_held || is_held) || !self.blocks.has_writes_in_flight(),
            "a held run writes nothing"
        );
        self.is_held = is_held;
    }

    /// Appends stamped records. Those that the store already has are skipped.
    pub fn append(&mut self, mut records: &[u8], repairs: &mut Repairs) -> Result<(), Malformed> {
        while !records.is_empty() {
            let header = Header::parse(records)?;
            if header.is_mark() || header.stream == StreamId::MAP {
                return Err(Malformed("a record without a stream"));
            }
            let mut stretch = Stretch::of(header);
            if header.position >= self.end() {
                if self.is_finishing {
                    return Err(Malformed("a record past the end of a finished run"));
                }
                repairs.handle_record(self.end());
                self.marks.take_due();
                stretch.grow(records, self.blocks.block_room(BLOCK_BYTES));
                self.put(stretch, &records[..stretch.bytes]);
            }
            records = &records[stretch.bytes..];
        }
        Ok(())
    }

    /// Returns where its block starts.
    #[inline]
    fn put(&mut self, stretch: Stretch, bytes: &[u8]) -> Location {
        let block = self.blocks.reserve(bytes.len(), BLOCK_BYTES);
        self.blocks.extend(bytes);
        self.catalog.note(block, &stretch);
        block.location
    }

    #[inline]
    pub fn cover(&mut self, until: Position, ends_entry: bool, repairs: &mut Repairs) {
        let is_news =
            until > self.end() || until == self.end() && ends_entry && until > self.named_end();
        if is_news && !self.is_finishing {
            repairs.handle_record(self.end());
            if self.marks.set_due(Cover { until, ends_entry }, self.blocks.head()) {
                self.put_due_mark();
            }
        }
    }

    fn put_due_mark(&mut self) {
        let Some(cover) = self.marks.take_due() else { return };
        self.put_mark(cover, self.catalog.reach());
    }

    pub fn put_mark(&mut self, cover: Cover, reach: Reach) {
        let mark = reach.mark(cover.until, cover.ends_entry);
        let block = self.put(Stretch::of(mark), mark.as_bytes());
        self.marks.handle_put(cover, block);
    }

    /// The mark that may have ended a damaged stretch of positions at `end`.
    pub fn mark_for_repair(&self, end: Position) -> Option<Header> {
        let ends_entry = end == self.marks.durable_entry_end();
        (end > self.start()).then(|| self.catalog.reach().mark(end, ends_entry))
    }

    /// Brings the index up to date with a block that `repairs` has written.
    pub fn handle_repaired(&mut self, repairs: &mut Repairs) {
        repairs.handle_written(&mut self.catalog);
    }

    pub fn flush(&mut self) {
        self.put_due_mark();
        self.blocks.cut();
    }

    pub fn stop(&mut self) {
        self.is_stopping = true;
        self.flush();
    }

    pub fn is_stopped(&self, disk_jobs: &DiskJobs) -> bool {
        let is_sealing = self.space.has_begun_giving_back() && !self.catalog.open().is_empty();
        let is_written = self.catalog.is_witnessed() && self.blocks.is_all_durable() && !is_sealing;
        let is_stuck = disk_jobs.is_full() && !self.blocks.has_writes_in_flight();
        self.is_stopping && disk_jobs.are_quiet() && (is_written || is_stuck)
    }

    pub fn finish(&mut self) {
        self.is_finishing = self.end() > self.start();
        self.flush();
    }

    /// Gives back the space past the last block, in segment `last`. Returns whether that is done.
    fn give_back(&mut self, last: u32, disk_jobs: &DiskJobs) -> bool {
        if !self.space.has_begun_giving_back() && !disk_jobs.is_running(Kind::Segment) {
            self.space.give_back(self.blocks.head(), last);
            // There is no space for a witness now, and the last index will do for one.
            self.catalog.waive_witness();
        }
        self.space.has_given_back()
    }

    /// Moves the oldest full segment's index to the disk, once all its records are there.
    #[inline]
    fn seal(&mut self, disk_jobs: &mut DiskJobs) {
        let Some(oldest) = self.catalog.open().front() else { return };
        let (next, newest) = (oldest.next, self.catalog.open().back().unwrap_or(oldest).start);
        let is_last = self.is_finishing
            && self.blocks.is_all_durable()
            && self.give_back(self.catalog.shape().lap(newest), disk_jobs);
        let Some((next, end)) = next.or(is_last.then_some((Mark::END, self.catalog.end()))) else {
            return;
        };
        if disk_jobs.is_running(Kind::Seal) || self.durable_end < end {
            return;
        }
        let (file, index) = self.catalog.seal_oldest(next, end);
        disk_jobs.write_file(Kind::Seal, file, index);
        if self.catalog.open().is_empty() {
            assert!(
                self.is_finishing && self.blocks.is_all_durable(),
                "the last index follows the last block"
            );
            debug!(name: "RunFinished", run = %self.catalog.run(), %end, "finished a run");
            self.blocks.drop_cache();
        }
    }

    #[inline]
    pub fn poll_request(&mut self, disk_jobs: &mut DiskJobs, repairs: &Repairs) -> Option<Request> {
        if self.catalog.open().is_empty() {
            return disk_jobs.poll_request();
        }
        if self.is_stopping && !self.catalog.is_witnessed() && self.blocks.is_all_durable() {
            debug!(
                run = %self.catalog.run(),
                end = %self.end(),
                "writing the witness of a clean stop"
            );
            self.catalog.enter(self.blocks.reserve(0, BLOCK_BYTES));
            self.blocks.cut();
        }
        if self.blocks.filling_bytes() >= WRITE_BYTES && self.blocks.writes_pending() < WRITES_BUSY
        {
            self.flush();
        }
        self.space.allocate_ahead(self.blocks.head(), self.is_finishing, disk_jobs);
        // An index that lacks records must not reach the disk.
        if !repairs.any_unindexed() {
            self.seal(disk_jobs);
        }
        let limit = if self.is_held { Location(0) } else { self.space.allocated() };
        (disk_jobs.poll_request())
            .or_else(|| self.blocks.poll_write(limit))
            .or_else(|| self.space.poll_request())
    }

    pub fn handle_written(&mut self, id: u64) {
        self.blocks.handle_written(id);
        let durable = self.blocks.durable().location;
        self.marks.handle_durable(durable);
        self.durable_end = self.catalog.end_below(durable).unwrap_or(self.durable_end);
        trace!(run = %self.catalog.run(), durable_end = %self.durable_end, "a write is done");
    }
}
