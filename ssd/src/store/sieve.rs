//! Reading just those blocks of a finished run that hold live records. Each segment's index says
//! which they are.

use tailrace_wire::limits::{KIB, MIB};
use tailrace_wire::{Offset, Position, StreamId};

use super::index::{INDEX_BYTES_MAX, IndexFile};
use super::reads::Read;
use super::scan::damaged;
use super::{Progress, Scan, Store};
use crate::disk::StorageError;

/// Little, so that a commit on the same disk never waits behind much.
const READ_AHEAD_BYTES: usize = MIB;
const INDEX_READ_BYTES: usize = 256 * KIB;

/// A cleaner's place. Hand it to [`Store::release_sieve`] before it is dropped.
pub struct Sieve {
    scan: Scan,
    /// The next segment to plan. `None` past the sealed ones, where every block is read.
    segment: Option<u32>,
    index: Option<Read>,
}

impl Sieve {
    /// For the records below `until`.
    pub fn new(until: Position) -> Self {
        let scan = Scan::new(StreamId::LOG, Offset(0), Offset(until.0));
        Self { scan: scan.reading_ahead(READ_AHEAD_BYTES), segment: Some(0), index: None }
    }
}

impl Store {
    /// Like [`read`](Self::read), but leaves out blocks in which every record is below
    /// `before(stream)`. The others come whole, with their dead records.
    pub fn sift(
        &mut self,
        sieve: &mut Sieve,
        before: impl Fn(StreamId) -> Offset,
        sink: &mut Vec<u8>,
    ) -> Result<Progress, StorageError> {
        let Some(segment) = sieve.segment else { return self.read(&mut sieve.scan, sink) };
        let progress =
            self.read_planned(&mut sieve.scan, sink).and_then(|progress| match progress {
                Progress::CaughtUp => self.plan_segment(sieve, segment, before),
                other => Ok(other),
            });
        progress.inspect_err(|error| self.suspect(error))
    }

    pub fn release_sieve(&mut self, sieve: &mut Sieve) {
        self.release(&mut sieve.scan);
        sieve.index.take().into_iter().for_each(|read| self.reads.end(read));
    }

    fn plan_segment(
        &mut self,
        sieve: &mut Sieve,
        segment: u32,
        before: impl Fn(StreamId) -> Offset,
    ) -> Result<Progress, StorageError> {
        let (shape, file) = (self.tape.shape, self.index_file(segment));
        let ends = &self.catalog.forest.ends;
        if segment as usize == ends.len() {
            sieve.scan.skip_to(Offset(ends.last().map_or(0, |end| end.0)));
            sieve.segment = None;
            return Ok(Progress::Moved);
        }
        let index = match (sieve.index, self.errands.sealing(file)) {
            (None, Some(index)) => index,
            (None, None) => {
                sieve.index = Some(self.reads.start(file, 0, INDEX_READ_BYTES as u64));
                return Ok(Progress::Waiting);
            }
            (Some(read), _) => match self.reads.result(read)? {
                Some(index) => index,
                None => return Ok(Progress::Waiting),
            },
        };
        let (blocks, index_bytes) =
            (IndexFile::live_blocks(shape, segment, index, before), index.len());
        let read = sieve.index.take().inspect(|&read| self.reads.end(read));
        let may_be_longer = read.is_some_and(|read| read.bytes == index_bytes);
        match blocks {
            Some(blocks) => {
                blocks.into_iter().for_each(|block| sieve.scan.plan(segment, block));
                sieve.segment = Some(segment + 1);
            }
            None if may_be_longer && index_bytes < INDEX_BYTES_MAX => {
                sieve.index = Some(self.reads.start(file, 0, 4 * index_bytes as u64));
            }
            None => return Err(damaged(file, 0)),
        }
        Ok(Progress::Moved)
    }
}
