//! Repairing damaged blocks in place, with records that the owner fetches from another replica.
//!
//! Replicas cut their blocks differently, so a damage is named by positions. The same records
//! always fit the space that they had, but a replica that has cleaned less may offer more.

use std::collections::VecDeque;
use std::ops::Range;

use tailrace_uring::Buffer;
use tailrace_wire::record::Records;
use tailrace_wire::{Malformed, Position};
use tracing::debug;
use zerocopy::IntoBytes;

use super::Store;
use super::disk_jobs::Kind;
use super::reads::Read;
use super::stretch::Stretch;
use crate::block::{HEADER_BYTES, Header, Location, Mark};
use crate::block_writer::Shape;
use crate::disk::FileId;

/// Further damage is found again once these are repaired.
const DAMAGED_PLACES_MAX: usize = 4096;

/// The space for one block, and the block that follows it.
#[derive(Clone, Copy)]
pub(super) struct Region {
    pub start: Location,
    pub bytes: usize,
    pub next: Mark,
}

pub(super) struct Damage {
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
pub(super) struct DamagedPlaces {
    all: VecDeque<Damage>,
    /// What is left to write for the first damage.
    patches: VecDeque<Patch>,
    pub repaired: u64,
}

impl DamagedPlaces {
    pub fn add(&mut self, damage: Damage) {
        let is_known = self.all.iter().any(|known| known.positions == damage.positions);
        if !is_known && self.all.len() < DAMAGED_PLACES_MAX {
            self.all.push_back(damage);
        }
    }

    /// Whether a damage has a block that starts in `offsets` of `file`.
    pub fn any_at(&self, shape: Shape, file: FileId, offsets: Range<u64>) -> bool {
        let mut starts =
            self.all.iter().flat_map(|damage| &damage.regions).map(|region| region.start);
        starts.any(|at| shape.file(shape.lap(at)) == file && offsets.contains(&shape.offset(at)))
    }

    /// Damage from `from` to the block `next`, after records that end at `end`.
    pub fn add_unindexed(&mut self, shape: Shape, from: Location, next: Mark, end: Position) {
        debug!(name: "DamageFoundAtStart", "found damage at the start");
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
}

impl Store {
    /// The damaged places that are known, and not yet repaired.
    pub fn damaged(&self) -> u64 {
        (self.damaged_places.all.len() + self.check.hopeless.len()) as u64
    }

    pub fn is_repairing(&self) -> bool {
        !self.damaged_places.patches.is_empty()
    }

    pub fn repaired(&self) -> u64 {
        self.damaged_places.repaired
    }

    /// The positions whose records `repair` should be given next, if any.
    pub fn damage(&self) -> Option<Range<Position>> {
        let damage =
            self.damaged_places.all.front().filter(|_| self.damaged_places.patches.is_empty())?;
        // With no record after it, the damage is a lost tail. It is kept as it is until those
        // records have been appended again, or the run is known to need none.
        let is_tail = damage.positions.end == Position::MAX;
        let end = if is_tail { damage.positions.start } else { damage.positions.end };
        (!is_tail || self.finishing).then_some(damage.positions.start..end)
    }

    /// Lets other damaged places go first.
    pub fn defer_damage(&mut self) {
        if self.damaged_places.patches.is_empty() && !self.damaged_places.all.is_empty() {
            self.damaged_places.all.rotate_left(1);
        }
    }

    /// Takes all the records of the damage at `positions`.
    pub fn repair(
        &mut self,
        positions: Range<Position>,
        mut records: &[u8],
    ) -> Result<(), Malformed> {
        if self.damage().as_ref() != Some(&positions) {
            return Ok(());
        }
        let mut patches = VecDeque::new();
        for &region in &self.damaged_places.all[0].regions {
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
        // A mark may have shown how far the damage reached. If so, it has left room for itself.
        let ends_entry = positions.end == self.marks.durable;
        let mark = self.catalog.reach().mark(positions.end, ends_entry);
        if let Some(Patch { region, records, .. }) = patches.back_mut()
            && HEADER_BYTES + records.len() + size_of_val(&mark) <= region.bytes
            && positions.end > self.id.start
        {
            records.extend_from_slice(mark.as_bytes());
        }
        self.damaged_places.patches = patches;
        Ok(())
    }

    /// Returns whether it did anything.
    pub(super) fn poll_repair(&mut self) -> bool {
        let idle = !self.disk_jobs.is_running(Kind::Repair);
        let Some(patch) = self.damaged_places.patches.front_mut().filter(|_| idle) else {
            return false;
        };
        let (shape, Region { start, next, .. }) = (self.block_writer.shape, patch.region);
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
            // The neighbours' parts of these pages are gone as well, and become damaged places in turn.
            Err(_) => self.check.suspect(shape.lap(start)),
        }
        self.reads.end(read);
        pages.pad_to(read.bytes);
        let block =
            &mut pages[(offset - read.offset) as usize..][..HEADER_BYTES + patch.records.len()];
        block[HEADER_BYTES..].copy_from_slice(&patch.records);
        Header::repaired(start, next).seal(shape.salt, block);
        let file_bytes = read.offset + read.bytes as u64;
        self.disk_jobs.start(Kind::Repair, file, file_bytes, Some((read.offset, pages)));
        true
    }

    /// A block or an index has been written again.
    pub(super) fn handle_repaired(&mut self) {
        if self.check.handle_repaired() {
            self.damaged_places.repaired += 1;
            return;
        }
        let Patch { region, records, .. } =
            self.damaged_places.patches.pop_front().expect("it was written");
        let shape = self.block_writer.shape;
        let is_own =
            |open: &&mut super::OpenIndex| shape.lap(open.start) == shape.lap(region.start);
        if let Some(open) = self
            .catalog
            .open
            .iter_mut()
            .find(is_own)
            .filter(|_| !self.damaged_places.all[0].indexed)
        {
            let mark = Mark::new(region.start, region.next.previous);
            Records(&records)
                .flatten()
                .for_each(|record| open.note(mark, &Stretch::of(record.header)));
        }
        // A segment that ended in the damage ends later than start-up could see.
        let mut end = self.catalog.forest.ends.last().copied().unwrap_or(self.id.start);
        for open in &mut self.catalog.open {
            end = open.end_below(Mark::END.location).unwrap_or(end);
            open.next.iter_mut().for_each(|(_, own)| *own = end);
        }
        if self.damaged_places.patches.is_empty() {
            debug!(name: "BlockRepaired", "repaired a block");
            self.damaged_places.all.pop_front();
            self.damaged_places.repaired += 1;
        }
    }
}
