//! The disk reads that scans have asked for, and the memory that they may take together.

use std::cell::Cell;
use std::collections::{BTreeSet, VecDeque};
use std::rc::Rc;

use rustc_hash::FxHashMap;
use tailrace_uring::{Buffer, PAGE_BYTES};
use tailrace_wire::limits::MIB;

use crate::disk::{FileId, Operation, Request, StorageError};

const BYTES_MAX: usize = 32 * MIB;

/// A read of some bytes, rounded out to whole pages.
#[derive(Clone, Copy, Debug)]
pub(super) struct Read {
    id: u64,
    /// The offset in the file of the buffer's first byte.
    pub offset: u64,
    pub bytes: usize,
}

/// A place in the queue of scans that wait for room.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Turn(u64);

enum State {
    InFlight,
    /// The error is there until it has been reported.
    Finished(Result<Buffer, Option<StorageError>>),
    Abandoned {
        bytes: usize,
    },
}

#[derive(Default)]
pub(super) struct Reads {
    states: FxHashMap<u64, State>,
    next_id: u64,
    /// What this run's reads take, and those of all the runs that share the room.
    bytes: usize,
    shared_bytes: Rc<Cell<usize>>,
    waiting: BTreeSet<Turn>,
    requests: VecDeque<Request>,
}

impl Drop for Reads {
    fn drop(&mut self) {
        self.free(self.bytes);
    }
}

impl Reads {
    pub fn share_room(&mut self, other: &Self) {
        assert!(self.bytes == 0);
        self.shared_bytes = other.shared_bytes.clone();
    }

    fn free(&mut self, bytes: usize) {
        self.bytes -= bytes;
        self.shared_bytes.update(|shared| shared - bytes);
    }

    pub fn is_short(&self) -> bool {
        self.shared_bytes.get() >= BYTES_MAX || !self.waiting.is_empty()
    }

    /// Whether a scan may start a read now. If not it joins the queue, so that scans which free
    /// room cannot keep taking it back. Each run has its own queue, and so may always have one read.
    pub fn may_start(&mut self, turn: &mut Option<Turn>) -> bool {
        let has_room = self.bytes == 0 || self.shared_bytes.get() < BYTES_MAX;
        if has_room && self.waiting.first() == turn.as_ref() {
            self.give_up(turn.take());
            return true;
        }
        self.next_id += 1;
        self.waiting.insert(*turn.get_or_insert(Turn(self.next_id)));
        false
    }

    pub fn give_up(&mut self, turn: Option<Turn>) {
        turn.inspect(|turn| _ = self.waiting.remove(turn));
    }

    pub fn start(&mut self, file: FileId, from: u64, until: u64) -> Read {
        let page = PAGE_BYTES as u64;
        let (id, offset) = (self.next_id, from / page * page);
        let bytes = (until.next_multiple_of(page) - offset) as usize;
        self.next_id += 1;
        self.bytes += bytes;
        self.shared_bytes.update(|shared| shared + bytes);
        self.states.insert(id, State::InFlight);
        self.requests.push_back(Request { file, id, operation: Operation::Read { offset, bytes } });
        Read { id, offset, bytes }
    }

    pub fn poll_request(&mut self) -> Option<Request> {
        self.requests.pop_front()
    }

    pub fn finish(&mut self, id: u64, result: Result<Buffer, StorageError>) {
        match self.states.remove(&id).expect("only a started read can finish") {
            State::Abandoned { bytes } => self.free(bytes),
            _ => drop(self.states.insert(id, State::Finished(result.map_err(Some)))),
        }
    }

    /// The bytes, if they have come. They count against the room until `end` is called.
    pub fn result(&mut self, read: Read) -> Result<Option<&Buffer>, StorageError> {
        match self.states.get_mut(&read.id) {
            Some(State::Finished(Ok(buffer))) => Ok(Some(buffer)),
            Some(State::Finished(Err(error))) => error.take().map_or(Ok(None), Err),
            _ => Ok(None),
        }
    }

    /// Ends a read that has finished, and returns its bytes unless it failed.
    pub fn take(&mut self, read: Read) -> Option<Option<Buffer>> {
        if matches!(self.states.get(&read.id), Some(State::InFlight)) {
            return None;
        }
        self.free(read.bytes);
        match self.states.remove(&read.id) {
            Some(State::Finished(result)) => Some(result.ok()),
            _ => Some(None),
        }
    }

    /// Gives a read's room back, now or when it finishes.
    pub fn end(&mut self, read: Read) {
        match self.states.remove(&read.id) {
            Some(State::InFlight) => {
                drop(self.states.insert(read.id, State::Abandoned { bytes: read.bytes }))
            }
            _ => self.free(read.bytes),
        }
    }
}
