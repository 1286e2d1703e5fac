//! The writing end of a chain of blocks, shared by the journal, the spool and the segments.
//!
//! A chain lies in an endless space of [`Location`]s, divided into laps. A lap is one pass over the
//! journal, or else one file. No block or write crosses from one lap to the next.

use std::collections::VecDeque;
use std::rc::Rc;

use tailrace_uring::{Buffer, PAGE_BYTES};
use tailrace_wire::limits::MIB;
use zerocopy::FromBytes;

use crate::block::{HEADER_BYTES, Header, Location, Mark, Salt};
use crate::disk::{FileId, Operation, Request, RunId};

/// What may gather while the disk is busy. One block that needs more gets a write of its own.
const WRITE_BYTES_MAX: usize = 4 * MIB;
const WRITES_IN_FLIGHT_MAX: usize = 4;
/// Group commit: what arrives while this many writes are pending goes into the next one.
pub(crate) const COMMITS_IN_FLIGHT_MAX: usize = 2;

/// Where a chain's laps are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Files {
    Journal,
    Spool,
    Run(RunId),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Shape {
    pub salt: Salt,
    pub lap_bytes: u64,
    pub files: Files,
}

impl Shape {
    /// The file that holds a lap.
    pub fn file(&self, lap: u32) -> FileId {
        match self.files {
            Files::Journal => FileId::Journal,
            Files::Spool => FileId::Spool(lap),
            Files::Run(run) => FileId::Segment(run, lap),
        }
    }

    /// The lap that `file` holds, if it holds just one of this chain's.
    pub fn lap_of(&self, file: FileId) -> Option<u32> {
        let (FileId::Segment(_, lap) | FileId::Spool(lap)) = file else { return None };
        (self.file(lap) == file).then_some(lap)
    }

    /// A journal's write waits until a checkpoint has freed its place. For one that took most of a
    /// lap, no checkpoint could.
    fn write_bytes_max(&self) -> usize {
        let quarter = (self.files == Files::Journal).then_some(self.lap_bytes as usize / 4);
        quarter.map_or(WRITE_BYTES_MAX, |quarter| quarter.min(WRITE_BYTES_MAX))
    }

    pub fn lap(&self, location: Location) -> u32 {
        (location.0 / self.lap_bytes) as u32
    }

    pub fn offset(&self, location: Location) -> u64 {
        location.0 % self.lap_bytes
    }

    pub fn start(&self, lap: u32) -> Location {
        Location(u64::from(lap) * self.lap_bytes)
    }
}

struct Write {
    start: Location,
    end: Mark,
    buffer: Rc<Buffer>,
    done: bool,
}

pub(crate) struct BlockWriter {
    pub shape: Shape,
    /// Oldest first: `cached` writes that are durable, `issued` ones, then those still queued.
    writes: VecDeque<Write>,
    cached: usize,
    cached_max: usize,
    issued: usize,
    /// Handles of earlier writes, so that a new one allocates nothing.
    spare_handles: Vec<Rc<Buffer>>,
    durable: Mark,
    /// The next write. Unless it is empty, its last block is open: it can grow, and has no header.
    filling: Buffer,
    filling_start: Location,
    /// The length that `filling` may reach, within its lap.
    filling_bytes_max: usize,
    open_start: usize,
    /// The checksum of the last block that was closed.
    previous: u32,
}

impl BlockWriter {
    /// Continues at `end`, and keeps the last `cached_max` durable writes in memory.
    pub fn new(shape: Shape, end: Mark, cached_max: usize) -> Self {
        assert!(end.location.0.is_multiple_of(PAGE_BYTES as u64));
        Self {
            shape,
            writes: VecDeque::new(),
            cached: 0,
            cached_max,
            issued: 0,
            spare_handles: Vec::new(),
            durable: end,
            filling: Buffer::with_capacity(PAGE_BYTES),
            filling_start: end.location,
            filling_bytes_max: 0,
            open_start: 0,
            previous: end.previous,
        }
    }

    /// Makes room for `bytes` in one block, and returns where that block starts. The open block
    /// is used if that keeps it within `block_bytes_max`.
    #[inline]
    pub fn reserve(&mut self, bytes: usize, block_bytes_max: usize) -> Mark {
        let end = self.filling.len() + bytes;
        let fits = end <= self.filling_bytes_max && end - self.open_start <= block_bytes_max;
        if !fits || self.filling.is_empty() {
            self.open_block(HEADER_BYTES + bytes);
        }
        self.make_room(bytes);
        Mark::new(self.filling_start.plus(self.open_start), self.previous)
    }

    /// What the open block can still take, if there is one.
    #[inline]
    pub fn block_room(&self, block_bytes_max: usize) -> usize {
        let end = self.filling_bytes_max.min(self.open_start.saturating_add(block_bytes_max));
        if self.filling.is_empty() { 0 } else { end.saturating_sub(self.filling.len()) }
    }

    /// Adds reserved bytes to the open block.
    #[inline]
    pub fn extend(&mut self, bytes: &[u8]) {
        self.filling.extend(bytes);
    }

    fn open_block(&mut self, bytes: usize) {
        assert!(bytes as u64 <= self.shape.lap_bytes);
        if self.filling.len() + bytes > self.filling_bytes_max {
            self.cut();
        }
        if self.filling.is_empty() {
            let next_lap = self.shape.start(self.shape.lap(self.filling_start) + 1);
            if self.filling_start.plus(bytes) > next_lap {
                self.filling_start = next_lap;
            }
            let lap_room = self.shape.lap_bytes - self.shape.offset(self.filling_start);
            self.filling_bytes_max = self.shape.write_bytes_max().max(bytes).min(lap_room as usize);
        } else {
            self.close_block(false);
        }
        self.make_room(bytes);
        self.open_start = self.filling.len();
        self.filling.pad_to(self.open_start + HEADER_BYTES);
    }

    /// Buffers grow with the load, so that a quiet shard takes little memory.
    #[inline]
    fn make_room(&mut self, bytes: usize) {
        if bytes > self.filling.room() {
            let mut larger = Buffer::with_capacity(self.filling.len() + bytes);
            larger.extend(&self.filling);
            self.filling = larger;
        }
    }

    fn close_block(&mut self, ends_write: bool) {
        let at = Mark::new(self.filling_start.plus(self.open_start), self.previous);
        let header = Header::new(at, self.durable.location, ends_write);
        self.previous = header.seal(self.shape.salt, &mut self.filling[self.open_start..]);
    }

    /// Queues all that was added as one write.
    pub fn cut(&mut self) {
        if self.filling.is_empty() {
            return;
        }
        self.close_block(true);
        self.filling.pad_to(self.filling.len().next_multiple_of(PAGE_BYTES));
        let next = Buffer::with_capacity((2 * self.filling.len()).min(WRITE_BYTES_MAX));
        let buffer = std::mem::replace(&mut self.filling, next);
        let (start, end) = (self.filling_start, self.filling_start.plus(buffer.len()));
        let (end, buffer) = (Mark::new(end, self.previous), self.share(buffer));
        self.writes.push_back(Write { start, end, buffer, done: false });
        (self.filling_start, self.open_start) = (end.location, 0);
    }

    fn share(&mut self, buffer: Buffer) -> Rc<Buffer> {
        let Some(mut handle) = self.spare_handles.pop() else { return Rc::new(buffer) };
        *Rc::get_mut(&mut handle).expect("a spare handle is not shared") = buffer;
        handle
    }

    /// The next write to issue, unless it would pass `limit`.
    pub fn poll_write(&mut self, limit: Location) -> Option<Request> {
        let write = self.writes.get(self.cached + self.issued)?;
        if self.issued == WRITES_IN_FLIGHT_MAX || write.end.location > limit {
            return None;
        }
        self.issued += 1;
        let (offset, buffer) = (self.shape.offset(write.start), write.buffer.clone());
        let file = self.shape.file(self.shape.lap(write.start));
        Some(Request { file, id: write.start.0, operation: Operation::Write { offset, buffer } })
    }

    /// Takes note of a finished write. A write counts as durable once all before it are.
    pub fn handle_written(&mut self, id: u64) {
        let write = self.writes.iter_mut().find(|write| write.start.0 == id);
        let write = write.expect("only an issued write can finish");
        assert!(!write.done, "a write finishes once");
        write.done = true;
        while let Some(write) = self.writes.get(self.cached).filter(|write| write.done) {
            self.durable = write.end;
            self.issued -= 1;
            self.cached += 1;
        }
        for mut write in self.writes.drain(..self.cached.saturating_sub(self.cached_max)) {
            if let Some(buffer) = Rc::get_mut(&mut write.buffer) {
                *buffer = Buffer::with_capacity(0);
                self.spare_handles.push(write.buffer);
            }
        }
        self.cached = self.cached.min(self.cached_max);
    }

    pub fn durable(&self) -> Mark {
        self.durable
    }

    pub fn head(&self) -> Location {
        self.filling_start.plus(self.filling.len())
    }

    /// What was added since the last cut.
    pub fn filling_bytes(&self) -> usize {
        self.filling.len()
    }

    /// The writes that are queued or in flight.
    pub fn writes_pending(&self) -> usize {
        self.writes.len() - self.cached
    }

    pub fn has_writes_in_flight(&self) -> bool {
        self.issued > 0
    }

    /// Whether no write is in flight, and none can begin without passing `limit`.
    pub fn is_held_up_at(&self, limit: Location) -> bool {
        let next = self.writes.get(self.cached);
        self.issued == 0 && next.is_some_and(|write| write.end.location > limit)
    }

    /// Frees the memory of a block writer that is all durable, and gets no more.
    pub fn drop_cache(&mut self) {
        assert!(self.is_all_durable());
        self.writes.drain(..std::mem::take(&mut self.cached));
        self.cached_max = 0;
        self.filling = Buffer::with_capacity(0);
    }

    pub fn is_all_durable(&self) -> bool {
        self.filling.is_empty() && self.writes_pending() == 0
    }

    /// The payload of the block at `location`, if it is in memory. If not, it is on the disk.
    pub fn cached_block(&self, location: Location) -> Option<&[u8]> {
        let (start, bytes) = if location >= self.filling_start {
            (self.filling_start, &self.filling)
        } else {
            let write = self.writes.iter().rfind(|write| write.start <= location)?;
            (write.start, &*write.buffer)
        };
        let block = &bytes[(location.0 - start.0) as usize..];
        if location == self.filling_start.plus(self.open_start) {
            return Some(&block[HEADER_BYTES..]);
        }
        let (header, _) = Header::read_from_prefix(block).expect("this writer made the block");
        Some(&block[HEADER_BYTES..header.length as usize])
    }
}
