//! Reading a tape back at start-up, and finding its end.
//!
//! | At the place of the next block              | It means       | So                        |
//! |---------------------------------------------|----------------|---------------------------|
//! | an intact block that continues the chain    | data           | take it                   |
//! | none, but one at the start of the next lap  | a lap ended    | go on there               |
//! | none, and a later block calls this durable  | damage         | fail, and change nothing  |
//! | none, and no later block does               | the tail       | write on from here        |
//!
//! A write counts only if all of its blocks are there. Nobody was told of one that is not.

use tailrace_uring::{Buffer, PAGE_BYTES};
use tailrace_wire::Malformed;

use crate::block::{Block, Location, Mark};
use crate::disk::{FileId, StorageError, Volume, read_file};
use crate::tape::Shape;

/// The contents of one lap's file at a time.
struct Laps<'a> {
    shape: Shape,
    volume: &'a dyn Volume,
    file: Option<FileId>,
    bytes: Option<Buffer>,
}

impl Laps<'_> {
    fn read(&mut self, lap: u32) -> Result<&[u8], StorageError> {
        let file = (self.shape.file)(lap);
        if self.file != Some(file) {
            (self.file, self.bytes) = (Some(file), None);
            self.bytes = read_file(self.volume, file)?;
        }
        Ok(self.bytes.as_deref().unwrap_or_default())
    }
}

/// Calls `visit` with each block after `from`, and returns where the next one belongs.
pub(crate) fn replay(
    shape: Shape,
    volume: &dyn Volume,
    from: Mark,
    mut visit: impl FnMut(Block) -> Result<(), Malformed>,
) -> Result<Mark, StorageError> {
    let damaged = |location, cause| {
        let (file, offset) = ((shape.file)(shape.lap(location)), shape.offset(location));
        StorageError::Damaged { file, offset, cause }
    };
    let mut laps = Laps { shape, volume, file: None, bytes: None };
    let mut end = from;
    loop {
        let lap = shape.lap(end.location);
        let mut at = end;
        let mut write = whole_write(shape, laps.read(lap)?, &mut at);
        if write.is_none() {
            at = Mark::new(shape.start(lap + 1), end.previous);
            write = whole_write(shape, laps.read(lap + 1)?, &mut at);
        }
        let Some(blocks) = write else { break };
        for block in blocks {
            visit(block).map_err(|cause| damaged(block.header.location, cause.0))?;
        }
        end = at;
    }

    let lap = shape.lap(end.location);
    for lap in [lap + 1, lap] {
        let bytes = laps.read(lap)?;
        let is_witness = |offset| {
            let location = shape.start(lap).plus(offset);
            location > end.location
                && Block::parse(shape.salt, bytes, offset, location)
                    .is_some_and(|block| block.header.durable > end.location)
        };
        if (0..bytes.len()).step_by(PAGE_BYTES).any(is_witness) {
            return Err(damaged(end.location, "a write that was synced fails its checksum"));
        }
    }
    Ok(end)
}

/// The blocks of the write at `at`, if all are intact. Moves `at` past them.
fn whole_write<'a>(shape: Shape, lap: &'a [u8], at: &mut Mark) -> Option<Vec<Block<'a>>> {
    let mut blocks = Vec::new();
    loop {
        let block = Block::parse(shape.salt, lap, shape.offset(at.location) as usize, at.location)
            .filter(|block| block.header.previous == at.previous)?;
        *at = Mark::new(at.location.plus(block.header.length as usize), block.header.checksum);
        blocks.push(block);
        if block.header.ends_write() {
            at.location = Location(at.location.0.next_multiple_of(PAGE_BYTES as u64));
            return Some(blocks);
        }
    }
}
