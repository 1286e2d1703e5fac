//! Checking segments against their checksums, one at a time.
//!
//! A bad block is handed to [`Repairs`]. A bad index is made again from its segment and the
//! index before it, which gives the same bytes in the same places.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;

use tailrace_wire::Position;
use tailrace_wire::limits::KIB;
use tailrace_wire::record::Records;
use tracing::debug;

use super::catalog::Catalog;
use super::disk_jobs::{DiskJobs, Kind};
use super::extent::Extent;
use super::index::{Forest, INDEX_BYTES_MAX, IndexFile};
use super::open_index::OpenIndex;
use super::reads::{Read, Reads};
use super::repair::{Region, Repairs};
use super::stretch::Stretch;
use crate::block::{Block, Mark};
use crate::block_writer::BlockWriter;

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

/// The parts of a run that a check works on.
pub(super) struct Context<'a> {
    pub catalog: &'a Catalog,
    pub block_writer: &'a BlockWriter,
    pub disk_jobs: &'a mut DiskJobs,
    pub reads: &'a mut Reads,
    pub repairs: &'a mut Repairs,
}

#[derive(Default)]
pub(super) struct Check {
    queue: BTreeSet<u32>,
    job: Option<Job>,
    /// Set while someone waits for the result, or damage is likely.
    hurried: bool,
    /// Segments that are damaged along with their index.
    hopeless: BTreeSet<u32>,
    read_bytes: u64,
    indexes_rebuilt: u64,
}

impl Check {
    pub fn suspect(&mut self, segment: u32) {
        self.queue.insert(segment);
        self.hurried = true;
    }

    /// Queues every segment below `segments`.
    pub fn enqueue(&mut self, segments: u32, hurried: bool) {
        self.queue.extend(0..segments);
        self.hurried |= hurried;
    }

    pub fn cancel(&mut self, reads: &mut Reads) {
        self.queue.clear();
        let job = self.job.take_if(|job| !matches!(job.step, Step::Rewrite));
        job.and_then(|job| job.read).into_iter().for_each(|read| reads.end(read));
    }

    pub fn is_running(&self) -> bool {
        self.job.is_some() || !self.queue.is_empty()
    }

    pub fn read_bytes(&self) -> u64 {
        self.read_bytes
    }

    pub fn hopeless_segments(&self) -> usize {
        self.hopeless.len()
    }

    pub fn indexes_rebuilt(&self) -> u64 {
        self.indexes_rebuilt
    }

    /// A repair's write is done. Returns whether it was that of a rebuilt index.
    pub fn handle_repaired(&mut self) -> bool {
        let Some(job) = self.job.take_if(|job| matches!(job.step, Step::Rewrite)) else {
            return false;
        };
        self.hopeless.remove(&job.segment);
        self.indexes_rebuilt += 1;
        true
    }

    /// Does a slice of checking, and charges its reads to `allowance_bytes`. Returns whether it did
    /// anything.
    pub fn poll(&mut self, run: &mut Context, allowance_bytes: &mut i64) -> bool {
        let Some(mut job) = self.job.take() else {
            let segment = self.queue.pop_first();
            self.job = segment.and_then(|segment| Self::begin(run, segment));
            self.hurried &= segment.is_some();
            return segment.is_some();
        };
        let Some(read) = job.read else {
            let allowed = self.hurried || *allowance_bytes > 0;
            job.read = allowed.then(|| Self::start_read(run, &job)).flatten();
            let bytes = job.read.map_or(0, |read| read.bytes);
            *allowance_bytes -= if self.hurried { 0 } else { bytes as i64 };
            self.job = Some(job);
            return bytes > 0;
        };
        let is_writable =
            !matches!(job.step, Step::Rebuild(_)) || !run.disk_jobs.is_running(Kind::Repair);
        let Some(result) = is_writable.then(|| run.reads.take(read)).flatten() else {
            self.job = Some(job);
            return false;
        };
        let (segment, bytes) = (job.segment, result.as_deref().unwrap_or_default());
        self.read_bytes += bytes.len() as u64;
        let step = match job.step {
            Step::Index { rebuilds, .. } => self.handle_index(run, segment, rebuilds, read, bytes),
            Step::Blocks(blocks) => Self::handle_blocks(run, blocks, read, bytes),
            Step::Rebuild(forest) => self.rebuild(run, segment, forest, bytes),
            Step::Rewrite => unreachable!("it reads nothing"),
        };
        self.job = step.map(|step| Job { segment, step, read: None });
        true
    }

    fn begin(run: &Context, segment: u32) -> Option<Job> {
        let step = match (segment as usize).checked_sub(run.catalog.sealed_ends().len()) {
            None if run.disk_jobs.sealing(run.catalog.index_file(segment)).is_some() => None,
            None => Some(Step::Index { bytes: READ_BYTES, rebuilds: false }),
            // Start-up has just read these, and the positions of their blocks are not all known.
            Some(_) if run.repairs.any_unindexed() => None,
            Some(index) => {
                let (open, durable) = (run.catalog.open().get(index)?, run.block_writer.durable());
                let on_disk =
                    open.marks().take_while(|mark| mark.location < durable.location).count();
                let last = open.next.map_or(durable, |(next, _)| next);
                Self::blocks(
                    run,
                    segment,
                    &open.blocks[..on_disk],
                    open.marks().skip(1).chain([last]),
                )
            }
        };
        Some(Job { segment, step: step?, read: None })
    }

    /// `nexts` are the marks that follow each block.
    fn blocks(
        run: &Context,
        segment: u32,
        extents: &[Extent],
        nexts: impl Iterator<Item = Mark>,
    ) -> Option<Step> {
        let ends = run.catalog.sealed_ends().iter().copied();
        let open_ends = run.catalog.open().iter().filter_map(|open| open.next.map(|(_, end)| end));
        let mut from =
            ends.chain(open_ends).take(segment as usize).last().unwrap_or(run.catalog.run().start);
        let blocks = extents.iter().zip(nexts).map(|(extent, next)| {
            let start = run.catalog.shape().start(segment).plus(extent.offset as usize);
            let until = Position(extent.last.0).next();
            let region = Region { start, bytes: extent.bytes as usize, next };
            (region, std::mem::replace(&mut from, until)..until)
        });
        (!extents.is_empty()).then(|| Step::Blocks(blocks.collect()))
    }

    fn start_read(run: &mut Context, Job { segment, step, .. }: &Job) -> Option<Read> {
        let shape = run.catalog.shape();
        let (file, from, until) = match step {
            &Step::Index { bytes, rebuilds } => {
                (run.catalog.index_file(segment - u32::from(rebuilds)), 0, bytes as u64)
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
        Some(run.reads.start(file, from, until))
    }

    fn handle_index(
        &mut self,
        run: &Context,
        segment: u32,
        rebuilds: bool,
        read: Read,
        bytes: &[u8],
    ) -> Option<Step> {
        let shape = run.catalog.shape();
        match IndexFile::decode(shape, segment - u32::from(rebuilds), bytes) {
            Ok(index) if rebuilds => Some(Step::Rebuild(index.forest)),
            Ok(IndexFile { blocks, .. }) => {
                let starts = blocks
                    .iter()
                    .skip(1)
                    .map(|next| shape.start(segment).plus(next.offset as usize));
                let nexts = starts.chain([shape.start(segment + 1)]).map(|at| Mark::new(at, 0));
                Self::blocks(run, segment, &blocks, nexts)
            }
            Err(_) if bytes.len() == read.bytes && read.bytes < INDEX_BYTES_MAX => {
                Some(Step::Index { bytes: 4 * read.bytes, rebuilds })
            }
            Err(_) if rebuilds => {
                debug!(
                    run = %run.catalog.run(),
                    segment,
                    "cannot rebuild an index: the one before is damaged too"
                );
                // The earlier index goes first, unless that has been tried.
                if self.hopeless.insert(segment) && !self.hopeless.contains(&(segment - 1)) {
                    self.queue.extend([segment - 1, segment]);
                }
                None
            }
            Err(_) if segment == 0 => Some(Step::Rebuild(Forest::default())),
            Err(_) => Some(Step::Index { bytes: READ_BYTES, rebuilds: true }),
        }
    }

    fn handle_blocks(
        run: &mut Context,
        mut blocks: VecDeque<(Region, Range<Position>)>,
        read: Read,
        bytes: &[u8],
    ) -> Option<Step> {
        let shape = run.catalog.shape();
        let offset = |region: &Region| (shape.offset(region.start) - read.offset) as usize;
        while let Some((region, positions)) =
            blocks.pop_front_if(|(next, _)| offset(next) + next.bytes <= read.bytes)
        {
            if Block::parse(shape.salt, bytes, offset(&region), region.start).is_none() {
                run.repairs.add(positions, region);
            }
        }
        (!blocks.is_empty()).then_some(Step::Blocks(blocks))
    }

    fn rebuild(
        &mut self,
        run: &mut Context,
        segment: u32,
        mut forest: Forest,
        bytes: &[u8],
    ) -> Option<Step> {
        let shape = run.catalog.shape();
        let (mut open, mut at) =
            (OpenIndex::new(shape.start(segment)), Mark::new(shape.start(segment), 0));
        while shape.lap(at.location) == segment
            && let Some(block) =
                Block::parse(shape.salt, bytes, shape.offset(at.location) as usize, at.location)
        {
            let header = block.header;
            let records = Records(block.payload).flatten();
            let end = run.catalog.sealed_ends()[segment as usize];
            let own = records.take_while(|record| record.header.position < end);
            if open.end_below(at.location) == Some(end) && !header.continues(at) {
                // It was left over from a write that was cut.
                break;
            }
            own.for_each(|record| open.note(at, &Stretch::of(record.header)));
            at = header.next();
        }
        let ends = run.catalog.sealed_ends();
        let end = open
            .end_below(Mark::END.location)
            .or(forest.ends.last().copied())
            .unwrap_or(run.catalog.run().start);
        if end != ends[segment as usize] {
            debug!(
                run = %run.catalog.run(),
                segment,
                %end,
                "cannot rebuild an index: its segment is damaged too"
            );
            self.hopeless.insert(segment);
            return None;
        }
        debug!(
            name: "IndexRebuilt",
            run = %run.catalog.run(),
            segment,
            "rebuilt a segment's index"
        );
        let is_last = run.catalog.open().is_empty() && segment as usize + 1 == ends.len();
        let next =
            if is_last { Mark::END } else { Mark::new(shape.start(segment + 1), at.previous) };
        let index = forest.seal(shape, &open, next, end);
        run.disk_jobs.write_file(Kind::Repair, run.catalog.index_file(segment), index);
        Some(Step::Rewrite)
    }
}
