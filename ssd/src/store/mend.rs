//! Mending damaged blocks in place, with records that the owner fetches from another replica.
//!
//! Replicas cut their blocks differently, so a wound is named by positions. The same records
//! always fit the space that they had, but a replica that has cleaned less may offer more.

use std::collections::VecDeque;
use std::ops::Range;

use tailrace_uring::Buffer;
use tailrace_wire::record::Records;
use tailrace_wire::{Malformed, Position};
use tracing::debug;
use zerocopy::IntoBytes;

use super::Store;
use super::errands::Kind;
use super::reads::Read;
use super::stretch::Stretch;
use crate::block::{HEADER_BYTES, Header, Location, Mark};
use crate::disk::FileId;
use crate::tape::Shape;

/// Further damage is found again once these are mended.
const WOUNDS_MAX: usize = 4096;

/// The space for one block, and the block that follows it.
#[derive(Clone, Copy)]
pub(super) struct Region {
    pub start: Location,
    pub bytes: usize,
    pub next: Mark,
}

pub(super) struct Wound {
    /// Ends at [`Position::MAX`] until a later record shows where it does.
    pub positions: Range<Position>,
    pub regions: Vec<Region>,
    /// False for one that start-up found, whose records the index has never seen.
    pub indexed: bool,
}

/// A block on its way to the disk. The pages that it shares with its neighbours are read first.
struct Patch {
    region: Region,
    records: Vec<u8>,
    read: Option<Read>,
}

#[derive(Default)]
pub(super) struct Wounds {
    all: VecDeque<Wound>,
    /// What is left to write for the first wound.
    patches: VecDeque<Patch>,
    pub repaired: u64,
}

impl Wounds {
    pub fn add(&mut self, wound: Wound) {
        let is_known = self.all.iter().any(|known| known.positions == wound.positions);
        if !is_known && self.all.len() < WOUNDS_MAX {
            self.all.push_back(wound);
        }
    }

    /// Whether a wound has a block that starts in `offsets` of `file`.
    pub fn any_at(&self, shape: Shape, file: FileId, offsets: Range<u64>) -> bool {
        let mut starts = self.all.iter().flat_map(|wound| &wound.regions).map(|its| its.start);
        starts.any(|at| shape.file(shape.lap(at)) == file && offsets.contains(&shape.offset(at)))
    }

    /// Damage from `from` to the block `next`, after records that end at `end`.
    pub fn add_unindexed(&mut self, shape: Shape, from: Location, next: Mark, end: Position) {
        debug!(name: "WoundFoundAtStart", "found damage at the start");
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
            None => self.all.push_back(Wound {
                positions: end..Position::MAX,
                regions: regions.collect(),
                indexed: false,
            }),
        }
    }

    /// Takes note that the run goes on at `position`.
    #[inline]
    pub fn handle_record(&mut self, position: Position) {
        for wound in self.all.iter_mut().filter(|wound| wound.positions.end == Position::MAX) {
            wound.positions.end = position;
        }
    }

    /// The positions whose records the index lacks.
    #[inline]
    pub fn unindexed(&self) -> impl Iterator<Item = &Range<Position>> {
        self.all.iter().filter(|wound| !wound.indexed).map(|wound| &wound.positions)
    }

    #[inline]
    pub fn any_unindexed(&self) -> bool {
        self.unindexed().next().is_some()
    }
}

impl Store {
    /// The damaged places that are known, and not yet repaired.
    pub fn damaged(&self) -> u64 {
        (self.wounds.all.len() + self.check.hopeless.len()) as u64
    }

    pub fn is_mending(&self) -> bool {
        !self.wounds.patches.is_empty()
    }

    pub fn repaired(&self) -> u64 {
        self.wounds.repaired
    }

    /// The positions whose records `mend` should be given next, if any.
    pub fn wound(&self) -> Option<Range<Position>> {
        let wound = self.wounds.all.front().filter(|_| self.wounds.patches.is_empty())?;
        // With no record after it, the wound is a lost tail. It is kept as it is until those
        // records have been appended again, or the run is known to need none.
        let is_tail = wound.positions.end == Position::MAX;
        let end = if is_tail { wound.positions.start } else { wound.positions.end };
        (!is_tail || self.finishing).then_some(wound.positions.start..end)
    }

    /// Lets other wounds go first.
    pub fn defer_wound(&mut self) {
        if self.wounds.patches.is_empty() && !self.wounds.all.is_empty() {
            self.wounds.all.rotate_left(1);
        }
    }

    /// Takes all the records of the wound at `positions`.
    pub fn mend(
        &mut self,
        positions: Range<Position>,
        mut records: &[u8],
    ) -> Result<(), Malformed> {
        if self.wound().as_ref() != Some(&positions) {
            return Ok(());
        }
        let mut patches = VecDeque::new();
        for &region in &self.wounds.all[0].regions {
            let sizes = Records(records).map_while(Result::ok).map(|record| record.bytes().len());
            let ends = sizes.scan(0, |end, bytes| Some(*end + bytes).inspect(|&next| *end = next));
            let bytes =
                ends.take_while(|end| HEADER_BYTES + end <= region.bytes).last().unwrap_or(0);
            patches.push_back(Patch { region, records: records[..bytes].to_vec(), read: None });
            records = &records[bytes..];
        }
        if !records.is_empty() {
            return Err(Malformed("records that do not fit the place that they are to mend"));
        }
        // A mark may have shown how far the wound reached. If so, it has left room for itself.
        let ends_entry = positions.end == self.marks.durable;
        let mark = self.catalog.reach().mark(positions.end, ends_entry);
        if let Some(Patch { region, records, .. }) = patches.back_mut()
            && HEADER_BYTES + records.len() + size_of_val(&mark) <= region.bytes
            && positions.end > self.id.start
        {
            records.extend_from_slice(mark.as_bytes());
        }
        self.wounds.patches = patches;
        Ok(())
    }

    /// Returns whether it did anything.
    pub(super) fn poll_mend(&mut self) -> bool {
        let idle = !self.errands.is_running(Kind::Repair);
        let Some(patch) = self.wounds.patches.front_mut().filter(|_| idle) else { return false };
        let (shape, Region { start, next, .. }) = (self.tape.shape, patch.region);
        let (file, offset) = (shape.file(shape.lap(start)), shape.offset(start));
        let Some(read) = patch.read else {
            let end = offset + (HEADER_BYTES + patch.records.len()) as u64;
            patch.read = Some(self.reads.start(file, offset, end));
            return true;
        };
        let mut pages = Buffer::with_capacity(read.bytes);
        match self.reads.result(read) {
            Ok(None) => return false,
            Ok(Some(old)) => pages.extend(old),
            // The neighbours' parts of these pages are gone as well, and become wounds in turn.
            Err(_) => self.check.suspect(shape.lap(start)),
        }
        self.reads.end(read);
        pages.pad_to(read.bytes);
        let block =
            &mut pages[(offset - read.offset) as usize..][..HEADER_BYTES + patch.records.len()];
        block[HEADER_BYTES..].copy_from_slice(&patch.records);
        Header::mended(start, next).seal(shape.salt, block);
        let file_bytes = read.offset + read.bytes as u64;
        self.errands.start(Kind::Repair, file, file_bytes, Some((read.offset, pages)));
        true
    }

    /// A block or an index has been written again.
    pub(super) fn handle_repaired(&mut self) {
        if self.check.handle_repaired() {
            self.wounds.repaired += 1;
            return;
        }
        let Patch { region, records, .. } =
            self.wounds.patches.pop_front().expect("it was written");
        let shape = self.tape.shape;
        let is_own =
            |open: &&mut super::OpenIndex| shape.lap(open.start) == shape.lap(region.start);
        if let Some(open) =
            self.catalog.open.iter_mut().find(is_own).filter(|_| !self.wounds.all[0].indexed)
        {
            let mark = Mark::new(region.start, region.next.previous);
            Records(&records)
                .flatten()
                .for_each(|record| open.note(mark, &Stretch::of(record.header)));
        }
        // A segment that ended in the wound ends later than start-up could see.
        let mut end = self.catalog.forest.ends.last().copied().unwrap_or(self.id.start);
        for open in &mut self.catalog.open {
            end = open.end_below(Mark::END.location).unwrap_or(end);
            open.next.iter_mut().for_each(|(_, own)| *own = end);
        }
        if self.wounds.patches.is_empty() {
            debug!(name: "BlockMended", "repaired a block");
            self.wounds.all.pop_front();
            self.wounds.repaired += 1;
        }
    }
}
