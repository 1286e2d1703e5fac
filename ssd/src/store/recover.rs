//! Opening a store. It reads the newest intact index file and the segments after it, however
//! long the log is. An index that was torn or damaged there is made again from its segment.

use std::collections::{BTreeSet, VecDeque};

use tailrace_wire::Position;
use tailrace_wire::record::Records;

use super::index::{Forest, IndexFile};
use super::mend::Wounds;
use super::open_index::OpenIndex;
use super::{Catalog, Store, StoreOptions, WRITES_CACHED};
use crate::block::Mark;
use crate::disk::{FileId, StorageError, Volume, read_file};
use crate::replay::{Found, replay};
use crate::tape::{Files, Shape, Tape};

impl Store {
    /// An empty run. It has no files until it has records.
    pub fn new(options: StoreOptions, start: Position) -> Self {
        Self::from_index(options.shape(start), Forest::default(), Mark::default())
    }

    /// Every run that the volume has files of, in order.
    pub fn open_all(volume: &dyn Volume, options: StoreOptions) -> Result<Vec<Self>, StorageError> {
        let files: BTreeSet<_> = volume.list().map_err(StorageError::Open)?.into_iter().collect();
        let starts = files.iter().filter_map(|file| match *file {
            FileId::Segment(start, _) | FileId::Index(start, _) => Some(start),
            _ => None,
        });
        let starts: BTreeSet<_> = starts.collect();
        starts.into_iter().map(|start| Self::open(volume, &files, options, start)).collect()
    }

    fn open(
        volume: &dyn Volume,
        files: &BTreeSet<FileId>,
        options: StoreOptions,
        start: Position,
    ) -> Result<Self, StorageError> {
        let (shape, mut store, mut from) =
            (options.shape(start), Self::new(options, start), Mark::default());
        for &file in files.range(FileId::Index(start, 0)..=FileId::Index(start, u32::MAX)).rev() {
            if let (FileId::Index(_, segment), Some(bytes)) = (file, read_file(volume, file)?)
                && let Ok(IndexFile { forest, next, .. }) =
                    IndexFile::decode(shape, segment, &bytes)
            {
                (store, from) = (Self::from_index(shape, forest, next), next);
                break;
            }
        }
        store.marks.durable = store.catalog.reach().entry_end;
        if store.finishing {
            return Ok(store);
        }
        let Self { catalog, wounds, .. } = &mut store;
        let tail = replay(shape, volume, from, |found| {
            let block = match found {
                Found::Block(block) => block,
                Found::Damage(from, next) => {
                    wounds.add_unindexed(shape, from, next, catalog.end);
                    return Ok(());
                }
            };
            let mark = Mark::new(block.header.location, block.header.previous);
            catalog.enter(mark);
            for record in Records(block.payload) {
                let header = record?.header;
                wounds.handle_record(header.position.plus(header.is_mark().into()));
                catalog.note(mark, &header);
            }
            Ok(())
        })?;
        store.marks.durable = store.catalog.reach().entry_end;
        store.tape = Tape::new(shape, tail.end, WRITES_CACHED);
        (store.durable_end, store.allocated) = (store.catalog.end, shape.lap(tail.end.location));
        Ok(store)
    }

    /// The store as it was when the last segment of `forest` was sealed.
    fn from_index(shape: Shape, forest: Forest, next: Mark) -> Self {
        let Files::Run(start) = shape.files else { unreachable!("a store's tape is a run's") };
        let (end, finishing) =
            (forest.ends.last().copied().unwrap_or(start), next.location == Mark::END.location);
        let allocated = forest.ends.len() as u32;
        let next = Mark::new(shape.start(allocated), next.previous);
        let open = VecDeque::from_iter((!finishing).then(|| OpenIndex::new(next.location)));
        Self {
            start,
            tape: Tape::new(shape, next, WRITES_CACHED),
            catalog: Catalog { shape, forest, open, end, witnessed: true },
            durable_end: end,
            marks: Default::default(),
            allocated,
            errands: Default::default(),
            stopping: false,
            finishing,
            reads: Default::default(),
            check: Default::default(),
            wounds: Wounds::default(),
            discards: Vec::new(),
        }
    }
}
