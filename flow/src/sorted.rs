//! The order of a pane's [parts](crate::parts) and timers. Each key's parts have a tree of their own, so a search stays among those.

use std::collections::BTreeMap;
use std::collections::btree_map::Range;
use std::ops::Bound::{Excluded, Included, Unbounded};

use hashbrown::HashTable;
use tailrace_tables_session::hash;

/// The first bytes of their keys.
pub(crate) const PART: u8 = 4;
pub(crate) const TIMER: u8 = 5;

/// The place of each entry, by the rest of its key.
type Tree = BTreeMap<Box<[u8]>, u32>;

/// Each tree with what its entries' keys start with, and the hash of that.
#[derive(Clone, Default)]
pub(crate) struct Sorted(HashTable<(u64, Box<[u8]>, Tree)>);

/// What a key shares with all in its tree, and the rest.
#[inline]
fn split(key: &[u8]) -> Option<(&[u8], &[u8])> {
    match *key {
        [PART, low, high, ..] => {
            key.split_at_checked(3 + usize::from(u16::from_le_bytes([low, high])))
        }
        [TIMER, ..] => Some(key.split_at(1)),
        _ => None,
    }
}

#[inline]
pub(crate) fn is_sorted(key: &[u8]) -> bool {
    matches!(key, [PART | TIMER, ..])
}

impl Sorted {
    #[inline]
    fn tree(&self, start: &[u8]) -> Option<&Tree> {
        self.0.find(hash(start), |(_, own, _)| **own == *start).map(|(.., tree)| tree)
    }

    /// It takes any key, and keeps only those of parts and timers.
    #[inline]
    pub fn insert(&mut self, key: &[u8], place: u32) {
        let Some((start, rest)) = split(key) else { return };
        let entry = self.0.entry(hash(start), |(_, own, _)| **own == *start, |&(hash, ..)| hash);
        entry
            .or_insert_with(|| (hash(start), start.into(), Tree::new()))
            .get_mut()
            .2
            .insert(rest.into(), place);
    }

    #[inline]
    pub fn remove(&mut self, key: &[u8]) {
        let Some((start, rest)) = split(key) else { return };
        let Ok(mut entry) = self.0.find_entry(hash(start), |(_, own, _)| **own == *start) else {
            return;
        };
        entry.get_mut().2.remove(rest);
        if entry.get().2.is_empty() {
            entry.remove();
        }
    }

    #[inline]
    pub fn first(&self, start: &[u8]) -> Option<u32> {
        self.tree(start)?.first_key_value().map(|(_, &place)| place)
    }

    #[inline]
    pub fn between(&self, from: &[u8], until: &[u8]) -> Range<'_, Box<[u8]>, u32> {
        let range = split(from).filter(|_| from < until).and_then(|(start, rest)| {
            Some(self.tree(start)?.range::<[u8], _>((
                Included(rest),
                until.strip_prefix(start).map_or(Unbounded, Excluded),
            )))
        });
        range.unwrap_or_default()
    }
}
