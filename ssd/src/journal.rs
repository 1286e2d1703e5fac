//! A sequencer's durable state: a checkpoint, and the records written since.
//!
//! The journal is a chain of blocks that laps one pre-written file. A checkpoint is one block, in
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
use tailrace_wire::{ClusterId, Malformed, take};
use tracing::{debug, trace};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::block::{Block, Header, Location, Mark, Salt};
use crate::block_writer::{BlockWriter, COMMITS_IN_FLIGHT_MAX, Files, Shape};
use crate::disk::{
    DiskMachine, Done, FileId, Operation, Outcome, Request, StorageError, Volume, is_out_of_space,
    read_file,
};
use crate::replay::{Found, Tail, replay};

/// The first block starts here, so that the default location is always durable and always covered.
const FIRST: Location = Location(PAGE_BYTES as u64);

#[derive(Clone, Copy, Debug)]
pub struct JournalOptions {
    pub cluster: ClusterId,
    /// The size of the file. A record may take a sixteenth of it.
    pub bytes: u64,
}

impl JournalOptions {
    fn shape(&self) -> Shape {
        Shape {
            salt: Salt::new(self.cluster, "sequencer"),
            lap_bytes: self.bytes,
            files: Files::Journal,
        }
    }
}

/// The state in which start-up found a journal.
#[derive(Debug)]
pub enum Condition {
    Intact,
    /// Its last write is unreadable. A crash does that, but so could damage.
    Torn,
    /// What was replayed is not all. Nothing is overwritten before the next checkpoint, and no
    /// record may be appended until then.
    Damaged(StorageError),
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
    /// Covers every record.
    pub const ALL: Self = Self(Mark::END);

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

pub struct Journal {
    block_writer: BlockWriter,
    newest: CheckpointHead,
    writing: Option<CheckpointHead>,
    /// The space that each checkpoint's file is known to have.
    checkpoint_bytes: [usize; 2],
    /// Durable places where the journal could be cut, a sixteenth of it apart.
    marks: VecDeque<Mark>,
    /// The checkpoints of everything that are still to be begun.
    whole_checkpoints: u8,
    requests: VecDeque<Request>,
}

impl Journal {
    /// Replays the journal, or makes one if the volume is empty. Writing all its files now keeps
    /// the file system out of every commit.
    pub fn open(
        volume: &mut dyn Volume,
        options: JournalOptions,
        mut visit: impl FnMut(Replayed) -> Result<(), Malformed>,
    ) -> Result<(Self, Condition), StorageError> {
        assert!(options.bytes.is_multiple_of(16 * PAGE_BYTES as u64));
        let (shape, files) = (options.shape(), volume.list().map_err(StorageError::Open)?);
        if files.is_empty() {
            debug!(bytes = options.bytes, "making a new journal");
            format(volume, shape)?;
        }
        let damaged = |file, cause| StorageError::Damaged { file, offset: 0, cause };
        let read = |slot| read_file(volume, FileId::Checkpoint(slot));
        let checkpoints = [read(0)?, read(1)?];
        check_format(shape.salt, &checkpoints)?;
        let newest = (checkpoints.iter().flatten())
            .filter_map(|file| CheckpointHead::decode(shape.salt, file))
            .max_by_key(|(head, _)| head.generation);
        let replayed = (|| {
            let (head, state) =
                newest.ok_or(damaged(FileId::Checkpoint(0), "neither checkpoint is intact"))?;
            visit(Replayed::Checkpoint(state)).map_err(|cause| damaged(head.file(), cause.0))?;
            if !files.is_empty() && !files.contains(&FileId::Journal) {
                return Err(damaged(FileId::Journal, "it is missing"));
            }
            let tail = replay(shape, volume, head.cut, |found| match found {
                Found::Block(block) => {
                    visit(Replayed::Records(block.header.location, block.payload))
                }
                Found::Damage(..) => Err(Malformed("a write that was synced fails its checksum")),
            })?;
            match tail.file_bytes == shape.lap_bytes {
                true => Ok((head, tail)),
                false => Err(damaged(FileId::Journal, "it has the wrong length")),
            }
        })();

        let (newest, end, condition) = match replayed {
            Ok((head, Tail { end, torn, .. })) => {
                (head, end, if torn { Condition::Torn } else { Condition::Intact })
            }
            Err(error @ StorageError::Damaged { .. }) => {
                debug!(name: "JournalDamaged", %error, "the journal is damaged");
                let (generation, past) = newest
                    .map_or((0, Mark::new(FIRST, 0)), |(head, _)| (head.generation, head.cut));
                let cut = fresh_start(volume, shape, past)?;
                (CheckpointHead { generation, cut }, cut, Condition::Damaged(error))
            }
            Err(error) => return Err(error),
        };
        debug!(
            generation = newest.generation,
            cut = newest.cut.location.0,
            end = end.location.0,
            ?condition,
            "opened the journal"
        );
        let journal = Self {
            block_writer: BlockWriter::new(shape, end, 0),
            newest,
            writing: None,
            checkpoint_bytes: checkpoints.map(|file| file.map_or(0, |bytes| bytes.len())),
            marks: VecDeque::from([end]),
            whole_checkpoints: 0,
            requests: VecDeque::new(),
        };
        Ok((journal, condition))
    }

    /// Adds one record, given in two parts, to the next commit.
    pub fn append(&mut self, head: &[u8], payload: &[u8]) -> Location {
        let block = self.block_writer.reserve(head.len() + payload.len(), usize::MAX);
        self.block_writer.extend(head);
        self.block_writer.extend(payload);
        block.location
    }

    #[inline]
    pub fn is_durable(&self, location: Location) -> bool {
        location < self.block_writer.durable().location
    }

    /// Whether the owner should now call `checkpoint`, and with which cut.
    ///
    /// A cut trails the head by more than a sequencer's unfreed window, so that under load a
    /// checkpoint need not repeat any payload.
    pub fn checkpoint_due(&self) -> Option<Cut> {
        if self.writing.is_some() {
            return None;
        }
        if self.whole_checkpoints > 0 && self.block_writer.is_all_durable() {
            return Some(Cut(self.block_writer.durable()));
        }
        let (head, eighth) = (self.block_writer.head().0, self.block_writer.shape.lap_bytes / 8);
        let cut = self.newest.cut.location;
        if head.saturating_sub(cut.0) < 5 * eighth {
            return None;
        }
        let mut marks = self.marks.iter().filter(|mark| mark.location > cut);
        let oldest = marks.clone().next();
        marks.rfind(|mark| mark.location.0 + 3 * eighth <= head).or(oldest).copied().map(Cut)
    }

    pub fn checkpoint(&mut self, Cut(cut): Cut, state: &[u8]) {
        assert!(self.writing.is_none(), "one checkpoint is written at a time");
        assert!(
            cut.location <= self.block_writer.durable().location,
            "a cut is at a durable place"
        );
        let head = CheckpointHead { generation: self.newest.generation + 1, cut };
        let buffer = Rc::new(head.encode(self.block_writer.shape.salt, state));
        let bytes = buffer.len();
        let (file, room) = (head.file(), &mut self.checkpoint_bytes[head.generation as usize % 2]);
        let allocate = (bytes > *room).then_some(Operation::Allocate { bytes: bytes as u64 });
        *room = bytes.max(*room);
        for operation in allocate.into_iter().chain([Operation::Write { offset: 0, buffer }]) {
            self.requests.push_back(Request { file, id: 0, operation });
        }
        debug!(head.generation, cut = cut.location.0, bytes, "writing a checkpoint");
        self.grow_ahead(bytes);
        self.writing = Some(head);
        if self.is_whole(Cut(cut)) {
            self.whole_checkpoints = self.whole_checkpoints.saturating_sub(1);
        }
        if self.block_writer.shape.lap(cut.location) > 0 {
            trace!(name: "JournalLapped", "the journal has wrapped");
        }
    }

    /// A checkpoint that has to grow its file on a full disk waits for room, so each file is kept at
    /// over twice the size in use. Such a request has its size for an id.
    fn grow_ahead(&mut self, used_bytes: usize) {
        for (slot, room) in (0..).zip(self.checkpoint_bytes) {
            if room < 2 * used_bytes {
                let bytes = 2 * room.max(used_bytes) as u64;
                let (file, operation) = (FileId::Checkpoint(slot), Operation::Allocate { bytes });
                self.requests.push_back(Request { file, id: bytes, operation });
            }
        }
    }

    /// Whether `cut` covers every record, so that its checkpoint may hold any state at all.
    pub fn is_whole(&self, Cut(cut): Cut) -> bool {
        cut.location >= self.block_writer.head()
    }

    /// Asks for checkpoints that cover every record. The owner appends none meanwhile.
    pub fn settle(&mut self, checkpoints: u8) {
        self.whole_checkpoints = checkpoints;
    }

    pub fn is_settled(&self) -> bool {
        self.whole_checkpoints == 0 && self.writing.is_none()
    }

    fn handle_committed(&mut self, id: u64) {
        self.block_writer.handle_written(id);
        let (durable, apart) =
            (self.block_writer.durable(), self.block_writer.shape.lap_bytes / 16);
        trace!(durable = durable.location.0, "a commit is done");
        if self.marks.back().is_none_or(|last| durable.location.0 >= last.location.0 + apart) {
            self.marks.push_back(durable);
        }
    }
}

/// Damage does not make both checkpoints name the same other format, so then no checksum is needed.
fn check_format(salt: Salt, checkpoints: &[Option<Buffer>; 2]) -> Result<(), StorageError> {
    for (slot, file) in (0..).zip(checkpoints) {
        let file = (FileId::Checkpoint(slot), file.as_deref().unwrap_or_default());
        Block::check_format(salt, file, 0, Location(0))?;
    }
    let named = checkpoints.each_ref().map(|file| {
        let (header, _) = Header::read_from_prefix(file.as_deref()?).ok()?;
        header.other_format().filter(|_| header.location == Location(0) && header.length > 0)
    });
    match named {
        [Some(first), Some(second)] if first == second => {
            Err(StorageError::Format(FileId::Checkpoint(0), first))
        }
        _ => Ok(()),
    }
}

fn create(
    volume: &mut dyn Volume,
    file: FileId,
    buffer: &Buffer,
    copies: u64,
) -> Result<(), StorageError> {
    volume.create(file, buffer, copies).map_err(|error| StorageError::Write(file, error))
}

/// Checkpoints get some room too, so that a node whose disk is full can still join a view.
fn format(volume: &mut dyn Volume, shape: Shape) -> Result<(), StorageError> {
    let zeros = Buffer::padded(&vec![0; shape.lap_bytes as usize / 16]);
    create(volume, FileId::Journal, &zeros, 16)?;
    (0..2).try_for_each(|generation| {
        let head = CheckpointHead { generation, cut: Mark::new(FIRST, 0) };
        let copies = shape.lap_bytes.min(32 << 20) / 8 / PAGE_BYTES as u64;
        let buffer = Buffer::padded(&head.encode(shape.salt, &[]).repeat(copies as usize));
        create(volume, head.file(), &buffer, 1)
    })
}

/// A place to write on from that is past `cut` and every block in the file, so that none of
/// them is taken for a later one.
fn fresh_start(volume: &mut dyn Volume, shape: Shape, cut: Mark) -> Result<Mark, StorageError> {
    let file = match read_file(volume, FileId::Journal)? {
        Some(file) if file.len() as u64 == shape.lap_bytes => file,
        _ => replace_file(volume, shape, cut)?,
    };
    let locations = (0..file.len()).step_by(PAGE_BYTES).filter_map(|offset| {
        let (Header { location, .. }, _) = Header::read_from_prefix(&file[offset..]).ok()?;
        Block::parse(shape.salt, &file, offset, location).map(|_| location)
    });
    let lap = shape.lap(locations.fold(cut.location, Ord::max)) + 1;
    // No old block names this as its `previous`, so none looks like a torn write after it.
    Ok(Mark::new(shape.start(lap), lap))
}

/// Stands in for a file that is missing or has the wrong length. Its one block says that writes
/// past `cut` were synced, so every start finds the loss until a checkpoint has passed it.
fn replace_file(volume: &mut dyn Volume, shape: Shape, cut: Mark) -> Result<Buffer, StorageError> {
    debug!("replacing a journal file that is missing or has the wrong length");
    let (location, mut witness) = (shape.start(shape.lap(cut.location) + 1), Vec::new());
    let header = Header::new(Mark::new(location, !cut.previous), location, true);
    header.append(shape.salt, &mut witness, &[]);
    let mut file = Buffer::with_capacity(shape.lap_bytes as usize);
    file.extend(&witness);
    file.pad_to(shape.lap_bytes as usize);
    create(volume, FileId::Journal, &file, 1).map(|()| file)
}

impl DiskMachine for Journal {
    fn poll_request(&mut self) -> Option<Request> {
        if self.block_writer.writes_pending() < COMMITS_IN_FLIGHT_MAX {
            self.block_writer.cut();
        }
        let limit =
            Location(self.newest.cut.location.0.saturating_add(self.block_writer.shape.lap_bytes));
        self.block_writer.poll_write(limit).or_else(|| self.requests.pop_front())
    }

    fn handle_done(&mut self, Done { file, id, outcome }: Done) -> Result<(), StorageError> {
        match outcome {
            // The write that follows meets the full disk too, and is tried again.
            Outcome::Allocated(Err(error)) if is_out_of_space(&error) => {
                debug!(%file, "no space to grow a checkpoint's file")
            }
            Outcome::Allocated(Ok(())) => {
                let room = &mut self.checkpoint_bytes[usize::from(file == FileId::Checkpoint(1))];
                *room = (id as usize).max(*room);
            }
            Outcome::Allocated(Err(error)) | Outcome::Written(Err(error)) => {
                return Err(StorageError::Write(file, error));
            }
            Outcome::Written(Ok(())) if file == FileId::Journal => self.handle_committed(id),
            Outcome::Written(Ok(())) => {
                self.newest = self.writing.take().expect("a checkpoint was being written");
                assert_eq!(file, self.newest.file(), "checkpoints take turns at the two files");
                debug!(generation = self.newest.generation, "a checkpoint is durable");
                self.marks.retain(|mark| mark.location >= self.newest.cut.location);
            }
            Outcome::Read(_) | Outcome::Discarded | Outcome::Removed(_) => {}
        }
        Ok(())
    }
}
