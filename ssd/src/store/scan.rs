//! Reading one stream, or the whole log, forward from an offset.
//!
//! A scan runs in three stages that overlap: it *plans* blocks from the index, *fetches* batches
//! of them from the disk, and *copies* their records out. Blocks still in memory are only copied.

use std::collections::VecDeque;
use std::ops::{Range, RangeInclusive};

use tailrace_wire::limits::{KIB, MIB};
use tailrace_wire::record::Records;
use tailrace_wire::{Offset, Position, StreamId};

use super::catalog::Catalog;
use super::disk_jobs::DiskJobs;
use super::extent::Extent;
use super::index::{Link, Node};
use super::map;
use super::reads::{Read, Reads, Turn};
use super::repair::Repairs;
use crate::block::Block;
use crate::block_writer::BlockWriter;
use crate::disk::{FileId, StorageError};

const PLANNED_BLOCKS_MAX: usize = 512;
/// One read from the disk: a huge page, which a device takes as one piece.
const FETCH_BYTES: usize = 2 * MIB;
const READ_AHEAD_BYTES: RangeInclusive<usize> = 256 * KIB..=7 * MIB;
/// One call goes through about this much, so that what it copies is still in the CPU's cache
/// when it is sent.
const COPY_BYTES: usize = 200 * KIB;
/// Unwanted bytes that are cheaper to read than to skip.
const GAP_BYTES_MAX: u32 = 8 * KIB as u32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// Records were copied, and more may be ready.
    Moved,
    /// Try again when a disk request is done.
    Waiting,
    /// The store has no more records in the range, for now.
    CaughtUp,
}

/// A reader's place. Hand it to [`Store::release`](crate::Store::release) before it is dropped.
pub struct Scan {
    stream: StreamId,
    read_ahead_bytes: usize,
    /// Every record below this has been copied.
    next: Offset,
    until: Offset,
    /// Records from this position on do not count, and `capped` is set at the first.
    below: Position,
    capped: bool,
    /// Every record below this has been copied or is in `blocks`.
    planned: Offset,
    /// Nodes from a root down, each an ancestor of the next.
    path: Vec<Node>,
    loading: Option<(Read, Link)>,
    /// Planned blocks and their segments. The first `fetching` belong to `fetches`.
    blocks: VecDeque<(u32, Extent)>,
    fetching: usize,
    /// Reads that have blocks still to be copied, and how many.
    fetches: VecDeque<(Read, usize)>,
    turn: Option<Turn>,
}

impl Scan {
    pub fn new(stream: StreamId, from: Offset, until: Offset) -> Self {
        Self {
            stream,
            read_ahead_bytes: *READ_AHEAD_BYTES.end(),
            next: from,
            until,
            below: Position::MAX,
            capped: false,
            planned: from,
            path: Vec::new(),
            loading: None,
            blocks: VecDeque::new(),
            fetching: 0,
            fetches: VecDeque::new(),
            turn: None,
        }
    }

    /// Reads ahead by about `bytes` only. A reader of many shards needs little from each.
    #[must_use]
    pub fn reading_ahead(self, bytes: usize) -> Self {
        Self {
            read_ahead_bytes: bytes.clamp(*READ_AHEAD_BYTES.start(), *READ_AHEAD_BYTES.end()),
            ..self
        }
    }

    pub fn stream(&self) -> StreamId {
        self.stream
    }

    /// Whether its offsets are positions.
    #[inline]
    pub fn counts_positions(&self) -> bool {
        matches!(self.stream, StreamId::LOG | StreamId::MAP)
    }

    /// The offsets that are left.
    pub fn offsets(&self) -> Range<Offset> {
        self.next..self.until
    }

    /// Makes the scan end at the first record that is not below `position`.
    #[inline]
    pub fn cap(&mut self, position: Position) {
        self.below = position;
    }

    /// Gives up what the scan has read ahead, and says whether there was any. It may go on later.
    pub(super) fn release(&mut self, reads: &mut Reads) -> bool {
        let held = self.loading.is_some() || !self.fetches.is_empty() || self.turn.is_some();
        reads.give_up(self.turn);
        let loading = self.loading.map(|(read, _)| read);
        for read in self.fetches.iter().map(|&(read, _)| read).chain(loading) {
            reads.end(read);
        }
        *self = Self::new(self.stream, self.next, self.until).reading_ahead(self.read_ahead_bytes);
        held
    }

    fn wants_plan(&self) -> bool {
        self.planned < self.until && self.blocks.len() < PLANNED_BLOCKS_MAX
    }

    /// Nothing may be planned yet.
    pub(super) fn skip_to(&mut self, offset: Offset) {
        self.next = self.next.max(offset);
        self.planned = self.next;
    }

    pub(super) fn plan(&mut self, segment: u32, extent: Extent) {
        self.blocks.push_back((segment, extent));
        self.planned = extent.last.next();
    }

    /// Copies the wanted records of one block, neighbours together.
    fn copy(&mut self, payload: &[u8], extent: Extent, sink: &mut Vec<u8>) -> Option<()> {
        let (mut run, wanted) = (0..0, self.next..self.until);
        for record in Records(payload) {
            let record = record.ok()?;
            self.capped |= record.header.position >= self.below;
            if self.capped {
                break;
            }
            let end = run.end + record.bytes().len();
            match record.header.offset_in(self.stream).filter(|at| wanted.contains(at)) {
                Some(offset) => (run.end, self.next) = (end, offset.next()),
                None => {
                    sink.extend_from_slice(&payload[run]);
                    run = end..end;
                }
            }
        }
        sink.extend_from_slice(&payload[run]);
        // A block that was repaired lacks the records that a gap had overridden.
        self.capped |= Position(extent.last.0) >= self.below;
        self.next = if self.capped { self.next } else { extent.last.next() };
        self.planned = self.planned.max(self.next);
        Some(())
    }
}

/// The parts of a run that move a scan forward, borrowed for one call.
pub(super) struct Scanner<'a> {
    pub catalog: &'a Catalog,
    pub block_writer: &'a BlockWriter,
    pub disk_jobs: &'a DiskJobs,
    pub repairs: &'a Repairs,
    pub reads: &'a mut Reads,
}

impl Scanner<'_> {
    /// Reads only the blocks that the caller has planned.
    pub fn read_planned(
        &mut self,
        scan: &mut Scan,
        sink: &mut Vec<u8>,
    ) -> Result<Progress, StorageError> {
        let copied = self.copy_fetched(scan, sink)?;
        self.fetch(scan);
        Ok(match copied {
            true => Progress::Moved,
            false if scan.blocks.is_empty() => Progress::CaughtUp,
            false => Progress::Waiting,
        })
    }

    /// The map's spans are planned as blocks are, and need no fetching.
    fn read_map(&mut self, scan: &mut Scan, sink: &mut Vec<u8>) -> Result<Progress, StorageError> {
        let past_sealed = self.plan_sealed(scan)?;
        if past_sealed && scan.blocks.is_empty() {
            self.reads.give_up(scan.turn.take());
            if self.may_meet_unindexed(scan) {
                return Err(self.lost_block());
            }
            let from = scan.planned;
            for span in
                self.catalog.open().iter().flat_map(|open| open.extents(StreamId::MAP, from))
            {
                if !scan.wants_plan() {
                    break;
                }
                scan.plan(0, span);
            }
        }
        if scan.blocks.is_empty() {
            return Ok(if past_sealed { Progress::CaughtUp } else { Progress::Waiting });
        }
        let until = scan.until.min(Offset(scan.below.0));
        for (_, span) in scan.blocks.drain(..) {
            map::encode(span, scan.next, until, sink);
            scan.next = scan.next.max(span.last.next().min(until));
        }
        scan.capped = scan.planned.0 >= scan.below.0;
        Ok(Progress::Moved)
    }

    fn lost_block(&self) -> StorageError {
        let file = self.catalog.shape().file(self.catalog.sealed_ends().len() as u32);
        StorageError::Damaged { file, offset: 0, cause: "a block is lost" }
    }

    #[inline]
    pub fn read(&mut self, scan: &mut Scan, sink: &mut Vec<u8>) -> Result<Progress, StorageError> {
        if scan.capped {
            return Ok(Progress::CaughtUp);
        }
        if scan.stream == StreamId::MAP {
            return self.read_map(scan, sink);
        }
        let copied = self.copy_fetched(scan, sink)?;
        let past_sealed = self.plan_sealed(scan)?;
        if past_sealed && self.may_meet_unindexed(scan) {
            if !copied && scan.blocks.is_empty() {
                return Err(self.lost_block());
            }
            self.fetch(scan);
            return Ok(if copied { Progress::Moved } else { Progress::Waiting });
        }
        let past_disk = past_sealed && self.plan_open(scan);
        self.fetch(scan);
        if past_disk && scan.fetching == scan.blocks.len() {
            self.reads.give_up(scan.turn.take());
        }
        Ok(if copied {
            Progress::Moved
        } else if !past_disk || !scan.blocks.is_empty() {
            Progress::Waiting
        } else if self.copy_cached(scan, sink)? {
            Progress::Moved
        } else {
            Progress::CaughtUp
        })
    }

    /// Whether records that the index lacks could be among those that the scan has yet to plan.
    #[inline]
    fn may_meet_unindexed(&self, scan: &Scan) -> bool {
        let overlaps =
            |lost: &Range<Position>| lost.start.0 < scan.until.0 && scan.planned.0 < lost.end.0;
        // A lost tail hides nothing: the run simply ends before it.
        let mut lost =
            self.repairs.unindexed().filter(|lost| lost.end != Position::MAX && !lost.is_empty());
        scan.planned < scan.until && lost.any(|lost| !scan.counts_positions() || overlaps(lost))
    }

    /// Plans from the index files. Returns whether they have nothing more for the scan.
    fn plan_sealed(&mut self, scan: &mut Scan) -> Result<bool, StorageError> {
        if let Some((read, link)) = scan.loading {
            let Some(buffer) = self.reads.result(read)? else { return Ok(false) };
            let node = (buffer.get((u64::from(link.offset) - read.offset) as usize..))
                .and_then(|bytes| Node::decode(self.catalog.shape(), scan.stream, link, bytes));
            scan.loading = None;
            self.reads.end(read);
            scan.path
                .push(node.ok_or(damaged(self.catalog.index_file(link.segment), link.offset))?);
        }
        while scan.wants_plan() {
            while scan.path.pop_if(|node| node.link.last < scan.planned).is_some() {}
            let roots = || self.catalog.roots(scan.stream);
            let links = scan.path.last().map_or_else(roots, |node| &node.children[..]);
            if let Some(&link) = links.iter().find(|link| link.last >= scan.planned) {
                let (file, from) = (self.catalog.index_file(link.segment), u64::from(link.offset));
                if let Some(index) = self.disk_jobs.sealing(file) {
                    let node = Node::decode(
                        self.catalog.shape(),
                        scan.stream,
                        link,
                        &index[from as usize..],
                    );
                    scan.path.push(node.ok_or(damaged(file, link.offset))?);
                    continue;
                }
                if self.reads.may_start(&mut scan.turn) {
                    let read = self.reads.start(file, from, from + u64::from(link.bytes));
                    scan.loading = Some((read, link));
                }
                return Ok(false);
            }
            let Some(node) = scan.path.last() else { return Ok(true) };
            let next = node.extents.partition_point(|extent| extent.last < scan.planned);
            scan.plan(node.link.segment, node.extents[next]);
        }
        Ok(scan.planned >= scan.until)
    }

    /// Plans the unsealed blocks that have left memory. Returns whether none is left to plan.
    fn plan_open(&self, scan: &mut Scan) -> bool {
        for open in self.catalog.open() {
            for extent in open.extents(scan.stream, scan.planned) {
                if self.block_writer.cached_block(open.start.plus(extent.offset as usize)).is_some()
                {
                    return true;
                }
                if !scan.wants_plan() {
                    return scan.planned >= scan.until;
                }
                scan.plan(self.catalog.shape().lap(open.start), extent);
            }
        }
        true
    }

    fn fetch(&mut self, scan: &mut Scan) {
        while let Some(&(segment, first)) = scan.blocks.get(scan.fetching) {
            let ahead_bytes: usize = scan.fetches.iter().map(|(read, _)| read.bytes).sum();
            if ahead_bytes >= scan.read_ahead_bytes || !self.reads.may_start(&mut scan.turn) {
                return;
            }
            let (mut end, mut count) = (first.offset.saturating_add(first.bytes), 1);
            for &(next_segment, next) in scan.blocks.range(scan.fetching + 1..) {
                let next_end = next.offset.saturating_add(next.bytes);
                let near = next.offset.checked_sub(end).is_some_and(|gap| gap <= GAP_BYTES_MAX);
                let page_slack = 2 * tailrace_uring::PAGE_BYTES;
                if next_segment != segment
                    || !near
                    || (next_end - first.offset) as usize + page_slack
                        > FETCH_BYTES.min(scan.read_ahead_bytes / 2)
                {
                    break;
                }
                (end, count) = (next_end, count + 1);
            }
            let read = self.reads.start(
                self.catalog.shape().file(segment),
                first.offset.into(),
                end.into(),
            );
            scan.fetches.push_back((read, count));
            scan.fetching += count;
        }
    }

    fn copy_fetched(&mut self, scan: &mut Scan, sink: &mut Vec<u8>) -> Result<bool, StorageError> {
        let Some(&(read, mut left)) = scan.fetches.front() else { return Ok(false) };
        let Some(buffer) = self.reads.result(read)? else { return Ok(false) };
        let (shape, mut walked_bytes) = (self.catalog.shape(), 0);
        while left > 0 && walked_bytes < COPY_BYTES && !scan.capped {
            let (segment, extent) = scan.blocks.pop_front().expect("a fetch has its blocks");
            let location = shape.start(segment).plus(extent.offset as usize);
            let offset = (u64::from(extent.offset) - read.offset) as usize;
            Block::parse(shape.salt, buffer, offset, location)
                .and_then(|block| scan.copy(block.payload, extent, sink))
                .ok_or(damaged(shape.file(segment), extent.offset))?;
            (left, scan.fetching) = (left - 1, scan.fetching - 1);
            walked_bytes += extent.bytes as usize;
        }
        scan.fetches[0].1 = left;
        if scan.fetches.pop_front_if(|_| left == 0).is_some() {
            self.reads.end(read);
        }
        Ok(true)
    }

    fn copy_cached(&self, scan: &mut Scan, sink: &mut Vec<u8>) -> Result<bool, StorageError> {
        let mut walked_bytes = 0;
        for open in self.catalog.open() {
            for extent in open.extents(scan.stream, scan.next) {
                if scan.next >= scan.until || scan.capped || walked_bytes >= COPY_BYTES {
                    return Ok(walked_bytes > 0);
                }
                // Blocks that have left memory were planned, unless offsets do not rise.
                (self.block_writer.cached_block(open.start.plus(extent.offset as usize)))
                    .and_then(|payload| scan.copy(payload, extent, sink))
                    .ok_or(damaged(
                        self.catalog.shape().file(self.catalog.shape().lap(open.start)),
                        extent.offset,
                    ))?;
                walked_bytes += extent.bytes as usize;
            }
        }
        Ok(walked_bytes > 0)
    }
}

pub(super) fn damaged(file: FileId, offset: u32) -> StorageError {
    StorageError::Damaged { file, offset: offset.into(), cause: "a block fails its checks" }
}
