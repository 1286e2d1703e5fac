//! The entries of an index, as an ordered set of byte strings. It is a B+tree of small pages, and
//! a change touches only the pages on one path from the root and their neighbours.

mod node;
mod page;
#[cfg(test)]
mod tests;

use node::Node;

/// A few entries of this size must stay within the 16-bit offsets of a page.
const ENTRY_BYTES_MAX: usize = 4200;

#[derive(Default)]
pub(crate) struct Tree {
    root: Node,
    bytes: usize,
}

impl Tree {
    /// Returns false if the entry was there already.
    pub fn insert(&mut self, entry: &[u8]) -> bool {
        assert!((1..=ENTRY_BYTES_MAX).contains(&entry.len()));
        let inserted = self.root.insert(entry, &mut self.bytes);
        self.root.adjust_height(&mut self.bytes);
        inserted
    }

    /// Returns false if the entry was not there.
    pub fn remove(&mut self, entry: &[u8]) -> bool {
        let removed = self.root.remove(entry, &mut self.bytes);
        self.root.adjust_height(&mut self.bytes);
        removed
    }

    pub fn len(&self) -> usize {
        self.root.count()
    }

    /// The heap memory held, whether in use or not.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Shows the entries not below `from` in ascending order, until `visit` returns false.
    pub fn visit(&self, from: &[u8], mut visit: impl FnMut(&[u8]) -> bool) {
        self.root.visit(from, &mut visit);
    }

    /// Shows the entries below `until`, or all if that is empty, in descending order.
    pub fn visit_back(&self, until: &[u8], mut visit: impl FnMut(&[u8]) -> bool) {
        self.root.visit_back(until, &mut visit);
    }

    /// The entry with that fraction of all entries below it, rounded down, or else the last.
    pub fn entry_near(&self, numerator: usize, denominator: usize) -> Option<Vec<u8>> {
        let last = self.len().checked_sub(1)?;
        let rank = self.len() as u128 * numerator as u128 / denominator as u128;
        Some(self.root.entry_at(rank.min(last as u128) as usize).to_vec())
    }
}
