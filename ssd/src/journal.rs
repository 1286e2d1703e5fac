//! A sequencer's durable state: a checkpoint, and in `disk` mode the records written since.
//!
//! The journal is a tape over one pre-written file, which it laps. A checkpoint is one block, in
//! whichever of two files does not hold the newest. Its payload:
//!
//! ```text
//! 0            8              16             20     24
//! ┌────────────┬──────────────┬──────────────┬──────┬─────────────────────┐
//! │ generation │ cut location │ cut previous │ zero │ the owner's state … │
//! └────────────┴──────────────┴──────────────┴──────┴─────────────────────┘
//! ```
//!
//! The owner's state stands for every record before the cut. Once the checkpoint is durable,
//! their space may be written again.

use std::collections::VecDeque;
use std::rc::Rc;

use tailrace_uring::{Buffer, PAGE_BYTES};
use tailrace_wire::limits::MIB;
use tailrace_wire::{ClusterId, Durability, Malformed, take};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::block::{Block, Header, Location, Mark, Salt};
use crate::disk::{
    DiskMachine, Done, FileId, Operation, Outcome, Request, StorageError, Volume, read_file,
};
use crate::replay::replay;
use crate::tape::{Shape, Tape};

/// Group commit: what arrives while this many writes are pending goes into the next one.
const COMMITS_IN_FLIGHT_MAX: usize = 2;

#[derive(Clone, Copy, Debug)]
pub struct JournalOptions {
    pub cluster: ClusterId,
    pub durability: Durability,
    /// The size of the file. A record may take a sixteenth of it.
    pub bytes: u64,
}

impl JournalOptions {
    pub fn new(cluster: ClusterId, durability: Durability) -> Self {
        Self { cluster, durability, bytes: 128 * MIB as u64 }
    }

    fn shape(&self) -> Shape {
        let salt = Salt::new(self.cluster, "sequencer");
        Shape { salt, lap_bytes: self.bytes, file: |_| FileId::Journal }
    }
}

/// What start-up finds, in this order.
#[derive(Clone, Copy, Debug)]
pub enum Replayed<'a> {
    /// The owner's state. Empty in a new journal.
    Checkpoint(&'a [u8]),
    /// Whole records, as they were appended.
    Records(Location, &'a [u8]),
}

/// The place up to which a checkpoint replaces the journal.
#[derive(Clone, Copy, Debug)]
pub struct Cut(Mark);

impl Cut {
    /// Whether the record at `location` will be gone, so that the checkpoint must stand for it.
    pub fn covers(&self, location: Location) -> bool {
        location < self.0.location
    }
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct CheckpointHead {
    generation: u64,
    cut: Mark,
}

impl CheckpointHead {
    fn file(&self) -> FileId {
        FileId::Checkpoint((self.generation % 2) as u8)
    }

    fn encode(&self, salt: Salt, state: &[u8]) -> Buffer {
        let mut bytes = Vec::new();
        Header::lone(Location(0)).append(salt, &mut bytes, &[self.as_bytes(), state]);
        Buffer::padded(&bytes)
    }

    fn decode(salt: Salt, file: &[u8]) -> Option<(Self, &[u8])> {
        let mut payload = Block::parse(salt, file, 0, Location(0))?.payload;
        Some((take(&mut payload).ok()?, payload))
    }
}

/// In `memory` mode nothing is appended, and every record counts as durable at once.
pub struct Journal {
    tape: Tape,
    durability: Durability,
    newest: CheckpointHead,
    writing: Option<CheckpointHead>,
    /// Durable places where the journal could be cut, a sixteenth of it apart.
    marks: VecDeque<Mark>,
    /// Set by `stop`: the checkpoints still to be written.
    last_checkpoints: Option<u8>,
    requests: VecDeque<Request>,
}

impl Journal {
    /// Makes an empty journal. Writing the file now keeps the file system out of every commit.
    pub fn format(volume: &mut dyn Volume, options: JournalOptions) -> Result<(), StorageError> {
        let mut create = |file, buffer: &Buffer, copies| {
            volume.create(file, buffer, copies).map_err(|error| StorageError::Write(file, error))
        };
        if options.durability == Durability::Disk {
            let zeros = Buffer::padded(&vec![0; options.bytes as usize / 16]);
            create(FileId::Journal, &zeros, 16)?;
        }
        let first = CheckpointHead { generation: 0, cut: Mark::default() };
        create(first.file(), &first.encode(options.shape().salt, &[]), 1)
    }

    pub fn open(
        volume: &dyn Volume,
        options: JournalOptions,
        mut visit: impl FnMut(Replayed) -> Result<(), Malformed>,
    ) -> Result<Self, StorageError> {
        assert!(options.bytes.is_multiple_of(16 * PAGE_BYTES as u64));
        let shape = options.shape();
        let damaged = |file, cause| StorageError::Damaged { file, offset: 0, cause };
        let read = |slot| read_file(volume, FileId::Checkpoint(slot));
        let files = [read(0)?, read(1)?];
        let (newest, state) = (files.iter().flatten())
            .filter_map(|file| CheckpointHead::decode(shape.salt, file))
            .max_by_key(|(head, _)| head.generation)
            .ok_or(damaged(FileId::Checkpoint(0), "neither checkpoint is there and intact"))?;
        visit(Replayed::Checkpoint(state)).map_err(|cause| damaged(newest.file(), cause.0))?;

        let end = match options.durability {
            Durability::Memory => Mark::default(),
            Durability::Disk => replay(shape, volume, newest.cut, |block| {
                visit(Replayed::Records(block.header.location, block.payload))
            })?,
        };
        Ok(Self {
            tape: Tape::new(shape, end, 0),
            durability: options.durability,
            newest,
            writing: None,
            marks: VecDeque::from([end]),
            last_checkpoints: None,
            requests: VecDeque::new(),
        })
    }

    /// Whether `append` keeps anything.
    #[inline]
    pub fn is_recording(&self) -> bool {
        self.durability == Durability::Disk
    }

    /// Adds one record, given in two parts, to the next commit.
    pub fn append(&mut self, head: &[u8], payload: &[u8]) -> Location {
        assert!(self.is_recording() && self.last_checkpoints.is_none());
        let block = self.tape.reserve(head.len() + payload.len(), usize::MAX);
        self.tape.extend(head);
        self.tape.extend(payload);
        block.location
    }

    #[inline]
    pub fn is_durable(&self, location: Location) -> bool {
        !self.is_recording() || location < self.tape.durable().location
    }

    /// Whether the owner should now call `checkpoint`, and with which cut.
    ///
    /// A cut trails the head by more than a sequencer's unfreed window, so that under load a
    /// checkpoint need not repeat any payload.
    pub fn checkpoint_due(&self) -> Option<Cut> {
        if self.writing.is_some() {
            return None;
        }
        if let Some(left) = self.last_checkpoints.filter(|_| self.tape.is_all_durable()) {
            let everything = Mark::new(Location(u64::MAX), 0);
            let cut = if self.is_recording() { self.tape.durable() } else { everything };
            return (left > 0).then_some(Cut(cut));
        }
        let (head, eighth) = (self.tape.head().0, self.tape.shape.lap_bytes / 8);
        let cut = self.newest.cut.location;
        if head.saturating_sub(cut.0) < 5 * eighth {
            return None;
        }
        let mut marks = self.marks.iter().filter(|mark| mark.location > cut);
        let oldest = marks.clone().next();
        marks.rfind(|mark| mark.location.0 + 3 * eighth <= head).or(oldest).copied().map(Cut)
    }

    pub fn checkpoint(&mut self, Cut(cut): Cut, state: &[u8]) {
        assert!(self.writing.is_none());
        let head = CheckpointHead { generation: self.newest.generation + 1, cut };
        let buffer = Rc::new(head.encode(self.tape.shape.salt, state));
        let allocate = Operation::Allocate { bytes: buffer.len() as u64 };
        for operation in [allocate, Operation::Write { offset: 0, buffer }] {
            self.requests.push_back(Request { file: head.file(), id: 0, operation });
        }
        self.writing = Some(head);
        if let Some(left) =
            self.last_checkpoints.as_mut().filter(|_| cut.location >= self.tape.head())
        {
            *left -= 1;
        }
    }

    /// Begins a clean stop. The last state goes into both checkpoint files: were one damaged
    /// later, an older state in the other would pass for the newest.
    pub fn stop(&mut self) {
        self.last_checkpoints = Some(2);
    }

    pub fn is_stopped(&self) -> bool {
        self.last_checkpoints == Some(0) && self.writing.is_none()
    }

    fn handle_committed(&mut self, id: u64) {
        self.tape.handle_written(id);
        let (durable, apart) = (self.tape.durable(), self.tape.shape.lap_bytes / 16);
        if self.marks.back().is_none_or(|last| durable.location.0 >= last.location.0 + apart) {
            self.marks.push_back(durable);
        }
    }
}

impl DiskMachine for Journal {
    fn poll_request(&mut self) -> Option<Request> {
        if self.tape.writes_pending() < COMMITS_IN_FLIGHT_MAX {
            self.tape.cut();
        }
        let limit = Location(self.newest.cut.location.0.saturating_add(self.tape.shape.lap_bytes));
        self.tape.poll_write(limit).or_else(|| self.requests.pop_front())
    }

    fn handle_done(&mut self, Done { file, id, outcome }: Done) -> Result<(), StorageError> {
        match outcome {
            Outcome::Allocated(Err(error)) | Outcome::Written(Err(error)) => {
                return Err(StorageError::Write(file, error));
            }
            Outcome::Written(Ok(())) if file == FileId::Journal => self.handle_committed(id),
            Outcome::Written(Ok(())) => {
                self.newest = self.writing.take().expect("a checkpoint was being written");
                self.marks.retain(|mark| mark.location >= self.newest.cut.location);
            }
            Outcome::Allocated(Ok(())) | Outcome::Read(_) => {}
        }
        Ok(())
    }
}
