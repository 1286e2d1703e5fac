//! Opening a store. It reads the newest intact index file and the segments after it, however
//! long the log is. An index that was torn or damaged there is made again from its segment.
//!
//! | A run that                                      | Is                         | And so      |
//! |-------------------------------------------------|----------------------------|-------------|
//! | has a compaction output file                                | an unfinished cleaning     | is removed  |
//! | starts inside one of a higher generation        | a source of a finished one | is removed  |
//! | has no block, and no sign that it ever had one  | only allocated             | is removed  |
//! | is any other                                    | a part of the replica      | counts      |

use std::cmp::Reverse;
use std::collections::{BTreeSet, VecDeque};

use tailrace_uring::PAGE_BYTES;
use tailrace_wire::record::Records;
use tracing::debug;

use super::index::{Forest, IndexFile};
use super::open_index::OpenIndex;
use super::repair::DamagedPlaces;
use super::space::Space;
use super::stretch::Stretch;
use super::{Catalog, Store, StoreOptions, WRITES_CACHED};
use crate::block::{Location, Mark};
use crate::block_writer::{BlockWriter, Files, Shape};
use crate::disk::{FileId, RunId, StorageError, Volume, read_file};
use crate::replay::{Found, replay};

impl Store {
    /// An empty run. It has no files until it has records.
    pub fn new(options: StoreOptions, id: RunId) -> Self {
        Self::from_index(options.shape(id), Forest::default(), Mark::default(), Location(0))
    }

    /// Every run on the volume that counts, in order.
    pub fn open_all(volume: &dyn Volume, options: StoreOptions) -> Result<Vec<Self>, StorageError> {
        let files: BTreeSet<_> = volume.list().map_err(StorageError::Open)?.into_iter().collect();
        let ids = files.iter().filter_map(|file| file.run());
        let ids: BTreeSet<_> = ids.map(|id| (id.start, Reverse(id))).collect();
        let mut runs = Vec::<Self>::new();
        for (start, Reverse(id)) in ids {
            let is_replaced = runs.last().is_some_and(|run| {
                run.id.generation > id.generation && (start < run.end() || start == run.start())
            });
            if !is_replaced && !files.contains(&FileId::CompactionOutput(id)) {
                let run = Self::open(volume, &files, options, id)?;
                let mut indexes = files.range(FileId::Index(id, 0)..=FileId::Index(id, u32::MAX));
                let is_used = run.end() > start || run.damaged() > 0 || indexes.next().is_some();
                runs.extend(is_used.then_some(run));
            }
        }
        Ok(runs)
    }

    /// Removes the files of every run but `runs`, which `open_all` has given.
    pub fn remove_leftovers(volume: &mut dyn Volume, runs: &[Self]) -> Result<(), StorageError> {
        let files = volume.list().map_err(StorageError::Open)?;
        let kept: BTreeSet<_> = runs.iter().map(Self::id).collect();
        let is_left = |file: &FileId| file.run().is_some_and(|run| !kept.contains(&run));
        let left: Vec<_> = files.iter().copied().filter(is_left).collect();
        let compaction_outputs =
            files.into_iter().filter(|file| matches!(file, FileId::CompactionOutput(_)));
        let compaction_outputs: Vec<_> = compaction_outputs.collect();
        if !compaction_outputs.is_empty() {
            debug!(name: "CleaningUndone", "dropped an unfinished compaction");
        }
        for files in [left, compaction_outputs].iter().filter(|files| !files.is_empty()) {
            volume.remove(files).map_err(|error| StorageError::Write(files[0], error))?;
        }
        Ok(())
    }

    fn open(
        volume: &dyn Volume,
        files: &BTreeSet<FileId>,
        options: StoreOptions,
        id: RunId,
    ) -> Result<Self, StorageError> {
        let (shape, mut store, mut from) =
            (options.shape(id), Self::new(options, id), Mark::default());
        for &file in files.range(FileId::Index(id, 0)..=FileId::Index(id, u32::MAX)).rev() {
            let (FileId::Index(_, segment), Some(bytes)) = (file, read_file(volume, file)?) else {
                continue;
            };
            IndexFile::check_format(shape, segment, (file, &bytes))?;
            if let Ok(IndexFile { forest, next, blocks }) =
                IndexFile::decode(shape, segment, &bytes)
            {
                let used = blocks.last().map_or(0, |last| (last.offset + last.bytes) as usize);
                let end = shape.start(segment).plus(used.next_multiple_of(PAGE_BYTES));
                (store, from) = (Self::from_index(shape, forest, next, end), next);
                break;
            }
        }
        store.marks.durable = store.catalog.reach().entry_end;
        if store.finishing {
            let mut segments = (0..store.space.segments).map(|segment| shape.file(segment));
            store.lacks_segments = segments.any(|file| !files.contains(&file));
            return Ok(store);
        }
        let Self { catalog, damaged_places, .. } = &mut store;
        let tail = replay(shape, volume, from, |found| {
            let block = match found {
                Found::Block(block) => block,
                Found::Damage(from, next) => {
                    damaged_places.add_unindexed(shape, from, next, catalog.end);
                    return Ok(());
                }
            };
            let mark = Mark::new(block.header.location, block.header.previous);
            catalog.enter(mark);
            for record in Records(block.payload) {
                let header = record?.header;
                damaged_places.handle_record(header.position.plus(header.is_mark().into()));
                catalog.note(mark, &Stretch::of(header));
            }
            Ok(())
        })?;
        store.marks.durable = store.catalog.reach().entry_end;
        store.block_writer = BlockWriter::new(shape, tail.end, WRITES_CACHED);
        store.durable_end = store.catalog.end;
        let lap = shape.lap(tail.end.location);
        let later = (lap + 1..).take_while(|&later| files.contains(&shape.file(later)));
        store.space.segments = lap + 1 + later.count() as u32;
        store.space.allocated = shape.start(lap);
        Ok(store)
    }

    /// The store as it was when the last segment of `forest` was sealed, whose blocks end at `used`.
    fn from_index(shape: Shape, forest: Forest, next: Mark, used: Location) -> Self {
        let Files::Run(id) = shape.files else { unreachable!("a store's tape is a run's") };
        let (end, finishing) =
            (forest.ends.last().copied().unwrap_or(id.start), next.location == Mark::END.location);
        let segments = forest.ends.len() as u32;
        let next = Mark::new(if finishing { used } else { shape.start(segments) }, next.previous);
        let open = VecDeque::from_iter((!finishing).then(|| OpenIndex::new(next.location)));
        Self {
            id,
            block_writer: BlockWriter::new(shape, next, WRITES_CACHED),
            catalog: Catalog { shape, forest, open, end, witnessed: true },
            durable_end: end,
            marks: Default::default(),
            space: Space { allocated: next.location, segments, ..Space::default() },
            disk_jobs: Default::default(),
            stopping: false,
            finishing,
            is_held: false,
            is_razed: false,
            lacks_segments: false,
            reads: Default::default(),
            check: Default::default(),
            damaged_places: DamagedPlaces::default(),
            requests_out: 0,
        }
    }
}
