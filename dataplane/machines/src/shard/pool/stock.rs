//! The payloads that a pool has, by writer and entry.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use tailrace_ssd::Location;
use tailrace_uring::Buffer;
use tailrace_wire::message::{Entrants, Span};
use tailrace_wire::record::Run;
use tailrace_wire::{EntryNumber, WriterId};

/// What an entry counts as, beside its buffer. It covers its place on a shelf, and its head in the spool.
const ENTRY_BYTES: usize = 128;
const SPARE_SHELVES_MAX: usize = 16;

struct Entry {
    number: EntryNumber,
    records: Buffer,
    location: Location,
}

impl Entry {
    fn bytes(&self) -> usize {
        ENTRY_BYTES + self.records.capacity()
    }
}

/// One writer's entries, by number. They nearly always come at the back, and go at the front.
type Shelf = VecDeque<Entry>;

/// Where the entry is, or else where it belongs.
#[inline]
fn find(shelf: &Shelf, number: EntryNumber) -> Result<usize, usize> {
    shelf.binary_search_by_key(&number, |entry| entry.number)
}

#[derive(Default)]
pub(super) struct Stock {
    /// None is empty.
    shelves: FxHashMap<WriterId, Shelf>,
    spare_shelves: Vec<Shelf>,
    pub bytes: usize,
}

impl Stock {
    pub fn is_empty(&self) -> bool {
        self.shelves.is_empty()
    }

    #[inline]
    pub fn get(&self, writer: WriterId, entry: EntryNumber) -> Option<&[u8]> {
        let shelf = self.shelves.get(&writer)?;
        find(shelf, entry).ok().map(|at| &*shelf[at].records)
    }

    pub fn has_all(&self, Entrants { writer, first, last }: Entrants) -> bool {
        self.shelves.get(&writer).is_some_and(|shelf| {
            let ends = (find(shelf, first), find(shelf, last));
            matches!(ends, (Ok(from), Ok(to)) if (to - from) as u64 == last.since(first))
        })
    }

    /// Those that it has already are only moved to `location`.
    pub fn add(&mut self, writer: WriterId, first: EntryNumber, run: Run, location: Location) {
        for (index, (bytes, _)) in (0..).zip(run.each_entry()) {
            let spare = || self.spare_shelves.pop().unwrap_or_default();
            let (shelf, number) =
                (self.shelves.entry(writer).or_insert_with(spare), first.plus(index));
            match find(shelf, number) {
                Ok(at) => shelf[at].location = location,
                Err(at) => {
                    let mut records = Buffer::with_capacity(bytes.len());
                    records.extend(bytes);
                    shelf.insert(at, Entry { number, records, location });
                    self.bytes += shelf[at].bytes();
                }
            }
        }
    }

    /// Returns whether there were any.
    pub fn remove(&mut self, Span { writer, last }: Span) -> bool {
        let Some(shelf) = self.shelves.get_mut(&writer) else { return false };
        let before = self.bytes;
        while let Some(entry) = shelf.pop_front_if(|entry| entry.number <= last) {
            self.bytes -= entry.bytes();
        }
        if shelf.is_empty() {
            self.spare_shelves.extend(self.shelves.remove(&writer));
            self.spare_shelves.truncate(SPARE_SHELVES_MAX);
        }
        self.bytes < before
    }

    /// All of it, as few ranges.
    pub fn ranges(&self) -> Vec<Entrants> {
        let mut ranges = Vec::<Entrants>::new();
        for (&writer, shelf) in &self.shelves {
            for &Entry { number, .. } in shelf {
                match ranges.last_mut() {
                    Some(range) if (range.writer, range.last.next()) == (writer, number) => {
                        range.last = number
                    }
                    _ => ranges.push(Entrants { writer, first: number, last: number }),
                }
            }
        }
        ranges.sort_by_key(|range| range.writer);
        ranges
    }

    /// Each entry's name, its records, and its place in the spool.
    pub fn each(
        &mut self,
    ) -> impl Iterator<Item = ((WriterId, EntryNumber), &[u8], &mut Location)> {
        self.shelves.iter_mut().flat_map(|(&writer, shelf)| {
            shelf
                .iter_mut()
                .map(move |its| ((writer, its.number), &*its.records, &mut its.location))
        })
    }
}

#[cfg(test)]
mod tests {
    use tailrace_wire::StreamId;
    use tailrace_wire::record::{Draft, encode_entry};

    use super::*;

    const WRITER: WriterId = WriterId(1);

    fn add(stock: &mut Stock, first: u64, values: &[&[u8]]) {
        let mut bytes = Vec::new();
        for &value in values {
            let draft = Draft { stream: StreamId(1), key: None, value };
            encode_entry(&mut bytes, [draft].into_iter(), false);
        }
        stock.add(WRITER, EntryNumber(first), Run::parse(&bytes).unwrap(), Location(0));
    }

    #[test]
    fn an_entry_that_comes_again_counts_once_and_for_all_its_memory() {
        let (mut stock, large) = (Stock::default(), &[0; 100_000][..]);
        add(&mut stock, 1, &[large]);
        add(&mut stock, 1, &[large, b"a"]);
        assert_eq!(stock.bytes, (128 << 10) + 512 + 2 * ENTRY_BYTES);
        assert!(stock.remove(Span { writer: WRITER, last: EntryNumber(1) }));
        assert_eq!(stock.bytes, 512 + ENTRY_BYTES);
        assert!(stock.remove(Span { writer: WRITER, last: EntryNumber::MAX }));
        assert!(stock.is_empty() && stock.bytes == 0);
    }

    #[test]
    fn entries_that_come_out_of_order_fill_their_hole() {
        let mut stock = Stock::default();
        let all = Entrants { writer: WRITER, first: EntryNumber(1), last: EntryNumber(4) };
        add(&mut stock, 4, &[b"d"]);
        add(&mut stock, 1, &[b"a"]);
        assert!(!stock.has_all(all) && stock.ranges().len() == 2);
        add(&mut stock, 2, &[b"b", b"c"]);
        assert!(stock.has_all(all) && stock.ranges().len() == 1);
        assert!(stock.get(WRITER, EntryNumber(3)).unwrap().contains(&b'c'));
    }
}
