//! The disk reads that scans have asked for, and the memory that they may take together.

use std::collections::{BTreeSet, VecDeque};

use rustc_hash::FxHashMap;
use tailrace_uring::{Buffer, PAGE_BYTES};
use tailrace_wire::limits::MIB;

use crate::disk::{FileId, Operation, Request, StorageError};

const BYTES_MAX: usize = 16 * MIB;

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
    Finished(Result<Buffer, StorageError>),
    Abandoned { bytes: usize },
}

#[derive(Default)]
pub(super) struct Reads {
    states: FxHashMap<u64, State>,
    next_id: u64,
    bytes: usize,
    waiting: BTreeSet<Turn>,
    requests: VecDeque<Request>,
}

impl Reads {
    pub fn is_short(&self) -> bool {
        self.bytes >= BYTES_MAX || !self.waiting.is_empty()
    }

    /// Whether a scan may start a read now. If not it joins the queue, so that scans which free
    /// room cannot keep taking it back.
    pub fn may_start(&mut self, turn: &mut Option<Turn>) -> bool {
        if self.bytes < BYTES_MAX && self.waiting.first() == turn.as_ref() {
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
        self.states.insert(id, State::InFlight);
        self.requests.push_back(Request { file, id, operation: Operation::Read { offset, bytes } });
        Read { id, offset, bytes }
    }

    pub fn poll_request(&mut self) -> Option<Request> {
        self.requests.pop_front()
    }

    pub fn finish(&mut self, id: u64, result: Result<Buffer, StorageError>) {
        match self.states.remove(&id).expect("only a started read can finish") {
            State::Abandoned { bytes } => self.bytes -= bytes,
            _ => drop(self.states.insert(id, State::Finished(result))),
        }
    }

    /// The result, if it is there. The read is then over.
    pub fn take(&mut self, read: Read) -> Option<Result<Buffer, StorageError>> {
        match self.states.remove(&read.id)? {
            State::Finished(result) => {
                self.bytes -= read.bytes;
                Some(result)
            }
            state => {
                self.states.insert(read.id, state);
                None
            }
        }
    }

    pub fn abandon(&mut self, read: Read) {
        if self.take(read).is_none() {
            self.states.insert(read.id, State::Abandoned { bytes: read.bytes });
        }
    }
}
