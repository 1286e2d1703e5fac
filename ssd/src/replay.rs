//! Reading a chain of blocks back at start-up, and finding its end.
//!
//! | At the place of the next block              | It means       | So                        |
//! |---------------------------------------------|----------------|---------------------------|
//! | an intact block that continues the chain    | data           | take it                   |
//! | none, but one at the start of the next lap  | a lap ended    | go on there               |
//! | none, and a later one in another format     | a new release  | refuse to start           |
//! | none, and a later block calls this durable  | damage         | report it, go on past it  |
//! | none, and no later block does               | the tail       | write on from here        |
//!
//! At the tail a write counts only if all of its blocks are there. Nobody was told of one that is
//! not.

use std::collections::BTreeSet;

use tailrace_uring::{Buffer, PAGE_BYTES};
use tailrace_wire::Malformed;
use tracing::debug;
use zerocopy::FromBytes;

use crate::block::{Block, Header, Location, Mark};
use crate::block_writer::Shape;
use crate::disk::{FileId, StorageError, Volume, read_file};

pub(crate) enum Found<'a> {
    Block(Block<'a>),
    /// From where to the next intact block.
    Damage(Location, Mark),
}

pub(crate) struct Tail {
    pub end: Mark,
    /// Whether a part of a write lies past the end.
    pub torn: bool,
    /// The length of the file that the end is in.
    pub file_bytes: u64,
}

/// The contents of one lap's file at a time.
struct Laps<'a> {
    shape: Shape,
    volume: &'a dyn Volume,
    file: Option<FileId>,
    bytes: Option<Buffer>,
}

impl Laps<'_> {
    fn read(&mut self, lap: u32) -> Result<&[u8], StorageError> {
        let file = self.shape.file(lap);
        if self.file != Some(file) {
            (self.file, self.bytes) = (Some(file), None);
            self.bytes = read_file(self.volume, file)?;
        }
        Ok(self.bytes.as_deref().unwrap_or_default())
    }

    /// The laps that can hold blocks past `end`. A journal can have gone round twice since an old
    /// checkpoint's cut, and any other lap that exists is a candidate.
    fn after(&self, end: Location) -> Result<BTreeSet<u32>, StorageError> {
        let (lap, files) = (self.shape.lap(end), self.volume.list().map_err(StorageError::Open)?);
        let laps = files.into_iter().filter_map(|file| match file {
            FileId::Journal => Some(lap..=lap + 2),
            _ => self.shape.lap_of(file).map(|lap| lap..=lap),
        });
        Ok(laps.flatten().filter(|&later| later >= lap).collect())
    }

    /// How far the writes past `end` say that the chain was synced, and whether there is any sign
    /// of such a write.
    fn witness(&mut self, end: Mark) -> Result<(Location, bool), StorageError> {
        let (shape, mut durable, mut any) = (self.shape, end.location, false);
        for lap in self.after(end.location)?.into_iter().rev() {
            let (bytes, start) = (self.read(lap)?, shape.start(lap));
            let first = end.location.0.saturating_sub(start.0) as usize;
            for offset in (first.next_multiple_of(PAGE_BYTES)..bytes.len()).step_by(PAGE_BYTES) {
                let location = start.plus(offset);
                any |= Header::read_from_prefix(&bytes[offset..]).is_ok_and(|(header, _)| {
                    header.length > 0
                        && (header.location == location || header.previous == end.previous)
                });
                Block::check_format(shape.salt, (shape.file(lap), bytes), offset, location)?;
                let block = Block::parse(shape.salt, bytes, offset, location);
                durable = block.map_or(durable, |block| durable.max(block.header.durable));
            }
        }
        Ok((durable, any))
    }

    /// The first intact block that is not before `from`.
    fn next_intact(&mut self, from: Location) -> Result<Option<Location>, StorageError> {
        let shape = self.shape;
        for lap in self.after(from)? {
            let (bytes, start) = (self.read(lap)?, shape.start(lap));
            let is_block =
                |&at: &usize| Block::parse(shape.salt, bytes, at, start.plus(at)).is_some();
            if let Some(at) = (from.0.saturating_sub(start.0) as usize..bytes.len()).find(is_block)
            {
                return Ok(Some(start.plus(at)));
            }
        }
        Ok(None)
    }
}

/// Calls `visit` with all that lies after `from`. An error from it ends the replay.
pub(crate) fn replay(
    shape: Shape,
    volume: &dyn Volume,
    from: Mark,
    mut visit: impl FnMut(Found) -> Result<(), Malformed>,
) -> Result<Tail, StorageError> {
    let mut visit = |location, found: Found| {
        let (file, offset) = (shape.file(shape.lap(location)), shape.offset(location));
        visit(found).map_err(|cause| StorageError::Damaged { file, offset, cause: cause.0 })
    };
    let mut laps = Laps { shape, volume, file: None, bytes: None };
    let (mut end, mut synced) = (from, from.location);
    loop {
        let lap = shape.lap(end.location);
        let mut write = whole_write(shape, laps.read(lap)?, end);
        if write.is_none() {
            let at = Mark::new(shape.start(lap + 1), end.previous);
            write = whole_write(shape, laps.read(lap + 1)?, at);
            // A repaired block continues any chain, so it does not show that the lap ended here.
            write.take_if(|blocks| blocks[0].header.previous != end.previous);
        }
        if let Some(blocks) = write {
            for block in blocks {
                visit(block.header.location, Found::Block(block))?;
                end = block.header.next();
            }
            continue;
        }
        let mut torn = false;
        if synced <= end.location {
            (synced, torn) = laps.witness(end)?;
        }
        let intact = if synced > end.location { laps.next_intact(end.location)? } else { None };
        let Some(location) = intact else {
            if torn {
                debug!(
                    name: "TornTailCut",
                    file = %shape.file(lap),
                    offset = shape.offset(end.location),
                    "cut a torn tail off"
                );
            }
            end.location = Location(end.location.0.next_multiple_of(PAGE_BYTES as u64));
            return Ok(Tail { end, torn, file_bytes: laps.read(lap)?.len() as u64 });
        };
        let (bytes, offset) = (laps.read(shape.lap(location))?, shape.offset(location) as usize);
        let block = Block::parse(shape.salt, bytes, offset, location).expect("it was just found");
        if location > end.location && block.header.previous != end.previous {
            let next = Mark::new(location, block.header.previous);
            visit(end.location, Found::Damage(end.location, next))?;
        }
        visit(location, Found::Block(block))?;
        end = block.header.next();
    }
}

/// The blocks of the write at `at`, if all are intact.
fn whole_write(shape: Shape, lap: &[u8], mut at: Mark) -> Option<Vec<Block<'_>>> {
    let mut blocks = Vec::new();
    loop {
        let block = Block::parse(shape.salt, lap, shape.offset(at.location) as usize, at.location)
            .filter(|block| block.header.continues(at))?;
        at = block.header.next();
        blocks.push(block);
        if block.header.ends_write() {
            return Some(blocks);
        }
    }
}
