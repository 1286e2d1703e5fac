//! What the directories of stopped nodes hold, merged into one log.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use tailrace_client::admin::backup::{Catalog, Cursor, Stream};
use tailrace_control::RaftStore;
use tailrace_dataplane_machines::{SalvagedJournal, SalvagedStream, Tuning, role_path};
use tailrace_ssd::{JournalOptions, ReadOnly, RunReader, StoreOptions};
use tailrace_wire::catalog::BACKUP_CURSOR;
use tailrace_wire::record::Record;
use tailrace_wire::{ClusterState, FoundingConfig, Position, Service, ShardId};

use crate::catalog_copy;

pub struct Sources<'a> {
    dirs: &'a [PathBuf],
    pub founding_config: FoundingConfig,
    /// The latest that any of them has.
    pub state: Arc<ClusterState>,
    /// What a journal has beyond the shards, and its positions.
    journal: (Vec<u8>, Range<Position>),
    /// The end of the last whole entry.
    pub tail: Position,
}

/// A run, or the journal, with its records that are at hand.
struct Lane {
    run: Option<(ShardId, RunReader)>,
    records: Vec<u8>,
    taken_bytes: usize,
}

/// The positions at which a shard may have had records that none of the directories has.
pub type Missing = Vec<(ShardId, Range<Position>)>;

fn reading(dir: &Path) -> impl Fn() -> String {
    move || format!("cannot salvage {}", dir.display())
}

impl<'a> Sources<'a> {
    /// With the latest catalog that any of them has.
    pub fn open(dirs: &'a [PathBuf]) -> Result<(Self, Catalog)> {
        let (founding_config, state) = read_raft_stores(dirs)?;
        let options = JournalOptions {
            cluster: founding_config.cluster,
            bytes: Tuning::new(founding_config.durability).journal_bytes,
        };
        let read = |dir: &PathBuf| {
            SalvagedJournal::read(&mut ReadOnly(role_path(dir, Service::Sequencer)), options)
                .with_context(reading(dir))
        };
        let journals = dirs.iter().map(read).collect::<Result<Vec<_>>>()?;
        let catalogs = dirs
            .iter()
            .filter_map(|dir| catalog_copy::read(dir))
            .chain(journals.iter().map(catalog_of));
        let catalog = catalogs.max_by_key(|catalog| catalog.version).unwrap_or_default();

        let mut own =
            Self { dirs, founding_config, state, journal: Default::default(), tail: Position(0) };
        let stored = own.runs()?.iter().map(|(_, run)| run.entry_end()).max().unwrap_or_default();
        let best = journals.into_iter().max_by_key(SalvagedJournal::progress);
        own.journal = best
            .map(|salvaged_journal| salvaged_journal.into_records(own.state.view.number, stored))
            .unwrap_or_default();
        let gap_end = own.state.gaps.last().map(|gap| gap.until).unwrap_or_default();
        own.tail = stored.max(own.journal.1.end).max(gap_end);
        Ok((own, catalog))
    }

    fn runs(&self) -> Result<Vec<(ShardId, RunReader)>> {
        let (mut runs, segment_bytes) =
            (Vec::new(), Tuning::new(self.founding_config.durability).segment_bytes);
        for dir in self.dirs {
            for shard in self.state.layout.shard_ids() {
                let options =
                    StoreOptions { cluster: self.founding_config.cluster, shard, segment_bytes };
                let found =
                    RunReader::open_all(&ReadOnly(role_path(dir, Service::Shard(shard))), options);
                runs.extend(found.with_context(reading(dir))?.into_iter().map(|run| (shard, run)));
            }
        }
        Ok(runs)
    }

    /// Gives each record once, by position, with what is known to be missing before it. Returns all that is.
    pub fn each_record(
        &self,
        mut visit: impl FnMut(Record, &Missing) -> Result<()>,
    ) -> Result<Missing> {
        let lane = |run, records| Lane { run, records, taken_bytes: 0 };
        let mut lanes =
            Vec::from_iter(self.runs()?.into_iter().map(|run| lane(Some(run), Vec::new())));
        lanes.push(lane(None, self.journal.0.clone()));
        // A lane is not read before the merge has got to its start.
        let start =
            |lane: &Lane| lane.run.as_ref().map_or(Position(0), |(_, run)| run.positions().start);
        let mut heads = BinaryHeap::from_iter(lanes.iter().map(start).zip(0..).map(Reverse));
        let (mut missing, mut next) = (self.missing(&lanes), Position(0));
        while let Some(Reverse((head, at))) = heads.pop() {
            if lanes[at].refill() {
                missing = self.missing(&lanes);
            }
            let Lane { records, taken_bytes, .. } = &mut lanes[at];
            let Ok(record) = Record::parse(&records[*taken_bytes..]) else {
                (*records, *taken_bytes) = (Vec::new(), 0);
                continue;
            };
            let position = record.header.position;
            if position <= head {
                *taken_bytes += record.bytes().len();
                let is_overridden =
                    self.state.gaps.iter().any(|gap| (gap.from..gap.until).contains(&position));
                if (next..self.tail).contains(&position) && !is_overridden {
                    visit(record, &missing)?;
                    next = position.next();
                }
            }
            heads.push(Reverse((position, at)));
        }
        Ok(missing)
    }

    fn missing(&self, lanes: &[Lane]) -> Missing {
        let gaps = self.state.gaps.iter().map(|gap| gap.from..gap.until);
        let of_shard = |shard: ShardId| {
            let runs = lanes.iter().flat_map(|lane| &lane.run).filter(|(other, _)| *other == shard);
            let intact =
                runs.flat_map(|(_, run)| without(run.positions(), run.damaged.iter().cloned()));
            let positions = &self.state.layout.shard(shard).positions;
            let known = intact.chain(gaps.clone()).chain([self.journal.1.clone()]);
            without(positions.start..positions.end.min(self.tail), known)
                .into_iter()
                .map(move |range| (shard, range))
        };
        self.state.layout.shard_ids().flat_map(of_shard).collect()
    }
}

impl Lane {
    /// Reads on if it has no record at hand. Returns whether that has met damage.
    fn refill(&mut self) -> bool {
        let Some((_, run)) = self.run.as_mut().filter(|_| self.taken_bytes == self.records.len())
        else {
            return false;
        };
        let damaged = run.damaged.len();
        self.records.clear();
        self.taken_bytes = 0;
        run.read(&mut self.records);
        run.damaged.len() > damaged
    }
}

/// What is left of `whole`.
fn without(
    whole: Range<Position>,
    parts: impl Iterator<Item = Range<Position>>,
) -> Vec<Range<Position>> {
    let mut left = vec![whole];
    for part in parts.filter(|part| !part.is_empty()) {
        let cut = |range: Range<Position>| {
            [range.start..range.end.min(part.start), range.start.max(part.end)..range.end]
        };
        left = left.into_iter().flat_map(cut).filter(|range| !range.is_empty()).collect();
    }
    left.retain(|range| !range.is_empty());
    left
}

fn read_raft_stores(dirs: &[PathBuf]) -> Result<(FoundingConfig, Arc<ClusterState>)> {
    let (mut founding_configs, mut states) = (Vec::<FoundingConfig>::new(), Vec::new());
    for dir in dirs {
        let Some((founding_config, state)) = RaftStore::peek(dir).with_context(reading(dir))?
        else {
            bail!("{} is no node's directory: it has no control files", dir.display());
        };
        if let Some(difference) =
            founding_configs.first().and_then(|first| first.difference(&founding_config))
        {
            bail!("{} {difference}. Name the directories of one cluster", dir.display());
        }
        founding_configs.push(founding_config);
        states.extend(state);
    }
    let state = states.into_iter().max_by_key(|state| state.version);
    let state = state.context("no cluster was ever founded in these directories")?;
    ensure!(state.check(&state).is_ok(), "the cluster's state contradicts itself");
    Ok((founding_configs.swap_remove(0), state))
}

fn catalog_of(journal: &SalvagedJournal) -> Catalog {
    let stream = |salvaged_stream: SalvagedStream| {
        Stream::new(
            salvaged_stream.id,
            salvaged_stream.name.into(),
            salvaged_stream.first,
            salvaged_stream.retention,
        )
    };
    let cursors = journal.cursors().filter(|(_, name, _)| !name.starts_with(BACKUP_CURSOR));
    Catalog {
        version: journal.catalog_version(),
        last_stream: journal.last_stream(),
        streams: journal.streams().map(stream).collect(),
        cursors: cursors
            .map(|(stream, name, offset)| Cursor { stream, name: name.into(), offset })
            .collect(),
    }
}
