//! Checking segments against their checksums, one at a time.
//!
//! A bad block becomes a damage, for `repair`. A bad index is made again from its segment and the
//! index before it, which gives the same bytes in the same places.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;

use tailrace_wire::Position;
use tailrace_wire::limits::KIB;
use tailrace_wire::record::Records;
use tracing::debug;

use super::Store;
use super::disk_jobs::Kind;
use super::index::{Extent, Forest, INDEX_BYTES_MAX, IndexFile};
use super::open_index::OpenIndex;
use super::reads::Read;
use super::repair::{Damage, Region};
use super::stretch::Stretch;
use crate::block::{Block, Mark};

/// One read. Its checksums take some tens of microseconds.
const READ_BYTES: usize = 256 * KIB;

enum Step {
    /// Reads the index of the segment, or with `rebuilds` of the one before it.
    Index {
        bytes: usize,
        rebuilds: bool,
    },
    /// Reads the blocks that are left, which hold these positions.
    Blocks(VecDeque<(Region, Range<Position>)>),
    /// Reads the whole segment, to index it on top of this forest.
    Rebuild(Forest),
    Rewrite,
}

struct Job {
    segment: u32,
    step: Step,
    read: Option<Read>,
}

#[derive(Default)]
pub(super) struct Check {
    queue: BTreeSet<u32>,
    job: Option<Job>,
    /// Set while someone waits for the result, or damage is likely.
    hurried: bool,
    /// Segments that are damaged along with their index.
    pub hopeless: BTreeSet<u32>,
    read_bytes: u64,
}

impl Check {
    pub fn suspect(&mut self, segment: u32) {
        self.queue.insert(segment);
        self.hurried = true;
    }

    /// Returns whether it was an index that was written.
    pub fn handle_repaired(&mut self) -> bool {
        let job = self.job.take_if(|job| matches!(job.step, Step::Rewrite));
        job.inspect(|job| _ = self.hopeless.remove(&job.segment)).is_some()
    }
}

impl Store {
    /// Has every segment checked: at full speed if `hurried`, and else as the allowance permits.
    pub fn check_all(&mut self, hurried: bool) {
        let segments = self.catalog.forest.ends.len() + self.catalog.open.len();
        self.check.queue.extend((0..segments as u32).filter(|_| !self.is_razed));
        self.check.hurried |= hurried;
    }

    pub(super) fn cancel_checks(&mut self) {
        self.check.queue.clear();
        let job = self.check.job.take_if(|job| !matches!(job.step, Step::Rewrite));
        job.and_then(|job| job.read).into_iter().for_each(|read| self.reads.end(read));
    }

    pub fn is_checking(&self) -> bool {
        self.check.job.is_some() || !self.check.queue.is_empty()
    }

    pub fn checked_bytes(&self) -> u64 {
        self.check.read_bytes
    }

    /// Does a slice of checking and repairing, and charges its reads to `allowance_bytes`. Returns
    /// whether it did anything.
    pub fn poll_upkeep(&mut self, allowance_bytes: &mut i64) -> bool {
        self.poll_repair() | self.poll_check(allowance_bytes)
    }

    fn poll_check(&mut self, allowance_bytes: &mut i64) -> bool {
        let Some(mut job) = self.check.job.take() else {
            let segment = self.check.queue.pop_first();
            self.check.job = segment.and_then(|segment| self.begin(segment));
            self.check.hurried &= segment.is_some();
            return segment.is_some();
        };
        let Some(read) = job.read else {
            let allowed = self.check.hurried || *allowance_bytes > 0;
            job.read = allowed.then(|| self.start_read(&job)).flatten();
            let bytes = job.read.map_or(0, |read| read.bytes);
            *allowance_bytes -= if self.check.hurried { 0 } else { bytes as i64 };
            self.check.job = Some(job);
            return bytes > 0;
        };
        let is_writable =
            !matches!(job.step, Step::Rebuild(_)) || !self.disk_jobs.is_running(Kind::Repair);
        let Some(result) = is_writable.then(|| self.reads.take(read)).flatten() else {
            self.check.job = Some(job);
            return false;
        };
        let (segment, bytes) = (job.segment, result.as_deref().unwrap_or_default());
        self.check.read_bytes += bytes.len() as u64;
        let step = match job.step {
            Step::Index { rebuilds, .. } => self.handle_index(segment, rebuilds, read, bytes),
            Step::Blocks(blocks) => self.handle_blocks(blocks, read, bytes),
            Step::Rebuild(forest) => self.rebuild(segment, forest, bytes),
            Step::Rewrite => unreachable!("it reads nothing"),
        };
        self.check.job = step.map(|step| Job { segment, step, read: None });
        true
    }

    fn begin(&self, segment: u32) -> Option<Job> {
        let step = match (segment as usize).checked_sub(self.catalog.forest.ends.len()) {
            None if self.disk_jobs.sealing(self.index_file(segment)).is_some() => None,
            None => Some(Step::Index { bytes: READ_BYTES, rebuilds: false }),
            // Start-up has just read these, and the positions of their blocks are not all known.
            Some(_) if self.damaged_places.any_unindexed() => None,
            Some(index) => {
                let (open, durable) = (self.catalog.open.get(index)?, self.block_writer.durable());
                let on_disk =
                    open.marks().take_while(|mark| mark.location < durable.location).count();
                let last = open.next.map_or(durable, |(next, _)| next);
                self.blocks(segment, &open.blocks[..on_disk], open.marks().skip(1).chain([last]))
            }
        };
        Some(Job { segment, step: step?, read: None })
    }

    /// `nexts` are the marks that follow each block.
    fn blocks(
        &self,
        segment: u32,
        extents: &[Extent],
        nexts: impl Iterator<Item = Mark>,
    ) -> Option<Step> {
        let ends = self.catalog.forest.ends.iter().copied();
        let open_ends = self.catalog.open.iter().filter_map(|open| open.next.map(|(_, end)| end));
        let mut from = ends.chain(open_ends).take(segment as usize).last().unwrap_or(self.start());
        let blocks = extents.iter().zip(nexts).map(|(extent, next)| {
            let start = self.block_writer.shape.start(segment).plus(extent.offset as usize);
            let until = Position(extent.last.0).next();
            let region = Region { start, bytes: extent.bytes as usize, next };
            (region, std::mem::replace(&mut from, until)..until)
        });
        (!extents.is_empty()).then(|| Step::Blocks(blocks.collect()))
    }

    fn start_read(&mut self, Job { segment, step, .. }: &Job) -> Option<Read> {
        let shape = self.block_writer.shape;
        let (file, from, until) = match step {
            &Step::Index { bytes, rebuilds } => {
                (self.index_file(segment - u32::from(rebuilds)), 0, bytes as u64)
            }
            Step::Blocks(blocks) => {
                let from = shape.offset(blocks[0].0.start);
                let mut ends = blocks
                    .iter()
                    .map(|(region, _)| shape.offset(region.start) + region.bytes as u64);
                let first = ends.next()?;
                let until = ends.take_while(|&end| end <= from + READ_BYTES as u64).last();
                (shape.file(*segment), from, until.unwrap_or(first))
            }
            Step::Rebuild(_) => (shape.file(*segment), 0, shape.lap_bytes),
            Step::Rewrite => return None,
        };
        Some(self.reads.start(file, from, until))
    }

    fn handle_index(
        &mut self,
        segment: u32,
        rebuilds: bool,
        read: Read,
        bytes: &[u8],
    ) -> Option<Step> {
        let shape = self.block_writer.shape;
        match IndexFile::decode(shape, segment - u32::from(rebuilds), bytes) {
            Ok(index) if rebuilds => Some(Step::Rebuild(index.forest)),
            Ok(IndexFile { blocks, .. }) => {
                let starts = blocks
                    .iter()
                    .skip(1)
                    .map(|next| shape.start(segment).plus(next.offset as usize));
                let nexts = starts.chain([shape.start(segment + 1)]).map(|at| Mark::new(at, 0));
                self.blocks(segment, &blocks, nexts)
            }
            Err(_) if bytes.len() == read.bytes && read.bytes < INDEX_BYTES_MAX => {
                Some(Step::Index { bytes: 4 * read.bytes, rebuilds })
            }
            Err(_) if rebuilds => {
                // The earlier index goes first, unless that has been tried.
                if self.check.hopeless.insert(segment)
                    && !self.check.hopeless.contains(&(segment - 1))
                {
                    self.check.queue.extend([segment - 1, segment]);
                }
                None
            }
            Err(_) if segment == 0 => Some(Step::Rebuild(Forest::default())),
            Err(_) => Some(Step::Index { bytes: READ_BYTES, rebuilds: true }),
        }
    }

    fn handle_blocks(
        &mut self,
        mut blocks: VecDeque<(Region, Range<Position>)>,
        read: Read,
        bytes: &[u8],
    ) -> Option<Step> {
        let shape = self.block_writer.shape;
        let offset = |region: &Region| (shape.offset(region.start) - read.offset) as usize;
        while let Some((region, positions)) =
            blocks.pop_front_if(|(next, _)| offset(next) + next.bytes <= read.bytes)
        {
            if Block::parse(shape.salt, bytes, offset(&region), region.start).is_none() {
                self.damaged_places.add(Damage { positions, regions: vec![region], indexed: true });
            }
        }
        (!blocks.is_empty()).then_some(Step::Blocks(blocks))
    }

    fn rebuild(&mut self, segment: u32, mut forest: Forest, bytes: &[u8]) -> Option<Step> {
        let shape = self.block_writer.shape;
        let (mut open, mut at) =
            (OpenIndex::new(shape.start(segment)), Mark::new(shape.start(segment), 0));
        while shape.lap(at.location) == segment
            && let Some(block) =
                Block::parse(shape.salt, bytes, shape.offset(at.location) as usize, at.location)
        {
            let header = block.header;
            let records = Records(block.payload).flatten();
            let end = self.catalog.forest.ends[segment as usize];
            let own = records.take_while(|record| record.header.position < end);
            if open.end_below(at.location) == Some(end) && !header.continues(at) {
                // It was left over from a write that was cut.
                break;
            }
            own.for_each(|record| open.note(at, &Stretch::of(record.header)));
            at = header.next();
        }
        let ends = &self.catalog.forest.ends;
        let end = open
            .end_below(Mark::END.location)
            .or(forest.ends.last().copied())
            .unwrap_or(self.start());
        if end != ends[segment as usize] {
            self.check.hopeless.insert(segment);
            return None;
        }
        debug!(name: "IndexRebuilt", "rebuilt a segment's index");
        let is_last = self.catalog.open.is_empty() && segment as usize + 1 == ends.len();
        let next =
            if is_last { Mark::END } else { Mark::new(shape.start(segment + 1), at.previous) };
        let index = forest.seal(shape, &open, next, end);
        self.disk_jobs.write_file(Kind::Repair, self.index_file(segment), index);
        Some(Step::Rewrite)
    }
}
