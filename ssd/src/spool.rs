//! A shard's payloads that are not yet freed: a chain of blocks with a file for each lap.
//!
//! It has no checkpoint. Start-up replays every lap that exists, and old laps are removed one at
//! a time, oldest first, so that those which are left never have one missing between them.

use std::collections::VecDeque;

use tailrace_uring::PAGE_BYTES;
use tailrace_wire::{ClusterId, Malformed, ShardId};
use tracing::debug;

use crate::block::{Block, HEADER_BYTES, Location, Mark, Salt};
use crate::block_writer::{BlockWriter, COMMITS_IN_FLIGHT_MAX, Files, Shape};
use crate::disk::{
    DiskMachine, Done, FileId, Operation, Outcome, Request, StorageError, Volume, is_out_of_space,
    read_file,
};
use crate::replay::{Found, replay};

/// The first block starts here, so that the default location is always durable.
const FIRST_LAP: u32 = 1;
/// Past the id of any write of the block writer.
const DISK_JOB_ID: u64 = u64::MAX;
/// For the padding of a clean stop's last write, and for the block that witnesses it.
const STOP_PAGES: usize = 3;

#[derive(Clone, Copy, Debug)]
pub struct SpoolOptions {
    pub cluster: ClusterId,
    pub shard: ShardId,
    /// The size of each file, in whole pages.
    pub lap_bytes: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Allocation {
    Idle,
    /// Up to here.
    InFlight(Location),
    Starved,
}

pub struct Spool {
    block_writer: BlockWriter,
    /// The disk has space for all below the first, and is to find it for all below the second.
    allocated: Location,
    wanted: Location,
    allocation: Allocation,
    is_full: bool,
    /// The first record of each lap that has any, oldest first.
    firsts: VecDeque<Location>,
    oldest_lap: u32,
    released: Location,
    is_removing: bool,
    stopping: bool,
    /// Whether no block with records is the last. See [`Store::stop`](crate::Store::stop).
    witnessed: bool,
    had_files: bool,
}

impl Spool {
    /// Calls `visit` with whole records, as they were appended, and says whether any are missing
    /// because of damage. Those that `visit` refuses count as damage too.
    pub fn open(
        volume: &dyn Volume,
        SpoolOptions { cluster, shard, lap_bytes }: SpoolOptions,
        mut visit: impl FnMut(Location, &[u8]) -> Result<(), Malformed>,
    ) -> Result<(Self, bool), StorageError> {
        let salt = Salt::new(cluster, &format!("spool of shard {shard}"));
        let shape = Shape { salt, lap_bytes, files: Files::Spool };
        let files = volume.list().map_err(StorageError::Open)?;
        let oldest_lap = files.into_iter().filter_map(|file| shape.lap_of(file)).min();
        let (had_files, oldest_lap) = (oldest_lap.is_some(), oldest_lap.unwrap_or(FIRST_LAP));
        // The block before the first is gone, so the first says what the chain was.
        let start = shape.start(oldest_lap);
        let previous = read_file(volume, shape.file(oldest_lap))?
            .and_then(|file| Some(Block::parse(salt, &file, 0, start)?.header.previous));
        let (mut firsts, mut damaged, mut witnessed) = (VecDeque::new(), false, true);
        let tail = replay(shape, volume, Mark::new(start, previous.unwrap_or(0)), |found| {
            let Found::Block(Block { header, payload }) = found else {
                damaged = true;
                return Ok(());
            };
            witnessed = payload.is_empty();
            if !witnessed {
                note_first(&mut firsts, shape, header.location);
                damaged |= visit(header.location, payload).is_err();
            }
            Ok(())
        })?;
        let spool = Self {
            block_writer: BlockWriter::new(shape, tail.end, 0),
            allocated: tail.end.location,
            wanted: tail.end.location,
            allocation: Allocation::Idle,
            is_full: false,
            firsts,
            oldest_lap,
            released: Location(0),
            is_removing: false,
            stopping: false,
            witnessed,
            had_files,
        };
        Ok((spool, damaged))
    }

    /// Whether no space has ever been reserved in it. Once that has happened, it always has a file.
    pub fn is_unused(&self) -> bool {
        !self.had_files && self.wanted == self.block_writer.shape.start(FIRST_LAP)
    }

    pub fn record_bytes_max(&self) -> usize {
        self.block_writer.shape.lap_bytes as usize - HEADER_BYTES
    }

    /// Whether the next record, of this size, has its space on the disk. If not, that is asked for.
    #[inline]
    pub fn reserve(&mut self, bytes: usize) -> bool {
        assert!(bytes <= self.record_bytes_max());
        self.reserve_span(HEADER_BYTES + bytes)
    }

    /// As `reserve`, for all the records of a clean stop, which are of this size together.
    #[inline]
    pub fn reserve_for_stop(&mut self, bytes: usize) -> bool {
        // Each may leave unused the end of a lap that is almost as long as itself.
        self.reserve_span(2 * bytes + STOP_PAGES * PAGE_BYTES)
    }

    #[inline]
    fn reserve_span(&mut self, bytes: usize) -> bool {
        let (shape, head) = (self.block_writer.shape, self.head());
        // The open write may be cut first, and a record that passes a lap's end begins the next.
        let end = page_end(head).plus(bytes);
        let ahead = end.0.max(head.0 + shape.lap_bytes / 2).next_multiple_of(shape.lap_bytes);
        self.wanted = self.wanted.max(Location(ahead));
        end <= self.allocated
    }

    /// Whether the disk has no space for what comes next. Half a lap is left at first.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.is_full
    }

    /// Tries again what a full disk has refused.
    pub fn retry(&mut self) {
        if self.allocation == Allocation::Starved {
            self.allocation = Allocation::Idle;
        }
    }

    /// Adds one record, given in two parts, to the next commit. It needs `reserve` or `stop` first.
    #[inline]
    pub fn append(&mut self, head: &[u8], payload: &[u8]) -> Location {
        let block = self.block_writer.reserve(head.len() + payload.len(), usize::MAX);
        self.block_writer.extend(head);
        self.block_writer.extend(payload);
        assert!(self.stopping || self.head() <= self.allocated);
        note_first(&mut self.firsts, self.block_writer.shape, block.location);
        self.witnessed = false;
        block.location
    }

    #[inline]
    pub fn is_durable(&self, location: Location) -> bool {
        location < self.block_writer.durable().location
    }

    /// Past every record so far. The next may join the last one's block, and share its location.
    #[inline]
    pub fn head(&self) -> Location {
        self.block_writer.head()
    }

    /// Removes the laps that lie wholly below `location`, but never the last durable record's.
    #[inline]
    pub fn release_below(&mut self, location: Location) {
        self.released = self.released.max(location.min(self.head()));
    }

    /// Begins a clean stop. Records may still be appended, and take no more space than they need.
    pub fn stop(&mut self) {
        self.stopping = true;
        self.retry();
    }

    /// What a full disk has no space for is given up.
    pub fn is_stopped(&self) -> bool {
        let written = self.witnessed && self.block_writer.is_all_durable();
        let stuck = self.allocation == Allocation::Starved
            && self.head() > self.allocated
            && self.block_writer.is_held_up_at(self.allocated);
        self.stopping && (written || stuck)
    }

    fn poll_allocation(&mut self) -> Option<Request> {
        let wanted = if self.stopping { page_end(self.head()) } else { self.wanted };
        if wanted <= self.allocated || self.allocation != Allocation::Idle {
            return None;
        }
        let (shape, lap) = (self.block_writer.shape, self.block_writer.shape.lap(self.allocated));
        let until = wanted.min(shape.start(lap + 1));
        self.allocation = Allocation::InFlight(until);
        let operation = Operation::Allocate { bytes: until.0 - shape.start(lap).0 };
        Some(Request { file: shape.file(lap), id: DISK_JOB_ID, operation })
    }

    fn poll_removal(&mut self) -> Option<Request> {
        let end = self.block_writer.shape.start(self.oldest_lap + 1);
        if self.is_removing || end > self.released {
            return None;
        }
        self.firsts.iter().find(|&&first| first >= end).filter(|&&first| self.is_durable(first))?;
        self.firsts.retain(|&first| first >= end);
        self.is_removing = true;
        let file = FileId::Spool(self.oldest_lap);
        Some(Request { file, id: DISK_JOB_ID, operation: Operation::Remove })
    }
}

fn page_end(location: Location) -> Location {
    Location(location.0.next_multiple_of(PAGE_BYTES as u64))
}

#[inline]
fn note_first(firsts: &mut VecDeque<Location>, shape: Shape, record: Location) {
    if firsts.back().is_none_or(|&last| shape.lap(last) < shape.lap(record)) {
        firsts.push_back(record);
    }
}

impl DiskMachine for Spool {
    #[inline]
    fn poll_request(&mut self) -> Option<Request> {
        if self.stopping && !self.witnessed && self.block_writer.is_all_durable() {
            self.block_writer.reserve(0, usize::MAX);
            self.witnessed = true;
        }
        if self.block_writer.writes_pending() < COMMITS_IN_FLIGHT_MAX {
            self.block_writer.cut();
        }
        (self.block_writer.poll_write(self.allocated))
            .or_else(|| self.poll_allocation())
            .or_else(|| self.poll_removal())
    }

    fn handle_done(&mut self, Done { file, id, outcome }: Done) -> Result<(), StorageError> {
        match outcome {
            Outcome::Allocated(Err(error)) if is_out_of_space(&error) => {
                debug!(name: "DiskFull", "the disk is full");
                (self.allocation, self.is_full) = (Allocation::Starved, true);
            }
            Outcome::Allocated(Err(error))
            | Outcome::Written(Err(error))
            | Outcome::Removed(Err(error)) => return Err(StorageError::Write(file, error)),
            Outcome::Allocated(Ok(())) => {
                let Allocation::InFlight(until) = self.allocation else {
                    unreachable!("only a started allocation can finish")
                };
                (self.allocated, self.allocation, self.is_full) = (until, Allocation::Idle, false);
            }
            Outcome::Written(Ok(())) => self.block_writer.handle_written(id),
            Outcome::Removed(Ok(())) => {
                (self.oldest_lap, self.is_removing) = (self.oldest_lap + 1, false);
            }
            Outcome::Read(_) | Outcome::Discarded => {}
        }
        Ok(())
    }
}
