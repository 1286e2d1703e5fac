//! Opening a store. It reads the newest intact index file and the segments after it, however
//! long the log is. An index that was torn or damaged there is made again from its segment.

use std::collections::VecDeque;

use tailrace_wire::Position;
use tailrace_wire::record::Records;

use super::index::Forest;
use super::open_index::OpenIndex;
use super::reads::Reads;
use super::{Catalog, Store, StoreOptions, WRITES_CACHED};
use crate::block::Mark;
use crate::disk::{FileId, StorageError, Volume, read_file};
use crate::replay::replay;
use crate::tape::{Shape, Tape};

impl Store {
    /// A volume without files opens as an empty store.
    pub fn open(volume: &dyn Volume, options: StoreOptions) -> Result<Self, StorageError> {
        let shape = options.shape();
        let (forest, from, end) = newest_index(volume, shape)?;
        let open = VecDeque::from([OpenIndex::new(from.location)]);
        let mut catalog = Catalog { shape, forest, open, end, witnessed: true };
        let tail = replay(shape, volume, from, |block| {
            let mark = Mark::new(block.header.location, block.header.previous);
            catalog.enter(mark);
            Records(block.payload)
                .try_for_each(|record| record.map(|record| catalog.note(mark, &record.header)))
        })?;
        Ok(Self {
            tape: Tape::new(shape, tail, WRITES_CACHED),
            durable_end: catalog.end,
            catalog,
            unallocated: shape.lap(tail.location),
            allocations_pending: 0,
            sealing: None,
            stopping: false,
            reads: Reads::default(),
            requests: VecDeque::new(),
        })
    }
}

fn newest_index(
    volume: &dyn Volume,
    shape: Shape,
) -> Result<(Forest, Mark, Position), StorageError> {
    let mut files = volume.list().map_err(StorageError::Open)?;
    files.sort_unstable();
    for &file in files.iter().rev() {
        if let FileId::Index(segment) = file
            && let Some(bytes) = read_file(volume, file)?
            && let Ok(found) = Forest::load(shape, segment, &bytes)
        {
            return Ok(found);
        }
    }
    Ok(Default::default())
}
