//! A task's state: bytes by key, in a *pane* for each open window. It knows what has changed.
//!
//! An entry keeps its place until it is removed, so a checkpoint can copy the store a few entries at
//! a time. The entries that are [parts](crate::parts) can also be read in the order of their keys.

use std::cell::OnceCell;
use std::collections::BTreeMap;

use hashbrown::HashTable;
use tailrace_tables_session::hash;
use tailrace_tables_session::key::after;

use crate::sorted::{Sorted, is_sorted};

/// The pane of state that never expires. Any other is named for its window's end.
pub(crate) const FOR_EVER: i64 = i64::MAX;
/// An entry, its place in the table, and the allocator's share.
const OVERHEAD_BYTES: u64 = 48;
/// The first byte of a [contribution's](crate::contributions) key, and what the indexes take for one.
pub(crate) const CONTRIBUTION: u8 = 3;
const INDEX_BYTES: u64 = 160;
/// What an entry takes to be kept in order, beside a copy of its key.
const SORTED_BYTES: u64 = 96;

/// A vacant place has one without a key.
#[derive(Clone)]
pub(crate) struct Entry {
    bytes: Box<[u8]>,
    key_bytes: u16,
    is_changed: bool,
    /// Whether a checkpoint has its key.
    is_saved: bool,
}

#[derive(Clone, Default)]
struct Pane {
    entries: Vec<Entry>,
    /// Each with its key's hash, so that neither a miss nor growing has to read an entry.
    places: HashTable<(u32, u32)>,
    /// It is made when it is first needed, which for a standby and for many sets is never.
    sorted: OnceCell<Sorted>,
    changed: Vec<u32>,
    vacant: Vec<u32>,
    /// The saved keys that have gone since the last checkpoint.
    removed: Vec<Box<[u8]>>,
    /// Whether a checkpoint has any of it.
    is_saved: bool,
}

#[derive(Clone, Default)]
pub(crate) struct Store {
    panes: BTreeMap<i64, Pane>,
    /// The saved panes that have gone since the last checkpoint.
    dropped: Vec<i64>,
    pub keys: u64,
    /// It follows from the content alone, so a replay finds the store full at the same record.
    pub bytes: u64,
    /// Whether it has been too full for a record, since this was last taken.
    pub has_refused: bool,
}

pub(crate) enum Change<'a> {
    PaneDropped,
    Removed(&'a [u8]),
    Put(&'a Entry),
}

/// A pane and an entry's place in it.
pub(crate) type Place = (i64, usize);

impl Entry {
    #[inline]
    pub fn key(&self) -> &[u8] {
        &self.bytes[..self.key_bytes.into()]
    }

    #[inline]
    pub fn value(&self) -> &[u8] {
        &self.bytes[self.key_bytes.into()..]
    }

    fn weight(&self) -> u64 {
        let is_indexed = self.bytes.first() == Some(&CONTRIBUTION);
        let sorted_bytes =
            if is_sorted(&self.bytes) { u64::from(self.key_bytes) + SORTED_BYTES } else { 0 };
        self.bytes.len() as u64
            + OVERHEAD_BYTES
            + u64::from(is_indexed) * INDEX_BYTES
            + sorted_bytes
    }

    fn is_vacant(&self) -> bool {
        self.key_bytes == 0
    }
}

/// With its hash, which serves for every pane.
#[derive(Clone, Copy)]
pub(crate) struct Key<'a> {
    bytes: &'a [u8],
    hash: u32,
}

impl<'a> Key<'a> {
    /// The low half of the hash has chosen its task.
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, hash: (hash(bytes) >> 32) as u32 }
    }

    #[inline]
    fn is_at(self, (at, hash): (u32, u32), entries: &[Entry]) -> bool {
        hash == self.hash && entries[at as usize].key() == self.bytes
    }

    /// For the records that stand for it.
    #[inline]
    pub fn lane(self) -> u32 {
        self.hash
    }
}

/// Where a key is, or would go. It holds until that key is put or removed, or its pane is dropped.
pub(crate) struct Slot<'a> {
    pane: i64,
    key: Key<'a>,
    at: Option<usize>,
}

/// The table looks at both ends of a hash.
#[inline]
fn spread(hash: u32) -> u64 {
    u64::from(hash).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

impl Pane {
    #[inline]
    fn sorted(&self) -> &Sorted {
        self.sorted.get_or_init(|| {
            let mut sorted = Sorted::default();
            (0..).zip(&self.entries).for_each(|(at, entry)| sorted.insert(entry.key(), at));
            sorted
        })
    }
}

impl Store {
    #[inline]
    pub fn find<'a>(&self, end: i64, key: Key<'a>) -> (Slot<'a>, Option<&[u8]>) {
        let found = self.panes.get(&end).and_then(|Pane { entries, places, .. }| {
            let at = places.find(spread(key.hash), |place| key.is_at(*place, entries))?.0 as usize;
            Some((at, entries[at].value()))
        });
        let (at, value) = found.unzip();
        (Slot { pane: end, key, at }, value)
    }

    #[inline]
    pub fn get(&self, pane: i64, key: &[u8]) -> Option<&[u8]> {
        self.find(pane, Key::new(key)).1
    }

    #[inline]
    pub fn put(&mut self, pane: i64, key: &[u8], value: &[u8]) {
        self.fill(self.find(pane, Key::new(key)).0, value);
    }

    #[inline]
    pub fn fill(&mut self, Slot { pane, key: Key { bytes: key, hash }, at }: Slot, value: &[u8]) {
        let pane = self.panes.entry(pane).or_default();
        let bytes = || [key, value].concat().into_boxed_slice();
        let at = at.unwrap_or_else(|| {
            let key_bytes = key.len() as u16;
            let new = Entry { bytes: bytes(), key_bytes, is_changed: false, is_saved: false };
            let at = pane.vacant.pop().map_or(pane.entries.len(), |at| at as usize);
            match pane.entries.get_mut(at) {
                // Its place may be listed as changed already.
                Some(vacant) => *vacant = Entry { is_changed: vacant.is_changed, ..new },
                None => pane.entries.push(new),
            }
            pane.places.insert_unique(spread(hash), (at as u32, hash), |&(_, hash)| spread(hash));
            pane.sorted.get_mut().into_iter().for_each(|sorted| sorted.insert(key, at as u32));
            (self.keys, self.bytes) = (self.keys + 1, self.bytes + pane.entries[at].weight());
            at
        });
        let entry = &mut pane.entries[at];
        if entry.value().len() == value.len() {
            entry.bytes[key.len()..].copy_from_slice(value);
        } else {
            self.bytes = self.bytes + value.len() as u64 - entry.value().len() as u64;
            entry.bytes = bytes();
        }
        if !std::mem::replace(&mut entry.is_changed, true) {
            pane.changed.push(at as u32);
        }
    }

    /// Returns its value.
    pub fn remove(&mut self, end: i64, key: &[u8]) -> Option<Vec<u8>> {
        let Pane { entries, places, sorted, vacant, removed, .. } = self.panes.get_mut(&end)?;
        let sought = Key::new(key);
        let found = places.find_entry(spread(sought.hash), |place| sought.is_at(*place, entries));
        let ((at, _), _) = found.ok()?.remove();
        let entry = &mut entries[at as usize];
        let value = entry.value().to_vec();
        (self.keys, self.bytes) = (self.keys - 1, self.bytes - entry.weight());
        removed.extend(entry.is_saved.then(|| key.into()));
        (entry.bytes, entry.key_bytes) = Default::default();
        vacant.push(at);
        sorted.get_mut().into_iter().for_each(|sorted| sorted.remove(key));
        if places.is_empty() {
            self.drop_pane(end);
        }
        Some(value)
    }

    /// One key's parts, or the timers, from one entry's key to below another's.
    pub fn between(
        &self,
        pane: i64,
        from: &[u8],
        until: &[u8],
    ) -> impl DoubleEndedIterator<Item = &Entry> + use<'_> {
        let pane = self.panes.get(&pane);
        let places = pane.map(|pane| pane.sorted().between(from, until)).unwrap_or_default();
        let entries = pane.map_or(&[][..], |pane| &pane.entries);
        places.map(|(_, &at)| &entries[at as usize])
    }

    pub fn starting_with(
        &self,
        pane: i64,
        prefix: &[u8],
    ) -> impl DoubleEndedIterator<Item = &Entry> + use<'_> {
        self.between(pane, prefix, &after(prefix))
    }

    #[inline]
    pub fn first_sorted(&self, pane: i64, group: &[u8]) -> Option<&[u8]> {
        let pane = self.panes.get(&pane)?;
        pane.sorted().first(group).map(|at| pane.entries[at as usize].key())
    }

    pub fn pane_after(&self, end: i64) -> Option<i64> {
        self.panes.range(end.checked_add(1)?..).next().map(|(&end, _)| end)
    }

    pub fn copy_pane(&self, end: i64, is_wanted: impl Fn(&[u8]) -> bool) -> Vec<Entry> {
        let entries = self.panes.get(&end).into_iter().flat_map(|pane| &pane.entries);
        entries.filter(|entry| !entry.is_vacant() && is_wanted(entry.key())).cloned().collect()
    }

    #[inline]
    pub fn first_pane(&self) -> Option<i64> {
        self.panes.first_key_value().map(|(&end, _)| end)
    }

    pub fn last_pane(&self) -> Option<i64> {
        self.panes.last_key_value().map(|(&end, _)| end)
    }

    /// Returns its entries.
    pub fn drop_pane(&mut self, end: i64) -> Vec<Entry> {
        let Pane { mut entries, is_saved, .. } = self.panes.remove(&end).unwrap_or_default();
        entries.retain(|entry| !entry.is_vacant());
        self.dropped.extend(is_saved.then_some(end));
        self.keys -= entries.len() as u64;
        self.bytes -= entries.iter().map(Entry::weight).sum::<u64>();
        entries
    }

    pub fn clear(&mut self) {
        while let Some(end) = self.first_pane() {
            self.drop_pane(end);
        }
    }

    /// Each with its pane.
    pub fn all(&self) -> impl Iterator<Item = (i64, &Entry)> {
        self.entries((i64::MIN, 0)).map(|((pane, _), entry)| (pane, entry))
    }

    /// Shows what has changed, in an order in which it can be done again. That then counts as saved.
    pub fn take_changes(&mut self, mut take: impl FnMut(i64, Change)) {
        self.dropped.drain(..).for_each(|end| take(end, Change::PaneDropped));
        for (&end, pane) in &mut self.panes {
            pane.removed.drain(..).for_each(|key| take(end, Change::Removed(&key)));
            for at in pane.changed.drain(..) {
                let entry = &mut pane.entries[at as usize];
                (entry.is_changed, entry.is_saved) = (false, true);
                if !entry.is_vacant() {
                    take(end, Change::Put(entry));
                }
            }
            pane.is_saved = true;
        }
    }

    /// The entries from this place on.
    pub fn entries(&self, (first, from): Place) -> impl Iterator<Item = (Place, &Entry)> {
        self.panes.range(first..).flat_map(move |(&end, pane)| {
            let entries = pane.entries.iter().enumerate().skip(if end == first { from } else { 0 });
            entries
                .filter(|(_, entry)| !entry.is_vacant())
                .map(move |(at, entry)| ((end, at), entry))
        })
    }
}
