//! Reading just those blocks of a finished run that hold live records. Each segment's index says
//! which they are.

use tailrace_wire::limits::{KIB, MIB};
use tailrace_wire::{Offset, Position, StreamId};

use super::index::{INDEX_BYTES_MAX, IndexFile};
use super::reads::{Read, Reads};
use super::scan::{Progress, Scan, Scanner, damaged};
use crate::disk::StorageError;

/// Little, so that a commit on the same disk never waits behind much.
const READ_AHEAD_BYTES: usize = MIB;
const INDEX_READ_BYTES: usize = 256 * KIB;

/// A cleaner's place. Hand it to [`release_live_blocks`](crate::Store::release_live_blocks)
/// before it is dropped.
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

    /// Past the sealed segments, the plain scan that reads the rest.
    pub(super) fn unsealed_scan(&mut self) -> Option<&mut Scan> {
        self.segment.is_none().then_some(&mut self.scan)
    }

    pub(super) fn read_sealed(
        &mut self,
        scanner: &mut Scanner,
        before: impl Fn(StreamId) -> Offset,
        sink: &mut Vec<u8>,
    ) -> Result<Progress, StorageError> {
        match (scanner.read_planned(&mut self.scan, sink)?, self.segment) {
            (Progress::CaughtUp, Some(segment)) => self.plan_segment(scanner, segment, before),
            (progress, _) => Ok(progress),
        }
    }

    pub(super) fn release(&mut self, reads: &mut Reads) {
        self.scan.release(reads);
        self.index.take().into_iter().for_each(|read| reads.end(read));
    }

    fn plan_segment(
        &mut self,
        scanner: &mut Scanner,
        segment: u32,
        before: impl Fn(StreamId) -> Offset,
    ) -> Result<Progress, StorageError> {
        let (shape, file) = (scanner.catalog.shape(), scanner.catalog.index_file(segment));
        let ends = scanner.catalog.sealed_ends();
        if segment as usize == ends.len() {
            self.scan.skip_to(Offset(ends.last().map_or(0, |end| end.0)));
            self.segment = None;
            return Ok(Progress::Moved);
        }
        let index = match (self.index, scanner.disk_jobs.sealing(file)) {
            (None, Some(index)) => index,
            (None, None) => {
                self.index = Some(scanner.reads.start(file, 0, INDEX_READ_BYTES as u64));
                return Ok(Progress::Waiting);
            }
            (Some(read), _) => match scanner.reads.result(read)? {
                Some(index) => index,
                None => return Ok(Progress::Waiting),
            },
        };
        let (blocks, index_bytes) =
            (IndexFile::live_blocks(shape, segment, index, before), index.len());
        let read = self.index.take().inspect(|&read| scanner.reads.end(read));
        let may_be_longer = read.is_some_and(|read| read.bytes == index_bytes);
        match blocks {
            Some(blocks) => {
                blocks.into_iter().for_each(|block| self.scan.plan(segment, block));
                self.segment = Some(segment + 1);
            }
            None if may_be_longer && index_bytes < INDEX_BYTES_MAX => {
                self.index = Some(scanner.reads.start(file, 0, 4 * index_bytes as u64));
            }
            None => return Err(damaged(file, 0)),
        }
        Ok(Progress::Moved)
    }
}
