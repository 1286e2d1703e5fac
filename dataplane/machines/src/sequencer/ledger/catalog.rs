//! The streams: their names, offsets, sizes, trim points, retention, cursors and owners.
//!
//! ```text
//! catalog   │ Versions: 40 │ streams: 8 │ Cursors of the log │ stream … │
//! stream    │ id: 8 │ Facts: 96 │ Name │ Cursors │ count: 8 │ Milestone … │
//! Cursors   │ count: 8 │ ( Cursor: 16 │ Name ) … │
//! ```

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use rustc_hash::FxHashMap;
use tailrace_wire::catalog::{Amendment, BACKUP_CURSOR, Retention, put_name, take_name};
use tailrace_wire::limits::STREAMS_MAX;
use tailrace_wire::{
    CatalogVersion, Claim, Gap, Malformed, Offset, StreamId, Timestamp, WriterId, take,
};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::milestones::{Milestone, Milestones};

pub(crate) type Cursors = BTreeMap<Box<str>, Cursor>;

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Cursor {
    pub offset: Offset,
    /// The version that last set it.
    pub revision: CatalogVersion,
}

#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Facts {
    /// Its offset is the next one.
    pub tail: Milestone,
    pub first: Offset,
    /// What `first` would be without the cursors.
    pub wanted: Offset,
    pub retention: Retention,
    /// The versions that last set `retention` and `first`.
    pub revision: CatalogVersion,
    pub trimmed: CatalogVersion,
    /// The last writer to have it to itself, which it does for as long as it is open.
    pub owner: WriterId,
    pub claim: Claim,
    /// The next offset when that writer was closed.
    pub parted: Offset,
}

const _: () = assert!(size_of::<Facts>() == 96);

#[derive(Clone, Debug, Default)]
pub(crate) struct Stream {
    pub name: Box<str>,
    pub facts: Facts,
    pub cursors: Cursors,
    /// Only a catalog as of a freed batch keeps them up.
    pub milestones: Milestones,
}

impl Stream {
    /// The cursor that is furthest behind.
    pub fn holder(&self) -> Option<(&str, Offset)> {
        self.cursors
            .iter()
            .map(|(name, cursor)| (&**name, cursor.offset))
            .min_by_key(|&(_, offset)| offset)
    }
}

#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Versions {
    pub last: CatalogVersion,
    /// The last that trimmed or deleted a stream, and the last that deleted one.
    pub trims: CatalogVersion,
    pub deletions: CatalogVersion,
    pub cursor_deletions: CatalogVersion,
    pub last_stream: StreamId,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Catalog {
    pub versions: Versions,
    streams: FxHashMap<StreamId, Stream>,
    ids: BTreeSet<StreamId>,
    pub names: BTreeMap<Box<str>, StreamId>,
    /// They are positions. Only those of [`backups`](Self::backups) hold trims back.
    log_cursors: Cursors,
    pub cursor_count: usize,
}

impl Catalog {
    #[inline]
    pub fn get(&self, id: StreamId) -> Option<&Stream> {
        self.streams.get(&id)
    }

    #[inline]
    pub fn get_mut(&mut self, id: StreamId) -> Option<&mut Stream> {
        self.streams.get_mut(&id)
    }

    /// The streams from `first` on, by id.
    pub fn from(&self, first: StreamId) -> impl Iterator<Item = (StreamId, &Stream)> {
        self.ids.range(first..).map(|id| (*id, &self.streams[id]))
    }

    pub fn cursors(&self, id: StreamId) -> Option<&Cursors> {
        if id == StreamId::LOG { Some(&self.log_cursors) } else { Some(&self.get(id)?.cursors) }
    }

    pub fn backups(&self) -> impl Iterator<Item = (&str, &Cursor)> {
        let later =
            self.log_cursors.range::<str, _>((Bound::Included(BACKUP_CURSOR), Bound::Unbounded));
        later
            .map(|(name, cursor)| (&**name, cursor))
            .take_while(|(name, _)| name.starts_with(BACKUP_CURSOR))
    }

    /// Whether `apply` can take this.
    pub fn fits(&self, id: StreamId, amendment: Amendment) -> bool {
        match amendment {
            Amendment::Create(name) => {
                id > self.versions.last_stream && !self.names.contains_key(name)
            }
            Amendment::SetCursor(..) | Amendment::DeleteCursor(_) | Amendment::Advance(_) => {
                self.cursors(id).is_some()
            }
            Amendment::ResetTime(_) => id == StreamId::LOG,
            _ => self.get(id).is_some(),
        }
    }

    pub fn apply(&mut self, id: StreamId, amendment: Amendment, timestamp: Timestamp) {
        let version = self.versions.last.next();
        self.versions.last = version;
        let stream = self.streams.get_mut(&id);
        match (amendment, stream) {
            (Amendment::Create(name), _) => {
                let tail = Milestone { timestamp, ..Milestone::default() };
                let (facts, milestones) =
                    (Facts { tail, ..Facts::default() }, Milestones::new(vec![tail]));
                self.insert(
                    id,
                    Stream { name: name.into(), facts, milestones, cursors: Cursors::new() },
                );
                self.versions.last_stream = id;
            }
            (Amendment::Delete, _) => {
                self.remove(id);
                (self.versions.trims, self.versions.deletions) = (version, version);
            }
            (Amendment::Trim(before), Some(Stream { facts, .. })) => {
                facts.wanted = facts.wanted.max(before)
            }
            (Amendment::Retain(retention), Some(Stream { facts, .. })) => {
                (facts.retention, facts.revision) = (retention, version);
            }
            (Amendment::SetCursor(name, offset), stream) => {
                let cursors = stream.map_or(&mut self.log_cursors, |stream| &mut stream.cursors);
                let old = cursors.insert(name.into(), Cursor { offset, revision: version });
                self.cursor_count += usize::from(old.is_none());
            }
            (Amendment::DeleteCursor(name), stream) => {
                let cursors = stream.map_or(&mut self.log_cursors, |stream| &mut stream.cursors);
                self.cursor_count -= usize::from(cursors.remove(name).is_some());
                self.versions.cursor_deletions = version;
            }
            (Amendment::Advance(offset), Some(Stream { facts, .. })) => {
                facts.tail.offset = facts.tail.offset.max(offset)
            }
            (Amendment::Advance(_), None) => {}
            (Amendment::ResetTime(latest), _) => {
                for Stream { facts, milestones, .. } in self.streams.values_mut() {
                    let all = milestones.all.iter_mut().chain([&mut facts.tail]);
                    all.for_each(|milestone| milestone.timestamp = milestone.timestamp.min(latest));
                }
            }
            (_, None) => unreachable!("it fits"),
        }
        match amendment {
            _ if self.backups().next().is_some() => {}
            Amendment::DeleteCursor(name)
                if id == StreamId::LOG && name.starts_with(BACKUP_CURSOR) =>
            {
                self.ids.clone().into_iter().for_each(|id| self.trim(id));
            }
            _ => self.trim(id),
        }
    }

    /// As far as is wanted, and its cursors allow.
    fn trim(&mut self, id: StreamId) {
        let version = self.versions.last;
        let is_wanting = |stream: &&mut Stream| stream.facts.wanted > stream.facts.first;
        let Some(stream) = self.streams.get_mut(&id).filter(is_wanting) else { return };
        let first = stream.holder().map_or(Offset::MAX, |(_, held)| held).min(stream.facts.wanted);
        if first > stream.facts.first {
            (stream.facts.first, stream.facts.trimmed, self.versions.trims) =
                (first, version, version);
            stream.milestones.trim(first);
        }
    }

    fn insert(&mut self, id: StreamId, stream: Stream) {
        self.cursor_count += stream.cursors.len();
        self.names.insert(stream.name.clone(), id);
        self.ids.insert(id);
        self.streams.insert(id, stream);
    }

    fn remove(&mut self, id: StreamId) {
        let Some(stream) = self.streams.remove(&id) else { return };
        self.cursor_count -= stream.cursors.len();
        self.names.remove(&stream.name);
        self.ids.remove(&id);
    }

    /// Takes note of how far a freed batch has brought a stream.
    #[inline]
    pub fn advance(&mut self, id: StreamId, tail: Milestone) {
        let streams = self.ids.len();
        if let Some(Stream { facts, milestones, .. }) = self.streams.get_mut(&id) {
            facts.tail = tail;
            milestones.push(tail, facts.retention, streams);
        }
    }

    pub fn without_milestones(&self) -> Self {
        let mut catalog = self.clone();
        catalog.streams.values_mut().for_each(|stream| stream.milestones = Milestones::default());
        catalog
    }

    /// With the milestones of an `earlier` catalog.
    pub fn with_milestones(&self, earlier: &Self) -> Self {
        let mut catalog = self.clone();
        for (id, stream) in &mut catalog.streams {
            stream.milestones = earlier.get(*id).unwrap_or(stream).milestones.clone();
        }
        catalog
    }

    /// Every stream goes on behind the gap.
    pub fn pass(&mut self, gap: Gap) {
        Vec::from_iter(self.ids.range(gap.streams.next()..).copied())
            .into_iter()
            .for_each(|id| self.remove(id));
        // A shard may have records of a stream whose name was lost with every journal.
        let room = STREAMS_MAX.saturating_sub(self.ids.len()) as u64;
        let known = self.versions.last_stream.0.max(gap.streams.0.saturating_sub(room));
        for id in (known..gap.streams.0).map(|id| StreamId(id + 1)) {
            let mut names = (gap.view.0..).map(|view| format!("recovered-{view}-{id}"));
            let name = names.find(|name| !self.names.contains_key(&**name)).unwrap_or_default();
            self.apply(id, Amendment::Create(&name), gap.timestamp);
        }
        self.versions.last_stream = gap.streams;
        for id in self.ids.clone() {
            let tail = self.streams[&id].facts.tail;
            let timestamp = tail.timestamp.max(gap.timestamp);
            self.advance(id, Milestone { offset: Offset(gap.until.0), timestamp, ..tail });
        }
    }

    pub fn save(&self, bytes: &mut Vec<u8>) {
        bytes.extend_from_slice(self.versions.as_bytes());
        bytes.extend_from_slice((self.ids.len() as u64).as_bytes());
        save_cursors(&self.log_cursors, bytes);
        for (id, Stream { name, facts, cursors, milestones }) in self.from(StreamId::LOG) {
            bytes.extend_from_slice(id.as_bytes());
            bytes.extend_from_slice(facts.as_bytes());
            put_name(bytes, Some(name));
            save_cursors(cursors, bytes);
            bytes.extend_from_slice((milestones.all.len() as u64).as_bytes());
            bytes.extend_from_slice(milestones.all.as_bytes());
        }
    }

    pub fn restore(bytes: &mut &[u8]) -> Result<Self, Malformed> {
        let (versions, streams) = (take(bytes)?, take::<u64>(bytes)?);
        let log_cursors = restore_cursors(bytes)?;
        let mut catalog =
            Self { versions, cursor_count: log_cursors.len(), log_cursors, ..Self::default() };
        for _ in 0..streams {
            let (id, facts, name) = (take(bytes)?, take(bytes)?, take_name(bytes)?.into());
            let cursors = restore_cursors(bytes)?;
            let milestones =
                (0..take::<u64>(bytes)?).map(|_| take(bytes)).collect::<Result<_, _>>()?;
            if id <= catalog.ids.last().copied().unwrap_or_default()
                || id > catalog.versions.last_stream
            {
                return Err(Malformed("a catalog's streams are out of order"));
            }
            catalog.insert(
                id,
                Stream { name, facts, cursors, milestones: Milestones::new(milestones) },
            );
        }
        Ok(catalog)
    }
}

fn save_cursors(cursors: &Cursors, bytes: &mut Vec<u8>) {
    bytes.extend_from_slice((cursors.len() as u64).as_bytes());
    for (name, cursor) in cursors {
        bytes.extend_from_slice(cursor.as_bytes());
        put_name(bytes, Some(name));
    }
}

fn restore_cursors(bytes: &mut &[u8]) -> Result<Cursors, Malformed> {
    let count = take::<u64>(bytes)?;
    let cursor = |_| {
        let cursor = take(bytes)?;
        Ok((take_name(bytes)?.into(), cursor))
    };
    (0..count).map(cursor).collect()
}
