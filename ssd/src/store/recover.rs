//! Opening a store. It reads the newest intact index file and the segments after it, however
//! long the log is. An index that was torn or damaged there is made again from its segment.
//!
//! | A run that                                     | Is                         | And so     |
//! |------------------------------------------------|----------------------------|------------|
//! | has a [`FileId::CompactionOutput`]             | an unfinished compaction   | is removed |
//! | starts inside one of a higher generation       | a source of a finished one | is removed |
//! | has no block, and no sign that it ever had one | only allocated             | is removed |
//! | is any other                                   | a part of the replica      | counts     |

use std::cmp::Reverse;
use std::collections::BTreeSet;

use tailrace_uring::PAGE_BYTES;
use tailrace_wire::record::Records;
use tracing::debug;

use super::catalog::Catalog;
use super::index::{Forest, IndexFile};
use super::repair::Repairs;
use super::space::Space;
use super::stretch::Stretch;
use super::writer::Writer;
use crate::block::{Location, Mark};
use crate::block_writer::Shape;
use crate::disk::{FileId, RunId, StorageError, Volume, read_file};
use crate::replay::{Found, replay};

/// What the disk holds of one run.
pub(super) struct Recovered {
    pub writer: Writer,
    pub repairs: Repairs,
    /// Whether it is finished, and the file of a segment is missing.
    pub lacks_segments: bool,
}

/// A run that has no files.
pub(super) fn empty(shape: Shape) -> Recovered {
    let catalog = Catalog::new(shape, Forest::default(), false);
    let writer = Writer::new(catalog, Mark::default(), Space::new(shape, Location(0), 0));
    Recovered { writer, repairs: Repairs::default(), lacks_segments: false }
}

/// Every run on the volume that counts, in order.
pub(super) fn open_all(
    volume: &dyn Volume,
    shape_of: impl Fn(RunId) -> Shape,
) -> Result<Vec<Recovered>, StorageError> {
    let files: BTreeSet<_> = volume.list().map_err(StorageError::Open)?.into_iter().collect();
    let ids = files.iter().filter_map(|file| file.run());
    let ids: BTreeSet<_> = ids.map(|id| (id.start, Reverse(id))).collect();
    let mut runs = Vec::<Recovered>::new();
    for (start, Reverse(id)) in ids {
        let is_replaced = runs.last().is_some_and(|Recovered { writer, .. }| {
            writer.catalog().run().generation > id.generation
                && (start < writer.end() || start == writer.start())
        });
        if is_replaced || files.contains(&FileId::CompactionOutput(id)) {
            debug!(run = %id, is_replaced, "skipped a run that a compaction left over");
            continue;
        }
        let run = open(volume, &files, shape_of(id), id)?;
        let mut indexes = files.range(FileId::Index(id, 0)..=FileId::Index(id, u32::MAX));
        let (end, damaged) = (run.writer.end(), run.repairs.pending());
        let is_used = end > start || damaged > 0 || indexes.next().is_some();
        debug!(
            run = %id,
            %end,
            damaged,
            is_used,
            is_finished = run.writer.is_finishing(),
            run.lacks_segments,
            "opened a run"
        );
        runs.extend(is_used.then_some(run));
    }
    Ok(runs)
}

/// Removes the files of every run that is not `kept`.
pub(super) fn remove_leftovers(
    volume: &mut dyn Volume,
    kept: &BTreeSet<RunId>,
) -> Result<(), StorageError> {
    let files = volume.list().map_err(StorageError::Open)?;
    let is_left = |file: &FileId| file.run().is_some_and(|run| !kept.contains(&run));
    let left: Vec<_> = files.iter().copied().filter(is_left).collect();
    let compaction_outputs =
        files.into_iter().filter(|file| matches!(file, FileId::CompactionOutput(_)));
    let compaction_outputs: Vec<_> = compaction_outputs.collect();
    if !compaction_outputs.is_empty() {
        debug!(name: "CleaningUndone", "dropped an unfinished compaction");
    }
    for files in [left, compaction_outputs].iter().filter(|files| !files.is_empty()) {
        debug!(?files, "removing leftover files");
        volume.remove(files).map_err(|error| StorageError::Write(files[0], error))?;
    }
    Ok(())
}

/// The newest index file of a run that is intact, and its segment.
fn newest_index(
    volume: &dyn Volume,
    files: &BTreeSet<FileId>,
    shape: Shape,
    id: RunId,
) -> Result<Option<(u32, IndexFile)>, StorageError> {
    for &file in files.range(FileId::Index(id, 0)..=FileId::Index(id, u32::MAX)).rev() {
        let (FileId::Index(_, segment), Some(bytes)) = (file, read_file(volume, file)?) else {
            continue;
        };
        IndexFile::check_format(shape, segment, (file, &bytes))?;
        match IndexFile::decode(shape, segment, &bytes) {
            Ok(index) => return Ok(Some((segment, index))),
            Err(cause) => debug!(%file, %cause, "skipped an index that is torn or damaged"),
        }
    }
    Ok(None)
}

fn open(
    volume: &dyn Volume,
    files: &BTreeSet<FileId>,
    shape: Shape,
    id: RunId,
) -> Result<Recovered, StorageError> {
    let mut repairs = Repairs::default();
    let (forest, from) = match newest_index(volume, files, shape, id)? {
        None => (Forest::default(), Mark::default()),
        Some((segment, IndexFile { forest, next, blocks }))
            if next.location == Mark::END.location =>
        {
            let used = blocks.last().map_or(0, |last| (last.offset + last.bytes) as usize);
            let end = shape.start(segment).plus(used.next_multiple_of(PAGE_BYTES));
            let lacks_segments = (0..=segment).any(|segment| !files.contains(&shape.file(segment)));
            let (catalog, space) =
                (Catalog::new(shape, forest, true), Space::new(shape, end, segment + 1));
            let writer = Writer::new(catalog, Mark::new(end, next.previous), space);
            return Ok(Recovered { writer, repairs, lacks_segments });
        }
        Some((_, IndexFile { forest, next, .. })) => (forest, next),
    };
    let mut catalog = Catalog::new(shape, forest, false);
    let tail = replay(shape, volume, from, |found| {
        let block = match found {
            Found::Block(block) => block,
            Found::Damage(from, next) => {
                repairs.add_unindexed(shape, from, next, catalog.end());
                return Ok(());
            }
        };
        let mark = Mark::new(block.header.location, block.header.previous);
        catalog.enter(mark);
        for record in Records(block.payload) {
            let header = record?.header;
            repairs.handle_record(header.position.plus(header.is_mark().into()));
            catalog.note(mark, &Stretch::of(header));
        }
        Ok(())
    })?;
    let lap = shape.lap(tail.end.location);
    let later = (lap + 1..).take_while(|&later| files.contains(&shape.file(later)));
    let space = Space::new(shape, shape.start(lap), lap + 1 + later.count() as u32);
    Ok(Recovered { writer: Writer::new(catalog, tail.end, space), repairs, lacks_segments: false })
}
