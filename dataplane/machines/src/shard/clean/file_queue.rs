//! The cleaner's own files, and the removal of runs. One request is out at a time, so each is
//! durable before the next begins.
//!
//! Cleaning has to write before it can remove. For a full disk a replica therefore keeps some
//! *ballast*. It comes in pieces, since others may take the space that one of them gives.

use std::collections::VecDeque;

use tailrace_ssd::{
    DiskMachine, Done, FileId, Operation, Outcome, Request, StorageError, Store, is_out_of_space,
};

const BALLAST_PIECES: u8 = 4;
/// No store gives a request this id.
const ID: u64 = u64::MAX - 1;

pub(super) struct FileQueue {
    queue: VecDeque<(FileId, Operation)>,
    is_in_flight: bool,
    /// Runs that are to be removed once their requests are done, and a file to go after each.
    doomed: Vec<(Store, Option<FileId>)>,
    piece_bytes: u64,
    /// The pieces of ballast that may have a file, and those that are known to have their space.
    pieces: u8,
    whole_pieces: u8,
    /// Whether the disk had no space for the last file that was to be made.
    pub was_refused: bool,
}

impl FileQueue {
    pub fn new(files: &[FileId], piece_bytes: u64) -> Self {
        let pieces = (0..BALLAST_PIECES).rfind(|&piece| files.contains(&FileId::Ballast(piece)));
        Self {
            queue: VecDeque::new(),
            is_in_flight: false,
            doomed: Vec::new(),
            piece_bytes,
            pieces: pieces.map_or(0, |last| last + 1),
            whole_pieces: 0,
            was_refused: false,
        }
    }

    #[inline]
    pub fn is_idle(&self) -> bool {
        !self.is_in_flight && self.queue.is_empty() && self.doomed.is_empty()
    }

    pub fn make_empty(&mut self, file: FileId) {
        self.queue.push_back((file, Operation::Allocate { bytes: 0 }));
    }

    pub fn remove(&mut self, file: FileId) {
        self.queue.push_back((file, Operation::Remove));
    }

    pub fn remove_run(&mut self, run: Store, then: Option<FileId>) {
        self.doomed.push((run, then));
    }

    /// The most that `drop_ballast` can still give.
    pub fn ballast_bytes(&self) -> u64 {
        u64::from(self.pieces) * self.piece_bytes
    }

    /// Gives up one piece. Returns whether there was any.
    pub fn drop_ballast(&mut self) -> bool {
        let Some(last) = self.pieces.checked_sub(1) else { return false };
        (self.pieces, self.whole_pieces) = (last, self.whole_pieces.min(last));
        self.remove(FileId::Ballast(last));
        true
    }

    /// Takes as much of the ballast as the disk has space for.
    pub fn fill_ballast(&mut self) {
        if self.whole_pieces < BALLAST_PIECES {
            self.pieces = self.pieces.max(self.whole_pieces + 1);
            let operation = Operation::Allocate { bytes: self.piece_bytes };
            self.queue.push_back((FileId::Ballast(self.whole_pieces), operation));
        }
    }

    #[inline]
    pub fn poll_request(&mut self) -> Option<Request> {
        for (run, then) in self.doomed.extract_if(.., |(run, _)| run.is_quiet()) {
            self.queue.extend(run.files().chain(then).map(|file| (file, Operation::Remove)));
        }
        let (file, operation) = self.queue.pop_front_if(|_| !self.is_in_flight)?;
        self.is_in_flight = true;
        Some(Request { file, id: ID, operation })
    }

    /// Gives back what is not its own.
    pub fn handle_done(&mut self, done: Done) -> Result<Option<Done>, StorageError> {
        if done.id != ID {
            let run = self.doomed.iter_mut().find(|(run, _)| Some(run.id()) == done.file.run());
            let Some((run, _)) = run else { return Ok(Some(done)) };
            return run.handle_done(done).map(|()| None);
        }
        self.is_in_flight = false;
        match done.outcome {
            Outcome::Allocated(Err(error)) if is_out_of_space(&error) => self.was_refused = true,
            Outcome::Allocated(Err(error)) | Outcome::Removed(Err(error)) => {
                return Err(StorageError::Write(done.file, error));
            }
            Outcome::Allocated(Ok(())) => {
                self.was_refused = false;
                if done.file == FileId::Ballast(self.whole_pieces) {
                    self.whole_pieces += 1;
                    self.fill_ballast();
                }
            }
            _ => {}
        }
        Ok(None)
    }
}
