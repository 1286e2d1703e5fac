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

/// A cleaner's place. Hand it to [`Store::release_live_blocks`] before it is dropped.
pub struct LiveBlocks {
    scan: Scan,
    /// The next segment to plan. `None` past the sealed ones, where every block is read.
    segment: Option<u32>,
    index: Option<Read>,
}

impl LiveBlocks {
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
        live_blocks: &mut LiveBlocks,
        before: impl Fn(StreamId) -> Offset,
        sink: &mut Vec<u8>,
    ) -> Result<Progress, StorageError> {
        let Some(segment) = live_blocks.segment else {
            return self.read(&mut live_blocks.scan, sink);
        };
        let progress =
            self.read_planned(&mut live_blocks.scan, sink).and_then(|progress| match progress {
                Progress::CaughtUp => self.plan_segment(live_blocks, segment, before),
                other => Ok(other),
            });
        progress.inspect_err(|error| self.suspect(error))
    }

    pub fn release_live_blocks(&mut self, live_blocks: &mut LiveBlocks) {
        self.release(&mut live_blocks.scan);
        live_blocks.index.take().into_iter().for_each(|read| self.reads.end(read));
    }

    fn plan_segment(
        &mut self,
        live_blocks: &mut LiveBlocks,
        segment: u32,
        before: impl Fn(StreamId) -> Offset,
    ) -> Result<Progress, StorageError> {
        let (shape, file) = (self.block_writer.shape, self.index_file(segment));
        let ends = &self.catalog.forest.ends;
        if segment as usize == ends.len() {
            live_blocks.scan.skip_to(Offset(ends.last().map_or(0, |end| end.0)));
            live_blocks.segment = None;
            return Ok(Progress::Moved);
        }
        let index = match (live_blocks.index, self.disk_jobs.sealing(file)) {
            (None, Some(index)) => index,
            (None, None) => {
                live_blocks.index = Some(self.reads.start(file, 0, INDEX_READ_BYTES as u64));
                return Ok(Progress::Waiting);
            }
            (Some(read), _) => match self.reads.result(read)? {
                Some(index) => index,
                None => return Ok(Progress::Waiting),
            },
        };
        let (blocks, index_bytes) =
            (IndexFile::live_blocks(shape, segment, index, before), index.len());
        let read = live_blocks.index.take().inspect(|&read| self.reads.end(read));
        let may_be_longer = read.is_some_and(|read| read.bytes == index_bytes);
        match blocks {
            Some(blocks) => {
                blocks.into_iter().for_each(|block| live_blocks.scan.plan(segment, block));
                live_blocks.segment = Some(segment + 1);
            }
            None if may_be_longer && index_bytes < INDEX_BYTES_MAX => {
                live_blocks.index = Some(self.reads.start(file, 0, 4 * index_bytes as u64));
            }
            None => return Err(damaged(file, 0)),
        }
        Ok(Progress::Moved)
    }
}
