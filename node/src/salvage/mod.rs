//! A backup from the directories of a cluster that will not run again.
//!
//! A first pass over the records finds where each stream begins, and a second writes them. A backup's
//! streams have no holes, so where records are missing:
//!
//! | In             | Then                                                                      |
//! |----------------|---------------------------------------------------------------------------|
//! | A user's stream| Later records move up, and its cursors with them                          |
//! | A tablet's     | It ends there, and lacks the rows that only later records have            |
//! | Any at all     | The flows are left out, since their state names offsets that have changed |

mod sources;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use tailrace_client::admin::BackupInfo;
use tailrace_client::admin::backup::{Catalog, Contents, Manifest, Offsets, Stream, Writer};
use tailrace_flow::schema::Flows;
use tailrace_tables_session::{Tables, tablet_stream};
use tailrace_wire::catalog::Retention;
use tailrace_wire::limits::is_system_stream;
use tailrace_wire::record::Header;
use tailrace_wire::time::corrected;
use tailrace_wire::{ClusterState, Gap, Offset, Position, StreamId, Timestamp};

use self::sources::{Missing, Sources};
use crate::data_dir;

const NAMED_MAX: usize = 20;

/// What [`salvage`] has made.
#[derive(Clone, Debug)]
pub struct Salvaged {
    pub backup: BackupInfo,
    /// How many streams of users it has.
    pub streams: u64,
    /// Whether it has all of the log below its tail.
    pub is_whole: bool,
    /// What is missing, or may be.
    pub notes: Vec<String>,
}

/// Makes a backup from the directories of stopped nodes, and changes none of them.
pub fn salvage(dirs: &[PathBuf], backup: &Path) -> Result<Salvaged> {
    let _locks =
        dirs.iter().map(|dir| data_dir::lock_for_reading(dir)).collect::<Result<Vec<_>>>()?;
    let absolute = std::path::absolute(backup)?;
    let place = absolute.ancestors().find_map(|path| path.canonicalize().ok()).unwrap_or_default();
    for dir in dirs {
        ensure!(
            !place.starts_with(dir.canonicalize()?),
            "the backup would be inside {}. Name another place",
            dir.display()
        );
    }
    let (sources, catalog) = Sources::open(dirs)?;
    let writer = Writer::create(backup)
        .with_context(|| format!("cannot write a backup in {}", backup.display()))?;
    write(&sources, catalog, writer)
        .inspect_err(|_| Writer::remove(backup))
        .context("no backup was made")
}

fn write(sources: &Sources, catalog: Catalog, mut writer: Writer) -> Result<Salvaged> {
    let (state, named) = (&sources.state, catalog.last_stream);
    let (mut manifest, missing) = survey(sources, catalog)?;
    let mut cursors = std::mem::take(&mut manifest.cursors);
    let streams = BTreeMap::from_iter(manifest.streams.iter().map(|stream| (stream.id, stream)));
    let (mut offsets, mut holed, mut latest) =
        (Offsets::new(&manifest), BTreeSet::new(), Timestamp(0));
    // Each cursor goes to the first record that it had not passed, or else to the end.
    let mut unplaced = BTreeSet::from_iter(
        cursors.iter().enumerate().map(|(at, cursor)| (cursor.stream, cursor.offset, at)),
    );
    sources.each_record(|record, _| {
        let Header { position, offset, timestamp, stream: id, .. } = record.header;
        let Some(stream) = streams.get(&id).filter(|stream| offset >= stream.first) else {
            return Ok(());
        };
        let new = offsets.next_at(position, id);
        if new != offset {
            holed.insert(id);
        }
        if is_system_stream(&stream.name) && holed.contains(&id) {
            return Ok(());
        }
        let passed = unplaced.extract_if((id, Offset(0), 0)..=(id, offset, usize::MAX), |_| true);
        passed.for_each(|(.., at)| cursors[at].offset = new);
        let mut header = record.header;
        (header.offset, latest) = (new, corrected(&state.time_resets, position, timestamp));
        offsets.take(&header).and_then(|()| writer.add(record, new, latest))
    })?;
    for (id, offset, at) in unplaced {
        let end = if id == StreamId::LOG {
            Offset(manifest.tail.0)
        } else {
            offsets.next_at(manifest.tail, id)
        };
        cursors[at].offset = if id == StreamId::LOG { offset.min(end) } else { end };
    }

    ensure!(
        latest > Timestamp(0) || missing.is_empty(),
        "these directories have none of the log's records. Name that of a node with a replica too"
    );
    let mut report = tell_of_holes(state, &missing, holed.iter().map(|id| streams[id]));
    let unnamed = streams
        .range(named.next()..)
        .map(|(_, stream)| &stream.name)
        .filter(|name| !is_system_stream(name));
    report.extend(
        unnamed
            .take(NAMED_MAX)
            .map(|name| format!("the name of a new stream is lost. It is now {name:?}")),
    );
    manifest.cursors = cursors;
    manifest.taken =
        humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + Duration::from_nanos(latest.0))
            .to_string();
    writer.finish(&mut manifest)?;
    let left_out = Flows::of(state).all.iter().filter(|flow| manifest.flows.get(flow.id).is_err());
    report.extend(left_out.map(|flow| {
        format!(
            "the flow {} is left out, since some of its state may be missing. Start it again",
            flow.name
        )
    }));
    report.push(format!(
        "anything that was acknowledged after {} may be missing, from position {} on. So may the last changes to \
         cursors, trims and retention. More of the cluster's directories may have more",
        manifest.taken, manifest.tail
    ));
    let streams =
        manifest.streams.iter().filter(|stream| !is_system_stream(&stream.name)).count() as u64;
    Ok(Salvaged { backup: manifest.info(), streams, is_whole: missing.is_empty(), notes: report })
}

/// The first pass. The catalog may be older than the records.
fn survey(sources: &Sources, catalog: Catalog) -> Result<(Manifest, Missing)> {
    let (state, Catalog { last_stream: named, streams, mut cursors, .. }) =
        (&sources.state, catalog);
    let mut streams = BTreeMap::from_iter(streams.into_iter().map(|stream| (stream.id, stream)));
    let new = |id, name| Stream::new(id, name, Offset(0), Retention::default());
    for table in &Tables::of(state).all {
        for (id, number) in table
            .tablets
            .iter()
            .zip(0..)
            .filter_map(|(tablet, number)| Some((tablet.stream?, number)))
        {
            streams.entry(id).or_insert_with(|| new(id, tablet_stream(table.id, number)));
        }
    }
    // Each stream's next offset, and the position from which that was to come.
    let mut ends = BTreeMap::<StreamId, (Offset, Position)>::new();
    let missing = sources.each_record(|record, missing| {
        let Header { position, offset, stream: id, .. } = record.header;
        if id > named {
            streams.entry(id).or_insert_with(|| new(id, format!("recovered-{id}")));
        }
        let Some(stream) = streams.get_mut(&id).filter(|stream| offset >= stream.first) else {
            return Ok(());
        };
        let last = ends.insert(id, (offset.next(), position.next()));
        let (next, from) = last.unwrap_or((stream.first, Position(0)));
        let passed = state.gaps.iter().filter(|gap| gap.until <= position && id <= gap.streams);
        if offset > passed.map(|gap| Offset(gap.until.0)).fold(next, Ord::max) {
            // Records that are gone though nothing is missing there have been trimmed, with all before them.
            let is_lost =
                missing.iter().any(|(_, range)| range.start < position && from < range.end);
            if !is_lost || last.is_none() && !is_system_stream(&stream.name) {
                stream.first = offset;
            }
        }
        Ok(())
    })?;
    let last_stream = streams
        .keys()
        .copied()
        .chain(state.gaps.iter().map(|gap| gap.streams))
        .fold(named, Ord::max);
    let mut flows = Flows::of(state).clone();
    let has_name = |id| streams.get(&id).is_some_and(|stream: &Stream| Flows::owns(&stream.name));
    flows.all.retain(|flow| missing.is_empty() && flow.definitions.is_some_and(has_name));
    streams.retain(|_, stream| !flows.has_outlived(&stream.name));
    cursors.retain(|cursor| {
        (cursor.stream == StreamId::LOG || streams.contains_key(&cursor.stream))
            && !flows.has_outlived(&cursor.name)
    });
    let correct = |&gap: &Gap| Gap {
        timestamp: corrected(&state.time_resets, gap.from, gap.timestamp),
        ..gap
    };
    let manifest = Manifest {
        cluster: sources.founding_config.cluster,
        level: state.level,
        taken: String::new(),
        tail: sources.tail,
        last_stream,
        streams: streams.into_values().collect(),
        cursors,
        gaps: state.gaps.iter().map(correct).collect(),
        tables: Tables::of(state).clone(),
        flows,
        contents: Contents::default(),
    };
    Ok((manifest, missing))
}

fn tell_of_holes<'a>(
    state: &ClusterState,
    missing: &Missing,
    holed: impl Iterator<Item = &'a Stream>,
) -> Vec<String> {
    let of_shards = missing.iter().map(|(shard, range)| {
        format!(
            "any records of shard {shard} at positions {} to {} are missing",
            range.start,
            range.end.0 - 1
        )
    });
    let of_streams = holed.filter(|stream| !is_system_stream(&stream.name)).map(|stream| {
        format!(
            "the stream {:?} lacks records, so those after them have lower offsets now",
            stream.name
        )
    });
    let of_tables = Tables::of(state).all.iter().filter(|_| !missing.is_empty()).map(|table| {
        format!("each tablet of the table {:?} is as it was before its first missing record, or lacks rows", table.spec.name)
    });
    of_shards
        .take(NAMED_MAX)
        .chain(of_streams.take(NAMED_MAX))
        .chain(of_tables.take(NAMED_MAX))
        .collect()
}
