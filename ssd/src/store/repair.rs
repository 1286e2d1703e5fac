//! Repairing damaged blocks in place, with records that the owner fetches from another replica.
//!
//! Replicas cut their blocks differently, so damage is named by positions. The same records
//! always fit the space that they had, but a replica that has cleaned less may offer more.

use std::collections::VecDeque;
use std::ops::Range;

use tailrace_uring::Buffer;
use tailrace_wire::record::{self, Records};
use tailrace_wire::{Malformed, Position};
use tracing::debug;
use zerocopy::IntoBytes;

use super::catalog::Catalog;
use super::disk_jobs::{DiskJobs, Kind};
use super::reads::{Read, Reads};
use crate::block::{HEADER_BYTES, Header, Location, Mark};
use crate::block_writer::Shape;
use crate::disk::{FileId, StorageError};

/// Further damage is found again once these are repaired.
const DAMAGED_PLACES_MAX: usize = 4096;

/// The space for one block, and the block that follows it.
#[derive(Clone, Copy)]
pub(super) struct Region {
    pub start: Location,
    pub bytes: usize,
    pub next: Mark,
}

/// One damaged place.
struct Damage {
    /// Ends at [`Position::MAX`] until a later record shows where it does.
    positions: Range<Position>,
    regions: Vec<Region>,
    /// False for damage that start-up found, whose records the index has never seen.
    indexed: bool,
}

/// A block on its way to the disk. The pages that it shares with its neighbours are read first.
struct Patch {
    region: Region,
    records: Vec<u8>,
    read: Option<Read>,
}

#[derive(Default)]
pub(super) struct Repairs {
    all: VecDeque<Damage>,
    /// What is left to write for the first damaged place.
    patches: VecDeque<Patch>,
    repaired: u64,
}

impl Repairs {
    /// Damage to one block, whose records the index has.
    pub fn add(&mut self, positions: Range<Position>, region: Region) {
        let is_known = self.all.iter().any(|known| known.positions == positions);
        if !is_known && self.all.len() < DAMAGED_PLACES_MAX {
            debug!(?positions, location = region.start.0, "found a damaged block");
            self.all.push_back(Damage { positions, regions: vec![region], indexed: true });
        }
    }

    /// The segment that `error` is about, unless known damage explains it. A block that no node can
    /// repair is asked for again and again, and needs no new check each time.
    pub fn unexplained(&self, shape: Shape, error: &StorageError) -> Option<u32> {
        let (file, offsets) = match *error {
            StorageError::Read(file, _) => (file, 0..u64::MAX),
            StorageError::Damaged { file, offset, .. } => (file, offset..offset + 1),
            _ => return None,
        };
        let (FileId::Segment(_, segment) | FileId::Index(_, segment)) = file else { return None };
        let mut starts =
            self.all.iter().flat_map(|damage| &damage.regions).map(|region| region.start);
        let explains =
            |at| shape.file(shape.lap(at)) == file && offsets.contains(&shape.offset(at));
        (!starts.any(explains)).then_some(segment)
    }

    /// Damage from `from` to the block `next`, after records that end at `end`.
    pub fn add_unindexed(&mut self, shape: Shape, from: Location, next: Mark, end: Position) {
        debug!(
            name: "DamageFoundAtStart",
            file = %shape.file(shape.lap(from)),
            offset = shape.offset(from),
            %end,
            "found damage at start-up"
        );
        let regions = (shape.lap(from)..=shape.lap(next.location)).filter_map(|lap| {
            let (start, stop) =
                (from.max(shape.start(lap)), next.location.min(shape.start(lap + 1)));
            // Only the last region bridges to `next`, or a crash between two would hide the second.
            let previous = if stop == next.location { next.previous } else { !next.previous };
            let (bytes, next) = ((stop.0 - start.0) as usize, Mark::new(stop, previous));
            (bytes >= HEADER_BYTES).then_some(Region { start, bytes, next })
        });
        match self.all.back_mut().filter(|last| last.positions.end == Position::MAX) {
            Some(last) => last.regions.extend(regions),
            None => self.all.push_back(Damage {
                positions: end..Position::MAX,
                regions: regions.collect(),
                indexed: false,
            }),
        }
    }

    /// Takes note that the run goes on at `position`.
    #[inline]
    pub fn handle_record(&mut self, position: Position) {
        for damage in self.all.iter_mut().filter(|damage| damage.positions.end == Position::MAX) {
            damage.positions.end = position;
        }
    }

    /// The positions whose records the index lacks.
    #[inline]
    pub fn unindexed(&self) -> impl Iterator<Item = &Range<Position>> {
        self.all.iter().filter(|damage| !damage.indexed).map(|damage| &damage.positions)
    }

    #[inline]
    pub fn any_unindexed(&self) -> bool {
        self.unindexed().next().is_some()
    }

    /// The damaged places that are known, and not yet repaired.
    pub fn pending(&self) -> usize {
        self.all.len()
    }

    pub fn repaired(&self) -> u64 {
        self.repaired
    }

    pub fn is_writing(&self) -> bool {
        !self.patches.is_empty()
    }

    /// The positions whose records `begin` should be given next, if any.
    pub fn wanted(&self, is_finished: bool) -> Option<Range<Position>> {
        let damage = self.all.front().filter(|_| self.patches.is_empty())?;
        // With no record after it, the damage is a lost tail. It is kept as it is until those
        // records have been appended again, or the run is known to need none.
        let is_tail = damage.positions.end == Position::MAX;
        let end = if is_tail { damage.positions.start } else { damage.positions.end };
        (!is_tail || is_finished).then_some(damage.positions.start..end)
    }

    /// Lets other damaged places go first.
    pub fn defer(&mut self) {
        if self.patches.is_empty() && !self.all.is_empty() {
            self.all.rotate_left(1);
        }
    }

    /// Takes all the records of the first damaged place, and the mark that may have followed them.
    pub fn begin(
        &mut self,
        mut records: &[u8],
        mark: Option<record::Header>,
    ) -> Result<(), Malformed> {
        assert!(self.patches.is_empty(), "one place is repaired at a time");
        debug!(
            positions = ?self.all[0].positions,
            bytes = records.len(),
            "repairing with another replica's records"
        );
        let mut patches = VecDeque::new();
        for &region in &self.all[0].regions {
            let sizes = Records(records).map_while(Result::ok).map(|record| record.bytes().len());
            let ends = sizes.scan(0, |end, bytes| Some(*end + bytes).inspect(|&next| *end = next));
            let bytes =
                ends.take_while(|end| HEADER_BYTES + end <= region.bytes).last().unwrap_or(0);
            patches.push_back(Patch { region, records: records[..bytes].to_vec(), read: None });
            records = &records[bytes..];
        }
        if !records.is_empty() {
            return Err(Malformed("records that do not fit the place that they are to repair"));
        }
        // A mark may have shown how far the damage reached. If so, it has left room for itself.
        if let Some(Patch { region, records, .. }) = patches.back_mut()
            && let Some(mark) = mark
            && HEADER_BYTES + records.len() + size_of_val(&mark) <= region.bytes
        {
            records.extend_from_slice(mark.as_bytes());
        }
        self.patches = patches;
        Ok(())
    }

    /// Takes the next step of writing a block. `suspect` is told of a segment that cannot be read.
    /// Returns whether it did anything.
    pub fn poll(
        &mut self,
        shape: Shape,
        reads: &mut Reads,
        disk_jobs: &mut DiskJobs,
        suspect: impl FnOnce(u32),
    ) -> bool {
        let idle = !disk_jobs.is_running(Kind::Repair);
        let Some(patch) = self.patches.front_mut().filter(|_| idle) else {
            return false;
        };
        let Region { start, next, bytes } = patch.region;
        assert!(HEADER_BYTES + patch.records.len() <= bytes, "a repair stays within its block");
        let (file, offset) = (shape.file(shape.lap(start)), shape.offset(start));
        let Some(read) = patch.read else {
            let end = offset + (HEADER_BYTES + patch.records.len()) as u64;
            patch.read = Some(reads.start(file, offset, end));
            return true;
        };
        let mut pages = Buffer::with_capacity(read.bytes);
        match reads.result(read) {
            Ok(None) => return false,
            Ok(Some(old)) => pages.extend(old),
            // The neighbours' parts of these pages are gone as well, and become damaged places in turn.
            Err(_) => suspect(shape.lap(start)),
        }
        reads.end(read);
        pages.pad_to(read.bytes);
        let block =
            &mut pages[(offset - read.offset) as usize..][..HEADER_BYTES + patch.records.len()];
        block[HEADER_BYTES..].copy_from_slice(&patch.records);
        Header::repaired(start, next).seal(shape.salt, block);
        let file_bytes = read.offset + read.bytes as u64;
        disk_jobs.start(Kind::Repair, file, file_bytes, Some((read.offset, pages)));
        true
    }

    /// The block that `poll` began to write is on the disk.
    pub fn handle_written(&mut self, catalog: &mut Catalog) {
        let Patch { region, records, .. } = self.patches.pop_front().expect("it was written");
        let damage = self.all.front().expect("patches are for the first damaged place");
        if !damage.indexed {
            catalog.note_repaired(Mark::new(region.start, region.next.previous), &records);
        }
        catalog.correct_ends();
        if self.patches.is_empty() {
            debug!(
                name: "BlockRepaired",
                run = %catalog.run(),
                positions = ?damage.positions,
                "repaired a block"
            );
            self.all.pop_front();
            self.repaired += 1;
        }
    }
}
