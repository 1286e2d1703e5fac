//! A tablet's rows, in order of their hashes.
//!
//! They lie in small hash tables, one for each range of hashes. So growing never moves more than a
//! few hundred, and a hash is a place in a scan that any later process can go on from.
//!
//! ```text
//! row   │ version: 8 │ piece: primary key │ body … │
//! ```

use hashbrown::HashTable;
use tailrace_tables_session::RowVersion;
use tailrace_tables_session::note::Body;
use tailrace_tables_session::page::{put_piece, take_piece};
use tailrace_wire::take;
use zerocopy::IntoBytes;

use crate::partition::Remains;

/// What a table of 512 buckets takes.
const SEGMENT_ROWS: usize = 448;
/// A slot in a table that is two thirds full, and the allocator's share.
const OVERHEAD_BYTES: usize = 54;

pub(crate) struct Slot {
    hash: u64,
    bytes: Box<[u8]>,
}

#[derive(Clone, Copy)]
pub(super) struct Row<'a> {
    pub hash: u64,
    pub version: RowVersion,
    pub key: &'a [u8],
    /// A [`Body`] that has been checked.
    pub body: &'a [u8],
}

impl<'a> Row<'a> {
    #[inline]
    pub fn body(&self) -> Body<'a> {
        Body::decode(self.body).expect("it was checked when it was stored")
    }

    /// The memory that it takes.
    #[inline]
    pub fn bytes(&self) -> usize {
        size_of::<RowVersion>() + 2 + self.key.len() + self.body.len() + OVERHEAD_BYTES
    }
}

impl Slot {
    #[inline]
    pub(super) fn row(&self) -> Row<'_> {
        let mut body = &*self.bytes;
        let parts = take(&mut body).and_then(|version| Ok((version, take_piece(&mut body)?)));
        let (version, key) = parts.expect("it was made so");
        Row { hash: self.hash, version, key, body }
    }
}

pub(super) struct Rows {
    /// The lowest hash of each segment.
    starts: Vec<u64>,
    segments: Vec<HashTable<Slot>>,
    count: usize,
    bytes: usize,
}

/// All hashes of a segment have the same high bits, on which a table relies.
#[inline]
fn spread(hash: u64) -> u64 {
    hash.wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

impl Default for Rows {
    fn default() -> Self {
        Self { starts: vec![0], segments: vec![HashTable::new()], count: 0, bytes: 0 }
    }
}

impl Rows {
    pub fn len(&self) -> usize {
        self.count
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    #[inline]
    fn segment_of(&self, hash: u64) -> usize {
        self.starts.partition_point(|&start| start <= hash) - 1
    }

    #[inline]
    pub fn get(&self, hash: u64, key: &[u8]) -> Option<Row<'_>> {
        let is_it = |slot: &Slot| slot.hash == hash && slot.row().key == key;
        self.segments[self.segment_of(hash)].find(spread(hash), is_it).map(Slot::row)
    }

    pub fn get_version(&self, hash: u64, version: RowVersion) -> Option<Row<'_>> {
        let is_it = |slot: &Slot| slot.hash == hash && slot.row().version == version;
        self.segments[self.segment_of(hash)].find(spread(hash), is_it).map(Slot::row)
    }

    /// How many rows have this very hash.
    #[inline]
    pub fn namesakes(&self, hash: u64) -> usize {
        let near = self.segments[self.segment_of(hash)].iter_hash(spread(hash));
        near.filter(|slot| slot.hash == hash).count()
    }

    /// Returns the row that it replaces.
    #[inline]
    pub fn put(&mut self, row: Row) -> Option<Slot> {
        let mut bytes = Vec::with_capacity(row.bytes() - OVERHEAD_BYTES);
        bytes.extend_from_slice(row.version.as_bytes());
        put_piece(&mut bytes, row.key);
        bytes.extend_from_slice(row.body);
        let (hash, at) = (row.hash, self.segment_of(row.hash));
        let (slot, segment) = (Slot { hash, bytes: bytes.into() }, &mut self.segments[at]);
        self.bytes += row.bytes();
        if let Some(old) =
            segment.find_mut(spread(hash), |slot| slot.hash == hash && slot.row().key == row.key)
        {
            self.bytes -= old.row().bytes();
            return Some(std::mem::replace(old, slot));
        }
        segment.insert_unique(spread(hash), slot, |slot| spread(slot.hash));
        self.count += 1;
        if segment.len() >= SEGMENT_ROWS {
            self.split(at);
        }
        None
    }

    /// Cuts at the median, so that no choice of keys can make a segment large.
    fn split(&mut self, at: usize) {
        let mut hashes = Vec::from_iter(self.segments[at].iter().map(|slot| slot.hash));
        let (_, &mut middle, _) = hashes.select_nth_unstable(SEGMENT_ROWS / 2);
        if middle == self.starts[at] {
            return;
        }
        let mut halves = [(); 2].map(|()| HashTable::with_capacity(SEGMENT_ROWS));
        for slot in std::mem::take(&mut self.segments[at]) {
            let half = &mut halves[usize::from(slot.hash >= middle)];
            half.insert_unique(spread(slot.hash), slot, |slot: &Slot| spread(slot.hash));
        }
        self.segments.splice(at..=at, halves);
        self.starts.insert(at + 1, middle);
    }

    #[inline]
    pub fn remove(&mut self, hash: u64, key: &[u8]) -> Option<Slot> {
        let at = self.segment_of(hash);
        let found = self.segments[at]
            .find_entry(spread(hash), |slot| slot.hash == hash && slot.row().key == key);
        let (old, _) = found.ok()?.remove();
        (self.count, self.bytes) = (self.count - 1, self.bytes - old.row().bytes());
        let lower = at.saturating_sub(1);
        if let Some([low, high]) = self.segments.get_mut(lower..lower + 2)
            && low.len() + high.len() < SEGMENT_ROWS / 3
        {
            for slot in high.drain() {
                low.insert_unique(spread(slot.hash), slot, |slot| spread(slot.hash));
            }
            self.segments.remove(lower + 1);
            self.starts.remove(lower + 1);
        }
        Some(old)
    }

    /// Offers the rows from the hash `from` on, in order. Returns the hash of the first that `take`
    /// turns down.
    pub fn visit(&self, from: u64, mut take: impl FnMut(Row) -> bool) -> Option<u64> {
        let mut slots = Vec::with_capacity(SEGMENT_ROWS);
        for segment in &self.segments[self.segment_of(from)..] {
            slots.clear();
            slots.extend(
                segment.iter().filter(|slot| slot.hash >= from).map(|slot| (slot.hash, slot)),
            );
            // Touching all rows in one go lets the CPU fetch them side by side.
            let lines = slots.iter().flat_map(|(_, slot)| slot.bytes.iter().step_by(64).take(4));
            std::hint::black_box(lines.fold(0, |sum, byte| sum ^ byte));
            slots.sort_unstable_by_key(|&(hash, _)| hash);
            if let Some(&(hash, _)) = slots.iter().find(|(_, slot)| !take(slot.row())) {
                return Some(hash);
            }
        }
        None
    }

    pub fn into_remains(self) -> Remains {
        Box::new(self.segments.into_iter().map(drop))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use tailrace_tables_session::hash;

    use super::*;

    #[test]
    fn rows_come_back_in_order_of_hash_while_segments_split_and_merge() {
        let (mut rows, mut model) = (Rows::default(), BTreeMap::new());
        for step in 0..30_000u64 {
            let key = (step * 7919 % 5000).to_string().into_bytes();
            let (hash, version) = (hash(&key), RowVersion(step));
            let old = if step < 20_000 && step % 5 != 0 {
                (rows.put(Row { hash, version, key: &key, body: &[] }), model.insert(hash, version))
            } else {
                (rows.remove(hash, &key), model.remove(&hash))
            };
            assert_eq!(old.0.map(|slot| slot.row().version), old.1);
            if step % 1000 == 999 {
                let (mut seen, mut from) = (Vec::new(), Some(0));
                while let Some(start) = from {
                    let end = seen.len() + 100;
                    from = rows.visit(start, |row| {
                        (seen.len() < end).then(|| seen.push((row.hash, row.version))).is_some()
                    });
                }
                assert_eq!(seen, Vec::from_iter(model.clone()));
                assert!(!(5000..=20_000).contains(&step) || rows.segments.len() > 8);
            }
        }
        assert_eq!((rows.len(), rows.bytes(), rows.segments.len()), (0, 0, 1));
    }
}
