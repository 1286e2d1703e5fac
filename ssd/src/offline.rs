//! Reading a role's files while no node runs, without changing any.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::io::{Seek, SeekFrom};
use std::ops::Range;
use std::path::PathBuf;

use tailrace_uring::{Buffer, PAGE_BYTES};
use tailrace_wire::{Offset, Position, StreamId};

use crate::directory::list;
use crate::disk::{DiskMachine, Done, FileId, Operation, Outcome, Request, StorageError, Volume};
use crate::store::{Progress, Scan, Store, StoreOptions};

/// A role's directory, which need not exist. What would be written to it is dropped.
#[derive(Clone)]
pub struct ReadOnly(pub PathBuf);

impl ReadOnly {
    fn read_at(&self, file: FileId, offset: u64, bytes: usize) -> io::Result<Buffer> {
        let (mut file, mut read) = (File::open(self.0.join(file.to_string()))?, Vec::new());
        file.seek(SeekFrom::Start(offset))?;
        file.take(bytes as u64).read_to_end(&mut read)?;
        Ok(Buffer::padded(&read[..read.len() / PAGE_BYTES * PAGE_BYTES]))
    }
}

impl Volume for ReadOnly {
    fn list(&self) -> io::Result<Vec<FileId>> {
        if fs::exists(&self.0)? { list(&self.0) } else { Ok(Vec::new()) }
    }

    fn read(&self, file: FileId) -> io::Result<Option<Buffer>> {
        match self.read_at(file, 0, usize::MAX) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            other => other.map(Some),
        }
    }

    fn create(&mut self, _: FileId, _: &Buffer, _: u64) -> io::Result<()> {
        Ok(())
    }

    fn remove(&mut self, _: &[FileId]) -> io::Result<()> {
        Ok(())
    }
}

/// One run of a replica, from its start to its end. It steps over what is damaged.
pub struct RunReader {
    volume: ReadOnly,
    store: Store,
    scan: Option<Scan>,
    next: Position,
    /// The positions that it has stepped over so far.
    pub damaged: Vec<Range<Position>>,
}

impl RunReader {
    pub fn open_all(volume: &ReadOnly, options: StoreOptions) -> Result<Vec<Self>, StorageError> {
        let reader = |store: Store| Self {
            volume: volume.clone(),
            next: store.start(),
            store,
            scan: None,
            damaged: Vec::new(),
        };
        Ok(Store::open_all(volume, options)?.into_iter().map(reader).collect())
    }

    /// It has all the shard's records among these, but for those that were trimmed or are damaged.
    pub fn positions(&self) -> Range<Position> {
        self.store.start()..self.store.end()
    }

    /// The last place in it where an atomic entry ends.
    pub fn entry_end(&self) -> Position {
        self.store.durable_entry_end()
    }

    /// Appends its next records to `sink`. Returns false once it has none.
    pub fn read(&mut self, sink: &mut Vec<u8>) -> bool {
        while self.next < self.store.end() {
            let mut scan = self.scan.take().unwrap_or_else(|| self.scan_from(self.next));
            let (before, result) = (sink.len(), self.step(&mut scan, sink));
            self.next = Position(scan.offsets().start.0);
            if matches!(result, Ok(Progress::Moved)) {
                self.scan = Some(scan);
            } else {
                self.store.release(&mut scan);
                let goes_on = if result.is_ok() { self.store.end() } else { self.next_readable() };
                self.damaged.extend(result.is_err().then_some(self.next..goes_on));
                self.next = goes_on;
            }
            if sink.len() > before {
                return true;
            }
        }
        false
    }

    fn scan_from(&self, from: Position) -> Scan {
        Scan::new(StreamId::LOG, Offset(from.0), Offset(self.store.end().0)).reading_ahead(0)
    }

    /// The store's other requests would repair it, and are never answered.
    fn step(&mut self, scan: &mut Scan, sink: &mut Vec<u8>) -> Result<Progress, StorageError> {
        loop {
            let progress = self.store.read(scan, sink)?;
            if progress != Progress::Waiting {
                return Ok(progress);
            }
            while let Some(Request { file, id, operation }) = self.store.poll_request() {
                if let Operation::Read { offset, bytes } = operation {
                    let outcome = Outcome::Read(self.volume.read_at(file, offset, bytes));
                    self.store.handle_done(Done { file, id, outcome })?;
                }
            }
        }
    }

    /// Doubles its stride to get past the damage at `next`, and then bisects.
    fn next_readable(&mut self) -> Position {
        let (mut bad, mut stride) = (self.next, 1);
        while !self.is_readable(bad.plus(stride)) {
            (bad, stride) = (bad.plus(stride), 2 * stride);
        }
        let mut good = bad.plus(stride).min(self.store.end());
        while good.since(bad) > 1 {
            let middle = bad.plus(good.since(bad) / 2);
            *(if self.is_readable(middle) { &mut good } else { &mut bad }) = middle;
        }
        good
    }

    fn is_readable(&mut self, position: Position) -> bool {
        if position >= self.store.end() {
            return true;
        }
        let (mut scan, mut sink) = (self.scan_from(position), Vec::new());
        let result = self.step(&mut scan, &mut sink);
        self.store.release(&mut scan);
        result.is_ok() || !sink.is_empty()
    }
}
