//! A *run* of a shard's records, without a hole: a block writer whose laps are segment files, and an
//! index beside each. Once it is finished it never changes, until a cleaned run takes its place.
//!
//! A block's payload is whole records in log order. A record can be read as soon as it is
//! appended: from memory at first, and from the disk later.

mod check;
mod disk_jobs;
mod index;
mod live_blocks;
mod map;
mod marks;
mod open_index;
mod reads;
mod recover;
mod repair;
mod scan;
mod space;
mod stretch;
mod succession;
mod tally;

use std::collections::VecDeque;

use tailrace_wire::limits::{KIB, MIB};
use tailrace_wire::record::Header;
use tailrace_wire::{ClusterId, Malformed, Position, ShardId, StreamId};
use tracing::debug;

use self::check::Check;
use self::disk_jobs::{DiskJobs, Kind};
use self::index::Forest;
pub use self::live_blocks::LiveBlocks;
use self::marks::Marks;
use self::open_index::OpenIndex;
use self::reads::Reads;
use self::repair::DamagedPlaces;
pub use self::scan::{Progress, Scan};
use self::space::Space;
use self::stretch::Stretch;
use crate::block::{Location, Mark, Salt};
use crate::block_writer::{BlockWriter, Files, Shape};
use crate::disk::{DiskMachine, Done, FileId, Outcome, Request, RunId, StorageError};

/// The most that is read and checked to get at one small record.
const BLOCK_BYTES: usize = 32 * KIB;
/// Durable writes kept in memory, for readers just behind the tail.
const WRITES_CACHED: usize = 2;
/// A write starts unasked at this size, unless `WRITES_BUSY` are pending. It then grows, which
/// saves syncs just when the disk is the limit.
const WRITE_BYTES: usize = MIB;
const WRITES_BUSY: usize = 2;
const WRITES_PENDING_MAX: usize = 4;

#[derive(Clone, Copy, Debug)]
pub struct StoreOptions {
    pub cluster: ClusterId,
    pub shard: ShardId,
    /// Whole pages, with room for the largest record.
    pub segment_bytes: u64,
}

impl StoreOptions {
    fn shape(&self, run: RunId) -> Shape {
        let salt = Salt::new(self.cluster, &format!("shard {} from {run}", self.shard));
        Shape { salt, lap_bytes: self.segment_bytes, files: Files::Run(run) }
    }
}

/// The index of all records: sealed segments' on disk, and the newest ones' in memory.
struct Catalog {
    shape: Shape,
    forest: Forest,
    /// Oldest first. All but the last are full, and wait for their records to be durable. A
    /// finished run has none.
    open: VecDeque<OpenIndex>,
    /// Just past the last record or mark.
    end: Position,
    /// Whether no block with records is the last. See [`Store::stop`].
    witnessed: bool,
}

impl Catalog {
    /// The index of the segment that `block` is in.
    #[inline(always)]
    fn enter(&mut self, block: Mark) -> &mut OpenIndex {
        let last = self.open.back_mut().expect("the last segment's index is always open");
        if block.location.0 - last.start.0 >= self.shape.lap_bytes {
            let start = self.shape.start(self.shape.lap(last.start) + 1);
            last.next = Some((Mark::new(start, block.previous), self.end));
            let next = last.successor(start);
            self.open.push_back(next);
            // Damage can hide whole segments.
            return self.enter(block);
        }
        self.witnessed = true;
        self.open.back_mut().expect("it was there or was just added")
    }

    #[inline]
    fn note(&mut self, block: Mark, stretch: &Stretch) {
        self.enter(block).note(block, stretch);
        self.end = stretch.last_position().next();
        self.witnessed = false;
    }
}

pub struct Store {
    id: RunId,
    block_writer: BlockWriter,
    catalog: Catalog,
    durable_end: Position,
    marks: Marks,
    space: Space,
    disk_jobs: DiskJobs,
    stopping: bool,
    finishing: bool,
    is_held: bool,
    is_razed: bool,
    lacks_segments: bool,
    reads: Reads,
    check: Check,
    damaged_places: DamagedPlaces,
    requests_out: usize,
}

impl Store {
    #[inline]
    pub fn id(&self) -> RunId {
        self.id
    }

    /// The run has no record below this.
    #[inline]
    pub fn start(&self) -> Position {
        self.id.start
    }

    /// The run has all of the shard's records from its start to below this.
    #[inline]
    pub fn end(&self) -> Position {
        self.marks.due.map_or(self.catalog.end, |(until, _)| until)
    }

    /// What `end` would be after a power loss.
    pub fn durable_end(&self) -> Position {
        self.durable_end
    }

    /// Whether anything is on its way to the disk.
    pub fn is_writing(&self) -> bool {
        !self.block_writer.is_all_durable() || self.marks.due.is_some()
    }

    /// False while the disk is behind. The caller then holds its appends back.
    pub fn has_room(&self) -> bool {
        self.block_writer.writes_pending() < WRITES_PENDING_MAX
    }

    /// Appends stamped records. Those that the store already has are skipped.
    pub fn append(&mut self, mut records: &[u8]) -> Result<(), Malformed> {
        while !records.is_empty() {
            let header = Header::parse(records)?;
            if header.is_mark() || header.stream == StreamId::MAP {
                return Err(Malformed("a record without a stream"));
            }
            let mut stretch = Stretch::of(header);
            if header.position >= self.end() {
                if self.finishing {
                    return Err(Malformed("a record past the end of a finished run"));
                }
                self.damaged_places.handle_record(self.end());
                self.marks.due = None;
                stretch.grow(records, self.block_writer.block_room(BLOCK_BYTES));
                self.put(stretch, &records[..stretch.bytes]);
            }
            records = &records[stretch.bytes..];
        }
        Ok(())
    }

    /// Returns where its block starts.
    #[inline]
    fn put(&mut self, stretch: Stretch, bytes: &[u8]) -> Location {
        let block = self.block_writer.reserve(bytes.len(), BLOCK_BYTES);
        self.block_writer.extend(bytes);
        self.catalog.note(block, &stretch);
        block.location
    }

    /// Whether it takes no more records.
    pub fn is_finished(&self) -> bool {
        self.finishing
    }

    /// Whether it is finished, and all of it is on the disk with its last index.
    pub fn is_sealed(&self) -> bool {
        self.catalog.open.is_empty() && !self.disk_jobs.is_running(Kind::Seal)
    }

    /// Whether `flush` would start a write.
    pub fn can_flush(&self) -> bool {
        (self.block_writer.filling_bytes() > 0 || self.marks.due.is_some())
            && self.block_writer.writes_pending() == 0
    }

    /// Writes what has gathered, without waiting for a full write's worth.
    pub fn flush(&mut self) {
        self.write_mark();
        self.block_writer.cut();
    }

    /// Begins a clean stop. Once all records are durable, an empty block is written to say so.
    /// Without that witness, later damage to the last write would pass for a torn tail.
    pub fn stop(&mut self) {
        self.stopping = true;
        self.flush();
    }

    /// What a full disk has no space for is given up. The sequencers still hold it.
    pub fn is_stopped(&self) -> bool {
        let is_sealing = self.space.returning.is_some() && !self.catalog.open.is_empty();
        let written = self.catalog.witnessed && self.block_writer.is_all_durable() && !is_sealing;
        let stuck = self.is_full() && !self.block_writer.has_writes_in_flight();
        self.stopping && self.disk_jobs.are_quiet() && (written || stuck)
    }

    /// Says that no record will follow. The last segment gets its index, so that start-up need not
    /// read it, and the space after it is given back.
    pub fn finish(&mut self) {
        self.finishing = self.end() > self.start();
        self.flush();
    }

    fn index_file(&self, segment: u32) -> FileId {
        FileId::Index(self.id, segment)
    }

    /// Moves the oldest full segment's index to the disk, once all its records are there.
    #[inline]
    fn seal(&mut self) {
        let Some(oldest) = self.catalog.open.front() else { return };
        let (shape, next) = (self.block_writer.shape, oldest.next);
        if self.damaged_places.any_unindexed() {
            return;
        }
        let newest = self.catalog.open.back().unwrap_or(oldest).start;
        let is_last = self.finishing
            && self.block_writer.is_all_durable()
            && self.give_back(shape.lap(newest));
        let Some((next, end)) = next.or(is_last.then_some((Mark::END, self.catalog.end))) else {
            return;
        };
        if self.disk_jobs.is_running(Kind::Seal) || self.durable_end < end {
            return;
        }
        let full = self.catalog.open.pop_front().expect("it is there");
        let (segment, index) =
            (shape.lap(full.start), self.catalog.forest.seal(shape, &full, next, end));
        self.disk_jobs.write_file(Kind::Seal, self.index_file(segment), index);
        if self.catalog.open.is_empty() {
            debug!(name: "RunFinished", "finished a run");
            self.block_writer.drop_cache();
        }
    }

    #[inline]
    fn poll_writing(&mut self) -> Option<Request> {
        if self.catalog.open.is_empty() {
            return self.disk_jobs.poll_request();
        }
        if self.stopping && !self.catalog.witnessed && self.block_writer.is_all_durable() {
            self.catalog.enter(self.block_writer.reserve(0, BLOCK_BYTES));
            self.block_writer.cut();
        }
        if self.block_writer.filling_bytes() >= WRITE_BYTES
            && self.block_writer.writes_pending() < WRITES_BUSY
        {
            self.flush();
        }
        self.allocate_ahead();
        self.seal();
        let limit = if self.is_held { Location(0) } else { self.space.allocated };
        (self.disk_jobs.poll_request())
            .or_else(|| self.block_writer.poll_write(limit))
            .or_else(|| self.space.requests.pop())
    }
}

impl DiskMachine for Store {
    #[inline]
    fn poll_request(&mut self) -> Option<Request> {
        let request = self.poll_writing().or_else(|| self.reads.poll_request())?;
        self.requests_out += 1;
        Some(request)
    }

    fn handle_done(&mut self, done: Done) -> Result<(), StorageError> {
        self.requests_out -= 1;
        if DiskJobs::owns(&done) {
            match self.disk_jobs.handle_done(done)? {
                Some(Kind::Segment) => self.space.allocated = self.space.asked,
                Some(Kind::Repair) => self.handle_repaired(),
                Some(Kind::Seal) | None => {}
            }
            return Ok(());
        }
        let Done { file, id, outcome } = done;
        match outcome {
            Outcome::Written(result) => {
                result.map_err(|error| StorageError::Write(file, error))?;
                self.block_writer.handle_written(id);
                let durable = self.block_writer.durable().location;
                self.marks.handle_durable(durable);
                let end = self.catalog.open.iter().rev().find_map(|open| open.end_below(durable));
                self.durable_end = end.unwrap_or(self.durable_end);
            }
            Outcome::Read(result) => {
                self.reads.finish(id, result.map_err(|error| StorageError::Read(file, error)));
            }
            Outcome::Removed(Err(error)) => return Err(StorageError::Write(file, error)),
            Outcome::Discarded | Outcome::Removed(Ok(())) => {
                self.space.returning.iter_mut().for_each(|left| *left -= 1);
            }
            Outcome::Allocated(_) => {}
        }
        Ok(())
    }
}
