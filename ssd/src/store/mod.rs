//! A shard replica's records: a tape whose laps are segment files, and an index beside each.
//!
//! A block's payload is whole records in log order. A record can be read as soon as it is
//! appended: from memory at first, and from the disk later.

mod index;
mod open_index;
mod reads;
mod recover;
mod scan;

use std::collections::VecDeque;
use std::rc::Rc;

use tailrace_wire::limits::{KIB, MIB};
use tailrace_wire::record::{self, Records};
use tailrace_wire::{ClusterId, Malformed, Position, ShardId, StreamId};

use self::index::Forest;
use self::open_index::OpenIndex;
use self::reads::Reads;
pub use self::scan::{Progress, Scan};
use crate::block::{Location, Mark, Salt};
use crate::disk::{DiskMachine, Done, FileId, Operation, Outcome, Request, StorageError};
use crate::tape::{Shape, Tape};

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
    pub fn new(cluster: ClusterId, shard: ShardId) -> Self {
        Self { cluster, shard, segment_bytes: 64 * MIB as u64 }
    }

    fn shape(&self) -> Shape {
        let salt = Salt::new(self.cluster, &format!("shard {}", self.shard.0));
        Shape { salt, lap_bytes: self.segment_bytes, file: FileId::Segment }
    }
}

/// The index of all records: sealed segments' on disk, and the newest ones' in memory.
struct Catalog {
    shape: Shape,
    forest: Forest,
    /// Oldest first. All but the last are full, and wait for their records to be durable.
    open: VecDeque<OpenIndex>,
    /// Just past the last record.
    end: Position,
    /// Whether no block with records is the last. See [`Store::stop`].
    witnessed: bool,
}

impl Catalog {
    /// The index of the segment that `block` is in.
    #[inline]
    fn enter(&mut self, block: Mark) -> &mut OpenIndex {
        let last = self.open.back_mut().expect("the last segment's index is always open");
        if block.location.0 - last.start.0 >= self.shape.lap_bytes {
            last.next = Some((block, self.end));
            self.open.push_back(OpenIndex::new(block.location));
        }
        self.witnessed = true;
        self.open.back_mut().expect("it was there or was just added")
    }

    #[inline]
    fn note(&mut self, block: Mark, header: &record::Header) {
        self.enter(block).note(block.location, header);
        self.end = header.position.next();
        self.witnessed = false;
    }
}

pub struct Store {
    tape: Tape,
    catalog: Catalog,
    durable_end: Position,
    /// The first segment that has not been asked for.
    unallocated: u32,
    allocations_pending: usize,
    /// The segment whose index file is being written.
    sealing: Option<u32>,
    stopping: bool,
    reads: Reads,
    requests: VecDeque<Request>,
}

impl Store {
    /// Just past the last record.
    pub fn end(&self) -> Position {
        self.catalog.end
    }

    /// Just past the last record that is on the disk.
    pub fn durable_end(&self) -> Position {
        self.durable_end
    }

    /// False while the disk is behind. The caller then holds its appends back.
    pub fn has_room(&self) -> bool {
        self.tape.writes_pending() < WRITES_PENDING_MAX
    }

    /// Appends stamped records. Those that the store already has are skipped.
    pub fn append(&mut self, records: &[u8]) -> Result<(), Malformed> {
        for record in Records(records) {
            let record = record?;
            if record.header.stream == StreamId::LOG {
                return Err(Malformed("a record without a stream"));
            }
            if record.header.position >= self.catalog.end {
                let block = self.tape.reserve(record.bytes().len(), BLOCK_BYTES);
                self.tape.extend(record.bytes());
                self.catalog.note(block, &record.header);
            }
        }
        Ok(())
    }

    /// Whether `flush` would start a write.
    pub fn can_flush(&self) -> bool {
        self.tape.filling_bytes() > 0 && self.tape.writes_pending() == 0
    }

    /// Writes what has gathered, without waiting for a full write's worth.
    pub fn flush(&mut self) {
        self.tape.cut();
    }

    /// Begins a clean stop. Once all records are durable, an empty block is written to say so.
    /// Without that witness, later damage to the last write would pass for a torn tail.
    pub fn stop(&mut self) {
        self.stopping = true;
        self.flush();
    }

    pub fn is_stopped(&self) -> bool {
        let quiet = self.sealing.is_none() && self.allocations_pending == 0;
        self.stopping && quiet && self.catalog.witnessed && self.tape.is_all_durable()
    }

    fn allocate(&mut self, file: FileId, bytes: u64) {
        self.allocations_pending += 1;
        self.requests.push_back(Request { file, id: 0, operation: Operation::Allocate { bytes } });
    }

    /// Asks for each segment half a segment before it is needed.
    fn allocate_ahead(&mut self) {
        let shape = self.tape.shape;
        let needed = Location(self.tape.head().0 + shape.lap_bytes / 2);
        while shape.start(self.unallocated) <= needed {
            self.allocate(FileId::Segment(self.unallocated), shape.lap_bytes);
            self.unallocated += 1;
        }
    }

    /// Moves the oldest full segment's index to the disk, once its records are there.
    fn seal(&mut self) {
        let Some((next, end)) = self.catalog.open[0].next else { return };
        if self.sealing.is_some() || self.durable_end < end {
            return;
        }
        let full = self.catalog.open.pop_front().expect("it was just looked at");
        let shape = self.tape.shape;
        let (segment, buffer) =
            (shape.lap(full.start), Rc::new(self.catalog.forest.seal(shape, &full, next, end)));
        let file = FileId::Index(segment);
        self.allocate(file, buffer.len() as u64);
        let operation = Operation::Write { offset: 0, buffer };
        self.requests.push_back(Request { file, id: 0, operation });
        self.sealing = Some(segment);
    }
}

impl DiskMachine for Store {
    fn poll_request(&mut self) -> Option<Request> {
        if self.stopping && !self.catalog.witnessed && self.tape.is_all_durable() {
            self.catalog.enter(self.tape.reserve(0, BLOCK_BYTES));
            self.tape.cut();
        }
        if self.tape.filling_bytes() >= WRITE_BYTES && self.tape.writes_pending() < WRITES_BUSY {
            self.tape.cut();
        }
        self.allocate_ahead();
        self.seal();
        (self.requests.pop_front())
            .or_else(|| self.tape.poll_write(Location(u64::MAX)))
            .or_else(|| self.reads.poll_request())
    }

    fn handle_done(&mut self, Done { file, id, outcome }: Done) -> Result<(), StorageError> {
        match outcome {
            Outcome::Allocated(Err(error)) | Outcome::Written(Err(error)) => {
                return Err(StorageError::Write(file, error));
            }
            Outcome::Allocated(Ok(())) => self.allocations_pending -= 1,
            Outcome::Written(Ok(())) if matches!(file, FileId::Index(_)) => self.sealing = None,
            Outcome::Written(Ok(())) => {
                self.tape.handle_written(id);
                let durable = self.tape.durable().location;
                let end = self.catalog.open.iter().rev().find_map(|open| open.end_below(durable));
                self.durable_end = end.unwrap_or(self.durable_end);
            }
            Outcome::Read(result) => {
                self.reads.finish(id, result.map_err(|error| StorageError::Read(file, error)));
            }
        }
        Ok(())
    }
}
